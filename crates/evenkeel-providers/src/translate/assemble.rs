//! Gathers a provider's events into a reply, under the caller's names, and feeds a stream's writer as it grows.

use std::collections::HashSet;
use std::sync::Arc;

use super::Context;
use super::brackets::Brackets;
use super::ids::IdRule;
use super::mark::{SignedReasoning, digest, wrap_id};
use super::reply::{Block, Event, Finish, Head, Kind, Reply, ToolCall, WriteEvents, unusable};
use super::request::FREE_FORM_ARGUMENT;
use super::sources::Sources;
use super::stop::StopScanner;
use crate::json::node::Document;
use crate::json::text::Text;
use evenkeel_core::Error;

/// The most that one answer may hold. It is all kept, because Responses repeats it in its last event.
const MAX_BYTES: usize = 64 << 20;
pub(crate) const MAX_BLOCKS: usize = 4096;
/// The longest id or model's name. Some APIs repeat them in every event.
const MAX_NAME: usize = 4096;

/// What is known of a block while it grows.
#[derive(Debug)]
struct Progress {
    slot: Option<u64>,
    has_ended: bool,
    brackets: Brackets,
}

#[derive(Debug)]
pub(super) struct Assembler {
    pub(super) context: Arc<Context>,
    pub(super) reply: Reply,
    pub(super) has_ended: bool,
    has_head: bool,
    is_commentary: bool,
    progress: Vec<Progress>,
    ids: HashSet<String>,
    pub(super) bytes: usize,
    pub(super) sources: Sources,
    stops: Option<StopScanner>,
    /// A call has been left out, because the caller allows only one.
    has_extra_call: bool,
    has_written_start: bool,
    /// The block that is being written and, once it is open, how many of its bytes have been.
    cursor: (usize, Option<usize>),
}

impl Assembler {
    pub(super) fn new(context: Arc<Context>) -> Self {
        Self {
            stops: StopScanner::new(&context.enforced.stops),
            sources: Sources::default(),
            has_extra_call: false,
            reply: Reply { echo: context.echo.clone(), ..Reply::default() },
            is_commentary: false,
            context,
            has_ended: false,
            has_head: false,
            progress: Vec::new(),
            ids: HashSet::new(),
            bytes: 0,
            has_written_start: false,
            cursor: (0, None),
        }
    }

    pub(super) fn take(&mut self, event: Event<'_>) -> Result<(), Error> {
        let ends_text = match &event {
            Event::Refusal(text) | Event::Reasoning(text) => !text.is_empty(),
            other => matches!(other, Event::Sealed(_) | Event::Call { .. } | Event::End),
        };
        if let Some(held) = self.stops.as_mut().filter(|_| ends_text).map(StopScanner::finish) {
            self.add_text(Kind::Text, &held);
        }
        match event {
            _ if self.has_ended => {}
            Event::Usage(usage) => self.reply.usage = usage,
            Event::End => {
                self.start(Head::default());
                self.cite()?;
                self.reply.finish.get_or_insert(Finish::Stop);
                (0..self.progress.len()).for_each(|index| self.end_block(index));
                self.has_ended = true;
            }
            // The rest is read only for its usage.
            _ if self.reply.stop_sequence.is_some() => {}
            Event::Start(head) if head.id.len().max(head.model.len()) > MAX_NAME => {
                return Err(unusable("its id or its model's name is over 4,096 bytes"));
            }
            Event::Start(head) => self.start(head),
            Event::Message { is_commentary } => {
                let follows_text = self.reply.blocks.last().is_some_and(|block| block.kind == Kind::Text);
                if self.is_commentary && follows_text && !self.context.wants_json {
                    self.add_answer(&Text::plain("\n\n"));
                }
                self.is_commentary = is_commentary;
            }
            // It would spoil the JSON.
            Event::Text(_) if self.is_commentary && self.context.wants_json => {}
            Event::Text(text) => self.add_answer(&text),
            Event::Foreign(kind) => return Err(lost(kind)),
            Event::Call { .. } if self.context.enforced.is_one_call && !self.ids.is_empty() => {
                self.has_extra_call = true
            }
            Event::Refusal(text) => self.add_text(Kind::Refusal, &text),
            Event::Reasoning(text) => self.add_text(Kind::Reasoning(None), &text),
            Event::Sealed(seal) => self.seal(seal),
            Event::Call { slot, id, name } => self.add_call(slot, id, name),
            Event::Arguments { slot, text } => match self.growing_call(slot) {
                Some(index) => self.append(index, &text),
                None if self.has_extra_call || text.as_escaped() == "{}" || text.is_blank() => {}
                None => return Err(unusable("it adds to a tool call that has ended")),
            },
            Event::CallEnd { slot } => {
                self.growing_call(slot).into_iter().for_each(|index| self.end_block(index))
            }
            Event::Finish(finish) => self.reply.finish = Some(finish),
        }
        if self.bytes + self.sources.list.len() > MAX_BYTES || self.progress.len() > MAX_BLOCKS {
            return Err(unusable("it holds more than 64 MiB or 4,096 blocks"));
        }
        Ok(())
    }

