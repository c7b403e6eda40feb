//! A token bucket.

use tokio::time::Instant;

/// An allowance that refills steadily. It may be overdrawn, which makes later calls wait longer.
#[derive(Clone, Copy, Debug)]
pub struct Bucket {
    pub capacity: f64,
    pub(super) per_second: f64,
    pub level: f64,
    pub(super) stamp: Instant,
    /// Set for a fixed window: nothing comes back before this time, and then everything does.
    pub(super) refills_at: Option<Instant>,
}

impl Bucket {
    pub fn full(capacity: f64, per_second: f64, now: Instant) -> Self {
        Self { capacity, per_second, level: capacity, stamp: now, refills_at: None }
    }

    pub fn advance(&mut self, now: Instant) {
        let refill = match self.refills_at {
            Some(at) if now < at => 0.0,
            Some(_) => f64::INFINITY,
            None => (now - self.stamp).as_secs_f64() * self.per_second,
        };
        self.refills_at = self.refills_at.filter(|&at| now < at);
        self.stamp = self.stamp.max(now);
        self.give(refill);
    }

    /// Adds to the level, or takes from it if `amount` is negative.
    pub fn give(&mut self, amount: f64) {
        self.level = (self.level + amount).min(self.capacity);
    }

    /// Seconds until `amount` will have been available in all.
    pub fn seconds_until(&self, amount: f64) -> f64 {
        // Sums of floats drift, and a shortfall that small must not cost a wait.
        if amount <= self.level + 1e-6 {
            return 0.0;
        }
        match self.refills_at {
            None => (amount - self.level) / self.per_second,
            Some(at) => {
                let later_windows = ((amount - self.level.max(0.0)) / self.capacity).ceil() - 1.0;
                (at - self.stamp).as_secs_f64() + later_windows.max(0.0) * self.capacity / self.per_second
            }
        }
    }
}
