//! This member's part of one deployment's queue. The `*_alone` methods do in an outage what `line.lua` does on the
//! server.

use std::collections::BTreeMap;
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::Instant;

use super::protocol::{Amounts, ClaimRequest, SharedLimits, Step, to_ms};
use evenkeel_core::fleet::ClaimStatus;
use evenkeel_core::policy::quota::Bucket;
use evenkeel_core::time::{after, seconds};

pub(super) struct Waiting {
    pub(super) want: ClaimRequest,
    pub(super) gives_up_at: Instant,
    pub(super) status: watch::Sender<ClaimStatus>,
}

impl Waiting {
    pub(super) fn step(&self, now: Instant) -> Step {
        Step::Ask { claim: self.want.clone(), patience_ms: to_ms(self.gives_up_at - now) }
    }

    fn is_queued(&self) -> bool {
        matches!(*self.status.borrow(), ClaimStatus::Queued { .. })
    }
}

pub(super) struct LimiterState {
    terms: SharedLimits,
    /// The whole fleet's allowances, as last heard. Alone, a call is charged as if every member had made it.
    buckets: [Option<Bucket>; 2],
    running: BTreeMap<u64, ClaimRequest>,
    /// In order of arrival.
    waiting: BTreeMap<u64, Waiting>,
    waiting_cost: Amounts,
    /// How many of those have been told to wait.
    pub(super) queued: u32,
    pub(super) wake_at: Option<Instant>,
}

impl LimiterState {
    pub(super) fn new(terms: &SharedLimits, now: Instant) -> Self {
        Self {
            terms: terms.clone(),
            buckets: full_buckets(terms, now),
            running: BTreeMap::new(),
            waiting: BTreeMap::new(),
            waiting_cost: Amounts::default(),
            queued: 0,
            wake_at: None,
        }
    }

    /// Takes up limits that a reload has changed.
    pub(super) fn follow(&mut self, terms: &SharedLimits, now: Instant) {
        if (self.terms.per_minute, self.terms.burst_ms) != (terms.per_minute, terms.burst_ms) {
            self.buckets = full_buckets(terms, now);
        }
        if self.terms != *terms {
            self.terms = terms.clone();
        }
    }

    pub(super) fn enqueue(&mut self, waiting: Waiting) {
        self.count(&waiting, 1);
        self.waiting.insert(waiting.want.id, waiting);
    }

    fn dequeue(&mut self, id: u64) -> Option<Waiting> {
        self.waiting.remove(&id).inspect(|waiting| self.count(waiting, -1))
    }

    fn count(&mut self, waiting: &Waiting, sign: i32) {
        self.queued = self.queued.saturating_add_signed(sign * i32::from(waiting.is_queued()));
        self.waiting_cost =
            [0, 1].map(|unit| self.waiting_cost[unit] + f64::from(sign) * waiting.want.cost[unit]);
    }

    /// The claim, and whether it was running.
    pub(super) fn remove(&mut self, id: u64) -> Option<(ClaimRequest, bool)> {
        let running = self.running.remove(&id).map(|want| (want, true));
        running.or_else(|| self.dequeue(id).map(|waiting| (waiting.want, false)))
    }

    /// Tells a call its status, unless it has stopped waiting. Its release is then already on its way to the
    /// server.
    pub(super) fn decide(&mut self, id: u64, status: ClaimStatus) {
        if let ClaimStatus::Queued { wait, .. } = status {
            if let Some(waiting) = self.waiting.get(&id).filter(|waiting| !waiting.is_queued()) {
                waiting.status.send_replace(ClaimStatus::Queued { wait, ahead: self.queued });
                self.queued += 1;
            }
        } else if let Some(waiting) = self.dequeue(id) {
            waiting.status.send_replace(status);
            if status == ClaimStatus::Granted {
                self.running.insert(id, waiting.want);
            }
        }
    }

    /// What is left of each rate's allowance, and its size.
    pub(super) fn levels(&mut self, now: Instant) -> [Option<(f64, f64)>; 2] {
        self.buckets_at(now).for_each(drop);
        self.buckets.map(|bucket| bucket.map(|bucket| (bucket.level.max(0.0), bucket.capacity)))
    }

