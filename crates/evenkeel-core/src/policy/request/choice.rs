//! Whether the request needs another attempt, and where that goes.

use std::time::Duration;

use tokio::time::Instant;

use super::candidates::{Candidate, is_far_quicker};
use super::{Action, Attempt, Hedging, Machine, Order, Route};
use crate::policy::health::{Access, Purpose, Standing, Symptom};
use crate::time::after;

/// How often a request that is waiting looks at its route again.
const TICK: Duration = Duration::from_millis(200);
/// A late call gives up its permit to its request's next attempt when it has taken this many times as long again.
const HOPELESSLY_LATE: u32 = 8;

impl Machine {
    /// The next thing to do. It is called after each event, and until it says to wait.
    pub(crate) fn poll(&mut self, route: &impl Route, now: Instant) -> Action {
        if self.final_at.is_some() {
            return self.give_up(route, now);
        }
        if let Some(id) = self.cancel_hog(route, now) {
            return Action::Cancel(id);
        }
        let mut candidates = self.candidates(route, now);
        if let Some(copy) = self.copy(&candidates, route, now) {
            return Action::Start(copy);
        }
        let queued = self.serving().find(|attempt| attempt.sent.is_none()).copied();
        if let Some(queued) = queued {
            return self.while_queued(queued, &candidates, route, now);
        }
        let is_running = self.serving().next().is_some();
        if is_running && let Err(until) = self.keep_for_race(&mut candidates, route, now) {
            return Action::Wait { until, queue: None };
        }

        let since = *self.waiting_since.get_or_insert(now);
        while let Some(chosen) = self.choose(&candidates, since, now) {
            if !self.pay(&chosen, is_running, route, now) {
                candidates.retain(|candidate| candidate.place != chosen.place);
                continue;
            }
            if let Some((_, purpose)) = chosen.start.filter(|_| chosen.is_ready(now)) {
                let can_move = !self.visits[chosen.place].has_spilled
                    && candidates
                        .iter()
                        .any(|other| other.place != chosen.place && other.standing.access < Access::Down);
                return Action::Start(self.order(
                    chosen.place,
                    purpose,
                    can_move,
                    since.max(self.visits[chosen.place].not_before.unwrap_or(since)),
                ));
            }
            let is_backing_off = self.visits[chosen.place].not_before > Some(now);
            let starts = candidates
                .iter()
                .filter_map(|candidate| candidate.start)
                .map(|(at, _)| at)
                .filter(|&at| at > now);
            let tick = Some(after(now, TICK)).filter(|_| !is_backing_off || route.len() > 1);
            let until = starts
                .chain(tick)
                .chain(self.visits[chosen.place].not_before.filter(|&at| at > now))
                .fold(self.terms.deadline(route.settings(chosen.place)), Instant::min);
            return Action::Wait {
                until,
                queue: Some(chosen.place)
                    .filter(|_| !is_backing_off && chosen.standing.access != Access::Open),
            };
        }
        if is_running {
            Action::Wait { until: self.next_look(now), queue: None }
        } else {
            self.give_up(route, now)
        }
    }

    /// The attempt for a request whose turn has come in the queue at `place`.
    pub(crate) fn take_turn(&mut self, place: usize, now: Instant) -> Order {
        self.order(
            place,
            Purpose::Answer,
            self.visits.len() > 1 && !self.visits[place].has_spilled,
            self.waiting_since.unwrap_or(now),
        )
    }

    fn order(&mut self, place: usize, purpose: Purpose, can_move: bool, since: Instant) -> Order {
        let visit = &self.visits[place];
        let order = Order {
            id: self.started,
            place,
            number: visit.made + 1,
            purpose,
            is_hedge: self.serving().next().is_some(),
            failures: visit.failures,
            refused_at: visit.refused_at,
            suspects_connection: visit.suspects_connection,
            can_move,
            since,
        };
        self.extra_attempts += u32::from(order.is_hedge && purpose != Purpose::Copy);
        self.adopt(order);
        order
    }

