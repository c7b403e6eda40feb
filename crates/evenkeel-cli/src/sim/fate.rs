//! Decides what becomes of each call. No clock and no bytes: the time is passed in.

use std::f64::consts::TAU;
use std::time::Duration;

use fastrand::Rng;
use toml::Spanned;

use super::ask::{Api, Ask};
use super::quota::{Meter, Refusal};
use super::scenario::{Behaviour, Fault, Scenario};
use super::values::Tokens;

/// Tries are counted in a table of fixed size, so that memory does not grow with the prompts seen.
const TRY_COUNTERS: usize = 1 << 14;
const DEFAULT_RETRY_AFTER: Duration = Duration::from_secs(1);
/// The 99th percentile of the standard normal distribution.
const Z_99: f64 = 2.326;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Outcome {
    Answer,
    Fault(Fault),
    TooLarge,
}

pub struct Fate {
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
}

/// A call's luck depends on the seed, its prompt and how often that prompt was tried, not on the order of calls.
/// So two policies, or a simulated run and a real one, meet the same faults.
pub struct Fates {
    behaviour: Behaviour,
    output_tokens: Tokens,
    seed: u64,
    tries: Vec<u32>,
    meter: Meter,
}

impl Fates {
    pub fn new(scenario: &Scenario, position: usize, seed: u64) -> Self {
        let behaviour = scenario.behaviour(position);
        Self {
            output_tokens: scenario.load.output_tokens,
            seed: mix(seed, position as u64),
            tries: vec![0; TRY_COUNTERS],
            meter: Meter::new(&behaviour.quota),
            behaviour,
        }
    }

    /// The fate of a call that arrives `elapsed` into the scenario.
    pub fn decide(&mut self, ask: &Ask, elapsed: Duration) -> Fate {
        let prompt = mix(self.seed, ask.prompt_hash);
        let tries = &mut self.tries[prompt as usize % TRY_COUNTERS];
        *tries = tries.wrapping_add(1);
        let id = mix(prompt, u64::from(*tries));
        let mut luck = Rng::with_seed(id);

        let phase = self.behaviour.phase_at(elapsed);
        let draw = luck.f64();
        let mut outcome =
            phase.and_then(|phase| phase.fault_at(draw)).map_or(Outcome::Answer, Outcome::Fault);
        let median = phase.and_then(|phase| phase.latency).unwrap_or(self.behaviour.latency).0;
        let mut retry_after = (outcome == Outcome::Fault(Fault::RateLimited))
            .then(|| phase.and_then(|phase| phase.retry_after).map_or(DEFAULT_RETRY_AFTER, |wait| wait.0));

        let wanted = if ask.api == Api::Embeddings { 0 } else { self.output_tokens.draw(&mut luck) };
        let output_tokens = wanted.min(ask.max_tokens.unwrap_or(u32::MAX));

        self.meter.refill(elapsed);
        if !outcome.is_refused_at_the_door() {
            match self.meter.charge(ask.input_tokens.saturating_add(output_tokens)) {
                Ok(()) => {}
                Err(Refusal::TooLarge) => outcome = Outcome::TooLarge,
                Err(Refusal::Wait(wait)) => {
                    (outcome, retry_after) = (Outcome::Fault(Fault::RateLimited), Some(wait));
                }
            }
        }
        let latency =
            if outcome.is_refused_at_the_door() { Duration::ZERO } else { self.spread(median, &mut luck) };
        let generation = self.behaviour.token_interval.0.saturating_mul(output_tokens);
        let capped = output_tokens < wanted;
        Fate { outcome, latency, generation, output_tokens, capped, retry_after, meter: self.meter, id }
    }

    /// Draws from a log-normal distribution with the provider's ratio of 99th percentile to median.
    fn spread(&self, median: Duration, luck: &mut Rng) -> Duration {
        let Some(p99) = self.behaviour.latency_p99.as_ref().map(Spanned::get_ref) else { return median };
        let sigma =
            p99.0.div_duration_f64(self.behaviour.latency.0.max(Duration::from_millis(1))).ln() / Z_99;
        let normal = (-2.0 * (1.0 - luck.f64()).ln()).sqrt() * (TAU * luck.f64()).cos();
        let millis = median.as_secs_f64() * 1000.0 * (sigma * normal).exp();
        Duration::from_millis(u64::from(millis.round() as u32))
    }
}

impl Outcome {
    /// Such a call fails at once and uses no quota.
    fn is_refused_at_the_door(self) -> bool {
        matches!(
            self,
            Self::TooLarge | Self::Fault(Fault::Unreachable | Fault::RateLimited | Fault::NoCredit)
        )
    }
}

pub fn mix(a: u64, b: u64) -> u64 {
    Rng::with_seed(Rng::with_seed(a).u64(..) ^ b).u64(..)
}
