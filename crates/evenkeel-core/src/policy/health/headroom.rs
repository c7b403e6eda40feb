//! The room that low calls leave under a limit that was learned.
//!
//! A learned limit is for one class, and keeps growing until it is refused again, so a fifth of it would soon be no
//! room at all. So the calls that were running at the last refusal are also taken for a limit, for a while.

use std::time::Duration;

use tokio::time::Instant;

use super::Health;
use super::limit::eased;
use crate::policy::class::Class;
use crate::policy::priority::{Headroom, Priority};

/// After this long with no refusal, low calls look for a higher limit.
const TRUSTED_FOR: Duration = Duration::from_secs(60);

#[derive(Debug, Default)]
pub(crate) struct LearnedHeadroom {
    pub(crate) headroom: Headroom,
    /// The calls of all classes that were running at the last refusal, and when that was.
    last_refusal: Option<(u32, Instant)>,
}

impl LearnedHeadroom {
    /// Notes a refusal that `health` has just taken in.
    pub(crate) fn note_refusal(&mut self, health: &Health, class: Class, now: Instant) {
        if health.find(class).is_some_and(|own| own.limit.exists()) {
            // A refusal with nothing running says nothing of how many calls fit.
            self.last_refusal = (health.busy > 0).then_some((health.busy, now));
        }
    }

    #[inline]
    pub(crate) fn admits(&self, health: &Health, class: Class, priority: Priority, now: Instant) -> bool {
        // With no headroom to keep, the health model decides alone.
        if self.headroom.spare(priority, now) == 0.0 {
            return true;
        }
        let fits = |taken: u32, limit: u32| taken < self.headroom.slots(limit, priority, now);
        let fits_class = health.find(class).is_none_or(|own| {
            own.limit.calls(now).is_none_or(|limit| fits(own.running + own.promised, limit))
        });
        let limit = self.last_refusal.map(|(calls, at)| eased(calls as f32, at + TRUSTED_FOR, now) as u32);
        fits_class && limit.is_none_or(|limit| fits(health.busy, limit))
    }
}
