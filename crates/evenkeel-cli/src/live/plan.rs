//! Which model each step of each route is asked for, and in which APIs.

use std::sync::Arc;

use evenkeel::router::{Api, Router};
use evenkeel_router::{RouteStep, StepId};

use super::requests::Test;

/// One step of a route, in one API.
#[derive(Clone)]
pub struct Subject {
    /// Among all subjects, in the order of the routes.
    pub place: usize,
    pub route: String,
    pub deployment: Arc<str>,
    pub base_url: String,
    pub step: StepId,
    /// The model that the request names, which the step may replace.
    pub asked_for: String,
    /// The model that the deployment is asked for, if one is known.
    pub model: Option<String>,
    pub api: Api,
    pub translated_to: Option<Api>,
    pub untried: Option<Untried>,
}

/// Why no call is made.
#[derive(Clone, Copy)]
pub enum Untried {
    ForwardsKey,
    NoModel,
    LacksApi,
}

impl Subject {
    pub fn gets_the_same_calls_as(&self, other: &Self) -> bool {
        self.deployment == other.deployment && self.model == other.model && self.api == other.api
    }

    pub fn tests(&self) -> &'static [Test] {
        if self.api == Api::Embeddings { &[Test::Text] } else { &Test::ALL }
    }
}

pub fn subjects(router: &Router, models: &[String]) -> Vec<Subject> {
    let mut subjects = Vec::new();
    for route in router.outline(None) {
        let named = match route.name.contains('*') {
            true => models.iter().find(|model| router.route_name(model) == Some(&route.name)),
            false => Some(&route.name),
        };
        let apis = route.steps.first().map(|first| apis_of(first, named)).unwrap_or_default();
        for step in &route.steps {
            let model = step.model.as_ref().or(named);
            for &api in &apis {
                let untried = match () {
                    _ if step.forwards_key => Some(Untried::ForwardsKey),
                    _ if model.is_none() => Some(Untried::NoModel),
                    _ => (!step.serves(api)).then_some(Untried::LacksApi),
                };
                subjects.push(Subject {
                    place: subjects.len(),
                    route: route.name.clone(),
                    deployment: step.name.clone(),
                    base_url: step.base_url.clone(),
                    step: step.id,
                    asked_for: named.cloned().unwrap_or_else(|| route.name.replace('*', "any")),
                    model: model.cloned(),
                    api,
                    translated_to: step.translate_to.filter(|_| step.serves(api) && !step.serves_itself(api)),
                    untried,
                });
            }
        }
    }
    subjects
}

/// The APIs in which a route's callers are taken to ask, by its first step.
fn apis_of(first: &RouteStep, named: Option<&String>) -> Vec<Api> {
    let mut apis = first.apis.clone().unwrap_or_else(|| vec![Api::Chat]);
    apis.retain(|&api| api != Api::Embeddings);
    // No model gives both text and vectors.
    let embeds = first.model.as_ref().or(named).is_some_and(|model| model.contains("embed"));
    if apis.is_empty() || embeds { vec![Api::Embeddings] } else { apis }
}
