//! The adaptive policy of one scope: joins the state machines for silence, outages and unstated limits to real calls.

mod advice;
mod learn;
mod race;

use std::cmp::Reverse;
use std::time::Duration;

use tokio::time::Instant;

pub(super) use learn::{AttemptEnd, Tracked};
pub(crate) use race::KeptLoser;

use super::Settings;
use super::admission::ConcurrencyLimiter;
use super::flagged_mutex::{FlaggedMutex, Trouble};
use super::history::History;
use crate::policy::limit::Limit;
use crate::policy::outage::{Down, Outage, OutageDecision, ProbeCandidate, Rank, Symptom};
use crate::policy::silence::Silence;
use crate::time::after;

/// All that a scope has learned. Its size does not grow with the calls that it has seen.
#[derive(Debug)]
pub(super) struct AdaptiveState {
    pub(super) state: FlaggedMutex<State>,
    /// Holds calls to the learned limit.
    pub(super) limiter: ConcurrencyLimiter,
    /// The calls that wait for an outage to end.
    pub(super) recovery_queue: ConcurrencyLimiter,
}

#[derive(Debug)]
pub(super) struct State {
    pub(super) silence: Silence,
    pub(super) outage: Outage,
    pub(super) limit: Limit,
    /// What the limiter was last told.
    allowed: u32,
}

impl Trouble for State {
    fn has_trouble(&self) -> bool {
        self.outage.down().is_some()
    }
}

impl AdaptiveState {
    pub(super) fn new(settings: &Settings) -> Self {
        let (silence, outage, allowed) = (Silence::new(), Outage::new(settings.breaker), u32::MAX);
        let state = FlaggedMutex::new(State { silence, outage, limit: Limit::default(), allowed });
        Self { state, limiter: ConcurrencyLimiter::new(allowed), recovery_queue: ConcurrencyLimiter::new(0) }
    }

    #[inline]
    pub(super) fn is_down(&self) -> bool {
        self.state.is_troubled()
    }

    pub(super) fn down(&self) -> Option<Down> {
        self.state.if_troubled()?.outage.down()
    }

    pub(super) fn stops_calls(&self) -> bool {
        self.down().is_some_and(|down| down.symptom.stops_calls())
    }

    pub(super) fn verdict(&self, candidate: ProbeCandidate, now: Instant) -> OutageDecision {
        self.state.if_troubled().map_or(OutageDecision::Go, |state| state.outage.verdict(candidate, now))
    }

    pub(super) fn admit(&self, candidate: ProbeCandidate, now: Instant) -> OutageDecision {
        self.state.lock().outage.admit(candidate, now)
    }

    /// Whether the outage is younger than `wait_out`, or a call that was sent while it was may still end it.
    pub(super) fn is_worth_waiting(&self, wait_out: Duration, now: Instant) -> bool {
        let state = self.state.lock();
        let old_at = state.outage.down().map_or(now, |down| after(down.since, wait_out));
        !wait_out.is_zero() && (now <= old_at || state.silence.expects_answer(old_at, now))
    }

    /// Lets time pass for the limit, and returns how many calls may run.
    pub(super) fn advance_limit(&self, is_stream: bool, now: Instant) -> u32 {
        let state = &mut *self.state.lock();
        state.limit.advance(state.silence.usual(is_stream, None), now);
        self.apply_limit(state, now);
        state.allowed
    }

    #[inline]
    fn apply_limit(&self, state: &mut State, now: Instant) {
        let allowed = state.limit.allowed(now);
        if std::mem::replace(&mut state.allowed, allowed) != allowed {
            self.limiter.set_limit(allowed);
        }
    }

    /// Ends any outage, and forgets any limit.
    pub(super) fn forget(&self, outage: bool, limit: bool) {
        let state = &mut *self.state.lock();
        if outage {
            state.outage.end();
        }
        if limit {
            state.limit.forget();
            self.apply_limit(state, Instant::now());
        }
    }
}

/// A request's priority for becoming the next probe. A request with side effects is never a probe.
pub(super) fn rank(is_replayable: bool, history: &History, arrived: Instant) -> Option<Rank> {
    is_replayable.then(|| (history.0.lock().made, Reverse(arrived)))
}

/// Completes a sentence that starts with the deployment's name.
pub(crate) fn describe(symptom: Symptom) -> &'static str {
    match symptom {
        Symptom::Errors => "is down: several requests in a row have failed",
        Symptom::CutStreams => "is down: several streams in a row were cut short",
        Symptom::Stalled => "has stalled: it accepts calls but does not answer them",
        Symptom::Slow => "is slow: it answers much more slowly than usual",
        Symptom::RateLimited => "refuses every call with a rate-limit error",
        Symptom::BadKey => "rejects its API key",
        Symptom::MostlyFailing => "fails most of its calls",
    }
}
