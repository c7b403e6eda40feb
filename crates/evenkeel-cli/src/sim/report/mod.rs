//! The result of a simulation, as JSON, as text and as a page.

mod chart;
mod page;

use std::fmt;
use std::time::Duration;

use serde::Serialize;

use super::rehearsal::Score;
use crate::figures::{harmless, money, seconds};

#[derive(Serialize)]
pub struct Report {
    pub scenario: String,
    #[serde(skip)]
    pub description: String,
    pub seed: u64,
    pub route: String,
    pub model: String,
    pub deployments: Vec<String>,
    #[serde(flatten)]
    pub config: Score,
    pub baselines: Baselines,
    #[serde(skip)]
    pub duration: Duration,
    /// The width of one step of the timelines.
    #[serde(skip)]
    pub step: Duration,
}

#[derive(Serialize)]
pub struct Baselines {
    pub no_retries: Score,
    pub stock_sdk: Score,
}

/// A heading, and how to fill its cell.
type Measure = (&'static str, fn(&Score) -> String);

const MEASURES: [Measure; 9] = [
    ("answered", |score| percent(score.success_rate)),
    ("latency p50", |score| seconds(score.latency.p50)),
    ("latency p90", |score| seconds(score.latency.p90)),
    ("latency p99", |score| seconds(score.latency.p99)),
    ("calls a request", |score| format!("{:.2}", score.calls_per_request)),
    ("wasted calls", |score| score.waste.calls.to_string()),
    ("wasted tokens", |score| score.waste.tokens.to_string()),
    ("wasted money", |score| score.waste.dollars.map_or("no price".into(), money)),
    ("total spend", |score| score.spend.map_or("no price".into(), money)),
];

impl Report {
    fn policies(&self) -> [(&'static str, &Score); 3] {
        let Baselines { no_retries, stock_sdk } = &self.baselines;
        [("this config", &self.config), ("stock SDK", stock_sdk), ("no retries", no_retries)]
    }

    fn setting(&self) -> String {
        format!(
            "{} requests for {} over {}, seed {}. Route \"{}\": {}.",
            self.config.requests,
            self.model,
            humantime::format_duration(self.duration),
            self.seed,
            self.route,
            self.deployments.join(", then "),
        )
    }

    /// What lies behind the config's figures: a label and a list for each.
    fn details(&self) -> [(&'static str, String); 2] {
        let calls = self.deployments.iter().zip(&self.config.calls_by_deployment);
        [("Calls", counts(calls)), ("Failed requests", counts(&self.config.errors))]
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let colon = if self.description.is_empty() { "" } else { ": " };
        writeln!(f, "{}{colon}{}\n{}\n", self.scenario, harmless(&self.description), self.setting())?;
        let mut row =
            |heading: &str, [a, b, c]: [String; 3]| writeln!(f, "{heading:16}{a:>13}{b:>13}{c:>13}");
        row("", self.policies().map(|(name, _)| name.to_owned()))?;
        for (heading, cell) in MEASURES {
            row(heading, self.policies().map(|(_, score)| cell(score)))?;
        }
        self.details().iter().try_for_each(|(label, list)| write!(f, "\n{label} with this config: {list}."))
    }
}

fn counts<'a>(counts: impl IntoIterator<Item = (&'a String, &'a u64)>) -> String {
    let items: Vec<String> = counts.into_iter().map(|(name, count)| format!("{name} {count}")).collect();
    if items.is_empty() { "none".into() } else { items.join(", ") }
}

/// Rounded down, so that only a clean sweep reads 100%.
fn percent(share: f64) -> String {
    format!("{:.1}%", (share * 1000.0 + 1e-6).floor() / 10.0)
}
