//! Decides the outcome and timing of each simulated call. It does no I/O, and the time is passed in.

use std::time::Duration;

use fastrand::Rng;
use toml::Spanned;

use crate::capacity::{Capacity, Work};
use crate::connections::Connections;
use crate::dialect::whole_seconds;
use crate::quota::{Meter, Refusal};
use crate::request::{Api, MockRequest};
use crate::scenario::{Behaviour, Fault, Load, Phase, Scenario};
use crate::values::log_normal;

/// Tries are counted in a table of fixed size, so that memory does not grow with the prompts seen.
const TRY_COUNTERS: usize = 1 << 14;
const DEFAULT_RETRY_AFTER: Duration = Duration::from_secs(1);
const DEFAULT_SLOWDOWN: f64 = 10.0;
/// A refusal with no wait may be retried at once, so it must take some time, or virtual time would stand still.
const REFUSED_AFTER: Duration = Duration::from_millis(30);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Outcome {
    Answer,
    Fault(Fault),
    TooLarge,
}

pub struct CallPlan {
    pub outcome: Outcome,
    /// Until the first token, or the error.
    pub latency: Duration,
    /// From the first token to the last, less `pause`.
    pub generation: Duration,
    /// How many times longer than usual `generation` is.
    pub crawl: f64,
    /// A silence half way through the answer.
    pub pause: Duration,
    pub output_tokens: u32,
    /// Whether the request's cap ended the answer.
    pub capped: bool,
    pub retry_after: Option<Duration>,
    /// As the headers state it.
    pub meter: Meter,
    pub id: u64,
    /// The connection that it came on, if any phase depends on that.
    pub connection: Option<u64>,
    /// Whether the call counts as running, until [`Capacity::leave`].
    pub is_counted: bool,
    /// On a server that shares its speed, this takes the place of the times above.
    pub work: Option<Work>,
}

/// A call's random draws depend on the seed, its prompt and how often that prompt was tried, and not on the order
/// of calls. So two policies, or a simulated run and a real one, get the same faults.
pub struct CallPlanner {
    behaviour: Behaviour,
    load: Load,
    /// The same for every provider of the scenario.
    shared_seed: u64,
    seed: u64,
    tries: Vec<u32>,
    meter: Meter,
    /// How many calls each phase has met.
    met: Vec<u64>,
    /// Whether any phase depends on how many calls are running.
    counts_calls: bool,
    /// Whether any phase depends on a call's connection.
    tracks_connections: bool,
    pub capacity: Capacity,
    pub connections: Connections,
}

/// A phase that applies to a call.
#[derive(Clone, Copy)]
struct Met<'a> {
    position: usize,
    phase: &'a Phase,
}

impl CallPlanner {
    pub fn new(scenario: &Scenario, position: usize, seed: u64) -> Self {
        let behaviour = scenario.behaviour(position);
        let counts_calls = (behaviour.phases()).any(|phase| {
            phase.limit.concurrency.is_some() || phase.sharing.is_some() || phase.fragile.is_some()
        });
        let tracks_connections =
            behaviour.phases().any(|phase| phase.by_connection || phase.idle_over.is_some());
        Self {
            load: scenario.load.clone(),
            shared_seed: seed,
            met: vec![0; behaviour.phases.len()],
            counts_calls,
            tracks_connections,
            capacity: Capacity::default(),
            connections: Connections::new(),
            seed: mix(seed, position as u64),
            tries: vec![0; TRY_COUNTERS],
            meter: Meter::new(&behaviour.quota),
            behaviour,
        }
    }

