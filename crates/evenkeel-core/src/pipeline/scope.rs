//! One model at one deployment under one key: its health, and the gates that keep calls from it.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tokio::time::Instant;

use super::account::Account;
use super::flagged_mutex::{FlaggedMutex, Trouble};
use super::queue::Queues;
use super::{BreakerState, Event, Settings, Target, fleet};
use crate::error::Culprit;
use crate::fleet::GateSubscription;
use crate::policy::BRIEF_WAIT;
use crate::policy::budget::RetryBudget;
use crate::policy::class::Class;
use crate::policy::gate::{self, Pass};
use crate::policy::health::{
    Access, Change, Entry, Grant, Health, Purpose, Severity, Standing, Symptom, Ticket, Troubled,
};
use crate::policy::priority::Priority;
use crate::time::{Short, after};
use crate::{Error, ErrorKind};

/// Whose key a call carries. A provider keeps apart the limits of each.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum KeyOwner {
    /// The deployment's own, or none.
    Deployment,
    /// The deployment's, for the project that the caller has picked, by its hash.
    Project(u128),
    /// The caller's, by its hash.
    Caller(u128),
}

impl KeyOwner {
    /// A fleet's members name their gates by it, so it must not change.
    pub fn id(self) -> u128 {
        match self {
            Self::Deployment => 0,
            Self::Project(hash) | Self::Caller(hash) => hash,
        }
    }

    pub(super) fn is_caller(self) -> bool {
        matches!(self, Self::Caller(_))
    }
}

/// Its failures do not affect other scopes.
#[derive(Debug)]
pub struct Scope {
    pub target: Arc<Target>,
    pub model: Arc<str>,
    pub owner: KeyOwner,
    pub(super) account: Arc<Account>,
    pub(super) learned: Arc<FlaggedMutex<Learned>>,
    pub billing: super::billing::ScopeBilling,
    pub(super) watch: Option<Box<dyn GateSubscription>>,
}

/// What a scope keeps through a reload.
#[derive(Debug)]
pub(super) struct Learned {
    pub(super) health: Health,
    pub(super) budget: RetryBudget,
    pub(super) queues: Queues,
}

impl Trouble for Learned {
    #[inline]
    fn has_trouble(&self) -> bool {
        self.health.has_trouble() || !self.queues.is_empty()
    }
}

impl Scope {
    pub fn new(target: Arc<Target>, model: &str, owner: KeyOwner) -> Self {
        let settings = &target.settings;
        let learned = Learned {
            health: Health::new(settings),
            budget: RetryBudget::new(settings.retry_budget),
            queues: Queues::default(),
        };
        Self {
            watch: fleet::watch(&target, model, owner),
            account: target.quota.as_ref().map_or_else(Account::new, |quota| quota.account(owner)),
            target,
            model: model.into(),
            owner,
            learned: Arc::new(FlaggedMutex::new(learned)),
            billing: Default::default(),
        }
    }

    /// The same scope under a new policy, with all that it has learned.
    pub fn moved_to(&self, target: Arc<Target>) -> Self {
        let mut moved = Self::new(target, &self.model, self.owner);
        if moved.target.quota.is_none() && self.target.quota.is_none() {
            moved.account = self.account.clone();
        }
        let mut learned = self.learned.lock();
        learned.health.reconfigure(&self.target.settings, &moved.target.settings);
        learned.budget.ratio = moved.target.settings.retry_budget;
        Self { learned: self.learned.clone(), ..moved }
    }

    /// Changes the health, lets in the calls that now have room, and reports what has changed.
    #[inline]
    pub(super) fn learn<T>(&self, now: Instant, change: impl FnOnce(&mut Health, &Settings) -> T) -> T {
        let mut guard = self.learned.lock();
        let learned = &mut *guard;
        let result = change(&mut learned.health, &self.target.settings);
        learned.queues.hand_out(&mut learned.health, now);
        let changes = learned.health.take_changes();
        drop(guard);
        for change in changes {
            self.announce(change);
            self.share_health(change, now);
        }
        result
    }

