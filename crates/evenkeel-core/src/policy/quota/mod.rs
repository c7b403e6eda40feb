//! Allowances of requests and tokens, either set by the operator or learned from the provider's headers.
//!
//! A call is *reserved* when its turn comes, *sent* when it leaves, and *settled* when its usage is known.

mod bucket;
mod fixed;
mod learned;

use std::ops::{AddAssign, SubAssign};
use std::time::Duration;

use tokio::time::Instant;

use crate::time::seconds;
pub use bucket::Bucket;
use learned::Learned;
pub(crate) use learned::Reading;

/// What a limit counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unit {
    Requests,
    Tokens,
    InputTokens,
    OutputTokens,
}

/// An amount of each [`Unit`].
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Cost([f64; 4]);

impl Cost {
    /// One request. `held` is the output that counts before it is generated, and `likely` a guess at all of it.
    #[inline]
    pub(crate) fn request(input: u64, held: u64, likely: u64) -> Self {
        // Far above any model's limit, and small enough that running sums stay exact.
        let [input, held, likely] = [input, held, likely].map(|tokens| tokens.min(u32::MAX.into()) as f64);
        Self([1.0, input + held, input, likely])
    }

    pub fn of(self, unit: Unit) -> f64 {
        self.0[unit as usize]
    }
}

impl AddAssign for Cost {
    fn add_assign(&mut self, other: Self) {
        self.0.iter_mut().zip(other.0).for_each(|(amount, more)| *amount += more);
    }
}

impl SubAssign for Cost {
    fn sub_assign(&mut self, other: Self) {
        self.0.iter_mut().zip(other.0).for_each(|(amount, less)| *amount -= less);
    }
}

/// A call's position in the order of sending, so that older and newer replies can be told apart.
#[derive(Clone, Copy, Debug)]
pub struct Mark {
    /// All that had been sent, this call included.
    sent: Cost,
    at: Instant,
}

#[derive(Debug)]
struct Meter {
    unit: Unit,
    bucket: Bucket,
    learned: Option<Learned>,
}

impl Meter {
    /// What the provider is expected to count for `cost`.
    fn charge(&self, cost: Cost) -> f64 {
        self.learned.as_ref().map_or(cost.of(self.unit), |learned| learned.charge(self.unit, cost))
    }

    fn seconds_until_room(&self, ahead: Cost, cost: Cost, spare: f64) -> f64 {
        let need = match &self.learned {
            Some(learned) => learned.need(self.unit, cost, &self.bucket),
            None => cost.of(self.unit),
        };
        // A call larger than the whole allowance goes once that is full.
        self.bucket.seconds_until(
            self.charge(ahead) + (need + spare * self.bucket.capacity).min(self.bucket.capacity),
        )
    }
}

/// Every limit on one account or deployment.
#[derive(Debug, Default)]
pub(crate) struct Quota {
    meters: Vec<Meter>,
    reserved: Cost,
    sent: Cost,
}

impl Quota {
    /// Limits for each minute, with `burst` of allowance saved up.
    pub(crate) fn fixed(
        limits: impl IntoIterator<Item = (Unit, u64)>,
        burst: Duration,
        now: Instant,
    ) -> Self {
        let meter = |(unit, per_minute): (Unit, u64)| {
            let per_second = per_minute as f64 / 60.0;
            Meter {
                unit,
                bucket: Bucket::full(per_second * burst.as_secs_f64(), per_second, now),
                learned: None,
            }
        };
        Self { meters: limits.into_iter().map(meter).collect(), ..Self::default() }
    }

    /// How long until `cost` fits, behind all that is reserved and `queued`, and leaves a `spare` share of each
    /// allowance.
    pub(crate) fn wait(&mut self, mut queued: Cost, cost: Cost, spare: f64, now: Instant) -> Duration {
        if self.meters.is_empty() {
            return Duration::ZERO;
        }
        queued += self.reserved;
        seconds(
            self.meters_at(now)
                .map(|meter| meter.seconds_until_room(queued, cost, spare))
                .fold(0.0, f64::max),
        )
    }

    /// Whether it is learned, and has room for another request, so that any wait is for tokens.
    pub(crate) fn lacks_only_tokens(&self) -> bool {
        let has_room = |meter: &Meter| {
            meter.unit != Unit::Requests
                || meter.seconds_until_room(self.reserved, Cost::request(0, 0, 0), 0.0) <= 0.0
        };
        self.is_learned() && self.meters.iter().all(has_room)
    }

    pub(crate) fn is_learned(&self) -> bool {
        self.meters.iter().any(|meter| meter.learned.is_some())
    }

    pub(crate) fn reserve(&mut self, cost: Cost) {
        self.reserved += cost;
    }

