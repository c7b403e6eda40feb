//! The retry budget, which keeps retries from multiplying the load on a failing provider.

use std::time::Duration;

use tokio::time::Instant;

use super::window::Window;

const SPAN: Duration = Duration::from_secs(10);
/// Retries allowed in each span whatever the traffic, so that a quiet service can retry.
const SPARE_RETRIES: u32 = 10;

/// Caps the load that retries add, as a share of first attempts.
#[derive(Debug)]
pub(crate) struct RetryBudget {
    pub(crate) ratio: f64,
    window: Window<AttemptWeights>,
}

#[derive(Clone, Copy, Debug, Default)]
struct AttemptWeights {
    first: f64,
    retried: f64,
    spares: u32,
}

impl RetryBudget {
    pub(crate) fn new(ratio: f64) -> Self {
        Self { ratio, window: Window::new(SPAN) }
    }

    /// Counts a first attempt of `tokens` input tokens, or of unknown size if that is zero.
    #[inline]
    pub(crate) fn deposit(&mut self, tokens: u64, now: Instant) {
        self.window.at(now)[0].first += weight(tokens);
    }

    /// Takes one retry from the budget, if there is room for it.
    pub(crate) fn withdraw(&mut self, tokens: u64, now: Instant) -> bool {
        let slices = self.window.at(now);
        let room: f64 = slices.iter().map(|load| load.first * self.ratio - load.retried).sum();
        // The allowance for rounding lets 5 × 0.2 pay for a whole retry.
        if weight(tokens) <= room + 1e-9 {
            slices[0].retried += weight(tokens);
        } else if slices.iter().map(|load| load.spares).sum::<u32>() < SPARE_RETRIES {
            slices[0].spares += 1;
        } else {
            return false;
        }
        true
    }
}

fn weight(tokens: u64) -> f64 {
    tokens.max(1) as f64
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    fn drain(budget: &mut RetryBudget, tokens: u64, now: Instant) -> usize {
        std::iter::from_fn(|| budget.withdraw(tokens, now).then_some(())).count()
    }

    #[test]
    fn a_quiet_service_gets_ten_retries_in_each_span() {
        let (mut budget, now) = (RetryBudget::new(0.0), Instant::now());
        assert_eq!(drain(&mut budget, 0, now), 10);
        assert_eq!(drain(&mut budget, 0, now + SPAN / 2), 0);
        assert_eq!(drain(&mut budget, 0, now + SPAN), 10);
    }

    #[test]
    fn small_calls_do_not_pay_for_large_retries() {
        let (mut budget, now) = (RetryBudget::new(0.5), Instant::now());
        (0..100).for_each(|_| budget.deposit(10, now));
        assert_eq!(drain(&mut budget, 250, now), 12);
    }

    proptest! {
        #![proptest_config(evenkeel_testkit::seeded())]

        #[test]
        fn retries_never_pass_their_share_plus_the_spares(
            ratio in 0.0..2.0f64,
            steps in prop::collection::vec((0..400u64, any::<bool>()), 1..300),
        ) {
            let (mut budget, start) = (RetryBudget::new(ratio), Instant::now());
            let (mut now, mut firsts, mut retries) = (start, 0.0, 0.0);
            for (millis, first) in steps {
                now += Duration::from_millis(millis);
                if first {
                    budget.deposit(0, now);
                    firsts += 1.0;
                } else {
                    retries += drain(&mut budget, 0, now) as f64;
                }
                // A first attempt can back retries on both sides of a span's edge, but no more.
                let spans = (now - start).div_duration_f64(SPAN.mul_f64(0.9)).floor() + 1.0;
                prop_assert!(retries <= firsts * ratio * spans.min(2.0) + 10.0 * spans + 1e-6);
            }
        }
    }
}
