//! The health of one model at one deployment under one key, and the gates that keep calls from it.

use std::sync::Arc;
#[cfg(feature = "router")]
use std::sync::OnceLock;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tokio::time::Instant;

use super::account::Account;
use super::adaptive::AdaptiveState;
use super::flagged_mutex::{FlaggedMutex, Trouble};
use super::latency::Latency;
use super::{BreakerState, Event, Size, Target, fleet};
use crate::policy::breaker::{Breaker, Entry, Health};
use crate::policy::budget::RetryBudget;
use crate::policy::gate::{Change, Pass};
use crate::policy::outage::{OutageDecision, ProbeCandidate};
use crate::time::{Short, after};
use crate::{Error, ErrorKind};

/// One model at one deployment, under one key. Its failures do not affect other scopes.
#[derive(Debug)]
pub(crate) struct Scope {
    pub(crate) target: Arc<Target>,
    pub(crate) model: Box<str>,
    /// A hash of the forwarded key, or zero.
    pub(crate) tenant: u128,
    pub(super) account: Arc<Account>,
    pub(super) record: Arc<FlaggedMutex<RecentCalls>>,
    pub(super) adaptive_state: Option<Arc<AdaptiveState>>,
    pub(crate) billing: super::billing::ScopeBilling,
    /// Kept from the first time that a pool considers it.
    #[cfg(feature = "router")]
    pub(super) pool_results: OnceLock<Box<parking_lot::Mutex<crate::policy::pool::RecentResults>>>,
    /// Of plain calls, and of streams.
    latencies: [Latency; 2],
    #[cfg_attr(not(feature = "fleet"), allow(dead_code, reason = "only a fleet reads it"))]
    pub(super) watch: Option<Box<fleet::GateSubscription>>,
}

/// How recent calls went.
#[derive(Debug)]
pub(super) struct RecentCalls {
    pub(super) breaker: Breaker,
    budget: RetryBudget,
}

impl Trouble for RecentCalls {
    fn has_trouble(&self) -> bool {
        self.breaker.gate.tripped_until().is_some()
    }
}

/// A call's way through both gates.
#[derive(Debug)]
pub(super) struct Passes {
    parking: Pass,
    breaker: Entry,
}

impl Passes {
    pub(super) fn is_probe(&self) -> bool {
        self.breaker.is_probe()
    }
}

impl Scope {
    pub(crate) fn new(target: Arc<Target>, model: &str, tenant: u128) -> Self {
        let settings = &target.settings;
        let record = RecentCalls {
            breaker: Breaker::new(settings.breaker),
            budget: RetryBudget::new(settings.retry_budget),
        };
        let account = target.quota.as_ref().map_or_else(Account::new, |quota| quota.account(tenant));
        Self {
            watch: fleet::watch(&target, model, tenant),
            adaptive_state: settings.adaptive.map(|_| Arc::new(AdaptiveState::new(settings))),
            target,
            model: model.into(),
            tenant,
            account,
            record: Arc::new(FlaggedMutex::new(record)),
            billing: Default::default(),
            #[cfg(feature = "router")]
            pool_results: OnceLock::new(),
            latencies: Default::default(),
        }
    }

    /// The same scope under a new policy, with all that it has learned.
    #[cfg(feature = "router")]
    pub(crate) fn moved_to(&self, target: Arc<Target>) -> Self {
        let mut moved = Self::new(target, &self.model, self.tenant);
        if moved.target.quota.is_none() && self.target.quota.is_none() {
            moved.account = self.account.clone();
        }
        if let (Some(adaptive), Some(adaptive_state)) = (moved.target.settings.adaptive, &self.adaptive_state)
        {
            adaptive_state.forget(adaptive.wait_out.is_none(), !adaptive.finds_limit);
            moved.adaptive_state = Some(adaptive_state.clone());
        }
        let mut record = self.record.lock();
        record.breaker.configure(moved.target.settings.breaker);
        record.budget.ratio = moved.target.settings.retry_budget;
        Self { record: self.record.clone(), ..moved }
    }

