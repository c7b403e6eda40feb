//! Which deployment a request goes to next.

use tokio::time::Instant;

use super::Plan;
use crate::pipeline::RequiredHealth;
use crate::pipeline::adaptive::rank;
use crate::pipeline::billing::costs_nothing;
use crate::pipeline::call::may_repeat;
use crate::pipeline::history::{History, Visit};
use crate::policy::outage::ProbeCandidate;
use crate::{Error, ErrorKind};

impl Plan<'_> {
    /// The deployments other than `current` whose deadline has not passed, with where the request stands at each.
    fn others(&self, current: usize, now: Instant) -> impl Iterator<Item = (usize, Visit)> {
        let visit = move |index: usize| match self.histories.get() {
            Some(histories) => histories[index].0.lock().visit,
            None if index > current => Visit::NotYet,
            None => Visit::Finished,
        };
        let in_time =
            (0..self.scopes.len()).filter(move |&index| index != current && now < self.deadline(index));
        in_time.map(move |index| (index, visit(index)))
    }

    /// The first deployment other than `current` that would take the request now.
    pub(super) fn usable(&self, current: usize, required: RequiredHealth) -> Option<usize> {
        let now = Instant::now();
        let is_usable = |&(index, visit): &(usize, Visit)| {
            let candidate = || {
                let new = History::default();
                let history = self.histories.get().map_or(&new, |histories| &histories[index]);
                ProbeCandidate {
                    rank: rank(self.is_replayable, history, self.arrived),
                    can_move: required == RequiredHealth::Healthy,
                }
            };
            let is_ready = match visit {
                Visit::NotYet => true,
                Visit::Left(revisit) => revisit.not_before <= now,
                Visit::Running | Visit::Finished => false,
            };
            is_ready && self.scopes[index].is_usable(self.spill_after, candidate, now)
        };
        self.others(current, now).find(is_usable).map(|(index, _)| index)
    }

    /// A router's request that is refused for money goes on only to a deployment whose price is zero.
    fn next_free(&self, failed: usize, now: Instant) -> Option<usize> {
        let is_free = |&(index, visit): &(usize, Visit)| {
            matches!(visit, Visit::NotYet | Visit::Left(_)) && costs_nothing(&self.scopes[index], self.size)
        };
        self.context.and(self.others(failed, now).find(is_free)).map(|(index, _)| index)
    }

    /// Where the request goes after `error` ended its visit to `failed`: on down the route, and then back to a
    /// deployment that it left with attempts to spare.
    pub(super) fn next_after(&self, failed: usize, error: &Error) -> Option<usize> {
        let (now, is_out_of_money) =
            (Instant::now(), error.kind() == ErrorKind::BudgetExceeded && !error.skips_deployment());
        if !((error.allows_fallback() || is_out_of_money) && may_repeat(self.is_replayable, error)) {
            return None;
        }
        if is_out_of_money {
            return self.next_free(failed, now);
        }
        let ready_at = |(index, visit)| match visit {
            Visit::Left(revisit) if revisit.would_wait => Some((revisit.not_before, index)),
            _ => None,
        };
        let unvisited = self.others(failed, now).find(|&(_, visit)| visit == Visit::NotYet);
        let next = unvisited
            .map(|(index, _)| index)
            .or_else(|| self.usable(failed, RequiredHealth::Healthy))
            .or_else(|| self.usable(failed, RequiredHealth::TakesCalls))
            .or_else(|| self.others(failed, now).filter_map(ready_at).min().map(|(_, index)| index))?;
        if error.attempts() > 0 {
            let (deployment, next) = (&*self.scopes[failed].target.name, &*self.scopes[next].target.name);
            let (kind, cause) = (error.kind(), error.summary());
            tracing::warn!(
                request = self.request_id(),
                deployment,
                "failed with {kind} ({}); falling back to `{next}`",
                cause.escape_debug()
            );
        }
        Some(next)
    }
}
