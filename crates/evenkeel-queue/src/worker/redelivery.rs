//! Whose fault a failure is: the row's, the provider's or the account's.

use std::collections::HashMap;
use std::time::Duration;

use evenkeel::{Error, ErrorKind};
use evenkeel_core::error::Recovery;
use tokio::time::Instant;

use super::Policy;
use crate::store::{Backlog, DeliveryCounts};

/// Refusals that cost a row nothing, although others were answered meanwhile.
const FREE_REFUSALS: i64 = 5;
/// A longer wait than this, named by the provider, pauses the job.
pub const LONGEST_WAIT: Duration = Duration::from_secs(24 * 3600);
/// The router keeps to a longer wait by itself. In the store it would outlast a new key or a new provider.
pub const LONGEST_DEFERRAL: Duration = Duration::from_secs(60);
/// Rounds of refusals that show a fault to be the account's, where one refusal does not.
const ROUNDS_OF_PROOF: u32 = 6;

/// One call for one row.
#[derive(Clone, Copy)]
pub struct Delivery {
    /// Calls are numbered from 1, in the order that they start.
    pub call: u64,
    pub line: i64,
    pub record: DeliveryCounts,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Verdict {
    Dead,
    Again { wait: Duration, record: DeliveryCounts },
}

pub struct RedeliveryPolicy {
    policy: Policy,
    calls: u64,
    latest_answer: u64,
    /// For each unsettled row that the provider has refused, the last such call.
    refused: HashMap<i64, u64>,
    streak: Option<RefusalStreak>,
    /// Why the job cannot go on, once that is so.
    pub pause: Option<Error>,
}

/// Refusals with no answer among them.
struct RefusalStreak {
    /// When it began, or when the wait that explains it ends.
    since: Instant,
    /// A round ends when a call is refused that started after the last round ended.
    rounds: u32,
    last_call_of_round: u64,
    latest: Error,
    account_fault: Option<Error>,
}

impl RedeliveryPolicy {
    pub fn new(policy: Policy) -> Self {
        Self { policy, calls: 0, latest_answer: 0, refused: HashMap::new(), streak: None, pause: None }
    }

    pub fn start(&mut self, line: i64, record: DeliveryCounts) -> Delivery {
        self.calls += 1;
        Delivery { call: self.calls, line, record }
    }

    /// What calls are being refused with.
    pub fn refusal(&self) -> Option<Error> {
        self.streak.as_ref().filter(|streak| streak.rounds > 1).map(|streak| streak.latest.clone())
    }

    pub fn answered(&mut self, delivery: Delivery) {
        self.latest_answer = self.latest_answer.max(delivery.call);
        self.refused.remove(&delivery.line);
        self.streak = None;
    }

    /// `backlog` is what was left when this sweep of the queue began.
    pub fn failed(
        &mut self,
        delivery: Delivery,
        error: &Error,
        backlog: Option<Backlog>,
        now: Instant,
    ) -> Verdict {
        let mut record = delivery.record;
        if is_refusal(error) {
            let is_row_specific = self.is_row_specific(delivery, error, backlog);
            record.deliveries += i64::from(is_row_specific && record.row_refusals >= FREE_REFUSALS);
            record.row_refusals += i64::from(is_row_specific);
            self.note_refusal(delivery, error, is_row_specific, now);
        } else {
            record.deliveries = if error.is_retryable() { record.deliveries + 1 } else { i64::MAX };
        }
        if record.deliveries > delivery.record.deliveries && record.deliveries >= self.policy.max_deliveries {
            self.refused.remove(&delivery.line);
            return Verdict::Dead;
        }
        if self.pause.is_some() && is_refusal(error) {
            return Verdict::Again { wait: Duration::ZERO, record };
        }
        let backoff = self.policy.backoff(record.deliveries + record.row_refusals);
        let named = error.retry_after().unwrap_or_default();
        Verdict::Again { wait: backoff.max(named.min(LONGEST_DEFERRAL)), record }
    }

