//! Works out a provider's limit from its rate-limit headers.
//!
//! A header is out of date by the time it arrives, and our token counts are estimates. So each reply resets the
//! level, less what has been sent since. Where two readings are possible, the lower one is used: a low guess only
//! leaves some allowance unused, which the next reply shows, while a high guess causes refusals.

use std::time::Duration;

use tokio::time::Instant;

use super::bucket::Bucket;
use super::{Cost, Mark, Unit};
use crate::policy::LONGEST_PAUSE;
use crate::time::after;

/// Seconds of refill left unspent, to absorb rounding and calls that overtake each other.
const HEADROOM: f64 = 0.5;
/// Seconds by which a reset time may be off, since several providers round it.
const ROUNDING: f64 = 2.0;
/// The tokens assumed for a call of unknown size.
const LEAST_TOKENS: f64 = 32.0;
const MOST_MARKUP: f64 = 64.0;
/// Replies further apart than this say too little about what was spent between them.
const DENSE: Duration = Duration::from_secs(5);

/// What one reply says about one limit.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Reading {
    pub(crate) unit: Unit,
    pub(crate) limit: Option<f64>,
    pub(crate) remaining: f64,
    /// The time until the allowance is full again.
    pub(crate) reset: Option<Duration>,
    /// The period that the limit is for, where the header's name says so.
    pub(crate) period: Option<Duration>,
}

#[derive(Debug)]
pub(super) struct Learned {
    /// The newest call that has been answered, and the `remaining` in its reply.
    newest: Option<(Mark, f64)>,
    /// Decaying sums of what the provider counted and what we had estimated. Their ratio covers both our own
    /// error and whoever else spends the account.
    counted: f64,
    estimated: f64,
    /// The level if only our calls drew on it.
    pub(super) own_spending: Bucket,
    /// An earlier reading, to tell a fixed window from a steady refill.
    anchor: Option<Anchor>,
    is_window: bool,
}

#[derive(Clone, Copy, Debug)]
struct Anchor {
    at: Instant,
    full_at: Instant,
    remaining: f64,
    per_second: f64,
    fits_a_minute: bool,
}

impl Learned {
    pub(super) fn new(now: Instant) -> Self {
        let own_spending = Bucket::full(1.0, 1.0, now);
        Self { newest: None, counted: 0.0, estimated: 0.0, own_spending, anchor: None, is_window: false }
    }

    pub(super) fn is_stale(&self, now: Instant) -> bool {
        self.newest.is_some_and(|(mark, _)| now - mark.at > LONGEST_PAUSE)
    }

    pub(super) fn charge(&self, unit: Unit, cost: Cost) -> f64 {
        let markup = if self.estimated > 0.0 { self.counted / self.estimated } else { 1.0 };
        estimate(unit, cost) * markup.clamp(1.0, MOST_MARKUP)
    }

    /// The level at which `cost` may go. The markup is a guess, so it may add only a few seconds.
    pub(super) fn need(&self, unit: Unit, cost: Cost, bucket: &Bucket) -> f64 {
        let most = estimate(unit, cost) + DENSE.as_secs_f64() * bucket.per_second;
        let headroom = if self.is_window { 0.0 } else { HEADROOM * bucket.per_second };
        self.charge(unit, cost).min(most) + headroom
    }

