//! A simulated provider's capacity: its unstated limits, and the speed that its calls share. The time is passed in.

use std::collections::BTreeMap;
use std::num::NonZeroU32;
use std::time::Duration;

use crate::scenario::{Fragile, Limit, Sharing};

/// A call that shares the server is looked at no more often than this.
const SHORTEST_STEP: Duration = Duration::from_millis(5);

#[derive(Default)]
pub struct Capacity {
    running: u32,
    /// How many calls run at full speed, if not all do.
    slots: Option<NonZeroU32>,
    /// The work that a call would have done by `at`, had it run from the start.
    progress: Duration,
    at: Duration,
    /// When the rate of each phase will have made up for all the calls that it let through.
    repaid_at: BTreeMap<usize, Duration>,
    /// A fragile server that has fallen over is down until then.
    pub down_until: Duration,
}

/// A call's work on a server that shares its speed.
#[derive(Clone, Copy)]
pub struct Work {
    done_at_progress: Duration,
    times_out_at: Duration,
}

pub enum Progress {
    /// Ask again after this long.
    Unfinished(Duration),
    Done,
    TimedOut,
}

impl Capacity {
    /// Whether the server stands one more call. If not, it is down for a while.
    pub fn bears(&mut self, fragile: Option<Fragile>, now: Duration) -> bool {
        if let Some(fragile) = fragile
            && now >= self.down_until
            && self.running >= fragile.concurrency.get()
        {
            self.down_until = now + fragile.down_for.0;
        }
        now >= self.down_until
    }

    /// Whether the `limit` of this phase lets one more call in. If so, the call counts against its rate.
    pub fn admits(&mut self, phase: usize, limit: Limit, now: Duration) -> bool {
        if limit.concurrency.is_some_and(|most| self.running >= most.get()) {
            return false;
        }
        let Some(rate) = limit.requests_per_second else { return true };
        let gap = Duration::from_secs_f64(1.0 / rate.0);
        let burst = limit.burst.map_or(rate.0.ceil() as u32, NonZeroU32::get);
        let repaid_at = now.max(*self.repaid_at.entry(phase).or_default()) + gap;
        let is_within = repaid_at - now <= gap * burst;
        if is_within {
            self.repaid_at.insert(phase, repaid_at);
        }
        is_within
    }

    /// Counts a call as running until [`leave`](Self::leave). Alone, it would take `length`.
    pub fn enter(&mut self, sharing: Option<Sharing>, length: Duration, now: Duration) -> Option<Work> {
        self.advance(now);
        self.running += 1;
        self.slots = sharing.map(|sharing| sharing.slots);
        Some(Work {
            done_at_progress: self.progress.saturating_add(length),
            times_out_at: sharing?.timeout.map_or(Duration::MAX, |timeout| now + timeout.0),
        })
    }

    pub fn leave(&mut self, now: Duration) {
        self.advance(now);
        self.running = self.running.saturating_sub(1);
    }

    pub fn progress(&mut self, work: Work, now: Duration) -> Progress {
        self.advance(now);
        let left = work.done_at_progress.saturating_sub(self.progress);
        if left.is_zero() {
            Progress::Done
        } else if now >= work.times_out_at {
            Progress::TimedOut
        } else {
            // It cannot end sooner than at full speed. Whole milliseconds are what tokio's clock can wait.
            let wait = left.max(SHORTEST_STEP).min(work.times_out_at - now);
            Progress::Unfinished(Duration::from_millis(wait.as_micros().div_ceil(1000) as u64))
        }
    }

    fn advance(&mut self, now: Duration) {
        let passed = now.saturating_sub(self.at);
        self.at += passed;
        self.progress += match self.slots {
            Some(slots) if self.running > slots.get() => passed * slots.get() / self.running,
            _ => passed,
        };
    }
}
