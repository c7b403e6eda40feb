//! The config's own run: the real router over the simulated providers, on tokio's paused clock.

use std::sync::Arc;
use std::time::Duration;

use anyhow::ensure;
use bytes::Bytes;
use evenkeel::internal::{SIMULATED_DEPLOYMENT, simulate};
use evenkeel::router::{Payload, Router, Sending, Transport};
use evenkeel::{Error, Event, Outcome};
use http::Request;
use http_body_util::BodyExt;
use parking_lot::Mutex;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::load::{Arrival, Target, arrivals};
use super::score::{Call, GAVE_UP, Score, Scorer};
use super::{Simulation, start_date};
use crate::Provider;
use crate::request::Api;
use crate::scenario::{Arrivals, Load};

/// That many take about 760 MiB.
const MOST_WAITING: usize = 130_000;
/// A call that lost a race may be left to finish after its caller has gone. It counts too.
const TIME_FOR_LOSERS: Duration = Duration::from_secs(3600);

tokio::task_local! {
    /// The request that this task makes. The router calls its transport from the caller's task.
    static CALLER: Arrival;
}

pub fn run(simulation: &Simulation<'_>) -> anyhow::Result<Score> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build()?;
    runtime.block_on(offer_load(simulation))
}

async fn offer_load(simulation: &Simulation<'_>) -> anyhow::Result<Score> {
    let Simulation { config, scenario, seed, target, stops, .. } = simulation;
    let (load, start) = (&scenario.load, Instant::now());
    let names: Vec<Arc<str>> = stops.iter().map(|stop| stop.name.clone()).collect();
    let providers = stops.iter().enumerate().map(|(position, stop)| {
        let provider = Provider::new(scenario, position, *seed).terse_within(stop.settings.idle);
        provider.start(start_date());
        (stop.name.clone(), provider)
    });
    let providers = Providers { by_name: providers.collect(), load: load.clone(), target: target.clone() };

    let scorer = Arc::new(Mutex::new(Scorer::new(load, names.len())));
    let listening = scorer.clone();
    let builder =
        config.offline_router()?.on_event(move |event| note(&mut listening.lock(), event, &names, start));
    let router = config.build(simulate(builder, *seed, start_date()), providers)?;

    let mut callers = JoinSet::new();
    for arrival in arrivals(load, *seed) {
        if load.arrivals == Arrivals::Sequential {
            callers.join_next().await.transpose()?;
        }
        sleep_until(start + arrival.at).await;
        while callers.try_join_next().transpose()?.is_some() {}
        ensure!(
            callers.len() < MOST_WAITING,
            "{}: over {MOST_WAITING} requests are waiting at once; lower `load.requests_per_second`, \
             `load.burst` or `load.patience`",
            scenario.name,
        );
        // Boxed, so that spawning does not copy it.
        let answer = Box::pin(read_answer(router.clone(), arrival.request(target)));
        // Hanging up drops the request, which the listener hears of.
        let patience = load.patience.0;
        callers.spawn(CALLER.scope(arrival, async move { drop(timeout(patience, answer).await) }));
    }
    callers.join_all().await;
    sleep(TIME_FOR_LOSERS).await;
    Ok(scorer.lock().score())
}

async fn read_answer(router: Router, request: Request<Bytes>) {
    let mut body = router.call(request).await.into_body();
    while let Some(Ok(_)) = body.frame().await {}
}

/// The figures come from the events that feed the gateway's metrics.
fn note(scorer: &mut Scorer, event: &Event<'_>, names: &[Arc<str>], start: Instant) {
    match *event {
        Event::Attempt { deployment, outcome, elapsed, usage, cost, .. } => scorer.call(Call {
            deployment: names.iter().position(|name| **name == *deployment).unwrap_or_default(),
            sent_at: start.elapsed() - elapsed,
            was_used: matches!(outcome, Outcome::Answered),
            billed: usage,
            cost,
        }),
        Event::Request { outcome, elapsed, .. } => {
            let error = match outcome {
                Outcome::Answered => None,
                Outcome::Failed(error) => Some(error.kind().as_str()),
                _ => Some(GAVE_UP),
            };
            let client = CALLER.try_with(|arrival| arrival.client).ok().flatten();
            scorer.request(start.elapsed() - elapsed, client, elapsed, error);
        }
        _ => {}
    }
    #[cfg(test)]
    if let Event::Request { outcome, deployment, elapsed, .. } = *event {
        let answered_by = deployment.filter(|_| matches!(outcome, Outcome::Answered));
        scorer.log.push(super::score::Ended {
            arrived_at: (start.elapsed() - elapsed).as_secs_f64(),
            took: elapsed.as_secs_f64(),
            answered_by: names.iter().position(|name| Some(&**name) == answered_by),
        });
    }
}

/// One provider for each deployment, whatever its URL.
struct Providers {
    by_name: Vec<(Arc<str>, Provider)>,
    load: Load,
    target: Target,
}

impl Transport for Providers {
    fn send(&self, request: Request<Payload>) -> Sending<'_> {
        let wanted = request.headers().get(SIMULATED_DEPLOYMENT);
        let found = self.by_name.iter().find(|(name, _)| wanted.is_some_and(|wanted| wanted == &**name));
        // The payload lacks the prompt's padding.
        match found.zip(CALLER.try_get().ok()) {
            Some(((_, provider), arrival)) => {
                let mut call = arrival.mock_request(&self.load, &self.target);
                // A deployment that translates is called in its own API.
                call.api = Api::of(request.uri().path()).unwrap_or(call.api);
                Box::pin(provider.answer(call, request.body().connect_timeout()))
            }
            None => Box::pin(async { Err(Error::other("the call is not one of the simulated load")) }),
        }
    }
}
