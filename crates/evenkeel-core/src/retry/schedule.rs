//! Decides whether [`retry`](crate::retry) makes another attempt, and how long it waits first.

use std::time::Duration;

use crate::Backoff;
use crate::policy::backoff::scale;

const DEFAULT_MAX_DELAY: Duration = Duration::from_secs(60);

/// The settings of [`retry`](crate::retry) that are plain values.
#[derive(Clone, Copy, Debug)]
pub(super) struct Schedule {
    pub(super) max_attempts: u32,
    pub(super) backoff: Backoff,
    pub(super) max_jitter: Duration,
    /// `None` until the caller sets it, because only their own limit may shorten a delay that they chose.
    pub(super) max_delay: Option<Duration>,
}

impl Schedule {
    pub(super) const DEFAULT: Self = Self {
        max_attempts: 3,
        backoff: Backoff::exponential(Duration::from_millis(500)),
        max_jitter: Duration::ZERO,
        max_delay: None,
    };

    /// Whether another attempt may follow an error that asks for this wait.
    pub(super) fn allows_another(&self, attempts: u32, retry_after: Option<Duration>) -> bool {
        attempts < self.max_attempts && retry_after.is_none_or(|wait| wait <= self.ceiling())
    }

    /// The wait before that attempt. `chosen` is what `delay_with` said.
    pub(super) fn wait(
        &self,
        attempts: u32,
        retry_after: Option<Duration>,
        chosen: Option<Duration>,
    ) -> Duration {
        let limit = self.max_delay.unwrap_or(Duration::MAX);
        let wait = chosen.unwrap_or_else(|| self.backoff.wait(attempts, self.ceiling(), fastrand::f64()));
        let wait = wait.max(retry_after.unwrap_or_default()).min(limit);
        let room = self.max_jitter.min(limit - wait);
        wait + scale(room, fastrand::f64()).min(room)
    }

    fn ceiling(&self) -> Duration {
        self.max_delay.unwrap_or(DEFAULT_MAX_DELAY.max(self.backoff.delay))
    }
}
