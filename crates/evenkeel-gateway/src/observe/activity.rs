//! The traffic, spend and failures of the whole gateway, or of one named client.

use std::time::Duration;

use evenkeel::{ErrorKind, Event, Outcome};
use evenkeel_core::error::Culprit;
use evenkeel_core::pipeline::AttemptRecord;
use evenkeel_core::time::Short;
use evenkeel_router::RequestReport;

use super::budget::MoneyRefusal;
use super::failures::{Failures, RecentFailure};
use super::history::History;
use super::sums::{Bill, Ending, Traffic};

/// No call is late sooner than this, so an attempt that was outrun sooner only lost a race that the config asked for.
const SHORTEST_STALL: Duration = Duration::from_secs(2);

#[derive(Clone, Default)]
pub(super) struct Activity {
    pub(super) total: Traffic,
    pub(super) history: History<Traffic>,
    pub(super) failures: Failures,
    pub(super) refused_by_overall_limit: Option<MoneyRefusal>,
    pub(super) refused_by_own_limit: Option<MoneyRefusal>,
}

impl Activity {
    pub(super) fn note(&mut self, event: &Event<'_>, uptime: Duration) {
        match *event {
            Event::Attempt { client, deployment, model, outcome, usage, cost, .. } => {
                let bill = Bill::new(Ending::of(outcome), usage, cost);
                self.total.bill.add(&bill);
                self.history.at(uptime).bill.add(&bill);
                let client = client.unwrap_or_default();
                self.list(
                    outcome,
                    RecentFailure { client, deployment, model, ..RecentFailure::of(outcome) },
                    uptime,
                );
            }
            Event::Request { client, deployment, outcome, attempts, was_rescued, elapsed, .. } => {
                self.note_money(outcome, uptime);
                let one = Traffic::of_one(Ending::of(outcome), elapsed);
                self.add(
                    &Traffic { rescued: was_rescued.into(), retried: (attempts > 1).into(), ..one },
                    uptime,
                );
                let (client, deployment) = (client.unwrap_or_default(), deployment.unwrap_or_default());
                let failure =
                    RecentFailure { client, deployment, reached_caller: true, ..RecentFailure::of(outcome) };
                self.list(outcome, failure, uptime);
            }
            _ => {}
        }
    }

    pub(super) fn note_refusal(&mut self, client: &str, kind: ErrorKind, cause: &str, uptime: Duration) {
        let kind = Ending::Failed(kind);
        self.add(&Traffic::of_one(kind, Duration::ZERO), uptime);
        self.failures.add(
            RecentFailure { kind, reached_caller: true, client, deployment: "", model: "", cause },
            uptime,
        );
    }

    /// Lists an attempt of [`stalled_attempts`].
    pub(super) fn note_stall(&mut self, request: &RequestReport, attempt: &AttemptRecord, uptime: Duration) {
        let waited = Short(time_given(request, attempt));
        let failure = RecentFailure {
            kind: Ending::Failed(ErrorKind::Timeout),
            reached_caller: false,
            client: request.client.as_deref().unwrap_or_default(),
            deployment: &*attempt.deployment,
            model: request.model.as_deref().unwrap_or_default(),
            cause: &*format!("no answer after {waited}, so another attempt answered"),
        };
        self.failures.add(failure, uptime);
    }

    fn note_money(&mut self, outcome: Outcome<'_>, uptime: Duration) {
        match outcome {
            Outcome::Answered => {
                let both = self.refused_by_overall_limit.iter_mut().chain(&mut self.refused_by_own_limit);
                both.for_each(|refusal| refusal.has_answered_since = true);
            }
            Outcome::Failed(error) if error.kind() == ErrorKind::BudgetExceeded => {
                let refusal = Some(MoneyRefusal { at: uptime, has_answered_since: false });
                match error.culprit() {
                    Culprit::Client => self.refused_by_own_limit = refusal,
                    _ => self.refused_by_overall_limit = refusal,
                }
            }
            _ => {}
        }
    }

    fn add(&mut self, one: &Traffic, uptime: Duration) {
        self.total.add(one);
        self.history.at(uptime).add(one);
    }

    fn list(&mut self, outcome: Outcome<'_>, failure: RecentFailure<&str>, uptime: Duration) {
        let cause = match outcome {
            Outcome::Failed(error) => error.summary(),
            // A cancelled attempt may only have lost a race, so it is the request that is listed.
            Outcome::Cancelled if failure.reached_caller => {
                "the caller gave up before it had a whole answer".into()
            }
            _ => return,
        };
        self.failures.add(RecentFailure { cause: &cause, ..failure }, uptime);
    }
}

/// The attempts that were still unanswered when a later one answered. They end in no error, and may not have ended.
pub(super) fn stalled_attempts(request: &RequestReport) -> impl Iterator<Item = &AttemptRecord> {
    let winner = request.attempts.iter().rposition(|attempt| attempt.error.is_none()).unwrap_or(0);
    request.attempts[..winner].iter().filter(|attempt| {
        attempt.error == Outcome::Cancelled.error_name() && time_given(request, attempt) >= SHORTEST_STALL
    })
}

pub(super) fn time_given(request: &RequestReport, attempt: &AttemptRecord) -> Duration {
    attempt.ended.unwrap_or(request.arrived + request.elapsed) - attempt.sent
}
