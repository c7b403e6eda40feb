//! Visits deployments in order until one answers, with a hedge beside a slow one.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::call::may_repeat;
use super::{Call, Progress, Scope, Sent, Size, Spill, Tally, Ticket, drive};
use crate::Error;
use crate::time::after;

/// The default for the longest wait that is taken while another deployment could have the call.
pub(crate) const SPILL_AFTER: Duration = Duration::from_secs(3);

/// One request, and the deployments that could take it.
pub(crate) struct Plan<'a> {
    /// Never empty.
    pub(crate) scopes: &'a [Arc<Scope>],
    pub(crate) arrived: Instant,
    /// The caller's own limit, which can only shorten each deployment's `total`.
    pub(crate) timeout: Option<Duration>,
    pub(crate) size: Size,
    pub(crate) is_replayable: bool,
    pub(crate) is_stream: bool,
    pub(crate) tries_once: bool,
    pub(crate) spill_after: Duration,
    pub(crate) hedge_after: Option<Duration>,
    pub(crate) tally: Option<&'a Arc<Tally>>,
}

/// An outcome, with the index of the deployment that it came from.
type Visited<T> = (usize, Result<(T, Ticket), Error>);

/// `attempt` is given a deployment's index. `progress` makes a visit's notes, if the attempt takes any.
pub(crate) async fn first_answer<T, Fut>(
    plan: &Plan<'_>,
    progress: impl Fn(usize) -> Option<Arc<Progress>>,
    attempt: impl Fn(usize, Sent, Option<Arc<Progress>>) -> Fut,
) -> Visited<T>
where
    Fut: Future<Output = Result<T, Error>>,
{
    let visit = |index, role| plan.visit(index, role, progress(index), &attempt);
    if let Some(hedge_after) = plan.hedge_after.filter(|_| plan.is_replayable) {
        return Box::pin(race(plan, hedge_after, visit)).await;
    }
    let mut failures = Failures::default();
    let mut index = 0;
    loop {
        match visit(index, Role::InTurn).await {
            (_, Err(error)) => {
                let next = plan.next_after(index + 1, &error);
                let (from, chosen) = failures.add(index, error);
                let Some(next) = next else { return (from, Err(chosen)) };
                index = next;
            }
            answered => return answered,
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Role {
    InTurn,
    Hedge,
    /// A hedge beside the same deployment. It tries once, so that hedging and retry do not multiply.
    Twin,
}

impl Plan<'_> {
    fn deadline(&self, index: usize) -> Instant {
        let total = self.scopes[index].target.settings.total;
        after(self.arrived, self.timeout.map_or(total, |timeout| timeout.min(total)))
    }

    /// The deployments from `start` on whose deadline has not passed.
    fn in_time(&self, start: usize) -> impl Iterator<Item = usize> {
        let now = Instant::now();
        (start..self.scopes.len()).filter(move |&index| now < self.deadline(index))
    }

    fn usable(&self, start: usize) -> Option<usize> {
        self.in_time(start).find(|&index| self.scopes[index].is_usable(self.spill_after))
    }

    fn next_after(&self, start: usize, error: &Error) -> Option<usize> {
        let may_move = error.kind().allows_fallback() && may_repeat(self.is_replayable, error);
        let next = self.in_time(start).next().filter(|_| may_move)?;
        if error.attempts() > 0 {
            let deployment = &*self.scopes[next].target.name;
            tracing::warn!(
                deployment,
                "falling back after {} ({})",
                error.kind(),
                error.summary().escape_debug()
            );
        }
        Some(next)
    }

    async fn visit<T, Fut>(
        &self,
        index: usize,
        role: Role,
        progress: Option<Arc<Progress>>,
        attempt: &impl Fn(usize, Sent, Option<Arc<Progress>>) -> Fut,
    ) -> Visited<T>
    where
        Fut: Future<Output = Result<T, Error>>,
    {
        let is_open = || self.usable(index + 1).is_some();
        let call = Call {
            deadline: self.deadline(index),
            size: self.size,
            is_replayable: self.is_replayable,
            is_stream: self.is_stream,
            tries_once: self.tries_once || role == Role::Twin,
            is_hedge: role != Role::InTurn,
            spill: (index + 1 < self.scopes.len())
                .then_some(Spill { after: self.spill_after, is_open: &is_open }),
            progress: progress.as_deref(),
            tally: self.tally,
        };
        let attempt = |sent| attempt(index, sent, progress.clone());
        let mut ticket = None;
        let answer = drive(&self.scopes[index], &call, Instant::now(), &mut ticket, attempt).await;
        let ticket = || ticket.ok_or_else(|| Error::other("an answer left no ticket"));
        (index, answer.and_then(|answer| Ok((answer, ticket()?))))
    }
}

/// As the loop in [`first_answer`], but with up to two visits at once. The loser is dropped, which hangs up.
async fn race<T, Fut>(
    plan: &Plan<'_>,
    hedge_after: Duration,
    visit: impl Fn(usize, Role) -> Fut,
) -> Visited<T>
where
    Fut: Future<Output = Visited<T>>,
{
    let mut running: Vec<Pin<Box<Fut>>> = vec![Box::pin(visit(0, Role::InTurn))];
    let mut timer = pin!(sleep(hedge_after));
    let mut failures = Failures::default();
    let (mut next, mut may_hedge) = (1, true);
    loop {
        let ended = poll_fn(|cx| {
            for (place, visit) in running.iter_mut().enumerate() {
                if let Poll::Ready(visited) = visit.as_mut().poll(cx) {
                    return Poll::Ready(Some((place, visited)));
                }
            }
            if may_hedge && running.len() == 1 {
                timer.as_mut().poll(cx).map(|()| None)
            } else {
                Poll::Pending
            }
        })
        .await;

        let (index, role) = match ended {
            Some((place, (index, Err(error)))) => {
                drop(running.remove(place));
                // A hedge's objection to the request need not be the first deployment's.
                let is_final = place == 0 && !error.kind().allows_fallback();
                let in_turn = running.is_empty().then(|| plan.next_after(next, &error));
                may_hedge &= error.kind().allows_fallback();
                let (from, chosen) = failures.add(index, error);
                match in_turn {
                    Some(Some(index)) => (index, Role::InTurn),
                    None if !is_final => continue,
                    _ => return (from, Err(chosen)),
                }
            }
            Some((_, answered)) => return answered,
            None => {
                let hedge = match plan.scopes.len() {
                    1 => Some((0, Role::Twin)),
                    _ => plan.usable(next).map(|index| (index, Role::Hedge)),
                };
                // The budget is that of the slow deployment, whose first attempts have filled it.
                let hedge = hedge.filter(|_| plan.scopes[next - 1].take_retry(plan.size, Instant::now()));
                may_hedge = hedge.is_some_and(|(_, role)| role == Role::Hedge);
                let Some(hedge) = hedge else { continue };
                hedge
            }
        };
        running.push(Box::pin(visit(index, role)));
        next = index + 1;
        timer.as_mut().reset(after(Instant::now(), hedge_after));
    }
}

/// Chooses which failure the caller hears of.
#[derive(Default)]
struct Failures {
    chosen: Option<(usize, Error)>,
    attempts: u32,
}

impl Failures {
    /// The last thing that a provider said, or else the refusal that ends soonest, with all attempts counted.
    fn add(&mut self, index: usize, error: Error) -> (usize, Error) {
        self.attempts += error.attempts();
        let wait = |error: &Error| error.retry_after().unwrap_or(Duration::MAX);
        let is_only_a_refusal = error.attempts() == 0 && error.kind().allows_fallback();
        let (index, error) = match self.chosen.take() {
            Some(earlier)
                if is_only_a_refusal && (earlier.1.attempts() > 0 || wait(&earlier.1) <= wait(&error)) =>
            {
                earlier
            }
            _ => (index, error),
        };
        self.chosen.insert((index, error.with_attempts(self.attempts))).clone()
    }
}
