//! The drop guard that accounts for each attempt: its permits, cost, effect on health, and events.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tokio::time::Instant;
use tracing::Span;

use super::admission::Admission;
use super::billing::{billed, settle};
use super::call::{Gaps, Notes};
use super::{Event, Outcome, Plan, Progress, RequestContext, Scope, Sent, span};
use crate::policy::class::Class;
use crate::policy::gate::Pass;
use crate::policy::health::{Entry, Grant, Lateness, Patience, Purpose, SHORTEST_LATE, Ticket};
use crate::policy::observation::{Fault, Observation, Output};
use crate::policy::request::{Order, Route};
use crate::policy::settings::Settings;
use crate::spend::{Nanos, dollars};
use crate::time::after;
use crate::{Error, ErrorKind, Priority, Usage};

/// One attempt, from sending to its last byte. However it ends, a drop included, it is accounted exactly once.
#[derive(Debug)]
pub struct AttemptGuard {
    admission: Admission,
    ticket: Ticket,
    parking: Pass,
    sent: Sent,
    /// When its request arrived.
    arrived: Instant,
    /// The attempt timeout that applies, or the deployment's own if that is longer, whenever the deadline comes.
    limit: Duration,
    notes: Notes,
    progress: Option<Arc<Progress>>,
    context: Option<Arc<RequestContext>>,
    span: Span,
    request_span: Option<Box<Span>>,
    class: Class,
    priority: Priority,
    /// Its request no longer needs it.
    has_lost: bool,
    has_ended: bool,
}

