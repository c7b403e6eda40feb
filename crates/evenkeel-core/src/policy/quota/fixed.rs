//! Changes to a quota that the operator has set.

use tokio::time::Instant;

use super::{Quota, Unit};

impl Quota {
    /// Takes the limits of `new`. What has been used or reserved under the old ones stays so.
    pub(crate) fn replace_limits(&mut self, mut new: Self, now: Instant) {
        for old in self.meters_at(now) {
            let used = old.bucket.capacity - old.bucket.level;
            for meter in new.meters.iter_mut().filter(|meter| meter.unit == old.unit) {
                // A smaller allowance is at worst empty, and not in debt for what was allowed before.
                meter.bucket.level = (meter.bucket.capacity - used).max(old.bucket.level.min(0.0));
            }
        }
        self.meters = new.meters;
    }

    pub(crate) fn reserved_calls(&self) -> u32 {
        self.reserved.of(Unit::Requests).abs().round() as u32
    }
}
