//! How long a long-running component waits before its next operation.

mod builder;
mod failure;
mod reset;
#[cfg(test)]
mod tests;

use std::fmt;
use std::time::{Duration, Instant};

pub use builder::RetryStateBuilder;
pub use failure::Failure;
pub use reset::ResetPolicy;

use super::backoff::{Backoff, scale};

/// How long a poller, a stream that reconnects or any other long-running component waits before its next
/// operation. It only calculates: it has no timer and no attempt limit. Keep one for each component.
///
/// Waits double with each failure. A [`Failure::Unexpected`], such as a revoked key, moves from the *normal*
/// regime to the much slower *extended* one, until the [`ResetPolicy`] is met.
///
/// | Setting | [`streaming(d)`](Self::streaming) | [`polling(p)`](Self::polling) |
/// |---|---|---|
/// | normal initial delay, ceiling | d, 30 s | p, p |
/// | extended initial delay, ceiling | max(5 min, d), 1 h | max(5 min, p), 1 h |
/// | cadence | 0 | p |
/// | reset policy | healthy for 60 s | 2 successes in a row |
///
/// ```
/// # use evenkeel_core as evenkeel;
/// use evenkeel::{Failure, RetryState};
/// use std::time::{Duration, Instant};
///
/// let mut state = RetryState::polling(Duration::from_secs(30));
/// state.record_failure(Failure::from_status(401), Instant::now());
/// assert!(state.next_delay() >= Duration::from_secs(150));
///
/// state.record_success(Instant::now());
/// assert_eq!(state.next_delay(), Duration::from_secs(30));
/// ```
pub struct RetryState {
    normal: Regime,
    extended: Regime,
    cadence: Duration,
    policy: Box<dyn ResetPolicy>,
    random: Box<dyn FnMut() -> f64 + Send + Sync>,
    failures: u32,
    is_extended: bool,
    server_delay: Option<Duration>,
    next_delay: Duration,
}

#[derive(Clone, Copy, Debug)]
struct Regime {
    initial: Duration,
    ceiling: Duration,
}

impl RetryState {
    /// For a connection that is meant to stay open. The first wait is `initial_delay`, or 1 s if that is zero.
    pub fn streaming(initial_delay: Duration) -> Self {
        let defaults = Self::builder();
        if initial_delay.is_zero() {
            return defaults.assemble();
        }
        defaults.normal(initial_delay, builder::STREAMING.ceiling).assemble()
    }

    /// For a request made every `interval`, or every 30 s if that is zero. No wait is shorter than that.
    pub fn polling(interval: Duration) -> Self {
        let interval = if interval.is_zero() { Duration::from_secs(30) } else { interval };
        Self::builder().normal(interval, interval).cadence(interval).reset_after_successes(2).assemble()
    }

    /// Starts from the settings of `streaming(1 s)`.
    pub fn builder() -> RetryStateBuilder {
        RetryStateBuilder::default()
    }

    /// For a deployment that is set aside until a probe succeeds.
    pub(crate) fn parking() -> Self {
        Self::builder()
            .normal(Duration::from_secs(30), Duration::from_mins(5))
            .reset_after_successes(1)
            .assemble()
    }

    /// The wait before the next operation. Reading it changes nothing.
    pub fn next_delay(&self) -> Duration {
        self.next_delay
    }

    /// Counts a failure, after any reset that is due, and works out the next wait.
    ///
    /// The wait starts at the server's delay, or else the regime's initial one, and doubles with each failure
    /// up to the regime's ceiling. Jitter then takes off up to half, and the cadence is the floor. Moving to
    /// the extended regime starts the doubling again.
    pub fn record_failure(&mut self, failure: Failure, now: Instant) {
        let draw = (self.random)();
        self.record_failure_with(failure, now, draw);
    }

    pub(crate) fn record_failure_with(&mut self, failure: Failure, now: Instant, draw: f64) {
        self.reset_if_due(now);
        self.policy.record_failure(now);
        if failure == Failure::Unexpected && !self.is_extended {
            self.is_extended = true;
            self.failures = 0;
        }
        self.failures = self.failures.saturating_add(1);

        let regime = if self.is_extended { self.extended } else { self.normal };
        let doubling = Backoff::exponential(self.server_delay.unwrap_or(regime.initial)).jitter(false);
        let target = doubling.wait(self.failures, regime.ceiling, 0.0);
        let draw = if draw.is_nan() { 0.0 } else { draw.clamp(0.0, 1.0) };
        self.next_delay = target.saturating_sub(scale(target / 2, draw)).max(self.cadence);
    }

    /// Sets the next wait to the cadence. Earlier failures still count until the reset policy is met.
    pub fn record_success(&mut self, now: Instant) {
        self.policy.record_success(now);
        self.reset_if_due(now);
        self.next_delay = self.cadence;
    }

    /// Starts the doubling again from a delay that the server chose, such as an SSE `retry:` field.
    ///
    /// It replaces the initial delay of both regimes until another replaces it, even across resets. The
    /// pending wait does not change. Put a floor under it first: zero means no wait at all.
    ///
    /// Jitter and the ceiling can shorten it, so it does not honour `Retry-After`.
    pub fn apply_server_delay(&mut self, delay: Duration) {
        self.server_delay = Some(delay);
        self.failures = 0;
    }

    /// [`apply_server_delay`](Self::apply_server_delay) in seconds. A negative or non-finite number is ignored.
    pub fn apply_server_delay_secs(&mut self, seconds: f64) {
        if seconds.is_finite() && seconds >= 0.0 {
            self.apply_server_delay(scale(Duration::from_secs(1), seconds));
        }
    }

    fn reset_if_due(&mut self, now: Instant) {
        if self.policy.is_met(now) {
            self.failures = 0;
            self.is_extended = false;
        }
    }
}

impl fmt::Debug for RetryState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RetryState")
            .field("failures", &self.failures)
            .field("is_extended", &self.is_extended)
            .field("server_delay", &self.server_delay)
            .field("next_delay", &self.next_delay)
            .finish_non_exhaustive()
    }
}
