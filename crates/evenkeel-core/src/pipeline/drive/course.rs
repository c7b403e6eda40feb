//! Runs the request machine for the driver: builds it when it is first needed, holds the request's place in a queue,
//! and reports retries, races and fallbacks.

use std::task::{Context, Poll};
use std::time::Duration;

use tokio::time::Instant;

use super::Plan;
use crate::pipeline::context::Waiting;
use crate::pipeline::queue::{Promise, Queued};
use crate::policy::health::{Access, Purpose};
use crate::policy::request::{Action, Event, Hedging, Machine, Order, Route, is_rejection};
use crate::time::{Short, after};
use crate::{Error, ErrorKind};

/// How long a first attempt may wait for admission before the machine is asked about it.
const FIRST_LOOK: Duration = Duration::from_secs(1);

/// What the driver does next.
pub(super) enum Next<'a> {
    Start(Order, Option<Promise<'a>>),
    Cancel(u32),
    Wait(Instant),
    Fail(usize, Error),
}

pub(super) struct Course<'a> {
    plan: &'a Plan<'a>,
    /// Most requests are answered by their first attempt, and never need one.
    machine: Option<Box<Machine>>,
    /// That attempt, and when it was sent.
    first: Option<(Order, Option<Instant>)>,
    /// Until then the machine has nothing new to say, unless an event comes.
    quiet_until: Option<Instant>,
    queued: Option<(usize, Queued<'a>)>,
    /// The latest failure, until it is known what follows it.
    failure: Option<(Order, Error)>,
    /// The attempt that the request waits to have admitted.
    unsent: Option<Order>,
    /// The request's context has been told of a wait.
    is_waiting: bool,
}

impl<'a> Course<'a> {
    #[inline]
    pub(super) fn new(plan: &'a Plan<'a>) -> Self {
        Self {
            plan,
            machine: None,
            first: None,
            quiet_until: None,
            queued: None,
            failure: None,
            unsent: None,
            is_waiting: false,
        }
    }

    /// The first attempt, if all is so well that there is nothing to decide.
    #[inline]
    pub(super) fn start_at_once(&mut self) -> Option<Order> {
        let Plan { scopes, terms, started, .. } = self.plan;
        let is_well = scopes.iter().take(terms.pool_size).all(|scope| scope.is_untroubled(*started));
        let order = is_well.then(|| Order::first(scopes.len() > 1, *started))?;
        self.first = Some((order, None));
        self.unsent = Some(order);
        Some(order)
    }

    fn machine(&mut self) -> &mut Machine {
        self.machine.get_or_insert_with(|| {
            let mut machine = Box::new(Machine::new(self.plan.terms, self.plan.scopes.len()));
            if let Some((order, sent)) = self.first.take() {
                machine.adopt(order);
                sent.into_iter().for_each(|at| machine.handle(order.id, Event::Sent(at), self.plan, at));
            }
            machine
        })
    }

    #[inline]
    pub(super) fn handle(&mut self, order: Order, event: Event) {
        self.stop_waiting_for(order.id);
        match (&mut self.first, event) {
            (Some((_, sent)), Event::Sent(at)) => *sent = Some(at),
            (_, event) => self.tell_machine(order, event),
        }
    }

    fn tell_machine(&mut self, order: Order, event: Event) {
        let plan = self.plan;
        if let Event::Failed(error) = &event {
            // The first choice has not called it invalid, or it would not have reached a backup.
            if is_rejection(error) && order.place >= plan.terms.pool_size {
                plan.scopes[order.place].rebut(plan.class);
            }
            if order.purpose != Purpose::Copy {
                self.failure = Some((order, error.clone()));
            }
        }
        self.machine().handle(order.id, event, plan, Instant::now());
        self.quiet_until = None;
    }

    /// Blames the members of a pool that called the request invalid, now that another has answered it.
    #[inline]
    pub(super) fn answered(&mut self, winner: Order) {
        self.leave_queue();
        self.note_wait(None);
        for place in self
            .machine
            .iter()
            .flat_map(|machine| machine.rejections())
            .filter(|&place| place != winner.place && place < self.plan.terms.pool_size)
        {
            self.plan.scopes[place].rebut(self.plan.class);
        }
    }

    #[inline]
    fn leave_queue(&mut self) {
        if let Some((_, queued)) = self.queued.take() {
            queued.leave();
        }
    }

    pub(super) fn keeps(&self, id: u32, winner: Order) -> bool {
        self.machine.as_ref().is_some_and(|machine| machine.keeps(id, winner.id))
    }

