//! A deployment's resolved settings: the presets' defaults, and the checks on each value.

use std::time::Duration;

use super::health::most_probes;
use super::overrides::Timeouts;
use crate::time::Short;
use crate::{Backoff, ConfigError, Price};

/// How many calls may wait, unless `queue` is set.
pub const DEFAULT_QUEUE: u32 = 1024;
/// The calls that the official SDKs make for one request. By default, nothing keeps a request from as many.
pub const SDK_ATTEMPTS: u32 = 3;
/// Any further refusal of one request uses up an attempt.
pub(crate) const MOST_FREE_REFUSALS: u32 = 16;
/// The attempts and the waits between them, unless one of those is set.
pub(crate) const QUICK_ATTEMPTS: u32 = 8;
const QUICK_BACKOFF: Backoff = Backoff::exponential(Duration::from_millis(250));
const LONGEST_QUICK_WAIT: Duration = Duration::from_secs(4);
const MOST_ATTEMPTS: u32 = 1000;
const MOST_CALLS: u32 = 1_000_000;

/// Defaults for every setting. A default shrinks to fit a value that is set by hand.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Preset {
    /// Cuts no healthy answer: an attempt and the whole call may take an hour, or the caller's own timeout if that
    /// is longer.
    #[default]
    Patient,
    /// For when a person is waiting: 20 s for each attempt and 45 s in total.
    Interactive,
}

/// One deployment's policy, with every default filled in. The builder's methods describe the fields.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Settings {
    pub max_attempts: u32,
    pub backoff: Backoff,
    pub max_delay: Duration,
    pub retry_budget: f64,
    pub total: Duration,
    pub attempt: Duration,
    pub first_token: Duration,
    pub idle: Duration,
    /// What those four were worked out from.
    pub preset: Preset,
    pub chosen_timeouts: Timeouts,
    pub breaker: BreakerSettings,
    pub concurrency: Option<u32>,
    pub queue: u32,
    pub requests_per_minute: Option<u64>,
    pub tokens_per_minute: Option<u64>,
    pub burst: Duration,
    pub price: Option<Price>,
    /// `max_attempts` was set, so it counts refusals and probes too.
    pub caps_attempts: bool,
    /// The backoff was set, so it applies after refusals and during outages too.
    pub keeps_backoff: bool,
    /// How many retries of each request need no room in the retry budget.
    pub free_retries: u32,
    /// No timeout was set, so a caller's own may be longer.
    pub stretches: bool,
    pub finds_limit: bool,
    /// Whether a late call gets another attempt beside it: in a router, and if it is a closure.
    pub races: bool,
    pub races_closures: bool,
}

/// When a deployment is treated as down.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct BreakerSettings {
    pub enabled: bool,
    /// How old an outage may be for callers to wait for its end.
    pub wait_out: Duration,
    /// Without them, it is down after a run of failures that chance would not explain.
    pub thresholds: Option<Thresholds>,
}

/// When a breaker opens, and for how long.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Thresholds {
    pub failure_ratio: f64,
    pub min_throughput: u32,
    pub window: Duration,
    pub break_duration: Duration,
}

impl Preset {
    #[doc(hidden)]
    pub fn settings(self) -> Settings {
        let secs = Duration::from_secs;
        let (max_attempts, delay, max_delay, total, attempt, idle, wait_out) = match self {
            Self::Patient => (8, secs(1), secs(60), secs(3600), secs(3600), secs(600), secs(30)),
            Self::Interactive => (4, secs(2), secs(20), secs(45), secs(20), secs(20), secs(10)),
        };
        Settings {
            max_attempts,
            backoff: Backoff::exponential(delay),
            max_delay,
            retry_budget: 0.5,
            total,
            attempt,
            first_token: attempt,
            idle,
            preset: self,
            chosen_timeouts: Timeouts::default(),
            breaker: BreakerSettings { enabled: true, wait_out, thresholds: None },
            concurrency: None,
            queue: DEFAULT_QUEUE,
            requests_per_minute: None,
            tokens_per_minute: None,
            burst: secs(60),
            price: None,
            caps_attempts: false,
            keeps_backoff: false,
            free_retries: SDK_ATTEMPTS - 1,
            stretches: self == Self::Patient,
            finds_limit: true,
            races: true,
            races_closures: false,
        }
    }

