//! One stream for several readers, each from its start and at its own pace.

use std::collections::VecDeque;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use bytes::Bytes;
use parking_lot::Mutex;

use super::flight::{Flight, Registration};
use crate::Body;
use crate::answer::Head;
use crate::body::{Chunks, PolledChunk};
use crate::memory::{Hold, UNCOUNTED_REPLY};
use evenkeel_core::{Error, ErrorKind};

/// A longer stream is not cached, and a reader that falls this far behind is cut off. The limit is lower if memory is short.
const MOST_KEPT: usize = 16 << 20;

pub(super) struct Tee(Mutex<Recording>);

struct Recording {
    source: Result<Body, Option<Error>>,
    head: Head,
    /// Goes once the stream is stored, has failed or has lost its start.
    registration: Option<Registration>,
    chunks: VecDeque<Bytes>,
    forgotten: usize,
    size: usize,
    hold: Hold,
    /// The source wakes only the last reader to poll it, which then wakes these.
    waiting: Vec<Waker>,
}

impl Tee {
    pub(super) fn new(source: Body, head: Head, hold: Hold, registration: Registration) -> Arc<Self> {
        let (chunks, waiting) = Default::default();
        let state = Recording {
            source: Ok(source),
            head,
            registration: Some(registration),
            chunks,
            forgotten: 0,
            size: 0,
            hold,
            waiting,
        };
        Arc::new(Self(Mutex::new(state)))
    }

    pub(super) fn reader(self: Arc<Self>, flight: Flight) -> Reader {
        Reader { tee: self, next: 0, _flight: flight }
    }
}

impl Recording {
    fn advance(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        let Ok(source) = &mut self.source else { return Poll::Ready(()) };
        let Poll::Ready(next) = source.poll_data(cx) else {
            if !self.waiting.iter().any(|waker| waker.will_wake(cx.waker())) {
                self.waiting.push(cx.waker().clone());
            }
            return Poll::Pending;
        };
        match next {
            Some(Ok(chunk)) => self.push(chunk),
            end => self.source = Err(end.and_then(Result::err)),
        }
        // Readers may hang up at the last event, so the stream is stored as soon as it is known to be whole.
        let is_whole = self.head.is_events && self.head.verdict.get().is_some();
        let is_over = self.source.is_err();
        if let Some(registration) = self.registration.take_if(|_| is_whole || is_over).filter(|_| is_whole) {
            registration.keep(&self.head, self.chunks.make_contiguous().concat());
        }
        self.wake_all();
        Poll::Ready(())
    }

    fn push(&mut self, chunk: Bytes) {
        let size = self.size + chunk.len();
        let has_room = size <= UNCOUNTED_REPLY || self.hold.grow_to(size.min(MOST_KEPT));
        let most = if has_room { MOST_KEPT } else { self.size };
        while self.size + chunk.len() > most
            && let Some(oldest) = self.chunks.pop_front()
        {
            self.size -= oldest.len();
            self.forgotten += 1;
            self.registration = None;
        }
        self.size += chunk.len();
        self.chunks.push_back(chunk);
    }

    fn wake_all(&mut self) {
        self.waiting.drain(..).for_each(Waker::wake);
    }
}

pub(super) struct Reader {
    tee: Arc<Tee>,
    next: usize,
    /// Keeps the flight open to late callers.
    _flight: Flight,
}

impl Chunks for Reader {
    fn poll_chunk(&mut self, cx: &mut Context<'_>) -> PolledChunk {
        let Self { tee, next, .. } = self;
        let mut state = tee.0.lock();
        loop {
            let Some(index) = next.checked_sub(state.forgotten) else {
                let message = "this caller fell too far behind a stream that it shares with identical calls";
                return Poll::Ready(Some(Err(Error::new(ErrorKind::Timeout, message))));
            };
            match (state.chunks.get(index), &state.source) {
                (Some(chunk), _) => {
                    *next += 1;
                    return Poll::Ready(Some(Ok(chunk.clone())));
                }
                (None, Err(end)) => return Poll::Ready(end.clone().map(Err)),
                (None, Ok(_)) => std::task::ready!(state.advance(cx)),
            }
        }
    }
}

impl Drop for Reader {
    fn drop(&mut self) {
        self.tee.0.lock().wake_all();
    }
}