    fn start(&mut self, mut head: Head) {
        if std::mem::replace(&mut self.has_head, true) {
            return;
        }
        if head.id.is_empty() {
            head.id = digest(&[&self.context.salt], 24);
        }
        if head.model.is_empty() {
            head.model.clone_from(&self.context.model);
        }
        if head.created == 0 {
            head.created = self.context.date;
        }
        self.reply.head = head;
    }

    fn add_block(&mut self, kind: Kind, slot: Option<u64>) -> usize {
        self.start(Head::default());
        // Only a call can be added to after another block has begun.
        if let Some(last) = self.progress.last_mut().filter(|last| last.slot.is_none()) {
            last.has_ended = true;
        }
        self.reply.blocks.push(Block { kind, text: Text::default() });
        self.progress.push(Progress { slot, has_ended: false, brackets: Brackets::default() });
        self.progress.len() - 1
    }

    /// The last block if it is of this kind and still growing, or else a new one.
    fn block_of(&mut self, kind: Kind) -> usize {
        match self.reply.blocks.last().zip(self.progress.last()) {
            Some((block, progress)) if block.kind == kind && !progress.has_ended => self.progress.len() - 1,
            _ => self.add_block(kind, None),
        }
    }

    fn append(&mut self, index: usize, text: &Text<'_>) {
        self.bytes += text.as_escaped().len();
        self.reply.blocks[index].text.push(text);
    }

    fn add_text(&mut self, kind: Kind, text: &Text<'_>) {
        if !text.is_empty() {
            let index = self.block_of(kind);
            self.append(index, text);
        }
    }

    fn add_answer(&mut self, text: &Text<'_>) {
        let Some(stops) = &mut self.stops else { return self.add_text(Kind::Text, text) };
        let scanned = stops.push(text);
        self.add_text(Kind::Text, &scanned.text);
        if let Some(found) = scanned.stopped_by {
            self.reply.stop_sequence = Some(self.context.enforced.stops[found].clone());
            self.reply.finish = Some(Finish::Stop);
        }
    }

    /// Lists the sources after the text. An answer in JSON has no place for them.
    fn cite(&mut self) -> Result<(), Error> {
        let Sources { list, are_searched, .. } = std::mem::take(&mut self.sources);
        let Some(block) = self.reply.blocks.iter().find(|block| block.kind == Kind::Text && !list.is_empty())
        else {
            return Ok(());
        };
        if !crate::json::is_json(block.text.decode().as_bytes()) {
            self.add_text(Kind::Text, &Text::plain(&format!("\n\nSources:{list}")));
        } else if are_searched {
            return Err(lost("citations"));
        }
        Ok(())
    }

    fn seal(&mut self, seal: SignedReasoning) {
        let mark = SignedReasoning { issuer: self.context.issuer.clone(), ..seal }.write();
        self.bytes += mark.len();
        let index = self.block_of(Kind::Reasoning(None));
        self.reply.blocks[index].kind = Kind::Reasoning(Some(mark));
        self.end_block(index);
    }