    pub(crate) fn thresholds(self) -> Thresholds {
        let (min_throughput, break_duration) = match self {
            Self::Patient => (20, Duration::from_secs(10)),
            Self::Interactive => (10, Duration::from_secs(30)),
        };
        Thresholds { failure_ratio: 0.5, min_throughput, window: Duration::from_secs(30), break_duration }
    }
}

/// The limits that the operator sets on a deployment or on a named client.
#[derive(Clone, Copy, Debug)]
pub(crate) struct LimitSettings {
    pub(crate) concurrency: Option<u32>,
    pub(crate) queue: u32,
    pub(crate) requests_per_minute: Option<u64>,
    pub(crate) tokens_per_minute: Option<u64>,
    pub(crate) burst: Duration,
}

impl LimitSettings {
    pub(crate) fn check(&self) -> Result<(), ConfigError> {
        within("concurrency", self.concurrency.unwrap_or(1), 1, MOST_CALLS)?;
        within("queue", self.queue, 0, MOST_CALLS)?;
        within("requests_per_minute", self.requests_per_minute.unwrap_or(1), 1, 1_000_000_000_000)?;
        within("tokens_per_minute", self.tokens_per_minute.unwrap_or(1), 1, 1_000_000_000_000)
    }

    pub(crate) fn has_rates(&self) -> bool {
        self.requests_per_minute.is_some() || self.tokens_per_minute.is_some()
    }
}

impl Settings {
    /// Lays `nearer` timeouts over its own, key by key. Those that neither sets are made to fit.
    pub fn with_timeouts(self, nearer: Timeouts) -> Self {
        let (preset, chosen) = (self.preset.settings(), nearer.or(self.chosen_timeouts));
        let longest_attempt = nearer.attempt.max(nearer.first_token).unwrap_or_default();
        let total = chosen.total.unwrap_or(preset.total.max(longest_attempt));
        let attempt = chosen.attempt.unwrap_or(preset.attempt.min(total));
        Self {
            total,
            attempt,
            first_token: chosen.first_token.unwrap_or(attempt),
            idle: chosen.idle.unwrap_or(preset.idle),
            stretches: preset.stretches && chosen.total.or(chosen.attempt).or(chosen.first_token).is_none(),
            ..self
        }
    }

    pub(crate) fn limits(&self) -> LimitSettings {
        let Self { concurrency, queue, requests_per_minute, tokens_per_minute, burst, .. } = *self;
        LimitSettings { concurrency, queue, requests_per_minute, tokens_per_minute, burst }
    }

    pub(crate) fn check(&self) -> Result<(), ConfigError> {
        let breaker = self.breaker.thresholds.unwrap_or(Preset::Patient.thresholds());
        within("max_attempts", self.max_attempts, 1, MOST_ATTEMPTS)?;
        within("retry_budget", self.retry_budget, 0.0, f64::from(MOST_ATTEMPTS))?;
        within("min_throughput", breaker.min_throughput, 1, MOST_CALLS)?;
        self.limits().check()?;
        if !(breaker.failure_ratio > 0.0 && breaker.failure_ratio <= 1.0) {
            let problem =
                format!("is {}, but must be above 0 and at most 1; write 50% as 0.5", breaker.failure_ratio);
            return Err(ConfigError::new("failure_ratio", problem));
        }
        if self.price.is_some_and(|price| !price.is_valid()) {
            return Err(ConfigError::new(
                "price",
                "must be from 0 to 1000000 US dollars for a million tokens",
            ));
        }

        let spans = [
            ("total_timeout", self.total),
            ("attempt_timeout", self.attempt),
            ("first_token_timeout", self.first_token),
            ("idle_timeout", self.idle),
            ("breaker_window", breaker.window),
            ("break_duration", breaker.break_duration),
            ("burst", self.burst),
        ];
        if let Some((name, _)) = spans.into_iter().find(|(_, span)| *span < Duration::from_millis(1)) {
            return Err(ConfigError::new(name, "must be at least 1ms"));
        }
        no_longer("attempt_timeout", self.attempt, "total_timeout", self.total)?;
        no_longer("first_token_timeout", self.first_token, "total_timeout", self.total)?;
        no_longer("backoff", self.backoff.delay, "max_delay", self.max_delay)
    }

