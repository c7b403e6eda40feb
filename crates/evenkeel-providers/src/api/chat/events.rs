//! Reads and writes the chunks of a Chat Completions stream.

use super::reply::{
    call_fields, detail, read_call, read_finish, read_head, read_texts, read_usage, write_call, write_finish,
    write_head, write_usage,
};
use crate::json::build::{Json, object};
use crate::json::node::Node;
use crate::json::text::Text;
use crate::translate::MAX_BLOCKS;
use crate::translate::reply::{Event, Kind, ReadEvents, Reply, WriteEvents, unusable};
use crate::translate::request::ReplyOptions;
use evenkeel_core::Error;

#[derive(Debug, Default)]
pub(crate) struct EventReader {
    has_started: bool,
    /// The index and id of each call so far. Some servers leave out one or the other, or number every call 0.
    calls: Vec<(Option<u64>, String)>,
}

impl ReadEvents for EventReader {
    fn read<'a>(&mut self, _: &str, chunk: Node<'a>, events: &mut Vec<Event<'a>>) -> Result<(), Error> {
        // Azure's first chunk has no choices, no id and no model.
        if let Some(choice) = chunk.at("choices").items().next() {
            if !std::mem::replace(&mut self.has_started, true) {
                events.push(Event::Start(read_head(chunk)));
            }
            read_texts(choice.at("delta"), events);
            for call in choice.at("delta").at("tool_calls").items() {
                if self.calls.len() > MAX_BLOCKS {
                    return Err(unusable("it holds more than 4,096 tool calls"));
                }
                self.read_call(call, events);
            }
            events.extend(read_finish(choice)?);
            events.extend(read_usage(choice.at("usage").or(chunk.at("x_groq").at("usage"))));
        }
        events.extend(read_usage(chunk.at("usage")));
        Ok(())
    }
}

impl EventReader {
    fn read_call<'a>(&mut self, call: Node<'a>, events: &mut Vec<Event<'a>>) {
        let (index, id, function) = (call.at("index").as_count(), call.at("id").word(), call.at("function"));
        let has_name = !function.at("name").word().is_empty();
        let known = self.calls.iter().rposition(|(known_index, known_id)| match index {
            Some(_) => *known_index == index && (!has_name || id.is_empty() || id == known_id),
            None if id.is_empty() => !has_name,
            None => id == known_id,
        });
        let slot = known.unwrap_or(self.calls.len()) as u64;
        if known.is_none() && has_name {
            self.calls.push((index, id.to_owned()));
            read_call(slot, call, events);
        }
        events.push(Event::Arguments { slot, text: function.at("arguments").json_text() });
    }
}

#[derive(Debug)]
pub(crate) struct EventWriter {
    streams_usage: bool,
    /// What every chunk begins with, up to its delta.
    opening: String,
    /// This API numbers only the tool calls, not all blocks.
    calls_closed: usize,
}

impl EventWriter {
    pub(crate) fn new(options: ReplyOptions) -> Self {
        Self { streams_usage: options.streams_usage, opening: String::new(), calls_closed: 0 }
    }

    fn chunk(&self, delta: &Json<'_>, finish: Option<&str>, out: &mut String) {
        out.push_str(&self.opening);
        delta.write(out);
        out.push_str(r#","finish_reason":"#);
        Json::from(finish).write(out);
        out.push_str("}]}\n\n");
    }

    fn call_chunk(&self, call: Json<'_>, out: &mut String) {
        self.chunk(&object! { "tool_calls": vec![call.with("index", self.calls_closed)] }, None, out);
    }
}

impl WriteEvents for EventWriter {
    fn start(&mut self, reply: &Reply, out: &mut String) {
        let head = write_head(reply, "chat.completion.chunk").finish();
        self.opening = format!(r#"data: {},"choices":[{{"index":0,"delta":"#, head.trim_end_matches('}'));
        self.chunk(&object! { "role": "assistant", "content": "" }, None, out);
    }

    fn open(&mut self, reply: &Reply, index: usize, out: &mut String) {
        if let Kind::Call(call) = &reply.blocks[index].kind {
            self.call_chunk(write_call(call, "".into()), out);
        }
    }

    fn delta(&mut self, reply: &Reply, index: usize, text: &Text<'_>, out: &mut String) {
        let field = match &reply.blocks[index].kind {
            Kind::Text => "content",
            Kind::Refusal => "refusal",
            Kind::Reasoning(_) => "reasoning_content",
            Kind::Call(call) => {
                let (kind, field) = call_fields(call);
                return self.call_chunk(object! { kind: object! { field: text } }, out);
            }
        };
        self.chunk(&object! { field: text }, None, out);
    }

    fn close(&mut self, reply: &Reply, index: usize, out: &mut String) {
        self.calls_closed += usize::from(matches!(reply.blocks[index].kind, Kind::Call(_)));
        if let Some(detail) = detail(&reply.blocks, index) {
            self.chunk(&object! { "reasoning_details": vec![detail] }, None, out);
        }
    }

    fn end(&mut self, reply: &Reply, out: &mut String) {
        self.chunk(&object! {}, Some(write_finish(reply)), out);
        if self.streams_usage {
            let last = write_head(reply, "chat.completion.chunk").with("choices", Json::EMPTY_LIST);
            last.with("usage", write_usage(reply.usage)).write_event(None, out);
        }
        out.push_str("data: [DONE]\n\n");
    }
}
