//! Builds a router from its deployments, routes and cache, and checks them.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use super::cache::Store;
use super::host::SIMULATED_DEPLOYMENT;
use super::inbound::decompress::Unpacker;
use super::routing::table::Table;
use super::upstream::Upstream;
use super::{Cache, Deployment, Route, Router, Transport};
use crate::pipeline::{Env, Hedging, rates};
use crate::{ConfigError, Event};

/// The deployments, routes and cache of a [`Router`].
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct RouterBuilder {
    deployments: Vec<Deployment>,
    routes: Vec<Route>,
    cache: Option<Cache>,
    env: Env,
    pub(super) unpacker: Unpacker,
    is_adaptive: bool,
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

    /// Makes every deployment [adaptive](crate::PipelineBuilder::adaptive) whose policy does not say otherwise, as
    /// they are in the gateway. It is off unless this is called.
    ///
    /// The first call that loses a race is left to finish on a task of its own, to show whether its answer was long
    /// or its deployment slow. In every queue, forwarded keys take turns.
    pub fn adaptive(mut self, enabled: bool) -> Self {
        self.is_adaptive = enabled;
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

    pub(super) fn simulate(mut self, seed: u64, date: SystemTime) -> Self {
        self.env.simulate(seed, date);
        for deployment in &mut self.deployments {
            deployment.headers.push((SIMULATED_DEPLOYMENT.into(), (*deployment.policy.name).into()));
        }
        self
    }

    /// Makes the router, or names a setting that is wrong and the deployment or route that it is in.
    pub fn build(self, transport: impl Transport) -> Result<Router, ConfigError> {
        let Self { mut deployments, mut routes, cache, env, is_adaptive, mut unpacker, previous } = self;
        let previous = previous.as_ref().map(|router| &*router.table);
        if deployments.is_empty() {
            return Err(ConfigError::new("deployments", "is empty; add at least one"));
        }
        let old_target = |name: &str| Some(&*previous?.upstream(name)?.target);
        rates::share(deployments.iter_mut().map(|deployment| &mut deployment.policy), old_target);
        let mut upstreams: Vec<Upstream> = Vec::new();
        for mut deployment in deployments {
            if is_adaptive {
                deployment.policy.adaptive_by_default();
            }
            let name = deployment.policy.name.clone();
            if upstreams.iter().any(|upstream| upstream.name() == &*name) {
                return Err(ConfigError::new("name", "is given twice").in_deployment(&name));
            }
            let old = previous.and_then(|table| table.upstream(&name));
            upstreams.push(Upstream::new(deployment, &env, old).map_err(|error| error.in_deployment(&name))?);
        }

        if routes.is_empty() {
            routes.push(Route::new("*", upstreams.iter().map(Upstream::name)));
        }
        let members = routes
            .iter()
            .map(|route| members(route, &routes, &upstreams).map_err(|error| error.in_route(&route.model)));
        let members = members.collect::<Result<_, _>>()?;
        let affinities = previous.map(|table| table.affinities.clone()).unwrap_or_default();
        previous.inspect(|old| unpacker.buffered = old.unpacker.buffered.clone());
        let mut table = Table { upstreams, routes, members, cache: None, affinities, unpacker, env };
        if let Some(cache) = cache {
            let kept =
                previous.filter(|old| gives_same_answers(old, &table)).and_then(|old| old.cache.clone());
            table.cache =
                Some(kept.filter(|kept| kept.settings == cache).map_or_else(|| Store::new(cache), Ok)?);
        }
        table.upstreams.iter().for_each(|upstream| upstream.target.activate());
        Ok(Router { table: Arc::new(table), transport: Arc::new(transport) })
    }
}

fn members(route: &Route, routes: &[Route], upstreams: &[Upstream]) -> Result<Vec<usize>, ConfigError> {
    let wrong = |problem: String| ConfigError::new("deployments", problem);
    if routes.iter().filter(|other| other.model == route.model).count() > 1 {
        return Err(ConfigError::new("model", "has two routes; remove one"));
    }
    if route.hedging == Hedging::After(Duration::ZERO) {
        return Err(ConfigError::new("hedge_after", "must be above zero, or every call would be sent twice"));
    }
    if route.deployments.is_empty() {
        return Err(wrong("is empty; name at least one".into()));
    }
    let mut members = Vec::new();
    for name in &route.deployments {
        let known: Vec<_> = upstreams.iter().map(Upstream::name).collect();
        match known.iter().position(|known| known == name) {
            None => {
                return Err(wrong(format!(
                    "names {name:?}, which is not a deployment; the deployments are {known:?}"
                )));
            }
            Some(index) if members.contains(&index) => {
                return Err(wrong(format!("names {name:?} twice; list each deployment once")));
            }
            Some(index) => members.push(index),
        }
    }
    Ok(members)
}

fn gives_same_answers(old: &Table, new: &Table) -> bool {
    fn same<T>(old: &[T], new: &[T], is_same: impl Fn(&T, &T) -> bool) -> bool {
        old.len() == new.len() && old.iter().zip(new).all(|(old, new)| is_same(old, new))
    }
    same(&old.upstreams, &new.upstreams, Upstream::answers_like)
        && same(&old.routes, &new.routes, |old, new| {
            old.model == new.model && old.deployments == new.deployments
        })
}
