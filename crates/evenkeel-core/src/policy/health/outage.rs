//! Finds an outage in a run of failures, and schedules the probes that will end it.

use std::time::Duration;

use tokio::time::Instant;

use crate::policy::settings::SDK_ATTEMPTS;
use crate::time::after;

/// Different requests that must fail in a row before others go elsewhere, and before those that cannot are held back.
pub(crate) const STRIKES: u32 = 3;
const STRIKES_TO_HOLD: u32 = 5;
const SHORTEST_PROBE_GAP: Duration = Duration::from_millis(250);
const LONGEST_BILLED_GAP: Duration = Duration::from_secs(60);
const LONGEST_PROBE_GAP: Duration = Duration::from_secs(4);

/// What is wrong with a deployment.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Symptom {
    Errors,
    RateLimited,
    /// It tells every caller to stay away for a long time.
    Paused,
    /// It has passed the thresholds that were set for its breaker.
    BreakerOpen,
    NoCredit,
    Stalled,
    BadKey,
    UnknownModel,
    /// It calls requests invalid that other deployments answer.
    Rejects,
    CutStreams,
    Slow,
    /// Its failures waste over a second for each request.
    Costly,
    /// Its callers often stop waiting before it answers.
    TooSlow,
}

impl Symptom {
    /// Whether calls with nowhere else to go wait for a probe. With any other, sending them is as likely to help.
    fn holds_calls(self) -> bool {
        matches!(self, Self::Errors | Self::RateLimited | Self::Paused | Self::BreakerOpen | Self::NoCredit)
    }

    /// Whether only the operator can mend it.
    pub(super) fn is_misconfiguration(self) -> bool {
        matches!(self, Self::BadKey | Self::UnknownModel | Self::Rejects)
    }

    /// Whether a caller who is sent as a probe could be kept waiting by it.
    pub(super) fn delays_probes(self) -> bool {
        matches!(self, Self::Stalled | Self::Slow | Self::Costly | Self::TooSlow)
    }

    /// Completes a sentence about the deployment.
    pub(crate) fn describe(self) -> &'static str {
        match self {
            Self::Errors => "has failed several requests in a row",
            Self::RateLimited => "refuses every call with a rate-limit error",
            Self::Paused => "has asked every caller to wait",
            Self::BreakerOpen => "has failed too many calls, so its circuit breaker is open",
            Self::NoCredit => "is parked (skipped for now), because its account has no credit or quota left",
            Self::Stalled => "accepts calls but does not answer them",
            Self::BadKey => "rejects its API key",
            Self::UnknownModel => "does not know the model",
            Self::Rejects => "rejects requests that other deployments answer",
            Self::CutStreams => "has cut several streams short",
            Self::Slow => "answers much more slowly than usual",
            Self::Costly => "fails often, and takes long to do so",
            Self::TooSlow => "often takes longer than its callers wait",
        }
    }
}

/// The failures since the last answer.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Streak {
    /// Retries of one request count once, so that one input that always fails is no outage.
    pub(super) requests: u32,
    pub(super) attempts: u32,
    /// Those that count toward a breaker's thresholds.
    pub(super) counted: u32,
    /// The numbers of the earliest and the latest of those attempts.
    first: u64,
    last: u64,
    /// A bit for each class among them.
    pub(super) classes: u32,
    /// How many requests have lately failed between one answer and the next.
    usual: f32,
}

impl Streak {
    pub(super) fn fail(&mut self, number: u64, class: usize, is_repeat: bool) {
        self.first = if self.attempts == 0 { number } else { self.first.min(number) };
        self.last = self.last.max(number);
        self.attempts = self.attempts.saturating_add(1);
        self.requests = self.requests.saturating_add(u32::from(!is_repeat));
        self.classes |= 1 << class;
    }

    #[inline]
    pub(super) fn answer(&mut self) {
        let usual = (0.75 * self.usual + 0.25 * self.requests.min(100) as f32).max(1e-6);
        *self = Self { usual, ..Self::default() };
    }

    /// The fewest of the `awaited` calls that can have been sent before a failed one. `sent` is the latest number.
    pub(super) fn outlasting(&self, awaited: u32, sent: u64) -> u64 {
        u64::from(awaited).saturating_sub(sent.saturating_sub(self.last))
    }

    /// Whether the calls that were sent among the failed ones have failed too. A model fails sooner than it
    /// answers, so without this the first results of any burst would look like an outage.
    pub(super) fn is_unbroken(&self, awaited: u32, sent: u64) -> bool {
        let between = (self.last + 1).saturating_sub(self.first + u64::from(self.attempts));
        4 * between.min(self.outlasting(awaited, sent)) <= u64::from(self.attempts)
    }

    /// Whether it is longer than the recent share of failures would make by chance.
    pub(super) fn is_beyond_chance(&self, symptom: Symptom) -> bool {
        let least = if symptom == Symptom::Paused { STRIKES } else { STRIKES_TO_HOLD };
        self.requests >= least.max((6.0 * self.usual) as u32 + 2)
    }
}

