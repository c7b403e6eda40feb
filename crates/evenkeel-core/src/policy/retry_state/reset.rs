//! The policies that decide when a component has recovered.

use std::time::{Duration, Instant};

/// Decides when a [`RetryState`](crate::RetryState) forgets its failures and returns to the normal regime.
///
/// It is checked after each success is recorded, and before each failure is.
///
/// ```
/// # use evenkeel_core as evenkeel;
/// use evenkeel::{ResetPolicy, RetryState};
/// use std::time::Instant;
///
/// /// Met once every failure has been made up for by a success.
/// struct PaidBack(u32);
///
/// impl ResetPolicy for PaidBack {
///     fn record_success(&mut self, _: Instant) {
///         self.0 = self.0.saturating_sub(1);
///     }
///     fn record_failure(&mut self, _: Instant) {
///         self.0 = self.0.saturating_add(1);
///     }
///     fn is_met(&self, _: Instant) -> bool {
///         self.0 == 0
///     }
/// }
///
/// let state = RetryState::builder().reset_policy(PaidBack(0)).build()?;
/// # Ok::<(), evenkeel::ConfigError>(())
/// ```
pub trait ResetPolicy: Send + Sync + 'static {
    /// An operation succeeded.
    fn record_success(&mut self, now: Instant);

    /// An operation failed.
    fn record_failure(&mut self, now: Instant);

    /// Whether the component has recovered.
    fn is_met(&self, now: Instant) -> bool;
}

pub(super) struct HealthyFor {
    pub(super) window: Duration,
    pub(super) since: Option<Instant>,
}

impl ResetPolicy for HealthyFor {
    fn record_success(&mut self, now: Instant) {
        self.since.get_or_insert(now);
    }

    fn record_failure(&mut self, _: Instant) {
        self.since = None;
    }

    fn is_met(&self, now: Instant) -> bool {
        self.since.is_some_and(|since| now.saturating_duration_since(since) >= self.window)
    }
}

pub(super) struct SuccessesInARow {
    pub(super) needed: u32,
    pub(super) seen: u32,
}

impl ResetPolicy for SuccessesInARow {
    fn record_success(&mut self, _: Instant) {
        self.seen = self.seen.saturating_add(1);
    }

    fn record_failure(&mut self, _: Instant) {
        self.seen = 0;
    }

    fn is_met(&self, _: Instant) -> bool {
        self.seen >= self.needed
    }
}
