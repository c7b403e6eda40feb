//! Constant, linear and exponential backoff, with jitter.

use std::time::Duration;

/// How long to wait between attempts, when the provider does not say how long.
///
/// ```
/// # use evenkeel_core as evenkeel;
/// use evenkeel::Backoff;
/// use std::time::Duration;
///
/// // 1 s, 2 s, 4 s and so on, exactly.
/// let backoff = Backoff::exponential(Duration::from_secs(1)).jitter(false);
/// ```
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Backoff {
    growth: Growth,
    #[doc(hidden)]
    pub delay: Duration,
    jitter: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Growth {
    Constant,
    Linear,
    Exponential,
}

const JITTER: f64 = 0.25;

impl Backoff {
    /// Waits `delay` each time.
    pub const fn constant(delay: Duration) -> Self {
        Self { growth: Growth::Constant, delay, jitter: true }
    }

    /// Waits `delay`, then twice that, then three times.
    pub const fn linear(delay: Duration) -> Self {
        Self { growth: Growth::Linear, delay, jitter: true }
    }

    /// Waits `delay`, and doubles it each time.
    pub const fn exponential(delay: Duration) -> Self {
        Self { growth: Growth::Exponential, delay, jitter: true }
    }

    /// Whether each wait is varied by up to 25% either way, so that callers drift apart. On by default.
    #[must_use]
    pub const fn jitter(mut self, on: bool) -> Self {
        self.jitter = on;
        self
    }

    /// The wait after `failures` failed attempts, for a `draw` in `[0, 1]`. It is never above `cap`.
    #[doc(hidden)]
    pub fn wait(self, failures: u32, cap: Duration, draw: f64) -> Duration {
        let target = match self.growth {
            Growth::Constant => self.delay,
            Growth::Linear => self.delay.saturating_mul(failures),
            // Any delay but zero has saturated long before 128 doublings.
            Growth::Exponential => (1..failures.min(128)).fold(self.delay, |wait, _| wait.saturating_mul(2)),
        }
        .min(cap);
        if !self.jitter {
            return target;
        }
        // The range is cut at the cap before the draw. Cutting afterwards would pile callers up on it.
        let low = scale(target, 1.0 - JITTER).min(target);
        let high = scale(target, 1.0 + JITTER).clamp(low, cap);
        low.saturating_add(scale(high - low, draw)).min(high)
    }
}

/// Adds jitter to a wait that the provider asked for, so that callers do not all return at once. It stays within
/// `patience`.
pub(crate) fn spread(wait: Duration, patience: Duration, draw: f64) -> Duration {
    const MOST_SPREAD: Duration = Duration::from_millis(900);
    let room = (wait.min(patience.saturating_sub(wait)) / 2).min(MOST_SPREAD);
    wait.saturating_add(scale(room, draw))
}

/// `duration` times a factor that is not negative, saturating.
pub(crate) fn scale(duration: Duration, factor: f64) -> Duration {
    Duration::try_from_secs_f64(duration.as_secs_f64() * factor).unwrap_or(Duration::MAX)
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    const SECOND: Duration = Duration::from_secs(1);

    fn seconds(backoff: Backoff) -> Vec<u64> {
        (1..=5).map(|n| backoff.jitter(false).wait(n, 10 * SECOND, 0.9).as_secs()).collect()
    }

    #[test]
    fn each_shape_grows_as_named_up_to_the_cap() {
        assert_eq!(seconds(Backoff::constant(2 * SECOND)), [2, 2, 2, 2, 2]);
        assert_eq!(seconds(Backoff::linear(3 * SECOND)), [3, 6, 9, 10, 10]);
        assert_eq!(seconds(Backoff::exponential(SECOND)), [1, 2, 4, 8, 10]);
    }

    #[test]
    fn callers_at_the_cap_are_still_spread() {
        let wait = |draw| Backoff::exponential(SECOND).wait(9, 8 * SECOND, draw);
        assert_eq!([wait(0.0), wait(0.5), wait(1.0)], [6 * SECOND, 7 * SECOND, 8 * SECOND]);
    }

    proptest! {
        #![proptest_config(evenkeel_testkit::seeded())]

        #[test]
        fn the_cap_holds_for_any_input(delay: Duration, cap: Duration, failures: u32, draw in 0.0..=1.0) {
            for backoff in [Backoff::constant(delay), Backoff::linear(delay), Backoff::exponential(delay)] {
                prop_assert!(backoff.wait(failures, cap, draw) <= cap);
            }
        }

        #[test]
        fn jitter_stays_within_a_quarter(millis in 1..60_000u64, failures in 1..12u32, draw in 0.0..=1.0) {
            let backoff = Backoff::exponential(Duration::from_millis(millis));
            let plain = backoff.jitter(false).wait(failures, Duration::MAX, draw);
            let ratio = backoff.wait(failures, Duration::MAX, draw).div_duration_f64(plain);
            prop_assert!((0.7499..=1.2501).contains(&ratio));
        }
    }
}
