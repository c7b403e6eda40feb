//! The simulated providers of one run, as a router or an SDK reaches them.

use std::sync::Arc;
use std::time::Duration;

use evenkeel::Error;
use evenkeel::router::{Body, Payload, Sending, Transport};
use evenkeel_router::SIMULATED_DEPLOYMENT;
use http::{Request, Response};
use parking_lot::Mutex;
use tokio::time::Instant;

use super::{Requests, Simulation, start_date};
use crate::Provider;
use crate::call_plan::{CallPlan, Outcome};
use crate::connections::Reuse;
use crate::request::{MockRequest, api_of};

/// One provider for each deployment, whatever its URL.
pub struct Network {
    pub names: Vec<Arc<str>>,
    providers: Vec<Provider>,
    requests: Arc<Requests>,
    pub start: Instant,
    /// Every call so far, if the run is to be judged.
    pub log: Option<Mutex<Vec<Sent>>>,
}

/// A call, as its provider saw it.
#[derive(Clone, Copy)]
pub struct Sent {
    pub at: Duration,
    pub request: usize,
    pub deployment: usize,
    pub outcome: Outcome,
    pub silence: Duration,
}

impl Network {
    pub fn new(simulation: &Simulation<'_>, reuse: Reuse) -> Self {
        let Simulation { scenario, seed, stops, requests, .. } = simulation;
        let providers = stops.iter().enumerate().map(|(position, stop)| {
            let provider = Provider::new(scenario, position, *seed).terse_within(stop.settings.idle);
            provider.start(start_date());
            provider.reached_with(reuse)
        });
        Self {
            names: stops.iter().map(|stop| stop.name.clone()).collect(),
            providers: providers.collect(),
            requests: requests.clone(),
            start: Instant::now(),
            log: scenario.judge.then(Mutex::default),
        }
    }

    /// Hands a call to its provider. [`answer`](Self::answer) must follow at once.
    pub fn plan(&self, deployment: usize, request: usize, call: &MockRequest) -> CallPlan {
        let plan = self.providers[deployment].plan(call);
        if let Some(log) = &self.log {
            let (at, silence) = (self.start.elapsed(), plan.silence(call.stream));
            log.lock().push(Sent { at, request, deployment, outcome: plan.outcome, silence });
        }
        plan
    }

    pub async fn answer(
        &self,
        deployment: usize,
        call: MockRequest,
        plan: CallPlan,
        connect_timeout: Option<Duration>,
    ) -> Result<Response<Body>, Error> {
        self.providers[deployment].answer(call, plan, connect_timeout).await
    }

    async fn carry(&self, request: Request<Payload>) -> Result<Response<Body>, Error> {
        let (head, payload) = request.into_parts();
        let wanted = head.headers.get(SIMULATED_DEPLOYMENT);
        let deployment = self.names.iter().position(|name| wanted.is_some_and(|wanted| wanted == &**name));
        let (connect_timeout, needs_new_connection) =
            (payload.connect_timeout(), payload.needs_new_connection());
        let (deployment, number) = (deployment.zip(self.requests.number_in(&payload.into_bytes())))
            .ok_or_else(|| Error::other("the call is not one of the simulated load"))?;
        // The payload lacks the prompt's padding.
        let mut call = self.requests.mock_request(number);
        // A deployment that translates is called in its own API.
        call.api = api_of(head.uri.path()).unwrap_or(call.api);
        if needs_new_connection {
            self.providers[deployment].expect_new_connection();
        }
        let plan = self.plan(deployment, number, &call);
        self.answer(deployment, call, plan, connect_timeout).await
    }
}

/// The router's way into a network.
pub struct Wire(pub Arc<Network>);

impl Transport for Wire {
    fn send(&self, request: Request<Payload>) -> Sending<'_> {
        Box::pin(self.0.carry(request))
    }
}