    /// While another deployment serves the caller, a troubled one that is no less preferred is probed with a copy.
    fn copy(&mut self, candidates: &[Candidate], route: &impl Route, now: Instant) -> Option<Order> {
        let serving = self.serving().next()?.order.place.max(self.terms.pool_size - 1);
        let is_due = |candidate: &&Candidate| {
            let (visit, trouble) = (&self.visits[candidate.place], candidate.standing.trouble);
            let is_untried = visit.made + visit.probes == 0
                && self.attempts.iter().all(|attempt| attempt.order.place != candidate.place);
            let is_wanted = trouble.is_some_and(|trouble| {
                !trouble.has_copy_out && trouble.next_probe.is_some_and(|at| at <= now)
            });
            candidate.place <= serving
                && is_untried
                && is_wanted
                && self.may_copy(&candidate.standing)
                && !route.is_busy(candidate.place)
        };
        let place = candidates.iter().find(is_due)?.place;
        Some(self.order(place, Purpose::Copy, true, now))
    }

    /// Gives up a call that is hopelessly late, if it takes up a place that another attempt needs.
    fn cancel_hog(&mut self, route: &impl Route, now: Instant) -> Option<u32> {
        let is_hog = |late: &&Attempt| {
            let place = late.order.place;
            let age = late.sent.zip(late.late_at).map(|(sent, late_at)| (now - sent, late_at - sent));
            let is_in_the_way = || {
                self.serving().any(|other| other.order.place == place && other.sent.is_none())
                    || (route.standing(place, now).last_refusal > late.late_at)
            };
            !late.is_guess
                && age.is_some_and(|(age, late_after)| age > late_after * HOPELESSLY_LATE)
                && is_in_the_way()
        };
        let id = self.serving().find(is_hog)?.order.id;
        self.attempts.retain(|attempt| attempt.order.id != id);
        Some(id)
    }

    /// An attempt that waits for admission leaves for a deployment that has room, after `spill_after`.
    fn while_queued(
        &mut self,
        queued: Attempt,
        candidates: &[Candidate],
        route: &impl Route,
        now: Instant,
    ) -> Action {
        let Order { id, place, since, .. } = queued.order;
        let has_gone_down =
            queued.order.purpose == Purpose::Answer && route.standing(place, now).access >= Access::Down;
        let has_room = |other: &Candidate| {
            other.place != place
                && other.is_ready(now)
                && !self.visits[other.place].has_spilled
                && !route.is_busy(other.place)
        };
        let spills_at = after(since, self.terms.spills_after());
        // A round trip to the fleet is not time in a queue.
        let spills = now >= spills_at
            && route.is_busy(place)
            && !queued.order.is_hedge
            && !self.visits[place].has_spilled
            && candidates.iter().any(has_room);
        if spills || has_gone_down {
            self.attempts
                .iter()
                .position(|attempt| attempt.order.id == id)
                .into_iter()
                .for_each(|index| self.withdraw(index));
            self.visits[place].has_spilled |= spills;
            self.visits[place].strikes += 2 * u32::from(spills);
            return Action::Cancel(id);
        }
        let look = after(now, TICK.max((now - since) / 8));
        Action::Wait {
            until: if now < spills_at { spills_at.min(after(now, 5 * TICK)) } else { look },
            queue: None,
        }
    }

