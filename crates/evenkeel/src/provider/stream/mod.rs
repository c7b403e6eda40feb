//! The stream grammars: which events are tokens, which end the answer, and which are failures.

pub(super) mod events;
mod template;

use serde::Deserialize;

use super::api::{chat, gemini, interactions, media, messages, responses};
use super::dialect::Dialect;
use super::estimate::text_tokens;
use super::framing::sse;
use super::json::{Field, is_json, is_set, object, plain_text};
use super::usage::Stated;
use crate::usage::Extra;
use crate::{Error, ErrorKind, Usage};
use events::{Meaning, is_hosted_work};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Grammar {
    Chat,
    Responses,
    Messages,
    Gemini,
    Interactions,
    Media,
}

/// What one event means.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum EventKind {
    /// A preamble or a ping.
    Quiet,
    /// A token, a hosted tool's work, or the reason that the tokens have stopped.
    Progress,
    /// The answer is whole, and nothing more is due.
    End,
    /// The event is the provider's error.
    Failure,
    /// The model finished for this reason with nothing to show.
    Botched(&'static str),
    Garbled,
}

/// Follows one stream.
#[derive(Debug)]
pub(crate) struct Reader {
    grammar: Grammar,
    /// One bit for each choice that has begun and not finished.
    open_choices: u128,
    pub(super) has_started: bool,
    pub(super) has_finish: bool,
    /// Only for Messages, which states its usage in parts.
    pub(super) stated: Stated,
    pub(super) reported: Option<Usage>,
    /// Only for Gemini, which states them beside its usage.
    pub(super) searches: u64,
    estimated_output: u64,
    template: template::EventTemplate,
    /// Whether the last event was the one before it with another token.
    pub(crate) was_repeat: bool,
    /// The id of the response that the provider is storing.
    pub(crate) id: Option<String>,
}

impl Reader {
    pub(crate) fn new(grammar: Grammar) -> Self {
        Self {
            grammar,
            open_choices: 0,
            has_started: false,
            has_finish: false,
            stated: Stated::default(),
            reported: None,
            searches: 0,
            estimated_output: 0,
            template: template::EventTemplate::default(),
            was_repeat: false,
            id: None,
        }
    }

    pub(crate) fn read(&mut self, event: &sse::Event<'_>) -> EventKind {
        if event.name == b"error" || event.is_bare {
            return EventKind::Failure;
        }
        self.was_repeat = self.count([self.template.token_in(&event.data)]);
        if self.was_repeat {
            return EventKind::Progress;
        }
        self.template.clear();
        let kind = match (&*event.data, self.grammar) {
            (b"", _) => Ok(EventKind::Quiet),
            (b"[DONE]", Grammar::Chat | Grammar::Media) => Ok(EventKind::End),
            (b"[DONE]", _) => Ok(if self.is_whole() { EventKind::End } else { EventKind::Garbled }),
            (data, Grammar::Chat) => chat::stream::read(self, data),
            (data, Grammar::Responses) => responses::stream::read(self, event.name, data),
            (data, Grammar::Messages) => messages::stream::read(self, event.name, data),
            (data, Grammar::Gemini) => gemini::stream::read(self, data),
            (data, Grammar::Interactions) => interactions::read(self, event.name, data),
            (data, Grammar::Media) => media::read(self, event.name, data),
        };
        let kind = kind.unwrap_or_else(|_| match &*event.data {
            data if has_error(data) => EventKind::Failure,
            data if self.grammar == Grammar::Media && !data.starts_with(b"{") => media::unnamed(self),
            // JSON of a shape that is new to us may well be a token, so it is passed on as one.
            data if is_json(data) => EventKind::Progress,
            _ if matches!(event.name, b"ping" | b"keepalive") => EventKind::Quiet,
            _ => EventKind::Garbled,
        });
        self.has_started |= kind == EventKind::Progress;
        if kind == EventKind::End {
            (self.has_finish, self.open_choices) = (true, 0);
        }
        kind
    }

    /// The sign of a named event. `part` is the `type` of any part that it opens or closes.
    pub(super) fn kind(&self, meaning: Meaning, part: Field<'_>) -> EventKind {
        match meaning {
            Meaning::Nothing => EventKind::Quiet,
            Meaning::Token | Meaning::Work => EventKind::Progress,
            Meaning::Part => progress_if(self.has_started || plain_text(part).is_some_and(is_hosted_work)),
            Meaning::End => EventKind::End,
            Meaning::Error => EventKind::Failure,
        }
    }

    pub(super) fn note_id(&mut self, id: Field<'_>) {
        if self.id.is_none() {
            self.id = plain_text(id).map(str::to_owned);
        }
    }

    /// Whether the answer would be whole if the stream ended now.
    pub(crate) fn is_whole(&self) -> bool {
        self.has_finish && self.open_choices == 0
    }

    /// Whether the provider has stated any usage.
    pub(crate) fn has_usage(&self) -> bool {
        self.reported.is_some()
    }

