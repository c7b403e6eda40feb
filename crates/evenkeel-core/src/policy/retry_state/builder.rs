//! The builder for a [`RetryState`].

use std::fmt;
use std::time::Duration;

use super::reset::{HealthyFor, SuccessesInARow};
use super::{Regime, ResetPolicy, RetryState};
use crate::ConfigError;

pub(super) const STREAMING: Regime =
    Regime { initial: Duration::from_secs(1), ceiling: Duration::from_secs(30) };

/// The settings of a [`RetryState`].
///
/// ```
/// # use evenkeel_core as evenkeel;
/// use evenkeel::{Failure, RetryState};
/// use std::time::{Duration, Instant};
///
/// let mut state = RetryState::builder()
///     .normal(Duration::from_millis(200), Duration::from_secs(5))
///     .reset_after_successes(3)
///     .random(|| 0.0)
///     .build()?;
/// state.record_failure(Failure::Normal, Instant::now());
/// assert_eq!(state.next_delay(), Duration::from_millis(200));
/// # Ok::<(), evenkeel::ConfigError>(())
/// ```
#[must_use]
pub struct RetryStateBuilder {
    normal: Regime,
    extended: Option<Regime>,
    cadence: Duration,
    reset: Reset,
    random: Box<dyn FnMut() -> f64 + Send + Sync>,
}

enum Reset {
    HealthyFor(Duration),
    Successes(u32),
    Custom(Box<dyn ResetPolicy>),
}

impl Default for RetryStateBuilder {
    fn default() -> Self {
        Self {
            normal: STREAMING,
            extended: None,
            cadence: Duration::ZERO,
            reset: Reset::HealthyFor(Duration::from_secs(60)),
            random: Box::new(fastrand::f64),
        }
    }
}

impl RetryStateBuilder {
    /// The first and the longest wait after normal failures: 1 s and 30 s by default. The ceiling caps the
    /// first wait too.
    pub fn normal(mut self, initial: Duration, ceiling: Duration) -> Self {
        self.normal = Regime { initial, ceiling };
        self
    }

    /// The first and the longest wait once a failure was unexpected: by default 5 min (or the normal initial
    /// delay, if longer) and 1 h. A ceiling below `initial` is lifted to it.
    pub fn extended(mut self, initial: Duration, ceiling: Duration) -> Self {
        self.extended = Some(Regime { initial, ceiling });
        self
    }

    /// The wait after a success, and the floor under every other. Zero by default.
    pub fn cadence(mut self, cadence: Duration) -> Self {
        self.cadence = cadence;
        self
    }

    /// Resets once `window` has passed since a success with no failure in between. The default, with 60 s.
    pub fn reset_after_healthy(mut self, window: Duration) -> Self {
        self.reset = Reset::HealthyFor(window);
        self
    }

    /// Resets after `count` successes in a row.
    pub fn reset_after_successes(mut self, count: u32) -> Self {
        self.reset = Reset::Successes(count);
        self
    }

    /// Resets when a policy of your own is met.
    pub fn reset_policy(mut self, policy: impl ResetPolicy) -> Self {
        self.reset = Reset::Custom(Box::new(policy));
        self
    }

    /// The source of jitter, called once for each failure. A draw of 0 takes nothing off the wait, and 1 takes
    /// half. Draws outside that range are clamped to it.
    pub fn random(mut self, draw: impl FnMut() -> f64 + Send + Sync + 'static) -> Self {
        self.random = Box::new(draw);
        self
    }

    /// Checks the settings.
    ///
    /// # Errors
    ///
    /// If a regime's waits would be zero, or the reset asks for no successes: neither would ever back off.
    pub fn build(self) -> Result<RetryState, ConfigError> {
        if self.normal.initial.is_zero() || self.normal.ceiling.is_zero() {
            return Err(ConfigError::new("normal", "needs an initial delay and a ceiling above zero"));
        }
        if self.extended.is_some_and(|extended| extended.initial.is_zero()) {
            return Err(ConfigError::new("extended", "needs an initial delay above zero"));
        }
        if matches!(self.reset, Reset::Successes(0)) {
            return Err(ConfigError::new("reset_after_successes", "must be at least 1"));
        }
        Ok(self.assemble())
    }

    /// For the presets, whose settings need no checking.
    pub(super) fn assemble(self) -> RetryState {
        let Regime { initial, ceiling } = self.extended.unwrap_or(Regime {
            initial: self.normal.initial.max(Duration::from_mins(5)),
            ceiling: Duration::from_hours(1),
        });
        RetryState {
            normal: self.normal,
            extended: Regime { initial, ceiling: ceiling.max(initial) },
            cadence: self.cadence,
            policy: match self.reset {
                Reset::HealthyFor(window) => Box::new(HealthyFor { window, since: None }),
                Reset::Successes(needed) => Box::new(SuccessesInARow { needed, seen: 0 }),
                Reset::Custom(policy) => policy,
            },
            random: self.random,
            failures: 0,
            is_extended: false,
            server_delay: None,
            next_delay: self.cadence,
        }
    }
}

impl fmt::Debug for RetryStateBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RetryStateBuilder")
            .field("normal", &self.normal)
            .field("extended", &self.extended)
            .field("cadence", &self.cadence)
            .finish_non_exhaustive()
    }
}
