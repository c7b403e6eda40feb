//! Background work yields: it queues behind every other call, and leaves them a fifth of each limit.

use std::time::Duration;

use tokio::time::Instant;

/// Low calls leave room for this long after any other call.
pub const HEADROOM_LASTS: Duration = Duration::from_secs(300);
/// The end of that time moves in such steps, so that a fleet need not be told of every call.
const STEP: Duration = Duration::from_secs(10);
/// They leave one part in this many.
const PARTS: u32 = 5;

/// Where a call stands in every queue. The earlier variant goes first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Priority {
    /// Someone may be waiting for it.
    #[default]
    Normal,
    /// It waits behind all other calls, and leaves them a fifth of each limit while there are any.
    Low,
}

/// The part of one limit that low calls leave free.
#[derive(Clone, Copy, Debug, Default)]
pub struct Headroom {
    until: Option<Instant>,
    /// A call before this need not move it.
    moves_after: Option<Instant>,
}

impl Headroom {
    /// Notes a call. If that has moved the end of the headroom, it returns the new end.
    #[inline]
    pub fn note(&mut self, priority: Priority, now: Instant) -> Option<Instant> {
        if priority == Priority::Low || self.moves_after >= Some(now) {
            return None;
        }
        self.moves_after = Some(now + STEP);
        self.extend(Some(now + STEP + HEADROOM_LASTS));
        self.until
    }

    /// Notes the calls that another process has seen.
    pub(crate) fn extend(&mut self, until: Option<Instant>) {
        self.until = self.until.max(until);
    }

    #[inline]
    fn binds(&self, priority: Priority, now: Instant) -> bool {
        priority == Priority::Low && self.until > Some(now)
    }

    /// A call of `priority` starts only while fewer than this many of the `limit` are running.
    #[inline]
    pub fn slots(&self, limit: u32, priority: Priority, now: Instant) -> u32 {
        if self.binds(priority, now) { (limit - limit.div_ceil(PARTS)).max(1) } else { limit }
    }

    /// The share of a rate's allowance that a call of `priority` must leave.
    #[inline]
    pub fn spare(&self, priority: Priority, now: Instant) -> f64 {
        if self.binds(priority, now) { 1.0 / f64::from(PARTS) } else { 0.0 }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn low_calls_leave_a_fifth_for_five_minutes_and_always_have_a_slot() {
        let (mut headroom, now) = (Headroom::default(), Instant::now());
        let slots = |headroom: Headroom, at| {
            [1, 2, 5, 7, 10, 100].map(|limit| headroom.slots(limit, Priority::Low, at))
        };
        headroom.note(Priority::Low, now);
        assert_eq!(slots(headroom, now), [1, 2, 5, 7, 10, 100]);
        headroom.note(Priority::Normal, now);
        assert_eq!(slots(headroom, now + HEADROOM_LASTS), [1, 1, 4, 5, 8, 80]);
        assert_eq!(headroom.slots(10, Priority::Normal, now), 10);
        assert_eq!(slots(headroom, now + HEADROOM_LASTS + STEP), [1, 2, 5, 7, 10, 100]);
    }
}
