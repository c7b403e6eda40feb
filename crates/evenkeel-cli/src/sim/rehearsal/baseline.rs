//! The yardsticks: an application that calls the first deployment directly, with an official SDK.
//!
//! The SDKs' rules are few, so they are played straight against the provider's fates, with no bytes and no tasks.

use std::collections::BTreeMap;
use std::time::Duration;

use evenkeel::{ErrorKind, Usage};
use fastrand::Rng;

use super::Rehearsal;
use super::load::{Arrival, arrivals};
use super::score::{Call, GAVE_UP, Score, Scorer};
use crate::sim::ask::{Api, Ask};
use crate::sim::fate::{Fate, Fates, Outcome};
use crate::sim::scenario::Fault;

pub const NO_RETRIES: u32 = 0;
pub const SDK_RETRIES: u32 = 2;

const SDK_TIMEOUT: Duration = Duration::from_secs(600);
const SDK_FIRST_BACKOFF: Duration = Duration::from_millis(500);
/// OpenAI's SDK gives up rather than wait longer. Anthropic's does not.
const OPENAI_LONGEST_NAMED_WAIT: Duration = Duration::from_secs(120);

/// How one call ends, as the SDK sees it.
struct Ending {
    after: Duration,
    error: Option<ErrorKind>,
    /// The SDKs go by the status alone: they retry a spent quota's 429, and nothing inside a 200.
    is_retried: bool,
    billed: Usage,
}

pub fn run(rehearsal: &Rehearsal<'_>, retries: u32) -> Score {
    let Rehearsal { scenario, target, seed, stops, envelope_tokens, .. } = rehearsal;
    let load = &scenario.load;
    let (mut fates, mut jitter) = (Fates::new(scenario, 0, *seed), Rng::with_seed(*seed));
    let mut scorer = Scorer::new(load.duration.0, 1);
    let mut fresh = arrivals(load, *seed).peekable();
    // Retries by when they are due, then by when they were planned.
    let mut waiting: BTreeMap<(Duration, u64), (Arrival, u32)> = BTreeMap::new();

    for turn in 0.. {
        let next_retry = waiting.first_key_value().map(|((due, _), _)| *due);
        let (now, arrival, retried) =
            match fresh.next_if(|arrival| next_retry.is_none_or(|due| arrival.at < due)) {
                Some(arrival) => (arrival.at, arrival, 0),
                None => match waiting.pop_first() {
                    Some(((due, _), (arrival, retried))) => (due, arrival, retried),
                    None => break,
                },
            };
        let ask = arrival.ask(load, target);
        let fate = fates.decide(&ask, now);
        // As the gateway accounts a failed call, so that the columns can be compared.
        let read = Usage::new(u64::from(ask.input_tokens) + envelope_tokens, 0);
        let ending = Ending::of(&ask, &fate, read);
        let (ends_at, gives_up_at) = (now.saturating_add(ending.after), arrival.at + load.patience.0);

        let was_used = ending.error.is_none() && ends_at <= gives_up_at;
        let billed = if ends_at > gives_up_at { read } else { ending.billed };
        scorer.call(Call { deployment: 0, sent_at: now, was_used, billed, cost: stops[0].cost(billed) });

        let retry_at = (ending.is_retried && retried < retries)
            .then(|| wait_before_retry(ask.api, &fate, retried, &mut jitter))
            .flatten()
            .map(|wait| ends_at.saturating_add(wait));
        match retry_at {
            _ if retry_at.unwrap_or(ends_at) > gives_up_at => {
                scorer.request(arrival.at, load.patience.0, Some(GAVE_UP))
            }
            Some(due) => drop(waiting.insert((due, turn), (arrival, retried + 1))),
            None => scorer.request(arrival.at, ends_at - arrival.at, ending.error.map(ErrorKind::as_str)),
        }
    }
    scorer.score()
}

/// `None` if the SDK gives up.
fn wait_before_retry(api: Api, fate: &Fate, retried: u32, jitter: &mut Rng) -> Option<Duration> {
    match (api, fate.retry_after.filter(|wait| !wait.is_zero())) {
        // Gemini names its wait in the body, where no SDK looks.
        (Api::Gemini, _) | (_, None) => {
            Some((SDK_FIRST_BACKOFF * (1 << retried)).mul_f64(1.0 - jitter.f64() / 4.0))
        }
        (Api::Messages, Some(wait)) => Some(Duration::from_secs_f64(wait.as_secs_f64().ceil())),
        (_, Some(wait)) => (wait <= OPENAI_LONGEST_NAMED_WAIT).then_some(wait),
    }
}

impl Ending {
    fn of(ask: &Ask, fate: &Fate, read: Usage) -> Self {
        use ErrorKind::*;
        let free = Usage::default();
        let whole = fate.latency.saturating_add(fate.generation);
        let failed = |after, kind, is_retried, billed| Self { after, error: Some(kind), is_retried, billed };
        let fault = match fate.outcome {
            Outcome::Fault(fault) => fault,
            Outcome::TooLarge => {
                let is_a_429 = !matches!(ask.api, Api::Messages | Api::Gemini);
                return failed(fate.latency, RequestTooLarge, is_a_429, free);
            }
            Outcome::Answer => {
                let billed = Usage::new(ask.input_tokens.into(), fate.output_tokens.into());
                return Self { after: whole, error: None, is_retried: false, billed };
            }
        };
        match fault {
            Fault::Unreachable => failed(fate.latency, Network, true, free),
            Fault::Reset => failed(fate.latency, Network, true, read),
            Fault::Hang => failed(SDK_TIMEOUT, Timeout, true, read),
            Fault::RateLimited => failed(fate.latency, RateLimited, true, free),
            Fault::NoCredit => failed(fate.latency, QuotaExhausted, ask.api != Api::Messages, free),
            Fault::Overloaded => failed(fate.latency, Overloaded, true, free),
            Fault::ServerError => failed(fate.latency, ServerError, true, read),
            Fault::ErrorInside => failed(fate.latency, ServerError, false, read),
            // Each keep-alive restarts the SDK's timeout.
            Fault::Stall => failed(Duration::MAX, Timeout, false, read),
            Fault::Cut if ask.stream => {
                let half = Usage::new(read.input, (fate.output_tokens / 2).into());
                failed(whole - fate.generation / 2, InvalidResponse, false, half)
            }
            Fault::Cut => failed(whole, InvalidResponse, false, read),
        }
    }
}