    /// Whether the provider refuses this row and not others, as some do to a prompt above their rate limit.
    fn is_row_specific(&mut self, delivery: Delivery, error: &Error, backlog: Option<Backlog>) -> bool {
        let may_be_the_line = matches!(error.kind(), ErrorKind::RateLimited | ErrorKind::Overloaded)
            || (error.kind() == ErrorKind::Auth && !self.is_surely_the_account(error));
        if !may_be_the_line || error.attempts() == 0 {
            return false;
        }
        let previous = self.refused.insert(delivery.line, delivery.call).unwrap_or(delivery.call);
        // At the end no others are left to compare with, so the suspicion that there is has to do.
        let is_last =
            |left: Backlog| left.lines == 1 && self.latest_answer > 0 && error.kind() != ErrorKind::Auth;
        self.latest_answer > previous
            || backlog.is_some_and(|left| left.with_row_refusals == left.lines || is_last(left))
    }

    fn note_refusal(&mut self, delivery: Delivery, error: &Error, is_row_specific: bool, now: Instant) {
        let is_sure = self.is_surely_the_account(error);
        let wait_ends = now + error.retry_after().unwrap_or_default().min(LONGEST_WAIT);
        let streak = self.streak.get_or_insert_with(|| RefusalStreak {
            since: wait_ends,
            rounds: 0,
            last_call_of_round: 0,
            latest: error.clone(),
            account_fault: None,
        });
        // Our own breaker only repeats what an earlier call found.
        if error.attempts() > 0 || streak.latest.attempts() == 0 {
            // A failed probe comes back as the breaker's refusal, with the failure behind it.
            let failure = std::error::Error::source(error).and_then(|source| source.downcast_ref::<Error>());
            streak.latest = failure.unwrap_or(error).clone().with_attempts(error.attempts());
        }
        if delivery.call > streak.last_call_of_round {
            streak.last_call_of_round = self.calls;
            streak.rounds = streak.rounds.saturating_add(1);
        }
        let is_our_pacing = error.kind() == ErrorKind::RateLimited && error.attempts() == 0;
        if is_row_specific {
            // A 403 that has proved to be the row's was not the account's.
            streak.account_fault.take_if(|fault| fault.kind() == ErrorKind::Auth);
        }
        if is_account_fault(error) && !is_row_specific {
            streak.account_fault = Some(error.clone());
        } else if is_row_specific || is_our_pacing || error.kind() == ErrorKind::QuotaExhausted {
            // None of these is an outage.
            streak.since = streak.since.max(wait_ends);
        }

        let is_proven = streak.rounds >= ROUNDS_OF_PROOF || (is_sure && is_account_fault(error));
        let account_fault = streak.account_fault.clone().filter(|_| is_proven);
        let endless_outage =
            (now.duration_since(streak.since) > self.policy.outage_limit()).then(|| error.clone());
        self.pause = self.pause.take().or(account_fault).or(endless_outage);
    }

    /// A 403 may be about one row's model, and a fallback's empty account says nothing of the others'.
    fn is_surely_the_account(&self, error: &Error) -> bool {
        let is_forbidden = error.kind() == ErrorKind::Auth && error.status() == Some(403);
        error.kind() == ErrorKind::BudgetExceeded || !(is_forbidden || self.policy.has_fallback)
    }
}

/// Whether the call was turned away unread, for a reason that is not on the face of it the row's.
pub fn is_refusal(error: &Error) -> bool {
    match Recovery::of(error.kind()) {
        Recovery::WhenThereIsRoom | Recovery::WhenQuotaResets | Recovery::WhenBudgetResets => true,
        Recovery::NextAttempt => error.is_unsent(),
        // An unknown model is the row's fault. So is our own 403, for a path that the key is not allowed for.
        Recovery::WhenReconfigured => {
            error.kind() == ErrorKind::Auth && (error.attempts() > 0 || error.status() != Some(403))
        }
        Recovery::Never => false,
    }
}

/// Whether it takes a person to put right.
pub fn is_account_fault(error: &Error) -> bool {
    let outlasts = |wait| error.retry_after().is_none_or(|named| named > wait);
    match error.kind() {
        ErrorKind::Auth => true,
        // With no attempt it is our own parking, and the next probe will tell.
        ErrorKind::QuotaExhausted => {
            outlasts(LONGEST_WAIT) && (error.attempts() > 0 || error.retry_after().is_some())
        }
        // The wait is a second where only the reservations of calls in flight stand in the way.
        ErrorKind::BudgetExceeded => outlasts(Duration::from_secs(1)),
        _ => error.retry_after().is_some_and(|named| named > LONGEST_WAIT),
    }
}
