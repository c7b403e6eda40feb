//! A snapshot of a deployment, for the status page and the batch runner's progress line.
#![expect(missing_docs, reason = "reachable only through `internal`")]

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tokio::time::Instant;

use super::adaptive::AdaptiveState;
use super::admission::RateLimiter;
use super::{BreakerState, Scope, Settings, Target};
use crate::policy::outage::Symptom;
use crate::policy::quota::Unit;

#[derive(Clone, Debug)]
pub struct DeploymentStatus {
    pub name: Arc<str>,
    pub settings: Settings,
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
    pub failures_in_a_row: u32,
    /// Calls that wait for the learned quota, in any scope that shares it.
    pub waiting_for_quota: u32,
    pub quotas: Vec<QuotaStatus>,
    pub learned: LearnedStatus,
}

/// What the adaptive policy knows of a scope.
#[derive(Clone, Copy, Debug, Default)]
pub struct LearnedStatus {
    /// What is wrong and for how long, until a good answer ends it.
    pub outage: Option<(Symptom, Duration)>,
    /// Calls that wait for the outage to end.
    pub waiting_for_recovery: u32,
    /// Several calls are overdue or have been given up on, and nothing has been answered since.
    pub is_stalled: bool,
    /// The age of the oldest running call that no answer has followed.
    pub silent_for: Option<Duration>,
    /// The limit on calls at once that refusals have shown.
    pub limit: Option<u32>,
    /// Calls that wait for that limit.
    pub waiting_for_limit: u32,
    /// Calls that hold a place under it.
    pub admitted: u32,
}

#[derive(Clone, Copy, Debug)]
pub struct QuotaStatus {
    pub unit: &'static str,
    pub remaining: f64,
    pub limit: f64,
}

impl Target {
    pub(crate) fn status(&self, scopes: &[Arc<Scope>]) -> DeploymentStatus {
        let now = Instant::now();
        let (queued, waiting_for_rate) = self.limits.waiting();
        let slots = self.limits.local().and_then(|local| local.slots.as_ref());
        let lines = scopes
            .iter()
            .map(|scope| &scope.account.learned)
            .chain(self.limits.rates().map(|rates| &**rates));
        DeploymentStatus {
            name: self.name.clone(),
            settings: self.settings,
            is_held: self.live.is_held.load(Relaxed),
            in_flight: self.live.in_flight.load(Relaxed),
            queued,
            free_permits: slots
                .zip(self.settings.concurrency)
                .map(|(slots, limit)| limit.saturating_sub(slots.taken())),
            waiting_for_rate,
            rates: quotas(self.limits.levels(now).into_iter()),
            reserved_calls: lines.map(|limiter| limiter.state.lock().quota.reserved_calls()).sum(),
            scopes: scopes.iter().map(|scope| scope_status(scope, now)).collect(),
        }
    }
}

fn scope_status(scope: &Scope, now: Instant) -> ScopeStatus {
    let (state, wait) = scope.state(now);
    let (waiting_for_quota, quotas) = limiter_status(&scope.account.learned, now);
    ScopeStatus {
        model: scope.model.to_string(),
        has_forwarded_key: scope.target.forwards_key,
        state,
        wait,
        pause: scope.account.pause_left(now),
        failures_in_a_row: scope.failures_in_a_row(),
        waiting_for_quota,
        quotas,
        learned: scope
            .adaptive_state
            .as_deref()
            .map(|adaptive_state| learned_status(adaptive_state, now))
            .unwrap_or_default(),
    }
}

fn learned_status(adaptive_state: &AdaptiveState, now: Instant) -> LearnedStatus {
    adaptive_state.advance_limit(false, now);
    let state = adaptive_state.state.lock();
    LearnedStatus {
        outage: state.outage.down().map(|down| (down.symptom, now - down.since)),
        waiting_for_recovery: adaptive_state.recovery_queue.waiting(),
        is_stalled: state.silence.is_stalled(now),
        silent_for: state.silence.longest_silence(now),
        limit: state.limit.calls(),
        waiting_for_limit: adaptive_state.limiter.waiting(),
        admitted: adaptive_state.limiter.taken(),
    }
}

fn limiter_status(limiter: &RateLimiter, now: Instant) -> (u32, Vec<QuotaStatus>) {
    let mut state = limiter.state.lock();
    (state.waiting, quotas(state.quota.levels(now)))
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
