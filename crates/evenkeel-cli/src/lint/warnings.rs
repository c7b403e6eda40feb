//! Policies that are valid, and defeat themselves. Each warning names the cause and a way out.

use std::collections::BTreeSet;
use std::time::Duration;

use evenkeel::Usage;
use evenkeel_config::Config;
use evenkeel_core::policy::settings::Settings;
use evenkeel_display::seconds;
use evenkeel_router::{RouteOutline, RouteStep};

use super::coverage::{embeddings_differ, lacks_the_api};
use super::retired::retired_on;
use super::worst_case::{itineraries, silence};

/// In the order of the routes, and each only once.
pub fn find(config: &Config, routes: &[RouteOutline]) -> Vec<String> {
    let mut found = Vec::new();
    let about = |name: &str, warning: String| format!("deployment {name:?}: {warning}");
    for route in routes {
        for stop in &route.steps {
            let unpriced = unpriced(stop).filter(|_| config.limits_spend());
            let own = [
                retries_do_not_fit(&stop.settings),
                breaker_is_starved(&stop.settings),
                unpriced,
                retired(stop),
            ];
            found.extend(own.into_iter().flatten().map(|warning| about(&stop.name, warning)));
        }
        let uncovered = [lacks_the_api(route), embeddings_differ(config, route)];
        found.extend(
            uncovered.into_iter().flatten().map(|warning| format!("route {:?}: {warning}", route.name)),
        );
        for stops in itineraries(route) {
            let shared = [same_endpoint(&stops), hang_is_final(route, &stops), hedge_is_late(route, &stops)];
            found.extend(
                shared.into_iter().flatten().map(|warning| format!("route {:?}: {warning}", route.name)),
            );
        }
    }
    let routed: BTreeSet<&str> =
        routes.iter().flat_map(|route| &route.steps).map(|stop| &*stop.name).collect();
    let idle = config.deployments().filter(|(name, _)| !routed.contains(name.as_str()));
    found.extend(idle.map(|(name, _)| {
        about(name, "no route names it, so it is never called; add it to a route, or remove it".into())
    }));

    let mut seen = BTreeSet::new();
    found.retain(|warning| seen.insert(warning.clone()));
    found
}

fn retries_do_not_fit(settings: &Settings) -> Option<String> {
    let mut waited = Duration::ZERO;
    let retries = settings.jittered_waits(0.0).take_while(|&wait| {
        waited = waited.saturating_add(wait);
        waited < settings.total
    });
    let (fit, wanted) = (retries.count() + 1, settings.max_attempts as usize);
    (fit < wanted && !settings.retries_quickly()).then(|| {
        format!(
            "only {fit} of its {wanted} attempts can fit the deadline of {}, even if each fails at once; lower \
             `max_attempts` or `delay`, or raise `total`",
            span(settings.total)
        )
    })
}

/// Whether its own limits keep a window from ever holding `min_throughput` outcomes.
fn breaker_is_starved(settings: &Settings) -> Option<String> {
    let Settings { breaker, attempt, .. } = *settings;
    let (needed, window) = breaker.thresholds.map(|set| (set.min_throughput, set.window))?;
    let by_concurrency = settings.concurrency.and_then(|permits| {
        let hangs = f64::from(permits) * window.div_duration_f64(attempt).ceil();
        let opens_after = attempt.saturating_mul(needed.div_ceil(permits));
        (hangs < f64::from(needed)).then(|| {
            (format!("at `concurrency` {permits}, calls that hang give it at most {hangs}"), opens_after)
        })
    });
    let by_rate = settings.requests_per_minute.and_then(|rate| {
        let calls = (rate as f64 * window.as_secs_f64() / 60.0).ceil();
        let opens_after = Duration::from_secs_f64(60.0 * f64::from(needed) / rate as f64);
        (calls < f64::from(needed)).then(|| {
            (format!("at `requests_per_minute` {rate}, steady traffic gives it at most {calls}"), opens_after)
        })
    });
    let (cause, opens_after) = by_concurrency.or(by_rate).filter(|_| breaker.enabled)?;
    Some(format!(
        "the breaker needs {needed} outcomes in {}, but {cause}, so it opens only after {} of nothing but \
         failures; lower `min_throughput`",
        span(window),
        span(opens_after)
    ))
}

fn unpriced(stop: &RouteStep) -> Option<String> {
    let model = stop.model.as_ref()?;
    if stop.cost(Usage::default()).is_none() {
        return Some(format!(
            "no price is known for {model:?}, so the spend limit skips this deployment; set `price`"
        ));
    }
    stop.has_guessed_price().then(|| {
        format!(
            "{model:?} is not in the price table, so it is counted at the highest price of its maker's models of that \
             size; set `price` to count it exactly"
        )
    })
}

fn retired(stop: &RouteStep) -> Option<String> {
    let model = stop.model.as_ref()?;
    let day = retired_on(model, &stop.base_url)?;
    Some(format!("the model {model:?} was retired on {day}, so calls to it may fail; name a current one"))
}

fn same_endpoint(stops: &[&RouteStep]) -> Option<String> {
    let mut pairs = stops
        .iter()
        .enumerate()
        .flat_map(|(place, first)| stops[place + 1..].iter().map(move |later| (first, later)));
    let (first, later) =
        pairs.find(|(a, b)| a.base_url.eq_ignore_ascii_case(&b.base_url) && a.model == b.model)?;
    Some(format!(
        "the fallback {:?} has the same endpoint and model as {:?}, so both go down together; it helps \
         only if its key has a quota of its own",
        later.name, first.name
    ))
}

/// Whether one hung call leaves no time for the retry or fallback that should follow it.
fn hang_is_final(route: &RouteOutline, stops: &[&RouteStep]) -> Option<String> {
    let (first, behind) = stops.split_first()?;
    let hang = silence(first);
    let retry_at = first.settings.jittered_waits(0.0).next().map(|wait| hang.saturating_add(wait));
    let has_a_turn = behind.iter().any(|next| hang < next.settings.total)
        || route.hedge_after.is_some_and(|after| after < hang)
        || (route.races && (!behind.is_empty() || first.settings.stretches));
    let missed = match retry_at {
        _ if has_a_turn => return None,
        _ if !behind.is_empty() => "fallback",
        Some(at) if at >= first.settings.total => "retry",
        _ => return None,
    };
    Some(format!(
        "a call to {:?} may hang for {}, which leaves no {missed} time before the deadline; lower `attempt` or \
         raise `total`",
        first.name,
        span(hang)
    ))
}

fn hedge_is_late(route: &RouteOutline, stops: &[&RouteStep]) -> Option<String> {
    let hang = silence(stops.first()?);
    let after = route.hedge_after.filter(|&after| after >= hang)?;
    Some(format!(
        "`hedge_after` is {}, but a slow call has timed out by {}; set it below `attempt`",
        span(after),
        span(hang)
    ))
}

fn span(duration: Duration) -> String {
    seconds(duration.as_secs_f64())
}
