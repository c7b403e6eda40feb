//! The deployments that a request may still call, when it could, and in what order it prefers them.

use std::time::Duration;

use tokio::time::Instant;

use super::{Hedging, Machine, Route};
use crate::policy::health::{Access, Purpose, SHORTEST_LATE, Severity, Standing, Symptom};
use crate::time::after;

/// A request that has failed at a deployment lets the others go first as its probe, by this much for each failure.
const PROBE_HANDICAP: Duration = Duration::from_millis(20);
/// A call that could be harmed as a probe is sent only if there has been no news for this long, alone and with a
/// backup at work. Otherwise an outage could never end.
const STALE_ALONE: Duration = Duration::from_secs(30);
const STALE_WITH_BACKUP: Duration = Duration::from_secs(300);

/// A deployment that the request may still call.
#[derive(Clone, Copy)]
pub(super) struct Candidate {
    pub(super) place: usize,
    pub(super) standing: Standing,
    /// When the request could next be sent there, and as what. `None` while it could only queue.
    pub(super) start: Option<(Instant, Purpose)>,
    /// Set if it is troubled, or has kept the request queueing, so that any other comes first.
    avoidance: Option<Severity>,
    pub(super) round: u32,
}

impl Candidate {
    fn rank(&self) -> (bool, u32, Option<Severity>, usize) {
        (self.avoidance.is_some(), self.round, self.avoidance, self.place)
    }

    pub(super) fn is_ready(&self, now: Instant) -> bool {
        self.start.is_some_and(|(at, _)| at <= now)
    }
}

impl Machine {
    pub(super) fn has_attempts_left(&self, place: usize, route: &impl Route) -> bool {
        let (visit, settings) = (&self.visits[place], route.settings(place));
        let used = if settings.caps_attempts { visit.made } else { visit.made - visit.excused };
        // A fixed hedge beside a lone deployment uses up none of its attempts.
        let is_fixed_twin = route.len() == 1 && matches!(self.terms.hedging, Hedging::After(_));
        let has_twin = is_fixed_twin && (self.extra_attempts > 0 || self.serving().next().is_some());
        !visit.is_ruled_out
            && used < settings.max_attempts + u32::from(visit.was_resent) + u32::from(has_twin)
    }

    /// The deployments that are worth calling or waiting for, the best first.
    pub(super) fn candidates(&self, route: &impl Route, now: Instant) -> Vec<Candidate> {
        let open = (0..route.len()).filter(|&place| self.has_attempts_left(place, route));
        let standings: Vec<_> = open.map(|place| (place, route.standing(place, now))).collect();
        let has_backup = standings
            .iter()
            .any(|(_, standing)| standing.trouble.is_none() && standing.access < Access::Down);
        let quickest_well = standings
            .iter()
            .filter(|(_, standing)| standing.trouble.is_none())
            .map(|(_, standing)| standing.usual_wait)
            .min()
            .flatten();
        // What fails everywhere, while other classes are answered, is the fault of the request and will not pass.
        let fails_alone = |standing: &Standing| {
            standing.access >= Access::Down && standing.trouble.is_some_and(|trouble| trouble.spares_others)
        };
        let is_at_fault = standings.len() > 1
            && standings.iter().all(|(_, standing)| standing.access >= Access::Down)
            && standings.iter().any(|(_, standing)| fails_alone(standing));
        let can_wait = !self.terms.fails_fast
            && !is_at_fault
            && standings.iter().any(|(_, standing)| standing.access == Access::Down);
        let is_misconfigured =
            |standing: &Standing| standing.trouble.is_some_and(|trouble| trouble.is_misconfigured);
        let has_queue = standings
            .iter()
            .any(|(_, standing)| standing.access == Access::Full && !is_misconfigured(standing));
        let mut candidates = Vec::new();
        for (place, mut standing) in standings {
            // An outage or a queue elsewhere is more likely to end than this is.
            if (can_wait || has_queue) && is_misconfigured(&standing) {
                standing.access = Access::Shut;
            }
            let visit = &self.visits[place];
            let not_before = visit.not_before.unwrap_or(now).max(now);
            let last_start = self
                .terms
                .patience
                .map(|patience| after(now, patience))
                .into_iter()
                .fold(self.terms.deadline(route.settings(place)), Instant::min);
            let probe = self.probe_time(place, &standing, has_backup).map(|at| at.max(not_before));
            let is_probe_due = probe == Some(now);
            let start = match standing.access {
                Access::Open if !is_probe_due => Some((not_before, Purpose::Answer)),
                Access::Full if !is_probe_due => None,
                _ => probe.map(|at| (at, Purpose::Probe)),
            };
            let is_worth_waiting =
                standing.access < Access::Down || (standing.access == Access::Down && can_wait);
            if not_before < last_start && (is_worth_waiting || is_probe_due || self.may_copy(&standing)) {
                // One that still answers is better than a backup that is far slower.
                let is_far_quicker = is_far_quicker(standing.usual_wait, quickest_well);
                let is_chosen_anyway =
                    (is_probe_due && has_backup) || (standing.still_answers() && is_far_quicker);
                let severity = standing.trouble.filter(|_| !is_chosen_anyway).map(|trouble| trouble.severity);
                let avoidance = severity.or(visit.has_spilled.then_some(Severity::Mild));
                candidates.push(Candidate { place, standing, start, avoidance, round: visit.strikes / 2 });
            }
        }
        candidates.sort_by_key(Candidate::rank);
        candidates
    }

    pub(super) fn may_copy(&self, standing: &Standing) -> bool {
        self.terms.can_outlive
            && self.terms.may_race()
            && standing.trouble.is_some_and(|trouble| trouble.symptom != Symptom::Costly)
            && self.serving().next().is_some()
    }

    /// When the request itself may be sent to a troubled deployment as its probe.
    pub(super) fn probe_time(&self, place: usize, standing: &Standing, has_backup: bool) -> Option<Instant> {
        let trouble = standing.trouble?;
        let due = after(trouble.next_probe?, PROBE_HANDICAP * self.visits[place].failures.min(10));
        let stale_after = match has_backup {
            // A breaker with thresholds takes whichever call comes.
            _ if trouble.symptom == Symptom::BreakerOpen
                && !(has_backup && self.terms.can_outlive && self.terms.may_race()) =>
            {
                return trouble.next_probe;
            }
            true if trouble.symptom == Symptom::NoCredit => return None,
            true if !self.terms.is_replayable => STALE_WITH_BACKUP,
            // Most calls are answered there, so copies would mostly be paid for in vain.
            true if trouble.symptom == Symptom::Costly && self.terms.may_race() => Duration::ZERO,
            true if self.terms.can_outlive && self.terms.may_race() => return None,
            _ if !self.terms.is_replayable => STALE_ALONE,
            true if trouble.delays_probes && !self.terms.may_race() => STALE_ALONE,
            _ => Duration::ZERO,
        };
        Some(if stale_after.is_zero() { due } else { due.max(after(trouble.last_news, stale_after)) })
    }
}

pub(super) fn is_far_quicker(wait: Option<Duration>, other: Option<Duration>) -> bool {
    wait.zip(other).is_some_and(|(wait, other)| other > 3 * wait + SHORTEST_LATE)
}
