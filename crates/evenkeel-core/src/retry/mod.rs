//! [`retry`]: repeats one call while its failures are temporary.

mod event;
mod own_error;
mod repeat;
mod schedule;

use std::fmt;
use std::ops::ControlFlow;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

pub use event::RetryEvent;
pub use own_error::{RetryIf, retry_if};
use pin_project_lite::pin_project;
use repeat::RetryLoop;

use crate::{Backoff, ConfigError, Error};

/// Calls `operation` until it succeeds, fails permanently, or runs out of attempts.
///
/// By default it makes 3 attempts, repeats errors that are [retryable](Error::is_retryable), and waits a
/// jittered 500 ms that doubles each time. It always waits at least an error's
/// [`retry_after`](Error::retry_after). The last error is returned as it was, with its
/// [`attempts`](Error::attempts) filled in. A call that succeeds at once allocates nothing and needs no timer.
/// For an error type of your own, use [`retry_if`].
///
/// ```
/// # use evenkeel_core as evenkeel;
/// use evenkeel::{Error, ErrorKind, retry};
/// use std::time::Duration;
///
/// # async fn complete(_: &str) -> Result<String, Error> { Ok("Hello".into()) }
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), Error> {
/// let text = retry(|| complete("Say hello")).await?;
///
/// let text = retry(|| complete("Say hello"))
///     .max_attempts(5)
///     .when(|error| matches!(error.kind(), ErrorKind::RateLimited | ErrorKind::Timeout))
///     .fixed_delay(Duration::from_secs(1))
///     .max_jitter(Duration::from_millis(400))
///     .on_retry(|event| eprintln!("attempt {} failed: {}", event.attempt(), event.error().summary()))
///     .await?;
/// # assert_eq!(text, "Hello");
/// # Ok(())
/// # }
/// ```
pub fn retry<F, Fut, T>(operation: F) -> Retry<F, Fut>
where
    F: FnMut() -> Fut,
    Fut: Future<Output = Result<T, Error>>,
{
    Retry {
        call: None,
        progress: RetryLoop::new(operation),
        when: Error::is_retryable,
        delay_with: |_| None,
        on_retry: |_| {},
    }
}

pin_project! {
    /// The future that [`retry`] returns, and its settings, which may be given in any order.
    ///
    /// The last three type parameters are the closures given to [`when`](Self::when),
    /// [`delay_with`](Self::delay_with) and [`on_retry`](Self::on_retry). Dropping it cancels the attempt or
    /// the wait in progress.
    #[must_use = "nothing is called until this is awaited"]
    pub struct Retry<
        F,
        Fut,
        When = fn(&Error) -> bool,
        Delay = fn(&Error) -> Option<Duration>,
        Notify = fn(&RetryEvent<'_>),
    > {
        #[pin]
        call: Option<Fut>,
        progress: RetryLoop<F>,
        when: When,
        delay_with: Delay,
        on_retry: Notify,
    }
}

impl<F, Fut, When, Delay, Notify> Retry<F, Fut, When, Delay, Notify> {
    /// The most calls to make, the first included: 3 by default. With 0, nothing is called and the result is
    /// an error.
    pub fn max_attempts(mut self, attempts: u32) -> Self {
        self.progress.schedule.max_attempts = attempts;
        self
    }

    /// Waits exactly `delay` between attempts, in place of the [`backoff`](Self::backoff).
    pub fn fixed_delay(self, delay: Duration) -> Self {
        self.backoff(Backoff::constant(delay).jitter(false))
    }

    /// How the wait grows: by default, [exponentially](Backoff::exponential) from 500 ms.
    pub fn backoff(mut self, backoff: Backoff) -> Self {
        self.progress.schedule.backoff = backoff;
        self
    }

    /// Adds between zero and `jitter` to each wait, so that callers who failed together drift apart.
    pub fn max_jitter(mut self, jitter: Duration) -> Self {
        self.progress.schedule.max_jitter = jitter;
        self
    }

    /// The longest wait, jitter included. An error whose [`retry_after`](Error::retry_after) is longer is
    /// returned at once.
    ///
    /// Unless it is set, the backoff's growth and `retry_after` are held to 60 s (or the backoff's first delay,
    /// if longer), and a delay or jitter that you chose is never shortened.
    pub fn max_delay(mut self, delay: Duration) -> Self {
        self.progress.schedule.max_delay = Some(delay);
        self
    }

    /// Which errors to repeat, in place of [`Error::is_retryable`]. It is asked once for each failure.
    pub fn when<W>(self, when: W) -> Retry<F, Fut, W, Delay, Notify>
    where
        W: FnMut(&Error) -> bool,
    {
        let Self { call, progress, delay_with, on_retry, .. } = self;
        Retry { call, progress, when, delay_with, on_retry }
    }

    /// Works out each wait from the error. Return a `Duration`, or an `Option` whose `None` leaves that wait
    /// to the [`backoff`](Self::backoff).
    ///
    /// ```
    /// # use evenkeel_core as evenkeel;
    /// # use evenkeel::{Error, ErrorKind, retry};
    /// # use std::time::Duration;
    /// # async fn complete() -> Result<(), Error> { Ok(()) }
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> Result<(), Error> {
    /// retry(complete)
    ///     .delay_with(|error| (error.kind() == ErrorKind::Overloaded).then_some(Duration::from_secs(10)))
    ///     .await
    /// # }
    /// ```
    pub fn delay_with<D, Wait>(self, delay_with: D) -> Retry<F, Fut, When, D, Notify>
    where
        D: FnMut(&Error) -> Wait,
        Wait: Into<Option<Duration>>,
    {
        let Self { call, progress, when, on_retry, .. } = self;
        Retry { call, progress, when, delay_with, on_retry }
    }

    /// Called before each wait, and so not for the last failure.
    pub fn on_retry<N>(self, on_retry: N) -> Retry<F, Fut, When, Delay, N>
    where
        N: FnMut(&RetryEvent<'_>),
    {
        let Self { call, progress, when, delay_with, .. } = self;
        Retry { call, progress, when, delay_with, on_retry }
    }
}

impl<F, Fut, T, When, Delay, Wait, Notify> Future for Retry<F, Fut, When, Delay, Notify>
where
    F: FnMut() -> Fut,
    Fut: Future<Output = Result<T, Error>>,
    When: FnMut(&Error) -> bool,
    Delay: FnMut(&Error) -> Wait,
    Wait: Into<Option<Duration>>,
    Notify: FnMut(&RetryEvent<'_>),
{
    type Output = Result<T, Error>;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.project();
        if this.progress.attempts == 0 && this.progress.schedule.max_attempts == 0 {
            return Poll::Ready(Err(ConfigError::no_attempts().into()));
        }
        this.progress.poll(this.call, cx, |schedule, attempt, error: Error| {
            let error = error.with_attempts(attempt);
            if !((this.when)(&error) && schedule.allows_another(attempt, error.retry_after())) {
                return ControlFlow::Break(error);
            }
            let delay = schedule.wait(attempt, error.retry_after(), (this.delay_with)(&error).into());
            (this.on_retry)(&RetryEvent { attempt, error: &error, delay });
            ControlFlow::Continue(delay)
        })
    }
}

impl<F, Fut, When, Delay, Notify> fmt::Debug for Retry<F, Fut, When, Delay, Notify> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Retry")
            .field("schedule", &self.progress.schedule)
            .field("attempts", &self.progress.attempts)
            .finish_non_exhaustive()
    }
}
