//! Runs a request's visits, several at once if one is slow. The first answer wins, and dropping a loser hangs up.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::task::Poll;
use std::time::Duration;

use tokio::time::{Instant, sleep_until};

use super::failures::Failures;
use super::{Hedging, Plan, Visited};
use crate::pipeline::adaptive::KeptLoser;
use crate::pipeline::history::{History, Race, Visit};
use crate::pipeline::{RequiredHealth, Role};
use crate::policy::baseline::SHORTEST_USUAL;
use crate::policy::silence::Overdue;
use crate::time::{Short, after};

/// How often a call is looked at while it could become overdue at any moment.
const POLL_INTERVAL: Duration = Duration::from_millis(200);
/// The most times that a request comes back to one deployment.
const MOST_RETURNS: u32 = 256;

struct Runner<Fut> {
    index: usize,
    role: Role,
    visit: Pin<Box<Fut>>,
}

/// What to do about the newest visit, which has not ended yet.
enum Step {
    Start(usize, Role),
    LookAgain(Instant),
    LeaveAlone,
}

/// `visit` is given a deployment's index, and any time before which it must not be called.
pub(super) async fn race<T, Fut>(
    plan: &Plan<'_>,
    histories: &[History],
    visit: impl Fn(usize, Role, Option<Instant>) -> Pin<Box<Fut>>,
) -> (Visited<T>, Option<(KeptLoser, Pin<Box<Fut>>)>)
where
    Fut: Future<Output = Visited<T>>,
{
    let first_look = |now| match plan.hedging {
        Hedging::After(wait) => after(now, wait),
        _ => after(now, SHORTEST_USUAL),
    };
    histories[0].0.lock().visit = Visit::Running;
    let mut running = vec![Runner { index: 0, role: Role::InTurn, visit: visit(0, Role::InTurn, None) }];
    let mut timer = pin!(sleep_until(first_look(Instant::now())));
    let mut failures = Failures::default();
    let mut may_hedge = plan.is_replayable && plan.hedging != Hedging::Off;
    loop {
        let is_watched = may_hedge && (running.len() == 1 || plan.hedging == Hedging::WhenOverdue);
        let ended = poll_fn(|cx| {
            for (place, runner) in running.iter_mut().enumerate() {
                if let Poll::Ready(visited) = runner.visit.as_mut().poll(cx) {
                    return Poll::Ready(Some((place, visited)));
                }
            }
            if is_watched { timer.as_mut().poll(cx).map(|()| None) } else { Poll::Pending }
        })
        .await;

        let (index, role) = match ended {
            Some((place, (index, Err(error)))) => {
                if running.remove(place).role != Role::Twin {
                    end_visit(&histories[index]);
                }
                // A hedge's objection to the request need not be the first deployment's.
                let is_final = place == 0 && !error.allows_fallback();
                let in_turn = running.is_empty().then(|| plan.next_to_try(histories, index, &error));
                may_hedge &= error.allows_fallback();
                let (from, chosen) = failures.add(plan, index, error);
                match in_turn {
                    Some(Some(index)) => (index, Role::InTurn),
                    None if !is_final => continue,
                    _ => {
                        cancel_races(histories);
                        return ((from, Err(chosen)), None);
                    }
                }
            }
            Some((place, answered)) => {
                if running.len() > 1 {
                    cancel_races(histories);
                }
                running.truncate(place);
                let winner = answered.0;
                let losers = running.into_iter().filter(|loser| loser.index != winner);
                return (answered, plan.count_lost_races(histories, losers));
            }
            None => {
                match running.last().map_or(Step::LeaveAlone, |newest| plan.look_at(histories, newest.index))
                {
                    Step::Start(index, role) => {
                        may_hedge = role == Role::Hedge;
                        (index, role)
                    }
                    Step::LookAgain(at) => {
                        timer.as_mut().reset(at);
                        continue;
                    }
                    Step::LeaveAlone => {
                        may_hedge = false;
                        continue;
                    }
                }
            }
        };
        let not_before = if role == Role::Twin { None } else { begin_visit(&histories[index]) };
        running.push(Runner { index, role, visit: visit(index, role, not_before) });
        timer.as_mut().reset(first_look(Instant::now()));
    }
}

/// Returns the time until which a request that comes back must still wait.
fn begin_visit(history: &History) -> Option<Instant> {
    let history = &mut *history.0.lock();
    let Visit::Left(revisit) = std::mem::replace(&mut history.visit, Visit::Running) else { return None };
    history.returns += 1;
    Some(revisit.not_before).filter(|&at| at > Instant::now())
}

fn end_visit(history: &History) {
    let history = &mut *history.0.lock();
    if history.visit == Visit::Running || history.returns >= MOST_RETURNS {
        history.visit = Visit::Finished;
    }
}

