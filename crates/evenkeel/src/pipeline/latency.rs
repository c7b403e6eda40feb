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

    /// Two threads may lose each other's sample, which a mean can spare.
    pub(super) fn note(&self, took: Duration) {
        let sample = u32::try_from(took.as_millis()).unwrap_or(u32::MAX).max(1);
        let mean = match self.0.load(Relaxed) {
            0 => sample,
            mean => ((u64::from(mean) * 7 + u64::from(sample)) / 8) as u32,
        };
        self.0.store(mean, Relaxed);
    }

    /// The least time that it is worth sending a call with. It is above the mean, so that the calls which are cut
    /// for want of time raise it.
    pub(super) fn needed(&self) -> Duration {
        Duration::from_millis(u64::from(self.0.load(Relaxed)) * 5 / 4)
    }
}
