//! A deployment's resolved settings: the presets' defaults, and the checks on each value.

use std::time::Duration;

use crate::policy::breaker::BreakerSettings;
use crate::policy::outage::most_probes;
use crate::time::Short;
use crate::{Backoff, ConfigError, Price};

/// How many calls may wait, unless `queue` is set.
pub const DEFAULT_QUEUE: u32 = 1024;
const MOST_ATTEMPTS: u32 = 1000;
const MOST_CALLS: u32 = 1_000_000;

/// Defaults for every setting. A default shrinks to fit a value that is set by hand.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Preset {
    /// Does not interrupt calls that are only slow: 8 attempts, a first wait of 1 s, 10 minutes for each attempt
    /// and 15 in total.
    #[default]
    Patient,
    /// For when a person is waiting: 4 attempts, a first wait of 2 s, 20 s for each attempt and 45 s in total.
    Interactive,
}

/// One deployment's policy, with every default filled in. The builder's methods describe the fields.
#[derive(Clone, Copy, Debug, PartialEq)]
#[allow(missing_docs, reason = "reachable only through `internal`")]
pub struct Settings {
    pub max_attempts: u32,
    pub backoff: Backoff,
    pub max_delay: Duration,
    pub retry_budget: f64,
    pub total: Duration,
    pub attempt: Duration,
    pub first_token: Duration,
    pub idle: Duration,
    pub breaker: BreakerSettings,
    pub concurrency: Option<u32>,
    pub queue: u32,
    pub requests_per_minute: Option<u64>,
    pub tokens_per_minute: Option<u64>,
    pub burst: Duration,
    pub price: Option<Price>,
    pub adaptive: Option<AdaptiveSettings>,
}

/// Which parts of the adaptive policy apply, given what was set by hand.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct AdaptiveSettings {
    /// How old an outage may be for callers to wait. `None` if the classic breaker, or none, is used instead.
    pub wait_out: Option<Duration>,
    /// Whether a limit on calls at once is learned from refusals.
    pub finds_limit: bool,
    /// `max_attempts` was set, so it counts refusals and probes too.
    pub caps_attempts: bool,
    /// The backoff was set, so it applies after refusals and during outages too.
    pub keeps_backoff: bool,
}

impl Preset {
    pub(crate) fn settings(self) -> Settings {
        let secs = Duration::from_secs;
        let (max_attempts, delay, max_delay, total, attempt, min_throughput, break_duration) = match self {
            Self::Patient => (8, secs(1), secs(60), secs(900), secs(600), 20, secs(10)),
            Self::Interactive => (4, secs(2), secs(20), secs(45), secs(20), 10, secs(30)),
        };
        Settings {
            max_attempts,
            backoff: Backoff::exponential(delay),
            max_delay,
            retry_budget: 0.5,
            total,
            attempt,
            first_token: attempt,
            idle: attempt,
            breaker: BreakerSettings {
                enabled: true,
                failure_ratio: 0.5,
                min_throughput,
                window: secs(30),
                break_duration,
            },
            concurrency: None,
            queue: DEFAULT_QUEUE,
            requests_per_minute: None,
            tokens_per_minute: None,
            burst: secs(60),
            price: None,
            adaptive: None,
        }
    }

    pub(super) fn wait_out(self) -> Duration {
        Duration::from_secs(match self {
            Self::Patient => 30,
            Self::Interactive => 10,
        })
    }
}

impl Settings {
    pub(super) fn check(&self) -> Result<(), ConfigError> {
        let breaker = self.breaker;
        within("max_attempts", self.max_attempts, 1, MOST_ATTEMPTS)?;
        within("retry_budget", self.retry_budget, 0.0, f64::from(MOST_ATTEMPTS))?;
        within("min_throughput", breaker.min_throughput, 1, MOST_CALLS)?;
        within("concurrency", self.concurrency.unwrap_or(1), 1, MOST_CALLS)?;
        within("queue", self.queue, 0, MOST_CALLS)?;
        within("requests_per_minute", self.requests_per_minute.unwrap_or(1), 1, 1_000_000_000_000)?;
        within("tokens_per_minute", self.tokens_per_minute.unwrap_or(1), 1, 1_000_000_000_000)?;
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

    /// How long callers wait for an outage to end, if outages are tracked.
    #[inline]
    pub fn wait_out(&self) -> Option<Duration> {
        self.adaptive?.wait_out
    }

    /// The most calls for one request that could be billed: its attempts, and the probes that do not use them up.
    pub fn most_billed_calls(&self) -> u32 {
        let is_capped = self.adaptive.is_none_or(|adaptive| adaptive.caps_attempts);
        self.max_attempts + self.wait_out().filter(|_| !is_capped).map_or(0, free_probes)
    }

    /// The waits between attempts that name none, without jitter.
    pub fn waits(self) -> impl Iterator<Item = Duration> {
        Self { backoff: self.backoff.jitter(false), ..self }.jittered_waits(0.0)
    }

    /// A `draw` of 0 gives the shortest waits, and 1 the longest.
    pub fn jittered_waits(self, draw: f64) -> impl Iterator<Item = Duration> {
        (1..self.max_attempts).map(move |failures| self.backoff.wait(failures, self.max_delay, draw))
    }
}

/// One request is never the probe more often than it would be if it waited out a whole outage alone.
pub(super) fn free_probes(wait_out: Duration) -> u32 {
    most_probes(wait_out.min(Duration::from_secs(3600))).max(1)
}

fn within<T: PartialOrd + std::fmt::Display>(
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

fn no_longer(name: &'static str, span: Duration, bound: &str, most: Duration) -> Result<(), ConfigError> {
    if span <= most {
        return Ok(());
    }
    let problem =
        format!("is {}, above `{bound}` ({}); lower it or raise `{bound}`", Short(span), Short(most));
    Err(ConfigError::new(name, problem))
}
