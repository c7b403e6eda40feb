//! The failed requests that no router could have answered, even with a roomy backup that is well.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use crate::call_plan::{CallPlanner, Outcome};
use crate::scenario::Fault;
use crate::simulation::{Log, Sent, Simulation};

/// Silence is suspect after twice a class's slowest healthy wait, and no sooner than this.
const SHORTEST_NOTICE: Duration = Duration::from_secs(2);
/// Until a deployment has answered a class this often, a router can only guess how long it takes.
const HISTORY: usize = 5;
const GUESS_FOR_STREAM: Duration = Duration::from_secs(30);
const GUESS_FOR_PLAIN: Duration = Duration::from_secs(60);
const GUESS_FOR_HIGH_EFFORT: Duration = Duration::from_secs(240);
/// For a backoff before the backup is tried.
const SLACK: Duration = Duration::from_secs(1);

pub struct Excuses<'a> {
    simulation: &'a Simulation<'a>,
    log: &'a Log,
    /// By position in the route.
    planners: Vec<CallPlanner>,
    /// The positions of the roomy backups that are well. Never empty.
    well: Vec<usize>,
    calls_by_request: BTreeMap<usize, Vec<Sent>>,
    /// By deployment and class.
    histories: BTreeMap<(usize, u8), History>,
}

/// The calls of one class to one deployment.
#[derive(Default)]
struct History {
    calls: Vec<Sent>,
    slowest_healthy_wait: Duration,
    /// When each healthy call's wait ended.
    answered_at: Vec<Duration>,
}

impl<'a> Excuses<'a> {
    /// `None` if no backup, and no member of a pool, is roomy and well.
    pub fn new(simulation: &'a Simulation<'a>, log: &'a Log) -> Option<Self> {
        let Simulation { scenario, stops, seed, requests, .. } = simulation;
        let others = usize::from(simulation.first_choices() == 1)..stops.len();
        let well: Vec<_> =
            others.filter(|&position| scenario.behaviour(position).is_roomy_and_well()).collect();
        if well.is_empty() {
            return None;
        }
        let (mut calls_by_request, mut histories) =
            (BTreeMap::<_, Vec<_>>::new(), BTreeMap::<_, History>::new());
        for &call in &log.calls {
            calls_by_request.entry(call.request).or_default().push(call);
            let history =
                histories.entry((call.deployment, requests.arrivals[call.request].class)).or_default();
            history.calls.push(call);
            if call.outcome == Outcome::Answer && call.silence < Duration::MAX {
                history.slowest_healthy_wait = history.slowest_healthy_wait.max(call.silence);
                history.answered_at.push(call.at + call.silence);
            }
        }
        histories.values_mut().for_each(|history| history.answered_at.sort_unstable());
        let planners = (0..stops.len()).map(|position| CallPlanner::new(scenario, position, *seed)).collect();
        Some(Self { simulation, log, planners, well, calls_by_request, histories })
    }

    pub fn cover(&self, number: usize) -> bool {
        let (ended, requests) = (self.log.requests[number], &self.simulation.requests);
        let (template, call) = (requests.template(number), requests.mock_request(number));
        let calls = self.calls_by_request.get(&number).map_or(&[][..], Vec::as_slice);
        let well = || self.well.iter().map(|&position| &self.planners[position]);
        if well().all(|backup| backup.dislikes(&call, ended.sent_at)) || self.is_invalid(calls) {
            return true;
        }

        // A router cannot tell which of several would be the quickest for this request.
        let plans = || well().map(|backup| backup.if_well(&call, ended.sent_at));
        if let Some(began_at) = ended.began_at {
            // It was cut, or crawled, after its first token. That is no excuse if it was begun too late to finish.
            let rest = plans().map(|plan| plan.length() - plan.latency).min().unwrap_or_default();
            if began_at + rest <= ended.sent_at + template.patience {
                return true;
            }
        }
        let mut waits = BTreeMap::new();
        for call in calls {
            let wait = waits.entry(call.deployment).or_insert(Duration::ZERO);
            *wait = self.time_lost_to(call).max(*wait);
        }
        let lost = waits.values().sum::<Duration>() + SLACK;
        let sdk = template.sdk.unwrap_or_default();
        let all_tries = sdk.timeout.0 * (u32::from(sdk.retries) + 1);
        plans().any(|plan| {
            let outlasts_a_read = call.stream && plan.pause >= sdk.timeout.0;
            lost + plan.length() > template.patience
                || lost + plan.silence(call.stream) > all_tries
                || outlasts_a_read
        })
    }

    /// A 400 is final from a lone first choice, or when two deployments agree.
    fn is_invalid(&self, calls: &[Sent]) -> bool {
        let refusals = calls.iter().filter(|call| call.outcome == Outcome::Fault(Fault::BadRequest));
        let refusers: BTreeSet<_> = refusals.map(|call| call.deployment).collect();
        refusers.len() > 1 || (refusers.contains(&0) && self.simulation.first_choices() == 1)
    }

    /// How long the best router would have waited on this call before it tried elsewhere.
    fn time_lost_to(&self, call: &Sent) -> Duration {
        let Simulation { scenario, requests, .. } = self.simulation;
        let class = requests.arrivals[call.request].class;
        let history = &self.histories[&(call.deployment, class)];
        let has_history = history.answered_at.get(HISTORY - 1).is_some_and(|&at| at <= call.at);
        let notice = if has_history {
            SHORTEST_NOTICE.max(history.slowest_healthy_wait * 2)
        } else if scenario.load.classes[usize::from(class)].high_effort {
            GUESS_FOR_HIGH_EFFORT
        } else if requests.template(call.request).stream {
            GUESS_FOR_STREAM
        } else {
            GUESS_FOR_PLAIN
        };
        // It would not have been sent there at all, had the last few calls been seen to go unanswered.
        let seen = &history.calls[..history.calls.partition_point(|earlier| earlier.at + notice <= call.at)];
        let is_plain =
            seen.last_chunk::<HISTORY>().is_some_and(|last| last.iter().all(|call| call.silence > notice));
        if is_plain { Duration::ZERO } else { call.silence.min(notice) }
    }
}