    /// Keeps the `candidates` at which an attempt may start beside those that run, or says when to look again.
    fn keep_for_race(
        &self,
        candidates: &mut Vec<Candidate>,
        route: &impl Route,
        now: Instant,
    ) -> Result<(), Instant> {
        let never = after(now, Duration::MAX);
        let mut running = self.serving().filter_map(|attempt| attempt.sent.zip(Some(attempt)));
        let Some((first_sent, first)) = running.next().filter(|_| self.terms.may_race()) else {
            return Err(never);
        };
        let (last_sent, last) = running.next_back().unwrap_or((first_sent, first));
        let is_running_at = |place| self.serving().any(|attempt| attempt.order.place == place);
        if self.serving().any(|attempt| attempt.is_flowing) {
            return Err(never);
        }
        if self.serving().all(|attempt| attempt.is_silent) && route.settings(last.order.place).races {
            return Ok(());
        }
        if let Hedging::After(wait) = self.terms.hedging {
            let due = after(first.order.since.max(first_sent), wait);
            if self.extra_attempts > 0 || now < due {
                return Err(if now < due { due } else { never });
            }
            candidates.retain(|candidate| {
                candidate.is_ready(now) && (route.len() == 1 || !is_running_at(candidate.place))
            });
            return Ok(());
        }

        // One more starts each time that the wait doubles. A guess earns one, and no more.
        let doubled = after(last_sent, last_sent - first_sent);
        if now < doubled || !route.settings(last.order.place).races {
            return Err(if now < doubled { doubled } else { never });
        }
        let is_late = self.serving().all(|attempt| attempt.late_at.is_some());
        let is_guess = self.serving().filter(|attempt| attempt.is_guess).count() > 1;
        let there = route.standing(last.order.place, now);
        let is_poor_bet = |other: &Standing| {
            other.trouble.is_none()
                && (there.trouble.is_some_and(|trouble| trouble.symptom == Symptom::TooSlow)
                    || is_far_quicker(other.usual_wait, there.usual_wait))
        };
        candidates.retain_mut(|candidate| {
            let Candidate { place, standing, .. } = *candidate;
            // A backup must not cost an answer, so the request also goes back when a better choice would have answered by now.
            let is_overdue = || {
                is_poor_bet(&standing) || route.late_after(place).is_some_and(|late| now - last_sent >= late)
            };
            let is_expected_there =
                self.serving().any(|attempt| attempt.order.place == place && attempt.late_at.is_none());
            let goes_back =
                place < last.order.place && standing.still_answers() && !is_expected_there && is_overdue();
            // More calls do not help a deployment that answers none, so there only a probe goes.
            if is_running_at(place)
                && standing.trouble.is_some_and(|trouble| trouble.symptom == Symptom::Stalled)
            {
                let probe = self.probe_time(place, &standing, false);
                candidate.start =
                    probe.map(|at| (at.max(self.visits[place].not_before.unwrap_or(at)), Purpose::Probe));
            }
            standing.access != Access::Shut
                && (goes_back || (is_late && !(is_guess && standing.last_answer < Some(last_sent))))
        });
        match candidates.is_empty() && !is_late && last.order.place == 0 && !self.is_in_a_pool(0) {
            true => Err(never),
            false if candidates.is_empty() => Err(self.next_look(now)),
            false => Ok(()),
        }
    }

    pub(super) fn is_in_a_pool(&self, place: usize) -> bool {
        self.terms.pool_size > 1 && place < self.terms.pool_size
    }

    fn next_look(&self, now: Instant) -> Instant {
        after(now, (2 * TICK).max((now - self.terms.arrived) / 16))
    }

    /// The deployment to call now, or else to wait for.
    fn choose(&self, candidates: &[Candidate], since: Instant, now: Instant) -> Option<Candidate> {
        let mut usable = candidates
            .iter()
            .filter(|candidate| candidate.standing.access != Access::Shut || candidate.is_ready(now));
        let best = usable.clone().next()?;
        let Some(ready) = usable.clone().find(|candidate| candidate.is_ready(now)) else {
            // A queue that moves comes before an outage, and either before a backoff.
            let next = |candidate: &&Candidate| {
                (self.visits[candidate.place].not_before.filter(|&at| at > now), candidate.standing.access)
            };
            return usable.by_ref().min_by_key(next).copied();
        };
        let spills_at = after(since, self.terms.spills_after());
        let is_better = best.place < ready.place && !self.is_in_a_pool(ready.place);
        let comes_soon = match best.start {
            Some((at, Purpose::Answer)) => at <= spills_at,
            Some(_) => false,
            None => {
                now < spills_at
                    && best.standing.access == Access::Full
                    && !(best.standing.is_shaky && best.standing.is_idle)
                    && self.visits[best.place].not_before <= Some(spills_at)
            }
        };
        Some(if is_better && comes_soon && best.round == 0 && self.serving().next().is_none() {
            *best
        } else {
            *ready
        })
    }

    /// Pays for the attempt from the retry budget, if it adds load. False if there is no room for it.
    fn pay(&mut self, chosen: &Candidate, is_race: bool, route: &impl Route, now: Instant) -> bool {
        let place = chosen.place;
        if !is_race {
            let visit = &mut self.visits[place];
            visit.is_ruled_out |= std::mem::take(&mut visit.owes_retry) && !route.take_retry(place, now);
            return !visit.is_ruled_out;
        }
        // The budget is that of the slow deployment, whose first attempts have filled it.
        let slow = self.serving().next().map_or(place, |attempt| attempt.order.place);
        let is_free = self.terms.hedging == Hedging::WhenLate
            && self.visits[place].made <= route.settings(place).free_retries;
        is_free || !chosen.is_ready(now) || route.take_retry(slow, now)
    }
}