    pub(super) fn poll(&mut self, cx: &mut Context<'_>) -> Next<'a> {
        let now = Instant::now();
        let step = self.next_step(cx, now);
        match step {
            Next::Start(order, _) if order.purpose != Purpose::Copy && !order.is_hedge => {
                self.unsent = Some(order)
            }
            Next::Start(..) => {}
            Next::Cancel(id) => self.stop_waiting_for(id),
            Next::Wait(_) => self.note_wait(self.wait(now)),
            Next::Fail(..) => self.note_wait(None),
        }
        step
    }

    /// The place at which the request is queued, and since when.
    fn wait(&self, now: Instant) -> Option<(usize, Instant)> {
        if let Some(order) = self.unsent {
            return Some((order.place, order.since));
        }
        let (place, _) = self.queued.as_ref()?;
        Some((*place, now - self.machine.as_ref()?.waited(now)))
    }

    #[inline]
    fn stop_waiting_for(&mut self, id: u32) {
        if self.unsent.take_if(|order| order.id == id).is_some() {
            self.note_wait(None);
        }
    }

    /// Keeps the wait in the context, so that it is on record if the caller gives up.
    #[inline]
    fn note_wait(&mut self, wait: Option<(usize, Instant)>) {
        if let Some(context) = self.plan.context
            && (wait.is_some() || self.is_waiting)
        {
            self.is_waiting = wait.is_some();
            *context.waiting.lock() = wait.map(|(place, since)| Waiting {
                deployment: Some(self.plan.scopes[place].target.name.clone()),
                since,
            });
        }
    }

    fn next_step(&mut self, cx: &mut Context<'_>, now: Instant) -> Next<'a> {
        let plan = self.plan;
        if let Some((order, sent)) = self.first {
            let quiet_until = match (sent, plan.terms.hedging) {
                (None, _) => after(order.since, FIRST_LOOK.min(plan.terms.spills_after())),
                (Some(at), Hedging::After(wait)) => after(at, wait),
                (Some(at), _) => after(at, Duration::MAX),
            };
            self.quiet_until = Some(quiet_until);
        }
        loop {
            if let Some((place, queued)) = &mut self.queued
                && let Poll::Ready(turn) = queued.poll(cx)
            {
                let place = *place;
                self.queued = None;
                self.quiet_until = None;
                match turn {
                    Some(promise) => {
                        let order = self.machine().take_turn(place, now);
                        self.report(Some(order), now);
                        return Next::Start(order, Some(promise));
                    }
                    None if plan.standing(place, now).access >= Access::Down => {
                        self.machine().shed(place, plan.refusal(place, now))
                    }
                    None => self.machine().shed(place, plan.scopes[place].queue_is_full()),
                }
            }
            if let Some(until) = self.quiet_until.filter(|&until| now < until) {
                return Next::Wait(until);
            }
            match self.machine().poll(plan, now) {
                Action::Start(order) => {
                    if order.purpose != Purpose::Copy {
                        self.leave_queue();
                    }
                    self.report(Some(order), now);
                    return Next::Start(order, None);
                }
                Action::Cancel(id) => return Next::Cancel(id),
                Action::Wait { until, queue } => {
                    self.report(None, now);
                    self.quiet_until = Some(until.max(after(now, Duration::from_millis(1))));
                    if self.queued.as_ref().map(|(place, _)| *place) != queue {
                        self.leave_queue();
                        self.queued =
                            queue.map(|place| (place, plan.scopes[place].join_queue(plan, plan.turn(place))));
                    }
                }
                Action::Fail(place, error) => {
                    let waited = self.machine().waited(now);
                    if let Some(context) = plan.context {
                        context.totals.lock().queued += waited;
                    }
                    return Next::Fail(place, error);
                }
            }
        }
    }

    /// Logs what follows a failure, and any race. With no `next` attempt yet, the request is waiting for one.
    fn report(&mut self, next: Option<Order>, now: Instant) {
        let (plan, request) = (self.plan, self.plan.request_id());
        let Some((Order { place, number, .. }, error)) = self.failure.take() else {
            if let Some(next) = next.filter(|next| next.is_hedge && next.purpose != Purpose::Copy) {
                let (waited, name) = (Short(now - plan.terms.arrived), plan.name(next.place));
                tracing::warn!(request, "no answer after {waited}; starting another attempt at `{name}`");
            }
            return;
        };
        let scope = &plan.scopes[place];
        let (deployment, model) = (&*scope.target.name, &*scope.model);
        let (kind, cause) = (error.kind(), error.summary());
        let cause = cause.escape_debug();
        if let Some(next) = next.filter(|next| next.place != place) {
            let name = plan.name(next.place);
            return tracing::warn!(
                request,
                deployment,
                "failed with {kind} ({cause}); falling back to `{name}`"
            );
        }
        let Some(delay) = self.machine().backoff_left(place, now) else { return };
        // A limit or an outage has been reported once for all calls.
        let standing = plan.standing(place, now);
        if standing.access >= Access::Down
            || (kind == ErrorKind::RateLimited && standing.is_serving)
            || standing.is_limited
        {
            tracing::debug!(
                request,
                deployment,
                model,
                "attempt {number} failed: {kind} ({cause}); it will be retried when the deployment can take it"
            );
        } else {
            let (most, wait) = (scope.target.settings.max_attempts.max(number + 1), Short(delay));
            tracing::warn!(
                request,
                deployment,
                model,
                "attempt {number} of {most} failed: {kind} ({cause}); retrying in {wait}"
            );
        }
        scope.target.env.emit(|| crate::Event::Retry {
            deployment,
            model,
            attempt: number,
            error: &error,
            delay,
        });
    }
}
