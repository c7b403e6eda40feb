//! A named client's limits. They are a deployment's limiters and a spend limit, applied to one client's requests.
//!
//! Its concurrency and rates count requests, so retries and races do not use them up. Its budget counts attempts,
//! because each is billed.

use std::collections::BTreeSet;
use std::sync::Arc;

use tokio::time::Instant;

use super::admission::{Admission, admit};
use super::billing::{check_limits, keep_in_fleet};
use super::{Call, Env, PipelineBuilder, Scope, Size, Target};
use crate::error::{Culprit, blame};
use crate::policy::class::Class;
use crate::spend::Limits;
use crate::{ConfigError, Error, ErrorKind, SpendLimit, Usage};

/// What the operator has set for one client.
#[derive(Clone, Debug)]
pub struct ClientSettings {
    /// Stands for it in queues. Not zero.
    pub id: u64,
    /// Its name, concurrency, rates, spend limit, fleet and listener. Nothing else in it is used.
    pub policy: PipelineBuilder,
    /// How many of its calls go at each of its turns in a queue.
    pub weight: u32,
    /// The routes that it may use, unless it may use all.
    pub routes: Option<BTreeSet<String>>,
}

/// A named client of a router.
#[derive(Debug)]
pub struct Client {
    /// As in the config.
    pub name: Arc<str>,
    /// See [`ClientSettings::id`].
    pub id: u64,
    pub(super) weight: u32,
    routes: Option<BTreeSet<String>>,
    scope: Arc<Scope>,
    budget: Option<SpendLimit>,
}

impl Client {
    /// With `old`, goes on from the permits and allowances that the client's requests are using.
    pub fn new(settings: ClientSettings, old: Option<&Self>) -> Result<Self, ConfigError> {
        let ClientSettings { id, mut policy, weight, routes } = settings;
        let name = policy.name.clone();
        keep_in_fleet(&policy);
        let budget = policy.spend.take();
        // A fleet knows each queue by its name, and no deployment's has that dot.
        policy.name = format!("client\u{b7}{name}").into();
        let mut target = Target::new(policy, Some(String::new()))?;
        old.inspect(|old| target.inherit(&old.scope.target));
        let scope = Arc::new(Scope::new(Arc::new(target), "", 0));
        Ok(Self { name, id, weight, routes, scope, budget })
    }

    /// Applies its limits to what it has inherited, once the whole router is known to be valid.
    pub fn activate(&self) {
        self.scope.target.activate();
    }

    /// Its own limit on spending.
    pub fn spend_limit(&self) -> Option<&SpendLimit> {
        self.budget.as_ref()
    }

    pub fn may_use(&self, route: &str) -> bool {
        self.routes.as_ref().is_none_or(|routes| routes.contains(route))
    }

    /// Its listener, which hears of its own requests and attempts.
    pub fn env(&self) -> &Env {
        &self.scope.target.env
    }

    pub fn limits_traffic(&self) -> bool {
        let own = &self.scope.target.settings;
        own.concurrency.is_some() || own.requests_per_minute.is_some() || own.tokens_per_minute.is_some()
    }

    /// Waits until a request that could go to `scopes` is within the client's concurrency and rates.
    pub async fn wait_turn(
        &self,
        scopes: &[Arc<Scope>],
        (size, class): (Size, Class),
        (arrived, deadline): (Instant, Instant),
    ) -> Result<ClientPermit, Error> {
        // A request does not wait only to be refused.
        if self.budget.is_some() {
            let limits = Limits([None, self.budget.clone(), None]);
            let checks = scopes.iter().map(|scope| check_limits(&limits, scope, size));
            checks.reduce(|first, next| first.or_else(|error| next.map_err(|_| error))).transpose()?;
        }
        let call = Call {
            arrived,
            deadline,
            gives_up_at: deadline,
            is_last_chance: false,
            client: 0,
            size,
            class,
            answered_at: scopes.first().unwrap_or(&self.scope),
            context: None,
            waits_for_money: &false.into(),
        };
        let now = Instant::now();
        let mut admission =
            admit(&self.scope, &call, now, now).await.map_err(|error| match error.kind() {
                ErrorKind::QueueFull => {
                    let waiting = self.scope.target.settings.queue;
                    let message = format!("{waiting} of its requests are already waiting; try again shortly");
                    over_limit(&self.name, &error, &message)
                }
                _ => over_limit(&self.name, &error, error.message()),
            })?;
        admission.send();
        Ok(ClientPermit { admission, size })
    }
}

fn over_limit(client: &str, cause: &Error, message: &str) -> Error {
    let error =
        Error::new(cause.kind(), format!("the client `{client}` has reached a limit of its own: {message}"));
    blame(cause.retry_after().into_iter().fold(error, Error::with_retry_after), Culprit::Client).unsent()
}

/// One request's place under its client's limits. Dropping it frees the place.
#[derive(Debug)]
pub struct ClientPermit {
    admission: Admission,
    size: Size,
}

impl ClientPermit {
    pub fn has_waited(&self) -> bool {
        self.admission.granted != self.admission.arrived
    }

    /// Replaces the estimate of the tokens with the answer's `usage`, or else with the prompt's alone.
    pub fn settle(&mut self, usage: Option<Usage>) {
        let usage = usage.unwrap_or(Usage::new(self.size.input, 0));
        self.admission.settle(self.size.counted_tokens(usage), Instant::now());
    }
}
