//! Translates a stream, event by event.

use std::sync::Arc;

use super::assemble::Assembler;
use super::reply::{Event, ReadEvents, WriteEvents};
use super::{Context, check_for_error, parse_reply};
use crate::api::Api;
use crate::framing::sse;
use evenkeel_core::{Error, ErrorKind};

/// One stream on its way to the caller. Every method adds the caller's bytes to `out`.
#[derive(Debug)]
pub struct StreamTranslator {
    reader: Box<dyn ReadEvents>,
    assembler: Assembler,
    writer: Box<dyn WriteEvents>,
    /// Whether a Gemini caller's JSON array has been opened.
    has_opened_array: bool,
    is_over: bool,
}

impl StreamTranslator {
    pub fn new(context: Arc<Context>) -> Self {
        let (reader, writer) = (context.target.event_reader(), context.caller.event_writer(context.options));
        Self { reader, assembler: Assembler::new(context), writer, has_opened_array: false, is_over: false }
    }

    pub fn content_type(&self) -> &'static str {
        if self.assembler.context.wants_array { "application/json" } else { "text/event-stream" }
    }

    /// The bytes of the answer so far, all of which are kept.
    pub fn kept(&self) -> usize {
        self.assembler.bytes
    }

    /// Bytes that keep the caller's connection busy, and that its SDK skips.
    pub fn keep_alive(&self) -> &'static str {
        self.assembler.context.caller.keep_alive()
    }

    /// Takes whole events, as `sse::Framer` gives them. After an error, `out` has what came before it.
    pub fn push(&mut self, events: &[u8], out: &mut String) -> Result<(), Error> {
        let start = out.len();
        let result = sse::events(events).try_for_each(|event| self.translate(&event, out));
        self.frame(start, out);
        result
    }

    /// Says that the provider has closed its stream. It is an error if the answer had not ended.
    pub fn finish(&mut self, out: &mut String) -> Result<(), Error> {
        if self.is_over {
            return Ok(());
        }
        // These two need no last event, and may send usage after the finish reason.
        let may_just_close = matches!(self.assembler.context.target.fields().api, Api::Chat | Api::Gemini);
        if !may_just_close || self.assembler.reply.finish.is_none() {
            return Err(Error::new(ErrorKind::Network, "The provider's stream ended before its answer did."));
        }
        let start = out.len();
        self.assembler.take(Event::End)?;
        self.write(out);
        self.frame(start, out);
        Ok(())
    }

    fn translate(&mut self, event: &sse::Event<'_>, out: &mut String) -> Result<(), Error> {
        if self.is_over || event.data.is_empty() || matches!(event.name, b"ping" | b"keepalive") {
            return Ok(());
        }
        if *event.data == *b"[DONE]" {
            if self.assembler.context.target.fields().api == Api::Chat {
                self.assembler.take(Event::End)?;
            }
        } else {
            let document = parse_reply(&event.data)?;
            check_for_error(document.root())?;
            self.assembler.sources.read(document.root());
            let mut events = Vec::new();
            self.reader.read(str::from_utf8(event.name).unwrap_or_default(), document.root(), &mut events)?;
            events.into_iter().try_for_each(|event| self.assembler.take(event))?;
        }
        self.write(out);
        Ok(())
    }

    fn write(&mut self, out: &mut String) {
        self.assembler.write(&mut *self.writer, out);
        if self.assembler.has_ended {
            self.writer.end(&self.assembler.reply, out);
            self.is_over = true;
        }
    }

    /// Turns the events from `start` on into items of a JSON array, for a caller that wants one.
    fn frame(&mut self, start: usize, out: &mut String) {
        if !self.assembler.context.wants_array || out.len() == start {
            return;
        }
        for data in out.split_off(start).lines().filter_map(|line| line.strip_prefix("data: ")) {
            out.extend([if std::mem::replace(&mut self.has_opened_array, true) { ",\n" } else { "[" }, data]);
        }
        if self.is_over {
            out.push(']');
        }
    }
}
