//! What the caller of a held stream receives while it waits, and how the answer is then joined to that.

use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use evenkeel_providers::framing::sse;
use evenkeel_providers::stream::Grammar;
use evenkeel_providers::stream::signs::SignsOfLife;
use parking_lot::Mutex;

use crate::body::{Chunks, PolledChunk};
use crate::{Api, Body, ParsedRequest, Table};

/// The answer is rewritten this much at a time, so that it is never in memory twice.
const SLICE: usize = 64 << 10;

/// A request's held attempts write to it, and its response reads it.
pub(crate) struct HeldStream {
    grammar: &'static dyn Grammar,
    life: Mutex<Life>,
}

#[derive(Default)]
struct Life {
    signs: Option<Box<dyn SignsOfLife>>,
    has_opened: bool,
    /// A provider has written some of the answer since the last sign.
    has_news: bool,
}

impl HeldStream {
    /// `None` if only comments can be sent. The id of a stored response must be that of the attempt that wins.
    pub(crate) fn of(parsed: &ParsedRequest, table: &Table) -> Option<Arc<Self>> {
        let is_native =
            || parsed.candidates.iter().any(|&index| table.upstreams[index].serves(&parsed.endpoint));
        let can_open = match parsed.endpoint.api? {
            Api::Responses => parsed.peek.declines_storage || !is_native(),
            api => api == Api::Messages,
        };
        let grammar = parsed.endpoint.grammar().filter(|_| can_open)?;
        Some(Arc::new(Self { grammar, life: Mutex::default() }))
    }

    /// Offers the opening of an attempt that has had its first token. The caller may have had another's already.
    pub(crate) fn begin(&self, first_events: &[u8]) {
        let mut life = self.life.lock();
        if !life.has_opened {
            life.signs = self.grammar.signs_of_life(first_events);
        }
    }

    pub(crate) fn note_token(&self) {
        self.life.lock().has_news = true;
    }

    /// `None` while the provider is silent, so that the caller's own idle timer still sees a stall.
    pub(crate) fn next_sign(&self) -> Option<Bytes> {
        let (life, mut sign) = (&mut *self.life.lock(), Vec::new());
        let has_news = std::mem::take(&mut life.has_news);
        life.signs.as_mut().filter(|_| has_news)?.next_sign(&mut sign);
        life.has_opened = true;
        Some(sign.into())
    }

    /// The answer, made to follow any opening that the caller has had.
    pub(crate) fn join(&self, answer: Body) -> Body {
        let life = &mut *self.life.lock();
        match life.signs.take().filter(|_| life.has_opened) {
            Some(signs) => Body::from_chunks(JoinedBody { signs, answer, unread: Bytes::new() }),
            None => answer,
        }
    }
}

struct JoinedBody {
    signs: Box<dyn SignsOfLife>,
    answer: Body,
    unread: Bytes,
}

impl Chunks for JoinedBody {
    fn poll_chunk(&mut self, cx: &mut Context<'_>) -> PolledChunk {
        let mut out = Vec::new();
        while out.is_empty() {
            if self.unread.is_empty() {
                match ready!(self.answer.poll_data(cx)) {
                    Some(Ok(events)) => self.unread = events,
                    end => return Poll::Ready(end),
                }
            }
            let mut read = 0;
            for event in sse::events(&self.unread).take_while(|event| event.span.start < SLICE) {
                if !self.signs.rewrite(&event, &mut out) {
                    out.extend_from_slice(&self.unread[event.span.clone()]);
                }
                read = event.span.end;
            }
            self.unread = self.unread.slice(read..);
        }
        Poll::Ready(Some(Ok(out.into())))
    }
}
