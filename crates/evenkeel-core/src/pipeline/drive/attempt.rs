//! One attempt as the driver runs it: waiting for admission, and then for its answer.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use pin_project_lite::pin_project;
use tokio::time::Instant;

use super::plan::{Admitted, Plan};
use crate::pipeline::{AttemptGuard, Progress, Sent};
use crate::policy::health::{Lateness, SHORTEST_LATE};
use crate::policy::request::{Event, Hedging, Order, Route};
use crate::time::{Short, after};
use crate::{Error, ErrorKind, Outcome};

/// Keep-alives hide a stall from the caller, whose own patience is often five minutes. So a stream that has delivered
/// nothing is raced after this long a silence, whatever has been learned.
const LONGEST_SILENCE: Duration = Duration::from_secs(240);

pin_project! {
    /// A place for one attempt at a time. Dropping it hangs up.
    pub(super) struct Attempt<Admitting, Sending> {
        #[pin]
        admitting: Option<Admitting>,
        #[pin]
        sending: Option<Sending>,
        guard: Option<AttemptGuard>,
        order: Option<Order>,
        // When it is next checked for lateness and for its timeout.
        look_at: Option<Instant>,
        is_flowing: bool,
        is_silent: bool,
    }
}

pub(super) enum Polled<T> {
    Event(Event),
    /// Its guard stays in place until it is taken, or the attempt is finished.
    Answer(T),
    /// It must be polled again by that time, if there is one.
    Pending(Option<Instant>),
}

impl<Admitting, Sending> Attempt<Admitting, Sending> {
    #[inline]
    pub(super) fn none() -> Self {
        Self {
            admitting: None,
            sending: None,
            guard: None,
            order: None,
            look_at: None,
            is_flowing: false,
            is_silent: false,
        }
    }

    #[inline]
    pub(super) fn start(self: Pin<&mut Self>, order: Order, admitting: Admitting) {
        let mut this = self.project();
        this.admitting.set(Some(admitting));
        *this.order = Some(order);
        *this.is_flowing = false;
        *this.is_silent = false;
    }

    /// The order that it was last started by.
    #[inline]
    pub(super) fn order(&self) -> Order {
        self.order.unwrap_or_else(|| Order::first(false, Instant::now()))
    }

    #[inline]
    pub(super) fn is_live(&self) -> bool {
        self.admitting.is_some() || self.sending.is_some()
    }

    fn stop(self: Pin<&mut Self>) {
        let mut this = self.project();
        this.admitting.set(None);
        this.sending.set(None);
        *this.guard = None;
    }

    pub(super) fn cancel_if(self: Pin<&mut Self>, id: u32) {
        if self.order.is_some_and(|order| order.id == id) {
            self.lose(|_| false);
        }
    }

    /// Says that its caller no longer needs it. It goes on only if `keeps` says so of its id.
    #[inline]
    pub(super) fn lose(mut self: Pin<&mut Self>, keeps: impl FnOnce(u32) -> bool) {
        if !self.is_live() {
            return;
        }
        let is_kept = keeps(self.order().id);
        let this = self.as_mut().project();
        this.guard.iter_mut().for_each(AttemptGuard::lose);
        *this.look_at = Some(Instant::now());
        if !is_kept {
            self.stop();
        }
    }