    /// The state, and the time until it next lets a call through.
    pub(crate) fn state(&self, now: Instant) -> (BreakerState, Option<Duration>) {
        match (self.gates(now), self.adaptive_state.as_ref().and_then(|adaptive_state| adaptive_state.down()))
        {
            ((BreakerState::Closed, _), Some(down)) => {
                (BreakerState::Open, Some(down.next_probe - now).filter(|wait| !wait.is_zero()))
            }
            (gates, _) => gates,
        }
    }

    /// As [`state`](Self::state), less any outage, which callers may wait for.
    fn gates(&self, now: Instant) -> (BreakerState, Option<Duration>) {
        self.sync_from_fleet(now);
        if self.target.live.is_held.load(Relaxed) {
            return (BreakerState::Held, None);
        }
        if let Some(wait) = self.account.state.if_troubled().and_then(|state| state.parking.gate.refusal(now))
        {
            return (BreakerState::Parked, Some(wait));
        }
        let Some(record) = self.record.if_troubled() else { return (BreakerState::Closed, None) };
        let gate = &record.breaker.gate;
        match gate.tripped_until() {
            None => (BreakerState::Closed, None),
            Some(until) if now < until => (BreakerState::Open, gate.refusal(now)),
            Some(_) => (BreakerState::HalfOpen, gate.refusal(now)),
        }
    }

    /// Refuses a call that the breaker, parking or a hold would refuse now.
    #[inline]
    pub(super) fn check_gates(&self, now: Instant) -> Result<(), Error> {
        match self.gates(now) {
            (BreakerState::Closed | BreakerState::HalfOpen, None) => Ok(()),
            (state, wait) => Err(refusal(state, wait)),
        }
    }

    /// Whether a call would be let through within `patience`, as far as gates and pauses can tell.
    pub(super) fn is_usable(
        &self,
        patience: Duration,
        candidate: impl FnOnce() -> ProbeCandidate,
        now: Instant,
    ) -> bool {
        self.check_gates(now).is_ok()
            && self.account.pause_left(now).is_none_or(|left| left <= patience)
            && self.adaptive_state.as_ref().filter(|adaptive_state| adaptive_state.is_down()).is_none_or(
                |adaptive_state| {
                    !matches!(adaptive_state.verdict(candidate(), now), OutageDecision::StayAway(_))
                },
            )
    }

    /// Takes a call through the gates, as the probe if one is due. A first attempt adds to the retry budget.
    pub(super) fn enter(&self, first: Option<Size>, now: Instant) -> Result<Passes, Error> {
        if self.target.live.is_held.load(Relaxed) {
            return Err(refusal(BreakerState::Held, None));
        }
        let (mut state, mut record) = (self.account.state.if_troubled(), self.record.lock());
        let parking = state.as_mut().map_or(Ok(Pass::default()), |state| state.parking.gate.enter(now));
        let parking = parking.map_err(|wait| refusal(BreakerState::Parked, Some(wait)))?;
        let breaker = record.breaker.enter(now).map_err(|wait| {
            if let Some(state) = &mut state {
                state.parking.gate.leave(parking);
            }
            refusal(BreakerState::Open, Some(wait))
        })?;
        if let Some(size) = first {
            record.budget.deposit(size.input, now);
        }
        Ok(Passes { parking, breaker })
    }

    /// Records what a call shows about the provider's health and the account.
    pub(super) fn leave(&self, passes: &mut Passes, health: Health, error: Option<&Error>, now: Instant) {
        let named = error.and_then(Error::named_wait);
        if let (Some(wait), Some(error)) = (named, error)
            && error.is_retryable()
        {
            self.account.pause(after(now, wait.min(crate::policy::LONGEST_PAUSE)));
            self.share_pause(now);
        }
        let is_exhausted = error.is_some_and(|error| error.kind() == ErrorKind::QuotaExhausted);
        if is_exhausted || passes.parking.is_probe {
            let change = self.update_parking(passes.parking, is_exhausted, health, named, now);
            self.announce(change, BreakerState::Parked);
            self.share_parking(change, now);
        }
        let change = self.record.lock().breaker.record(&mut passes.breaker, health, now);
        self.announce(change, BreakerState::Open);
        if let Some(change) = change {
            self.share_breaker(change, now);
        }
    }

