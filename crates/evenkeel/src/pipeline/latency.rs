//! Estimates how long an answer takes, so that a queued call is not sent too late to finish.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Duration;

/// A running mean of the time to an answer, or to a stream's first token, in milliseconds. Zero is unknown.
#[derive(Debug, Default)]
pub(super) struct Latency(AtomicU32);

impl Latency {
    #[inline]
    pub(super) fn is_known(&self) -> bool {
        self.0.load(Relaxed) > 0
    }

    /// Two threads may overwrite each other's sample, which hardly changes a mean.
    pub(super) fn note(&self, took: Duration) {
        let sample = u32::try_from(took.as_millis()).unwrap_or(u32::MAX).max(1);
        let mean = match self.0.load(Relaxed) {
            0 => sample,
            mean => ((u64::from(mean) * 7 + u64::from(sample)) / 8) as u32,
        };
        self.0.store(mean, Relaxed);
    }

    /// The least time that a call needs to be worth sending. It is above the mean, so that calls which run out of
    /// time raise the mean.
    pub(super) fn needed(&self) -> Duration {
        Duration::from_millis(u64::from(self.0.load(Relaxed)) * 5 / 4)
    }
}
