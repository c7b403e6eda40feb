//! The streams of APIs that have no grammar of their own here: Bedrock's, Cohere's, Ollama's and Anthropic's legacy
//! completions. Behind Bedrock's `invoke` and Vertex's `streamRawPredict` each model has its own format, so an
//! event is read by the names of its fields.

use serde_json::value::RawValue;

use super::{Chat, Messages, Responses};
use crate::ending::{Ending, botched};
use crate::json::{Field, is_blank, is_set, items, members, object, plain_text};
use crate::reply::ollama_usage;
use crate::stream::{EventKind, Grammar, Reader};
use crate::usage::usage;

/// Deeper than any of these formats nests its output.
const DEEPEST: usize = 6;

/// The fields of one event that matter.
#[derive(Default)]
struct Event<'a> {
    name: &'a str,
    outputs: Vec<Field<'a>>,
    arguments: Vec<Field<'a>>,
    reason: Field<'a>,
    /// Ollama's and Cohere's mark of the last event.
    done: Field<'a>,
    usage: Field<'a>,
    /// Bedrock adds these to the last chunk of every model.
    metrics: Field<'a>,
    has_choices: bool,
    has_error: bool,
}

impl<'a> Event<'a> {
    fn add(&mut self, value: &'a RawValue, depth: usize) {
        if depth > DEEPEST {
            return;
        }
        if value.get().starts_with('[') {
            return items(value, |item| self.add(item, depth + 1));
        }
        members(value, |name, value| {
            let (field, is_text) = (Some(value), value.get().starts_with('"'));
            match name {
                "type" | "event_type" if depth == 0 => self.name = plain_text(field).unwrap_or_default(),
                "choices" if depth == 0 => self.has_choices = true,
                "done" | "is_finished" if depth == 0 => self.done = field,
                "error" => self.has_error |= is_set(field),
                "usage" | "meta" => self.usage = field,
                "amazon-bedrock-invocationMetrics" => self.metrics = field,
                "finish_reason" | "stop_reason" | "stopReason" | "done_reason" | "completionReason" => {
                    self.reason = field;
                }
                "arguments" | "input" | "parameters" => self.arguments.push(field),
                "text" | "content" | "thinking" | "response" | "completion" | "generation" | "outputText"
                | "tool_plan" | "name"
                    if is_text =>
                {
                    self.outputs.push(field);
                }
                "image" | "images" | "citation" | "citations" | "toolResult" | "redactedContent" => {
                    self.outputs.push(field);
                }
                "delta" | "message" | "content" | "response" | "outputs" | "generations" | "tool_calls"
                | "tool_call_delta" | "function" | "contentBlockStart" | "contentBlockDelta" | "start"
                | "toolUse" | "reasoningContent" | "messageStop" | "metadata" | "output" => {
                    self.add(value, depth + 1);
                }
                _ => {}
            }
        });
    }
}

pub(crate) fn read(reader: &mut Reader, name: &[u8], data: &[u8]) -> serde_json::Result<EventKind> {
    let mut event = Event::default();
    event.add(object(data)?, 0);
    let is_named = |starts: &[&str]| starts.iter().any(|start| event.name.starts_with(start));
    let borrowed = match () {
        () if event.has_choices => Some(Chat.read_event(reader, name, data)),
        () if is_named(&["message_", "content_block_"]) => Some(Messages.read_event(reader, name, data)),
        () if is_named(&["response."]) => Some(Responses.read_event(reader, name, data)),
        () => None,
    };
    reader.knows_format |= borrowed.is_some() || event.done.is_some();
    let kind = match borrowed {
        Some(kind) => kind?,
        None => read_own(reader, name, &event, data),
    };
    if event.metrics.is_none() || !matches!(kind, EventKind::Quiet | EventKind::Progress | EventKind::End) {
        return Ok(kind);
    }
    reader.note_usage(event.metrics, reader.reported.or(usage(event.metrics)));
    Ok(EventKind::End)
}

fn read_own(reader: &mut Reader, name: &[u8], event: &Event<'_>, data: &[u8]) -> EventKind {
    if event.has_error || event.name == "error" {
        return EventKind::Failure;
    }
    reader.note_usage(event.usage, usage(event.usage));
    let has_token = reader.count(event.outputs.iter().copied());
    reader.count(event.arguments.iter().copied());
    if !reader.knows_format {
        return reader.unknown_event();
    }
    let is_done = event.done.is_some_and(|done| done.get() == "true");
    if is_done && let Some(stated) = ollama_usage(data) {
        reader.note_usage(event.done, Some(stated));
    }
    match (reader.note_stop(event.reason), botched(event.reason)) {
        (Some(Ending::Broken), _) => return EventKind::Failure,
        (_, Some(reason)) if !reader.has_output => return EventKind::Botched(reason),
        (stop, _) => reader.has_finish |= stop.is_some(),
    }
    let closes = name == b"metadata" || event.name == "completion";
    if is_done || event.name == "message-end" || (closes && reader.has_finish) {
        return EventKind::End;
    }
    let has_arguments = event.arguments.iter().any(|piece| !is_blank(*piece));
    match has_token || has_arguments || is_set(event.reason) {
        true => EventKind::Progress,
        false => EventKind::Quiet,
    }
}