    /// Gives back a reservation that was never sent.
    pub(crate) fn refund(&mut self, cost: Cost) {
        self.reserved -= cost;
    }

    /// Spends a reservation. Charging only now keeps calls that queued elsewhere from leaving in a bunch.
    #[inline]
    pub(crate) fn send(&mut self, cost: Cost, now: Instant) -> Mark {
        self.reserved -= cost;
        self.sent += cost;
        for meter in self.meters_at(now) {
            let charge = meter.charge(cost);
            meter.bucket.give(-charge);
            if let Some(learned) = &mut meter.learned {
                learned.own_spending.advance(now);
                learned.own_spending.give(-charge);
            }
        }
        Mark { sent: self.sent, at: now }
    }

    /// Replaces a call's estimate with the tokens that it really used.
    pub(crate) fn settle(&mut self, estimate: Cost, tokens: u64, now: Instant) {
        for meter in self.meters_at(now).filter(|meter| meter.unit == Unit::Tokens) {
            meter.bucket.give(estimate.of(Unit::Tokens) - tokens as f64);
        }
    }

    /// Records what the reply to the call at `mark` said about one limit.
    pub(crate) fn observe(&mut self, reading: Reading, mark: Mark, now: Instant) {
        let index = self.meters.iter().position(|meter| meter.unit == reading.unit).unwrap_or_else(|| {
            let bucket = Bucket::full(1.0, 1.0, now);
            self.meters.push(Meter { unit: reading.unit, bucket, learned: Some(Learned::new(now)) });
            self.meters.len() - 1
        });
        if let Meter { bucket, learned: Some(learned), .. } = &mut self.meters[index] {
            learned.observe(bucket, reading, mark, self.sent, now);
        }
    }

    /// Each limit's unit, what is left of it and its size.
    pub(crate) fn levels(&mut self, now: Instant) -> impl Iterator<Item = (Unit, f64, f64)> {
        self.meters_at(now).map(|meter| (meter.unit, meter.bucket.level.max(0.0), meter.bucket.capacity))
    }

    fn meters_at(&mut self, now: Instant) -> impl Iterator<Item = &mut Meter> {
        self.meters.retain_mut(|meter| {
            meter.bucket.advance(now);
            !meter.learned.as_ref().is_some_and(|learned| learned.is_stale(now))
        });
        self.meters.iter_mut()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    const SECOND: Duration = Duration::from_secs(1);

    fn tokens(count: u64) -> Cost {
        Cost::request(count, 0, 0)
    }

    fn spend(quota: &mut Quota, cost: Cost, now: Instant) {
        quota.reserve(cost);
        quota.send(cost, now);
    }

    #[test]
    fn a_call_larger_than_the_allowance_goes_once_it_is_full_and_is_paid_for_after() {
        let now = Instant::now();
        let mut quota = Quota::fixed([(Unit::Tokens, 6000)], SECOND, now);
        assert_eq!(quota.wait(Cost::default(), tokens(500), 0.0, now), Duration::ZERO);
        spend(&mut quota, tokens(500), now);
        assert_eq!(quota.wait(Cost::default(), tokens(100), 0.0, now), 5 * SECOND);
    }

    #[test]
    fn refunds_and_settlement_give_the_difference_back() {
        let now = Instant::now();
        let mut quota = Quota::fixed([(Unit::Tokens, 6000)], 10 * SECOND, now);
        quota.reserve(tokens(1000));
        assert_eq!(quota.wait(Cost::default(), tokens(300), 0.0, now), 3 * SECOND);
        quota.refund(tokens(1000));
        spend(&mut quota, tokens(1000), now);
        quota.settle(tokens(1000), 800, now);
        assert_eq!(quota.wait(Cost::default(), tokens(300), 0.0, now), SECOND);
    }

    proptest! {
        #![proptest_config(evenkeel_testkit::seeded())]

        #[test]
        fn callers_who_wait_as_told_never_outrun_the_rate(
            per_minute in 6000..600_000u64,
            burst in 1..60u32,
            sizes in prop::collection::vec(1..100u64, 1..300),
        ) {
            let start = Instant::now();
            let mut quota = Quota::fixed([(Unit::Tokens, per_minute)], burst * SECOND, start);
            let (mut now, mut total) = (start, 0);
            for size in sizes {
                now += quota.wait(Cost::default(), tokens(size), 0.0, now);
                spend(&mut quota, tokens(size), now);
                total += size;
                let allowed = (now - start + burst * SECOND).as_secs_f64() * per_minute as f64 / 60.0;
                prop_assert!(total as f64 <= allowed + 0.01);
            }
        }
    }
}