    /// Plans a call that arrives `elapsed` into the scenario.
    pub fn decide(&mut self, mock_request: &MockRequest, elapsed: Duration) -> CallPlan {
        let prompt = mix(self.seed, mock_request.prompt_hash);
        let tries = &mut self.tries[prompt as usize % TRY_COUNTERS];
        *tries = tries.wrapping_add(1);
        let id = mix(prompt, u64::from(*tries));

        let connection = self.tracks_connections.then(|| self.connections.take(elapsed));
        let idle = connection.map_or(Duration::ZERO, |connection| connection.was_idle_for);
        let class = mock_request.class.and_then(|class| self.load.classes.get(class));
        let met = meet_phases(&self.behaviour, &mut self.met, |phase| phase.covers(class, idle, elapsed));
        let mut plan = self.healthy(mock_request, id, &met, elapsed);
        plan.connection = connection.map(|connection| connection.id);
        for &Met { position, phase } in &met {
            let luck = match plan.connection {
                Some(connection) if phase.by_connection => mix(mix(self.seed, connection), position as u64),
                _ if phase.by_prompt => self.luck_of_prompt(mock_request),
                _ if phase.stacks => mix(id, position as u64),
                _ => id,
            };
            if let Some(fault) = phase.fault_at(Rng::with_seed(luck).f64(), elapsed) {
                plan.suffer(fault, phase, elapsed);
            }
        }

        let mut is_turned_away = plan.outcome.is_refused_at_once();
        if !is_turned_away && !self.capacity.bears(met.iter().find_map(|met| met.phase.fragile), elapsed) {
            plan.refuse(Outcome::Fault(Fault::Overloaded), None);
            is_turned_away = true;
        }
        if !is_turned_away
            && let Some(full) =
                met.iter().find(|met| !self.capacity.admits(met.position, met.phase.limit, elapsed))
        {
            plan.refuse(Outcome::Fault(Fault::Throttled), full.phase.retry_after.map(|wait| wait.0));
            is_turned_away = true;
        }
        self.meter.refill(elapsed);
        let (stated, tokens) =
            (self.behaviour.quota.stated.0, mock_request.input_tokens.saturating_add(plan.output_tokens));
        if !is_turned_away && let Err(refusal) = self.meter.charge(tokens) {
            match refusal {
                Refusal::TooLarge => plan.refuse(Outcome::TooLarge, None),
                Refusal::Wait(_) if stated == 0.0 => plan.refuse(Outcome::Fault(Fault::Throttled), None),
                Refusal::Wait(wait) => {
                    plan.refuse(Outcome::Fault(Fault::RateLimited), Some(stretch(wait, 1.0 / stated)))
                }
            }
            is_turned_away = true;
        }
        plan.meter = self.meter.stated(stated);

        plan.is_counted = self.counts_calls && !is_turned_away;
        if plan.is_counted {
            plan.work =
                self.capacity.enter(met.iter().find_map(|met| met.phase.sharing), plan.length(), elapsed);
        }
        if plan.work.is_some() {
            (plan.latency, plan.generation, plan.pause) = Default::default();
        }
        plan
    }

    /// The plan of a first try that meets no phase.
    pub fn if_well(&self, mock_request: &MockRequest, elapsed: Duration) -> CallPlan {
        self.healthy(mock_request, mix(mix(self.seed, mock_request.prompt_hash), 1), &[], elapsed)
    }

    /// Whether a phase holds this very prompt against the request.
    pub fn dislikes(&self, mock_request: &MockRequest, elapsed: Duration) -> bool {
        let draw = Rng::with_seed(self.luck_of_prompt(mock_request)).f64();
        let class = mock_request.class.and_then(|class| self.load.classes.get(class));
        let mut phases = self.behaviour.phases().filter(|phase| phase.covers(class, Duration::ZERO, elapsed));
        phases.any(|phase| phase.by_prompt && phase.fault_at(draw, elapsed).is_some())
    }

    /// The same at every provider, so that all can refuse one input.
    fn luck_of_prompt(&self, mock_request: &MockRequest) -> u64 {
        mix(mix(self.shared_seed, 0), mock_request.prompt_hash)
    }

    fn healthy(&self, mock_request: &MockRequest, id: u64, met: &[Met<'_>], elapsed: Duration) -> CallPlan {
        let class = mock_request.class.and_then(|class| self.load.classes.get(class));
        let mut of_try = Rng::with_seed(id);
        // The first draw decides the fault.
        of_try.f64();
        // A prompt that needs a long answer needs it on every try, and from every provider.
        let mut of_prompt = Rng::with_seed(mix(self.shared_seed, mock_request.prompt_hash));
        let wanted = match self.load.output_tokens_at(class, elapsed) {
            _ if mock_request.api == Api::Embeddings => 0,
            length if length.tail.is_some() => length.draw(&mut of_prompt),
            length => length.draw(&mut of_try),
        };
        let output_tokens = wanted.min(mock_request.max_tokens.unwrap_or(u32::MAX));
        let [thinking, pause] = (class.map(|class| [class.thinking, class.pause]).unwrap_or_default())
            .map(|usual| stretch(usual.0, 0.5 + of_prompt.f64()));

        let median = met.iter().find_map(|met| met.phase.latency).unwrap_or(self.behaviour.latency);
        let interval =
            met.iter().find_map(|met| met.phase.token_interval).unwrap_or(self.behaviour.token_interval);
        CallPlan {
            outcome: Outcome::Answer,
            latency: self.spread(median.0, &mut of_try) + thinking,
            generation: interval.0.saturating_mul(output_tokens),
            crawl: 1.0,
            pause,
            output_tokens,
            capped: output_tokens < wanted,
            retry_after: None,
            meter: self.meter,
            id,
            connection: None,
            is_counted: false,
            work: None,
        }
    }

    /// Draws from a log-normal distribution with the provider's ratio of 99th percentile to median.
    fn spread(&self, median: Duration, rng: &mut Rng) -> Duration {
        let Some(p99) = self.behaviour.latency_p99.as_ref().map(Spanned::get_ref) else { return median };
        let ratio = p99.0.div_duration_f64(self.behaviour.latency.0.max(Duration::from_millis(1)));
        stretch(median, log_normal(ratio, rng))
    }
}

/// Counts a call against the phases that cover it and have calls left: all that stack, and the first other.
fn meet_phases<'a>(
    behaviour: &'a Behaviour,
    counts: &mut [u64],
    covers: impl Fn(&Phase) -> bool,
) -> Vec<Met<'a>> {
    let (mut met, mut has_first) = (Vec::new(), false);
    for ((position, phase), count) in behaviour.phases().enumerate().zip(counts) {
        if (phase.stacks || !has_first) && covers(phase) && phase.calls.is_none_or(|most| *count < most.get())
        {
            *count += 1;
            has_first |= !phase.stacks;
            met.push(Met { position, phase });
        }
    }
    met
}

