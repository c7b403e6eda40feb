//! How a deployment's calls claim permits and rates from the fleet.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::Instant;

use super::pool::Waiting;
use super::protocol::{ClaimRequest, SharedLimits, to_ms};
use super::{ClaimStatus, Fleet};
use crate::policy::quota::{Cost, Unit};

const UNITS: [Unit; 2] = [Unit::Requests, Unit::Tokens];

/// One deployment's handle on the limits that the fleet shares.
#[derive(Debug)]
pub(crate) struct FleetLimiter {
    pub(crate) fleet: Fleet,
    terms: SharedLimits,
}

impl Fleet {
    /// `per_minute` is the requests and the tokens.
    pub(crate) fn limiter(
        &self,
        name: &str,
        concurrency: Option<u32>,
        per_minute: [Option<u64>; 2],
        burst: Duration,
    ) -> Arc<FleetLimiter> {
        let terms = SharedLimits {
            line: name.to_owned(),
            concurrency: concurrency.unwrap_or(0),
            per_minute: per_minute.map(|limit| limit.unwrap_or(0)),
            burst_ms: to_ms(burst),
        };
        self.start();
        Arc::new(FleetLimiter { fleet: self.clone(), terms })
    }
}

impl FleetLimiter {
    pub(crate) fn limits_traffic(&self) -> bool {
        self.terms.concurrency > 0 || self.terms.per_minute != [0, 0]
    }

    /// How many of this member's calls have been told to wait.
    pub(crate) fn queued(&self) -> u32 {
        self.fleet.member.local.lock().pools.get(&self.terms.line).map_or(0, |pool| pool.queued)
    }

    /// Each rate's unit, what the fleet had left of it when last heard, and its size.
    pub(crate) fn levels(&self, now: Instant) -> impl Iterator<Item = (Unit, f64, f64)> {
        let levels = self.fleet.member.local.lock().pool(&self.terms, now).levels(now);
        UNITS.into_iter().zip(levels).filter_map(|(unit, level)| level.map(|(left, size)| (unit, left, size)))
    }

    /// Asks for a permit and the rates together.
    pub(crate) fn claim(
        self: &Arc<Self>,
        cost: Cost,
        gives_up_at: Instant,
        now: Instant,
    ) -> (Claim, watch::Receiver<ClaimStatus>) {
        let (status, statuses) = watch::channel(ClaimStatus::Asked);
        let mut local = self.fleet.member.local.lock();
        let id = local.next_number();
        let want = ClaimRequest { id, terms: self.terms.clone(), cost: UNITS.map(|unit| cost.of(unit)) };
        local.ask(Waiting { want, gives_up_at, status }, now);
        (Claim { limiter: self.clone(), id, used: None }, statuses)
    }
}

/// A place in the fleet's queue, and later what was granted. Dropping it releases everything that was not used.
#[derive(Debug)]
pub(crate) struct Claim {
    limiter: Arc<FleetLimiter>,
    id: u64,
    /// The tokens, once a call that was sent has ended.
    pub(crate) used: Option<u64>,
}

impl Drop for Claim {
    fn drop(&mut self) {
        let FleetLimiter { fleet, terms, .. } = &*self.limiter;
        fleet.member.local.lock().release(&terms.line, self.id, self.used, Instant::now());
    }
}
