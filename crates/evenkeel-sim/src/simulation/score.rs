//! Collects the results of one policy's run: answers, latency, calls and cost.

use std::collections::BTreeMap;
use std::time::Duration;

use evenkeel::Usage;
use evenkeel_display::rounded;
use serde::Serialize;

use crate::scenario::Load;

/// The load is divided into at most this many steps of whole seconds.
const STEPS: u64 = 60;
/// Retries may go on long after the load; the timeline follows them this far.
const MAX_STEPS: usize = 2 * STEPS as usize;

/// The error name for a request whose caller stopped waiting.
pub const GAVE_UP: &str = "caller_gave_up";

pub struct Scorer {
    step: Duration,
    steps: Vec<Interval>,
    errors: BTreeMap<String, u64>,
    calls: Vec<u64>,
    waste: Waste,
    spend: Option<f64>,
    unpriced_tokens: u64,
    /// The requests that arrived after the timeline's end.
    late: Interval,
    clients: Vec<(String, Interval)>,
    #[cfg(test)]
    pub log: Vec<Ended>,
}

#[derive(Clone, Default)]
struct Interval {
    /// Of the requests that arrived in this step.
    millis: Vec<u32>,
    answered: u64,
    /// By deployment.
    calls: Vec<u64>,
}

/// One request through the router, with its times in seconds.
#[cfg(test)]
#[derive(Clone, Copy)]
pub struct Ended {
    pub arrived_at: f64,
    pub took: f64,
    /// The position of the deployment that answered it.
    pub answered_by: Option<usize>,
}

/// One call to a provider.
pub struct Call {
    pub deployment: usize,
    pub sent_at: Duration,
    pub was_used: bool,
    pub billed: Usage,
    pub cost: Option<f64>,
}

#[derive(Serialize)]
pub struct Score {
    pub requests: u64,
    pub success_rate: f64,
    pub calls_per_request: f64,
    pub latency: Latency,
    pub waste: Waste,
    /// In US dollars, waste included, if a price is known.
    pub spend: Option<f64>,
    /// Tokens billed by deployments with no price, which `spend` leaves out.
    pub unpriced_tokens: u64,
    /// Failed requests, by cause.
    pub errors: BTreeMap<String, u64>,
    /// By position in the route.
    pub calls_by_deployment: Vec<u64>,
    /// Those of the load's clients that sent a request.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub clients: BTreeMap<String, ClientScore>,
    #[serde(skip)]
    pub answered: u64,
    #[cfg(test)]
    #[serde(skip)]
    pub log: Vec<Ended>,
    #[serde(skip)]
    pub timeline: Vec<TimelinePoint>,
}

#[derive(Serialize)]
pub struct ClientScore {
    pub requests: u64,
    pub success_rate: f64,
    pub latency: Latency,
}

/// Seconds until the caller knew the outcome, good or bad.
#[derive(Clone, Copy, Serialize)]
pub struct Latency {
    pub p50: f64,
    pub p90: f64,
    pub p99: f64,
    pub max: f64,
}

/// Calls that gave no answer, and what was billed for them.
#[derive(Clone, Copy, Default, Serialize)]
pub struct Waste {
    pub calls: u64,
    pub tokens: u64,
    pub dollars: Option<f64>,
    pub unpriced_tokens: u64,
}

/// One step of the timeline. The first two are `None` if no request arrived in it.
pub struct TimelinePoint {
    pub success_rate: Option<f64>,
    pub latency: Option<Latency>,
    /// By deployment.
    pub calls_per_second: Vec<f64>,
}

/// The width of one step of the timeline for a load that lasts `duration`.
pub fn step_for(duration: Duration) -> Duration {
    Duration::from_secs((duration.as_millis() as u64).div_ceil(STEPS * 1000).max(1))
}

impl Scorer {
    pub fn new(load: &Load, deployments: usize) -> Self {
        let calls = vec![0; deployments];
        Self {
            step: step_for(load.duration.0),
            steps: vec![Interval { calls: calls.clone(), ..Interval::default() }; MAX_STEPS],
            errors: BTreeMap::new(),
            calls,
            waste: Waste::default(),
            spend: None,
            unpriced_tokens: 0,
            late: Interval::default(),
            #[cfg(test)]
            log: Vec::new(),
            clients: load.clients.keys().map(|name| (name.clone(), Interval::default())).collect(),
        }
    }

