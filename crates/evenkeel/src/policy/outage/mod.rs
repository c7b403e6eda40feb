//! Decides when a deployment is down, when it is probed, and whether callers wait for it.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::time::Duration;

use tokio::time::Instant;

use super::breaker::BreakerSettings;
use super::window::Window;
use crate::time::after;

/// Different requests that must fail in a row, with a fallback and without one.
const FAILURES_WITH_FALLBACK: u32 = 3;
const FAILURES_WITHOUT_FALLBACK: u32 = 5;
const SHORTEST_PROBE_GAP: Duration = Duration::from_millis(250);
const LONGEST_PROBE_GAP: Duration = Duration::from_secs(5);
/// A call with side effects is never used as a probe. But if nothing else has tried the deployment for this long,
/// the call goes anyway. Otherwise the outage could never end.
const STALE_ALONE: Duration = Duration::from_secs(30);
const STALE_WITH_FALLBACK: Duration = Duration::from_secs(300);

/// What is wrong with a deployment.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Symptom {
    /// Its calls fail.
    Errors,
    /// Its streams break off.
    CutStreams,
    /// It takes calls and does not answer them.
    Stalled,
    /// It answers, at a fraction of its normal pace.
    Slow,
    /// It refuses every call as over a rate limit.
    RateLimited,
    /// It rejects the stored key.
    BadKey,
    /// It answers some calls and fails most.
    MostlyFailing,
}

impl Symptom {
    /// Whether calls are kept from it even when they have nowhere else to go. With any other symptom, sending
    /// them is as likely to help as waiting is.
    pub fn stops_calls(self) -> bool {
        matches!(self, Self::Errors | Self::CutStreams)
    }
}

/// The order in which waiting requests become the probe: those that have failed least, and of them the newest.
pub(crate) type Rank = (u32, Reverse<Instant>);

/// A request that wants to call the deployment.
#[derive(Clone, Copy, Debug)]
pub(crate) struct ProbeCandidate {
    /// `None` for a call with side effects.
    pub(crate) rank: Option<Rank>,
    /// Whether another deployment would take it now.
    pub(crate) can_move: bool,
}

/// What a [`ProbeCandidate`] may do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum OutageDecision {
    Go,
    Probe,
    /// It must go elsewhere or wait. The next probe is due after this long.
    StayAway(Duration),
}

/// One failed call.
#[derive(Clone, Copy, Debug)]
pub(crate) struct FailedCall {
    pub(crate) symptom: Symptom,
    /// Its request has failed here before, so it says no more than the first failure did.
    pub(crate) is_repeat: bool,
    /// A call that was sent after it has been answered, so it is no sign of an outage now.
    pub(crate) is_overtaken: bool,
    pub(crate) has_fallback: bool,
    /// The wait that the provider named. An outage is only as old as the end of it.
    pub(crate) pause: Duration,
}

/// An outage that is going on.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Down {
    pub(crate) symptom: Symptom,
    pub(crate) since: Instant,
    pub(crate) next_probe: Instant,
    last_news: Instant,
}

/// Counts failures, and keeps the schedule of an outage.
#[derive(Debug)]
pub(crate) struct Outage {
    settings: BreakerSettings,
    failures_in_a_row: u32,
    /// Streams have been cut since the last whole answer, so a first token proves nothing.
    has_cuts: bool,
    /// Answers and failures.
    window: Window<[u32; 2]>,
    down: Option<Down>,
    waiting: BTreeMap<Rank, u32>,
}

impl Outage {
    pub(crate) fn new(settings: BreakerSettings) -> Self {
        let window = Window::new(settings.window);
        Self { settings, failures_in_a_row: 0, has_cuts: false, window, down: None, waiting: BTreeMap::new() }
    }

    pub(crate) fn down(&self) -> Option<Down> {
        self.down
    }

    pub(crate) fn has_cuts(&self) -> bool {
        self.has_cuts
    }

    /// True if this failure starts an outage.
    pub(crate) fn fail(&mut self, failed_call: FailedCall, now: Instant) -> bool {
        self.has_cuts |= failed_call.symptom == Symptom::CutStreams;
        if let Some(down) = &mut self.down {
            // A slow deployment's probes all lose their races, which is no new symptom.
            if !(down.symptom == Symptom::Slow && failed_call.symptom == Symptom::Stalled) {
                down.symptom = failed_call.symptom;
            }
            down.last_news = now;
            return false;
        }
        if failed_call.is_repeat {
            return false;
        }
        self.failures_in_a_row += u32::from(!failed_call.is_overtaken);
        let enough =
            if failed_call.has_fallback { FAILURES_WITH_FALLBACK } else { FAILURES_WITHOUT_FALLBACK };
        let is_mostly_failing = self.count_failure(now) && failed_call.has_fallback;
        let symptom =
            if self.failures_in_a_row >= enough { failed_call.symptom } else { Symptom::MostlyFailing };
        if self.failures_in_a_row >= enough || is_mostly_failing {
            self.begin(symptom, after(now, failed_call.pause));
        }
        self.down.is_some()
    }