impl AttemptGuard {
    /// Puts the guard of an admitted call in `slot`, unless the deployment's health now keeps the call out.
    #[inline]
    pub(super) fn issue<'a>(
        slot: &'a mut Option<Self>,
        mut admission: Admission,
        grant: Option<Grant>,
        plan: &Plan<'_>,
        order: &Order,
        progress: Option<Arc<Progress>>,
    ) -> Option<&'a mut Self> {
        let (scope, now) = (&admission.scope, admission.granted);
        let Order { number, purpose, is_hedge, failures, refused_at, .. } = *order;
        let entry = Entry {
            class: plan.class,
            arrived: plan.terms.arrived,
            purpose,
            failures,
            refused_at,
            patience: plan.terms.patience,
            is_backup: order.place >= plan.terms.pool_size,
            has_pool: plan.terms.pool_size > 1,
        };
        let is_first = number == 1 && !is_hedge;
        let (ticket, parking) =
            scope.enter(&entry, plan.priority, grant, is_first.then_some(admission.size.input), now)?;

        let target = &scope.target;
        target.live.in_flight.fetch_add(1, Relaxed);
        let place =
            plan.context.map_or(0, |context| context.begin_attempt(scope, now - admission.arrived, now));
        let span = span::attempt(scope, number, is_hedge);
        let (settings, is_stream) = (plan.settings(order.place), plan.class.is_stream);
        let limit_under = |settings: &Settings| {
            let limit = if is_stream { settings.first_token } else { settings.attempt };
            settings.stretch(limit, plan.terms.timeout.max(plan.terms.patience))
        };
        let limit = limit_under(settings);
        let sent = Sent {
            number,
            place,
            is_hedge,
            at: now,
            due: after(now, limit).min(admission.deadline),
            holds_stream: ticket.should_hold && (plan.can_hold || purpose == Purpose::Copy),
            stall_after: ticket.stall_after,
            idle: settings.idle,
            connect_timeout: (order.can_move && settings.races).then_some(SHORTEST_LATE),
            // The pooled connections may be what is down.
            needs_new_connection: order.suspects_connection || purpose == Purpose::Probe,
            grant: admission.funds.as_ref().and_then(|funds| funds.grant),
            mark: admission.send(),
        };
        Some(slot.insert(Self {
            limit: limit.max(limit_under(&plan.scopes[order.place].target.settings)),
            admission,
            ticket,
            parking,
            sent,
            arrived: plan.terms.arrived,
            notes: Notes::default(),
            progress,
            context: plan.context.cloned(),
            span,
            request_span: None,
            class: plan.class,
            priority: plan.priority,
            has_lost: false,
            has_ended: false,
        }))
    }

    #[inline]
    pub fn sent(&self) -> Sent {
        self.sent
    }

    #[inline]
    pub(super) fn span(&self) -> &Span {
        &self.span
    }

    /// Ends the request's span when this attempt ends, which for a stream is after the response has been returned.
    pub(super) fn concludes(&mut self, request: Span) {
        self.request_span = Some(Box::new(request));
    }

    pub fn scope(&self) -> &Scope {
        &self.admission.scope
    }

    /// Takes what the attempt has noted since the last time.
    #[inline]
    pub(super) fn absorb(&mut self) {
        if let Some(progress) = &self.progress {
            let Notes { usage, first_token, last_token, gaps, is_unanswered } =
                std::mem::take(&mut *progress.0.lock());
            self.notes.usage = usage.or(self.notes.usage);
            self.notes.first_token = self.notes.first_token.or(first_token);
            self.notes.last_token = last_token.or(self.notes.last_token);
            self.notes.gaps = gaps.or(self.notes.gaps);
            self.notes.is_unanswered |= is_unanswered;
        }
    }

    pub fn set_usage(&mut self, usage: Usage) {
        self.notes.usage = Some(usage);
    }

    /// What pays for the attempt, if anything counts its cost.
    pub fn funds(&mut self) -> Option<&mut super::billing::Funds> {
        self.admission.funds.as_deref_mut()
    }

    /// Says that the provider has begun to answer.
    pub fn flows(&mut self) {
        if !self.ticket.has_begun() {
            let now = Instant::now();
            self.notes.first_token.get_or_insert(now);
            let scope = &self.admission.scope;
            scope.leave_account(std::mem::take(&mut self.parking), Some(Ok(())), now);
            scope.learn(now, |health, _| health.begin(&mut self.ticket, now));
        }
    }

    /// Takes what a stream's watchdog has seen.
    #[inline]
    pub fn note_gaps(&mut self, gaps: Gaps) {
        if gaps.is_stalled && !self.ticket.has_stalled() {
            let now = Instant::now();
            self.admission.scope.learn(now, |health, settings| health.stall(&mut self.ticket, settings, now));
        }
        self.notes.gaps = Some(gaps);
    }

    /// Whether a stream that is being held back is flowing or stalled, once it has had its first token.
    pub(super) fn follow_held_stream(&mut self) -> Option<bool> {
        if !self.class.is_stream {
            return None;
        }
        self.absorb();
        self.notes.first_token?;
        self.flows();
        let gaps = self.notes.gaps.unwrap_or_default();
        self.note_gaps(gaps);
        Some(!gaps.is_stalled)
    }

    /// Since when its provider has written none of the answer.
    pub(super) fn silent_since(&self) -> Instant {
        self.notes.last_token.unwrap_or(self.sent.at)
    }

    /// Whether it has become late. `None` if it was already.
    pub(super) fn check(&mut self, patience: impl FnOnce() -> Patience, now: Instant) -> Option<Lateness> {
        let patience = (!self.ticket.is_late()).then(patience)?;
        Some(
            self.admission
                .scope
                .learn(now, |health, settings| health.check(&mut self.ticket, patience, settings, now)),
        )
    }

    /// Says that its answer is the request's.
    pub(super) fn win(&self) {
        self.context.iter().for_each(|context| context.billing.note_grant(self.sent.grant));
    }

    /// Says that its request no longer needs it.
    pub(super) fn lose(&mut self) {
        self.has_lost = true;
        if self.ticket.is_late() {
            self.admission.scope.learned.lock().health.confirm_hang();
        }
    }

    pub(super) fn has_lost(&self) -> bool {
        self.has_lost
    }

    /// Until when it may go on, late and unneeded, to show whether it is only long.
    pub(super) fn keep_as_witness(&mut self) -> Option<Instant> {
        let is_crowded = self.scope().waiting_for_limits(Priority::Low) > 0;
        self.admission.scope.learned.lock().health.keep_witness(&mut self.ticket, is_crowded)
    }

    #[inline]
    pub fn answered(mut self) {
        self.end(Outcome::Answered);
    }

    /// Ends an attempt that has come second. A live stream is hung up on at its first token.
    pub(super) fn answered_too_late(mut self) {
        match (self.notes.is_unanswered, self.class.is_stream && !self.ticket.has_begun()) {
            (true, _) => {}
            (false, true) => self.flows(),
            (false, false) => self.answered(),
        }
    }

    pub fn failed(mut self, error: &Error) {
        self.end(Outcome::Failed(error));
    }

    /// Accounts for the attempt without moving the guard. Its permit is freed when the guard is dropped.
    #[inline]
    pub(super) fn end(&mut self, outcome: Outcome<'_>) {
        self.has_ended = true;
        self.absorb();
        if self.class.is_stream && self.notes.first_token.is_some() && matches!(outcome, Outcome::Failed(_)) {
            self.flows();
        }
        let now = Instant::now();
        let observation = self.observe(outcome, now);
        let scope = &self.admission.scope;
        let result = match outcome {
            Outcome::Answered => Some(Ok(())),
            Outcome::Failed(error) => Some(Err(error)),
            Outcome::Cancelled => None,
        };
        // Its caller has spent its patience in a queue, and so will have those who were just behind it.
        if result.is_none()
            && !self.has_lost
            && self.priority == Priority::Normal
            && self.sent.at - self.arrived > ((now - self.sent.at) / 2).max(SHORTEST_LATE / 2)
        {
            scope.serve_newest_first();
        }
        scope.leave_account(self.parking, result, now);
        scope.learn(now, |health, settings| health.end(&mut self.ticket, observation, settings, now));
        if matches!(observation, Observation::Failed(fault) if fault.is_refusal()) {
            let learned = &mut *scope.learned.lock();
            learned.queues.room.note_refusal(&learned.health, self.class, now);
        }

        let (target, size) = (&scope.target, self.admission.size);
        target.live.in_flight.fetch_sub(1, Relaxed);
        let usage = billed(scope, size, &self.notes, outcome, self.admission.funds.as_deref_mut());
        // An answer that came second reached nobody, so it is waste.
        let outcome =
            if self.has_lost && matches!(outcome, Outcome::Answered) { Outcome::Cancelled } else { outcome };
        let is_heard = self.context.is_some() || target.env.listener.is_some();
        let (usage, cost, job_model) = match self.admission.funds.take() {
            Some(funds) => settle(*funds, scope, self.context.as_deref(), usage, outcome),
            None => (usage, if is_heard && !size.is_free { scope.cost(usage) } else { None }, None),
        };
        self.admission.settle(size.counted_tokens(usage), now);
        if is_heard || !self.span.is_disabled() || self.request_span.is_some() {
            self.report(outcome, usage, cost, job_model.as_deref(), now);
        }
    }

    #[inline]
    fn observe(&self, outcome: Outcome<'_>, now: Instant) -> Observation {
        let output = Output {
            tokens: self.notes.usage.map_or(0, |usage| usage.output),
            longest_gap: self.notes.gaps.unwrap_or_default().longest,
        };
        // A caller with a short deadline says no more about the provider than one who hangs up.
        let had_time = || now - self.sent.at >= self.limit / 2;
        let is_impatient = || match self.ticket.has_begun() {
            false => now >= self.sent.due && !had_time(),
            true => self.sent.idle < self.scope().target.settings.idle / 2 && !self.ticket.has_stalled(),
        };
        match outcome {
            Outcome::Answered => Observation::Answered(output),
            Outcome::Failed(error) if error.kind() == ErrorKind::Timeout && is_impatient() => {
                Observation::Abandoned(output)
            }
            Outcome::Failed(error) => Observation::Failed(Fault::of(error)),
            Outcome::Cancelled if self.has_lost => Observation::Outrun,
            // A breaker with thresholds counts only answers and failures.
            Outcome::Cancelled
                if had_time() && !self.ticket.has_begun() && !self.scope().target.settings.avoids_harm() =>
            {
                Observation::Failed(Fault::of(&Error::new(ErrorKind::Timeout, "")))
            }
            Outcome::Cancelled => Observation::Abandoned(output),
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
            is_hedge: self.sent.is_hedge,
            outcome,
            queued: self.sent.at - self.admission.arrived,
            elapsed: now - self.sent.at,
            first_token,
            usage,
            cost: cost.map(dollars),
        };
        scope.target.env.emit(event);
    }
}

impl Drop for AttemptGuard {
    #[inline]
    fn drop(&mut self) {
        if !self.has_ended {
            self.end(Outcome::Cancelled);
        }
    }
}
