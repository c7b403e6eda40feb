//! The most that a call can cost before it is sent, and the most that it can have cost if the provider never says.

use std::num::NonZeroU32;
use std::time::Duration;

use super::SpendGrant;
use crate::Usage;
use crate::pipeline::{Scope, Size};
use crate::spend::models::{hides_reasoning, largest_answer, largest_image};
use crate::spend::{Nanos, Quote};
use crate::usage::{Extra, Extras};

/// The estimate of a text is a token for every four bytes, and no text has more than one for each.
const DENSEST: u64 = 4;
/// The lowest cap that is granted. OpenAI's Responses API takes none lower.
const SMALLEST_CAP: u64 = 16;
/// The input that one run of a provider's tool adds, with the prompt that is read again after it.
const TOKENS_PER_RUN: u64 = 100_000;
/// One run of a search tool may be billed as several queries.
const SEARCHES_PER_RUN: u64 = 2;
/// The most tokens in a second that a model writes unseen, and that a provider's tools read.
const WRITING_PACE: f64 = 500.0;
const READING_PACE: f64 = 3000.0;
/// How long a provider may go on after it has been hung up on, if it has nothing to send meanwhile.
const LINGER: Duration = Duration::from_secs(5);

/// What decides a request's highest cost, besides its size.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Terms {
    /// How many answers it asks for.
    pub choices: u64,
    /// How many of those the request's size has multiplied its cap by.
    pub counted_choices: u64,
    /// In place of the model's, for what is not text.
    pub largest_answer: Option<u64>,
    /// Whether a cap can be put on it.
    pub takes_cap: bool,
    /// The most tokens of input that its text does not show. `u64::MAX` may fill the model's context window.
    pub hidden_input: u64,
    pub images: u64,
    /// How often the provider may run tools of its own.
    pub tool_runs: u64,
    /// Whether a lower cap can be put on those.
    pub takes_run_cap: bool,
    pub searches: bool,
    /// The dearest kinds of token that it may use, if they are not plain text.
    pub input_kind: Option<Extra>,
    pub output_kind: Option<Extra>,
    pub extras: Extras,
    /// It starts paid work whose size the request does not tell, as a provider's batch does.
    pub is_unbounded: bool,
    /// It may bring the bill of a job, or leave one running.
    pub concerns_job: bool,
    /// The provider keeps what it makes, so a later request under a limit needs to know its size.
    pub is_sized: bool,
}

impl Terms {
    pub const PLAIN: Self = Self {
        choices: 1,
        counted_choices: 1,
        largest_answer: None,
        takes_cap: true,
        hidden_input: 0,
        images: 0,
        tool_runs: 0,
        takes_run_cap: false,
        searches: false,
        input_kind: None,
        output_kind: None,
        extras: Extras::NONE,
        is_unbounded: false,
        concerns_job: false,
        is_sized: false,
    };
}

/// The most tokens that one call may use.
#[derive(Clone, Copy, Debug)]
pub(super) struct Bounds {
    terms: Terms,
    /// Before any tool has run.
    input: u64,
    /// Of each answer.
    output: u64,
    takes_cap: bool,
}

/// What is known of a call that has no final count from its provider.
pub(super) struct Unsettled {
    /// As far as it was stated or seen.
    pub(super) usage: Option<Usage>,
    /// An upper limit on the output that was seen, in tokens.
    pub(super) most_seen: Option<u64>,
    /// How long it ran, if it was hung up on or cut.
    pub(super) cut_after: Option<Duration>,
}

impl Bounds {
    /// `is_estimate` says that the input was only judged by its bytes.
    pub(super) fn of(scope: &Scope, size: Size, terms: &Terms, is_estimate: bool) -> Self {
        let text = size.input.saturating_mul(if is_estimate { DENSEST } else { 1 });
        let images = if terms.images > 0 { terms.images * largest_image(&scope.model) } else { 0 };
        let input = match terms.hidden_input.saturating_add(images) {
            0 => text,
            hidden => text.saturating_add(hidden).min(scope.context_window()).max(text),
        };
        let uncapped = || terms.largest_answer.unwrap_or_else(|| largest_answer(&scope.model));
        let output = size.output_cap.map_or_else(uncapped, |cap| cap / terms.counted_choices);
        Self { terms: *terms, input, output, takes_cap: size.output_cap.is_none() && terms.takes_cap }
    }

