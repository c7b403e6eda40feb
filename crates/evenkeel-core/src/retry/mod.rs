//! [`retry`]: repeats one call while its failures are temporary.

mod event;
mod schedule;

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

pub use event::RetryEvent;
use pin_project_lite::pin_project;
use schedule::Schedule;
use tokio::time::Sleep;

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
    let mut retry = retry_if(operation, Error::is_retryable as fn(&Error) -> bool);
    retry.state.retry_after = Error::retry_after;
    retry.state.with_attempts = Error::with_attempts;
    retry.state.no_attempts = Some(|| ConfigError::no_attempts().into());
    retry
}

/// Calls `operation` until it succeeds, fails with an error that `when` does not accept, or runs out of attempts.
///
/// It is [`retry`] for any type of error, so `?` works inside the call as it does in the rest of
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
pub fn retry_if<F, Fut, T, E, When>(operation: F, when: When) -> Retry<F, Fut, E, When>
where
    F: FnMut() -> Fut,
    Fut: Future<Output = Result<T, E>>,
    When: FnMut(&E) -> bool,
{
    let state = LoopState {
        operation,
        schedule: Schedule::DEFAULT,
        attempts: 0,
        sleep: None,
        retry_after: |_| None,
        with_attempts: |error, _| error,
        no_attempts: None,
    };
    Retry { call: None, state, when, delay_with: |_| None, on_retry: |_| {} }
}

pin_project! {
    /// The future that [`retry`] and [`retry_if`] return, and its settings, which may be given in any order.
    ///
    /// The last three type parameters are the closures given to [`when`](Self::when),
    /// [`delay_with`](Self::delay_with) and [`on_retry`](Self::on_retry). Dropping it cancels the attempt or
    /// the wait in state.
    #[must_use = "nothing is called until this is awaited"]
    pub struct Retry<
        F,
        Fut,
        E = Error,
        When = fn(&E) -> bool,
        Delay = fn(&E) -> Option<Duration>,
        Notify = fn(&RetryEvent<'_, E>),
    > {
        #[pin]
        call: Option<Fut>,
        state: LoopState<F, E>,
        when: When,
        delay_with: Delay,
        on_retry: Notify,
    }
}

/// All of a [`Retry`] but its running call and its closures.
struct LoopState<F, E> {
    operation: F,
    schedule: Schedule,
    attempts: u32,
    /// Boxed, so that a call that succeeds does not carry a timer around.
    sleep: Option<Pin<Box<Sleep>>>,
    retry_after: fn(&E) -> Option<Duration>,
    with_attempts: fn(E, u32) -> E,
    /// The error for `max_attempts(0)`, if this type of error can be made.
    no_attempts: Option<fn() -> E>,
}

impl<F, Fut, E, When, Delay, Notify> Retry<F, Fut, E, When, Delay, Notify> {
    /// The most calls to make, the first included: 3 by default. With 0, [`retry`] calls nothing and
    /// fails, while [`retry_if`] makes one call, because it would have no error to return.
    pub fn max_attempts(mut self, attempts: u32) -> Self {
        self.state.schedule.max_attempts = attempts;
        self
    }

    /// Waits exactly `delay` between attempts, in place of the [`backoff`](Self::backoff).
    pub fn fixed_delay(self, delay: Duration) -> Self {
        self.backoff(Backoff::constant(delay).jitter(false))
    }

    /// How the wait grows: by default, [exponentially](Backoff::exponential) from 500 ms.
    pub fn backoff(mut self, backoff: Backoff) -> Self {
        self.state.schedule.backoff = backoff;
        self
    }

    /// Adds between zero and `jitter` to each wait, so that callers who failed together drift apart.
    pub fn max_jitter(mut self, jitter: Duration) -> Self {
        self.state.schedule.max_jitter = jitter;
        self
    }

    /// The longest wait, jitter included. An error whose [`retry_after`](Error::retry_after) is longer is
    /// returned at once.
    ///
    /// Unless it is set, the backoff's growth and `retry_after` are held to 60 s (or the backoff's first delay,
    /// if longer), and a delay or jitter that you chose is never shortened.
    pub fn max_delay(mut self, delay: Duration) -> Self {
        self.state.schedule.max_delay = Some(delay);
        self
    }

    /// Reads from an error of your own type the least time to wait, such as a `Retry-After` header.
    pub fn retry_after(mut self, read: fn(&E) -> Option<Duration>) -> Self {
        self.state.retry_after = read;
        self
    }

    /// Which errors to repeat, in place of [`Error::is_retryable`]. It is asked once for each failure.
    pub fn when<W>(self, when: W) -> Retry<F, Fut, E, W, Delay, Notify>
    where
        W: FnMut(&E) -> bool,
    {
        let Self { call, state, delay_with, on_retry, .. } = self;
        Retry { call, state, when, delay_with, on_retry }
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
    pub fn delay_with<D, Wait>(self, delay_with: D) -> Retry<F, Fut, E, When, D, Notify>
    where
        D: FnMut(&E) -> Wait,
        Wait: Into<Option<Duration>>,
    {
        let Self { call, state, when, on_retry, .. } = self;
        Retry { call, state, when, delay_with, on_retry }
    }

    /// Called before each wait, and so not for the last failure.
    pub fn on_retry<N>(self, on_retry: N) -> Retry<F, Fut, E, When, Delay, N>
    where
        N: FnMut(&RetryEvent<'_, E>),
    {
        let Self { call, state, when, delay_with, .. } = self;
        Retry { call, state, when, delay_with, on_retry }
    }
}

impl<F, Fut, T, E, When, Delay, Wait, Notify> Future for Retry<F, Fut, E, When, Delay, Notify>
where
    F: FnMut() -> Fut,
    Fut: Future<Output = Result<T, E>>,
    When: FnMut(&E) -> bool,
    Delay: FnMut(&E) -> Wait,
    Wait: Into<Option<Duration>>,
    Notify: FnMut(&RetryEvent<'_, E>),
{
    type Output = Result<T, E>;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let mut this = self.project();
        let state = this.state;
        if let Some(error) = state.no_attempts.filter(|_| state.schedule.max_attempts == 0) {
            return Poll::Ready(Err(error()));
        }
        loop {
            let Some(running) = this.call.as_mut().as_pin_mut() else {
                if let Some(sleep) = &mut state.sleep {
                    ready!(sleep.as_mut().poll(cx));
                }
                state.attempts = state.attempts.saturating_add(1);
                this.call.set(Some((state.operation)()));
                continue;
            };
            let error = match ready!(running.poll(cx)) {
                Ok(value) => return Poll::Ready(Ok(value)),
                Err(error) => (state.with_attempts)(error, state.attempts),
            };
            // Whatever the failed attempt holds, such as a permit, is not kept through the wait.
            this.call.set(None);
            let least = (state.retry_after)(&error);
            if !((this.when)(&error) && state.schedule.allows_another(state.attempts, least)) {
                return Poll::Ready(Err(error));
            }
            let delay = state.schedule.wait(state.attempts, least, (this.delay_with)(&error).into());
            (this.on_retry)(&RetryEvent { attempt: state.attempts, error: &error, delay });
            state.sleep = Some(Box::pin(tokio::time::sleep(delay)));
        }
    }
}

impl<F, Fut, E, When, Delay, Notify> fmt::Debug for Retry<F, Fut, E, When, Delay, Notify> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Retry")
            .field("schedule", &self.state.schedule)
            .field("attempts", &self.state.attempts)
            .finish_non_exhaustive()
    }
}