    /// Whether every call may simply go.
    #[inline]
    pub(super) fn is_untroubled(&self, now: Instant) -> bool {
        self.gate(now).is_none() && !self.learned.is_troubled()
    }

    /// A hold or parking that refuses every call, with the time that it has left.
    #[inline]
    pub(super) fn gate(&self, now: Instant) -> Option<(BreakerState, Option<Duration>)> {
        self.sync_from_fleet(now);
        if self.target.live.is_held.load(Relaxed) {
            return Some((BreakerState::Held, None));
        }
        let wait = self.account.state.if_troubled()?.parking.gate.refusal(now)?;
        Some((BreakerState::Parked, Some(wait)))
    }

    pub(super) fn standing(
        &self,
        class: Class,
        priority: Priority,
        arrived: Instant,
        now: Instant,
    ) -> Standing {
        let gate = self.gate(now);
        // Those who are waiting come first for any room that time has made.
        let learned = &mut *self.learned.lock();
        learned.queues.hand_out(&mut learned.health, now);
        let mut standing = learned.health.standing(class, arrived, now);
        if !learned.queues.room.admits(&learned.health, class, priority, now) {
            standing.access = standing.access.max(Access::Full);
        }
        match gate {
            None => standing,
            // One refusal can be wrong, so a call with nowhere else to go still tries.
            Some((BreakerState::Parked, wait)) if self.target.settings.avoids_harm() => {
                let next_probe = standing.trouble.and_then(|trouble| trouble.next_probe);
                let retry_after = wait.unwrap_or_default();
                let parked = Troubled {
                    symptom: Symptom::NoCredit,
                    severity: Severity::All,
                    next_probe,
                    has_copy_out: true,
                    delays_probes: true,
                    is_misconfigured: false,
                    spares_others: false,
                    last_news: now,
                    retry_after,
                };
                Standing { trouble: Some(parked), ..standing }
            }
            Some(_) => Standing { access: Access::Shut, ..Standing::default() },
        }
    }

    /// Why it takes no call of `class`.
    pub(super) fn refusal(&self, class: Class, now: Instant) -> Error {
        let (symptom, wait) = match (self.gate(now), self.standing(class, Priority::Normal, now, now).trouble)
        {
            (Some((BreakerState::Parked, wait)), _) => (Symptom::NoCredit, wait),
            (None, Some(trouble)) => (trouble.symptom, Some(trouble.retry_after)),
            _ => {
                return Error::new(
                    ErrorKind::CircuitOpen,
                    "an operator has held the deployment out of service",
                );
            }
        };
        let kind = match symptom {
            Symptom::Paused | Symptom::RateLimited => ErrorKind::RateLimited,
            Symptom::NoCredit => ErrorKind::QuotaExhausted,
            _ => ErrorKind::CircuitOpen,
        };
        let error = Error::new(kind, format!("the deployment {}", symptom.describe()));
        wait.into_iter().fold(error, Error::with_retry_after)
    }

    pub(super) fn queue_is_full(&self) -> Error {
        let room = self.target.settings.queue;
        Error::new(
            ErrorKind::QueueFull,
            format!("the deployment's queue of {room} calls is full; try again shortly, or raise `queue`"),
        )
    }

    /// The calls that wait for a permit, a rate or a quota.
    pub(super) fn waiting_for_limits(&self, down_to: Priority) -> u32 {
        let (for_permit, for_rate) = self.target.limits.waiting(down_to);
        for_permit + for_rate + self.account.learned.state.lock().waiting(down_to)
    }

    /// Whether a new call would have to wait for a permit, a rate or a quota.
    pub(super) fn is_busy(&self, priority: Priority) -> bool {
        self.waiting_for_limits(priority) > 0 || self.target.limits.is_full(priority)
    }

