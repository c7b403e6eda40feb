//! The baselines to compare with: an application that calls the first deployment directly, with an official SDK.
//!
//! The SDKs have few rules, so they are applied directly to the provider's call plans, with no HTTP and no tasks.

use std::collections::BTreeMap;
use std::time::Duration;

use evenkeel::{ErrorKind, Usage};
use fastrand::Rng;

use super::Simulation;
use super::load::{Arrival, arrivals};
use super::score::{Call, GAVE_UP, Score, Scorer};
use crate::call_plan::{CallPlan, CallPlanner, Outcome};
use crate::capacity::Progress;
use crate::request::{Api, MockRequest};
use crate::scenario::{Arrivals, Fault};

pub const NO_RETRIES: u32 = 0;
pub const SDK_RETRIES: u32 = 2;

const SDK_TIMEOUT: Duration = Duration::from_secs(600);
const SDK_CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const SDK_FIRST_BACKOFF: Duration = Duration::from_millis(500);
/// OpenAI's SDK gives up rather than wait longer. Anthropic's does not.
const OPENAI_LONGEST_NAMED_WAIT: Duration = Duration::from_secs(120);

/// How one call ends, as the SDK sees it.
struct SdkCallEnd {
    after: Duration,
    error: Option<ErrorKind>,
    /// The SDKs go by the status alone: they retry a spent quota's 429, and nothing inside a 200.
    is_retried: bool,
    billed: Usage,
}

/// One of a request's calls.
#[derive(Clone, Copy)]
struct SdkCall {
    arrival: Arrival,
    retried: u32,
}

enum ScheduledStep {
    Send(SdkCall),
    /// See whether a server that shares its speed has finished the call that was sent at this time.
    Check(SdkCall, Duration, Box<CallPlan>),
    /// A call ceases to take up the provider's capacity.
    Leave,
}

struct Run<'a> {
    simulation: &'a Simulation<'a>,
    retries: u32,
    planner: CallPlanner,
    jitter: Rng,
    scorer: Scorer,
    /// By when they are due, then by when they were planned.
    schedule: BTreeMap<(Duration, u64), ScheduledStep>,
    planned: u64,
    /// When the latest request ended.
    ended_at: Duration,
}

pub fn run(simulation: &Simulation<'_>, retries: u32) -> Score {
    let Simulation { scenario, seed, .. } = simulation;
    let mut run = Run {
        simulation,
        retries,
        planner: CallPlanner::new(scenario, 0, *seed),
        jitter: Rng::with_seed(*seed),
        scorer: Scorer::new(&scenario.load, 1),
        schedule: BTreeMap::new(),
        planned: 0,
        ended_at: Duration::ZERO,
    };
    for mut arrival in arrivals(&scenario.load, *seed) {
        if scenario.load.arrivals == Arrivals::Sequential {
            run.play_until(Duration::MAX);
            arrival.at = arrival.at.max(run.ended_at);
        }
        run.play_until(arrival.at);
        run.send(SdkCall { arrival, retried: 0 }, arrival.at);
    }
    run.play_until(Duration::MAX);
    run.scorer.score()
}

