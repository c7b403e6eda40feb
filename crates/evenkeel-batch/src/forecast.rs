//! What a job is likely to take, worked out while its input is checked. `--dry-run` prints it.

use std::collections::BTreeSet;
use std::fmt;
use std::time::Duration;

use anyhow::{Result, anyhow};
use evenkeel::internal::{DeploymentStatus, estimate, outline, status};
use evenkeel::router::Router;
use evenkeel_config::Config;
use evenkeel_display::{count, counted, money, span};

use crate::store::Line;
use crate::worker::{Policy, request};

/// Assumed of a model, because nothing is called to find out.
const SECONDS_A_CALL: f64 = 1.0;
const TOKENS_A_SECOND: f64 = 50.0;

pub struct Forecast<'a> {
    router: &'a Router,
    /// Rows past this are checked, and not counted.
    limit: i64,
    lines: i64,
    /// For each deployment, the rows that go to it first.
    loads: Vec<(DeploymentStatus, Load)>,
}

#[derive(Default)]
struct Load {
    /// Whether any row goes to it first, even one past the limit.
    is_first: bool,
    lines: i64,
    input_tokens: f64,
    output_tokens: f64,
    cost: f64,
    /// If every answer reached its cap.
    greatest_cost: f64,
    unpriced: i64,
    uncapped: i64,
}

impl<'a> Forecast<'a> {
    pub fn new(router: &'a Router, limit: i64) -> Self {
        let loads = status(router).into_iter().map(|deployment| (deployment, Load::default())).collect();
        Self { router, limit, lines: 0, loads }
    }

    /// Fails if the router would refuse the row unsent.
    pub fn add(&mut self, line: &Line) -> Result<()> {
        let routed = request(line).and_then(|request| estimate(self.router, request));
        let estimate = routed.map_err(|error| anyhow!("{}", error.message()))?;
        let load = self.loads.iter_mut().find(|(deployment, _)| deployment.name == estimate.deployment);
        let Some((_, load)) = load else { return Ok(()) };
        load.is_first = true;
        if self.lines < self.limit {
            self.lines += 1;
            load.lines += 1;
            load.input_tokens += estimate.typical.input as f64;
            load.output_tokens += estimate.typical.output as f64;
            load.cost += estimate.typical_cost.unwrap_or(0.0);
            load.greatest_cost += estimate.declared_cost.unwrap_or(0.0);
            load.unpriced += i64::from(estimate.typical_cost.is_none());
            load.uncapped += i64::from(estimate.output_cap.is_none());
        }
        Ok(())
    }

    /// The deployments that rows go to first.
    pub fn deployments(&self) -> Vec<DeploymentStatus> {
        self.used().map(|(deployment, _)| deployment.clone()).collect()
    }

    /// What the input is asked of, fallbacks aside: `"gpt-4o" at https://api.openai.com/v1`.
    pub fn source(&self, config: &Config) -> String {
        let is_first = |name: &str| self.loads.iter().any(|(it, load)| load.is_first && *it.name == *name);
        let stops = outline(self.router, None).into_iter().flat_map(|route| route.steps);
        let sources = stops.filter(|stop| is_first(&stop.name)).map(|stop| {
            match config.file.deployments.get(&*stop.name).and_then(|deployment| deployment.model.as_ref()) {
                Some(model) => format!("{model:?} at {}", stop.base_url),
                None => format!("the input's model at {}", stop.base_url),
            }
        });
        Vec::from_iter(sources.collect::<BTreeSet<_>>()).join(" and ")
    }

    fn used(&self) -> impl Iterator<Item = &(DeploymentStatus, Load)> {
        self.loads.iter().filter(|(_, load)| load.lines > 0)
    }

    fn sum<T: std::iter::Sum>(&self, part: impl Fn(&Load) -> T) -> T {
        self.used().map(|(_, load)| part(load)).sum()
    }

    pub fn describe(&self, policy: &Policy) -> impl fmt::Display {
        let (input, output) = (self.sum(|load| load.input_tokens), self.sum(|load| load.output_tokens));
        format!(
            "Rows    {}\nTokens  about {} in, {} out\nCost    {}\nTime    {}",
            count(self.lines),
            count(input as i64),
            count(output as i64),
            self.cost(),
            self.time(policy),
        )
    }

    fn cost(&self) -> String {
        let (likely, unpriced) = (money(self.sum(|load| load.cost)), self.sum(|load| load.unpriced));
        let names = self.used().filter(|(_, load)| load.unpriced > 0);
        let names =
            names.map(|(deployment, _)| format!("`{}`", deployment.name)).collect::<Vec<_>>().join(", ");
        if unpriced == self.lines {
            format!("unknown: the model has no listed price. To get an estimate, set `price` for {names}")
        } else if unpriced > 0 {
            format!(
                "about {likely}, and more for {} whose model has no known price at {names}",
                counted(unpriced, "row")
            )
        } else if self.sum(|load| load.uncapped) > 0 {
            format!("about {likely}; more if answers run long, because the requests set no token limit")
        } else {
            format!(
                "about {likely}; {} if every answer reaches its token limit",
                money(self.sum(|load| load.greatest_cost))
            )
        }
    }

    /// The slowest of all limits sets the time.
    fn time(&self, policy: &Policy) -> String {
        let limits = self.used().flat_map(|(deployment, load)| {
            let settings = deployment.settings;
            // An allowance of `burst` is there at the start.
            let at_rate = |amount: f64, rate: Option<u64>, unit| {
                let seconds = amount / rate? as f64 * 60.0 - settings.burst.as_secs_f64();
                Some((seconds, format!("at {} {unit} a minute", count(rate? as i64))))
            };
            let width = settings.concurrency.map_or(policy.widest as i64, i64::from).min(load.lines);
            let busy = load.lines as f64 * SECONDS_A_CALL + load.output_tokens / TOKENS_A_SECOND;
            let assumed = format!(
                "if the provider takes {} at once and writes {TOKENS_A_SECOND} tokens a second",
                counted(width, "call")
            );
            [
                Some((busy / width as f64, assumed)),
                at_rate(load.lines as f64, settings.requests_per_minute, "requests"),
                at_rate(load.input_tokens + load.output_tokens, settings.tokens_per_minute, "tokens"),
            ]
        });
        let (seconds, reason) = limits.flatten().max_by(|a, b| a.0.total_cmp(&b.0)).unwrap_or_default();
        format!("about {}, {reason}", span(Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX)))
    }
}
