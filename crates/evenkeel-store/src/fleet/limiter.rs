//! How a deployment's calls claim permits and rates from the fleet.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::Instant;

use super::Fleet;
use super::pool::Waiting;
use super::protocol::{ClaimRequest, SharedLimits, to_ms};
use evenkeel_core::Priority;
use evenkeel_core::fleet::{Ask, Claim, ClaimStatus, FleetLimiter};
use evenkeel_core::policy::quota::Unit;

const UNITS: [Unit; 2] = [Unit::Requests, Unit::Tokens];

#[derive(Debug)]
pub(super) struct Limiter {
    fleet: Fleet,
    terms: SharedLimits,
}

impl Limiter {
    pub(super) fn new(
        fleet: &Fleet,
        name: &str,
        concurrency: Option<u32>,
        per_minute: [Option<u64>; 2],
        burst: Duration,
    ) -> Self {
        let terms = SharedLimits {
            line: name.to_owned(),
            concurrency: concurrency.unwrap_or(0),
            per_minute: per_minute.map(|limit| limit.unwrap_or(0)),
            burst_ms: to_ms(burst),
        };
        fleet.start();
        Self { fleet: fleet.clone(), terms }
    }
}

impl FleetLimiter for Limiter {
    fn limits_traffic(&self) -> bool {
        self.terms.concurrency > 0 || self.terms.per_minute != [0, 0]
    }

    fn queued(&self, down_to: Priority) -> u32 {
        self.fleet
            .member
            .local
            .lock()
            .pools
            .get(&self.terms.line)
            .map_or(0, |pool| pool.queue.len_down_to(down_to))
    }

    fn levels(&self, now: Instant) -> Vec<(Unit, f64, f64)> {
        let levels = self.fleet.member.local.lock().pool(&self.terms, now).levels(now);
        UNITS
            .into_iter()
            .zip(levels)
            .filter_map(|(unit, level)| level.map(|(left, size)| (unit, left, size)))
            .collect()
    }

    fn claim(self: Arc<Self>, ask: Ask, now: Instant) -> (Box<dyn Claim>, watch::Receiver<ClaimStatus>) {
        let (status, statuses) = watch::channel(ClaimStatus::Asked);
        let mut local = self.fleet.member.local.lock();
        let id = local.next_number();
        let want = ClaimRequest { id, terms: self.terms.clone(), cost: UNITS.map(|unit| ask.cost.of(unit)) };
        local.ask(Waiting { want, ask, status, place: None }, now);
        drop(local);
        (Box::new(Place { limiter: self, id, used: None }), statuses)
    }
}

#[derive(Debug)]
struct Place {
    limiter: Arc<Limiter>,
    id: u64,
    /// The tokens, once a call that was sent has ended.
    used: Option<u64>,
}

impl Claim for Place {
    fn settle(&mut self, tokens: u64) {
        self.used = Some(tokens);
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        let Limiter { fleet, terms, .. } = &*self.limiter;
        fleet.member.local.lock().release(&terms.line, self.id, self.used, Instant::now());
    }
}
