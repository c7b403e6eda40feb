//! Decides the outcome and timing of each simulated call. It does no I/O, and the time is passed in.

use std::time::Duration;

use fastrand::Rng;
use toml::Spanned;

use crate::capacity::{Capacity, Work};
use crate::dialect::whole_seconds;
use crate::quota::{Meter, Refusal};
use crate::request::{Api, MockRequest};
use crate::scenario::{Behaviour, Fault, Load, Phase, Scenario};
use crate::values::log_normal;

/// Tries are counted in a table of fixed size, so that memory does not grow with the prompts seen.
const TRY_COUNTERS: usize = 1 << 14;
const DEFAULT_RETRY_AFTER: Duration = Duration::from_secs(1);
/// A 429 with no wait may be retried at once, so it must take some time, or virtual time would stand still.
const THROTTLED_AFTER: Duration = Duration::from_millis(30);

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
    /// From the first token to the last.
    pub generation: Duration,
    pub output_tokens: u32,
    /// Whether the request's cap ended the answer.
    pub capped: bool,
    pub retry_after: Option<Duration>,
    pub meter: Meter,
    pub id: u64,
    /// Whether the call counts as running, until [`Capacity::leave`].
    pub is_counted: bool,
    /// On a server that shares its speed, this takes the place of `latency` and `generation`.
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
    pub capacity: Capacity,
}

impl CallPlanner {
    pub fn new(scenario: &Scenario, position: usize, seed: u64) -> Self {
        let behaviour = scenario.behaviour(position);
        Self {
            load: scenario.load.clone(),
            shared_seed: seed,
            met: vec![0; behaviour.phases.len()],
            counts_calls: (behaviour.phases.iter().map(Spanned::get_ref))
                .any(|phase| phase.limit.concurrency.is_some() || phase.sharing.is_some()),
            capacity: Capacity::default(),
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
        let mut rng = Rng::with_seed(id);

        let phase = meet_phase(&self.behaviour, &mut self.met, elapsed);
        let draw = rng.f64();
        let fault = phase.and_then(|phase| {
            phase.fault_at(if phase.by_prompt { Rng::with_seed(prompt).f64() } else { draw })
        });
        let mut outcome = fault.map_or(Outcome::Answer, Outcome::Fault);
        let mut retry_after = phase.zip(fault).and_then(|(phase, fault)| named_wait(phase, fault, elapsed));

        let wanted = match self.load.output_tokens_at(elapsed) {
            _ if mock_request.api == Api::Embeddings => 0,
            // A prompt that needs a long answer needs it on every try, and from every provider.
            length if length.tail.is_some() => {
                length.draw(&mut Rng::with_seed(mix(self.shared_seed, mock_request.prompt_hash)))
            }
            length => length.draw(&mut rng),
        };
        let output_tokens = wanted.min(mock_request.max_tokens.unwrap_or(u32::MAX));

        if let Some(phase) = phase
            && !outcome.is_refused_at_once()
            && !self.capacity.admits(phase.limit, elapsed)
        {
            (outcome, retry_after) = (Outcome::Fault(Fault::Throttled), phase.retry_after.map(|wait| wait.0));
        }
        self.meter.refill(elapsed);
        if !outcome.is_refused_at_once() {
            match self.meter.charge(mock_request.input_tokens.saturating_add(output_tokens)) {
                Ok(()) => {}
                Err(Refusal::TooLarge) => outcome = Outcome::TooLarge,
                Err(Refusal::Wait(wait)) => {
                    (outcome, retry_after) = (Outcome::Fault(Fault::RateLimited), Some(wait));
                }
            }
        }
        let median = phase.and_then(|phase| phase.latency).unwrap_or(self.behaviour.latency).0;
        let mut latency = match outcome {
            Outcome::Fault(Fault::Throttled) => THROTTLED_AFTER,
            _ if outcome.is_refused_at_once() => Duration::ZERO,
            _ => self.spread(median, &mut rng),
        };
        let interval = phase.and_then(|phase| phase.token_interval).unwrap_or(self.behaviour.token_interval);
        let mut generation = interval.0.saturating_mul(output_tokens);

        let is_counted = self.counts_calls && !outcome.is_refused_at_once();
        let (sharing, length) = (phase.and_then(|phase| phase.sharing), latency.saturating_add(generation));
        let work = is_counted.then(|| self.capacity.enter(sharing, length, elapsed)).flatten();
        if work.is_some() {
            (latency, generation) = (Duration::ZERO, Duration::ZERO);
        }
        let (capped, meter) = (output_tokens < wanted, self.meter);
        CallPlan {
            outcome,
            latency,
            generation,
            output_tokens,
            capped,
            retry_after,
            meter,
            id,
            is_counted,
            work,
        }
    }

    /// Draws from a log-normal distribution with the provider's ratio of 99th percentile to median.
    fn spread(&self, median: Duration, rng: &mut Rng) -> Duration {
        let Some(p99) = self.behaviour.latency_p99.as_ref().map(Spanned::get_ref) else { return median };
        let ratio = p99.0.div_duration_f64(self.behaviour.latency.0.max(Duration::from_millis(1)));
        let millis = median.as_secs_f64() * 1000.0 * log_normal(ratio, rng);
        Duration::from_millis(u64::from(millis.round() as u32))
    }
}

/// Counts a call against the first phase that covers this moment and has calls left.
fn meet_phase<'a>(behaviour: &'a Behaviour, met: &mut [u64], elapsed: Duration) -> Option<&'a Phase> {
    let mut phases = behaviour.phases.iter().map(Spanned::get_ref).zip(met);
    let (phase, met) = phases
        .find(|(phase, met)| phase.covers(elapsed) && phase.calls.is_none_or(|most| **met < most.get()))?;
    *met += 1;
    Some(phase)
}

fn named_wait(phase: &Phase, fault: Fault, elapsed: Duration) -> Option<Duration> {
    match (fault, phase.until) {
        (Fault::Maintenance, Some(until)) => Some(Duration::from_secs(whole_seconds(until.0 - elapsed))),
        (Fault::Maintenance | Fault::RateLimited, _) => {
            Some(phase.retry_after.map_or(DEFAULT_RETRY_AFTER, |wait| wait.0))
        }
        _ => None,
    }
}

impl Outcome {
    /// Such a call is never worked on, and uses no quota.
    fn is_refused_at_once(self) -> bool {
        use Fault::*;
        matches!(
            self,
            Self::TooLarge | Self::Fault(Unreachable | ConnectHang | RateLimited | Throttled | NoCredit)
        )
    }
}

pub fn mix(a: u64, b: u64) -> u64 {
    Rng::with_seed(Rng::with_seed(a).u64(..) ^ b).u64(..)
}
