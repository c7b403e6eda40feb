//! What a job is likely to take, worked out while its input is checked. `--dry-run` prints it.

use std::time::Duration;

use anyhow::{Result, anyhow};
use evenkeel::router::Router;
use evenkeel_core::pipeline::DeploymentStatus;
use evenkeel_display::{count, counted, money, span};
use evenkeel_queue::store::Line;
use evenkeel_queue::worker::{Policy, request};
use evenkeel_router::Estimate;
use evenkeel_tables::json::{Members, object};

/// Assumed of a model, because nothing is called to find out.
const SECONDS_A_CALL: f64 = 1.0;
const TOKENS_A_SECOND: f64 = 50.0;

pub struct Forecast<'a> {
    router: &'a Router,
    /// Rows past this are checked, and not counted.
    limit: i64,
    lines: i64,
    rows_per_call: usize,
    lengths: Option<Lengths>,
    /// For each deployment, the rows that go to it first.
    loads: Vec<(DeploymentStatus, Load)>,
}

/// What is known of a job's tokens, in place of the router's general guess.
#[derive(Clone, Copy)]
pub struct Lengths {
    /// In tokens.
    pub answer: f64,
    pub tokens_per_byte: Option<f64>,
    /// Whether they come from the job's own answers.
    pub is_measured: bool,
}

#[derive(Default)]
struct Load {
    lines: i64,
    input_tokens: f64,
    output_tokens: f64,
    cost: f64,
    batch_cost: f64,
    /// If every answer reached its cap.
    greatest_cost: f64,
    unpriced: i64,
    uncapped: i64,
}

impl<'a> Forecast<'a> {
    pub fn new(router: &'a Router, limit: i64) -> Self {
        let loads = router.status().into_iter().map(|deployment| (deployment, Load::default())).collect();
        Self { router, limit, lines: 0, rows_per_call: 1, lengths: None, loads }
    }

    pub fn sharing_calls(self, rows_per_call: usize) -> Self {
        Self { rows_per_call, ..self }
    }

    /// Applies to the rows that are added from now on.
    pub fn expect(&mut self, lengths: Option<Lengths>) {
        self.lengths = lengths;
    }

    /// Fails if the router would refuse the row unsent.
    pub fn add(&mut self, line: &Line) -> Result<()> {
        self.add_part(line, line.body.len())
    }

    /// For a row that takes up only so many `bytes` of its request.
    pub fn add_part(&mut self, line: &Line, bytes: usize) -> Result<()> {
        let routed = request(line).and_then(|request| self.router.estimate(request));
        let estimate = routed.map_err(|error| anyhow!("{}", error.message()))?;
        let load = self.loads.iter_mut().find(|(deployment, _)| deployment.name == estimate.deployment);
        let Some((_, load)) = load else { return Ok(()) };
        if self.lines < self.limit {
            self.lines += 1;
            load.lines += 1;
            let (mut input, mut output) = (estimate.typical.input as f64, estimate.typical.output as f64);
            let (mut cost, mut greatest) =
                (estimate.typical_cost.unwrap_or(0.0), estimate.declared_cost.unwrap_or(0.0));
            if let Some(lengths) = self.lengths {
                let (price, cap) =
                    (output_price(self.router, line, &estimate), estimate.output_cap.map(|cap| cap as f64));
                let measured = lengths.tokens_per_byte.map_or(input, |tokens| tokens * bytes as f64);
                let input_cost = (cost - output * price).max(0.0) * measured / input.max(1.0);
                (input, output) = (measured, lengths.answer.min(cap.unwrap_or(f64::MAX)));
                (cost, greatest) = (input_cost + output * price, input_cost + cap.unwrap_or(0.0) * price);
            }
            load.input_tokens += input;
            load.output_tokens += output;
            load.cost += cost;
            load.batch_cost += if estimate.is_flex { cost } else { cost / 2.0 };
            load.greatest_cost += greatest;
            load.unpriced += i64::from(estimate.typical_cost.is_none());
            load.uncapped += i64::from(estimate.output_cap.is_none());
        }
        Ok(())
    }

    /// The deployments that rows go to first.
    pub fn deployments(&self) -> Vec<DeploymentStatus> {
        self.used().map(|(deployment, _)| deployment.clone()).collect()
    }

    /// The names of the deployments at which some rows have no known price.
    pub fn unpriced(&self) -> Option<String> {
        let unpriced = self.used().filter(|(_, load)| load.unpriced > 0);
        let names: Vec<_> = unpriced.map(|(deployment, _)| format!("`{}`", deployment.name)).collect();
        (!names.is_empty()).then(|| names.join(", "))
    }

    fn used(&self) -> impl Iterator<Item = &(DeploymentStatus, Load)> {
        self.loads.iter().filter(|(_, load)| load.lines > 0)
    }

