//! The most that one request can take on a route.

use std::time::Duration;

use evenkeel::Usage;
use evenkeel_config::Api;
use evenkeel_display::rounded;
use evenkeel_router::{MOST_MEMBERS_TRIED, MOST_RESUMPTIONS, RouteOutline, RouteStep};
use serde::Serialize;

#[derive(Serialize)]
pub struct WorstCase {
    pub deployments: Vec<String>,
    /// Retries, races and probes, but not the refusals of a provider that is answering others.
    pub max_attempts: u32,
    /// From a healthy start, with no queueing.
    pub seconds_if_all_hang: f64,
    pub deadline_seconds: f64,
    /// Whether a call that is late gets a second attempt beside it.
    pub races: bool,
    /// How old an outage may be for callers to wait for its end.
    pub wait_out_seconds: f64,
    /// The deployments whose breaker has fixed thresholds.
    pub classic_breakers: Vec<String>,
    /// In US dollars: of one answer from the first deployment, and of every attempt billed in full.
    pub cost: Option<f64>,
    pub max_cost: Option<f64>,
}

/// The deployments that a request visits, for each API that the route serves.
pub fn itineraries(route: &RouteOutline) -> impl Iterator<Item = Vec<&RouteStep>> {
    let stops = |api| {
        let steps = route.steps.chunk_by(|a, b| a.step == b.step);
        let tried =
            steps.flat_map(|pool| pool.iter().filter(move |stop| stop.serves(api)).take(MOST_MEMBERS_TRIED));
        tried.collect::<Vec<_>>()
    };
    Api::ALL.iter().map(move |&api| stops(api)).filter(|stops| !stops.is_empty())
}

/// The longest that one call can be silent, streamed or not.
pub fn silence(stop: &RouteStep) -> Duration {
    stop.settings.attempt.max(stop.settings.first_token)
}

impl WorstCase {
    pub fn of(route: &RouteOutline, size: Usage) -> Self {
        let (mut max_attempts, mut hung, mut max_cost) = (0, Duration::ZERO, Some(0.0_f64));
        for stops in itineraries(route) {
            // A wait that the provider names can be short enough for every attempt to fit any deadline.
            // A race uses up an attempt, and a fixed hedge beside a lone deployment does not.
            let twin = u32::from(stops.len() == 1 && route.hedge_after.is_some());
            let visits = |stop: &RouteStep| if stop.can_resume { 1 + MOST_RESUMPTIONS } else { 1 };
            let calls = |stop: &&RouteStep| (stop.settings.most_billed_calls() + twin) * visits(stop);
            let cost: Option<f64> =
                stops.iter().map(|stop| Some(stop.cost(size)? * f64::from(calls(stop)))).sum();
            max_attempts = max_attempts.max(stops.iter().map(calls).sum());
            max_cost = max_cost.zip(cost).map(|(most, cost)| most.max(cost));
            hung = hung.max(time_if_all_hang(&stops, route.hedge_after));
        }
        let deadline = route.steps.iter().map(|stop| stop.settings.total).max().unwrap_or_default();
        let wait_out = route
            .steps
            .iter()
            .map(|stop| stop.settings.breaker)
            .filter(|breaker| breaker.enabled)
            .map(|breaker| breaker.wait_out)
            .max()
            .unwrap_or_default();
        let classic = route
            .steps
            .iter()
            .filter(|stop| stop.settings.breaker.enabled && stop.settings.breaker.thresholds.is_some());
        Self {
            deployments: route.steps.iter().map(|stop| stop.name.to_string()).collect(),
            max_attempts,
            seconds_if_all_hang: rounded(hung.as_secs_f64()),
            deadline_seconds: deadline.as_secs_f64(),
            races: route.races,
            wait_out_seconds: wait_out.min(deadline).as_secs_f64(),
            classic_breakers: classic.map(|stop| stop.name.to_string()).collect(),
            cost: route.steps[0].cost(size).map(rounded),
            max_cost: max_cost.map(rounded),
        }
    }
}

/// A request comes back to a deployment at which it has attempts left, so at worst it uses them all, one at a time.
/// Races only overlap them, but a fixed hedge beside a lone deployment is one attempt more.
fn time_if_all_hang(stops: &[&RouteStep], hedge_after: Option<Duration>) -> Duration {
    let all_attempts = |stop: &&RouteStep| {
        let mut settings = stop.settings;
        settings.max_attempts +=
            u32::from(stops.len() == 1 && hedge_after.is_some_and(|after| after <= silence(stop)));
        let waits = settings.jittered_waits(1.0).fold(Duration::ZERO, Duration::saturating_add);
        silence(stop).saturating_mul(settings.max_attempts).saturating_add(waits)
    };
    let deadline = stops.iter().map(|stop| stop.settings.total).max().unwrap_or_default();
    stops.iter().map(all_attempts).fold(Duration::ZERO, Duration::saturating_add).min(deadline)
}
