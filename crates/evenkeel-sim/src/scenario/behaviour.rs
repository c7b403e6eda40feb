//! How one provider of a scenario behaves: its speed, its limits and its faults.

use std::collections::BTreeMap;
use std::num::{NonZeroU32, NonZeroU64};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use toml::Spanned;

use super::{Class, EMPTY_PHASE, covers, is_empty};
use crate::values::{Factor, Rate, Share, Span, above_zero, tables};

#[derive(Clone, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Behaviour {
    /// The median time to the first token.
    pub latency: Span,
    pub latency_p99: Option<Spanned<Span>>,
    pub token_interval: Span,
    pub quota: Quota,
    #[serde(deserialize_with = "tables")]
    pub phases: Vec<Spanned<Phase>>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Quota {
    pub requests_per_minute: Option<NonZeroU64>,
    pub tokens_per_minute: Option<NonZeroU64>,
    pub spent_at_start: Share,
    /// The headers claim this many times the true allowance, and a wait that much shorter. At 0 there are none.
    pub stated: Factor,
}

/// What goes wrong, to whom, and when.
#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Phase {
    /// It applies as well as any other. Of the phases without this, only the first that covers a call does.
    pub stacks: bool,

    pub faults: BTreeMap<Fault, Share>,
    /// Takes the place of the provider's median latency.
    pub latency: Option<Span>,
    pub token_interval: Option<Span>,
    /// How long an error takes, if not as long as a first token.
    pub fails_after: Option<Span>,
    /// How many times longer `slow` and `crawl` take.
    pub slowdown: Option<Factor>,
    /// The wait that `rate_limited`, `unavailable` and `limit` name.
    pub retry_after: Option<Span>,
    pub limit: Limit,
    pub sharing: Option<Sharing>,
    pub fragile: Option<Fragile>,

    /// If there are any, only calls of these classes are covered.
    classes: Vec<String>,
    /// Only calls on a connection that was idle for longer than this are covered.
    pub idle_over: Option<Span>,
    /// Faults are drawn once for each prompt, so a retry meets the same one.
    pub by_prompt: bool,
    pub by_connection: bool,

    pub from: Span,
    pub until: Option<Span>,
    /// The phase also ends once it has met this many calls.
    pub calls: Option<NonZeroU64>,
    flaps: Option<Flaps>,
    /// The shares of `faults` rise evenly from nothing, and are reached at `until`.
    ramp: bool,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(deny_unknown_fields)]
struct Flaps {
    #[serde(deserialize_with = "above_zero")]
    on: Span,
    off: Span,
}

/// A server that falls over when it is given too much.
#[derive(Clone, Copy, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Fragile {
    /// The most calls that it bears at once.
    pub concurrency: NonZeroU32,
    pub down_for: Span,
}

/// What a provider refuses with a 429, and states in no header.
#[derive(Clone, Copy, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Limit {
    pub concurrency: Option<NonZeroU32>,
    pub requests_per_second: Option<Rate>,
    /// How many requests the rate lets through together, after a lull.
    pub burst: Option<NonZeroU32>,
}

/// A server that takes every call, and divides its speed among them.
#[derive(Clone, Copy, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Sharing {
    /// How many calls run at full speed.
    pub slots: NonZeroU32,
    /// A call that is unfinished after this long gets a 504.
    pub timeout: Option<Span>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Fault {
    /// The connection is refused.
    Unreachable,
    /// The connection breaks before any reply.
    Reset,
    /// No reply ever comes.
    Hang,
    RateLimited,
    NoCredit,
    Overloaded,
    ServerError,
    /// A 200 that holds an error in place of the first token.
    ErrorInside,
    /// A 200 whose first token never comes.
    Stall,
    /// A 200 that ends half way through the answer.
    Cut,
    /// The connection never opens.
    ConnectHang,
    /// A 429 that names no wait.
    Throttled,
    /// An overload whose `Retry-After` names the end of the phase.
    Maintenance,
    BadKey,
    GatewayTimeout,
    /// An overload that names `retry_after`, true or not.
    Unavailable,
    /// A proxy's 502, which is a web page.
    BadGateway,
    BadRequest,
    /// A 404 for a model that has been retired.
    NoModel,
    /// A 200 with no text, and no tokens read or written.
    Empty,
    /// A 200 that is a web page.
    WebPage,
    /// As `Cut`, with an error event.
    CutError,
    /// As `Cut`, with a broken connection.
    CutReset,
    /// A 200 that falls silent for ever half way through the answer.
    Freeze,
    /// An answer whose first token is late.
    Slow,
    /// An answer whose first token is on time, and whose others are slow.
    Crawl,
}