    pub(super) fn observe(
        &mut self,
        bucket: &mut Bucket,
        reading: Reading,
        mark: Mark,
        sent: Cost,
        now: Instant,
    ) {
        let Reading { unit, remaining, .. } = reading;
        let since = |earlier: Mark, mut later: Cost| {
            later -= earlier.sent;
            later
        };
        bucket.advance(now);

        if let Some((newest, _)) = self.newest
            && mark.sent.of(Unit::Requests) < newest.sent.of(Unit::Requests)
        {
            // An older reply can only lower the level: the provider may have seen this call after the newer one.
            let refill = (now - mark.at).as_secs_f64() * bucket.per_second;
            bucket.level = bucket.level.min(remaining + refill - self.charge(unit, since(newest, sent)));
            return;
        }

        self.learn_shape(bucket, reading, mark, now);
        if let Some((previous, was_remaining)) = self.newest.replace((mark, remaining))
            && mark.at - previous.at <= DENSE
        {
            let refill =
                if self.is_window { 0.0 } else { (mark.at - previous.at).as_secs_f64() * bucket.per_second };
            let counted = (was_remaining + refill).min(bucket.capacity) - remaining;
            self.counted = (self.counted * 0.9 + counted).max(0.0);
            self.estimated = self.estimated * 0.9 + estimate(unit, since(previous, mark.sent));
        }

        let in_flight = self.charge(unit, since(mark, sent));
        let refill = if self.is_window { 0.0 } else { (now - mark.at).as_secs_f64() * bucket.per_second };
        // Refill that came while the bucket was full was lost, so a recent burst of ours counts in full.
        let recent_burst = in_flight.min(bucket.capacity - self.own_spending.level);
        bucket.level = (remaining - (in_flight - refill).max(0.0)).min(bucket.capacity - recent_burst);
    }

    /// Sets the bucket's size, its rate, and whether it refills steadily or all at once.
    fn learn_shape(&mut self, bucket: &mut Bucket, reading: Reading, mark: Mark, now: Instant) {
        let capacity = reading.limit.unwrap_or(bucket.capacity).max(reading.remaining);
        let spent = capacity - reading.remaining;
        let usual = capacity / reading.period.map_or(60.0, |period| period.as_secs_f64());
        let reset =
            reading.reset.map(|reset| reset.as_secs_f64()).filter(|&reset| reset > 0.0 && spent > 0.0);
        let fits_a_minute =
            reset.is_none_or(|reset| (spent / usual - reset).abs() <= ROUNDING + 0.05 * reset);
        let steady = reset.filter(|_| !fits_a_minute).map_or(usual, |reset| spent / reset);

        let full_at = reading.reset.map(|reset| after(now, reset));
        if let Some(full_at) = full_at {
            self.learn_window(Anchor {
                at: now,
                full_at,
                remaining: reading.remaining,
                per_second: steady,
                fits_a_minute,
            });
        }
        bucket.refills_at = full_at.filter(|_| self.is_window);
        bucket.per_second = if self.is_window { usual } else { steady };
        if reading.limit.is_none() {
            // The size is only the most that was ever left, so keep trying a call a second.
            let typical_call = estimate(reading.unit, mark.sent) / mark.sent.of(Unit::Requests);
            bucket.per_second = bucket.per_second.max(typical_call);
        }
        bucket.capacity = capacity;

        self.own_spending.advance(now);
        let debt = self.own_spending.capacity - self.own_spending.level;
        self.own_spending =
            Bucket { level: capacity - debt, ..Bucket::full(capacity, bucket.per_second, now) };
    }

    /// Under a steady refill, spending pushes the reset time back. In a fixed window it stands still.
    fn learn_window(&mut self, reading: Anchor) {
        let Some(anchor) =
            self.anchor.filter(|anchor| (anchor.full_at - reading.at).as_secs_f64() > ROUNDING)
        else {
            self.anchor = Some(reading);
            return;
        };
        if (reading.full_at - anchor.full_at).as_secs_f64() > ROUNDING {
            self.is_window = false;
            self.anchor = Some(reading);
            return;
        }
        let expected = anchor.remaining + (reading.at - anchor.at).as_secs_f64() * anchor.per_second;
        let shortfall = expected - reading.remaining - 1.0;
        self.is_window |= shortfall > 2.0 * ROUNDING * anchor.per_second
            && !(anchor.fits_a_minute && reading.fits_a_minute);
    }
}

fn estimate(unit: Unit, cost: Cost) -> f64 {
    match unit {
        Unit::Requests => cost.of(unit),
        _ => cost.of(unit).max(LEAST_TOKENS * cost.of(Unit::Requests)),
    }
}