/// Trouble that is going on, and when it is next put to the test.
#[derive(Clone, Copy, Debug)]
pub(super) struct Trouble {
    pub(super) symptom: Symptom,
    pub(super) since: Instant,
    pub(super) next_probe: Instant,
    pub(super) last_news: Instant,
    /// It is no chance, so even calls with nowhere else to go may be held back.
    pub(super) is_certain: bool,
    /// Callers wait for its end until a call that was sent at this time has failed.
    pub(super) last_chance: Instant,
    pub(super) newest_failed: Option<Instant>,
    /// How long the latest call took to fail.
    pub(super) time_to_fail: Duration,
    /// The end of the wait that the provider has named.
    pub(super) named_until: Option<Instant>,
    /// The oldest probe that is still out.
    probe: Option<Probe>,
}

#[derive(Clone, Copy, Debug)]
struct Probe {
    number: u64,
    sent: Instant,
    failures_since: u32,
}

impl Trouble {
    pub(super) fn new(symptom: Symptom, wait_out: Duration, now: Instant) -> Self {
        Self {
            symptom,
            since: now,
            next_probe: after(now, SHORTEST_PROBE_GAP),
            last_news: now,
            is_certain: false,
            last_chance: after(now, wait_out),
            newest_failed: None,
            time_to_fail: Duration::ZERO,
            named_until: None,
            probe: None,
        }
    }

    /// The next probe is due whether or not this one ends. With a backup at work, or a wrong config, there is no hurry.
    pub(super) fn send_probe(&mut self, number: u64, is_copy: bool, now: Instant) {
        self.probe.get_or_insert(Probe { number, sent: now, failures_since: 0 });
        if self.symptom == Symptom::BreakerOpen {
            return;
        }
        let age = now - self.since;
        let gap = (if is_copy || self.symptom.is_misconfiguration() { age } else { age / 4 })
            .clamp(SHORTEST_PROBE_GAP, LONGEST_PROBE_GAP);
        // It does answer, so each of these is billed.
        let is_billed =
            is_copy && matches!(self.symptom, Symptom::Slow | Symptom::TooSlow | Symptom::CutStreams);
        self.next_probe =
            after(now, if is_billed { gap.max((age / 16).min(LONGEST_BILLED_GAP)) } else { gap });
        for worth_a_try in [Some(self.last_chance), self.named_until].into_iter().flatten() {
            if now < worth_a_try {
                self.next_probe = self.next_probe.min(worth_a_try);
            }
        }
    }

    pub(super) fn has_probe_out(&self) -> bool {
        self.probe.is_some()
    }

    /// Forgets the probe, if it was that call.
    pub(super) fn end_call(&mut self, number: u64) {
        self.probe.take_if(|probe| probe.number == number);
    }

    pub(super) fn fail(&mut self, sent: Instant, now: Instant) {
        let has_reopened = self.reopened(now).is_some();
        self.probe.take_if(|probe| {
            probe.failures_since += u32::from(has_reopened);
            probe.failures_since >= STRIKES_TO_HOLD && self.symptom != Symptom::BreakerOpen
        });
        self.newest_failed = self.newest_failed.max(Some(sent));
        self.time_to_fail = now - sent;
        self.last_news = now;
    }

    /// An answer can take minutes, so a probe that has outlasted the failures is enough to let waiting calls go.
    pub(super) fn reopened(&self, now: Instant) -> Option<Instant> {
        let probe = self.probe.filter(|_| self.symptom != Symptom::BreakerOpen)?;
        Some(after(probe.sent, self.time_to_judge())).filter(|&at| at <= now)
    }

    pub(super) fn time_to_judge(&self) -> Duration {
        2 * self.time_to_fail + Duration::from_secs(1)
    }

    pub(super) fn holds_calls(&self, now: Instant) -> bool {
        self.is_certain && self.symptom.holds_calls() && self.reopened(now).is_none()
    }

    /// Whether a caller who `arrived` then should no longer wait for it.
    pub(super) fn is_hopeless(&self, arrived: Instant, now: Instant) -> bool {
        // Alone, its SDK would have spent this long on its tries, and the last might have been answered.
        let is_slow_to_fail = self.time_to_fail > Duration::from_millis(500) && self.last_chance > self.since;
        if is_slow_to_fail && now - arrived < SDK_ATTEMPTS * self.time_to_fail {
            return false;
        }
        let has_failed_since = self.newest_failed >= Some(self.last_chance) || self.last_chance == self.since;
        let looks_promising = self.probe.is_some_and(|probe| now - probe.sent > 2 * self.time_to_fail);
        let is_too_old = has_failed_since || now > after(self.last_chance, self.time_to_judge());
        is_too_old
            && (!looks_promising || self.last_chance == self.since || self.symptom == Symptom::BreakerOpen)
    }
}

/// The most probes that one outage can have sent by the time it is `age` old.
pub(crate) fn most_probes(age: Duration) -> u32 {
    let next = |&at: &Duration| at.checked_add((at / 4).clamp(SHORTEST_PROBE_GAP, LONGEST_PROBE_GAP));
    std::iter::successors(Some(SHORTEST_PROBE_GAP), next).take_while(|&at| at <= age).count() as u32 + 1
}
