//! Request and token totals, for one step of the history or the whole run. The fields are keys in the status JSON.

use std::num::Saturating;
use std::time::Duration;

use evenkeel::{ErrorKind, Outcome, Usage};
use serde::Serialize;

/// Tokens are as a provider reports them, so no sum of them may overflow.
type Tokens = Saturating<u64>;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Ending {
    Answered,
    Cancelled,
    Failed(ErrorKind),
}

#[derive(Clone, Copy, Default, Serialize)]
pub(super) struct Bill {
    pub(super) input_tokens: Tokens,
    pub(super) output_tokens: Tokens,
    pub(super) cache_read_tokens: Tokens,
    pub(super) cache_write_tokens: Tokens,
    pub(super) wasted_tokens: Tokens,
    /// Of models with no known price, which the dollars leave out.
    pub(super) unpriced_tokens: Tokens,
    pub(super) used_dollars: f64,
    pub(super) wasted_dollars: f64,
}

/// All requests over some time.
#[derive(Clone, Copy, Default, Serialize)]
pub(super) struct Traffic {
    pub(super) requests: u64,
    pub(super) answered: u64,
    pub(super) failed: u64,
    /// Their callers hung up before the end of an answer.
    pub(super) gave_up: u64,
    pub(super) rescued: u64,
    pub(super) retried: u64,
    /// The sum over the answered requests.
    pub(super) answer_seconds: f64,
    pub(super) slowest_answer_seconds: f64,
    #[serde(flatten)]
    pub(super) bill: Bill,
}

impl Ending {
    pub(super) fn of(outcome: Outcome<'_>) -> Self {
        match outcome {
            Outcome::Answered => Self::Answered,
            Outcome::Failed(error) => Self::Failed(error.kind()),
            _ => Self::Cancelled,
        }
    }

    pub(super) fn as_str(self) -> &'static str {
        match self {
            Self::Answered => "answered",
            Self::Cancelled => "cancelled",
            Self::Failed(kind) => kind.as_str(),
        }
    }
}

impl Bill {
    /// The bill for one attempt.
    pub(super) fn new(ending: Ending, usage: Usage, cost: Option<f64>) -> Self {
        let tokens = Saturating(usage.input) + Saturating(usage.output);
        let blank =
            Self { unpriced_tokens: if cost.is_some() { Saturating(0) } else { tokens }, ..Self::default() };
        let dollars = cost.unwrap_or(0.0);
        if ending != Ending::Answered {
            return Self { wasted_tokens: tokens, wasted_dollars: dollars, ..blank };
        }
        Self {
            input_tokens: Saturating(usage.input),
            output_tokens: Saturating(usage.output),
            cache_read_tokens: Saturating(usage.cache_read),
            cache_write_tokens: Saturating(usage.cache_write),
            used_dollars: dollars,
            ..blank
        }
    }

    pub(super) fn add(&mut self, more: &Self) {
        self.input_tokens += more.input_tokens;
        self.output_tokens += more.output_tokens;
        self.cache_read_tokens += more.cache_read_tokens;
        self.cache_write_tokens += more.cache_write_tokens;
        self.wasted_tokens += more.wasted_tokens;
        self.unpriced_tokens += more.unpriced_tokens;
        self.used_dollars += more.used_dollars;
        self.wasted_dollars += more.wasted_dollars;
    }
}

impl Traffic {
    pub(super) fn of_one(ending: Ending, elapsed: Duration) -> Self {
        let seconds = if ending == Ending::Answered { elapsed.as_secs_f64() } else { 0.0 };
        Self {
            requests: 1,
            answered: (ending == Ending::Answered).into(),
            failed: matches!(ending, Ending::Failed(_)).into(),
            gave_up: (ending == Ending::Cancelled).into(),
            answer_seconds: seconds,
            slowest_answer_seconds: seconds,
            ..Self::default()
        }
    }

    pub(super) fn add(&mut self, more: &Self) {
        self.requests += more.requests;
        self.answered += more.answered;
        self.failed += more.failed;
        self.gave_up += more.gave_up;
        self.rescued += more.rescued;
        self.retried += more.retried;
        self.answer_seconds += more.answer_seconds;
        self.slowest_answer_seconds = self.slowest_answer_seconds.max(more.slowest_answer_seconds);
        self.bill.add(&more.bill);
    }
}
