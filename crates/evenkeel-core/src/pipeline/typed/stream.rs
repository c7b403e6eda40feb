//! Guards a typed stream: holds items back until the first token, and detects a stall or an early end.

use std::collections::VecDeque;
use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll};

use futures_core::Stream;
use futures_util::StreamExt;

use crate::pipeline::{AttemptGuard, Watchdog};
use crate::{Error, ErrorKind};

/// The most items that are held back before the first token.
const MOST_HELD: usize = 10_000;

/// What an item of a stream is. See [`Request::stream_with`](super::Request::stream_with).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Part {
    /// A header or a ping, which shows no progress.
    Preamble,
    /// Generated text, reasoning or tool arguments.
    Token,
    /// The item that says the answer is whole. Others, such as the usage, may follow it.
    Last,
}

/// A stream that has reached its first token. An error or a stall is its last item.
#[must_use]
pub struct Guarded<S, T> {
    held: VecDeque<T>,
    /// Both go when the stream ends, which hangs up and frees the permit.
    running: Option<(Pin<Box<S>>, AttemptGuard)>,
    part: Option<fn(&T) -> Part>,
    is_whole: bool,
    watchdog: Watchdog,
}

/// A stream that has reached its first token, and does not have its [`AttemptGuard`] yet.
pub(super) struct Started<S, T> {
    stream: Pin<Box<S>>,
    held: VecDeque<T>,
    part: Option<fn(&T) -> Part>,
    is_whole: bool,
}

/// Opens a stream and reads it up to its first token.
pub(super) async fn start<T, S: Stream<Item = Result<T, Error>>>(
    part: Option<fn(&T) -> Part>,
    opening: impl Future<Output = Result<S, Error>>,
) -> Result<Started<S, T>, Error> {
    let mut stream = Box::pin(opening.await?);
    let mut held = VecDeque::new();
    while held.len() < MOST_HELD {
        let item =
            stream.next().await.ok_or_else(|| invalid("the stream ended before its first token"))??;
        let seen = part.map_or(Part::Token, |part| part(&item));
        held.push_back(item);
        if seen != Part::Preamble {
            return Ok(Started { stream, held, part, is_whole: seen == Part::Last });
        }
    }
    Err(invalid(format!("the stream gave {MOST_HELD} items and no token")))
}

fn invalid(message: impl Into<String>) -> Error {
    Error::new(ErrorKind::InvalidResponse, message)
}

impl<S, T> Started<S, T> {
    pub(super) fn guard(self, mut attempt_guard: AttemptGuard) -> Guarded<S, T> {
        attempt_guard.flows();
        let Self { stream, held, part, is_whole } = self;
        let idle = attempt_guard.scope().target.settings.idle;
        let mut watchdog = Watchdog::new(idle, attempt_guard.sent().stall_after);
        watchdog.restart(idle);
        Guarded { held, running: Some((stream, attempt_guard)), part, is_whole, watchdog }
    }
}

impl<S, T> Guarded<S, T> {
    fn take_attempt_guard(&mut self) -> Option<AttemptGuard> {
        let (_, mut attempt_guard) = self.running.take()?;
        attempt_guard.note_gaps(self.watchdog.gaps);
        Some(attempt_guard)
    }

    fn end(&mut self, error: Option<Error>) -> Option<Result<T, Error>> {
        let attempt_guard = self.take_attempt_guard()?;
        let Some(error) = error else {
            attempt_guard.answered();
            return None;
        };
        let error = error.with_attempts(attempt_guard.sent().number);
        attempt_guard.failed(&error);
        Some(Err(error))
    }
}

impl<T, S: Stream<Item = Result<T, Error>>> Stream for Guarded<S, T> {
    type Item = Result<T, Error>;

    fn poll_next(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        let this = self.get_mut();
        if let Some(item) = this.held.pop_front() {
            return Poll::Ready(Some(Ok(item)));
        }
        let Some((stream, attempt_guard)) = &mut this.running else { return Poll::Ready(None) };
        this.watchdog.take_from_reader();
        let error = match stream.as_mut().poll_next(cx) {
            Poll::Ready(Some(Ok(item))) => {
                match this.part.map_or(Part::Token, |part| part(&item)) {
                    Part::Preamble => {
                        if let Err(stalled) = this.watchdog.check() {
                            return Poll::Ready(this.end((!this.is_whole).then_some(stalled)));
                        }
                        this.watchdog.hand_to_reader();
                    }
                    seen => {
                        this.is_whole |= seen == Part::Last;
                        this.watchdog.restart(attempt_guard.scope().target.settings.idle);
                    }
                }
                return Poll::Ready(Some(Ok(item)));
            }
            Poll::Ready(Some(Err(error))) => Some(error),
            Poll::Ready(None) if this.part.is_none() => None,
            Poll::Ready(None) => Some(invalid("the stream ended before its last item")),
            Poll::Pending => {
                let expired = this.watchdog.poll_expired(cx);
                attempt_guard.note_gaps(this.watchdog.gaps);
                Some(std::task::ready!(expired))
            }
        };
        // Nothing that goes wrong after the last item takes the answer away.
        Poll::Ready(this.end(error.filter(|_| !this.is_whole)))
    }
}

// The stream is pinned in a box of its own, and items are never pinned.
impl<S, T> Unpin for Guarded<S, T> {}

impl<S, T> Drop for Guarded<S, T> {
    fn drop(&mut self) {
        if let Some(attempt_guard) = self.take_attempt_guard().filter(|_| self.is_whole) {
            attempt_guard.answered();
        }
    }
}

impl<S, T> fmt::Debug for Guarded<S, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Guarded").finish_non_exhaustive()
    }
}