impl Default for Behaviour {
    fn default() -> Self {
        Self {
            latency: Span::millis(300),
            latency_p99: None,
            token_interval: Span::default(),
            quota: Quota::default(),
            phases: Vec::new(),
        }
    }
}

impl Fault {
    /// As a scenario file has it.
    pub fn name(self) -> String {
        serde_json::json!(self).as_str().unwrap_or_default().to_owned()
    }
}

impl Behaviour {
    pub fn phases(&self) -> impl Iterator<Item = &Phase> {
        self.phases.iter().map(Spanned::get_ref)
    }

    /// Whether nothing is wrong with it, though it may have limits.
    pub fn is_faultless(&self) -> bool {
        self.phases().all(|phase| phase.faults.is_empty() && phase.keeps_its_pace())
    }

    /// Whether it takes any load, and fails nothing but certain prompts.
    pub fn is_roomy_and_well(&self) -> bool {
        let is_harmless = |phase: &Phase| {
            let has_limit = phase.limit.concurrency.is_some() || phase.limit.requests_per_second.is_some();
            !has_limit && phase.keeps_its_pace() && (phase.by_prompt || phase.faults.is_empty())
        };
        let has_quota = self.quota.requests_per_minute.or(self.quota.tokens_per_minute).is_some();
        !has_quota && self.phases().all(is_harmless)
    }
}

impl Phase {
    /// Whether it covers a call of `class`, on a connection that has been `idle` for so long.
    pub fn covers(&self, class: Option<&Class>, idle: Duration, elapsed: Duration) -> bool {
        covers(self.from, self.until, elapsed)
            && self.left_of_flap(elapsed).is_none_or(|left| !left.is_zero())
            && self.idle_over.is_none_or(|longest| idle > longest.0)
            && (self.classes.is_empty() || class.is_some_and(|class| self.classes.contains(&class.name)))
    }

    /// How long until it ends, or flaps off.
    pub fn time_left(&self, elapsed: Duration) -> Option<Duration> {
        let of_phase = self.until.map(|until| until.0.saturating_sub(elapsed));
        of_phase.into_iter().chain(self.left_of_flap(elapsed)).min()
    }

    /// The fault that a draw from 0 to 1 lands on.
    pub fn fault_at(&self, mut draw: f64, elapsed: Duration) -> Option<Fault> {
        let strength = match self.until.filter(|_| self.ramp) {
            Some(until) => elapsed.saturating_sub(self.from.0).div_duration_f64(until.0 - self.from.0),
            None => 1.0,
        };
        self.faults.iter().find_map(|(&fault, share)| {
            draw -= share.0 * strength;
            (draw < 0.0).then_some(fault)
        })
    }

    fn left_of_flap(&self, elapsed: Duration) -> Option<Duration> {
        let Flaps { on, off } = self.flaps?;
        let into = elapsed.saturating_sub(self.from.0).as_nanos() % (on.0 + off.0).as_nanos();
        Some(on.0.saturating_sub(Duration::from_nanos(into as u64)))
    }

    fn keeps_its_pace(&self) -> bool {
        self.latency.or(self.token_interval).is_none() && self.sharing.is_none() && self.fragile.is_none()
    }

    pub(super) fn flaw(&self, classes: &[Class]) -> Option<&'static str> {
        if self.ramp && self.until.is_none() {
            return Some("this phase's `ramp` needs an `until`");
        }
        if self.by_prompt && self.by_connection {
            return Some("this phase can have only one of `by_prompt` and `by_connection`");
        }
        if !self.classes.iter().all(|name| classes.iter().any(|class| class.name == *name)) {
            return Some("this phase's `classes` has a name that is not in `load.classes`");
        }
        if is_empty(self.from, self.until) {
            return Some(EMPTY_PHASE);
        }
        if self.limit.burst.is_some() && self.limit.requests_per_second.is_none() {
            return Some("this phase's `limit.burst` needs a `limit.requests_per_second`");
        }
        let total: f64 = self.faults.values().map(|share| share.0).sum();
        (total > 1.0 + 1e-9).then_some("this phase's `faults` add up to more than 1")
    }
}