    /// Has low calls leave room for a call that is not low, here and in the fleet.
    #[inline]
    pub(super) fn note_caller(&self, learned: &mut Learned, priority: Priority, now: Instant) {
        if let Some(until) = learned.queues.room.headroom.note(priority, now) {
            self.share_headroom(until, now);
        }
    }

    /// The state, and the time until it next lets a call through.
    pub(crate) fn state(&self, now: Instant) -> (BreakerState, Option<Duration>) {
        self.gate(now).unwrap_or_else(|| {
            match self.learned.if_troubled().and_then(|learned| learned.health.outage(now)) {
                None => (BreakerState::Closed, None),
                Some((Symptom::BreakerOpen, Duration::ZERO)) => (BreakerState::HalfOpen, None),
                Some((_, wait)) => (BreakerState::Open, Some(wait).filter(|wait| !wait.is_zero())),
            }
        })
    }

    /// Takes a call through the gates, unless one has closed. A first attempt of `tokens` adds to the retry budget.
    #[inline]
    pub(super) fn enter(
        &self,
        entry: &Entry,
        priority: Priority,
        grant: Option<Grant>,
        tokens: Option<u64>,
        now: Instant,
    ) -> Option<(Ticket, Pass)> {
        let mut account = self.account.state.if_troubled();
        let pass = match &mut account {
            _ if self.target.live.is_held.load(Relaxed) => None,
            Some(account) => account.parking.gate.enter(now).ok().or(self
                .target
                .settings
                .avoids_harm()
                .then_some(Pass::LAST_RESORT)),
            None => Some(Pass::default()),
        };
        let learned = &mut *self.learned.lock();
        grant.into_iter().for_each(|grant| learned.health.give_back(grant));
        self.note_caller(learned, priority, now);
        let has_room = grant.is_some()
            || entry.purpose != Purpose::Answer
            || learned.queues.room.admits(&learned.health, entry.class, priority, now);
        let Some(ticket) = pass.filter(|_| has_room).and_then(|_| learned.health.enter(entry, grant, now))
        else {
            account
                .zip(pass)
                .into_iter()
                .for_each(|(mut account, pass)| _ = account.parking.gate.leave(pass));
            return None;
        };
        tokens.into_iter().for_each(|tokens| learned.budget.deposit(tokens, now));
        Some((ticket, pass?))
    }

    /// Records what a call shows about the account: an answer, a brief pause, or that its credit is spent.
    #[inline]
    pub(super) fn leave_account(&self, pass: Pass, result: Option<Result<(), &Error>>, now: Instant) {
        let error = result.and_then(Result::err);
        let named = error.and_then(Error::named_wait);
        if let Some(wait) = named.filter(|_| error.is_some_and(|error| error.culprit() == Culprit::FlexTier))
        {
            self.account.pause_flex(wait, now);
        } else if let Some(wait) = named.filter(|_| error.is_some_and(Error::is_retryable))
            && self.learned.lock().health.heeds_pause(now)
            && wait <= BRIEF_WAIT
        {
            self.account.pause(after(now, wait));
            self.share_pause(now);
        }
        let is_exhausted = error.is_some_and(|error| error.kind() == ErrorKind::QuotaExhausted);
        if !(is_exhausted || pass.is_probe || pass.is_last_resort) {
            return;
        }
        let change = {
            let parking = &mut self.account.state.lock().parking;
            match result {
                _ if is_exhausted => parking.exhausted(pass, named, self.target.env.draw(), now),
                Some(Ok(())) => parking.answered(pass),
                _ => {
                    parking.gate.leave(pass);
                    None
                }
            }
        };
        self.announce_parking(change);
        self.share_parking(change, now);
    }

    pub(super) fn rebut(&self, class: Class) {
        let now = Instant::now();
        self.learn(now, |health, settings| health.rebut(class, settings, now));
    }

