//! Reads and writes the events of a Messages stream.

use super::reply::{
    read_block, read_finish, read_usage, write_call, write_finish, write_head, write_signature,
    write_stop_sequence, write_text, write_usage,
};
use crate::json::build::{Json, object};
use crate::json::node::Node;
use crate::json::text::Text;
use crate::translate::mark::SignedReasoning;
use crate::translate::reply::{Event, Head, Kind, ReadEvents, Reply, Usage, WriteEvents};
use evenkeel_core::Error;

#[derive(Debug, Default)]
pub(crate) struct EventReader {
    usage: Usage,
    /// The thinking block that is open.
    seal: Option<SignedReasoning>,
    /// The last block that belongs to a hosted tool. It has arguments too, but is no call of the caller's.
    hosted: Option<u64>,
}

impl ReadEvents for EventReader {
    fn read<'a>(&mut self, name: &str, event: Node<'a>, events: &mut Vec<Event<'a>>) -> Result<(), Error> {
        let (slot, delta) = (event.at("index").tokens(), event.at("delta"));
        match event.at("type").given().map_or(name, Node::word) {
            "message_start" => {
                let message = event.at("message");
                self.usage = read_usage(message.at("usage"), self.usage);
                let head = Head::read(message.at("id"), message.at("model"), None);
                events.extend([Event::Usage(self.usage), Event::Start(head)]);
            }
            "content_block_start" => {
                let block = event.at("content_block");
                if block.at("type").word() != "tool_use" {
                    self.hosted = Some(slot);
                }
                self.seal = read_block(slot, block, events);
            }
            "content_block_delta" => self.read_delta(slot, delta, events),
            "content_block_stop" => {
                events.push(self.seal.take().map_or(Event::CallEnd { slot }, Event::Sealed))
            }
            "message_delta" => {
                self.usage = read_usage(event.at("usage"), self.usage);
                events.push(Event::Usage(self.usage));
                events.extend(read_finish(delta.at("stop_reason")));
            }
            "message_stop" => events.push(Event::End),
            _ => {}
        }
        Ok(())
    }
}

impl EventReader {
    fn read_delta<'a>(&mut self, slot: u64, delta: Node<'a>, events: &mut Vec<Event<'a>>) {
        match (delta.at("type").word(), &mut self.seal) {
            ("text_delta", _) => events.push(Event::Text(delta.at("text").text_or_empty())),
            ("thinking_delta", seal) => {
                let text = delta.at("thinking").text_or_empty();
                if let Some(seal) = seal {
                    seal.text.get_or_insert_default().push_str(&text.decode());
                }
                events.push(Event::Reasoning(text));
            }
            ("signature_delta", Some(seal)) => seal.signature = delta.at("signature").string_or_empty(),
            ("input_json_delta", _) if self.hosted != Some(slot) => {
                events.push(Event::Arguments { slot, text: delta.at("partial_json").text_or_empty() });
            }
            _ => {}
        }
    }
}

#[derive(Debug)]
pub(crate) struct EventWriter;

fn write(name: &'static str, index: Option<usize>, field: &'static str, value: Json<'_>, out: &mut String) {
    object! { "type": name, "index": index, field: value }.write_event(Some(name), out);
}

impl WriteEvents for EventWriter {
    fn start(&mut self, reply: &Reply, out: &mut String) {
        write("message_start", None, "message", write_head(reply), out);
    }

    fn open(&mut self, reply: &Reply, index: usize, out: &mut String) {
        let block = match &reply.blocks[index].kind {
            Kind::Text | Kind::Refusal => write_text("".into()),
            Kind::Reasoning(_) => object! { "type": "thinking", "thinking": "", "signature": "" },
            Kind::Call(call) => write_call(call, object! {}),
        };
        write("content_block_start", Some(index), "content_block", block, out);
    }

    fn delta(&mut self, reply: &Reply, index: usize, text: &Text<'_>, out: &mut String) {
        let delta = match reply.blocks[index].kind {
            Kind::Text | Kind::Refusal => object! { "type": "text_delta", "text": text },
            Kind::Reasoning(_) => object! { "type": "thinking_delta", "thinking": text },
            Kind::Call(_) => object! { "type": "input_json_delta", "partial_json": text },
        };
        write("content_block_delta", Some(index), "delta", delta, out);
    }

    fn close(&mut self, reply: &Reply, index: usize, out: &mut String) {
        if let Kind::Reasoning(mark) = &reply.blocks[index].kind {
            let delta = object! { "type": "signature_delta", "signature": write_signature(mark) };
            write("content_block_delta", Some(index), "delta", delta, out);
        }
        write("content_block_stop", Some(index), "", Json::Absent, out);
    }

    /// The other APIs count the input only at the end, so all the counts are given here.
    fn end(&mut self, reply: &Reply, out: &mut String) {
        let delta =
            object! { "stop_reason": write_finish(reply), "stop_sequence": write_stop_sequence(reply) }
                .with("stop_details", Json::NULL)
                .with("container", Json::NULL);
        object! { "type": "message_delta", "delta": delta, "usage": write_usage(reply.usage) }
            .write_event(Some("message_delta"), out);
        write("message_stop", None, "", Json::Absent, out);
    }
}