    /// `limit`, or the caller's own timeout if that is longer and no timeout was set.
    #[inline]
    pub(crate) fn stretch(&self, limit: Duration, callers: Option<Duration>) -> Duration {
        callers.filter(|_| self.stretches).map_or(limit, |callers| callers.max(limit))
    }

    /// Whether a deployment that cuts streams, crawls or wastes time becomes the last resort.
    pub(crate) fn avoids_harm(&self) -> bool {
        self.breaker.enabled && self.breaker.thresholds.is_none()
    }

    /// Whether neither the attempts nor the backoff was set, so that retries fit themselves to the incident.
    pub fn retries_quickly(&self) -> bool {
        !self.caps_attempts && !self.keeps_backoff
    }

    /// The wait after that many `failures` that named none, for a `draw` in `[0, 1]`.
    pub(crate) fn wait(&self, failures: u32, draw: f64) -> Duration {
        if self.retries_quickly() {
            quick_wait(failures, self.max_delay, draw)
        } else {
            self.backoff.wait(failures, self.max_delay, draw)
        }
    }

    /// One request is never the probe more often than it would be if it waited out a whole outage alone.
    pub(crate) fn free_probes(&self) -> u32 {
        if self.breaker.enabled {
            most_probes(self.breaker.wait_out.min(Duration::from_secs(3600)))
        } else {
            0
        }
    }

    /// The most calls for one request that could be billed: its attempts, and the probes that do not use them up.
    pub fn most_billed_calls(&self) -> u32 {
        self.max_attempts + if self.caps_attempts { 0 } else { self.free_probes() }
    }

    /// The waits of the backoff, without jitter.
    pub fn waits(self) -> impl Iterator<Item = Duration> {
        (1..self.max_attempts)
            .map(move |failures| self.backoff.jitter(false).wait(failures, self.max_delay, 0.0))
    }

    /// The waits between one request's attempts. A `draw` of 0 gives the shortest, and 1 the longest.
    pub fn jittered_waits(self, draw: f64) -> impl Iterator<Item = Duration> {
        (1..self.max_attempts).map(move |failures| self.wait(failures, draw))
    }
}

pub(crate) fn quick_wait(failures: u32, max_delay: Duration, draw: f64) -> Duration {
    QUICK_BACKOFF.wait(failures, max_delay.min(LONGEST_QUICK_WAIT), draw)
}

pub(crate) fn within<T: PartialOrd + std::fmt::Display>(
    name: &'static str,
    value: T,
    least: T,
    most: T,
) -> Result<(), ConfigError> {
    if value >= least && value <= most {
        return Ok(());
    }
    Err(ConfigError::new(name, format!("is {value}, but must be from {least} to {most}")))
}

pub(super) fn no_longer(
    name: &'static str,
    span: Duration,
    bound: &str,
    most: Duration,
) -> Result<(), ConfigError> {
    if span <= most {
        return Ok(());
    }
    let problem =
        format!("is {}, above `{bound}` ({}); lower it or raise `{bound}`", Short(span), Short(most));
    Err(ConfigError::new(name, problem))
}