/// Tells the attempts that are still running that their caller has not given up, and needs no more of them.
fn cancel_races(histories: &[History]) {
    histories.iter().for_each(|history| history.0.lock().race = Race::Over);
}

impl Plan<'_> {
    /// As [`next_after`](Self::next_after), past any deployment whose retry budget has no room for a return.
    fn next_to_try(&self, histories: &[History], failed: usize, error: &crate::Error) -> Option<usize> {
        std::iter::from_fn(|| self.next_after(failed, error))
            .find(|&next| self.pay_for_return(histories, next))
    }

    fn pay_for_return(&self, histories: &[History], index: usize) -> bool {
        let owes = matches!(histories[index].get().visit, Visit::Left(revisit) if revisit.owes_retry);
        let is_paid = !owes || self.scopes[index].take_retry(self.size, Instant::now());
        if !is_paid {
            histories[index].0.lock().visit = Visit::Finished;
        }
        is_paid
    }

    fn look_at(&self, histories: &[History], index: usize) -> Step {
        if self.hedging == Hedging::WhenOverdue {
            return self.race_if_overdue(histories, index);
        }
        let hedge = match self.scopes.len() {
            1 => Some((0, Role::Twin)),
            _ => self.usable(index, RequiredHealth::Healthy).map(|other| (other, Role::Hedge)),
        };
        // The budget is that of the slow deployment, whose first attempts have filled it.
        let hedge = hedge.filter(|_| self.scopes[index].take_retry(self.size, Instant::now()));
        hedge.map_or(Step::LeaveAlone, |(index, role)| Step::Start(index, role))
    }

    fn race_if_overdue(&self, histories: &[History], index: usize) -> Step {
        let (scope, history, now) = (&self.scopes[index], histories[index].get(), Instant::now());
        let soon = after(now, POLL_INTERVAL);
        // It is in a queue or a backoff, and its next attempt starts a new clock.
        let Some(running) = history.running else { return Step::LookAgain(after(now, SHORTEST_USUAL)) };
        let overdue = match scope.overdue(running, self.deadline(index) - self.arrived, now) {
            Ok(overdue) => overdue,
            Err(quiet_until) => return Step::LookAgain(quiet_until.filter(|&at| at > now).unwrap_or(soon)),
        };
        let twin = || (0..self.scopes.len()).find(|&other| self.may_have_twin(&histories[other], other));
        let (other, role) = match self.usable(index, RequiredHealth::Healthy) {
            Some(other) => (other, Role::Hedge),
            None if let Some(other) = twin() => (other, Role::Twin),
            None => return Step::LookAgain(soon),
        };
        let is_paid = match (overdue, role) {
            (Overdue::Lost, _) if !scope.allow_lost_race(now) => false,
            (_, Role::Twin) => self.scopes[other].take_retry(self.size, now),
            _ => self.pay_for_return(histories, other),
        };
        if !is_paid {
            return Step::LookAgain(soon);
        }
        if role == Role::Twin {
            histories[other].0.lock().counted += 1;
        }
        let (deployment, model, other_name) =
            (&*scope.target.name, &*scope.model, &*self.scopes[other].target.name);
        let silence = Short(now - running.timing.sent_at);
        tracing::warn!(
            request = self.request_id(),
            deployment,
            model,
            "no answer after {silence}; starting a second attempt at `{other_name}`"
        );
        Step::Start(other, role)
    }

    /// Whether a call is running there that later ones have overtaken, and the request has an attempt to spare.
    fn may_have_twin(&self, history: &History, index: usize) -> bool {
        let (scope, history) = (&self.scopes[index], history.get());
        let is_capped = scope.target.settings.adaptive.is_some_and(|own| own.caps_attempts);
        let used = if is_capped { history.made } else { history.counted + 1 };
        used < scope.target.settings.max_attempts
            && history.running.is_some_and(|running| scope.is_overtaken(running))
    }

    /// Counts the race against each deployment that was started before the winner and is overdue still.
    fn count_lost_races<Fut>(
        &self,
        histories: &[History],
        losers: impl Iterator<Item = Runner<Fut>>,
    ) -> Option<(KeptLoser, Pin<Box<Fut>>)> {
        let mut found = None;
        for Runner { index, visit, .. } in losers.filter(|_| self.hedging == Hedging::WhenOverdue) {
            let (scope, history, now) = (&self.scopes[index], histories[index].get(), Instant::now());
            let patience = self.deadline(index) - self.arrived;
            let Some(loser) =
                history.running.filter(|&running| scope.overdue(running, patience, now).is_ok())
            else {
                continue;
            };
            histories[index].0.lock().race = Race::Lost;
            let kept_loser =
                scope.lose_race(loser, history.has_failed, self.can_leave_loser && found.is_none(), now);
            found = found.or(kept_loser.map(|kept_loser| (kept_loser, visit)));
        }
        found
    }
}