    fn update_parking(
        &self,
        pass: Pass,
        is_exhausted: bool,
        health: Health,
        named: Option<Duration>,
        now: Instant,
    ) -> Option<Change> {
        let parking = &mut self.account.state.lock().parking;
        if is_exhausted {
            return parking.exhausted(pass, named, self.target.env.draw(), now);
        }
        if health == Health::Good {
            return parking.answered(pass);
        }
        parking.gate.leave(pass);
        None
    }

    pub(super) fn announce(&self, change: Option<Change>, tripped: BreakerState) {
        let Some(change) = change else { return };
        let (deployment, model) = (&*self.target.name, &*self.model);
        let (state, wait) = match change {
            Change::Tripped(wait) => (tripped, Some(wait)),
            Change::Reset => (BreakerState::Closed, None),
        };
        match (tripped, wait) {
            (BreakerState::Parked, Some(wait)) => {
                tracing::warn!(deployment, model, "parked for {}: quota_exhausted", Short(wait))
            }
            (BreakerState::Parked, None) => tracing::info!(deployment, model, "no longer parked"),
            (_, Some(wait)) => {
                tracing::warn!(deployment, model, "breaker opened; next probe in {}", Short(wait))
            }
            (_, None) => tracing::info!(deployment, model, "breaker closed"),
        }
        self.target.env.emit(|| Event::Breaker { deployment, model, state, wait });
    }

    /// Closes the breaker, and ends parking and any pause.
    pub(crate) fn reset(&self) {
        self.reset_fleet();
        self.record.lock().breaker.reset();
        self.adaptive_state.iter().for_each(|adaptive_state| adaptive_state.forget(true, true));
        let mut state = self.account.state.lock();
        state.parking.reset();
        state.paused_until = None;
    }

    #[inline]
    pub(super) fn latency(&self, is_stream: bool) -> &Latency {
        &self.latencies[usize::from(is_stream)]
    }

    pub(super) fn failures_in_a_row(&self) -> u32 {
        self.record.lock().breaker.failures_in_a_row()
    }

    /// Pays for a retry or a hedge from the retry budget, if there is room.
    pub(crate) fn take_retry(&self, size: Size, now: Instant) -> bool {
        self.record.lock().budget.withdraw(size.input, now)
    }

    /// Learns the quota from the headers of the reply to the call at `mark`.
    #[cfg(feature = "http")]
    pub(crate) fn observe(&self, headers: &http::HeaderMap, mark: crate::policy::quota::Mark) {
        let readings = crate::provider::quota_readings(headers, || self.target.env.date());
        if readings.iter().any(Option::is_some) {
            let now = Instant::now();
            self.account.learned.change(|quota| {
                readings.into_iter().flatten().for_each(|reading| quota.observe(reading, mark, now));
            });
        }
    }
}

fn refusal(state: BreakerState, wait: Option<Duration>) -> Error {
    let error = match state {
        BreakerState::Held => {
            Error::new(ErrorKind::CircuitOpen, "an operator has held the deployment out of service")
        }
        BreakerState::Parked => Error::new(
            ErrorKind::QuotaExhausted,
            "the deployment is parked (skipped for now), because its account has no credit or quota left",
        ),
        _ => Error::new(
            ErrorKind::CircuitOpen,
            "the circuit breaker is open, because too many recent calls failed",
        ),
    };
    match wait {
        Some(wait) => error.with_retry_after(wait),
        None => error,
    }
}
