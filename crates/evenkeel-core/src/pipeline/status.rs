//! A snapshot of a deployment, for the status page and the batch runner's progress line.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tokio::time::Instant;

use super::{BreakerState, Scope, Settings, Target};
use crate::policy::health::Access;
use crate::policy::health::verdict::{HealthState, Snapshot, Verdict, verdict};
use crate::policy::observation::Blame;
use crate::policy::priority::Priority;
use crate::policy::quota::Unit;

#[derive(Clone, Debug)]
pub struct DeploymentStatus {
    pub name: Arc<str>,
    pub settings: Settings,
    pub verdict: Verdict,
    pub is_held: bool,
    pub in_flight: u32,
    pub free_permits: Option<u32>,
    /// Calls that wait for a permit.
    pub queued: u32,
    /// Calls that wait for a configured rate.
    pub waiting_for_rate: u32,
    pub rates: Vec<QuotaStatus>,
    /// Calls that have reserved a rate or a learned quota, and have not been sent yet.
    pub reserved_calls: u32,
    /// The worst first.
    pub scopes: Vec<ScopeStatus>,
}

#[derive(Clone, Debug)]
pub struct ScopeStatus {
    pub model: String,
    pub has_forwarded_key: bool,
    pub state: BreakerState,
    /// The time until that state lets a call through.
    pub wait: Option<Duration>,
    pub pause: Option<Duration>,
    /// All that sends its calls elsewhere or holds them back, the worst first.
    pub troubles: Vec<Verdict>,
    /// The age of the oldest running call that no answer has followed.
    pub silent_for: Option<Duration>,
    /// The lowest limit on calls at once that refusals have shown.
    pub limit: Option<u32>,
    /// Calls that run, or have been promised a place.
    pub admitted: u32,
    pub waiting_for_limit: u32,
    pub waiting_for_recovery: u32,
    /// Calls that wait for the learned quota, in any scope that shares it.
    pub waiting_for_quota: u32,
    pub quotas: Vec<QuotaStatus>,
}

#[derive(Clone, Copy, Debug)]
pub struct QuotaStatus {
    pub unit: &'static str,
    pub remaining: f64,
    pub limit: f64,
}

impl Target {
    /// With `has_own_model`, the config and not the callers has chosen the model.
    pub fn status(&self, scopes: &[Arc<Scope>], has_own_model: bool) -> DeploymentStatus {
        let now = Instant::now();
        let (queued, waiting_for_rate) = self.limits.waiting(Priority::Low);
        let limiters = scopes.iter().map(|scope| &scope.account.learned).chain(self.limits.rates.as_deref());
        let (is_held, in_flight) = (self.live.is_held.load(Relaxed), self.live.in_flight.load(Relaxed));
        let (mut statuses, snapshots): (Vec<_>, Vec<_>) =
            scopes.iter().map(|scope| scope.status(has_own_model, now)).unzip();
        statuses.sort_by_key(|scope| {
            std::cmp::Reverse(scope.troubles.first().map(|worst| (worst.state, worst.wait)))
        });
        DeploymentStatus {
            name: self.name.clone(),
            settings: self.settings,
            verdict: match is_held {
                true => Verdict::new(HealthState::Held, "An operator has held it out of service."),
                false => verdict(&snapshots, in_flight > 0, now),
            },
            is_held,
            in_flight,
            queued,
            free_permits: self
                .limits
                .slots
                .as_ref()
                .zip(self.settings.concurrency)
                .map(|(slots, limit)| limit.saturating_sub(slots.taken())),
            waiting_for_rate,
            rates: quotas(self.limits.levels(now).into_iter()),
            reserved_calls: limiters.map(|limiter| limiter.state.lock().quota.reserved_calls()).sum(),
            scopes: statuses,
        }
    }
}

impl Scope {
    fn status(&self, has_own_model: bool, now: Instant) -> (ScopeStatus, Snapshot) {
        let (state, wait) = self.state(now);
        let (pause, forwards_key) = (self.account.pause_left(now), self.owner.is_caller());
        let is_parked = self
            .account
            .state
            .if_troubled()
            .is_some_and(|account| account.parking.gate.tripped_until().is_some());
        let mut learned = self.learned.lock();
        let is_callers =
            |blame| (blame == Blame::Key && forwards_key) || (blame == Blame::Model && !has_own_model);
        let mut snapshot = learned.health.snapshot(is_callers, now);
        let waiting = |is_down| {
            let queues = learned.queues.lengths();
            queues
                .filter(|&(class, _)| {
                    (learned.health.standing(class, now, now).access >= Access::Down) == is_down
                })
                .map(|(_, length)| length)
                .sum()
        };
        // A caller's empty account stops mattering when the caller does.
        if state == BreakerState::Parked || (is_parked && !forwards_key) {
            let parked = Verdict::new(HealthState::Down, "Parked: the account has no credit or quota left.");
            snapshot.add_trouble(Verdict { wait, ..parked }, forwards_key, now);
        } else if pause.is_some() {
            let paused = Verdict::new(HealthState::Degraded, "Paused: the provider asked for a wait.");
            snapshot.add_trouble(Verdict { wait: pause, ..paused }, forwards_key, now);
        }
        let (waiting_for_limit, waiting_for_recovery) = (waiting(false), waiting(true));
        drop(learned);
        let mut quota = self.account.learned.state.lock();
        let status = ScopeStatus {
            model: self.model.to_string(),
            has_forwarded_key: forwards_key,
            state,
            wait,
            pause,
            troubles: snapshot.troubles.clone(),
            silent_for: snapshot.silent_for,
            limit: snapshot.limit.map(|(calls, _)| calls),
            admitted: snapshot.taken,
            waiting_for_limit,
            waiting_for_recovery,
            waiting_for_quota: quota.waiting(Priority::Low),
            quotas: quotas(quota.quota.levels(now)),
        };
        (status, snapshot)
    }
}

fn quotas(levels: impl Iterator<Item = (Unit, f64, f64)>) -> Vec<QuotaStatus> {
    let name = |unit| match unit {
        Unit::Requests => "requests",
        Unit::Tokens => "tokens",
        Unit::InputTokens => "input_tokens",
        Unit::OutputTokens => "output_tokens",
    };
    levels.map(|(unit, remaining, limit)| QuotaStatus { unit: name(unit), remaining, limit }).collect()
}
