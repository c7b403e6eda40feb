//! Updates a scope's adaptive state from the way each attempt ended.

use std::time::Duration;

use tokio::time::Instant;

use super::advice::QUICK_REFUSALS;
use super::{AdaptiveState, describe};
use crate::error::Culprit;
use crate::pipeline::history::Running;
use crate::pipeline::{BreakerState, Call, Event, Outcome, Role, Scope};
use crate::policy::limit::Load;
use crate::policy::outage::{FailedCall, Symptom};
use crate::policy::silence::Timing;
use crate::{ErrorKind, Usage};

/// One attempt, as the adaptive policy follows it.
#[derive(Clone, Copy, Debug)]
pub(in crate::pipeline) struct Tracked {
    timing: Timing,
    is_probe: bool,
    /// Its stream is held back until it is whole.
    pub(in crate::pipeline) holds_stream: bool,
    /// Its first token has been taken as an answer.
    has_begun: bool,
    has_fallback: bool,
    /// What its request had been through here when it was sent.
    has_failed: bool,
    refusals: u32,
    refused_at: Option<Instant>,
}

/// How an attempt ended.
pub(in crate::pipeline) struct AttemptEnd<'a> {
    pub(in crate::pipeline) outcome: Outcome<'a>,
    /// As the provider reported it.
    pub(in crate::pipeline) usage: Option<Usage>,
    pub(in crate::pipeline) first_token: Option<Instant>,
    /// A timeout was the provider's fault, and not the result of a caller's short deadline.
    pub(in crate::pipeline) had_time: bool,
    /// Another attempt had answered the request already.
    pub(in crate::pipeline) is_loser: bool,
}

impl AdaptiveState {
    /// Starts to follow an attempt, and returns it with its number.
    pub(in crate::pipeline) fn track(&self, call: &Call<'_>, is_probe: bool, now: Instant) -> (Tracked, u32) {
        let (timing, holds_stream) = {
            let state = &mut *self.state.lock();
            state.limit.send(is_probe, now);
            self.apply_limit(state, now);
            (state.silence.send(call.is_stream, now), is_probe && state.outage.has_cuts())
        };
        let history = &mut *call.history.0.lock();
        history.made += 1;
        history.first_sent.get_or_insert(now);
        if call.role != Role::Twin {
            history.running = Some(Running { timing, is_probe });
        }
        let tracked = Tracked {
            timing,
            is_probe,
            holds_stream,
            has_begun: false,
            has_fallback: call.has_fallback(),
            has_failed: history.has_failed || call.role == Role::Twin,
            refusals: history.refusals,
            refused_at: history.refused_at,
        };
        (tracked, history.made)
    }
}

impl Scope {
    /// Records that a stream's tokens have begun to reach the caller.
    pub(in crate::pipeline) fn learn_first_token(&self, tracked: &mut Tracked, now: Instant) {
        let Some(adaptive_state) = self.adaptive_state.as_ref().filter(|_| !tracked.holds_stream) else {
            return;
        };
        let has_recovered = {
            let state = &mut *adaptive_state.state.lock();
            tracked.has_begun = state.silence.first_token(tracked.timing, now);
            tracked.has_begun && state.outage.answer(false, now)
        };
        if has_recovered {
            self.announce_recovery(now);
        }
    }

