//! How busy a scope is, for the pools that it is a member of.

use std::cmp::Reverse;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tokio::time::Instant;

use super::{Outcome, Scope};
use crate::ErrorKind;
use crate::error::Culprit;
use crate::policy::outage::ProbeCandidate;
use crate::policy::pool::Load;

impl Scope {
    /// `None` if it would not take a call now. One that is down takes a call with no side effects when a probe is due.
    pub(crate) fn load(&self, is_stream: bool, is_replayable: bool, now: Instant) -> Option<Load> {
        let candidate =
            || ProbeCandidate { rank: is_replayable.then_some((0, Reverse(now))), can_move: true };
        if !self.is_usable(Duration::ZERO, candidate, now) {
            return None;
        }
        let (running, (for_permit, for_rate)) =
            (self.target.live.in_flight.load(Relaxed), self.target.limits.waiting());
        let for_limit =
            self.adaptive_state.as_ref().map_or(0, |adaptive_state| adaptive_state.limiter.waiting());
        let waiting = for_permit + for_rate + for_limit + self.account.learned.state.lock().waiting;
        let is_full = waiting > 0 || self.target.settings.concurrency.is_some_and(|most| running >= most);
        let results = self.pool_results.get_or_init(Box::default).lock();
        Some(results.load(running + waiting, is_full, is_stream, now))
    }

    #[inline]
    pub(super) fn note_for_pool(&self, is_stream: bool, outcome: Outcome<'_>, took: Duration, now: Instant) {
        let Some(results) = self.pool_results.get() else { return };
        match outcome {
            Outcome::Answered => results.lock().answer(is_stream, took, now),
            Outcome::Failed(error)
                if error.culprit() == Culprit::Provider
                    && (error.is_retryable()
                        || matches!(error.kind(), ErrorKind::Auth | ErrorKind::ModelNotFound)) =>
            {
                results.lock().fail(now);
            }
            _ => {}
        }
    }
}