    pub fn request(
        &mut self,
        arrived_at: Duration,
        client: Option<usize>,
        took: Duration,
        error: Option<&str>,
    ) {
        match self.step_at(arrived_at) {
            Some(step) => step.add(took, error.is_none()),
            None => self.late.add(took, error.is_none()),
        }
        if let Some((_, requests)) = client.and_then(|client| self.clients.get_mut(client)) {
            requests.add(took, error.is_none());
        }
        if let Some(error) = error {
            *self.errors.entry(error.to_owned()).or_default() += 1;
        }
    }

    pub fn call(&mut self, call: Call) {
        self.calls[call.deployment] += 1;
        if let Some(step) = self.step_at(call.sent_at) {
            step.calls[call.deployment] += 1;
        }
        let add_cost =
            |total: Option<f64>, cost: Option<f64>| cost.map(|cost| cost + total.unwrap_or(0.0)).or(total);
        self.spend = add_cost(self.spend, call.cost);
        // An answer adds nothing to the waste, but shows that a price is known.
        self.waste.dollars =
            add_cost(self.waste.dollars, call.cost.map(|cost| if call.was_used { 0.0 } else { cost }));
        let tokens = call.billed.input + call.billed.output;
        let unpriced = if call.cost.is_none() { tokens } else { 0 };
        self.unpriced_tokens += unpriced;
        if !call.was_used {
            self.waste.unpriced_tokens += unpriced;
            self.waste.calls += 1;
            self.waste.tokens += tokens;
        }
    }

    pub fn score(&mut self) -> Score {
        let all = || self.steps.iter().chain([&self.late]);
        let mut millis: Vec<u32> = all().flat_map(|step| &step.millis).copied().collect();
        let requests = millis.len() as f64;
        let answered: u64 = all().map(|step| step.answered).sum();
        let busy = |step: &Interval| !step.millis.is_empty() || step.calls.iter().any(|&calls| calls > 0);
        let length = self.steps.iter().rposition(busy).map_or(0, |last| last + 1);
        let seconds = self.step.as_secs_f64();
        Score {
            requests: millis.len() as u64,
            success_rate: rounded(answered as f64 / requests),
            calls_per_request: rounded(self.calls.iter().sum::<u64>() as f64 / requests),
            latency: Latency::of(&mut millis),
            waste: Waste { dollars: known(self.waste.dollars, self.waste.unpriced_tokens), ..self.waste },
            spend: known(self.spend, self.unpriced_tokens),
            unpriced_tokens: self.unpriced_tokens,
            answered,
            #[cfg(test)]
            log: self.log.clone(),
            clients: (self.clients.iter_mut())
                .filter(|(_, requests)| !requests.millis.is_empty())
                .map(|(name, requests)| (name.clone(), requests.client_score()))
                .collect(),
            errors: self.errors.clone(),
            calls_by_deployment: self.calls.clone(),
            timeline: self.steps[..length].iter_mut().map(|step| step.moment(seconds)).collect(),
        }
    }

    fn step_at(&mut self, time: Duration) -> Option<&mut Interval> {
        self.steps.get_mut((time.as_secs() / self.step.as_secs()) as usize)
    }
}

/// A total of zero is reported as unknown if some tokens had no price.
fn known(dollars: Option<f64>, unpriced_tokens: u64) -> Option<f64> {
    dollars.map(rounded).filter(|&dollars| dollars > 0.0 || unpriced_tokens == 0)
}

impl Interval {
    fn add(&mut self, took: Duration, is_answered: bool) {
        self.millis.push(u32::try_from(took.as_millis()).unwrap_or(u32::MAX));
        self.answered += u64::from(is_answered);
    }

    fn client_score(&mut self) -> ClientScore {
        let requests = self.millis.len() as u64;
        let success_rate = rounded(self.answered as f64 / requests as f64);
        ClientScore { requests, success_rate, latency: Latency::of(&mut self.millis) }
    }

    fn moment(&mut self, seconds: f64) -> TimelinePoint {
        let has_requests = !self.millis.is_empty();
        TimelinePoint {
            success_rate: has_requests.then(|| self.answered as f64 / self.millis.len() as f64),
            latency: has_requests.then(|| Latency::of(&mut self.millis)),
            calls_per_second: self.calls.iter().map(|&calls| calls as f64 / seconds).collect(),
        }
    }
}

impl Latency {
    /// Percentiles by nearest rank.
    fn of(millis: &mut [u32]) -> Self {
        millis.sort_unstable();
        let at = |percent: usize| {
            let rank = (millis.len() * percent).div_ceil(100);
            millis.get(rank.saturating_sub(1)).map_or(0.0, |&millis| f64::from(millis) / 1000.0)
        };
        Self { p50: at(50), p90: at(90), p99: at(99), max: at(100) }
    }
}
