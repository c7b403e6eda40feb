//! The config's own run: the real router over the simulated providers, on tokio's paused clock.

use std::sync::Arc;

use anyhow::ensure;
use bytes::Bytes;
use evenkeel::internal::{SIMULATED_DEPLOYMENT, simulate};
use evenkeel::router::{Payload, Router, Sending, Transport};
use evenkeel::{Error, Event, Outcome};
use http::Request;
use http_body_util::BodyExt;
use parking_lot::Mutex;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until, timeout};

use super::load::{Arrival, Target, arrivals};
use super::score::{Call, GAVE_UP, Score, Scorer};
use super::{Rehearsal, start_date};
use crate::sim::Provider;
use crate::sim::scenario::Load;

/// That many take about 760 MiB.
const MOST_WAITING: usize = 130_000;

tokio::task_local! {
    /// The request that this task makes. The router calls its transport from the caller's task.
    static CALLER: Arrival;
}

pub fn run(rehearsal: &Rehearsal<'_>) -> anyhow::Result<Score> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build()?;
    runtime.block_on(offer_load(rehearsal))
}

async fn offer_load(rehearsal: &Rehearsal<'_>) -> anyhow::Result<Score> {
    let Rehearsal { config, scenario, seed, target, stops, .. } = rehearsal;
    let (load, start) = (&scenario.load, Instant::now());
    let names: Vec<Arc<str>> = stops.iter().map(|stop| stop.name.clone()).collect();
    let providers = stops.iter().enumerate().map(|(position, stop)| {
        let provider = Provider::new(scenario, position, *seed).terse_within(stop.settings.idle);
        provider.start(start_date());
        (stop.name.clone(), provider)
    });
    let providers = Providers { by_name: providers.collect(), load: load.clone(), target: target.clone() };

    let scorer = Arc::new(Mutex::new(Scorer::new(load.duration.0, names.len())));
    let listening = scorer.clone();
    let builder =
        config.rehearsal()?.on_event(move |event| note(&mut listening.lock(), event, &names, start));
    let router = config.build(simulate(builder, *seed, start_date()), providers)?;

    let mut callers = JoinSet::new();
    for arrival in arrivals(load, *seed) {
        sleep_until(start + arrival.at).await;
        while callers.try_join_next().transpose()?.is_some() {}
        ensure!(
            callers.len() < MOST_WAITING,
            "{}: over {MOST_WAITING} requests are waiting at once; lower `load.requests_per_second` or \
             `load.patience`",
            scenario.name,
        );
        // Boxed, so that spawning does not copy it.
        let answer = Box::pin(read_answer(router.clone(), arrival.request(target)));
        // Hanging up drops the request, which the listener hears of.
        callers.spawn(timeout(load.patience.0, CALLER.scope(arrival, answer)));
    }
    callers.join_all().await;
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
            scorer.request(start.elapsed() - elapsed, elapsed, error);
        }
        _ => {}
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
                Box::pin(provider.answer(arrival.ask(&self.load, &self.target)))
            }
            None => Box::pin(async { Err(Error::other("the call is not one of the simulated load")) }),
        }
    }
}
