//! Keeps calls away from a deployment that is down, and holds those that have nowhere else to go.

use std::time::Duration;

use tokio::time::timeout;

use super::Waiter;
use crate::pipeline::RequiredHealth;
use crate::pipeline::adaptive::{AdaptiveState, describe, rank};
use crate::pipeline::history::Revisit;
use crate::policy::outage::{OutageDecision, ProbeCandidate, Rank};
use crate::{Error, ErrorKind};

/// How often a waiting call looks for a recovery: here, at another deployment, or reported by the fleet.
const POLL_INTERVAL: Duration = Duration::from_millis(100);

/// Returns when the call may go, with true if it is the probe.
pub(super) async fn pass(adaptive_state: &AdaptiveState, waiter: &mut Waiter<'_>) -> Result<bool, Error> {
    let (call, scope) = (waiter.call, waiter.scope);
    let rank = rank(call.is_replayable, call.history, call.arrived);
    let mut waiting = None;
    while let Some(down) = adaptive_state.down() {
        let required =
            if down.symptom.stops_calls() { RequiredHealth::TakesCalls } else { RequiredHealth::Healthy };
        let can_move = call.can_fall_back_to(required);
        let next_probe = match adaptive_state.admit(ProbeCandidate { rank, can_move }, waiter.now) {
            OutageDecision::Go => break,
            OutageDecision::Probe => return Ok(true),
            OutageDecision::StayAway(wait) => wait,
        };
        let tick = if next_probe.is_zero() { POLL_INTERVAL } else { next_probe.min(POLL_INTERVAL) };
        let waits = !can_move
            && !call.has_planned_answer
            && scope
                .target
                .settings
                .wait_out()
                .is_some_and(|age| adaptive_state.is_worth_waiting(age, waiter.now))
            && waiter.check_wait(tick, "").is_ok();
        if waits {
            let (place, _) = waiting.get_or_insert_with(|| {
                (
                    adaptive_state.recovery_queue.join(waiter, waiter.room()),
                    rank.map(|rank| Candidate::new(adaptive_state, rank)),
                )
            });
            // The recovery queue gives out no permits, so this ends only if the call is shed.
            let was_shed = timeout(tick, place).await.is_ok();
            waiter.woke();
            if !was_shed {
                scope.check_gates(waiter.now)?;
                continue;
            }
        }
        call.allow_revisit(Revisit { not_before: waiter.now, would_wait: can_move, owes_retry: false });
        let error = Error::new(ErrorKind::CircuitOpen, format!("it {}", describe(down.symptom)));
        return Err(error.with_retry_after(next_probe.max(POLL_INTERVAL)));
    }
    Ok(false)
}

/// While it lives, its request is among those from which the next probe is chosen.
struct Candidate<'a>(&'a AdaptiveState, Rank);

impl<'a> Candidate<'a> {
    fn new(adaptive_state: &'a AdaptiveState, rank: Rank) -> Self {
        adaptive_state.state.lock().outage.start_waiting(rank);
        Self(adaptive_state, rank)
    }
}

impl Drop for Candidate<'_> {
    fn drop(&mut self) {
        self.0.state.lock().outage.stop_waiting(self.1);
    }
}
