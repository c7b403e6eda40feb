//! The loop behind [`retry`](crate::retry) and [`retry_if`](crate::retry_if), for any type of error.

use std::ops::ControlFlow;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tokio::time::Sleep;

use super::schedule::Schedule;

pub(super) struct RetryLoop<F> {
    operation: F,
    pub(super) schedule: Schedule,
    pub(super) attempts: u32,
    /// Boxed, so that a call that succeeds does not carry a timer around.
    sleep: Option<Pin<Box<Sleep>>>,
}

impl<F> RetryLoop<F> {
    pub(super) fn new(operation: F) -> Self {
        Self { operation, schedule: Schedule::DEFAULT, attempts: 0, sleep: None }
    }

    /// `failed` is given each error and its attempt's number. It gives up with an error, or names the wait.
    #[inline]
    pub(super) fn poll<Fut, T, E>(
        &mut self,
        mut call: Pin<&mut Option<Fut>>,
        cx: &mut Context<'_>,
        mut failed: impl FnMut(&Schedule, u32, E) -> ControlFlow<E, Duration>,
    ) -> Poll<Result<T, E>>
    where
        F: FnMut() -> Fut,
        Fut: Future<Output = Result<T, E>>,
    {
        loop {
            let Some(running) = call.as_mut().as_pin_mut() else {
                if let Some(sleep) = &mut self.sleep {
                    ready!(sleep.as_mut().poll(cx));
                }
                self.attempts = self.attempts.saturating_add(1);
                call.set(Some((self.operation)()));
                continue;
            };
            let error = match ready!(running.poll(cx)) {
                Ok(value) => return Poll::Ready(Ok(value)),
                Err(error) => error,
            };
            // Whatever the failed attempt holds, such as a permit, is not kept through the wait.
            call.set(None);
            match failed(&self.schedule, self.attempts, error) {
                ControlFlow::Break(error) => return Poll::Ready(Err(error)),
                ControlFlow::Continue(delay) => self.sleep = Some(Box::pin(tokio::time::sleep(delay))),
            }
        }
    }
}
