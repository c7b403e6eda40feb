//! What is normal for one measurement, such as the wait for an answer, in a fixed amount of memory.

use std::time::Duration;

use crate::time::seconds;

/// Nothing is late sooner than this, however quick the deployment is.
pub(crate) const SHORTEST_LATE: Duration = Duration::from_secs(2);
/// Fewer samples than this say too little about the slowest.
const FEWEST_SAMPLES: u32 = 5;
/// The slowest is kept for each block, so that the last 200 to 225 take nine numbers.
const BLOCKS: usize = 9;
const BLOCK_SIZE: u32 = 25;
/// The mean and the spread follow about this many samples.
const MEMORY: u32 = 32;
/// Differences below this many seconds are noise.
const SHORTEST: f32 = 0.05;

/// Recent waits. They are taken to be log-normal, as the lengths of answers roughly are.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Times {
    slowest: [f32; BLOCKS],
    count: u32,
    log_mean: f32,
    log_variance: f32,
    /// The slowest of the last few.
    lately: f32,
    last: f32,
}

impl Times {
    #[inline]
    pub(super) fn note(&mut self, took: Duration) {
        let took = took.as_secs_f32().max(SHORTEST);
        let block = &mut self.slowest[(self.count / BLOCK_SIZE) as usize % BLOCKS];
        *block = if self.count.is_multiple_of(BLOCK_SIZE) { took } else { block.max(took) };
        // It wraps by whole laps, and never back to looking new.
        let lap = BLOCKS as u32 * BLOCK_SIZE;
        self.count = if self.count + 1 == 2 * lap { lap } else { self.count + 1 };

        let weight = 1.0 / self.count.min(MEMORY) as f32;
        let deviation = took.ln() - self.log_mean;
        self.log_mean += weight * deviation;
        // The constant keeps equal samples from driving it into subnormal numbers, which are slow.
        self.log_variance = (1.0 - weight) * (self.log_variance + weight * deviation * deviation) + 1e-9;
        self.lately = took.max(self.lately * 0.8);
        self.last = took;
    }

    pub(super) fn is_known(&self) -> bool {
        self.count >= FEWEST_SAMPLES
    }

    pub(super) fn slowest(&self) -> Duration {
        seconds(self.slowest.into_iter().fold(0.0, f32::max).into())
    }

    pub(super) fn lately(&self) -> Duration {
        seconds(self.lately.into())
    }

    /// The usual wait, which one quick answer brings down. `None` before the first sample.
    pub(super) fn typical(&self) -> Option<Duration> {
        (self.count > 0).then(|| seconds(self.log_mean.exp().min(2.0 * self.last).into()))
    }

    /// The wait that is `spreads` standard deviations above the usual.
    pub(super) fn above_usual(&self, spreads: f32) -> Duration {
        seconds((self.log_mean + spreads * self.log_variance.sqrt()).exp().into())
    }

    /// The wait that so many calls in a row would outlast only about once in 500 times. `None` with no samples.
    pub(super) fn late(&self, in_a_row: u32) -> Option<Duration> {
        let count = self.count.min(MEMORY) as f32;
        let late = if self.is_known() {
            // Few samples understate the spread.
            let alone = (2 * self.slowest()).max(self.above_usual(2.7 + 12.0 / count));
            match in_a_row {
                0 | 1 => alone,
                _ => alone.min(2 * self.lately().max(self.above_usual(3.4 / in_a_row as f32))),
            }
        } else if self.count > 0 {
            self.slowest().mul_f32(4.0 + 12.0 / count)
        } else {
            return None;
        };
        Some(late.max(SHORTEST_LATE))
    }
}
