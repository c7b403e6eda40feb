//! A run's requests and calls over time, as a table for a terminal.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use evenkeel_display::harmless;

use crate::call_plan::Outcome;
use crate::simulation::{Log, Simulation};

const EVEN_ROWS: u32 = 8;
const MOST_ROWS: usize = 24;

/// Where the rows begin: evenly, and at each change in a provider, so that a blip has a row of its own.
pub fn row_starts(simulation: &Simulation<'_>) -> Vec<Duration> {
    let scenario = simulation.scenario;
    let duration = scenario.load.duration.0;
    let mut starts: BTreeSet<_> =
        (0..=EVEN_ROWS).map(|row| Duration::from_secs((duration * row / EVEN_ROWS).as_secs())).collect();
    for behaviour in (0..simulation.stops.len()).map(|position| scenario.behaviour(position)) {
        let changes = behaviour.phases().flat_map(|phase| [Some(phase.from), phase.until]).flatten();
        starts.extend(changes.map(|at| at.0).take(MOST_ROWS.saturating_sub(starts.len())));
    }
    starts.into_iter().collect()
}

/// A request is in the row in which it was sent, however much later it ended.
pub fn timeline(simulation: &Simulation<'_>, starts: &[Duration], log: &Log) -> Vec<String> {
    let rows = starts.iter().enumerate().filter_map(|(row, &from)| {
        let during = from..starts.get(row + 1).copied().unwrap_or(Duration::MAX);
        let requests: Vec<_> = log.requests.iter().filter(|ended| during.contains(&ended.sent_at)).collect();
        let calls = simulation.stops.iter().enumerate().filter_map(|(position, stop)| {
            let calls =
                log.calls.iter().filter(|call| call.deployment == position && during.contains(&call.at));
            let faults = tally(calls.clone().filter_map(|call| match call.outcome {
                Outcome::Answer => None,
                Outcome::Fault(fault) => Some(fault.name()),
                Outcome::TooLarge => Some("too_large".into()),
            }));
            let count = calls.count();
            (count > 0).then(|| format!("{} {count}{faults}", harmless(&stop.name)))
        });
        let calls = calls.collect::<Vec<_>>().join(", ");
        let answered = requests.iter().filter(|ended| ended.error.is_none()).count();
        let failures = tally(requests.iter().filter_map(|ended| ended.error.map(str::to_owned)));
        let slowest = requests.iter().map(|ended| ended.took).max().unwrap_or_default().as_secs_f64();
        let (from, sent) = (from.as_secs_f64(), requests.len());
        (sent > 0 || !calls.is_empty()).then(|| {
            format!(
                "{from:7.1} {answered:5}/{sent:<5}{slowest:7.1}  {calls}{}{failures}",
                if failures.is_empty() { "" } else { "; failed" }
            )
        })
    });
    rows.collect()
}

pub const HEADING: &str = " from s  answered   max s  calls (and their faults); failed requests";

/// ` (hang 3, reset 1)`, or nothing.
fn tally(names: impl Iterator<Item = String>) -> String {
    let mut counts = BTreeMap::<_, u64>::new();
    names.for_each(|name| *counts.entry(name).or_default() += 1);
    let counts: Vec<_> = counts.iter().map(|(name, count)| format!("{name} {count}")).collect();
    if counts.is_empty() { String::new() } else { format!(" ({})", counts.join(", ")) }
}
