//! The result of a simulation, as JSON, as text and as a page.

mod chart;
mod page;
mod verdict;

use std::fmt;
use std::time::Duration;

use evenkeel_display::{harmless, money, seconds};
use serde::Serialize;

use crate::simulation::Score;
pub use verdict::verdict;

#[derive(Serialize)]
pub struct Report {
    pub verdict: String,
    pub scenario: String,
    #[serde(skip)]
    pub description: String,
    pub seed: u64,
    pub route: String,
    pub model: String,
    pub deployments: Vec<String>,
    /// The deployments whose price is not known.
    pub unpriced: Vec<String>,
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
    ("wasted money", |score| cost(score.waste.dollars, score.waste.unpriced_tokens)),
    ("total spend", |score| cost(score.spend, score.unpriced_tokens)),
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

    /// What lies behind the table, in sentences.
    fn details(&self) -> Vec<String> {
        let calls = self.deployments.iter().zip(&self.config.calls_by_deployment);
        let mut details = vec![
            format!("Calls with this config: {}.", counts(calls)),
            format!("Failed requests with this config: {}.", counts(&self.config.errors)),
        ];
        // Every policy has the same clients.
        for ((name, ours), theirs) in
            self.config.clients.iter().zip(self.baselines.stock_sdk.clients.values())
        {
            let [ours, theirs] = [ours, theirs].map(|client| {
                format!("{} answered, p99 {}", percent(client.success_rate), seconds(client.latency.p99))
            });
            details.push(format!("Client {name}: {ours} with this config; {theirs} with the stock SDK."));
        }
        if !self.unpriced.is_empty() {
            let names = self.unpriced.join(", ");
            details.push(format!(
                "Unpriced, and so not included in the costs: {names}. Set `price` on each one to include it."
            ));
        }
        details
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}\n", self.verdict)?;
        let colon = if self.description.is_empty() { "" } else { ": " };
        writeln!(f, "{}{colon}{}\n{}\n", self.scenario, harmless(&self.description), self.setting())?;
        let mut row =
            |heading: &str, [a, b, c]: [String; 3]| writeln!(f, "{heading:16}{a:>13} {b:>12} {c:>12}");
        row("", self.policies().map(|(name, _)| name.to_owned()))?;
        for (heading, cell) in MEASURES {
            row(heading, self.policies().map(|(_, score)| cell(score)))?;
        }
        self.details().iter().try_for_each(|detail| write!(f, "\n{}", harmless(detail)))
    }
}

fn counts<'a>(counts: impl IntoIterator<Item = (&'a String, &'a u64)>) -> String {
    let items: Vec<String> = counts.into_iter().map(|(name, count)| format!("{name} {count}")).collect();
    if items.is_empty() { "none".into() } else { items.join(", ") }
}

fn cost(dollars: Option<f64>, unpriced_tokens: u64) -> String {
    match dollars {
        None => "unpriced".into(),
        Some(dollars) if unpriced_tokens > 0 => format!("over {}", money(dollars)),
        Some(dollars) => money(dollars),
    }
}

/// Rounded down, so that 100% means that nothing failed.
fn percent(share: f64) -> String {
    format!("{:.1}%", (share * 1000.0 + 1e-6).floor() / 10.0)
}
