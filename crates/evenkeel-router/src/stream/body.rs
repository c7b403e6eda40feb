//! Bodies that are still arriving after the commit. Each holds its attempt's ticket to the end.

use std::task::{Context, Poll, ready};

use http_body::SizeHint;

use super::guard::Guard;
use crate::Body;
use crate::body::{Chunks, PolledChunk};
use crate::money::Background;
use evenkeel_core::pipeline::{AttemptGuard, Watchdog};

/// A stream of events.
pub(crate) struct StreamBody {
    guard: Box<Guard>,
    attempt_guard: Option<AttemptGuard>,
    background: Option<Background>,
}

impl StreamBody {
    pub(crate) fn new(
        guard: Box<Guard>,
        attempt_guard: AttemptGuard,
        background: Option<Background>,
    ) -> Self {
        let mut flowing = Self { guard, attempt_guard: Some(attempt_guard), background };
        flowing.catch_up();
        flowing
    }

    /// Passes on what the guard has learned. SDKs hang up at the last event, so that is where the attempt ends.
    fn catch_up(&mut self) {
        let Some(attempt_guard) = &mut self.attempt_guard else { return };
        attempt_guard.set_usage(self.guard.usage());
        if self.guard.has_started {
            attempt_guard.flows();
        }
        if self.guard.has_ended {
            self.take_attempt_guard().into_iter().for_each(AttemptGuard::answered);
        }
    }

    fn take_attempt_guard(&mut self) -> Option<AttemptGuard> {
        let (mut attempt_guard, reader) = (self.attempt_guard.take()?, &self.guard.reader);
        if let Some((background, id)) = self.background.take().zip(reader.id.as_ref()) {
            background.settle(id, self.guard.usage(), reader.has_usage(), &mut attempt_guard);
        }
        Some(attempt_guard)
    }
}

impl Chunks for StreamBody {
    fn poll_chunk(&mut self, cx: &mut Context<'_>) -> PolledChunk {
        let polled = self.guard.poll_next(cx);
        if let Some((gaps, attempt_guard)) = self.guard.gaps().zip(self.attempt_guard.as_mut()) {
            attempt_guard.note_gaps(gaps);
        }
        let next = ready!(polled);
        self.catch_up();
        if let Some(Err(error)) = &next
            && let Some(attempt_guard) = self.take_attempt_guard()
        {
            attempt_guard.failed(error);
        }
        Poll::Ready(next)
    }
}

impl Drop for StreamBody {
    fn drop(&mut self) {
        if let Some(attempt_guard) = self.take_attempt_guard().filter(|_| self.guard.reader.is_whole()) {
            attempt_guard.answered();
        }
    }
}

/// Any other body, such as audio or a file, with an idle timeout.
pub(crate) struct OpaqueBody {
    running: Option<(Body, AttemptGuard)>,
    watchdog: Watchdog,
}

impl OpaqueBody {
    pub(crate) fn new(body: Body, mut attempt_guard: AttemptGuard) -> Self {
        attempt_guard.flows();
        let watchdog = Watchdog::new(attempt_guard.sent().idle, std::time::Duration::MAX);
        let mut piped = Self { running: Some((body, attempt_guard)), watchdog };
        piped.end_if_read(false);
        piped
    }

    /// A body of known length is not polled again after its last byte.
    fn end_if_read(&mut self, is_over: bool) {
        if let Some((_, attempt_guard)) =
            self.running.take_if(|(body, _)| is_over || http_body::Body::is_end_stream(body))
        {
            attempt_guard.answered();
        }
    }
}

impl Chunks for OpaqueBody {
    fn poll_chunk(&mut self, cx: &mut Context<'_>) -> PolledChunk {
        let Some((body, attempt_guard)) = &mut self.running else { return Poll::Ready(None) };
        let next = match body.poll_data(cx) {
            Poll::Ready(next) => next,
            Poll::Pending => Some(Err(ready!(self.watchdog.poll_expired(cx)))),
        };
        self.watchdog.restart(attempt_guard.sent().idle);
        match &next {
            Some(Err(error)) => {
                self.running.take().into_iter().for_each(|(_, attempt_guard)| attempt_guard.failed(error))
            }
            next => self.end_if_read(next.is_none()),
        }
        Poll::Ready(next)
    }

    fn is_end_stream(&self) -> bool {
        self.running.is_none()
    }

    fn size_hint(&self) -> SizeHint {
        self.running.as_ref().map_or(SizeHint::with_exact(0), |(body, _)| http_body::Body::size_hint(body))
    }
}