    pub(in crate::pipeline) fn learn(&self, tracked: Tracked, ending: &AttemptEnd<'_>, now: Instant) {
        let Some(adaptive_state) = &self.adaptive_state else { return };
        let finds_limit = self.target.settings.adaptive.is_some_and(|adaptive| adaptive.finds_limit);
        let load = if finds_limit { load(&tracked, ending) } else { Load::Unknown };
        let mut guard = adaptive_state.state.lock();
        let (state, timing) = (&mut *guard, tracked.timing);
        let (limit_before, last_answer) = (state.limit.calls(), state.limit.last_answer());
        state.limit.end(load, tracked.is_probe, timing.sent_at, now);
        state.silence.end(timing);

        let mut has_recovered = false;
        let symptom = match ending.outcome {
            Outcome::Answered => {
                let began =
                    ending.first_token.filter(|_| tracked.holds_stream || ending.is_loser).unwrap_or(now);
                let is_good = state.silence.answered(
                    timing,
                    Some(began).filter(|_| !tracked.has_begun),
                    ending.usage,
                    now,
                );
                has_recovered = is_good && state.outage.answer(true, now);
                // A probe that finds room shows that the 503s before it were an outage, and no limit.
                if has_recovered && tracked.is_probe && state.limit.may_be_an_outage() {
                    state.limit.forget();
                }
                (!is_good).then_some(Symptom::Slow)
            }
            Outcome::Failed(error) if error.culprit() != Culprit::Provider => None,
            Outcome::Failed(error) if ending.had_time || error.kind() != ErrorKind::Timeout => {
                match error.kind() {
                    // While other calls are being served, a refusal says nothing about health.
                    ErrorKind::RateLimited => state.limit.is_idle().then_some(Symptom::RateLimited),
                    // A bad forwarded key says nothing about the deployment.
                    ErrorKind::Auth => {
                        (!self.target.forwards_key && error.status() == Some(401)).then_some(Symptom::BadKey)
                    }
                    kind if !kind.is_retryable() => None,
                    _ if ending.first_token.is_some() => Some(Symptom::CutStreams),
                    _ => Some(Symptom::Errors),
                }
            }
            _ if ending.is_loser || ending.first_token.is_some() => None,
            _ => state.silence.hung_up(timing, now).then_some(Symptom::Stalled),
        };
        adaptive_state.apply_limit(state, now);
        let new_limit = state.limit.calls().filter(|_| limit_before.is_none());
        let is_overtaken = state.silence.is_overtaken(timing) && ending.first_token.is_none();
        drop(guard);

        if let Some(calls) = new_limit {
            let (deployment, model) = (&*self.target.name, &*self.model);
            tracing::warn!(
                deployment,
                model,
                "limited to {calls} at once for now, because the deployment is overloaded"
            );
        }
        if has_recovered {
            self.announce_recovery(now);
        }
        let Some(symptom) = symptom else { return };
        let error = if let Outcome::Failed(error) = ending.outcome { Some(error) } else { None };
        // A refused request is refused again through no fault of its own, so it counts anew after each answer.
        let is_refusal = error.is_some_and(|error| super::advice::is_refusal(error.kind()));
        let is_repeat = if is_refusal { tracked.refused_at > last_answer } else { tracked.has_failed };
        let failed_call = FailedCall {
            symptom,
            is_repeat: is_repeat || ending.is_loser,
            is_overtaken,
            has_fallback: tracked.has_fallback,
            pause: error
                .and_then(|error| error.named_wait())
                .unwrap_or_default()
                .min(self.target.settings.max_delay),
        };
        self.record_failed_call(adaptive_state, failed_call, now);
    }

    pub(super) fn record_failed_call(
        &self,
        adaptive_state: &AdaptiveState,
        failed_call: FailedCall,
        now: Instant,
    ) {
        if self.target.settings.wait_out().is_none() {
            return;
        }
        let (is_new, down) = {
            let outage = &mut adaptive_state.state.lock().outage;
            (outage.fail(failed_call, now), outage.down())
        };
        let Some(down) = down else { return };
        if is_new {
            self.announce_outage(down.symptom, down.next_probe - now);
        }
        // Other members cannot tell what kind of outage is published, and their own keys may be valid.
        if down.symptom.stops_calls() || (failed_call.has_fallback && down.symptom != Symptom::BadKey) {
            self.share_outage(Some(down.next_probe), now);
        }
    }

    pub(in crate::pipeline) fn announce_outage(&self, symptom: Symptom, first_probe: Duration) {
        let (deployment, model, wait) = (&*self.target.name, &*self.model, Some(first_probe));
        tracing::warn!(
            deployment,
            model,
            "the deployment {}; it is probed until it answers",
            describe(symptom)
        );
        self.target.env.emit(|| Event::Breaker { deployment, model, state: BreakerState::Open, wait });
    }

    pub(in crate::pipeline) fn announce_recovery(&self, now: Instant) {
        let (deployment, model) = (&*self.target.name, &*self.model);
        tracing::info!(deployment, model, "the deployment is answering again");
        self.target.env.emit(|| Event::Breaker {
            deployment,
            model,
            state: BreakerState::Closed,
            wait: None,
        });
        self.share_outage(None, now);
    }
}

fn load(tracked: &Tracked, ending: &AttemptEnd<'_>) -> Load {
    match ending.outcome {
        Outcome::Answered => Load::Answered,
        Outcome::Failed(error) if error.culprit() == Culprit::Provider => match error.kind() {
            ErrorKind::Timeout if ending.had_time && !ending.is_loser => Load::TimedOut,
            // A request that is refused again and again is probably refused because of its content, and not the
            // load.
            _ if tracked.refusals >= QUICK_REFUSALS && !tracked.is_probe => Load::Unknown,
            ErrorKind::RateLimited => Load::RateLimited,
            ErrorKind::Overloaded => Load::Overloaded,
            _ => Load::Unknown,
        },
        _ => Load::Unknown,
    }
}
