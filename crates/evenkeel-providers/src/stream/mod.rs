//! The stream grammars: which events are tokens, which end the answer, and which are failures.

mod error_events;
pub(super) mod events;
pub mod signs;
mod template;
mod tool_calls;

use serde::Deserialize;

use super::api::{Api, other};
use super::dialect::Dialect;
use super::ending::Ending;
use super::estimate::text_tokens;
use super::framing::sse;
use super::json::{Field, is_json, is_set, object, plain_text};
use super::usage::Stated;
use evenkeel_core::usage::Extra;
use evenkeel_core::{ErrorKind, Usage};
use events::{Meaning, is_hosted_work};

/// How one API's streams are read, and what we write into them. The defaults are OpenAI's.
pub trait Grammar: std::fmt::Debug + Sync {
    /// Reads an event that had `name` on its `event:` line.
    fn read_event(&self, reader: &mut Reader, name: &[u8], data: &[u8]) -> serde_json::Result<EventKind>;

    /// The API, if it is one of those that are translated.
    fn text_api(&self) -> Option<Api> {
        None
    }

    /// Whether it carries images or speech, which servers send in many forms.
    fn is_media(&self) -> bool {
        false
    }

    /// Bytes that keep a connection busy, and that the SDK skips.
    fn keep_alive(&self) -> &'static str {
        ": keep-alive\n\n"
    }

    /// What can stand in for a held stream that begins with `first_events`, if the API has any such event.
    fn signs_of_life(&self, _first_events: &[u8]) -> Option<Box<dyn signs::SignsOfLife>> {
        None
    }

    /// Whether the SDK looks for an error in such an event.
    fn has_error_form(&self, event: &sse::Event<'_>) -> bool {
        event.data.starts_with(b"{")
    }

    /// An event that makes the SDK raise.
    fn error_event(&self, kind: ErrorKind, message: &str) -> String {
        format!("data: {}\n\n", Dialect::OpenAi.envelope(kind.status(), kind.as_str(), message))
    }
}

/// What one event means.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EventKind {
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
    /// It ends the stream before the answer is whole.
    Cut,
    Garbled,
}

/// Follows one stream.
#[derive(Debug, Default)]
pub struct Reader {
    /// `None` for an API that has none here, whose events are read by the names of their fields.
    pub grammar: Option<&'static dyn Grammar>,
    /// One bit for each choice that has begun and not finished.
    open_choices: u128,
    finished_choices: u128,
    /// How many choices must finish, if the stream has no other last event.
    asked_choices: u32,
    pub(super) has_started: bool,
    pub(super) has_output: bool,
    pub(super) has_finish: bool,
    /// A choice has had output after its finish, so from this server a finish proves little.
    pub goes_past_finish: bool,
    /// The worst reason for stopping that has been stated.
    pub(super) stop: Option<Ending>,
    /// The format is one whose last event is known.
    pub knows_format: bool,
    has_unknown_events: bool,
    /// The latest usage says that the model wrote nothing.
    pub states_no_output: bool,
    pub(super) tool_calls: tool_calls::ToolCalls,
    /// Only for Messages, which states its usage in parts.
    pub(super) stated: Stated,
    pub(super) reported: Option<Usage>,
    /// Only for Gemini, which states them beside its usage.
    pub(super) searches: u64,
    estimated_output: u64,
    template: template::EventTemplate,
    /// Whether the last event was the one before it with another token.
    pub was_repeat: bool,
    /// The id of the response that the provider is storing.
    pub id: Option<String>,
}

impl Reader {
    pub fn new(grammar: &'static dyn Grammar) -> Self {
        Self { grammar: Some(grammar), knows_format: !grammar.is_media(), ..Self::default() }
    }

    /// For an API with no grammar here. Unless it `knows_format`, the model may be anyone's, with any format.
    pub fn without_grammar(knows_format: bool) -> Self {
        Self { knows_format, ..Self::default() }
    }

    /// Chat's choices may come one after another. Those of other APIs come together.
    pub fn expecting(self, choices: u32) -> Self {
        let is_chat = self.grammar.and_then(Grammar::text_api) == Some(Api::Chat);
        Self { asked_choices: if is_chat { choices.min(u128::BITS) } else { 0 }, ..self }
    }

