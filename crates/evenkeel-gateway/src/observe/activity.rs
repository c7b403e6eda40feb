//! The traffic, spend and failures of the whole gateway, or of one named client.

use std::time::Duration;

use evenkeel::{ErrorKind, Event, Outcome};

use super::failures::{Failures, RecentFailure};
use super::history::History;
use super::sums::{Bill, Ending, Traffic};

#[derive(Clone, Default)]
pub(super) struct Activity {
    pub(super) total: Traffic,
    pub(super) history: History<Traffic>,
    pub(super) failures: Failures,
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