    fn sum<T: std::iter::Sum>(&self, part: impl Fn(&Load) -> T) -> T {
        self.used().map(|(_, load)| part(load)).sum()
    }

    /// `within` is the time that the job has, if it is to go in batches.
    pub fn describe(&self, policy: &Policy, within: Option<Duration>) -> String {
        if self.lines == 0 {
            return "Rows    0\nNothing is left to ask.".to_owned();
        }
        let basis = match self.lengths {
            Some(Lengths { is_measured: true, .. }) => ", going by the answers so far",
            _ if self.sum(|load| load.output_tokens) > 0.0 => {
                ", as a guess: to measure the answers, ask a few rows with --limit 20"
            }
            _ => "",
        };
        let (input, output) = (self.sum(|load| load.input_tokens), self.sum(|load| load.output_tokens));
        let (time, reason) = self.time(policy);
        let (mut cost, mut time) = (self.cost(), format!("about {}, {reason}", span(time)));
        if let Some(within) = within {
            time = format!("{} at most. Ordinary calls would take {time}", span(within));
            if self.sum(|load| load.unpriced) < self.lines {
                cost = format!(
                    "about {} in batches. Ordinary calls would cost {cost}",
                    money(self.sum(|load| load.batch_cost))
                );
            }
        }
        format!(
            "Rows    {}\nTokens  about {} in, {} out{basis}\nCost    {cost}\nTime    {time}",
            count(self.lines),
            count(input as i64),
            count(output as i64),
        )
    }

    fn cost(&self) -> String {
        let (likely, unpriced) = (money(self.sum(|load| load.cost)), self.sum(|load| load.unpriced));
        let names = self.unpriced().unwrap_or_default();
        if unpriced == self.lines {
            format!("unknown: the model has no listed price. To get an estimate, set `price` for {names}")
        } else if unpriced > 0 {
            format!(
                "about {likely}, and more for {} whose model has no known price at {names}",
                counted(unpriced, "row")
            )
        } else if self.sum(|load| load.output_tokens) == 0.0 {
            format!("about {likely}")
        } else if self.sum(|load| load.uncapped) > 0 {
            format!("about {likely}; more if answers run long, because the requests set no token limit")
        } else {
            format!(
                "about {likely}; {} if every answer reaches its token limit",
                money(self.sum(|load| load.greatest_cost))
            )
        }
    }

    /// What ordinary calls take for each row, when as many are made at once as may be.
    pub fn time_per_row(&self, policy: &Policy) -> Duration {
        self.time(policy).0.div_f64(self.lines.max(1) as f64)
    }

    /// The slowest of all limits sets the time. It is given in words too.
    fn time(&self, policy: &Policy) -> (Duration, String) {
        let limits = self.used().flat_map(|(deployment, load)| {
            let settings = deployment.settings;
            // An allowance of `burst` is there at the start.
            let at_rate = |amount: f64, rate: Option<u64>, unit| {
                let seconds = amount / rate? as f64 * 60.0 - settings.burst.as_secs_f64();
                Some((seconds, format!("at {} {unit} a minute", count(rate? as i64))))
            };
            let calls = (load.lines as f64 / self.rows_per_call as f64).ceil();
            let width = settings.concurrency.map_or(policy.widest as i64, i64::from).min(calls as i64);
            let busy = calls * SECONDS_A_CALL + load.output_tokens / TOKENS_A_SECOND;
            let assumed = format!(
                "if the provider takes {} at once and writes {TOKENS_A_SECOND} tokens a second",
                counted(width, "call")
            );
            [
                Some((busy / width as f64, assumed)),
                at_rate(calls, settings.requests_per_minute, "requests"),
                at_rate(load.input_tokens + load.output_tokens, settings.tokens_per_minute, "tokens"),
            ]
        });
        let (seconds, reason) = limits.flatten().max_by(|a, b| a.0.total_cmp(&b.0)).unwrap_or_default();
        (Duration::try_from_secs_f64(seconds.clamp(0.0, 1e12)).unwrap_or_default(), reason)
    }
}

/// In dollars for a token. An estimate prices two lengths of answer, which differ unless the token limit is low.
fn output_price(router: &Router, line: &Line, call: &Estimate) -> f64 {
    let slope = |call: &Estimate| {
        let tokens = call.typical.output as f64 - call.output_cap.unwrap_or(0) as f64;
        (tokens != 0.0).then_some((call.typical_cost? - call.declared_cost?) / tokens)
    };
    let without_limit = || {
        let members = Members::parse(str::from_utf8(&line.body).ok()?).ok()?;
        let priced_by = ["model", "service_tier"].into_iter();
        let body = object(priced_by.filter_map(|name| Some((name, members.get(name)?.get())))).into();
        slope(&request(&Line { body, ..line.clone() }).and_then(|request| router.estimate(request)).ok()?)
    };
    slope(call).or_else(without_limit).unwrap_or(0.0)
}
