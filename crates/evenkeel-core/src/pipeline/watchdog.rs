//! Watches the gaps between a stream's tokens.

use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use tokio::time::{Instant, Sleep, sleep_until};

use super::call::Gaps;
use crate::time::{Short, after};
use crate::{Error, ErrorKind};

/// Bounds the gap between a stream's tokens. Time spent waiting for the reader does not count.
#[derive(Debug)]
pub struct Watchdog {
    limit: Duration,
    due: Option<Instant>,
    with_reader_since: Option<Instant>,
    timer: Option<Pin<Box<Sleep>>>,
    /// After this long a gap is reported as a stall. It applies from the first token.
    stall_after: Duration,
    has_had_token: bool,
    pub gaps: Gaps,
}

impl Watchdog {
    pub fn new(limit: Duration, stall_after: Duration) -> Self {
        Self {
            limit,
            due: None,
            with_reader_since: None,
            timer: None,
            stall_after,
            has_had_token: false,
            gaps: Gaps::default(),
        }
    }

    /// Notes a token, and starts a new gap of at most `limit` from when the stream is next waited on.
    pub fn restart(&mut self, limit: Duration) {
        if let Some(due) = self.due.take().filter(|_| self.has_had_token) {
            self.gaps.longest = self.gaps.longest.max(self.limit.saturating_sub(due - Instant::now()));
        }
        self.limit = limit;
        self.with_reader_since = None;
        self.has_had_token = true;
        self.gaps.is_stalled = false;
    }

    /// Stops the clock while the reader has something that was not a token.
    pub fn hand_to_reader(&mut self) {
        self.with_reader_since = self.due.map(|_| Instant::now());
    }

    /// Starts the clock again, as the reader asks for more.
    #[inline]
    pub fn take_from_reader(&mut self) {
        if let Some(since) = self.with_reader_since.take() {
            self.due = self.due.map(|due| after(due, since.elapsed()));
        }
    }

    /// To be called for what is not a token, since a flood of pings never has to be waited on.
    pub fn check(&mut self) -> Result<(), Error> {
        let now = Instant::now();
        if now <= *self.due.get_or_insert_with(|| after(now, self.limit)) {
            Ok(())
        } else {
            Err(self.stalled())
        }
    }

    fn stalled(&self) -> Error {
        Error::new(ErrorKind::Timeout, format!("the stream stalled for {}", Short(self.limit)))
    }

    /// To be called whenever the stream has no token to give.
    pub fn poll_expired(&mut self, cx: &mut Context<'_>) -> Poll<Error> {
        let due = *self.due.get_or_insert_with(|| after(Instant::now(), self.limit));
        loop {
            let may_stall = self.has_had_token && !self.gaps.is_stalled && self.stall_after < self.limit;
            let next =
                if may_stall { due.checked_sub(self.limit - self.stall_after).unwrap_or(due) } else { due };
            let timer = self.timer.get_or_insert_with(|| Box::pin(sleep_until(next)));
            if timer.deadline() != next {
                timer.as_mut().reset(next);
            }
            std::task::ready!(timer.as_mut().poll(cx));
            if !may_stall {
                return Poll::Ready(self.stalled());
            }
            self.gaps.is_stalled = true;
        }
    }
}
