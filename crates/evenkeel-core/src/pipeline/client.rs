//! A named client: one of a router's callers, with limits of its own.
//!
//! Its concurrency and rates count requests, so retries and races do not use them up. Its budget counts attempts,
//! because each is billed.

use std::collections::BTreeSet;
use std::sync::Arc;

use tokio::time::Instant;

use super::admission::{Grant, Limiters, Limits, Waiter};
use super::billing::check_limits;
use super::{Plan, Preset, Size};
use crate::error::{Culprit, blame};
use crate::fleet::Membership;
use crate::policy::overrides::Overrides;
use crate::policy::request::Route;
use crate::policy::settings::{LimitSettings, within};
use crate::{ConfigError, Error, ErrorKind, Priority, SpendLimit, Usage};

/// One of a router's callers, such as a team or a job. Its limits count requests, so retries do not use them up.
#[derive(Clone, Debug)]
#[must_use]
pub struct NamedClient {
    #[doc(hidden)]
    pub name: Arc<str>,
    #[doc(hidden)]
    pub routes: Option<BTreeSet<String>>,
    limits: LimitSettings,
    weight: u32,
    priority: Priority,
    overrides: Overrides,
    budget: Option<SpendLimit>,
    fleet: Option<Arc<dyn Membership>>,
}

impl NamedClient {
    /// A client with no limits, which may use every route.
    pub fn new(name: impl Into<String>) -> Self {
        let limits = Preset::default().settings().limits();
        Self {
            name: name.into().into(),
            routes: None,
            limits,
            weight: 1,
            priority: Priority::Normal,
            overrides: Overrides::default(),
            budget: None,
            fleet: None,
        }
    }

    /// The only routes that it may use.
    pub fn routes(self, routes: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { routes: Some(routes.into_iter().map(Into::into).collect()), ..self }
    }

    /// How many of its requests may run at once. Up to 1024 more wait.
    pub fn concurrency(self, running: u32) -> Self {
        Self { limits: LimitSettings { concurrency: Some(running), ..self.limits }, ..self }
    }

    /// Limits how many requests it makes each minute.
    pub fn requests_per_minute(self, limit: u64) -> Self {
        Self { limits: LimitSettings { requests_per_minute: Some(limit), ..self.limits }, ..self }
    }

    /// Limits how many tokens it uses each minute.
    pub fn tokens_per_minute(self, limit: u64) -> Self {
        Self { limits: LimitSettings { tokens_per_minute: Some(limit), ..self.limits }, ..self }
    }

    /// How many of its calls go at each of its turns in a queue, from 1 (the default) to 100.
    pub fn weight(self, weight: u32) -> Self {
        Self { weight, ..self }
    }

    /// Where its calls stand in every queue. A request can lower its own with `x-evenkeel-priority: low`.
    pub fn priority(self, priority: Priority) -> Self {
        Self { priority, ..self }
    }

    /// How its streams are delivered, and its timeouts.
    pub fn overrides(self, overrides: Overrides) -> Self {
        Self { overrides, ..self }
    }

    /// Counts each of its attempts against `limit`, beside any limit of the deployment's.
    pub fn spend_limit(self, limit: &SpendLimit) -> Self {
        Self { budget: Some(limit.clone()), ..self }
    }

    /// Makes its limits the whole fleet's.
    pub fn fleet(self, fleet: &(impl Membership + Clone)) -> Self {
        Self { fleet: Some(Arc::new(fleet.clone())), ..self }
    }
}

/// A named client at work.
#[derive(Debug)]
pub struct Client {
    pub name: Arc<str>,
    /// Stands for it in queues and records. Not zero.
    pub id: u64,
    pub(super) weight: u32,
    pub priority: Priority,
    pub overrides: Overrides,
    routes: Option<BTreeSet<String>>,
    limits: Limits,
    budget: Option<SpendLimit>,
}

