//! The drop guard that accounts for each attempt: its permits, cost, effect on health, and events.

use std::sync::Arc;
#[cfg(feature = "router")]
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tokio::time::Instant;
use tracing::Span;

use super::adaptive::{AttemptEnd, Tracked};
use super::admission::Admission;
use super::billing::{billed, settle};
use super::call::Notes;
use super::history::Race;
use super::scope::Passes;
use super::{Call, Event, Outcome, Progress, RequestContext, Role, Scope, Sent, Size, span};
use crate::error::Culprit;
use crate::policy::baseline::SHORTEST_USUAL;
use crate::policy::breaker::Health;
use crate::spend::{Nanos, dollars};
use crate::time::after;
use crate::{Error, ErrorKind, Usage};

/// One attempt, from sending to its last byte. However it ends, a drop included, it is accounted exactly once.
#[derive(Debug)]
pub(crate) struct AttemptGuard {
    admission: Admission,
    passes: Passes,
    sent: Sent,
    size: Size,
    /// The attempt timeout that applies, whether or not the deadline comes first.
    limit: Duration,
    notes: Notes,
    context: Option<Arc<RequestContext>>,
    span: Span,
    request_span: Option<Box<Span>>,
    stage: Stage,
    is_hedge: bool,
    is_stream: bool,
    tracked: Option<Tracked>,
    race: Race,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Stage {
    Running,
    /// The breaker has counted it as good, since a probe must not last as long as its stream.
    Flowing,
    Ended,
}

impl AttemptGuard {
    /// Takes an admitted call through the breaker.
    #[inline]
    pub(super) fn issue<'a>(
        slot: &'a mut Option<Self>,
        mut admission: Admission,
        call: &Call<'_>,
        mut number: u32,
    ) -> Result<&'a mut Self, Error> {
        let (scope, now) = (&admission.scope, admission.granted);
        let is_hedge = call.role != Role::InTurn;
        let is_first =
            number == 1 && !is_hedge && (scope.adaptive_state.is_none() || call.history.0.lock().made == 0);
        let passes = scope.enter(is_first.then_some(call.size), now)?;

