//! When to poll, when to stop submitting, and when to give up on the provider.

use std::time::Duration;

use crate::store::Deadline;

/// OpenAI can take ten minutes to cancel, and the results must then be read.
const CANCEL_TAKES: Duration = Duration::from_secs(12 * 60);
const SECOND: Duration = Duration::from_secs(1);

/// Times are measured from the start of the time allowed.
#[derive(Clone, Copy)]
pub(super) struct Schedule {
    pub deadline: Deadline,
    /// When this run began.
    joined: Duration,
    /// Ordinary calls could not do the job in time, so they are no reason to give up early.
    is_beyond_calls: bool,
    /// The rows that have no answer, here or at the provider.
    pub rows_left: u64,
}

impl Schedule {
    pub fn new(deadline: Deadline, rows_left: u64) -> Self {
        let schedule = Self { deadline, joined: deadline.elapsed, is_beyond_calls: false, rows_left };
        Self {
            is_beyond_calls: schedule.calls_take() > deadline.allowed.saturating_sub(deadline.elapsed),
            ..schedule
        }
    }

    pub fn is_beyond_calls(&self) -> bool {
        self.is_beyond_calls
    }

    pub fn calls_take(&self) -> Duration {
        self.deadline.time_per_row.saturating_mul(self.rows_left.try_into().unwrap_or(u32::MAX))
    }

    fn gives_up_at(&self) -> Duration {
        let allowed = self.deadline.allowed;
        if self.is_beyond_calls {
            return allowed / 4 * 3;
        }
        let spare = allowed.saturating_sub(self.calls_take());
        let comfortable = spare.saturating_sub(CANCEL_TAKES.min(allowed / 4));
        let tight = spare.saturating_sub(CANCEL_TAKES.min(allowed / 16));
        comfortable.max(tight.min(allowed / 2)).clamp(allowed / 16, allowed / 4 * 3)
    }

    /// Zero once it is time to cancel.
    pub fn gives_up_in(&self) -> Duration {
        self.gives_up_at().saturating_sub(self.deadline.elapsed)
    }

    /// Whether a new batch would still have a fair share of the time.
    pub fn has_time_for_a_batch(&self) -> bool {
        self.gives_up_in() > self.gives_up_at() / 12
    }

    /// Zero once a batch that has not ended must be left at the provider. A run that starts late has time to cancel.
    pub fn pauses_in(&self) -> Duration {
        let allowed = self.deadline.allowed;
        let pauses_at = (allowed - allowed / 25).max(self.joined + CANCEL_TAKES.min(allowed / 2));
        pauses_at.saturating_sub(self.deadline.elapsed)
    }

    /// The wait before the next poll, after `polls` with no news.
    pub fn poll_after(&self, polls: u32) -> Duration {
        let longest = (self.deadline.allowed / 100).clamp(SECOND / 10, 60 * SECOND);
        let wait = SECOND.mul_f64(1.5_f64.powi(polls.min(20) as i32)).min(longest);
        [self.gives_up_in(), self.pauses_in()]
            .into_iter()
            .filter(|left| !left.is_zero())
            .fold(wait, Duration::min)
    }

    /// How long a provider may say nothing.
    pub fn patience(&self) -> Duration {
        (self.deadline.allowed / 8).clamp(2 * SECOND, 120 * SECOND)
    }

    /// How long a batch may take to appear in a list.
    pub fn listing_delay(&self) -> Duration {
        (self.deadline.allowed / 20).clamp(SECOND, 300 * SECOND)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_gives_up_by_three_quarters_and_before_half_only_if_the_calls_need_that() {
        let minutes = |count: u64| Duration::from_secs(60 * count);
        for (allowed, calls_take, gives_up) in
            [(480, 1, 360), (480, 200, 268), (480, 400, 68), (480, 500, 360), (32, 5, 19), (32, 12, 16)]
        {
            let deadline = Deadline {
                allowed: minutes(allowed),
                elapsed: Duration::ZERO,
                time_per_row: minutes(1),
                is_calling: false,
            };
            assert_eq!(
                Schedule::new(deadline, calls_take).gives_up_in(),
                minutes(gives_up),
                "{allowed} {calls_take}"
            );
        }
    }
}
