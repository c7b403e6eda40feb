//! A scenario: the load, and how each provider on the route behaves over time.

use std::collections::BTreeMap;
use std::num::{NonZeroU32, NonZeroU64};
use std::path::Path;
use std::time::Duration;

use anyhow::{bail, ensure};
use evenkeel_config::toml_file;
use serde::Deserialize;
use toml::Spanned;

use crate::built_in;
use crate::values::{Rate, Share, Span, Tokens, above_zero, tables};

const VERSION: u32 = 1;
const MAX_PHASES: usize = 1000;
const MAX_CLIENTS: usize = 100;
const EMPTY_PHASE: &str = "this phase's `until` must be later than its `from`";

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
    /// How many requests arrive together. The mean rate stays the same.
    pub burst: NonZeroU32,
    /// Each client's name and its weight in the load.
    pub clients: BTreeMap<String, NonZeroU32>,
    pub stream: bool,
    pub input_tokens: Tokens,
    pub output_tokens: Tokens,
    /// How long a caller waits for the whole answer before hanging up.
    #[serde(deserialize_with = "above_zero")]
    pub patience: Span,
    #[serde(deserialize_with = "tables")]
    phases: Vec<Spanned<LoadPhase>>,
}

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
struct LoadPhase {
    #[serde(default)]
    from: Span,
    until: Option<Span>,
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

#[derive(Clone, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Behaviour {
    /// The median time to the first token.
    pub latency: Span,
    pub latency_p99: Option<Spanned<Span>>,
    pub token_interval: Span,
    pub quota: Quota,
    #[serde(deserialize_with = "tables")]
    pub phases: Vec<Spanned<Phase>>,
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
    pub until: Option<Span>,
    /// The phase also ends once it has met this many calls.
    pub calls: Option<NonZeroU64>,
    /// Takes the place of the provider's median latency.
    pub latency: Option<Span>,
    pub token_interval: Option<Span>,
    /// The wait that `rate_limited` and `limit` name.
    pub retry_after: Option<Span>,
    pub faults: BTreeMap<Fault, Share>,
    /// Faults are drawn once for each prompt, so a retry meets the same one.
    pub by_prompt: bool,
    pub limit: Limit,
    pub sharing: Option<Sharing>,
}

/// What a provider refuses with a 429, and states in no header.
#[derive(Clone, Copy, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Limit {
    pub concurrency: Option<NonZeroU32>,
    pub requests_per_second: Option<Rate>,
    /// How many requests the rate lets through together, after a lull.
    pub burst: Option<NonZeroU32>,
}

/// A server that takes every call, and divides its speed among them.
#[derive(Clone, Copy, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Sharing {
    /// How many calls run at full speed.
    pub slots: NonZeroU32,
    /// A call that is unfinished after this long gets a 504.
    pub timeout: Option<Span>,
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
    /// The connection never opens.
    ConnectHang,
    /// A 429 that names no wait.
    Throttled,
    /// An overload whose `Retry-After` names the end of the phase.
    Maintenance,
    BadKey,
    GatewayTimeout,
}

impl Default for Load {
    fn default() -> Self {
        Self {
            duration: Span::millis(60_000),
            requests_per_second: Rate(10.0),
            arrivals: Arrivals::Even,
            burst: NonZeroU32::MIN,
            clients: BTreeMap::new(),
            stream: false,
            input_tokens: Tokens::exactly(500),
            output_tokens: Tokens::exactly(100),
            patience: Span::millis(600_000),
            phases: Vec::new(),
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
        if let Some((_, text)) = built_in::all().find(|(built_in, _)| *built_in == name) {
            return Self::parse(name, text);
        }
        let path = Path::new(name);
        if !path.exists() {
            let names = built_in::all().map(|(name, _)| name).collect::<Vec<_>>().join(", ");
            bail!(
                "the scenario {name} is neither a file nor one of those built in: {names}. `--help` describes each"
            );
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
        let Load { clients, phases, .. } = &scenario.load;
        ensure!(clients.len() <= MAX_CLIENTS, "{name}: the load has more than {MAX_CLIENTS} clients");
        ensure!(phases.len() <= MAX_PHASES, "{name}: the load has more than {MAX_PHASES} phases");
        if let Some(phase) = phases.iter().find(|phase| is_empty(phase.get_ref().from, phase.get_ref().until))
        {
            bail!("{name}, line {}: {EMPTY_PHASE}", toml_file::line_of(text, phase.span().start));
        }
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
        let phases = self.providers.iter().flat_map(|provider| &provider.phases);
        let of_load = self.load.phases.iter().map(|phase| phase.get_ref().from);
        phases.map(|phase| phase.get_ref().from).chain(of_load).any(|from| from >= self.load.duration)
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

impl Load {
    /// The length of the answers that are asked for at this moment.
    pub fn output_tokens_at(&self, elapsed: Duration) -> Tokens {
        let mut phases = self.phases.iter().map(Spanned::get_ref);
        let phase = phases.find(|phase| covers(phase.from, phase.until, elapsed));
        phase.map_or(self.output_tokens, |phase| phase.output_tokens)
    }

    /// The cap that every request carries.
    pub fn max_tokens(&self) -> u32 {
        self.phases
            .iter()
            .map(|phase| phase.get_ref().output_tokens.most)
            .fold(self.output_tokens.most, u32::max)
    }
}

fn covers(from: Span, until: Option<Span>, elapsed: Duration) -> bool {
    from.0 <= elapsed && until.is_none_or(|until| elapsed < until.0)
}

fn is_empty(from: Span, until: Option<Span>) -> bool {
    until.is_some_and(|until| until <= from)
}

impl Phase {
    pub fn covers(&self, elapsed: Duration) -> bool {
        covers(self.from, self.until, elapsed)
    }

    /// The fault that a draw from 0 to 1 lands on.
    pub fn fault_at(&self, mut draw: f64) -> Option<Fault> {
        self.faults.iter().find_map(|(&fault, share)| {
            draw -= share.0;
            (draw < 0.0).then_some(fault)
        })
    }

    fn flaw(&self) -> Option<&'static str> {
        if is_empty(self.from, self.until) {
            return Some(EMPTY_PHASE);
        }
        if self.limit.burst.is_some() && self.limit.requests_per_second.is_none() {
            return Some("this phase's `limit.burst` needs a `limit.requests_per_second`");
        }
        let total: f64 = self.faults.values().map(|share| share.0).sum();
        (total > 1.0 + 1e-9).then_some("this phase's `faults` add up to more than 1")
    }
}