    pub fn read(&mut self, event: &sse::Event<'_>) -> EventKind {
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
            (b"[DONE]", _) => Ok(if self.is_whole_at_done() { EventKind::End } else { EventKind::Cut }),
            (data, Some(grammar)) => grammar.read_event(self, event.name, data),
            (data, None) => other::read(self, event.name, data),
        };
        let kind = kind.unwrap_or_else(|_| match &*event.data {
            data if has_error(data) => EventKind::Failure,
            data if !self.knows_format && !data.starts_with(b"{") => self.unknown_event(),
            // JSON of a shape that is new to us may well be a token, so it is passed on as one.
            data if is_json(data) => EventKind::Progress,
            _ if matches!(event.name, b"ping" | b"keepalive") => EventKind::Quiet,
            _ => EventKind::Garbled,
        });
        self.has_started |= kind == EventKind::Progress;
        self.has_output |= kind == EventKind::Progress && self.stop.is_none();
        if kind == EventKind::End {
            self.end();
        }
        kind
    }

    /// Some servers that copy Chat send no `finish_reason`, so there `[DONE]` is enough, unless the answer itself
    /// shows that more was due.
    fn is_whole_at_done(&self) -> bool {
        let is_like_chat = match self.grammar {
            Some(grammar) => grammar.text_api() == Some(Api::Chat) || grammar.is_media(),
            None => self.open_choices != 0 || !self.knows_format,
        };
        let shows_cut = match self.finished_choices {
            0 => self.tool_calls.has_half() || self.tool_calls.has_bare(),
            finished => self.open_choices & !finished != 0,
        };
        self.is_whole() || (is_like_chat && !shows_cut)
    }

    fn end(&mut self) {
        self.has_finish = true;
        self.open_choices = 0;
        self.asked_choices = 0;
    }

    /// Notes that the body has ended cleanly, which is the only end that a stream in an unknown format has.
    pub fn note_end_of_body(&mut self) {
        if self.has_unknown_events && !self.knows_format {
            self.end();
        }
    }

    pub(super) fn unknown_event(&mut self) -> EventKind {
        self.has_unknown_events = true;
        EventKind::Progress
    }

    /// The sign of a named event. `part` is the `type` of any part that it opens or closes.
    pub(super) fn kind(&mut self, meaning: Meaning, part: Field<'_>) -> EventKind {
        let part = plain_text(part).unwrap_or_default();
        self.has_output |= part.ends_with("_call") || part.ends_with("tool_use");
        match meaning {
            Meaning::Nothing => EventKind::Quiet,
            Meaning::Token | Meaning::Work => EventKind::Progress,
            Meaning::Part => progress_if(self.has_started || is_hosted_work(part)),
            Meaning::End => EventKind::End,
            Meaning::Error => EventKind::Failure,
        }
    }

    /// Notes a field such as `finish_reason`, and returns what it says.
    pub(super) fn note_stop(&mut self, reason: Field<'_>) -> Option<Ending> {
        let stop = Ending::stated(reason);
        self.stop = self.stop.max(stop);
        stop
    }

    /// `usage` is what was read from `stated`.
    pub(super) fn note_usage(&mut self, stated: Field<'_>, usage: Option<Usage>) {
        if is_set(stated) {
            self.states_no_output = usage.is_none_or(|usage| usage.output == 0);
        }
        self.reported = usage.or(self.reported);
    }

    pub(super) fn note_id(&mut self, id: Field<'_>) {
        if self.id.is_none() {
            self.id = plain_text(id).map(str::to_owned);
        }
    }

    /// Whether the answer would be whole if the stream ended now.
    pub fn is_whole(&self) -> bool {
        self.has_finish && self.open_choices == 0 && self.finished_choices.count_ones() >= self.asked_choices
    }

    /// How the answer ends, if the stream ends now with its last event.
    pub fn ending(&self) -> Ending {
        match self.stop.unwrap_or_default() {
            Ending::Whole if self.tool_calls.has_half() => Ending::Unfinished,
            Ending::Whole if !self.has_output && !self.grammar.is_some_and(Grammar::is_media) => {
                Ending::Empty
            }
            stated => stated,
        }
    }

    /// Whether the provider has stated any usage.
    pub fn has_usage(&self) -> bool {
        self.reported.is_some()
    }

    /// The usage so far: as reported, and estimated where it was not.
    pub fn usage(&self, estimated_input: u64) -> Usage {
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
        self.has_output |= bytes > 0;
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
        self.goes_past_finish |= has_token && self.finished_choices & bit != 0;
        self.has_finish |= has_finished;
        if has_finished {
            self.open_choices &= !bit;
            self.finished_choices |= bit;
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
