//! A provider's own rate limits: allowances that refill evenly over a minute.

use std::num::NonZeroU64;
use std::time::Duration;

use crate::scenario::Quota;

#[derive(Clone, Copy)]
pub struct Bucket {
    pub limit: f64,
    pub level: f64,
}

impl Bucket {
    /// How long until the bucket holds `amount`, in whole milliseconds.
    pub fn time_until(&self, amount: f64) -> Duration {
        Duration::from_millis(((amount - self.level) * 60_000.0 / self.limit).ceil() as u64)
    }
}

#[derive(Clone, Copy)]
pub struct Meter {
    pub requests: Option<Bucket>,
    pub tokens: Option<Bucket>,
    /// The time of this reading, from the start of the scenario.
    pub at: Duration,
}

pub enum Refusal {
    Wait(Duration),
    /// The call is larger than a whole minute's allowance.
    TooLarge,
}

impl Meter {
    pub fn new(quota: &Quota) -> Self {
        let bucket = |limit: NonZeroU64| {
            let limit = limit.get() as f64;
            Bucket { limit, level: limit * (1.0 - quota.spent_at_start.0) }
        };
        let (requests, tokens) = (quota.requests_per_minute.map(bucket), quota.tokens_per_minute.map(bucket));
        Self { requests, tokens, at: Duration::ZERO }
    }

    pub fn refill(&mut self, now: Duration) {
        let minutes = now.saturating_sub(self.at).as_secs_f64() / 60.0;
        self.at = self.at.max(now);
        for bucket in [&mut self.requests, &mut self.tokens].into_iter().flatten() {
            bucket.level = bucket.limit.min(bucket.level + bucket.limit * minutes);
        }
    }

    /// The reading as headers give it, if they claim `factor` times the true allowance.
    pub fn stated(self, factor: f64) -> Self {
        let state = |bucket: Option<Bucket>| {
            let Bucket { limit, level } = bucket.filter(|_| factor > 0.0)?;
            Some(Bucket { limit: (limit * factor).max(1.0), level: level * factor })
        };
        Self { requests: state(self.requests), tokens: state(self.tokens), at: self.at }
    }

    /// Takes one request and `tokens`, or nothing.
    pub fn charge(&mut self, tokens: u32) -> Result<(), Refusal> {
        let mut charges = [(&mut self.requests, 1.0), (&mut self.tokens, f64::from(tokens))]
            .map(|(bucket, cost)| bucket.as_mut().map(|bucket| (bucket, cost)));
        if charges.iter().flatten().any(|(bucket, cost)| *cost > bucket.limit) {
            return Err(Refusal::TooLarge);
        }
        let wait = charges.iter().flatten().map(|(bucket, cost)| bucket.time_until(*cost)).max();
        if let Some(wait) = wait.filter(|wait| !wait.is_zero()) {
            return Err(Refusal::Wait(wait));
        }
        charges.iter_mut().flatten().for_each(|(bucket, cost)| bucket.level -= *cost);
        Ok(())
    }
}
