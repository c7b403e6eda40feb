//! A scenario: the load, and how each provider on the route behaves over time.

mod behaviour;
mod load;

use std::path::Path;
use std::time::Duration;

use anyhow::{bail, ensure};
use evenkeel_config::{Api, toml_file};
use serde::Deserialize;

use crate::built_in;
use crate::values::{Span, tables};
pub use behaviour::{Behaviour, Fault, Fragile, Limit, Phase, Quota, Sharing};
pub use load::{Arrivals, Class, Load, Sdk};

const VERSION: u32 = 1;
const MAX_PHASES: usize = 1000;
const MAX_CLIENTS: usize = 100;
const MAX_CLASSES: usize = 100;
const EMPTY_PHASE: &str = "this phase's `until` must be later than its `from`";

#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Scenario {
    #[serde(skip)]
    pub name: String,
    #[serde(rename = "version")]
    _version: u32,
    pub description: String,
    /// Whether it is judged by the four rules, as a random incident is.
    pub judge: bool,
    /// These three stand in for the flags of the same names. `config` is a config file's text.
    pub seed: Option<u64>,
    pub api: Option<Api>,
    pub config: Option<String>,
    pub load: Load,
    /// By position in the route.
    #[serde(deserialize_with = "tables")]
    providers: Vec<Behaviour>,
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
        let Load { clients, classes, phases, .. } = &scenario.load;
        ensure!(
            (1..=MAX_CLASSES).contains(&classes.len()),
            "{name}: the load must have 1 to {MAX_CLASSES} classes"
        );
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
                if let Some(flaw) = phase.get_ref().flaw(classes) {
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

fn covers(from: Span, until: Option<Span>, elapsed: Duration) -> bool {
    from.0 <= elapsed && until.is_none_or(|until| elapsed < until.0)
}

fn is_empty(from: Span, until: Option<Span>) -> bool {
    until.is_some_and(|until| until <= from)
}
