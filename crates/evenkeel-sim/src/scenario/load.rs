//! The callers of a scenario: when they call, what they ask for, and how long they wait.

use std::collections::BTreeMap;
use std::num::{NonZeroU8, NonZeroU32};
use std::time::Duration;

use serde::Deserialize;
use toml::Spanned;

use super::covers;
use crate::values::{Rate, Span, Tokens, above_zero, tables};

#[derive(Clone, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Load {
    #[serde(deserialize_with = "above_zero")]
    pub duration: Span,
    pub requests_per_second: Rate,
    pub arrivals: Arrivals,
    /// How many requests arrive together. The mean rate stays the same.
    pub burst: NonZeroU32,
    /// How many requests make a session. Each is sent after the one before it is answered, and a failure ends it.
    pub turns: NonZeroU8,
    pub between_turns: Span,
    /// Each client's name and its weight in the load.
    pub clients: BTreeMap<String, NonZeroU32>,
    pub stream: bool,
    pub input_tokens: Tokens,
    pub output_tokens: Tokens,
    /// How long a caller waits for the whole answer before hanging up.
    #[serde(deserialize_with = "above_zero")]
    pub patience: Span,
    /// With none, the router is called with no SDK before it.
    pub sdk: Option<Sdk>,
    /// Never empty.
    #[serde(deserialize_with = "tables")]
    pub classes: Vec<Class>,
    #[serde(deserialize_with = "tables")]
    pub(super) phases: Vec<Spanned<LoadPhase>>,
}

/// One kind of request, and its callers. What it leaves out is as the load says.
#[derive(Clone, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Class {
    pub name: String,
    pub weight: NonZeroU32,
    pub model: Option<String>,
    pub stream: Option<bool>,
    pub tools: bool,
    pub high_effort: bool,
    pub input_tokens: Option<Tokens>,
    pub output_tokens: Option<Tokens>,
    /// What a healthy provider adds before the first token, give or take a half.
    pub thinking: Span,
    /// A healthy provider's silence half way through the answer, give or take a half.
    pub pause: Span,
    pub patience: Option<Span>,
    pub sdk: Option<Sdk>,
}

/// The settings of an official SDK.
#[derive(Clone, Copy, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Sdk {
    pub retries: u8,
    /// For each read, so a stream may last longer.
    #[serde(deserialize_with = "above_zero")]
    pub timeout: Span,
    /// A longer named wait is replaced by the backoff, as older releases do above a minute.
    pub longest_wait: Option<Span>,
}

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct LoadPhase {
    #[serde(default)]
    pub from: Span,
    pub until: Option<Span>,
    output_tokens: Tokens,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Arrivals {
    Even,
    Random,
    /// As `Even`, but a request is put off until the one before it has ended.
    Sequential,
}

impl Default for Load {
    fn default() -> Self {
        Self {
            duration: Span::millis(60_000),
            requests_per_second: Rate(10.0),
            arrivals: Arrivals::Even,
            burst: NonZeroU32::MIN,
            turns: NonZeroU8::MIN,
            between_turns: Span::millis(1000),
            clients: BTreeMap::new(),
            stream: false,
            input_tokens: Tokens::exactly(500),
            output_tokens: Tokens::exactly(100),
            patience: Span::millis(600_000),
            sdk: None,
            classes: vec![Class::default()],
            phases: Vec::new(),
        }
    }
}

impl Default for Class {
    fn default() -> Self {
        Self {
            name: String::new(),
            weight: NonZeroU32::MIN,
            model: None,
            stream: None,
            tools: false,
            high_effort: false,
            input_tokens: None,
            output_tokens: None,
            thinking: Span::default(),
            pause: Span::default(),
            patience: None,
            sdk: None,
        }
    }
}

impl Sdk {
    /// That of a caller with so much `patience`, who would have raised a timeout that is shorter.
    pub fn waiting(patience: std::time::Duration) -> Self {
        let usual = Self::default();
        Self { timeout: Span(usual.timeout.0.max(patience)), ..usual }
    }
}

impl Default for Sdk {
    fn default() -> Self {
        Self { retries: 2, timeout: Span::millis(600_000), longest_wait: None }
    }
}

impl Load {
    /// The length of the answers that are asked for at this moment.
    pub fn output_tokens_at(&self, class: Option<&Class>, elapsed: Duration) -> Tokens {
        let mut phases = self.phases.iter().map(Spanned::get_ref);
        let phase = phases.find(|phase| covers(phase.from, phase.until, elapsed));
        let of_load = phase.map_or(self.output_tokens, |phase| phase.output_tokens);
        class.and_then(|class| class.output_tokens).unwrap_or(of_load)
    }

    /// The cap that every request of the class carries.
    pub fn max_tokens(&self, class: &Class) -> u32 {
        let phases = self.phases.iter().map(|phase| phase.get_ref().output_tokens.most);
        class
            .output_tokens
            .map_or_else(|| phases.fold(self.output_tokens.most, u32::max), |tokens| tokens.most)
    }
}
