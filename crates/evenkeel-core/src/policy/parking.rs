//! Parking: skips an account that has no credit or long-term quota left, for longer each time.

use std::time::Duration;

use tokio::time::Instant;

use super::LONGEST_PAUSE;
use super::gate::{Change, Gate, Pass};
use crate::time::after;
use crate::{Failure, RetryState};

/// Keeps calls away from an account whose credit or long-term quota is spent.
#[derive(Debug)]
pub(crate) struct Parking {
    pub(crate) gate: Gate,
    backoff: RetryState,
}

impl Parking {
    pub(crate) fn new() -> Self {
        Self { gate: Gate::default(), backoff: RetryState::parking() }
    }

    /// Parks for the wait that the provider named, or else for longer each time.
    pub(crate) fn exhausted(
        &mut self,
        pass: Pass,
        named: Option<Duration>,
        draw: f64,
        now: Instant,
    ) -> Option<Change> {
        // Calls that were already in flight all report the same failure, and must not each double the wait.
        let is_news = self.gate.leave(pass);
        let wait = match named {
            Some(wait) => wait.min(LONGEST_PAUSE),
            None if is_news => {
                self.backoff.record_failure_with(Failure::Normal, now.into_std(), draw);
                self.backoff.next_delay()
            }
            None => return None,
        };
        self.gate.trip(after(now, wait));
        is_news.then_some(Change::Tripped(wait))
    }

    /// Any answer to a call that was sent while it was parked ends that.
    pub(crate) fn answered(&mut self, pass: Pass) -> Option<Change> {
        ((self.gate.leave(pass) && pass.is_probe)
            || (pass.is_last_resort && self.gate.tripped_until().is_some()))
        .then(|| {
            self.reset();
            Change::Reset
        })
    }

    pub(crate) fn reset(&mut self) {
        self.gate.reset();
        self.backoff = RetryState::parking();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_failed_probe_doubles_the_wait_up_to_five_minutes() {
        let (mut parking, mut now) = (Parking::new(), Instant::now());
        for seconds in [30, 60, 120, 240, 300, 300] {
            let (pass, wait) = (parking.gate.enter(now).unwrap(), Duration::from_secs(seconds));
            assert_eq!(parking.exhausted(pass, None, 0.0, now), Some(Change::Tripped(wait)));
            assert_eq!(parking.exhausted(pass, None, 0.0, now), None);
            now += wait;
        }
        let probe = parking.gate.enter(now).unwrap();
        assert_eq!(parking.answered(probe), Some(Change::Reset));
    }

    #[test]
    fn the_longest_named_wait_wins() {
        let (mut parking, now) = (Parking::new(), Instant::now());
        let pass = parking.gate.enter(now).unwrap();
        for seconds in [400, 900, 10] {
            parking.exhausted(pass, Some(Duration::from_secs(seconds)), 0.0, now);
        }
        assert_eq!(parking.gate.refusal(now), Some(Duration::from_secs(900)));
    }
}
