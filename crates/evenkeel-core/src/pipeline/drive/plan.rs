//! One request with the deployments that could take it, as the request machine sees them.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use tokio::time::Instant;

use crate::Error;
use crate::pipeline::admission::{Admission, admit};
use crate::pipeline::billing::costs_nothing;
use crate::pipeline::queue::Promise;
use crate::pipeline::{Call, Progress, RequestContext, Scope, Size};
use crate::policy::class::Class;
use crate::policy::fair_queue::Turn;
use crate::policy::health::{Patience, Purpose, Standing};
use crate::policy::overrides::Timeouts;
use crate::policy::priority::Priority;
use crate::policy::request::{Order, Route, Terms};
use crate::policy::settings::Settings;
use crate::time::after;

pub struct Plan<'a> {
    /// In order of preference. Never empty.
    pub(crate) scopes: &'a [Arc<Scope>],
    pub(crate) terms: Terms,
    /// When the driver starts, which is after any wait for the limits of its client.
    pub started: Instant,
    pub(crate) class: Class,
    pub(crate) size: Size,
    /// Stands for whoever sent the request. Zero is unknown.
    pub client: u64,
    pub priority: Priority,
    /// Its stream may be held back until it is whole.
    pub can_hold: bool,
    pub context: Option<&'a Arc<RequestContext>>,
    /// Each place's settings, if the request has timeouts of its own.
    own_settings: Option<Box<[Settings]>>,
    waits_for_money: AtomicBool,
}

/// A request, made ready for one deployment.
pub struct Prepared<R> {
    pub request: R,
    pub size: Size,
    /// Where the attempt takes notes, if it takes any.
    pub progress: Option<Arc<Progress>>,
}

pub(super) struct Admitted<R> {
    pub(super) prepared: Prepared<R>,
    pub(super) admission: Admission,
    pub(super) place: Option<crate::policy::health::Grant>,
}

impl<'a> Plan<'a> {
    #[inline]
    pub fn new(scopes: &'a [Arc<Scope>], terms: Terms, class: Class, size: Size) -> Self {
        Self {
            scopes,
            terms,
            started: terms.arrived,
            class,
            size,
            client: 0,
            priority: Priority::Normal,
            can_hold: false,
            context: None,
            own_settings: None,
            waits_for_money: false.into(),
        }
    }

    /// Lays the timeouts of the request's client and route over each deployment's.
    #[inline]
    pub fn set_timeouts(&mut self, timeouts: Timeouts) {
        let each = self.scopes.iter().map(|scope| scope.target.settings.with_timeouts(timeouts));
        self.own_settings = (timeouts != Timeouts::default()).then(|| each.collect());
    }

    pub(super) fn request_id(&self) -> Option<&'a str> {
        self.context?.request_id()
    }

    /// With no client keys, callers take turns by their own keys.
    #[inline]
    pub(in crate::pipeline) fn turn(&self, place: usize) -> Turn {
        let client = if self.client == 0 { self.scopes[place].owner.id() as u64 } else { self.client };
        let weight =
            self.context.and_then(|context| context.client.as_ref()).map_or(1, |client| client.weight);
        Turn { priority: self.priority, client, weight }
    }

    /// The request as admission at `place` sees it, if it may wait until `deadline`.
    #[inline]
    pub(in crate::pipeline) fn call(&self, place: usize, size: Size, deadline: Instant) -> Call<'_> {
        Call {
            arrived: self.terms.arrived,
            deadline,
            gives_up_at: deadline,
            is_last_chance: false,
            turn: self.turn(place),
            size,
            class: self.class,
            context: self.context,
            waits_for_money: &self.waits_for_money,
        }
    }

    /// Prepares an attempt, and waits until the limits that the operator and the provider have stated let it go.
    pub(super) async fn admit<R, Preparing: Future<Output = Result<Prepared<R>, Error>>>(
        &self,
        order: Order,
        promise: Option<Promise<'_>>,
        prepare: &impl Fn(usize) -> Preparing,
        now: Instant,
    ) -> Result<Admitted<R>, Error> {
        let prepared = prepare(order.place).await?;
        let scope = &self.scopes[order.place];
        let deadline = self.terms.deadline(self.settings(order.place));
        let patience = match order.purpose {
            Purpose::Copy => Some(Duration::ZERO),
            _ => self
                .terms
                .patience
                .into_iter()
                .chain(order.can_move.then_some(self.terms.spills_after()))
                .min(),
        };
        let call = Call {
            gives_up_at: patience.map_or(deadline, |patience| after(now, patience).min(deadline)),
            is_last_chance: !order.can_move && !order.is_hedge && !self.terms.tries_once,
            ..self.call(order.place, prepared.size, deadline)
        };
        let admission = admit(scope, &call, order.since, now).await?;
        Ok(Admitted { prepared, admission, place: promise.map(Promise::redeem) })
    }

    pub(super) fn patience(&self, place: usize) -> Patience {
        let others = (0..self.len()).filter(|&other| other != place);
        let deadline = self.terms.deadline(self.settings(place)) - self.terms.arrived;
        Patience {
            caller: Some(self.terms.patience.map_or(deadline, |patience| patience.min(deadline))),
            elsewhere: others.filter_map(|other| self.late_after(other)).max(),
            cannot_outlive: !self.terms.can_outlive,
        }
    }
}

impl Route for Plan<'_> {
    fn len(&self) -> usize {
        self.scopes.len()
    }

    #[inline]
    fn settings(&self, place: usize) -> &Settings {
        self.own_settings.as_ref().map_or(&self.scopes[place].target.settings, |own| &own[place])
    }

    fn standing(&self, place: usize, now: Instant) -> Standing {
        self.scopes[place].standing(self.class, self.priority, self.terms.arrived, now)
    }

    fn refusal(&self, place: usize, now: Instant) -> Error {
        self.scopes[place].refusal(self.class, now)
    }

    /// A lack of money is no reason to change the model, so while the request waits for some, all are busy.
    fn is_busy(&self, place: usize) -> bool {
        self.waits_for_money.load(Relaxed) || self.scopes[place].is_busy(self.priority)
    }

    fn late_after(&self, place: usize) -> Option<Duration> {
        self.scopes[place].learned.lock().health.late_after(self.class)
    }

    fn is_free(&self, place: usize) -> bool {
        self.context.is_some() && costs_nothing(&self.scopes[place], self.size)
    }

    fn has_callers_key(&self, place: usize) -> bool {
        self.scopes[place].owner.is_caller()
    }

    fn name(&self, place: usize) -> &str {
        &self.scopes[place].target.name
    }

    fn take_retry(&self, place: usize, now: Instant) -> bool {
        let has_room = self.scopes[place].learned.lock().budget.withdraw(self.size.input, now);
        if !has_room {
            tracing::warn!(
                request = self.request_id(),
                deployment = self.name(place),
                "not retrying: the retry budget is spent, because too many recent calls were retries"
            );
        }
        has_room
    }

    fn draw(&self) -> f64 {
        self.scopes[0].target.env.draw()
    }
}
