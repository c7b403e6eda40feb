//! A histogram of durations, for the Prometheus metrics.

use std::time::Duration;

/// In seconds, from a cache hit to a long reasoning call.
const BOUNDS: [f64; 16] =
    [0.01, 0.05, 0.1, 0.25, 0.5, 1.0, 2.0, 4.0, 8.0, 15.0, 30.0, 60.0, 120.0, 300.0, 600.0, f64::INFINITY];

/// Uses plain counters, because the one lock around `Stats` already protects them.
#[derive(Clone, Default)]
pub(super) struct Histogram {
    pub(super) sum: f64,
    counts: [u64; BOUNDS.len()],
}

impl Histogram {
    pub(super) fn add(&mut self, time: Duration) {
        let seconds = time.as_secs_f64();
        self.sum += seconds;
        self.counts[BOUNDS.partition_point(|&bound| bound < seconds)] += 1;
    }

    pub(super) fn count(&self) -> u64 {
        self.counts.iter().sum()
    }

    /// Each upper bound, with the count that is above the bound before it.
    pub(super) fn buckets(&self) -> Vec<(f64, u64)> {
        BOUNDS.into_iter().zip(self.counts).collect()
    }
}