    pub(super) fn announce(&self, change: Change) {
        let (deployment, model) = (&*self.target.name, &*self.model);
        let whom = |class: Option<Class>| class.map(|class| format!("for {class}, ")).unwrap_or_default();
        let (state, wait) = match change {
            // A caller's own key is no news to the operator.
            Change::Troubled { symptom: Symptom::BadKey, .. } if self.owner.is_caller() => return,
            Change::Troubled { symptom: Symptom::NoCredit, .. } => return,
            Change::Troubled { symptom: Symptom::BreakerOpen, first_probe, .. } => {
                tracing::warn!(deployment, model, "breaker opened; next probe in {}", Short(first_probe));
                (BreakerState::Open, Some(first_probe))
            }
            Change::Troubled { symptom, class, first_probe } => {
                tracing::warn!(
                    deployment,
                    model,
                    "{}the deployment {}; it is probed until it is well",
                    whom(class),
                    symptom.describe()
                );
                (BreakerState::Open, Some(first_probe))
            }
            Change::Recovered(class) => {
                tracing::info!(deployment, model, "{}the deployment is answering again", whom(class));
                (BreakerState::Closed, None)
            }
            Change::Limited { class, calls } => {
                return tracing::warn!(
                    deployment,
                    model,
                    "limited to {calls} at once for now, because the deployment is overloaded by {class}"
                );
            }
            Change::StillDown(_) => return,
        };
        self.target.env.emit(|| Event::Breaker { deployment, model, state, wait });
    }

    pub(super) fn announce_parking(&self, change: Option<gate::Change>) {
        let (deployment, model) = (&*self.target.name, &*self.model);
        let (state, wait) = match change {
            None => return,
            Some(gate::Change::Tripped(wait)) => {
                tracing::warn!(deployment, model, "parked for {}: quota_exhausted", Short(wait));
                (BreakerState::Parked, Some(wait))
            }
            Some(gate::Change::Reset) => {
                tracing::info!(deployment, model, "no longer parked");
                (BreakerState::Closed, None)
            }
        };
        self.target.env.emit(|| Event::Breaker { deployment, model, state, wait });
    }

    /// Ends any outage, learned limit, parking and pause.
    pub fn reset(&self) {
        self.reset_fleet();
        self.learn(Instant::now(), |health, _| {
            health.forget_trouble();
            health.forget_limits();
        });
        let mut state = self.account.state.lock();
        state.parking.reset();
        state.paused_until = None;
        state.flex_paused_until = None;
    }

    /// Learns the quota from the headers of the reply to the call at `mark`.
    #[cfg(feature = "http")]
    pub fn observe(&self, headers: &http::HeaderMap, mark: crate::policy::quota::Mark) {
        let readings = crate::classify::quota_readings(headers, || self.target.env.date());
        if readings.iter().any(Option::is_some) {
            let now = Instant::now();
            self.account.learned.change(|quota| {
                readings.into_iter().flatten().for_each(|reading| quota.observe(reading, mark, now));
            });
        }
    }

    /// How busy it is, for the pools that it is a member of, or else whether it is due for a probe.
    pub fn load(&self, class: Class, now: Instant) -> Result<crate::policy::pool::Load, bool> {
        if self.gate(now).is_some() || self.account.pause_left_for(class, now).is_some() {
            return Err(false);
        }
        let (running, waiting) =
            (self.target.live.in_flight.load(Relaxed), self.waiting_for_limits(Priority::Low));
        let learned = self.learned.lock();
        let standing = learned.health.standing(class, now, now);
        if let Some(trouble) = standing.trouble {
            return Err(trouble.next_probe.is_some_and(|at| at <= now));
        }
        let waiting = waiting + learned.queues.lengths().map(|(_, length)| length).sum::<u32>();
        let is_full = waiting > 0
            || standing.access != Access::Open
            || self.target.settings.concurrency.is_some_and(|most| running >= most);
        let (failures, usual) = learned.health.form(class, now);
        Ok(crate::policy::pool::Load::new(running + waiting, failures, usual, is_full))
    }
}