    pub(super) fn set_levels(&mut self, levels: Amounts, now: Instant) {
        self.buckets_at(now).for_each(|(unit, bucket)| bucket.level = levels[unit]);
    }

    fn buckets_at(&mut self, now: Instant) -> impl Iterator<Item = (usize, &mut Bucket)> {
        self.buckets.iter_mut().flatten().for_each(|bucket| bucket.advance(now));
        self.buckets.iter_mut().enumerate().filter_map(|(unit, bucket)| Some((unit, bucket.as_mut()?)))
    }

    pub(super) fn tend(&self, renews: bool) -> Option<Step> {
        let renew: Vec<_> = if renews { self.running.keys().copied().collect() } else { Vec::new() };
        let first_waiting = self.waiting.keys().next().copied();
        (first_waiting.is_some() || !renew.is_empty()).then(|| Step::Tend {
            terms: self.terms.clone(),
            renew,
            first_waiting,
        })
    }

    pub(super) fn restate(&mut self, now: Instant) -> Vec<Step> {
        let levels = self.levels(now).map(|bucket| bucket.map_or(0.0, |(level, _)| level));
        let running = self.running.values().map(|want| Step::Resume { claim: want.clone() });
        running.chain([Step::Drain { terms: self.terms.clone(), levels }]).collect()
    }

    pub(super) fn ask_again(&self, now: Instant) -> impl Iterator<Item = Step> {
        self.waiting.values().map(move |waiting| waiting.step(now))
    }

    /// Moves the calls that were waiting for the server to this member's own queue, in the same order.
    pub(super) fn go_alone(&mut self, members: u32, now: Instant) {
        (self.waiting_cost, self.queued) = Default::default();
        for (id, waiting) in std::mem::take(&mut self.waiting) {
            self.enqueue(waiting);
            self.place_alone(id, members, now);
        }
    }

    /// Gives the last claim in the queue its first status.
    pub(super) fn place_alone(&mut self, id: u64, members: u32, now: Instant) {
        let Some(Waiting { want: ClaimRequest { cost, .. }, gives_up_at, .. }) = self.waiting.get(&id) else {
            return;
        };
        let (cost, patience) = (*cost, *gives_up_at - now);
        let wait =
            self.wait_alone([0, 1].map(|unit| self.waiting_cost[unit] - cost[unit]), cost, members, now);
        if wait > patience {
            return self.decide(id, ClaimStatus::Late(wait));
        }
        self.serve_alone(members, now);
        self.decide(id, ClaimStatus::Queued { wait, ahead: 0 });
    }

    pub(super) fn serve_alone(&mut self, members: u32, now: Instant) {
        while let Some((&id, Waiting { want, .. })) = self.waiting.first_key_value() {
            let (limit, cost) = (want.terms.concurrency, want.cost);
            if limit > 0 && self.running.len() >= (limit / members).max(1) as usize {
                return;
            }
            let wait = self.wait_alone(Amounts::default(), cost, members, now);
            if !wait.is_zero() {
                return self.wake_at = Some(after(now, wait));
            }
            self.give_alone(cost.map(|amount| -amount), members, now);
            self.decide(id, ClaimStatus::Granted);
        }
    }

    pub(super) fn give_alone(&mut self, amounts: Amounts, members: u32, now: Instant) {
        self.buckets_at(now).for_each(|(unit, bucket)| bucket.give(amounts[unit] * f64::from(members)));
    }

    fn wait_alone(&mut self, ahead: Amounts, cost: Amounts, members: u32, now: Instant) -> Duration {
        let members = f64::from(members);
        let waits = self.buckets_at(now).map(|(unit, bucket)| {
            bucket.seconds_until(ahead[unit] * members + (cost[unit] * members).min(bucket.capacity))
        });
        seconds(waits.fold(0.0, f64::max))
    }
}

fn full_buckets(terms: &SharedLimits, now: Instant) -> [Option<Bucket>; 2] {
    terms.per_minute.map(|per_minute| {
        let per_second = per_minute as f64 / 60.0;
        (per_minute > 0).then(|| Bucket::full(per_second * terms.burst_ms / 1000.0, per_second, now))
    })
}
