//! Plays a scenario's callers against its providers, with or without a router between them, on tokio's paused clock.

use std::cell::Cell;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use anyhow::ensure;
use evenkeel::router::Router;
use evenkeel::{Event, Outcome, Usage};
use evenkeel_config::Config;
use evenkeel_router::RouteStep;
use http::HeaderValue;
use parking_lot::Mutex;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, sleep_until};

use super::caller::{CONNECT_TIMEOUT, Ended, Reply, Try};
use super::network::{Network, Sent, Wire};
use super::score::{Call, GAVE_UP, Score, Scorer};
use super::{Requests, Simulation, start_date};
use crate::call_plan::{self, mix};
use crate::connections::Reuse;
use crate::scenario::{Arrivals, Fault, Sdk};

/// That many take about 760 MiB.
const MOST_WAITING: usize = 130_000;
/// A call that lost a race may be left to finish after its caller has gone. It counts too.
const TIME_FOR_LOSERS: Duration = Duration::from_secs(3600);
/// The error name for a turn that was never sent, because an earlier one failed.
const SESSION_FAILED: &str = "session_failed";

tokio::task_local! {
    /// Why the router failed this task's latest try. It knows more of the cause than its reply shows.
    static CAUSE: Cell<Option<&'static str>>;
}

/// What stands between the callers and the providers.
#[derive(Clone, Copy)]
pub enum Arm<'a> {
    Through(&'a Config),
    /// The callers' SDK calls the route's first deployment, or the members of its first pool in turn.
    SdkAlone,
    NoRetries,
}

pub struct Played {
    pub score: Score,
    /// Empty, unless the scenario is judged.
    pub log: Log,
}

#[derive(Default)]
pub struct Log {
    /// By number.
    pub requests: Vec<Ended>,
    /// In order of time.
    pub calls: Vec<Sent>,
}

/// What all the callers of one run share.
struct Callers {
    requests: Arc<Requests>,
    network: Arc<Network>,
    router: Option<Router>,
    may_retry: bool,
    seed: u64,
    between_turns: Duration,
    first_choices: Vec<RouteStep>,
    envelope_tokens: u64,
    scorer: Arc<Mutex<Scorer>>,
    log: Mutex<Vec<Ended>>,
}

impl Simulation<'_> {
    pub(crate) fn play(&self, arm: Arm<'_>) -> anyhow::Result<Played> {
        let runtime =
            tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build()?;
        runtime.block_on(self.offer_load(arm))
    }

    async fn offer_load(&self, arm: Arm<'_>) -> anyhow::Result<Played> {
        let (load, callers) = (&self.scenario.load, Arc::new(self.callers(arm)?));
        let (mut sessions, turns) = (JoinSet::new(), usize::from(load.turns.get()));
        for (first, arrival) in self.requests.arrivals.iter().enumerate().step_by(turns) {
            if load.arrivals == Arrivals::Sequential {
                sessions.join_next().await.transpose()?;
            }
            sleep_until(callers.network.start + arrival.at()).await;
            while sessions.try_join_next().transpose()?.is_some() {}
            ensure!(
                sessions.len() < MOST_WAITING,
                "{}: over {MOST_WAITING} requests are waiting at once; lower `load.requests_per_second`, \
                 `load.burst` or `load.patience`",
                self.scenario.name,
            );
            sessions.spawn(CAUSE.scope(Cell::new(None), callers.clone().session(first..first + turns)));
        }
        while sessions.join_next().await.transpose()?.is_some() {}
        sleep(TIME_FOR_LOSERS).await;

        let calls = callers.network.log.as_ref().map(|log| std::mem::take(&mut *log.lock()));
        let log = Log { requests: std::mem::take(&mut callers.log.lock()), calls: calls.unwrap_or_default() };
        Ok(Played { score: callers.scorer.lock().score(), log })
    }

    fn callers(&self, arm: Arm<'_>) -> anyhow::Result<Callers> {
        let (load, first_choices) = (&self.scenario.load, self.stops[..self.first_choices()].to_vec());
        let (reuse, deployments) = match arm {
            Arm::Through(_) => (Reuse::EVENKEEL, self.stops.len()),
            Arm::SdkAlone | Arm::NoRetries => (Reuse::SDK, first_choices.len()),
        };
        let network = Arc::new(Network::new(self, reuse));
        let scorer = Arc::new(Mutex::new(Scorer::new(load, deployments)));
        let mut router = None;
        if let Arm::Through(config) = arm {
            let (scorer, watched) = (scorer.clone(), network.clone());
            let builder =
                config.offline_router()?.on_event(move |event| note(&mut scorer.lock(), event, &watched));
            router = Some(config.build(builder.simulate(self.seed, start_date()), Wire(network.clone()))?);
        }
        let logged = if self.scenario.judge { self.requests.arrivals.len() } else { 0 };
        Ok(Callers {
            requests: self.requests.clone(),
            network,
            router,
            may_retry: !matches!(arm, Arm::NoRetries),
            seed: self.seed,
            between_turns: load.between_turns.0,
            first_choices,
            envelope_tokens: self.envelope_tokens,
            scorer,
            log: Mutex::new(vec![Ended::default(); logged]),
        })
    }
}

