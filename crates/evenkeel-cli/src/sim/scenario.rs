//! A scenario: the load, and how each provider on the route behaves over time.

use std::collections::BTreeMap;
use std::num::NonZeroU64;
use std::path::Path;
use std::time::Duration;

use anyhow::{bail, ensure};
use serde::Deserialize;
use toml::Spanned;

use super::values::{Rate, Share, Span, Tokens, above_zero, tables};
use crate::toml_file;

const VERSION: u32 = 1;
const MAX_PHASES: usize = 1000;

const BUILT_IN: [(&str, &str); 7] = [
    ("brownout", include_str!("../../scenarios/brownout.toml")),
    ("squeeze", include_str!("../../scenarios/squeeze.toml")),
    ("outage", include_str!("../../scenarios/outage.toml")),
    ("billing", include_str!("../../scenarios/billing.toml")),
    ("blackout", include_str!("../../scenarios/blackout.toml")),
    ("streams", include_str!("../../scenarios/streams.toml")),
    ("demo", include_str!("../../scenarios/demo.toml")),
];

#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Scenario {
    #[serde(skip)]
    pub name: String,
    #[serde(rename = "version")]
    _version: u32,
    pub description: String,
    pub load: Load,
    /// By position in the route.
    #[serde(deserialize_with = "tables")]
    providers: Vec<Behaviour>,
}

#[derive(Clone, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Load {
    #[serde(deserialize_with = "above_zero")]
    pub duration: Span,
    pub requests_per_second: Rate,
    pub arrivals: Arrivals,
    pub stream: bool,
    pub input_tokens: Tokens,
    pub output_tokens: Tokens,
    /// How long a caller waits for the whole answer before hanging up.
    #[serde(deserialize_with = "above_zero")]
    pub patience: Span,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Arrivals {
    Even,
    Random,
}

#[derive(Clone, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Behaviour {
    /// The median time to the first token.
    pub latency: Span,
    pub latency_p99: Option<Spanned<Span>>,
    pub token_interval: Span,
    pub quota: Quota,
    #[serde(deserialize_with = "tables")]
    phases: Vec<Spanned<Phase>>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Quota {
    pub requests_per_minute: Option<NonZeroU64>,
    pub tokens_per_minute: Option<NonZeroU64>,
    pub spent_at_start: Share,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Phase {
    from: Span,
    until: Option<Span>,
    /// Takes the place of the provider's median latency.
    pub latency: Option<Span>,
    /// The wait that `rate_limited` names.
    pub retry_after: Option<Span>,
    pub faults: BTreeMap<Fault, Share>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Fault {
    /// The connection is refused.
    Unreachable,
    /// The connection breaks before any reply.
    Reset,
    /// No reply ever comes.
    Hang,
    RateLimited,
    NoCredit,
    Overloaded,
    ServerError,
    /// A 200 that holds an error in place of the first token.
    ErrorInside,
    /// A 200 whose first token never comes.
    Stall,
    /// A 200 that ends half way through the answer.
    Cut,
}

impl Default for Load {
    fn default() -> Self {
        Self {
            duration: Span::millis(60_000),
            requests_per_second: Rate(10.0),
            arrivals: Arrivals::Even,
            stream: false,
            input_tokens: Tokens::exactly(500),
            output_tokens: Tokens::exactly(100),
            patience: Span::millis(600_000),
        }
    }
}

impl Default for Behaviour {
    fn default() -> Self {
        Self {
            latency: Span::millis(300),
            latency_p99: None,
            token_interval: Span::default(),
            quota: Quota::default(),
            phases: Vec::new(),
        }
    }
}

impl Scenario {
    /// Quick answers, with about one call in seven failing.
    #[expect(clippy::expect_used, reason = "a test reads every built-in scenario")]
    pub fn demo() -> Self {
        Self::load("demo").expect("the demo is built in")
    }

    /// A built-in scenario by its name, or else a file by its path.
    pub fn load(name: &str) -> anyhow::Result<Self> {
        if let Some((_, text)) = BUILT_IN.iter().find(|(built_in, _)| *built_in == name) {
            return Self::parse(name, text);
        }
        let path = Path::new(name);
        if !path.exists() {
            let names = BUILT_IN.map(|(name, _)| name).join(", ");
            bail!("the scenario {name} is neither a file nor one of those built in: {names}");
        }
        let text = toml_file::read(path)?;
        ensure!(!text.trim().is_empty(), "{name} is empty; a scenario has a [load] or [[providers]]");
        Self::parse(name, &text)
    }

    pub fn parse(name: &str, text: &str) -> anyhow::Result<Self> {
        // Read first and alone, so that a newer file is not refused for one of its new keys.
        #[derive(Deserialize)]
        struct Versioned {
            version: Option<u32>,
        }
        let version = toml_file::parse::<Versioned>(name, text)?.version.unwrap_or(VERSION);
        ensure!(
            version == VERSION,
            "{name} has version {version}, and this evenkeel reads version {VERSION}"
        );

        let scenario = Self { name: name.to_owned(), ..toml_file::parse(name, text)? };
        for (provider, number) in scenario.providers.iter().zip(1..) {
            if let Some(p99) = provider.latency_p99.as_ref().filter(|p99| *p99.get_ref() < provider.latency) {
                let line = toml_file::line_of(text, p99.span().start);
                bail!("{name}, line {line}: `latency_p99` must be at least `latency`");
            }
            let phases = provider.phases.len();
            ensure!(phases <= MAX_PHASES, "{name}: provider {number} has more than {MAX_PHASES} phases");
            for phase in &provider.phases {
                if let Some(flaw) = phase.get_ref().flaw() {
                    bail!("{name}, line {}: {flaw}", toml_file::line_of(text, phase.span().start));
                }
            }
        }
        Ok(scenario)
    }

    /// Whether a phase begins only after the last request has arrived, which is most likely a mistake.
    pub fn outlasts_its_load(&self) -> bool {
        let mut phases = self.providers.iter().flat_map(|provider| &provider.phases);
        phases.any(|phase| phase.get_ref().from >= self.load.duration)
    }

    /// A deployment that the scenario does not describe is as quick as the first, with no faults or quota.
    pub fn behaviour(&self, position: usize) -> Behaviour {
        self.providers.get(position).cloned().unwrap_or_else(|| Behaviour {
            quota: Quota::default(),
            phases: Vec::new(),
            ..self.providers.first().cloned().unwrap_or_default()
        })
    }
}

impl Behaviour {
    /// The first phase that covers this moment.
    pub fn phase_at(&self, elapsed: Duration) -> Option<&Phase> {
        let mut phases = self.phases.iter().map(Spanned::get_ref);
        phases.find(|phase| phase.from.0 <= elapsed && phase.until.is_none_or(|until| elapsed < until.0))
    }
}

impl Phase {
    /// The fault that a draw from 0 to 1 lands on.
    pub fn fault_at(&self, mut draw: f64) -> Option<Fault> {
        self.faults.iter().find_map(|(&fault, share)| {
            draw -= share.0;
            (draw < 0.0).then_some(fault)
        })
    }

    fn flaw(&self) -> Option<&'static str> {
        if self.until.is_some_and(|until| until <= self.from) {
            return Some("this phase's `until` must be later than its `from`");
        }
        let total: f64 = self.faults.values().map(|share| share.0).sum();
        (total > 1.0 + 1e-9).then_some("this phase's `faults` add up to more than 1")
    }
}