    /// Says whether the failures in the window have reached the breaker's ratio.
    fn count_failure(&mut self, now: Instant) -> bool {
        let slices = self.window.at(now);
        slices[0][1] = slices[0][1].saturating_add(1);
        let [good, bad] = [0, 1].map(|kind| slices.iter().map(|slice| f64::from(slice[kind])).sum::<f64>());
        good + bad >= f64::from(self.settings.min_throughput)
            && bad / (good + bad) >= self.settings.failure_ratio
    }

    fn begin(&mut self, symptom: Symptom, since: Instant) {
        let next_probe = after(since, SHORTEST_PROBE_GAP);
        self.down = Some(Down { symptom, since, next_probe, last_news: since });
    }

    /// Records a first token, or an answer that `is_whole`. True if that ends an outage.
    pub(crate) fn answer(&mut self, is_whole: bool, now: Instant) -> bool {
        if is_whole {
            let answers = &mut self.window.at(now)[0][0];
            *answers = answers.saturating_add(1);
        }
        (is_whole || !self.has_cuts) && self.end()
    }

    /// True if there was an outage to end.
    pub(crate) fn end(&mut self) -> bool {
        (self.failures_in_a_row, self.has_cuts) = (0, false);
        self.down.take().inspect(|_| self.window.clear()).is_some()
    }

    /// Records that another member of the fleet has found it down, and probes next at `until`. True if that was not
    /// known.
    #[cfg_attr(not(feature = "fleet"), expect(dead_code))]
    pub(crate) fn hear(&mut self, until: Instant, now: Instant) -> bool {
        let is_news = self.down.is_none();
        if is_news {
            self.begin(Symptom::Errors, now);
        }
        if let Some(down) = &mut self.down {
            // A member with a classic breaker may name a far longer break.
            down.next_probe = down.next_probe.max(until.min(after(now, LONGEST_PROBE_GAP)));
            down.last_news = now;
        }
        is_news
    }

    pub(crate) fn verdict(&self, candidate: ProbeCandidate, now: Instant) -> OutageDecision {
        let Some(down) = self.down else { return OutageDecision::Go };
        let best_waiting = self.waiting.keys().next();
        let stale_after = if candidate.can_move { STALE_WITH_FALLBACK } else { STALE_ALONE };
        match candidate.rank {
            Some(rank) if now >= down.next_probe && best_waiting.is_none_or(|&best| rank <= best) => {
                OutageDecision::Probe
            }
            None if now - down.last_news >= stale_after => OutageDecision::Go,
            _ if !candidate.can_move && !down.symptom.stops_calls() => OutageDecision::Go,
            _ => OutageDecision::StayAway(down.next_probe - now),
        }
    }

    /// As [`verdict`](Self::verdict), and a probe takes its turn. The next one is due whether or not this one ends.
    pub(crate) fn admit(&mut self, candidate: ProbeCandidate, now: Instant) -> OutageDecision {
        let verdict = self.verdict(candidate, now);
        if let (OutageDecision::Probe, Some(down)) = (verdict, &mut self.down) {
            down.next_probe = after(now, probe_gap(now - down.since));
        }
        verdict
    }

    /// Notes a request that waits for the outage to end, until it calls [`stop_waiting`](Self::stop_waiting).
    pub(crate) fn start_waiting(&mut self, rank: Rank) {
        *self.waiting.entry(rank).or_default() += 1;
    }

    pub(crate) fn stop_waiting(&mut self, rank: Rank) {
        if let Some(count @ 2..) = self.waiting.remove(&rank) {
            self.waiting.insert(rank, count - 1);
        }
    }
}

fn probe_gap(age: Duration) -> Duration {
    (age / 4).clamp(SHORTEST_PROBE_GAP, LONGEST_PROBE_GAP)
}

/// The most probes that one outage can have sent by the time it is `age` old.
pub(crate) fn most_probes(age: Duration) -> u32 {
    let times = std::iter::successors(Some(SHORTEST_PROBE_GAP), |&at| at.checked_add(probe_gap(at)));
    times.take_while(|&at| at <= age).count() as u32
}

#[cfg(test)]
mod tests;
