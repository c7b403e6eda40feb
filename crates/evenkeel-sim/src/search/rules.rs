//! The four rules that an incident is judged by, and what counts as noise.

use serde::Serialize;

use super::excuses::Excuses;
use crate::call_plan::Outcome;
use crate::simulation::{Ended, Log, Simulation};

/// Luck alone gives a shortfall of this many standard deviations about once in 700 comparisons.
const DEVIATIONS: f64 = 3.0;
/// The share of extra calls, and of lost requests, that the last two rules allow.
const ALLOWED: f64 = 0.01;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Rule {
    SdkAlone,
    WithoutBackups,
    ExtraCalls,
    WellBackup,
}

/// What one rule found. The figures of several draws add up.
#[derive(Clone, Serialize)]
pub struct Check {
    pub rule: Rule,
    pub is_broken: bool,
    /// Those that the rule concerns.
    pub requests: u64,
    /// The answers or the calls with this config, and the figure that they are held to.
    pub got: u64,
    pub target: f64,
    /// The largest shortfall that is put down to luck.
    pub noise: f64,
    #[serde(skip)]
    variance: f64,
}

/// The logs of one draw.
pub struct Logs {
    pub config: Log,
    pub sdk_alone: Log,
    /// `None` if the route has no backups.
    pub without_backups: Option<Log>,
}

impl Rule {
    pub const ALL: [Self; 4] = [Self::SdkAlone, Self::WithoutBackups, Self::ExtraCalls, Self::WellBackup];

    pub fn words(self) -> &'static str {
        match self {
            Self::SdkAlone => "no fewer answers than the SDK alone",
            Self::WithoutBackups => "no fewer answers than without the backups",
            Self::ExtraCalls => "at most 1% more calls with no fault",
            Self::WellBackup => "99% answered when a roomy backup is well",
        }
    }
}

impl Check {
    fn new(rule: Rule, requests: usize, got: usize, target: f64, variance: f64) -> Self {
        Self {
            rule,
            is_broken: false,
            requests: requests as u64,
            got: got as u64,
            target,
            noise: 0.0,
            variance,
        }
        .judged()
    }

    pub fn add(&mut self, other: &Self) {
        self.requests += other.requests;
        self.got += other.got;
        self.target += other.target;
        self.variance += other.variance;
        *self = self.clone().judged();
    }

    fn judged(mut self) -> Self {
        // Counts are whole, so the normal approximation needs some room when they are small.
        self.noise = DEVIATIONS * (self.variance + 1.0).sqrt();
        self.is_broken = self.shortfall() > self.noise;
        self
    }

    pub fn shortfall(&self) -> f64 {
        let above = self.got as f64 - self.target;
        if self.rule == Rule::ExtraCalls { above } else { -above }
    }

    /// The shortfall for each request.
    pub fn severity(&self) -> f64 {
        self.shortfall() / self.requests.max(1) as f64
    }

    pub fn figures(&self) -> String {
        let Self { requests, got, target, noise, .. } = self;
        match self.rule {
            Rule::ExtraCalls => {
                format!("{got} calls for {requests} requests, against {target:.0} ± {noise:.0}")
            }
            _ => format!("{got} of {requests} answered, against {target:.0} ± {noise:.0}"),
        }
    }
}

/// Checks the rules that apply to this draw.
pub fn check(simulation: &Simulation<'_>, logs: &Logs) -> Vec<Check> {
    let turns = usize::from(simulation.scenario.load.turns.get());
    let checks = [
        Some(no_fewer(Rule::SdkAlone, &logs.config, &logs.sdk_alone, turns)),
        logs.without_backups.as_ref().map(|alone| no_fewer(Rule::WithoutBackups, &logs.config, alone, turns)),
        extra_calls(simulation, logs),
        well_backup(simulation, &logs.config),
    ];
    checks.into_iter().flatten().collect()
}

/// McNemar's test. Both runs have the same requests and the same luck, so only those that ended differently add
/// noise. The turns of a session fail together, and so count as one.
fn no_fewer(rule: Rule, ours: &Log, theirs: &Log, turns: usize) -> Check {
    let answers = |requests: &[Ended]| requests.iter().filter(|ended| ended.error.is_none()).count();
    let sessions = ours.requests.chunks(turns).zip(theirs.requests.chunks(turns));
    let variance =
        sessions.map(|(ours, theirs)| answers(ours).abs_diff(answers(theirs)).pow(2)).sum::<usize>();
    Check::new(
        rule,
        ours.requests.len(),
        answers(&ours.requests),
        answers(&theirs.requests) as f64,
        variance as f64,
    )
}

/// It applies if the first choices have no fault, and the SDK alone meets none of their limits.
fn extra_calls(simulation: &Simulation<'_>, Logs { config, sdk_alone, .. }: &Logs) -> Option<Check> {
    let is_faultless = (0..simulation.first_choices())
        .all(|position| simulation.scenario.behaviour(position).is_faultless());
    let is_calm = is_faultless && sdk_alone.calls.iter().all(|call| call.outcome == Outcome::Answer);
    let sent = |log: &Log| log.requests.iter().filter(|ended| ended.was_sent).count();
    // The SDK's retries after its own timeouts are not ours.
    let usual = sdk_alone.calls.len() as f64 / sent(sdk_alone) as f64 * sent(config) as f64;
    let allowed = usual * ALLOWED;
    // The allowance is a count of rare events, whose variance is its mean.
    is_calm.then(|| Check::new(Rule::ExtraCalls, sent(config), config.calls.len(), usual + allowed, allowed))
}

fn well_backup(simulation: &Simulation<'_>, log: &Log) -> Option<Check> {
    let excuses = Excuses::new(simulation, log)?;
    let sent = log.requests.iter().enumerate().filter(|(_, ended)| ended.was_sent);
    let answered = sent.clone().filter(|(_, ended)| ended.error.is_none()).count();
    let lost = sent.filter(|&(number, ended)| ended.error.is_some() && !excuses.cover(number)).count();
    let (requests, allowed) = (answered + lost, (answered + lost) as f64 * ALLOWED);
    Some(Check::new(Rule::WellBackup, requests, answered, requests as f64 - allowed, allowed))
}