impl Callers {
    async fn session(self: Arc<Self>, turns: Range<usize>) {
        let mut has_failed = false;
        for number in turns.clone() {
            let ended = if has_failed {
                Ended {
                    sent_at: self.network.start.elapsed(),
                    error: Some(SESSION_FAILED),
                    ..Ended::default()
                }
            } else {
                if number > turns.start {
                    sleep(self.between_turns).await;
                }
                self.ask(number).await
            };
            has_failed = ended.error.is_some();
            let client = self.requests.arrivals[number].client.map(usize::from);
            self.scorer.lock().request(ended.sent_at, client, ended.took, ended.error);
            if let Some(entry) = self.log.lock().get_mut(number) {
                *entry = ended;
            }
        }
    }

    async fn ask(&self, number: usize) -> Ended {
        let (template, api, sent) = (self.requests.template(number), self.requests.api, Instant::now());
        let sdk = if self.router.is_some() {
            template.sdk
        } else {
            Some(template.sdk.unwrap_or(Sdk::waiting(template.patience)))
        };
        let (read_timeout, gives_up_at) = (sdk.map(|sdk| sdk.timeout.0), sent + template.patience);
        let one_try = Try { api, stream: template.stream, read_timeout, gives_up_at };
        let mut retried = 0;
        let reply = loop {
            let mut reply = match &self.router {
                // Boxed, so that a task without a router is small.
                Some(router) => Box::pin(self.call_router(router, number, sdk, retried, &one_try)).await,
                None => Box::pin(self.call_provider(number, retried, &one_try)).await,
            };
            let luck = mix(mix(self.seed, number as u64), retried.into());
            let wait = sdk
                .filter(|_| self.may_retry)
                .and_then(|sdk| reply.wait_before_retry(sdk, api, retried, luck));
            let Some(wait) = wait else { break reply };
            sleep(wait.min(gives_up_at - Instant::now())).await;
            if Instant::now() >= gives_up_at {
                reply.error = Some(GAVE_UP);
                break reply;
            }
            retried += 1;
        };
        let start = self.network.start;
        Ended {
            was_sent: true,
            sent_at: sent - start,
            took: sent.elapsed(),
            began_at: reply.began_at.map(|at| at - start),
            error: reply.error,
        }
    }

    async fn call_router(
        &self,
        router: &Router,
        number: usize,
        sdk: Option<Sdk>,
        retried: u8,
        one_try: &Try,
    ) -> Reply {
        let mut request = self.requests.request(number);
        if let Some(Ok(timeout)) =
            sdk.map(|sdk| HeaderValue::try_from(sdk.timeout.0.as_secs_f64().to_string()))
        {
            request.headers_mut().insert("x-stainless-read-timeout", timeout);
            request.headers_mut().insert("x-stainless-retry-count", u16::from(retried).into());
        }
        CAUSE.with(Cell::take);
        let mut reply = one_try.read(async { Ok(router.call(request).await) }).await;
        if reply.error.is_some_and(|error| error != GAVE_UP) {
            reply.error = CAUSE.with(Cell::take).or(reply.error);
        }
        reply
    }

    async fn call_provider(&self, number: usize, retried: u8, one_try: &Try) -> Reply {
        let deployment = (number + usize::from(retried)) % self.first_choices.len();
        let (call, sent_at) = (self.requests.mock_request(number), self.network.start.elapsed());
        let plan = self.network.plan(deployment, number, &call);
        let (outcome, input, output) =
            (plan.outcome, u64::from(call.input_tokens), u64::from(plan.output_tokens));
        let reply = one_try.read(self.network.answer(deployment, call, plan, Some(CONNECT_TIMEOUT))).await;

        // As the gateway accounts a call, so that the columns can be compared.
        let billed = match reply {
            Reply { error: None, .. } => Usage::new(input, output),
            Reply { began_at: Some(_), .. } => Usage::new(input + self.envelope_tokens, output / 2),
            _ if is_free(outcome) && reply.error != Some(GAVE_UP) => Usage::default(),
            _ => Usage::new(input + self.envelope_tokens, 0),
        };
        let (was_used, cost) = (reply.error.is_none(), self.first_choices[deployment].cost(billed));
        self.scorer.lock().call(Call { deployment, sent_at, was_used, billed, cost });
        reply
    }
}

/// Whether the call is refused before its prompt is read.
fn is_free(outcome: call_plan::Outcome) -> bool {
    use Fault::*;
    let call_plan::Outcome::Fault(fault) = outcome else { return outcome == call_plan::Outcome::TooLarge };
    matches!(
        fault,
        Unreachable | ConnectHang | RateLimited | Throttled | NoCredit | BadKey | BadRequest | NoModel
    ) || matches!(fault, Overloaded | Maintenance | Unavailable)
}

/// The router's calls and their cost come from the events that feed the gateway's metrics.
fn note(scorer: &mut Scorer, event: &Event<'_>, Network { names, start, .. }: &Network) {
    match *event {
        Event::Attempt { deployment, outcome, elapsed, usage, cost, .. } => scorer.call(Call {
            deployment: names.iter().position(|name| **name == *deployment).unwrap_or_default(),
            sent_at: start.elapsed().saturating_sub(elapsed),
            was_used: matches!(outcome, Outcome::Answered),
            billed: usage,
            cost,
        }),
        Event::Request { outcome: Outcome::Failed(error), .. } => {
            let _ = CAUSE.try_with(|cause| cause.set(Some(error.kind().as_str())));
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