    /// With the lowest caps that it could be given, and with none. `None` if the price is not known.
    pub(super) fn quote(&self, scope: &Scope) -> Option<Quote> {
        let runs = if self.terms.takes_run_cap { 1 } else { self.terms.tool_runs };
        Some(Quote { least: self.smallest(runs).cost(scope)?, most: self.cost(scope)? })
    }

    /// Lowers the bounds until `amount` pays for them, and gives the caps that hold the provider to that.
    pub(super) fn fit(&mut self, scope: &Scope, quote: Quote, amount: Nanos) -> SpendGrant {
        let mut grant = SpendGrant { output_cap: None, run_cap: None };
        if amount >= quote.most {
            return grant;
        }
        let cost = |bounds: Self| bounds.cost(scope).unwrap_or(Nanos::MAX);
        if self.terms.takes_run_cap {
            // The answer gets the other half.
            let fits = |&runs: &u64| cost(self.smallest(runs)) <= amount / 2;
            self.terms.tool_runs = (1..=self.terms.tool_runs).rfind(fits).unwrap_or(1);
            grant.run_cap = NonZeroU32::new(self.terms.tool_runs as u32);
        }
        let (input, whole) = (cost(Self { output: 0, ..*self }), cost(*self));
        if self.takes_cap && amount < whole && input < whole {
            let tokens = u128::from(amount.saturating_sub(input)) * u128::from(self.output);
            self.output = ((tokens / u128::from(whole - input)) as u64).max(SMALLEST_CAP);
            grant.output_cap = NonZeroU32::new(self.output as u32);
        }
        grant
    }

    /// Over all its answers.
    pub(super) fn most_output(&self) -> u64 {
        self.output.saturating_mul(self.terms.choices)
    }

    /// The most that a call can have used.
    pub(super) fn most_used(&self, scope: &Scope, call: &Unsettled) -> Usage {
        let is_all_seen = self.terms.largest_answer.is_none() && !hides_reasoning(&scope.model);
        let seen = call.most_seen.filter(|_| is_all_seen);
        let (mut output, mut read) = (seen.unwrap_or(u64::MAX), u64::MAX);
        if let Some(time) = call.cut_after {
            let seconds = if seen.is_some() { time } else { time + LINGER }.as_secs_f64();
            output = call.most_seen.unwrap_or(0).max((seconds * WRITING_PACE) as u64);
            read = (seconds * READING_PACE) as u64;
        }
        let read = read.min(self.terms.tool_runs * TOKENS_PER_RUN);
        let mut usage = match call.usage {
            Some(stated) if !stated.extras.is_estimate => stated,
            _ => self.usage(self.input, 0),
        };
        usage.input = usage.input.saturating_add(read);
        usage.output = usage.output.max(output.min(self.most_output()));
        usage
    }

    fn smallest(&self, tool_runs: u64) -> Self {
        let output = if self.takes_cap { SMALLEST_CAP } else { self.output };
        Self { output, terms: Terms { tool_runs, ..self.terms }, ..*self }
    }

    fn usage(&self, input: u64, output: u64) -> Usage {
        let mut usage = Usage::new(input, output).with_extras(self.terms.extras);
        if self.terms.searches {
            usage.extras.add(Extra::WebSearches, self.terms.tool_runs * SEARCHES_PER_RUN);
        }
        usage
    }

    /// Its input may be plain, written to the cache, or of a dearer kind.
    fn cost(&self, scope: &Scope) -> Option<Nanos> {
        let input = self.input.saturating_add(self.terms.tool_runs * TOKENS_PER_RUN);
        let mut plain = self.usage(input, self.most_output());
        if let Some(kind) = self.terms.output_kind {
            plain.extras.add(kind, plain.output);
        }
        let written = plain.with_cache_write(input);
        let mut most = scope.cost(plain)?.max(scope.cost(written)?);
        if let Some(kind) = self.terms.input_kind {
            let mut dearest = if kind == Extra::LongCacheWrite { written } else { plain };
            dearest.extras.add(kind, input);
            most = most.max(scope.cost(dearest)?);
        }
        Some(most)
    }
}

/// The most tokens in a text that was estimated at `tokens`.
pub(super) fn densest(tokens: u64) -> u64 {
    tokens.saturating_mul(DENSEST)
}
