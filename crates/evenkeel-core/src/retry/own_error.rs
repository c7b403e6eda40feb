//! [`retry_if`]: the same retry, over the caller's own type of error.

use std::fmt;
use std::ops::ControlFlow;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use pin_project_lite::pin_project;

use super::repeat::RetryLoop;
use crate::Backoff;

/// Calls `operation` until it succeeds, fails with an error that `when` does not accept, or runs out of attempts.
///
/// It is [`retry`](crate::retry) for any type of error, so `?` works inside the call as it does in the rest of
/// your program. Name the type in `when`. The defaults are the same: 3 attempts, and a jittered wait of 500 ms
/// that doubles each time.
///
/// ```
/// # use evenkeel_core as evenkeel;
/// use std::io;
///
/// use evenkeel::retry_if;
///
/// # async fn download() -> io::Result<String> { Ok("17".into()) }
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let number = retry_if(
///     || async { Ok(download().await?.parse::<u32>()?) },
///     |error: &Box<dyn std::error::Error>| error.is::<io::Error>(),
/// )
/// .max_attempts(5)
/// .await?;
/// # assert_eq!(number, 17);
/// # Ok(())
/// # }
/// ```
pub fn retry_if<F, Fut, T, E, When>(operation: F, when: When) -> RetryIf<F, Fut, E, When>
where
    F: FnMut() -> Fut,
    Fut: Future<Output = Result<T, E>>,
    When: FnMut(&E) -> bool,
{
    RetryIf {
        call: None,
        progress: RetryLoop::new(operation),
        when,
        retry_after: |_| None,
        on_retry: |_, _| {},
    }
}

pin_project! {
    /// The future that [`retry_if`] returns, and its settings, which may be given in any order.
    ///
    /// Dropping it cancels the attempt or the wait in progress.
    #[must_use = "nothing is called until this is awaited"]
    pub struct RetryIf<F, Fut, E, When, Notify = fn(&E, Duration)> {
        #[pin]
        call: Option<Fut>,
        progress: RetryLoop<F>,
        when: When,
        retry_after: fn(&E) -> Option<Duration>,
        on_retry: Notify,
    }
}

impl<F, Fut, E, When, Notify> RetryIf<F, Fut, E, When, Notify> {
    /// The most calls to make, the first included: 3 by default. The first is made even with 0, because there
    /// would be no error to return.
    pub fn max_attempts(mut self, attempts: u32) -> Self {
        self.progress.schedule.max_attempts = attempts;
        self
    }

    /// As [`Retry::fixed_delay`](crate::Retry::fixed_delay).
    pub fn fixed_delay(self, delay: Duration) -> Self {
        self.backoff(Backoff::constant(delay).jitter(false))
    }

    /// As [`Retry::backoff`](crate::Retry::backoff).
    pub fn backoff(mut self, backoff: Backoff) -> Self {
        self.progress.schedule.backoff = backoff;
        self
    }

    /// As [`Retry::max_jitter`](crate::Retry::max_jitter).
    pub fn max_jitter(mut self, jitter: Duration) -> Self {
        self.progress.schedule.max_jitter = jitter;
        self
    }

    /// As [`Retry::max_delay`](crate::Retry::max_delay).
    pub fn max_delay(mut self, delay: Duration) -> Self {
        self.progress.schedule.max_delay = Some(delay);
        self
    }

    /// Reads from an error the least time to wait, such as a `Retry-After` header. An error that asks for more
    /// than [`max_delay`](Self::max_delay) is returned at once.
    pub fn retry_after(mut self, read: fn(&E) -> Option<Duration>) -> Self {
        self.retry_after = read;
        self
    }

    /// Called with the error and the wait before each wait, and so not for the last failure.
    pub fn on_retry<N>(self, on_retry: N) -> RetryIf<F, Fut, E, When, N>
    where
        N: FnMut(&E, Duration),
    {
        let Self { call, progress, when, retry_after, .. } = self;
        RetryIf { call, progress, when, retry_after, on_retry }
    }
}

impl<F, Fut, T, E, When, Notify> Future for RetryIf<F, Fut, E, When, Notify>
where
    F: FnMut() -> Fut,
    Fut: Future<Output = Result<T, E>>,
    When: FnMut(&E) -> bool,
    Notify: FnMut(&E, Duration),
{
    type Output = Result<T, E>;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.project();
        this.progress.poll(this.call, cx, |schedule, attempts, error| {
            let least = (this.retry_after)(&error);
            if !((this.when)(&error) && schedule.allows_another(attempts, least)) {
                return ControlFlow::Break(error);
            }
            let delay = schedule.wait(attempts, least, None);
            (this.on_retry)(&error, delay);
            ControlFlow::Continue(delay)
        })
    }
}

impl<F, Fut, E, When, Notify> fmt::Debug for RetryIf<F, Fut, E, When, Notify> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RetryIf")
            .field("schedule", &self.progress.schedule)
            .field("attempts", &self.progress.attempts)
            .finish_non_exhaustive()
    }
}
