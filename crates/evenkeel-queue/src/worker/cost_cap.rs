//! What a job costs, and `--max-cost`. The router counts every attempt, a race's loser included, and keeps the cap.

use evenkeel::{Error, ErrorKind};
use evenkeel_core::SpendLimit;
use evenkeel_core::spend::Ledger;

use super::Ending;
use super::call::Reply;
use crate::store::JobLedger;

pub(super) struct JobCost {
    pub(super) limit: SpendLimit,
    /// Under a cap, this writes the cost to the store. With none, the worker's exchanges do.
    ledger: Option<Ledger>,
    /// The nanodollars that those have taken.
    taken: u64,
}

impl JobCost {
    pub(super) fn uncapped() -> Self {
        Self { limit: SpendLimit::for_job(None), ledger: None, taken: 0 }
    }

    pub(super) fn capped(dollars: f64, store: JobLedger) -> Self {
        let ledger = Ledger::new(store);
        let limit = SpendLimit::for_job(Some(((dollars * 1e9).round() as u64, &ledger)));
        Self { limit, ledger: Some(ledger), taken: 0 }
    }

    /// The nanodollars that the next exchange must add to the job.
    pub(super) fn take_unsaved(&mut self) -> i64 {
        let (own, _) = self.limit.own_and_refused();
        if self.ledger.is_some() { 0 } else { (own - std::mem::replace(&mut self.taken, own)) as i64 }
    }

    pub(super) async fn flush(&self) {
        if let Some(ledger) = &self.ledger {
            ledger.flush().await;
        }
    }

    /// Why the job must pause, if the money has run out for this call. Its rows are then not to blame.
    pub(super) fn ending<A>(&self, reply: &Reply<A>) -> Option<Ending> {
        match reply {
            Reply::CutByLimit { tokens } => {
                let message = format!(
                    "an answer was cut at {tokens} tokens, which was all that the money left allowed"
                );
                Some(Ending::Paused(Error::new(ErrorKind::BudgetExceeded, message)))
            }
            Reply::Failure { error, may_repeat: true, .. } if is_jobs_refusal(error) => {
                self.limit.own_and_refused().1.map(|next| Ending::Capped { next })
            }
            _ => None,
        }
    }
}

/// Every other limit names the time at which it starts again.
fn is_jobs_refusal(error: &Error) -> bool {
    error.kind() == ErrorKind::BudgetExceeded && error.retry_after().is_none()
}