impl CallPlan {
    /// From sending to the end of the reply, if it has one.
    pub fn length(&self) -> Duration {
        self.latency.saturating_add(self.generation).saturating_add(self.pause)
    }

    /// How long the caller has neither a token nor an error. On a server that shares its speed that is not known.
    pub fn silence(&self, stream: bool) -> Duration {
        match self.outcome {
            _ if self.work.is_some() => Duration::MAX,
            Outcome::Fault(Fault::Hang | Fault::ConnectHang | Fault::Stall) => Duration::MAX,
            _ if stream => self.latency,
            Outcome::Fault(Fault::Freeze) => Duration::MAX,
            _ => self.length(),
        }
    }

    /// A call can be slowed several times over, and then meets at most one other fault.
    fn suffer(&mut self, fault: Fault, phase: &Phase, elapsed: Duration) {
        if !matches!(self.outcome, Outcome::Answer | Outcome::Fault(Fault::Slow | Fault::Crawl)) {
            return;
        }
        self.outcome = Outcome::Fault(fault);
        let slowdown = phase.slowdown.map_or(DEFAULT_SLOWDOWN, |factor| factor.0.max(1.0));
        let named = phase.retry_after.map_or(DEFAULT_RETRY_AFTER, |wait| wait.0);
        match fault {
            Fault::Slow => self.latency = stretch(self.latency, slowdown),
            Fault::Crawl => {
                (self.generation, self.crawl) = (stretch(self.generation, slowdown), self.crawl * slowdown)
            }
            _ if self.outcome.is_cut() => {}
            _ => {
                let usual = match fault {
                    Fault::Throttled => REFUSED_AFTER,
                    _ if self.outcome.is_refused_at_once() => Duration::ZERO,
                    _ => self.latency,
                };
                self.fail_after(phase.fails_after.map_or(usual, |after| after.0));
            }
        }
        self.retry_after = match (fault, phase.time_left(elapsed)) {
            (Fault::Maintenance, Some(left)) => Some(Duration::from_secs(whole_seconds(left))),
            (Fault::Maintenance | Fault::RateLimited | Fault::Unavailable, _) => Some(named),
            _ => None,
        };
    }

    fn refuse(&mut self, outcome: Outcome, retry_after: Option<Duration>) {
        self.outcome = outcome;
        self.retry_after = retry_after;
        let may_be_retried_at_once = match outcome {
            Outcome::Fault(Fault::RateLimited) => retry_after.is_none_or(|wait| wait.is_zero()),
            _ => outcome != Outcome::TooLarge,
        };
        self.fail_after(if may_be_retried_at_once { REFUSED_AFTER } else { Duration::ZERO });
    }

    fn fail_after(&mut self, latency: Duration) {
        self.latency = latency;
        self.generation = Duration::ZERO;
        self.pause = Duration::ZERO;
        if self.outcome == Outcome::Fault(Fault::Empty) {
            self.output_tokens = 0;
            self.capped = false;
        }
    }
}

impl Outcome {
    /// Such a call is never worked on, and uses no quota.
    fn is_refused_at_once(self) -> bool {
        use Fault::*;
        matches!(self, Self::Fault(Unreachable | ConnectHang | RateLimited | Throttled | NoCredit))
    }

    /// Whether only half of the answer is sent.
    pub fn is_cut(self) -> bool {
        matches!(self, Self::Fault(Fault::Cut | Fault::CutError | Fault::CutReset | Fault::Freeze))
    }

    /// Whether the reply begins, but has no proper end.
    pub fn breaks_connection(self) -> bool {
        matches!(self, Self::Fault(Fault::Stall | Fault::CutReset | Fault::Freeze))
    }
}

/// In whole milliseconds, which is what tokio's clock can wait.
fn stretch(time: Duration, factor: f64) -> Duration {
    Duration::from_millis(u64::from((time.as_secs_f64() * 1000.0 * factor).round() as u32))
}

pub fn mix(a: u64, b: u64) -> u64 {
    Rng::with_seed(Rng::with_seed(a).u64(..) ^ b).u64(..)
}
