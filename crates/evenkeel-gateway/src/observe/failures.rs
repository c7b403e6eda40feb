//! The latest failures. Repeats share one entry, so that an outage does not push out everything else.

use std::collections::VecDeque;
use std::time::Duration;

use evenkeel::Outcome;

use super::sums::Ending;
use super::truncated;

const KEPT: usize = 20;

/// Newest first.
#[derive(Clone, Default)]
pub(super) struct Failures(pub(super) VecDeque<FailureEntry>);

#[derive(Clone)]
pub(super) struct FailureEntry {
    pub(super) failure: RecentFailure<Box<str>>,
    pub(super) count: u64,
    /// The gateway's uptime at the last of them.
    pub(super) at: Duration,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) struct RecentFailure<Text> {
    pub(super) kind: Ending,
    /// A request's failure, as opposed to one attempt's.
    pub(super) reached_caller: bool,
    /// Empty unless it was a named client's.
    pub(super) client: Text,
    /// Empty if it got to none, or its caller gave up before one answered.
    pub(super) deployment: Text,
    /// Empty for a request, whose attempts may have called several.
    pub(super) model: Text,
    /// In our words, since a provider's may echo a key or a prompt.
    pub(super) cause: Text,
}

impl RecentFailure<&str> {
    pub(super) fn of(outcome: Outcome<'_>) -> Self {
        Self {
            kind: Ending::of(outcome),
            reached_caller: false,
            client: "",
            deployment: "",
            model: "",
            cause: "",
        }
    }
}

impl<Text> RecentFailure<Text> {
    fn map<'a, New>(&'a self, change: impl Fn(&'a Text) -> New) -> RecentFailure<New> {
        RecentFailure {
            kind: self.kind,
            reached_caller: self.reached_caller,
            client: change(&self.client),
            deployment: change(&self.deployment),
            model: change(&self.model),
            cause: change(&self.cause),
        }
    }
}

impl Failures {
    pub(super) fn add(&mut self, failure: RecentFailure<&str>, at: Duration) {
        let failure = failure.map(|text| truncated(text));
        // The cause is left out of the comparison, since it can hold a wait or a sum that differs each time.
        let is_repeat = |entry: &FailureEntry| {
            RecentFailure { cause: failure.cause, ..entry.failure.map(|text| &**text) } == failure
        };
        let earlier = self.0.iter().position(is_repeat).and_then(|index| self.0.remove(index));
        let count = earlier.map_or(1, |earlier| earlier.count + 1);
        self.0.truncate(KEPT - 1);
        self.0.push_front(FailureEntry { failure: failure.map(|&text| text.into()), count, at });
    }
}