impl Run<'_> {
    fn play_until(&mut self, end: Duration) {
        while let Some(entry) = self.schedule.first_entry().filter(|entry| entry.key().0 <= end) {
            match entry.remove_entry() {
                ((now, _), ScheduledStep::Send(call)) => self.send(call, now),
                ((now, _), ScheduledStep::Check(call, sent_at, plan)) => {
                    self.check(call, sent_at, *plan, now)
                }
                ((now, _), ScheduledStep::Leave) => self.planner.capacity.leave(now),
            }
        }
    }

    fn plan(&mut self, due: Duration, next: ScheduledStep) {
        self.planned += 1;
        self.schedule.insert((due, self.planned), next);
    }

    fn send(&mut self, call: SdkCall, now: Duration) {
        let mock_request = self.mock_request(call);
        let plan = self.planner.decide(&mock_request, now);
        match plan.work {
            Some(_) => self.check(call, now, plan, now),
            None => self.end(call, &mock_request, now, &plan, now),
        }
    }

    fn check(&mut self, call: SdkCall, sent_at: Duration, mut plan: CallPlan, now: Duration) {
        let gives_up_at = call.arrival.at + self.simulation.scenario.load.patience.0;
        let hangs_up_at = gives_up_at.min(sent_at + SDK_TIMEOUT);
        match plan.work.map(|work| self.planner.capacity.progress(work, now)) {
            Some(Progress::Unfinished(wait)) if now < hangs_up_at => {
                return self
                    .plan(hangs_up_at.min(now + wait), ScheduledStep::Check(call, sent_at, Box::new(plan)));
            }
            Some(Progress::Unfinished(_)) => plan.outcome = Outcome::Fault(Fault::Hang),
            Some(Progress::TimedOut) => plan.outcome = Outcome::Fault(Fault::GatewayTimeout),
            Some(Progress::Done) | None => {}
        }
        // The SDK's timeout runs from the sending.
        let from = if plan.outcome == Outcome::Fault(Fault::Hang) { sent_at } else { now };
        self.end(call, &self.mock_request(call), sent_at, &plan, from);
    }

    /// Scores a call whose plan starts at the time `from`. Then it retries the call, or scores its request.
    fn end(
        &mut self,
        call: SdkCall,
        mock_request: &MockRequest,
        sent_at: Duration,
        plan: &CallPlan,
        from: Duration,
    ) {
        let Simulation { scenario, stops, envelope_tokens, .. } = self.simulation;
        let SdkCall { arrival, retried } = call;
        // As the gateway accounts a failed call, so that the columns can be compared.
        let read = Usage::new(u64::from(mock_request.input_tokens) + envelope_tokens, 0);
        let ending = SdkCallEnd::of(mock_request, plan, read);
        let (ends_at, gives_up_at) =
            (from.saturating_add(ending.after), arrival.at + scenario.load.patience.0);
        if plan.is_counted {
            self.plan(ends_at.min(gives_up_at), ScheduledStep::Leave);
        }

        let was_used = ending.error.is_none() && ends_at <= gives_up_at;
        let billed = if ends_at > gives_up_at { read } else { ending.billed };
        self.scorer.call(Call { deployment: 0, sent_at, was_used, billed, cost: stops[0].cost(billed) });

        let retry_at = (ending.is_retried && retried < self.retries)
            .then(|| wait_before_retry(mock_request.api, plan, retried, &mut self.jitter))
            .flatten()
            .map(|wait| ends_at.saturating_add(wait));
        let (ended_at, error) = match retry_at {
            _ if retry_at.unwrap_or(ends_at) > gives_up_at => (gives_up_at, Some(GAVE_UP)),
            Some(due) => {
                return self.plan(due, ScheduledStep::Send(SdkCall { arrival, retried: retried + 1 }));
            }
            None => (ends_at, ending.error.map(ErrorKind::as_str)),
        };
        self.ended_at = ended_at;
        self.scorer.request(arrival.at, arrival.client, ended_at - arrival.at, error);
    }

    fn mock_request(&self, call: SdkCall) -> MockRequest {
        call.arrival.mock_request(&self.simulation.scenario.load, &self.simulation.target)
    }
}

/// `None` if the SDK gives up.
fn wait_before_retry(api: Api, plan: &CallPlan, retried: u32, jitter: &mut Rng) -> Option<Duration> {
    match (api, plan.retry_after.filter(|wait| !wait.is_zero())) {
        // Gemini names its wait in the body, where no SDK looks.
        (Api::Gemini, _) | (_, None) => {
            Some((SDK_FIRST_BACKOFF * (1 << retried)).mul_f64(1.0 - jitter.f64() / 4.0))
        }
        (Api::Messages, Some(wait)) => Some(Duration::from_secs_f64(wait.as_secs_f64().ceil())),
        (_, Some(wait)) => (wait <= OPENAI_LONGEST_NAMED_WAIT).then_some(wait),
    }
}

impl SdkCallEnd {
    fn of(mock_request: &MockRequest, plan: &CallPlan, read: Usage) -> Self {
        use ErrorKind::*;
        let free = Usage::default();
        let whole = plan.latency.saturating_add(plan.generation);
        let failed = |after, kind, is_retried, billed| Self { after, error: Some(kind), is_retried, billed };
        let fault = match plan.outcome {
            Outcome::Fault(fault) => fault,
            Outcome::TooLarge => {
                let is_a_429 = !matches!(mock_request.api, Api::Messages | Api::Gemini);
                return failed(plan.latency, RequestTooLarge, is_a_429, free);
            }
            Outcome::Answer => {
                let billed = Usage::new(mock_request.input_tokens.into(), plan.output_tokens.into());
                return Self { after: whole, error: None, is_retried: false, billed };
            }
        };
        match fault {
            Fault::Unreachable => failed(plan.latency, Network, true, free),
            Fault::Reset => failed(plan.latency, Network, true, read),
            Fault::Hang => failed(SDK_TIMEOUT, Timeout, true, read),
            Fault::ConnectHang => failed(SDK_CONNECT_TIMEOUT, Network, true, free),
            Fault::BadKey => failed(plan.latency, Auth, false, free),
            Fault::GatewayTimeout => failed(plan.latency, Timeout, true, read),
            Fault::RateLimited | Fault::Throttled => failed(plan.latency, RateLimited, true, free),
            Fault::NoCredit => failed(plan.latency, QuotaExhausted, mock_request.api != Api::Messages, free),
            Fault::Overloaded | Fault::Maintenance => failed(plan.latency, Overloaded, true, free),
            Fault::ServerError => failed(plan.latency, ServerError, true, read),
            Fault::ErrorInside => failed(plan.latency, ServerError, false, read),
            // Each keep-alive restarts the SDK's timeout.
            Fault::Stall => failed(Duration::MAX, Timeout, false, read),
            Fault::Cut if mock_request.stream => {
                let half = Usage::new(read.input, (plan.output_tokens / 2).into());
                failed(whole - plan.generation / 2, InvalidResponse, false, half)
            }
            Fault::Cut => failed(whole, InvalidResponse, false, read),
        }
    }
}
