//! Builds a router from its deployments, routes and cache, and checks them.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::SystemTime;

use super::cache::CacheStore;
use super::clients::client;
use super::resources::Resources;
use super::response::report::{Reporter, RequestReport};
use super::routing::routes::Routes;
use super::routing::table::Table;
use super::upstream::Upstream;
use super::{Cache, Deployment, Route, Router, Transport};
use evenkeel_core::pipeline::{Env, NamedClient, share_rates};
use evenkeel_core::spend::Ledger;
use evenkeel_core::{ConfigError, Event};

/// The header in which a simulated router tells its transport which deployment a call is for.
pub const SIMULATED_DEPLOYMENT: &str = "x-evenkeel-deployment";

/// The deployments, routes and cache of a [`Router`].
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct RouterBuilder {
    deployments: Vec<Deployment>,
    routes: Vec<Route>,
    cache: Option<Cache>,
    env: Env,
    resources: Resources,
    clients: Vec<NamedClient>,
    reporter: Option<Reporter>,
    ledger: Ledger,
    records_usage: bool,
    is_adaptive: Option<bool>,
    previous: Option<Router>,
}

impl RouterBuilder {
    /// Adds a deployment.
    pub fn deployment(mut self, deployment: Deployment) -> Self {
        self.deployments.push(deployment);
        self
    }

    /// Adds a route. With none, every request goes to all the deployments, in the order of adding.
    pub fn route(mut self, route: Route) -> Self {
        self.routes.push(route);
        self
    }

    /// Adds a named client, whose requests are made with [`Router::call_as`].
    pub fn client(mut self, client: NamedClient) -> Self {
        self.clients.push(client);
        self
    }

    /// Sets [`adaptive`](evenkeel_core::PipelineBuilder::adaptive) for every deployment whose policy does not. It is on by
    /// default, as in the gateway.
    pub fn adaptive(mut self, enabled: bool) -> Self {
        self.is_adaptive = Some(enabled);
        self
    }

    /// Turns the cache on.
    pub fn cache(mut self, cache: Cache) -> Self {
        self.cache = Some(cache);
        self
    }

