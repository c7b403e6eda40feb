//! A router's routes, laid open for `evenkeel check` and `evenkeel simulate`.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::Request;

use crate::inbound::options::CallOptions;
use crate::{Api, ParsedRequest, Router};
use evenkeel_core::pipeline::KeyOwner;
use evenkeel_core::pipeline::Scope;
use evenkeel_core::policy::request::Hedging;
use evenkeel_core::policy::settings::Settings;
use evenkeel_core::spend::dollars;
use evenkeel_core::{Error, Usage};
use evenkeel_providers::endpoint::Purpose;

#[derive(Debug)]
pub struct RouteOutline {
    pub name: String,
    pub hedge_after: Option<Duration>,
    /// Whether late calls are raced.
    pub races: bool,
    /// Never empty.
    pub steps: Vec<RouteStep>,
}

/// Names one deployment on one route, to the router that gave it.
#[derive(Clone, Copy, Debug)]
pub struct StepId {
    pub(crate) route: usize,
    pub(crate) upstream: usize,
}

/// One deployment on a route.
#[derive(Clone, Debug)]
pub struct RouteStep {
    pub id: StepId,
    pub forwards_key: bool,
    pub name: Arc<str>,
    /// Members of one pool have the same number.
    pub step: usize,
    pub can_resume: bool,
    pub settings: Settings,
    /// Without its query.
    pub base_url: String,
    /// The model that it would be asked for, if that is known.
    pub model: Option<String>,
    /// The API that requests in others are translated into.
    pub translate_to: Option<Api>,
    pub apis: Option<Vec<Api>>,
    scope: Arc<Scope>,
}

impl RouteStep {
    /// Whether it takes requests in `api`, as they are or translated.
    pub fn serves(&self, api: Api) -> bool {
        self.serves_itself(api) || (self.translate_to.is_some_and(|own| own != api) && api != Api::Embeddings)
    }

    pub fn serves_itself(&self, api: Api) -> bool {
        self.apis.as_ref().is_none_or(|apis| apis.contains(&api))
    }

    pub fn has_guessed_price(&self) -> bool {
        self.scope.has_guessed_price()
    }

    /// In US dollars, if the price is known.
    pub fn cost(&self, usage: Usage) -> Option<f64> {
        self.scope.cost(usage).map(dollars)
    }
}

/// A deployment that may answer a request.
#[derive(Clone, Debug)]
pub struct Destination {
    pub deployment: Arc<str>,
    /// Without its query.
    pub base_url: String,
    /// The model that it would be asked for.
    pub model: String,
    pub is_fallback: bool,
    /// Whether the request has no side effects there.
    pub is_replayable: bool,
    /// What its Batch API would call the endpoint, if it has one that we speak.
    pub batch_url: Option<&'static str>,
}

impl Router {
    /// The name of the route that takes requests for `model`.
    #[doc(hidden)]
    pub fn route_name(&self, model: &str) -> Option<&str> {
        self.table.routes.serving(model).map(|index| &*self.table.routes.all[index].name)
    }

    /// Every route, with `any_model` taken as the model of the requests on each route that is a pattern.
    #[doc(hidden)]
    pub fn outline(&self, any_model: Option<&str>) -> Vec<RouteOutline> {
        let table = &self.table;
        let routes = table.routes.all.iter().enumerate().map(|(place, resolved)| {
            let route = &resolved.settings;
            let asked = if resolved.is_pattern() { any_model } else { Some(&*route.model) };
            let steps = resolved.members().map(|index| {
                let upstream = &table.upstreams[index];
                let (target, model) = (&upstream.target, upstream.model.as_deref().or(asked));
                RouteStep {
                    id: StepId { route: place, upstream: index },
                    forwards_key: upstream.forwards_key(),
                    name: target.name.clone(),
                    step: resolved.step_of.get(&index).copied().unwrap_or_default(),
                    can_resume: upstream.resume_with.is_some(),
                    settings: target.settings.with_timeouts(route.overrides.timeouts),
                    base_url: upstream.base_url.shown(),
                    model: model.map(str::to_owned),
                    translate_to: upstream.translation.api,
                    apis: upstream.apis.clone(),
                    scope: Arc::new(Scope::new(
                        target.clone(),
                        model.unwrap_or_default(),
                        KeyOwner::Deployment,
                    )),
                }
            });
            let hedge_after = if let Hedging::After(wait) = route.hedging { Some(wait) } else { None };
            let races = route.hedging == Hedging::WhenLate;
            RouteOutline { name: route.model.clone(), hedge_after, races, steps: steps.collect() }
        });
        routes.collect()
    }

    /// Everywhere that `request` may go, in its route's order, whatever the deployments' health.
    #[doc(hidden)]
    pub fn destinations(&self, request: Request<Bytes>) -> Result<Vec<Destination>, Error> {
        let table = &self.table;
        let parsed = ParsedRequest::unrecorded(request, CallOptions::default())?;
        let mut found = Vec::<Destination>::new();
        for step in &table.routes.all[table.route_for(&parsed)?].steps {
            let is_fallback = !found.is_empty();
            for upstream in step.members.iter().map(|&index| &table.upstreams[index]) {
                let model = upstream.model_for(&parsed);
                let mixes_vectors = parsed.endpoint.purpose == Purpose::Embed
                    && found.first().is_some_and(|first| first.model != model);
                if upstream.takes(&parsed) && !mixes_vectors {
                    let (deployment, base_url) = (upstream.target.name.clone(), upstream.base_url.shown());
                    found.push(Destination {
                        deployment,
                        base_url,
                        model: model.to_owned(),
                        is_fallback,
                        is_replayable: parsed.is_replayable,
                        batch_url: upstream.batch_url(&parsed),
                    });
                }
            }
        }
        Ok(found)
    }
}