    #[inline]
    pub(super) fn poll<'a, R, T>(
        mut self: Pin<&mut Self>,
        plan: &Plan<'a>,
        send: &mut impl FnMut(usize, R, Sent, Option<Arc<Progress>>) -> Sending,
        cx: &mut Context<'_>,
    ) -> Polled<T>
    where
        Admitting: Future<Output = Result<Admitted<R>, Error>>,
        Sending: Future<Output = Result<T, Error>>,
    {
        let mut this = self.as_mut().project();
        let Some(order) = this.order else { return Polled::Pending(None) };
        if let Some(admitting) = this.admitting.as_mut().as_pin_mut() {
            let Poll::Ready(admitted) = admitting.poll(cx) else { return Polled::Pending(None) };
            this.admitting.set(None);
            let Admitted { prepared, admission, place } = match admitted {
                Ok(admitted) => admitted,
                Err(refusal) => return Polled::Event(Event::Refused(refusal)),
            };
            let Some(guard) =
                AttemptGuard::issue(this.guard, admission, place, plan, order, prepared.progress.clone())
            else {
                return Polled::Event(Event::Outdated);
            };
            let sent = guard.sent();
            this.sending.set(Some(
                guard.span().in_scope(|| send(order.place, prepared.request, sent, prepared.progress)),
            ));
            *this.look_at = None;
            return Polled::Event(Event::Sent(sent.at));
        }

        let (Some(sending), Some(guard)) = (this.sending.as_mut().as_pin_mut(), this.guard.as_mut()) else {
            return Polled::Pending(None);
        };
        let result = match guard.span().in_scope(|| sending.poll(cx)) {
            Poll::Ready(result) => result,
            Poll::Pending => match self.as_mut().watch(plan) {
                Ok(Polled::Pending(until)) if plan.class.is_stream => return self.watch_silence(until),
                Ok(polled) => return polled,
                Err(timeout) => Err(timeout),
            },
        };
        let mut this = self.project();
        this.sending.set(None);
        let Some(guard) = this.guard else { return Polled::Pending(None) };
        match result {
            Ok(answer) => {
                guard.absorb();
                Polled::Answer(answer)
            }
            Err(error) => {
                guard.end(Outcome::Failed(&error));
                *this.guard = None;
                Polled::Event(Event::Failed(error))
            }
        }
    }

    #[inline]
    pub(super) fn guard(self: Pin<&mut Self>) -> &mut Option<AttemptGuard> {
        self.project().guard
    }

    /// Reports each silence of a stream once. It would otherwise be looked at again at `look_at`.
    fn watch_silence<T>(self: Pin<&mut Self>, look_at: Option<Instant>) -> Polled<T> {
        let this = self.project();
        let Some(guard) = this.guard else { return Polled::Pending(look_at) };
        let silent_at = after(guard.silent_since(), LONGEST_SILENCE);
        let was_silent = std::mem::replace(this.is_silent, Instant::now() >= silent_at);
        match (was_silent, *this.is_silent) {
            (_, false) => Polled::Pending(Some(look_at.map_or(silent_at, |at| at.min(silent_at)))),
            (false, true) => Polled::Event(Event::Silent),
            (true, true) => Polled::Pending(look_at),
        }
    }

    /// Looks at an attempt that has no result yet. The error is its timeout.
    fn watch<T>(mut self: Pin<&mut Self>, plan: &Plan<'_>) -> Result<Polled<T>, Error> {
        let place = self.order().place;
        let this = self.as_mut().project();
        let Some(guard) = this.guard else { return Ok(Polled::Pending(None)) };
        let sent = guard.sent();

        // A stream that is held back has its own watchdog from its first token.
        if let Some(is_flowing) = guard.follow_held_stream() {
            let is_flowing = is_flowing && guard.silent_since().elapsed() < LONGEST_SILENCE;
            if guard.has_lost() && !is_flowing {
                self.stop();
                return Ok(Polled::Pending(None));
            }
            return Ok(match (std::mem::replace(this.is_flowing, is_flowing), is_flowing) {
                (false, true) => Polled::Event(Event::Flowing),
                (true, false) => Polled::Event(Event::Late { is_guess: false }),
                _ => Polled::Pending(None),
            });
        }

        let look_at = *this.look_at.get_or_insert_with(|| {
            let is_watched = plan.terms.hedging != Hedging::Off && guard.scope().target.settings.races;
            if is_watched { after(sent.at, SHORTEST_LATE).min(sent.due) } else { sent.due }
        });
        let now = Instant::now();
        if now < look_at {
            return Ok(Polled::Pending(Some(look_at)));
        }
        if now >= sent.due {
            let awaited = if plan.class.is_stream { "first token" } else { "answer" };
            let is_deadline = sent.due == plan.terms.deadline(plan.settings(place));
            let cause = if is_deadline { ", when the deadline came" } else { "" };
            return Err(Error::new(
                ErrorKind::Timeout,
                format!("no {awaited} after {}{cause}", Short(sent.due - sent.at)),
            ));
        }
        let next_look = match guard.check(|| plan.patience(place), now) {
            Some(Lateness::NotYet(at)) => at,
            Some(lateness) => {
                return Ok(Polled::Event(Event::Late { is_guess: lateness == Lateness::Guessed }));
            }
            None if guard.has_lost() => match guard.keep_as_witness().filter(|&until| now < until) {
                Some(until) => until.min(after(now, SHORTEST_LATE.max((now - sent.at) / 8))),
                None => {
                    self.stop();
                    return Ok(Polled::Pending(None));
                }
            },
            None => sent.due,
        };
        *this.look_at = Some(next_look.min(sent.due));
        Ok(Polled::Pending(*this.look_at))
    }
}
