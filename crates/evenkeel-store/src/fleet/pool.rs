//! This member's part of one deployment's queue. The `*_alone` methods do in an outage what `line.lua` does on the
//! server.

use std::collections::BTreeMap;
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::Instant;

use super::protocol::{Amounts, ClaimRequest, Command, SharedLimits, to_ms};
use evenkeel_core::fleet::{Ask, ClaimStatus};
use evenkeel_core::policy::fair_queue::{FairQueue, Place};
use evenkeel_core::policy::priority::{Headroom, Priority};
use evenkeel_core::policy::quota::Bucket;
use evenkeel_core::time::{after, seconds};

pub(super) struct Waiting {
    pub(super) want: ClaimRequest,
    pub(super) ask: Ask,
    /// Set once it has been told to wait.
    pub(super) place: Option<Place>,
    pub(super) status: watch::Sender<ClaimStatus>,
}

impl Waiting {
    pub(super) fn step(&self, now: Instant) -> Command {
        let Ask { turn, gives_up_at, .. } = self.ask;
        Command::Ask {
            claim: self.want.clone(),
            patience_ms: to_ms(gives_up_at - now),
            client: format!("{:x}", turn.client),
            weight: turn.weight,
            is_low: turn.priority == Priority::Low,
        }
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
    /// Those that have been told to wait. It says which is shed, and in an outage which goes next.
    pub(super) queue: FairQueue<u64>,
    headroom: Headroom,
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
            queue: FairQueue::default(),
            headroom: Headroom::default(),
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

    pub(super) fn enqueue(&mut self, waiting: Waiting, now: Instant) {
        self.headroom.note(waiting.ask.turn.priority, now);
        self.count(&waiting, 1);
        self.waiting.insert(waiting.want.id, waiting);
    }

    fn dequeue(&mut self, id: u64) -> Option<Waiting> {
        let waiting = self.waiting.remove(&id)?;
        self.count(&waiting, -1);
        if let Some(place) = waiting.place {
            self.queue.remove(place);
        }
        Some(waiting)
    }

    fn line_up(&mut self, id: u64) {
        if let Some(Waiting { ask, place, .. }) = self.waiting.get_mut(&id) {
            place.get_or_insert_with(|| self.queue.push(ask.turn, ask.arrived, id));
        }
    }

    fn count(&mut self, waiting: &Waiting, sign: i32) {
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
        if let ClaimStatus::Queued(wait) = status {
            self.line_up(id);
            let Some(Waiting { ask, status: sender, .. }) = self.waiting.get(&id) else { return };
            sender.send_replace(status);
            // A claim that is shed stays until its call drops it, which tells the server.
            if self.queue.len() > ask.room
                && let Some(shed) = self.queue.shed(ask.turn).and_then(|shed| self.waiting.get(&shed))
            {
                shed.status.send_replace(ClaimStatus::Shed(wait));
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

    pub(super) fn renew(&self, renews: bool) -> Option<Command> {
        let renew: Vec<_> = if renews { self.running.keys().copied().collect() } else { Vec::new() };
        let first_waiting = self.waiting.keys().next().copied();
        (first_waiting.is_some() || !renew.is_empty()).then(|| Command::Tend {
            terms: self.terms.clone(),
            renew,
            first_waiting,
        })
    }

    pub(super) fn restate(&mut self, now: Instant) -> Vec<Command> {
        let levels = self.levels(now).map(|bucket| bucket.map_or(0.0, |(level, _)| level));
        let running = self.running.values().map(|want| Command::Resume { claim: want.clone() });
        running.chain([Command::Drain { terms: self.terms.clone(), levels }]).collect()
    }

    pub(super) fn ask_again(&self, now: Instant) -> impl Iterator<Item = Command> {
        self.waiting.values().map(move |waiting| waiting.step(now))
    }

    /// Moves the calls that were waiting for the server to this member's own queue, in the same order.
    pub(super) fn go_alone(&mut self, members: u32, now: Instant) {
        self.waiting_cost = Amounts::default();
        self.queue = FairQueue::default();
        for (id, waiting) in std::mem::take(&mut self.waiting) {
            self.enqueue(Waiting { place: None, ..waiting }, now);
            self.place_alone(id, members, now);
        }
    }

    /// Gives the last claim in the queue its first status.
    pub(super) fn place_alone(&mut self, id: u64, members: u32, now: Instant) {
        let Some(&Waiting { want: ClaimRequest { cost, .. }, ask, .. }) = self.waiting.get(&id) else {
            return;
        };
        let share = f64::from(self.queue.ahead_of(ask.turn)) / f64::from(self.queue.len().max(1));
        let ahead = [0, 1].map(|unit| (self.waiting_cost[unit] - cost[unit]) * share);
        let wait = self.wait_alone(ahead, cost, ask.turn.priority, members, now);
        if wait > ask.gives_up_at - now {
            return self.decide(id, ClaimStatus::Late(wait));
        }
        self.line_up(id);
        self.serve_alone(members, now);
        self.decide(id, ClaimStatus::Queued(wait));
    }

    pub(super) fn serve_alone(&mut self, members: u32, now: Instant) {
        while let Some((Place { priority, .. }, &id)) = self.queue.front()
            && let Some(Waiting { want, .. }) = self.waiting.get(&id)
        {
            let (limit, cost) = (want.terms.concurrency, want.cost);
            let share = self.headroom.slots((limit / members).max(1), priority, now);
            if limit > 0 && self.running.len() >= share as usize {
                return;
            }
            let wait = self.wait_alone(Amounts::default(), cost, priority, members, now);
            if !wait.is_zero() {
                return self.wake_at = Some(after(now, wait));
            }
            self.give_alone(cost.map(|amount| -amount), members, now);
            self.queue.pop();
            self.decide(id, ClaimStatus::Granted);
        }
    }

    pub(super) fn give_alone(&mut self, amounts: Amounts, members: u32, now: Instant) {
        self.buckets_at(now).for_each(|(unit, bucket)| bucket.give(amounts[unit] * f64::from(members)));
    }

    fn wait_alone(
        &mut self,
        ahead: Amounts,
        cost: Amounts,
        priority: Priority,
        members: u32,
        now: Instant,
    ) -> Duration {
        let (members, spare) = (f64::from(members), self.headroom.spare(priority, now));
        let waits = self.buckets_at(now).map(|(unit, bucket)| {
            bucket.seconds_until(
                ahead[unit] * members + (cost[unit] * members + spare * bucket.capacity).min(bucket.capacity),
            )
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
