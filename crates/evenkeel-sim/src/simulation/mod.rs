//! Runs one scenario three times: through the config's router, with a stock SDK, and with no retries.

mod arm;
mod caller;
#[cfg(test)]
mod incidents;
mod load;
mod network;
mod score;
#[cfg(test)]
mod tests;

use std::panic::resume_unwind;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use anyhow::{Context, ensure};
use evenkeel::Usage;
use evenkeel_config::{Api, Config, NullTransport};
use evenkeel_router::RouteStep;

use crate::Scenario;
use crate::report::{Baselines, Report, verdict};
pub use arm::{Arm, Log};
pub use caller::Ended;
pub use load::{Requests, arrivals};
pub use network::Sent;
pub use score::{Score, TimelinePoint};

const MOST_REQUESTS: f64 = 10_000_000.0;
const DEFAULT_MODEL: &str = "gpt-4o";

#[derive(Clone)]
pub struct Simulation<'a> {
    config: &'a Config,
    pub(crate) scenario: &'a Scenario,
    pub(crate) seed: u64,
    pub(crate) requests: Arc<Requests>,
    pub(crate) model: String,
    pub(crate) route: String,
    /// The route's deployments that serve the API. Never empty.
    pub(crate) stops: Vec<RouteStep>,
    /// What the router's estimate adds to a prompt for the JSON around it.
    envelope_tokens: u64,
}

/// 1 January 2029, on which an hour, a day, a week and a month all begin. Prices and spend periods depend on it.
fn start_date() -> SystemTime {
    SystemTime::UNIX_EPOCH + Duration::from_secs(1_861_920_000)
}

impl<'a> Simulation<'a> {
    pub fn new(
        config: &'a Config,
        scenario: &'a Scenario,
        model: Option<&str>,
        api: Option<Api>,
        seed: u64,
    ) -> anyhow::Result<Self> {
        let load = &scenario.load;
        ensure!(
            load.duration.0.as_secs_f64() * load.requests_per_second.0 <= MOST_REQUESTS,
            "{}: `load.duration` times `load.requests_per_second` is above the limit of {MOST_REQUESTS} requests",
            scenario.name
        );
        ensure!(
            f64::from(load.burst.get()) * f64::from(load.turns.get()) <= MOST_REQUESTS,
            "{}: `load.burst` times `load.turns` is above the limit of {MOST_REQUESTS} requests",
            scenario.name
        );
        let router = config.build(config.offline_router()?.simulate(seed, start_date()), NullTransport)?;
        let first_route = config.routes().next().map(|(name, _)| name.as_str()).filter(|&name| name != "*");
        let model = model.or(first_route).unwrap_or(DEFAULT_MODEL);

        let routes = router.outline(Some(model));
        let named = |name: &str| routes.iter().find(|route| route.name == name);
        let route = named(model).or_else(|| named("*")).with_context(|| {
            let known: Vec<_> = routes.iter().map(|route| &route.name).collect();
            format!("--model: no route serves {model:?}; the routes are {known:?}")
        })?;
        let served = || Api::ALL.iter().copied().find(|&api| route.steps[0].serves_itself(api));
        let api = api.or(scenario.api).or_else(served).unwrap_or(Api::Chat);
        for other in load.classes.iter().filter_map(|class| class.model.as_deref()) {
            ensure!(
                named(other).or_else(|| named("*")).is_some_and(|its| its.name == route.name),
                "{}: a class asks for {other:?}, which is not on the route {:?}; a simulation has one route",
                scenario.name,
                route.name
            );
        }
        let requests = Requests::new(api, model, load, seed)
            .context("--model has characters that are not allowed in a Gemini URL path")?;

        // This also refuses an API that no deployment of the route serves.
        let estimated = router.estimate(requests.request(0))?.typical.input;
        Ok(Self {
            config,
            scenario,
            seed,
            envelope_tokens: estimated.saturating_sub(requests.mock_request(0).input_tokens.into()),
            requests: Arc::new(requests),
            model: model.to_owned(),
            route: route.name.clone(),
            stops: route.steps.iter().filter(|stop| stop.serves(api)).cloned().collect(),
        })
    }

    /// The same requests at the same times, with other draws of their faults, lengths and latencies.
    pub(crate) fn with_luck(&self, seed: u64) -> Self {
        Self { seed, ..self.clone() }
    }

    /// How many deployments share the route's first step. The others are backups.
    pub(crate) fn first_choices(&self) -> usize {
        self.stops.iter().take_while(|stop| stop.step == self.stops[0].step).count()
    }

    pub fn run(self) -> anyhow::Result<Report> {
        let duration = self.scenario.load.duration.0;
        let [config, stock_sdk, no_retries] = std::thread::scope(|scope| {
            let simulation = &self;
            [Arm::Through(self.config), Arm::SdkAlone, Arm::NoRetries]
                .map(|arm| scope.spawn(move || simulation.play(arm).map(|played| played.score)))
                .map(|thread| thread.join().unwrap_or_else(|panic| resume_unwind(panic)))
        });
        let (config, baselines) = (config?, Baselines { no_retries: no_retries?, stock_sdk: stock_sdk? });
        let unpriced = self.stops.iter().filter(|stop| stop.cost(Usage::new(1, 1)).is_none());
        Ok(Report {
            verdict: verdict(&config, &baselines.stock_sdk),
            unpriced: unpriced.map(|stop| stop.name.to_string()).collect(),
            config,
            baselines,
            scenario: self.scenario.name.clone(),
            description: self.scenario.description.clone(),
            seed: self.seed,
            route: self.route,
            model: self.model,
            deployments: self.stops.iter().map(|stop| stop.name.to_string()).collect(),
            duration,
            step: score::step_for(duration),
        })
    }
}
