//! The attempt, first-token and idle timeouts.

use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use pin_project_lite::pin_project;
use tokio::time::{Instant, Sleep, sleep_until};

use super::{Call, Sent};
use crate::time::{Short, after};
use crate::{Error, ErrorKind};

/// Fails `attempt` when it is due, unless tokens have begun to flow.
pub(super) fn bound<'a, F>(attempt: F, sent: &'a Sent, call: &'a Call<'a>) -> Bound<'a, F> {
    Bound { attempt, timer: None, sent, call }
}

pin_project! {
    /// Not an `async fn`, which would hold the attempt twice.
    pub(super) struct Bound<'a, F> {
        #[pin]
        attempt: F,
        // Made only if the attempt has to wait.
        #[pin]
        timer: Option<Sleep>,
        sent: &'a Sent,
        call: &'a Call<'a>,
    }
}

impl<T, F: Future<Output = Result<T, Error>>> Future for Bound<'_, F> {
    type Output = Result<T, Error>;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.project();
        match this.attempt.poll(cx) {
            Poll::Ready(result) => Poll::Ready(result),
            Poll::Pending => poll_due(this.timer, this.sent, this.call, cx).map(Err),
        }
    }
}

fn poll_due(
    mut timer: Pin<&mut Option<Sleep>>,
    sent: &Sent,
    call: &Call<'_>,
    cx: &mut Context<'_>,
) -> Poll<Error> {
    if timer.is_none() {
        timer.set(Some(sleep_until(sent.due)));
    }
    let is_due = timer.as_pin_mut().is_some_and(|timer| timer.poll(cx).is_ready());
    if !is_due || call.progress.is_some_and(|progress| progress.0.lock().first_token.is_some()) {
        return Poll::Pending;
    }
    let awaited = if call.is_stream { "first token" } else { "answer" };
    let cause = if sent.due == call.deadline { ", when the deadline came" } else { "" };
    let message = format!("no {awaited} after {}{cause}", Short(sent.due - sent.at));
    Poll::Ready(Error::new(ErrorKind::Timeout, message))
}

/// Bounds the gap between a stream's tokens. Time spent waiting for the reader does not count.
#[derive(Debug)]
pub(crate) struct Watchdog {
    limit: Duration,
    due: Option<Instant>,
    with_reader_since: Option<Instant>,
    timer: Option<Pin<Box<Sleep>>>,
}

impl Watchdog {
    pub(crate) fn new(limit: Duration) -> Self {
        Self { limit, due: None, with_reader_since: None, timer: None }
    }

    /// Starts a new gap of at most `limit`, from when the stream is next waited on.
    pub(crate) fn restart(&mut self, limit: Duration) {
        (self.limit, self.due, self.with_reader_since) = (limit, None, None);
    }

    /// Stops the clock while the reader has something that was not a token.
    pub(crate) fn hand_to_reader(&mut self) {
        self.with_reader_since = self.due.map(|_| Instant::now());
    }

    /// Starts the clock again, as the reader asks for more.
    #[inline]
    pub(crate) fn take_from_reader(&mut self) {
        if let Some(since) = self.with_reader_since.take() {
            self.due = self.due.map(|due| after(due, since.elapsed()));
        }
    }

    /// To be called for what is not a token, since a flood of pings never has to be waited on.
    pub(crate) fn check(&mut self) -> Result<(), Error> {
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
    pub(crate) fn poll_expired(&mut self, cx: &mut Context<'_>) -> Poll<Error> {
        let due = *self.due.get_or_insert_with(|| after(Instant::now(), self.limit));
        let timer = self.timer.get_or_insert_with(|| Box::pin(sleep_until(due)));
        if timer.deadline() != due {
            timer.as_mut().reset(due);
        }
        timer.as_mut().poll(cx).map(|()| self.stalled())
    }
}
