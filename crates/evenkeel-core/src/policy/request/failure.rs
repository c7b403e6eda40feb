//! What a failed attempt means for the rest of its request. It rules out only what it is evidence against.

use std::time::Duration;

use tokio::time::Instant;

use super::{Attempt, Machine, Order, Route};
use crate::policy::backoff::spread;
use crate::policy::health::{Access, Purpose, SHORTEST_LATE};
use crate::policy::observation::{Blame, Fault};
use crate::policy::settings::{MOST_FREE_REFUSALS, SDK_ATTEMPTS, quick_wait};
use crate::time::after;
use crate::{Error, ErrorKind};

/// A request rejoins a learned limit's queue after this many refusals with no wait. After more, it backs off.
const QUICK_REFUSALS: u32 = 4;

/// Whether a request that failed with `error` may be sent again, here or elsewhere.
pub fn may_repeat(is_replayable: bool, error: &Error) -> bool {
    let was_refused = matches!(error.kind(), ErrorKind::RateLimited | ErrorKind::QuotaExhausted)
        && matches!(error.status(), None | Some(429));
    is_replayable || error.is_unsent() || was_refused
}

/// Whether a deployment has called the request invalid.
pub(crate) fn is_rejection(error: &Error) -> bool {
    error.kind() == ErrorKind::InvalidRequest && !error.skips_deployment()
}

impl Machine {
    pub(super) fn fail(&mut self, attempt: Attempt, error: Error, route: &impl Route, now: Instant) {
        let Order { place, purpose, .. } = attempt.order;
        let is_oldest =
            purpose != Purpose::Copy && self.serving().all(|other| other.order.id > attempt.order.id);
        // A model that is being answered does exist, whatever one of the provider's servers says.
        let may_pass = error.is_retryable()
            || (error.kind() == ErrorKind::ModelNotFound && {
                let standing = route.standing(place, now);
                standing.last_answer.is_some()
                    && standing.is_serving
                    && !standing.trouble.is_some_and(|trouble| trouble.is_misconfigured)
            });
        let visit = &mut self.visits[place];
        visit.error = Some(error.clone());
        visit.is_ruled_out |= !may_pass;

        // Only the first choice can say by itself that a request is wrong.
        let is_final = match self.rejections().count() {
            _ if !may_repeat(self.terms.is_replayable, &error) => true,
            rejections if is_rejection(&error) => rejections > 1 || (place == 0 && self.terms.pool_size == 1),
            _ => !error.allows_fallback(),
        };
        if is_final && is_oldest {
            self.final_at = Some(place);
        } else if may_pass {
            self.plan_retry(attempt, Fault::of(&error), route, now);
        }
    }

    /// The places that have called the request invalid.
    pub(crate) fn rejections(&self) -> impl Iterator<Item = usize> {
        let visits = self.visits.iter().enumerate();
        visits
            .filter(|(_, visit)| visit.made > 0 && visit.error.as_ref().is_some_and(is_rejection))
            .map(|(place, _)| place)
    }

