//! Reads and writes the chunks of a Gemini stream.

use super::reply::{Parts, read_chunk, read_head, write_chunk};
use crate::json::node::Node;
use crate::json::text::Text;
use crate::translate::reply::{Event, ReadEvents, Reply, WriteEvents};
use evenkeel_core::Error;

#[derive(Debug, Default)]
pub(crate) struct EventReader {
    has_started: bool,
}

impl ReadEvents for EventReader {
    fn read<'a>(&mut self, _: &str, chunk: Node<'a>, events: &mut Vec<Event<'a>>) -> Result<(), Error> {
        if !std::mem::replace(&mut self.has_started, true) {
            events.push(Event::Start(read_head(chunk)));
        }
        read_chunk(chunk, events)
    }
}

#[derive(Debug)]
pub(super) struct EventWriter(pub(super) Parts);

impl WriteEvents for EventWriter {
    fn start(&mut self, _: &Reply, _: &mut String) {}

    fn open(&mut self, _: &Reply, _: usize, _: &mut String) {}

    fn delta(&mut self, reply: &Reply, index: usize, text: &Text<'_>, out: &mut String) {
        if let Some(part) = self.0.text(&reply.blocks[index].kind, text) {
            write_chunk(reply, vec![part], None).write_event(None, out);
        }
    }

    fn close(&mut self, reply: &Reply, index: usize, out: &mut String) {
        if let Some(part) = self.0.close(&reply.blocks[index]) {
            write_chunk(reply, vec![part], None).write_event(None, out);
        }
    }

    fn end(&mut self, reply: &Reply, out: &mut String) {
        self.0.end(reply, Vec::new()).write_event(None, out);
    }
}
