//! Finishing a stream that was cut: the request that asks for the rest, and the events that carry it to the caller.
//!
//! Everything here is in the caller's API, and pure. A [`Transcript`] follows the events that the caller is sent. After
//! a cut it makes the second request, and turns the second stream's events into more events of the first.

mod echo;
#[cfg(test)]
mod tests;

use serde_json::Value;

use super::api::{Api, TextApi, responses};
use super::estimate::text_tokens;
use super::framing::sse;
use super::json::edit::Object;
use super::json::elements;
pub use echo::EchoFilter;

/// A longer answer is not resumed. No model writes this much.
const LONGEST_TEXT: usize = 8 << 20;

/// How a server is told to go on with an unfinished assistant message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ResumeWith {
    /// The request has `continue_final_message: true` and `add_generation_prompt: false`.
    ContinueFinalMessage,
    /// The message has `prefix: true`.
    Prefix,
    /// The message alone is enough.
    AssistantMessage,
}

/// What an event holds beside its text.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Part {
    Nothing,
    /// Reasoning, or the end of a block. A stream that is cut there is not in the middle of its text.
    Pause,
    /// The finish, the usage or the last event.
    Ending,
    /// Output that is not plain text.
    Foreign,
}

/// What is particular to one API.
pub(super) trait Resume: Sync {
    /// Whether the request asks for one answer in plain text.
    fn is_plain(&self, request: &Object<'_>) -> bool;
    fn message(&self, text: &str) -> Value {
        serde_json::json!({ "role": "assistant", "content": text })
    }
    fn read(&self, event: &Value) -> (String, Part);
    /// Keeps what [`ending`](Self::ending) will need of an event that the caller is sent.
    fn note(&self, _: &mut Transcript, _: &Value) {}
    /// Makes a copy of the caller's last text event carry `text`, and nothing else.
    fn set_text(&self, event: &mut Value, text: &str);
    /// The events that give the caller the second stream's ending as the first's.
    fn ending(&self, sent: &Transcript, event: Value) -> Vec<Value>;
}

/// What the caller has been sent of one answer.
pub struct Transcript {
    rules: &'static dyn TextApi,
    pub(super) text: String,
    /// An estimate.
    tokens: u64,
    /// As many as the last continuation was given.
    pub prefix_tokens: u64,
    pub(super) last_text_event: Value,
    is_in_text: bool,
    is_past_resuming: bool,
    /// For Responses, whose last events repeat the whole answer.
    pub(super) response: responses::resume::Response,
}

impl Transcript {
    pub fn new(api: Api) -> Option<Self> {
        Some(Self {
            rules: api.text()?,
            text: String::new(),
            tokens: 0,
            prefix_tokens: 0,
            last_text_event: Value::Null,
            is_in_text: false,
            is_past_resuming: false,
            response: Default::default(),
        })
    }

    /// Reads whole events on their way to the caller.
    pub fn follow(&mut self, events: &[u8]) {
        for event in sse::events(events).filter(|event| !event.data.is_empty()) {
            if self.is_past_resuming {
                return;
            }
            match serde_json::from_slice(&event.data) {
                Ok(event) => self.add(event),
                Err(_) => self.is_past_resuming |= !matches!(event.name, b"ping" | b"keepalive"),
            }
        }
    }

    /// The memory that the text takes.
    pub fn bytes(&self) -> usize {
        self.text.capacity()
    }

    /// Frees the text, after which the answer cannot be resumed.
    pub fn abandon(&mut self) {
        self.text = String::new();
        self.is_past_resuming = true;
    }

    fn add(&mut self, event: Value) {
        let (text, part) = self.rules.read(&event);
        self.rules.note(self, &event);
        if !text.is_empty() {
            // Most servers send a token in each event.
            let is_one_token = text.len() <= 16 && !text.trim().contains(' ');
            self.tokens += if is_one_token { 1 } else { text_tokens(text.len()) };
            self.text += &text;
            self.last_text_event = event;
            self.is_in_text = true;
        }
        self.is_in_text &= part == Part::Nothing;
        self.is_past_resuming |=
            matches!(part, Part::Ending | Part::Foreign) || self.text.len() > LONGEST_TEXT;
    }

