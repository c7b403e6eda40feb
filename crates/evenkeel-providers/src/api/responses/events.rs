//! Reads and writes the events of a Responses stream.

use super::reply::{
    BLANK_LINE, item_id, read_contents, read_ending, read_head, read_opening, read_output, read_seal,
    write_head, write_item, write_part, write_response,
};
use crate::json::build::{Json, object};
use crate::json::node::Node;
use crate::json::text::Text;
use crate::translate::reply::{Event, Finish, Kind, ReadEvents, Reply, WriteEvents, unusable};
use evenkeel_core::Error;

const MAX_ITEMS: usize = 4096;

#[derive(Debug, Default)]
pub(crate) struct EventReader {
    items: Vec<Item>,
}

#[derive(Debug)]
struct Item {
    /// Its `output_index`, or its id from a server that sends none.
    key: String,
    has_begun: bool,
    has_deltas: bool,
}

impl ReadEvents for EventReader {
    fn read<'a>(&mut self, name: &str, event: Node<'a>, events: &mut Vec<Event<'a>>) -> Result<(), Error> {
        let name = event.at("type").given().map_or(name, Node::word).trim_start_matches("response.");
        match name {
            "created" | "in_progress" => events.push(Event::Start(read_head(event.at("response")))),
            "completed" | "incomplete" | "failed" => {
                let response = event.at("response");
                events.push(Event::Start(read_head(response)));
                if self.items.is_empty() {
                    read_output(response, events);
                }
                let status = if name == "completed" { response.at("status").word() } else { name };
                read_ending(response, status, events)?;
                events.push(Event::End);
            }
            "output_item.added" | "output_item.done" => {
                let ((slot, known), item) = (self.item(event)?, event.at("item"));
                if !std::mem::replace(&mut known.has_begun, true) {
                    events.extend(read_opening(slot, item));
                }
                if name == "output_item.done" {
                    if !known.has_deltas
                        || !matches!(item.at("type").word(), "message" | "reasoning" | "function_call")
                    {
                        read_contents(slot, item, events);
                    }
                    events.extend(read_seal(item));
                    // The reason for a cut comes later, and decides whether missing arguments mean `{}`.
                    events.extend(
                        (item.at("status").word() != "incomplete").then_some(Event::CallEnd { slot }),
                    );
                }
            }
            "reasoning_summary_part.added" if event.at("summary_index").tokens() > 0 => {
                events.push(Event::Reasoning(Text::escaped(BLANK_LINE)));
            }
            _ if name.ends_with(".delta") => {
                let ((slot, known), text) = (self.item(event)?, event.at("delta").text_or_empty());
                known.has_deltas |= !text.is_empty();
                events.extend(match name {
                    "output_text.delta" => Some(Event::Text(text)),
                    "refusal.delta" => Some(Event::Refusal(text)),
                    "reasoning_summary_text.delta" | "reasoning_text.delta" => Some(Event::Reasoning(text)),
                    "function_call_arguments.delta" => Some(Event::Arguments { slot, text }),
                    _ => None,
                });
            }
            _ => {}
        }
        Ok(())
    }
}

impl EventReader {
    fn item(&mut self, event: Node<'_>) -> Result<(u64, &mut Item), Error> {
        let item = event.at("item");
        let key =
            event.at("output_index").or(event.at("item_id")).or(item.at("id")).or(item.at("call_id")).raw();
        let slot = self.items.iter().rposition(|item| item.key == key).unwrap_or(self.items.len());
        if slot == MAX_ITEMS {
            return Err(unusable("it holds more than 4,096 items"));
        }
        if slot == self.items.len() {
            self.items.push(Item { key: key.to_owned(), has_begun: false, has_deltas: false });
        }
        Ok((slot as u64, &mut self.items[slot]))
    }
}

#[derive(Debug, Default)]
pub(crate) struct EventWriter {
    sequence: u64,
    /// The id of the open item.
    item_id: String,
    /// Whether the open item has its part. Reasoning that is not shown has none.
    has_part: bool,
}