        let target = &scope.target;
        #[cfg(feature = "router")]
        target.live.in_flight.fetch_add(1, Relaxed);
        let place = call
            .context
            .map_or(0, |context| context.begin_attempt(&target.name, now - admission.arrived, now));
        let (mut tracked, mut connect_timeout) = (None, None);
        if let Some(adaptive_state) = &scope.adaptive_state {
            let (new, made) = adaptive_state.track(call, admission.is_probe || passes.is_probe(), now);
            (tracked, number, connect_timeout) =
                (Some(new), made, call.can_fall_back().then_some(SHORTEST_USUAL));
        }
        let holds_stream = tracked.is_some_and(|tracked| tracked.holds_stream);
        let span = span::attempt(scope, number, is_hedge);
        let limit = if call.is_stream { target.settings.first_token } else { target.settings.attempt };
        let sent = Sent {
            number,
            place,
            at: now,
            due: after(now, limit).min(call.deadline),
            grant: admission.funds.as_ref().and_then(|funds| funds.grant),
            mark: admission.send(),
            holds_stream,
            connect_timeout,
        };
        Ok(slot.insert(Self {
            admission,
            passes,
            sent,
            size: call.size,
            limit,
            notes: Notes::default(),
            context: call.context.cloned(),
            span,
            request_span: None,
            stage: Stage::Running,
            is_hedge,
            tracked,
            race: Race::Open,
            is_stream: call.is_stream,
        }))
    }

    pub(super) fn sent(&self) -> Sent {
        self.sent
    }

    /// Ends the request's span when this attempt ends, which for a stream is after the response has been returned.
    pub(super) fn concludes(&mut self, request: Span) {
        self.request_span = Some(Box::new(request));
    }

    pub(crate) fn scope(&self) -> &Scope {
        &self.admission.scope
    }

    /// Absorbs the call's progress when the guard is dropped, so that a hang-up does not lose it.
    pub(super) fn listen<'a>(&'a mut self, call: &'a Call<'a>) -> ProgressGuard<'a> {
        ProgressGuard(self, call)
    }

    /// Takes what the attempt has noted since the last time.
    pub(crate) fn absorb(&mut self, progress: Option<&Progress>) {
        if let Some(progress) = progress {
            let Notes { usage, first_token } = std::mem::take(&mut *progress.0.lock());
            self.notes = Notes {
                usage: usage.or(self.notes.usage),
                first_token: self.notes.first_token.or(first_token),
            };
        }
    }

    #[cfg(feature = "router")]
    pub(crate) fn set_usage(&mut self, usage: Usage) {
        self.notes.usage = Some(usage);
    }

    /// What pays for the attempt, if anything counts its cost.
    #[cfg(feature = "router")]
    pub(crate) fn funds(&mut self) -> Option<&mut super::billing::Funds> {
        self.admission.funds.as_deref_mut()
    }

    /// Says that a stream's tokens are reaching the caller.
    pub(crate) fn flows(&mut self) {
        if self.stage == Stage::Running {
            let now = Instant::now();
            self.stage = Stage::Flowing;
            self.notes.first_token.get_or_insert(now);
            self.admission.scope.leave(&mut self.passes, Health::Good, None, now);
            if let Some(tracked) = &mut self.tracked {
                self.admission.scope.learn_first_token(tracked, now);
            }
        }
    }

    #[inline]
    pub(crate) fn answered(mut self) {
        self.end(Outcome::Answered);
    }

    pub(crate) fn failed(mut self, error: &Error) {
        self.end(Outcome::Failed(error));
    }

    /// Accounts for the attempt without moving the guard. Its permit is freed when the guard is dropped.
    pub(super) fn end(&mut self, outcome: Outcome<'_>) {
        let now = Instant::now();
        let error = if let Outcome::Failed(error) = outcome { Some(error) } else { None };
        let health = self.health(outcome, now);
        let scope = &self.admission.scope;
        if self.stage == Stage::Running || error.is_some() {
            scope.leave(&mut self.passes, health, error, now);
        }
        if let Some(tracked) = self.tracked {
            let Notes { usage, first_token, .. } = self.notes;
            let (had_time, is_loser) = (self.had_time(now) || now < self.sent.due, self.race != Race::Open);
            scope.learn(tracked, &AttemptEnd { outcome, usage, first_token, had_time, is_loser }, now);
        }
        self.stage = Stage::Ended;
        // Only a queue asks for the latency, so past the first call only those that queued pay to keep it.
        if self.admission.granted != self.admission.arrived || !scope.latency(self.is_stream).is_known() {
            self.note_latency(outcome, now);
        }

        #[cfg(feature = "router")]
        scope.note_for_pool(
            self.is_stream,
            outcome,
            self.notes.first_token.unwrap_or(now) - self.sent.at,
            now,
        );

        let target = &scope.target;
        #[cfg(feature = "router")]
        target.live.in_flight.fetch_sub(1, Relaxed);
        // An answer that came second reached nobody, so it is waste.
        let is_waste = self.race != Race::Open && matches!(outcome, Outcome::Answered);
        let usage = billed(self.size, self.notes, outcome, self.admission.funds.as_deref());
        let outcome = if is_waste { Outcome::Cancelled } else { outcome };
        let wants_cost = self.context.is_some() || target.env.listener.is_some();
        let (usage, cost, job_model) = match self.admission.funds.take() {
            Some(funds) => settle(*funds, scope, self.context.as_deref(), usage, outcome),
            None => (usage, if wants_cost && !self.size.is_free { scope.cost(usage) } else { None }, None),
        };
        self.admission.settle(self.size.counted_tokens(usage), now);
        self.report(outcome, usage, cost, job_model.as_deref(), now);
    }

    fn note_latency(&self, outcome: Outcome<'_>, now: Instant) {
        let met_deadline = now >= self.sent.due && self.sent.due - self.sent.at < self.limit;
        let ended = (matches!(outcome, Outcome::Answered) || met_deadline).then_some(now);
        if let Some(until) = self.notes.first_token.or(ended) {
            self.scope().latency(self.is_stream).note(until - self.sent.at);
        }
    }

    /// A caller with a short deadline must not open the breaker for everyone else.
    fn had_time(&self, now: Instant) -> bool {
        self.stage == Stage::Flowing || now - self.sent.at >= self.limit / 2
    }

    /// What the outcome says about the provider.
    fn health(&self, outcome: Outcome<'_>, now: Instant) -> Health {
        let is_flowing = self.stage == Stage::Flowing;
        let is_bad = match outcome {
            Outcome::Answered => return Health::Good,
            Outcome::Cancelled => {
                (self.race == Race::Lost || self.had_time(now)) && self.notes.first_token.is_none()
            }
            Outcome::Failed(error) if error.culprit() != Culprit::Provider => false,
            Outcome::Failed(error) => match error.kind() {
                ErrorKind::RateLimited => error.named_wait().is_none(),
                ErrorKind::Timeout => self.had_time(now) || now < self.sent.due,
                kind => kind.is_retryable(),
            },
        };
        match (is_bad, is_flowing) {
            (false, _) => Health::Unknown,
            (true, false) => Health::Bad,
            (true, true) => Health::TurnedBad,
        }
    }

    fn report(
        &self,
        outcome: Outcome<'_>,
        usage: Usage,
        cost: Option<Nanos>,
        job_model: Option<&str>,
        now: Instant,
    ) {
        if let Some(context) = &self.context {
            let mut sums = context.totals.lock();
            sums.cost = cost.map(|cost| cost.saturating_add(sums.cost.unwrap_or(0))).or(sums.cost);
            match outcome {
                Outcome::Answered => (sums.usage, sums.was_answered) = (usage, true),
                Outcome::Failed(error) => sums.was_denied |= error.kind() == ErrorKind::Auth,
                Outcome::Cancelled => {}
            }
            context.note_attempt(self.sent.place, |attempt| {
                (attempt.first_token, attempt.ended) = (self.notes.first_token, Some(now));
                attempt.error = outcome.error_name();
            });
        }
        let first_token = self.notes.first_token.map(|at| at - self.sent.at);
        if !self.span.is_disabled() {
            self.span.record("evenkeel.first_token_seconds", first_token.map(|time| time.as_secs_f64()));
            span::end(&self.span, outcome, usage, cost);
        }
        if let Some(request) = &self.request_span {
            span::end(request, outcome, usage, None);
        }
        let scope = self.scope();
        let client = self.context.as_ref().and_then(|context| context.client.as_ref());
        let event = || Event::Attempt {
            client: client.map(|client| &*client.name),
            deployment: &scope.target.name,
            model: job_model.unwrap_or(&scope.model),
            number: self.sent.number,
            is_hedge: self.is_hedge,
            outcome,
            queued: self.sent.at - self.admission.arrived,
            elapsed: now - self.sent.at,
            first_token,
            usage,
            cost: cost.map(dollars),
        };
        scope.target.env.emit(event);
        if let Some(client) = client {
            client.env().emit(event);
        }
    }
}

impl Drop for AttemptGuard {
    fn drop(&mut self) {
        if self.stage != Stage::Ended {
            self.end(Outcome::Cancelled);
        }
    }
}

pub(super) struct ProgressGuard<'a>(&'a mut AttemptGuard, &'a Call<'a>);

impl ProgressGuard<'_> {
    pub(super) fn sent(&self) -> &Sent {
        &self.0.sent
    }

    #[inline]
    pub(super) fn span(&self) -> Span {
        self.0.span.clone()
    }
}

impl Drop for ProgressGuard<'_> {
    fn drop(&mut self) {
        self.0.absorb(self.1.progress);
        if self.0.tracked.is_some() {
            self.0.race = self.1.history.0.lock().race;
        }
    }
}