    /// The request for the rest of the answer to `original`, unless the answer cannot be resumed.
    pub fn continuation(&self, original: &[u8]) -> Option<Vec<u8>> {
        let mut request = Object::read(original)?;
        let can_go_on = self.is_in_text && !self.is_past_resuming && EchoFilter::can_follow(&self.text);
        if !can_go_on || !self.rules.is_plain(&request) {
            return None;
        }
        let fields = self.rules.fields();
        for path in fields.caps {
            if let Some(tokens) = request.get(path).and_then(|cap| cap.parse::<u64>().ok()) {
                request.set(path, tokens.saturating_sub(self.tokens).max(1));
            }
        }
        let (history, unfinished) = (request.get(fields.history)?, self.rules.message(&self.text));
        let history = if history.starts_with('"') {
            format!(r#"[{{"role":"user","content":{history}}},{unfinished}]"#)
        } else {
            // Servers differ in whether they repeat the caller's own unfinished message, so the text so far is not known.
            last_message(history).filter(|(_, last)| !is_assistants(last))?;
            format!("{},{unfinished}]", history.strip_suffix(']')?)
        };
        request.set_json(fields.history, history);
        Some(request.finish().into())
    }

    /// Starts on a second stream, from a server whose own API is Messages or not, and returns the filter for its text.
    pub fn resume(&mut self, is_from_messages: bool) -> EchoFilter {
        self.prefix_tokens = self.tokens;
        EchoFilter::new(&self.text, is_from_messages)
    }

    /// Turns whole events of the second stream into more of the first. `None` if they hold anything but plain text.
    pub fn splice(&mut self, events: &[u8], echo: &mut EchoFilter) -> Option<Vec<u8>> {
        let mut out = Vec::new();
        for event in sse::events(events) {
            if *event.data == *b"[DONE]" {
                self.send_text(&echo.finish(), &mut out);
                out.extend_from_slice(b"data: [DONE]\n\n");
                continue;
            }
            let Ok(event) = serde_json::from_slice::<Value>(&event.data) else { continue };
            let (text, part) = self.rules.read(&event);
            if part == Part::Foreign {
                return None;
            }
            self.send_text(&echo.push(&text), &mut out);
            if part == Part::Ending {
                self.send_text(&echo.finish(), &mut out);
                self.rules.ending(self, event).into_iter().for_each(|event| self.send(event, &mut out));
            }
        }
        Some(out)
    }

    fn send_text(&mut self, text: &str, out: &mut Vec<u8>) {
        if !text.is_empty() {
            let mut event = self.last_text_event.clone();
            self.rules.set_text(&mut event, text);
            self.send(event, out);
        }
    }

    fn send(&mut self, mut event: Value, out: &mut Vec<u8>) {
        if let Some(number) = self.response.sequence_number {
            set(&mut event, "/sequence_number", number.saturating_add(1));
        }
        let name = event["type"].as_str().filter(|name| !name.contains(['\r', '\n']));
        let name = name.map(|name| format!("event: {name}\n")).unwrap_or_default();
        out.extend_from_slice(format!("{name}data: {event}\n\n").as_bytes());
        self.add(event);
    }

    /// The second server counts the text so far as input. To the caller it is output.
    pub(super) fn correct_usage(&self, event: &mut Value, input: &str, output: &str) {
        let count = |event: &Value, pointer| event.pointer(pointer).and_then(Value::as_u64);
        let prefix = self.prefix_tokens;
        let moved = count(event, input).map_or(prefix, |tokens| tokens.min(prefix));
        if let Some(tokens) = count(event, input) {
            set(event, input, tokens - moved);
        }
        if let Some(tokens) = count(event, output) {
            set(event, output, tokens.saturating_add(moved));
        }
    }
}

/// The JSON of a list up to its last message, and that message.
fn last_message(list: &str) -> Option<(&str, Object<'_>)> {
    let mut last = None;
    elements(list, |message| last = Some(message));
    Some((&list[..super::json::span(list.as_bytes(), last?).start], Object::read(last?.get().as_bytes())?))
}

fn is_assistants(message: &Object<'_>) -> bool {
    matches!(message.text("role").as_deref(), Some("assistant" | "model"))
}

/// Adds what `way` needs to a continuation that is already in the server's own API. `None` if translation has left
/// out its unfinished message.
pub fn mark(api: Api, body: &[u8], way: ResumeWith) -> Option<Vec<u8>> {
    let (mut request, history) = (Object::read(body)?, api.text()?.fields().history);
    let (before, mut message) =
        last_message(request.get(history)?).filter(|(_, last)| is_assistants(last))?;
    // Anthropic refuses an unfinished message that ends in white space. Translation has trimmed one that it wrote.
    if let Some(text) = message.text("content").filter(|_| api == Api::Messages) {
        message.set("content", text.trim_end());
    }
    if way == ResumeWith::Prefix {
        message.set("prefix", true);
    }
    let messages = format!("{before}{}]", message.finish());
    request.set_json(history, messages);
    if way == ResumeWith::ContinueFinalMessage {
        request.set("continue_final_message", true);
        request.set("add_generation_prompt", false);
    }
    Some(request.finish().into())
}

/// Sets a member, if the object that `pointer` leads through is there. Indexing would panic on any other value.
pub(super) fn set(value: &mut Value, pointer: &str, member: impl Into<Value>) {
    if let Some((parent, name)) = pointer.rsplit_once('/')
        && let Some(object) = value.pointer_mut(parent).and_then(Value::as_object_mut)
    {
        object.insert(name.to_owned(), member.into());
    }
}

pub(super) fn remove(value: &mut Value, name: &str) {
    value.as_object_mut().map(|object| object.remove(name));
}

/// Gives `event` the members of `model` that are named.
pub(super) fn copy(event: &mut Value, model: &Value, names: &[&str]) {
    for name in names {
        match model.get(name) {
            Some(member) => set(event, &format!("/{name}"), member.clone()),
            None => remove(event, name),
        }
    }
}

/// Whether any of the members that `pointers` lead to has something in it.
pub(super) fn has_any(value: &Value, pointers: &[&str]) -> bool {
    pointers.iter().filter_map(|pointer| value.pointer(pointer)).any(|member| match member {
        Value::Null | Value::Bool(false) => false,
        Value::String(text) => !text.is_empty(),
        Value::Array(items) => !items.is_empty(),
        _ => true,
    })
}

pub(super) fn text_at(value: &Value, pointer: &str) -> String {
    value.pointer(pointer).and_then(Value::as_str).unwrap_or_default().to_owned()
}
