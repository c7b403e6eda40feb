//! Where a route has less to fall back on than its list of deployments suggests.

use evenkeel_config::{Api, Config};
use evenkeel_router::{RouteOutline, RouteStep};

/// A line for each group of APIs that some of the route's deployments lack or translate.
pub fn by_api(route: &RouteOutline) -> Vec<String> {
    let mut groups: Vec<(Vec<String>, String)> = Vec::new();
    for &api in Api::ALL {
        let (with, without): (Vec<_>, Vec<_>) = route.steps.iter().partition(|stop| stop.serves(api));
        if with.is_empty() || route.steps.iter().all(|step| step.serves_itself(api)) {
            continue;
        }
        let label = |step: &&RouteStep| match step.translate_to.filter(|_| !step.serves_itself(api)) {
            Some(own) => format!("{} (translated to {})", step.name, own.as_str()),
            None => step.name.to_string(),
        };
        let order = with.iter().map(label).collect::<Vec<_>>().join(", then ");
        let order = match without.is_empty() {
            true => format!("to {order}"),
            false => format!("only to {order} (not in the `apis` of {})", names(&without, " or ")),
        };
        match groups.iter_mut().find(|(_, other)| *other == order) {
            Some((apis, _)) => apis.push(api.as_str().to_owned()),
            None => groups.push((vec![api.as_str().to_owned()], order)),
        }
    }
    groups.into_iter().map(|(apis, order)| format!("{} calls go {order}", apis.join(", "))).collect()
}

/// The route's steps, as in `a pool of a and b, then c`.
pub fn order(route: &RouteOutline) -> String {
    let step = |members: &[RouteStep]| match members {
        [one] => one.name.to_string(),
        _ => format!(
            "a pool of {}",
            members.iter().map(|member| &*member.name).collect::<Vec<_>>().join(" and ")
        ),
    };
    route.steps.chunk_by(|a, b| a.step == b.step).map(step).collect::<Vec<_>>().join(", then ")
}

/// A deployment that shares no API with the others is no fallback. On `"*"`, that is how APIs are told apart.
pub fn lacks_the_api(route: &RouteOutline) -> Option<String> {
    let (first, behind) = route.steps.split_first().filter(|_| route.name != "*")?;
    let shares = |a: &RouteStep, b: &RouteStep| {
        !std::ptr::eq(a, b) && Api::ALL.iter().any(|&api| a.serves(api) && b.serves(api))
    };
    let apart = behind.iter().find(|stop| !route.steps.iter().any(|other| shares(stop, other)))?;
    Some(format!(
        "{:?} has none of the `apis` of {:?}, so it is no fallback for it; set `translate_to` on it",
        apart.name, first.name
    ))
}

/// Vectors from two models cannot be compared, so the router passes over a deployment with another model.
pub fn embeddings_differ(config: &Config, route: &RouteOutline) -> Option<String> {
    let stops: Vec<_> = route.steps.iter().filter(|stop| stop.serves(Api::Embeddings)).collect();
    // A deployment with no `apis` serves embeddings too, but is seldom meant to.
    let is_meant = |stop: &&RouteStep| {
        config.file.deployments.get(&*stop.name).is_some_and(|deployment| deployment.apis.is_some())
            || stop.model.as_ref().is_some_and(|model| model.to_lowercase().contains("embed"))
    };
    let (first, behind) = stops.split_first()?;
    let other = behind.iter().find(|stop| stop.model != first.model)?;
    (route.name.to_lowercase().contains("embed") || stops.iter().any(is_meant)).then(|| {
        format!(
            "embeddings will not fall back from {:?} to {:?}, because vectors from different models cannot be \
             compared; give both the same `model`",
            first.name, other.name
        )
    })
}

pub fn names(stops: &[&RouteStep], between: &str) -> String {
    stops.iter().map(|stop| &*stop.name).collect::<Vec<_>>().join(between)
}
