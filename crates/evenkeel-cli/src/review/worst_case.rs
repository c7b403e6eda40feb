//! The most that one request can take on a route.

use std::time::Duration;

use clap::ValueEnum;
use evenkeel::Usage;
use evenkeel::internal::{RouteOutline, Stop};
use serde::Serialize;

use crate::config::Api;
use crate::figures::rounded;

#[derive(Serialize)]
pub struct WorstCase {
    pub deployments: Vec<String>,
    pub max_attempts: u32,
    /// From a healthy start, with no queueing.
    pub seconds_if_all_hang: f64,
    pub deadline_seconds: f64,
    /// In US dollars: of one answer from the first deployment, and of every attempt billed in full.
    pub cost: Option<f64>,
    pub max_cost: Option<f64>,
}

/// The deployments that a request visits, for each API that the route serves.
pub fn itineraries(route: &RouteOutline) -> impl Iterator<Item = Vec<&Stop>> {
    let stops = |api| route.stops.iter().filter(|stop| stop.serves(api)).collect::<Vec<_>>();
    Api::value_variants().iter().map(move |&api| stops(api.into())).filter(|stops| !stops.is_empty())
}

/// The longest that one call can be silent, streamed or not.
pub fn silence(stop: &Stop) -> Duration {
    stop.settings.attempt.max(stop.settings.first_token)
}

impl WorstCase {
    pub fn of(route: &RouteOutline, size: Usage) -> Self {
        let (mut max_attempts, mut hung, mut max_cost) = (0, Duration::ZERO, Some(0.0_f64));
        for stops in itineraries(route) {
            // A wait that the provider names can be short enough for every attempt to fit any deadline.
            let twin = u32::from(stops.len() == 1 && route.hedge_after.is_some());
            let calls = |stop: &&Stop| stop.settings.max_attempts + twin;
            let cost: Option<f64> =
                stops.iter().map(|stop| Some(stop.cost(size)? * f64::from(calls(stop)))).sum();
            max_attempts = max_attempts.max(stops.iter().map(calls).sum());
            max_cost = max_cost.zip(cost).map(|(most, cost)| most.max(cost));
            hung = hung.max(time_if_all_hang(&stops, route.hedge_after));
        }
        let deadline = route.stops.iter().map(|stop| stop.settings.total).max().unwrap_or_default();
        Self {
            deployments: route.stops.iter().map(|stop| stop.name.to_string()).collect(),
            max_attempts,
            seconds_if_all_hang: rounded(hung.as_secs_f64()),
            deadline_seconds: deadline.as_secs_f64(),
            cost: route.stops[0].cost(size).map(rounded),
            max_cost: max_cost.map(rounded),
        }
    }
}

/// Jitter and hedges move each call about. One that starts early leaves room for more retries, and one that
/// starts late ends late, so both bounds are followed.
fn time_if_all_hang(stops: &[&Stop], hedge_after: Option<Duration>) -> Duration {
    let (mut earliest_start, mut spent) = (Duration::ZERO, Duration::ZERO);
    for (place, stop) in stops.iter().enumerate() {
        let total = stop.settings.total;
        if earliest_start >= total {
            continue;
        }
        let hang = |start: Duration| start.saturating_add(silence(stop)).min(total);
        let (mut soonest, mut latest) = (hang(earliest_start), hang(spent));
        earliest_start = soonest.min(earliest_start.saturating_add(hedge_after.unwrap_or(Duration::MAX)));
        // A timeout is retried only when no deployment behind has time left.
        let mut waits = stop.settings.jittered_waits(0.0).zip(stop.settings.jittered_waits(1.0));
        while stops[place + 1..].iter().all(|next| next.settings.total <= latest)
            && let Some((shortest, longest)) = waits.next()
            && soonest.saturating_add(shortest) < total
        {
            soonest = hang(soonest + shortest);
            latest = hang(latest.saturating_add(longest));
        }
        spent = spent.max(latest);
    }
    // A hedge beside a lone deployment can outlast the first call and its retries.
    match (stops, hedge_after) {
        ([stop], Some(after)) if after < spent => {
            spent.max(after.saturating_add(silence(stop)).min(stop.settings.total))
        }
        _ => spent,
    }
}