    fn add_call(&mut self, slot: u64, id: String, name: String) {
        self.start(Head::default());
        self.bytes += id.len() + name.len();
        let context = &self.context;
        let salt =
            |length| digest(&[&context.salt, &self.reply.head.id, &self.ids.len().to_string()], length);
        let id = if id.is_empty() { format!("call_{}", salt(24)) } else { id };
        let lacks_reasoning = context.options.reasons_before_calls
            && !self.reply.blocks.iter().any(|block| matches!(block.kind, Kind::Reasoning(_)));
        let is_taken = context.renamed.ids.contains(&id) || self.ids.contains(&id);
        // The mark is how `strip` finds the call, should the conversation go back to the caller's own API.
        let id = if lacks_reasoning || is_taken || !IdRule::COMMON.allows(&id) {
            wrap_id(&id, &salt(8))
        } else {
            id
        };
        self.ids.insert(id.clone());
        let call = match context.renamed.tools.get(&name).cloned() {
            Some(tool) => {
                ToolCall { id, name: tool.name, namespace: tool.namespace, is_free_form: tool.is_free_form }
            }
            None => ToolCall { id, name, namespace: None, is_free_form: false },
        };
        self.add_block(Kind::Call(call), Some(slot));
    }

    fn growing_call(&self, slot: u64) -> Option<usize> {
        self.progress.iter().rposition(|progress| progress.slot == Some(slot) && !progress.has_ended)
    }

    fn end_block(&mut self, index: usize) {
        if std::mem::replace(&mut self.progress[index].has_ended, true) {
            return;
        }
        let is_cut_short = self.reply.finish.is_some_and(|finish| finish != Finish::Stop);
        let Block { kind: Kind::Call(call), text } = &mut self.reply.blocks[index] else { return };
        if call.is_free_form {
            *text = free_form_input(text).unwrap_or_else(|| text.clone());
        } else if text.is_blank() && !is_cut_short {
            text.push(&Text::plain("{}"));
        }
    }

    /// Writes what is new. Providers may interleave calls, but callers take one block at a time, so a later block
    /// waits while the arguments of a call before it are incomplete.
    pub(super) fn write(&mut self, writer: &mut dyn WriteEvents, out: &mut String) {
        if self.has_head && !std::mem::replace(&mut self.has_written_start, true) {
            writer.start(&self.reply, out);
        }
        while self.cursor.0 < self.progress.len() {
            let (index, written) = self.cursor;
            let text = &self.reply.blocks[index].text;
            let is_overtaken = index + 1 < self.progress.len() && !self.progress[index].has_ended;
            if is_overtaken
                && self.progress[index].brackets.close_in(text.as_escaped())
                && text.as_object().is_some()
            {
                self.end_block(index);
            }
            if written.is_none() {
                writer.open(&self.reply, index, out);
            }
            let (block, has_ended) = (&self.reply.blocks[index], self.progress[index].has_ended);
            // Free-form input is known only once the JSON around it is whole.
            let is_held = !has_ended && matches!(&block.kind, Kind::Call(call) if call.is_free_form);
            let ready = if is_held { "" } else { block.text.as_escaped() };
            if let Some(new) = ready.get(written.unwrap_or(0)..).filter(|new| !new.is_empty()) {
                writer.delta(&self.reply, index, &Text::escaped(new), out);
            }
            if !has_ended {
                self.cursor.1 = Some(ready.len());
                return;
            }
            writer.close(&self.reply, index, out);
            self.cursor = (index + 1, None);
        }
    }
}

/// Another attempt would be paid for, and would end in the same way.
fn lost(kind: &str) -> Error {
    unusable(&format!("it holds `{kind:.64}`, which would be lost")).forbidding_retry().skipping_deployment()
}

fn free_form_input(arguments: &Text<'_>) -> Option<Text<'static>> {
    let json = arguments.decode();
    let document = Document::parse(json.as_bytes()).ok()?;
    document.root().at(FREE_FORM_ARGUMENT).text().ok().map(Text::into_owned)
}