    /// The usage so far: as reported, and estimated where it was not.
    pub(crate) fn usage(&self, estimated_input: u64) -> Usage {
        let mut usage = self.reported.unwrap_or_default();
        usage.extras.add(Extra::WebSearches, self.searches);
        if usage.input == 0 {
            usage.input = estimated_input;
        }
        if usage.output == 0 || !self.is_whole() {
            usage.output = usage.output.max(self.estimated_output);
        }
        usage
    }

    /// Counts the fields that hold generated output, and says whether any does.
    pub(super) fn count<'a>(&mut self, fields: impl IntoIterator<Item = Field<'a>>) -> bool {
        let bytes: usize =
            fields.into_iter().filter(|field| is_set(*field)).flatten().map(|raw| raw.get().len()).sum();
        // Quotes are not output, and a megabyte of image is not a megabyte of text.
        self.estimated_output += text_tokens(bytes.saturating_sub(2)).min(4096);
        bytes > 0
    }

    /// Expects more events like `data`, if only one of its `outputs` holds anything.
    pub(super) fn expect_more(&mut self, data: &[u8], outputs: &[Field<'_>], noise: &[Field<'_>]) {
        let mut set = outputs.iter().filter(|field| is_set(**field)).flatten();
        if let (Some(token), None) = (set.next(), set.next()) {
            self.template.learn(data, token, noise);
        }
    }

    pub(super) fn note_choice(&mut self, index: Option<u32>, has_token: bool, has_finished: bool) {
        let bit = 1 << (index.unwrap_or(0) % u128::BITS);
        self.has_finish |= has_finished;
        if has_finished {
            self.open_choices &= !bit;
        } else if has_token || !self.has_finish {
            self.open_choices |= bit;
        }
    }
}

pub(super) fn progress_if(has_progress: bool) -> EventKind {
    if has_progress { EventKind::Progress } else { EventKind::Quiet }
}

fn has_error(data: &[u8]) -> bool {
    #[derive(Deserialize)]
    struct Envelope<'a> {
        #[serde(borrow)]
        error: Field<'a>,
    }
    // Gemini's compatible endpoint wraps it in a list.
    let data = data.strip_prefix(b"[").and_then(|data| data.strip_suffix(b"]")).unwrap_or(data);
    object::<Envelope<'_>>(data).is_ok_and(|envelope| is_set(envelope.error))
}

impl Grammar {
    /// Bytes that keep a connection busy, and that the SDK skips. Gemini's would try to parse a comment.
    pub(crate) fn keep_alive(self) -> &'static [u8] {
        if self == Self::Gemini { b"\n\n" } else { b": keep-alive\n\n" }
    }

    /// The events that end a failed stream: the provider's own if it sent one, and ours unless that makes the
    /// official SDK raise.
    pub(crate) fn error_events(self, error: &Error, message: &str) -> Vec<u8> {
        let theirs = error.reply().and_then(|reply| reply.event.as_deref()).unwrap_or_default();
        // A blocked prompt is an ordinary chunk to Gemini's SDK.
        if let Some(feedback) = self.feedback(error) {
            return if theirs.is_empty() { format!("data: {feedback}\n\n").into() } else { theirs.to_vec() };
        }
        let mut words = theirs.to_vec();
        if !sse::events(theirs).any(|event| self.raises(&event)) {
            words.extend(self.error_event(error, message).into_bytes());
        }
        words
    }

    fn feedback(self, error: &Error) -> Option<serde_json::Value> {
        let is_blocked = self == Self::Gemini && error.kind() == ErrorKind::ContentFiltered;
        let body: serde_json::Value = object(error.body().filter(|_| is_blocked)?).ok()?;
        body.get("promptFeedback").is_some().then_some(body)
    }

    fn raises(self, event: &sse::Event<'_>) -> bool {
        let is_in_form = match self {
            Self::Messages | Self::Interactions => event.name == b"error",
            Self::Gemini => event.data.starts_with(br#"{"error":"#),
            Self::Chat | Self::Responses | Self::Media => event.data.starts_with(b"{"),
        };
        is_in_form && has_error(&event.data)
    }

    fn error_event(self, error: &Error, message: &str) -> String {
        let kind = error.kind();
        let envelope = |dialect: Dialect| dialect.envelope(kind.status(), kind.as_str(), message);
        match self {
            Self::Interactions => {
                let error = serde_json::json!({"code": kind.as_str(), "message": message});
                format!("event: error\ndata: {{\"event_type\":\"error\",\"error\":{error}}}\n\n")
            }
            Self::Chat | Self::Media => format!("data: {}\n\n", envelope(Dialect::OpenAi)),
            Self::Gemini => format!("data: {}\n\n", envelope(Dialect::Gemini)),
            Self::Messages => format!("event: error\ndata: {}\n\n", envelope(Dialect::Anthropic)),
            // Both the documented flat form and the nested one that the SDK raises on.
            Self::Responses => {
                let (text, nested) = (serde_json::Value::from(message), envelope(Dialect::OpenAi));
                let flat = format!(
                    r#""type":"error","code":"{kind}","message":{text},"param":null,"sequence_number":0"#
                );
                format!("event: error\ndata: {{{flat},{}\n\n", &nested[1..])
            }
        }
    }
}