    /// Calls `listener` for each request, attempt, retry and breaker change. It runs on the call's task, so keep
    /// it quick.
    pub fn on_event(mut self, listener: impl Fn(&Event<'_>) + Send + Sync + 'static) -> Self {
        self.env.listener = Some(Arc::new(listener));
        self
    }

    /// Goes on from the state of a router that this one replaces: the breakers, pauses, quotas and permits of
    /// each deployment that keeps its name, URL and key, and the cache if nothing that decides an answer changed.
    pub fn replacing(mut self, previous: &Router) -> Self {
        self.previous = Some(previous.clone());
        self
    }

    /// The most bytes that one compressed request may unpack to. The default is 64 MiB.
    pub fn max_body(mut self, bytes: u64) -> Self {
        self.resources.max_body = bytes;
        self
    }

    /// The most bytes of memory for all the large requests and replies in progress. The default is 1 GiB.
    pub fn max_buffered(mut self, bytes: u64) -> Self {
        self.resources.max_buffered = bytes;
        self
    }

    /// Keeps the origins of stored things in `ledger`, and with `records_usage` each day's usage too.
    #[doc(hidden)]
    pub fn ledger(mut self, ledger: Ledger, records_usage: bool) -> Self {
        self.ledger = ledger;
        self.records_usage = records_usage;
        self
    }

    /// Gives `reporter` the report of each request that has an id, when the request ends.
    #[doc(hidden)]
    pub fn on_report(mut self, reporter: impl Fn(Box<RequestReport>) + Send + Sync + 'static) -> Self {
        self.reporter = Some(Reporter(Arc::new(reporter)));
        self
    }

    /// Makes the router repeat exactly on a paused clock: its draws come from `seed`, and its date starts at `date`.
    #[doc(hidden)]
    pub fn simulate(mut self, seed: u64, date: SystemTime) -> Self {
        self.env.simulate(seed, date);
        for deployment in &mut self.deployments {
            deployment.headers.push((SIMULATED_DEPLOYMENT.into(), (*deployment.policy.name).into()));
        }
        self
    }

    /// Makes the router, or names a setting that is wrong and the deployment, route or client that it is in.
    pub fn build(self, transport: impl Transport) -> Result<Router, ConfigError> {
        Ok(self.check()?.start(Arc::new(transport)))
    }

    /// All of [`build`](Self::build) that can fail. It changes nothing that a router being replaced would notice.
    #[doc(hidden)]
    pub fn check(mut self) -> Result<CheckedRouter, ConfigError> {
        let previous = self.previous.as_ref().map(|router| &*router.table);
        let runtime = previous.map(|table| table.runtime.clone()).unwrap_or_default();
        if self.deployments.is_empty() {
            return Err(ConfigError::new("deployments", "is empty; add at least one"));
        }
        share_rates(self.deployments.iter_mut().map(|deployment| &mut deployment.policy));
        let (mut upstreams, mut places) = (Vec::<Upstream>::new(), BTreeMap::new());
        for mut deployment in self.deployments {
            if let Some(enabled) = self.is_adaptive {
                deployment.policy.adaptive_by_default(enabled);
            }
            let name = deployment.policy.name.clone();
            if places.insert(name.clone(), upstreams.len()).is_some() {
                return Err(ConfigError::new("name", "is given twice").in_part("deployment", &name));
            }
            let upstream = Upstream::new(deployment, &self.env, &runtime);
            upstreams.push(upstream.map_err(|error| error.in_part("deployment", &name))?);
        }
        if self.routes.is_empty() {
            self.routes.push(Route::new("*", upstreams.iter().map(Upstream::name)));
        }
        let routes = Routes::new(self.routes, &mut upstreams)?;
        let mut clients = BTreeMap::new();
        for settings in self.clients {
            let name = settings.name.clone();
            let client =
                client(settings, &routes, &runtime).map_err(|error| error.in_part("client", &name))?;
            clients.insert(name, Arc::new(client));
        }
        let mut table = Table {
            upstreams,
            places,
            routes,
            clients,
            runtime,
            cache: None,
            ledger: self.ledger,
            records_usage: self.records_usage,
            resources: self.resources.succeeding(previous.map(|old| &old.resources)),
            env: self.env,
            reporter: self.reporter,
        };
        if let Some(cache) = self.cache {
            let kept =
                previous.filter(|old| gives_same_answers(old, &table)).and_then(|old| old.cache.clone());
            table.cache = Some(match kept {
                Some(kept) if kept.settings == cache => kept,
                _ => CacheStore::new(cache, table.resources.memory.clone())?,
            });
        }
        Ok(CheckedRouter(table))
    }
}

/// A router whose settings are all valid, and not yet in force.
pub struct CheckedRouter(Table);

impl CheckedRouter {
    pub fn start(self, transport: Arc<dyn Transport>) -> Router {
        let table = self.0;
        table.resources.memory.set_limit(table.resources.max_buffered);
        table.deployments().iter().for_each(|upstream| upstream.activate(&table.runtime));
        table.clients.values().for_each(|client| client.activate());
        Router { table: Arc::new(table), transport }
    }
}

fn gives_same_answers(old: &Table, new: &Table) -> bool {
    fn same<T>(old: &[T], new: &[T], is_same: impl Fn(&T, &T) -> bool) -> bool {
        old.len() == new.len() && old.iter().zip(new).all(|(old, new)| is_same(old, new))
    }
    same(&old.upstreams, &new.upstreams, Upstream::answers_like)
        && same(&old.routes.all, &new.routes.all, |old, new| {
            old.name == new.name && old.settings.steps == new.settings.steps
        })
}