    fn plan_retry(&mut self, attempt: Attempt, fault: Fault, route: &impl Route, now: Instant) {
        let place = attempt.order.place;
        let (settings, standing) = (route.settings(place), route.standing(place, now));
        let is_pooled = self.is_in_a_pool(place);
        let visit = &mut self.visits[place];
        // The provider never took this call, so it is sent again at once, even if that was the last attempt.
        if fault.blame == Blame::Connection {
            visit.was_resent = true;
            return;
        }
        let first_failed = *visit.first_failed.get_or_insert(now);
        let has_only_refusals = visit.refusals == visit.failures;
        visit.failures += u32::from(attempt.late_at.is_none());
        visit.refusals += u32::from(fault.is_refusal());
        visit.refused_at = (fault.is_refusal() && has_only_refusals).then_some(now);
        visit.suspects_connection |= fault.status.is_none_or(|status| status < 300);

        let is_probe = attempt.order.purpose != Purpose::Answer;
        let is_down = standing.access >= Access::Down;
        let is_full = fault.is_refusal() && standing.is_serving && settings.finds_limit;
        let is_unbilled = (fault.is_refusal() || fault.is_unsent) && fault.named_wait.is_none();
        let is_excused = if is_probe {
            visit.probes += 1;
            visit.probes <= settings.free_probes()
        } else {
            (is_full || (is_unbilled && settings.retries_quickly()))
                && visit.excused.saturating_sub(visit.probes) < MOST_FREE_REFUSALS
        };
        visit.excused += u32::from(is_excused);
        let counted = visit.made - visit.excused;
        // None of these adds to the provider's load: it asked for the retry, never saw the call, or is shielded.
        let is_harmless = fault.named_wait.is_some() || fault.is_unsent || is_excused || is_down;
        visit.owes_retry = !is_harmless && counted > settings.free_retries;

        let is_over_a_rate = fault.kind == ErrorKind::RateLimited && is_full;
        let is_requeued =
            is_full && standing.is_limited && !standing.is_idle && visit.refusals <= QUICK_REFUSALS;
        let step = if is_over_a_rate && standing.is_limited {
            visit.refusals.saturating_sub(QUICK_REFUSALS)
        } else {
            visit.failures.saturating_sub(visit.probes)
        };
        let wait = match fault.named_wait {
            Some(named) => spread(named, self.terms.deadline(settings) - now, route.draw()),
            None if settings.keeps_backoff => settings.wait(visit.failures, route.draw()),
            None if is_down || is_probe || (is_requeued && fault.kind == ErrorKind::RateLimited) => {
                Duration::ZERO
            }
            None if is_excused => quick_wait(step, settings.max_delay, route.draw()),
            None => settings.wait(counted, route.draw()),
        };
        let bound_until = visit.not_before.filter(|&at| at > now);
        visit.not_before = bound_until.max(Some(after(now, wait)));
        visit.is_ruled_out |= fault.named_wait > Some(settings.max_delay)
            || (self.terms.tries_once && !is_requeued && fault.blame != Blame::Request);

        // Retries of one request do not make an outage, so a lone request keeps to `wait_out` by itself.
        if settings.retries_quickly()
            && standing.last_answer < Some(first_failed)
            && !is_over_a_rate
            && fault.named_wait.is_none()
            && standing.trouble.is_none()
            && bound_until.is_none()
        {
            let last_chance = after(first_failed, settings.breaker.wait_out);
            visit.is_ruled_out |= now >= last_chance && visit.made >= SDK_ATTEMPTS;
            visit.not_before =
                visit.not_before.min(Some(last_chance).filter(|&at| at > now).or(visit.not_before));
        }

        // One quick failure is retried where it happened. After more, another deployment is the better bet.
        let was_slow =
            attempt.sent.is_some_and(|sent| now - sent >= SHORTEST_LATE) || fault.kind == ErrorKind::Timeout;
        let is_overloaded = fault.kind == ErrorKind::Overloaded && standing.is_limited;
        visit.strikes += match () {
            _ if attempt.late_at.is_some() => 0,
            _ if was_slow || is_overloaded || standing.is_shaky || is_pooled => 2,
            _ if is_over_a_rate => 2 * u32::from(now - first_failed > self.terms.spill_after),
            _ => 1,
        };
        // A caller that redelivers must not hold a failed probe against its request.
        if self.terms.tries_once && is_probe && is_down {
            self.shed(place, route.refusal(place, now));
        }
    }

    /// Records that admission has turned an attempt away.
    pub(super) fn refuse(&mut self, order: Order, error: Error, route: &impl Route) {
        let place = order.place;
        if order.purpose == Purpose::Copy {
            return;
        }
        // It would not wait that long while there was somewhere else to go, but it may come back.
        let is_a_wait = error.kind() == ErrorKind::RateLimited && error.named_wait().is_some();
        let visit = &mut self.visits[place];
        visit.is_ruled_out |= !(order.can_move && is_a_wait);
        visit.has_spilled = true;
        visit.strikes += 2;
        if error.kind() == ErrorKind::BudgetExceeded && !error.skips_deployment() {
            for later in (place..route.len()).filter(|&later| !route.is_free(later)) {
                self.visits[later].is_ruled_out = true;
            }
        } else if !error.allows_fallback() && self.serving().next().is_none() {
            self.final_at = Some(place);
        }
        self.note_refusal(place, error);
    }

    /// A refusal to make an attempt is unsent, unless the failure before it may have been processed.
    pub(super) fn note_refusal(&mut self, place: usize, refusal: Error) {
        let visit = &mut self.visits[place];
        visit.error = Some(match visit.error.take().filter(|_| visit.made > 0) {
            None => refusal.unsent(),
            // It has only waited for the provider to have room, so that is the cause.
            Some(failure) if refusal.kind() == ErrorKind::Timeout && visit.refused_at.is_some() => failure,
            Some(failure) if may_repeat(false, &failure) => refusal.unsent().with_source(failure),
            Some(failure) => refusal.with_source(failure),
        });
    }
}
