//! Visits deployments in order until one answers, with a second attempt beside a slow one.

mod choice;
mod failures;
mod race;

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use tokio::time::{Instant, sleep_until};

use super::adaptive::KeptLoser;
use super::history::History;
use super::{
    AttemptGuard, Call, FallbackOptions, Progress, RequestContext, RequestId, Role, Scope, Sent, Size, drive,
};
use crate::Error;
use crate::boxed::boxed;
use crate::time::after;
use failures::Failures;

/// The default for `spill_after`: a call that would wait longer than this goes to the next deployment instead.
pub(crate) const SPILL_AFTER: Duration = Duration::from_secs(3);

/// When a second attempt is started beside a slow one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Hedging {
    /// When it is overdue, if its deployment is adaptive.
    #[default]
    WhenOverdue,
    /// After a fixed time.
    After(Duration),
    /// Never.
    Off,
}

/// One request, and the deployments that could take it.
pub(crate) struct Plan<'a> {
    /// Never empty.
    pub(crate) scopes: &'a [Arc<Scope>],
    /// How many of the first scopes are members of one pool.
    pub(crate) equals: usize,
    pub(crate) arrived: Instant,
    pub(crate) client: u64,
    /// The caller's own limit, which can only shorten each deployment's `total`.
    pub(crate) timeout: Option<Duration>,
    pub(crate) size: Size,
    pub(crate) is_replayable: bool,
    pub(crate) is_stream: bool,
    pub(crate) tries_once: bool,
    pub(crate) has_planned_answer: bool,
    /// Whether the loser of a race can go on after the caller has its answer.
    pub(crate) can_leave_loser: bool,
    pub(crate) spill_after: Duration,
    pub(crate) hedging: Hedging,
    pub(crate) context: Option<&'a Arc<RequestContext>>,
    /// One for each scope, if the request may be at several at once or come back to one. The last is for a
    /// fixed hedge beside a lone deployment, which uses up none of its attempts.
    pub(crate) histories: OnceLock<Vec<History>>,
}

/// A request, made ready for one deployment.
pub(crate) struct Prepared<R> {
    /// What each attempt is given.
    pub(crate) request: R,
    pub(crate) size: Size,
    /// Where the attempts take notes, if they take any.
    pub(crate) progress: Option<Arc<Progress>>,
}

/// An outcome, with the index of the deployment that it came from.
pub(crate) type Visited<T> = (usize, Result<(T, AttemptGuard), Error>);

/// Returns the outcome, and any loser of a race that should be left to finish.
///
/// Both closures are given a deployment's index. If `prepare` fails, that deployment is passed over.
pub(crate) async fn first_answer<R: Clone, T, Fut, Preparing>(
    plan: &Plan<'_>,
    prepare: &impl Fn(usize) -> Preparing,
    attempt: &impl Fn(usize, R, Sent, Option<Arc<Progress>>) -> Fut,
) -> (Visited<T>, Option<(KeptLoser, impl Future<Output = Visited<T>>)>)
where
    Preparing: Future<Output = Result<Prepared<R>, Error>>,
    Fut: Future<Output = Result<T, Error>>,
{
    let is_hedged = plan.is_replayable && matches!(plan.hedging, Hedging::After(_));
    if is_hedged || plan.scopes.iter().any(|scope| scope.adaptive_state.is_some()) {
        let count = plan.scopes.len();
        let histories = plan.histories.get_or_init(|| (0..=count).map(|_| History::default()).collect());
        let visit = move |index: usize, role, not_before| {
            let history = &histories[if is_hedged && role == Role::Twin { count } else { index }];
            let prepared = prepare(index);
            boxed(|| plan.visit(index, role, not_before, history, prepared, attempt))
        };
        return boxed(|| race::race(plan, histories, visit)).await;
    }
    let (mut failures, history) = (Failures::default(), History::default());
    let mut index = 0;
    loop {
        match plan.visit(index, Role::InTurn, None, &history, prepare(index), attempt).await {
            (_, Err(error)) => {
                let next = plan.next_after(index, &error);
                let (from, chosen) = failures.add(plan, index, error);
                let Some(next) = next else { return ((from, Err(chosen)), None) };
                index = next;
            }
            answered => return (answered, None),
        }
    }
}

impl Plan<'_> {
    fn request_id(&self) -> Option<&str> {
        self.context?.id.as_ref().map(RequestId::as_str)
    }

    fn deadline(&self, index: usize) -> Instant {
        let total = self.scopes[index].target.settings.total;
        after(self.arrived, self.timeout.map_or(total, |timeout| timeout.min(total)))
    }

    async fn visit<R: Clone, T, Fut>(
        &self,
        index: usize,
        role: Role,
        not_before: Option<Instant>,
        history: &History,
        prepared: impl Future<Output = Result<Prepared<R>, Error>>,
        attempt: &impl Fn(usize, R, Sent, Option<Arc<Progress>>) -> Fut,
    ) -> Visited<T>
    where
        Fut: Future<Output = Result<T, Error>>,
    {
        let Prepared { request, size, progress } = match prepared.await {
            Ok(prepared) => prepared,
            Err(refusal) => return (index, Err(refusal.unsent())),
        };
        if let Some(at) = not_before {
            Box::pin(sleep_until(at)).await;
        }
        let is_open = |required| self.usable(index, required).is_some();
        let has_fallback = index + 1 < self.scopes.len();
        let has_others = has_fallback || (index > 0 && self.histories.get().is_some());
        let call = Call {
            arrived: self.arrived,
            deadline: self.deadline(index),
            client: self.client,
            size,
            is_replayable: self.is_replayable,
            is_stream: self.is_stream,
            tries_once: self.tries_once,
            has_planned_answer: self.has_planned_answer,
            role,
            history,
            fallback: has_others.then_some(FallbackOptions {
                after: self.spill_after,
                has_fallback,
                has_equal: index + 1 < self.equals,
                is_open: &is_open,
            }),
            progress: progress.as_deref(),
            context: self.context,
        };
        let attempt = |sent| attempt(index, request.clone(), sent, progress.clone());
        let mut attempt_guard = None;
        let answer = drive(&self.scopes[index], &call, Instant::now(), &mut attempt_guard, attempt).await;
        let attempt_guard =
            || attempt_guard.ok_or_else(|| Error::other("internal error: an answered attempt has no guard"));
        (index, answer.and_then(|answer| Ok((answer, attempt_guard()?))))
    }
}