/// What a kind of block's events are called.
struct Names {
    delta: &'static str,
    done: &'static str,
    field: &'static str,
    /// The events that begin and end its part, and the field that numbers the part.
    part: Option<[&'static str; 3]>,
}

fn names(kind: &Kind) -> Names {
    let content = Some(["response.content_part.added", "response.content_part.done", "content_index"]);
    let summary = Some([
        "response.reasoning_summary_part.added",
        "response.reasoning_summary_part.done",
        "summary_index",
    ]);
    let (delta, done, field, part) = match kind {
        Kind::Text => ("response.output_text.delta", "response.output_text.done", "text", content),
        Kind::Refusal => ("response.refusal.delta", "response.refusal.done", "refusal", content),
        Kind::Reasoning(_) => {
            ("response.reasoning_summary_text.delta", "response.reasoning_summary_text.done", "text", summary)
        }
        Kind::Call(call) if call.is_free_form => {
            ("response.custom_tool_call_input.delta", "response.custom_tool_call_input.done", "input", None)
        }
        Kind::Call(_) => (
            "response.function_call_arguments.delta",
            "response.function_call_arguments.done",
            "arguments",
            None,
        ),
    };
    Names { delta, done, field, part }
}

impl EventWriter {
    fn event(
        &mut self,
        name: &'static str,
        (field, value): (&'static str, Json<'_>),
        index: Option<usize>,
        out: &mut String,
    ) {
        object! { "type": name, "sequence_number": self.sequence, "output_index": index, field: value }
            .write_event(Some(name), out);
        self.sequence += 1;
    }

    /// An event within the open item.
    fn inner(
        &mut self,
        name: &'static str,
        (field, value): (&'static str, Json<'_>),
        kind: &Kind,
        index: usize,
        out: &mut String,
    ) {
        let (part_field, part) =
            names(kind).part.map_or(("", None), |[.., field]| (field, Some(Json::raw("0"))));
        object! {
            "type": name,
            "sequence_number": self.sequence,
            "item_id": &self.item_id,
            "output_index": index,
            part_field: part,
            field: value,
            "logprobs": (*kind == Kind::Text && field != "part").then_some(Json::EMPTY_LIST),
        }
        .write_event(Some(name), out);
        self.sequence += 1;
    }
}

impl WriteEvents for EventWriter {
    fn start(&mut self, reply: &Reply, out: &mut String) {
        for name in ["response.created", "response.in_progress"] {
            self.event(name, ("response", write_head(reply)), None, out);
        }
    }

    fn open(&mut self, reply: &Reply, index: usize, out: &mut String) {
        self.item_id = item_id(reply, index);
        self.has_part = false;
        let item = write_item(reply, index, self.item_id.clone(), false);
        self.event("response.output_item.added", ("item", item), Some(index), out);
    }

    fn delta(&mut self, reply: &Reply, index: usize, text: &Text<'_>, out: &mut String) {
        let block = &reply.blocks[index];
        let names = names(&block.kind);
        if let Some([added, ..]) = names.part.filter(|_| !self.has_part) {
            self.has_part = true;
            self.inner(added, ("part", write_part(block, false)), &block.kind, index, out);
        }
        self.inner(names.delta, ("delta", text.into()), &block.kind, index, out);
    }

    fn close(&mut self, reply: &Reply, index: usize, out: &mut String) {
        let block = &reply.blocks[index];
        let names = names(&block.kind);
        if self.has_part || names.part.is_none() {
            self.inner(names.done, (names.field, (&block.text).into()), &block.kind, index, out);
        }
        if let Some([_, done, _]) = names.part.filter(|_| self.has_part) {
            self.inner(done, ("part", write_part(block, true)), &block.kind, index, out);
        }
        let item = write_item(reply, index, self.item_id.clone(), true);
        self.event("response.output_item.done", ("item", item), Some(index), out);
    }

    fn end(&mut self, reply: &Reply, out: &mut String) {
        let name = if reply.finish() == Finish::Stop { "response.completed" } else { "response.incomplete" };
        self.event(name, ("response", write_response(reply)), None, out);
    }
}