impl Client {
    pub fn new(settings: NamedClient, id: u64, limiters: &Limiters) -> Result<Self, ConfigError> {
        let NamedClient { name, routes, limits, weight, priority, overrides, budget, fleet } = settings;
        if !(1..=64).contains(&name.len()) || name.contains(char::is_control) {
            return Err(ConfigError::new("name", "must have a name of 1 to 64 bytes, on one line"));
        }
        within("weight", weight, 1, 100)?;
        limits.check()?;
        overrides.check()?;
        // No deployment's name has that dot.
        let key = format!("client\u{b7}{name}");
        let limits = Limits::new(&key, None, limits, fleet.as_ref(), Some(limiters));
        Ok(Self { name, id, weight, priority, overrides, routes, limits, budget })
    }

    /// Puts its limits into force, once the whole config is known to be valid.
    pub fn activate(&self) {
        self.limits.activate(self.budget.as_ref());
    }

    /// Its own limit on spending.
    pub fn spend_limit(&self) -> Option<&SpendLimit> {
        self.budget.as_ref()
    }

    pub fn may_use(&self, route: &str) -> bool {
        self.routes.as_ref().is_none_or(|routes| routes.contains(route))
    }

    pub fn limits_traffic(&self) -> bool {
        self.limits.settings.concurrency.is_some() || self.limits.settings.has_rates()
    }

    /// Waits until a request is within the client's concurrency and rates.
    pub async fn wait_turn(self: &Arc<Self>, plan: &Plan<'_>) -> Result<ClientPermit, Error> {
        let Plan { scopes, terms, size, .. } = *plan;
        // A request does not wait only to be refused.
        if self.budget.is_some() {
            let limits = crate::spend::Limits([None, self.budget.clone(), None]);
            let checks = scopes.iter().map(|scope| check_limits(&limits, scope, size));
            checks.reduce(|first, next| first.or_else(|error| next.map_err(|_| error))).transpose()?;
        }
        let deadline = (0..scopes.len()).map(|place| terms.deadline(plan.settings(place))).min();
        let call = plan.call(0, size, deadline.unwrap_or(terms.arrived));
        let (room, now) = (self.limits.settings.queue, Instant::now());
        let mut waiter = Waiter { call: &call, scope: &scopes[0], room, since: now, now };
        let mut permit =
            ClientPermit { client: self.clone(), grant: Grant::default(), size, has_waited: false };
        self.admit(&mut permit.grant, &mut waiter).await.map_err(|cause| self.over_limit(&cause))?;
        permit.has_waited = waiter.now > now;
        Ok(permit)
    }

    async fn admit(&self, grant: &mut Grant, waiter: &mut Waiter<'_>) -> Result<(), Error> {
        let size = waiter.call.size;
        self.limits.check_size(size)?;
        self.limits.acquire(grant, size.quota_cost(), waiter).await?;
        waiter.check_time_left()?;
        self.limits.send(grant, size.quota_cost(), waiter.now);
        Ok(())
    }

    fn over_limit(&self, cause: &Error) -> Error {
        let full =
            format!("{} of its requests are already waiting; try again shortly", self.limits.settings.queue);
        let reason = if cause.kind() == ErrorKind::QueueFull { &full } else { cause.message() };
        let error = Error::new(
            cause.kind(),
            format!("the client `{}` has reached a limit of its own: {reason}", self.name),
        );
        blame(cause.retry_after().into_iter().fold(error, Error::with_retry_after), Culprit::Client).unsent()
    }
}

/// One request's place under its client's limits. Dropping it frees the place.
#[derive(Debug)]
pub struct ClientPermit {
    client: Arc<Client>,
    grant: Grant,
    size: Size,
    pub has_waited: bool,
}

impl ClientPermit {
    /// Replaces the estimate of the tokens with the answer's `usage`, or else with the prompt's alone.
    pub fn settle(&mut self, usage: Option<Usage>) {
        let tokens = self.size.counted_tokens(usage.unwrap_or(Usage::new(self.size.input, 0)));
        self.client.limits.settle(&mut self.grant, self.size.quota_cost(), tokens, Instant::now());
    }
}

impl Drop for ClientPermit {
    fn drop(&mut self) {
        self.client.limits.release(&self.grant, self.size.quota_cost());
    }
}
