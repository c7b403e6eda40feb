//! The builder for one deployment's policy.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use super::{Env, Event, Pipeline, Preset, Settings, SharedQuota, Target};
use crate::fleet::Membership;
use crate::policy::overrides::Timeouts;
use crate::policy::settings::{BreakerSettings, LimitSettings, QUICK_ATTEMPTS, Thresholds};
use crate::{Backoff, ConfigError, Price, SpendLimit};

/// The policy for one deployment. Start with [`Pipeline::builder`].
#[derive(Clone, Debug)]
#[must_use]
pub struct PipelineBuilder {
    #[doc(hidden)]
    pub name: Arc<str>,
    #[doc(hidden)]
    pub env: Env,
    pub(crate) quota: Option<SharedQuota>,
    pub(crate) spend: Option<SpendLimit>,
    /// Other deployments of its router draw on its quota and set a rate.
    pub(super) shares_rates: bool,
    pub(super) fleet: Option<Arc<dyn Membership>>,
    chosen: Chosen,
}

/// The values that were set by hand.
#[derive(Clone, Copy, Debug, Default)]
struct Chosen {
    preset: Option<Preset>,
    timeouts: Timeouts,
    max_attempts: Option<u32>,
    backoff: Option<Backoff>,
    max_delay: Option<Duration>,
    retry_budget: Option<f64>,
    breaker: Option<bool>,
    failure_ratio: Option<f64>,
    min_throughput: Option<u32>,
    window: Option<Duration>,
    break_duration: Option<Duration>,
    queue: Option<u32>,
    requests_per_minute: Option<u64>,
    tokens_per_minute: Option<u64>,
    burst: Option<Duration>,
    price: Option<Price>,
    concurrency: Option<u32>,
    adaptive: Option<bool>,
    adaptive_concurrency: Option<bool>,
    wait_out: Option<Duration>,
}

impl Chosen {
    /// Fixed thresholds apply if any of them is set, or if nothing is to be learned.
    fn breaker(&self, preset: Preset, is_adaptive: bool) -> BreakerSettings {
        let usual = preset.thresholds();
        let is_set = self.failure_ratio.is_some()
            || self.min_throughput.is_some()
            || self.window.or(self.break_duration).is_some();
        let thresholds = (is_set || !is_adaptive).then(|| Thresholds {
            failure_ratio: self.failure_ratio.unwrap_or(usual.failure_ratio),
            min_throughput: self.min_throughput.unwrap_or(usual.min_throughput),
            window: self.window.unwrap_or(usual.window),
            break_duration: self.break_duration.unwrap_or(usual.break_duration),
        });
        let wait_out = if thresholds.is_some() { Duration::ZERO } else { preset.settings().breaker.wait_out };
        BreakerSettings {
            enabled: self.breaker.unwrap_or(true),
            wait_out: self.wait_out.unwrap_or(wait_out),
            thresholds,
        }
    }
}

impl PipelineBuilder {
    pub(super) fn new(name: Arc<str>) -> Self {
        Self {
            name,
            env: Env::default(),
            quota: None,
            spend: None,
            shares_rates: false,
            fleet: None,
            chosen: Chosen::default(),
        }
    }

    /// Chooses the defaults. Without it they are [`Preset::Patient`].
    pub fn preset(mut self, preset: Preset) -> Self {
        self.chosen.preset = Some(preset);
        self
    }

    /// By default a pipeline learns what is normal for its deployment: it finds outages and
    /// [waits for their end](Self::wait_out), finds [limits](Self::adaptive_concurrency) that the provider does not
    /// state, and in a router starts another attempt beside a late one.
    ///
    /// `false` is short for the settings that turn all of that off: the preset's fixed breaker thresholds, attempts,
    /// backoff and retry budget, no `wait_out`, no learned limit and no races.
    ///
    /// `true` also lets [`Pipeline::request`] and a [`Fallback`](crate::Fallback) race a closure that is late.
    pub fn adaptive(mut self, enabled: bool) -> Self {
        self.chosen.adaptive = Some(enabled);
        self
    }

    /// Sets [`adaptive`](Self::adaptive), unless it has been set.
    #[doc(hidden)]
    pub fn adaptive_by_default(&mut self, enabled: bool) {
        self.chosen.adaptive.get_or_insert(enabled);
    }

    /// Whether a limit on calls at once is learned from refusals and timeouts. On by default.
    pub fn adaptive_concurrency(mut self, enabled: bool) -> Self {
        self.chosen.adaptive_concurrency = Some(enabled);
        self
    }

    /// Calls with no working fallback wait for an outage to end. Once
    /// the outage has lasted this long, they fail at once. The default is 30 s, or 10 s for
    /// [`Preset::Interactive`], or zero if the breaker has thresholds.
    pub fn wait_out(mut self, age: Duration) -> Self {
        self.chosen.wait_out = Some(age);
        self
    }

    /// The time limit for a whole call, including queues and waits. For a stream it runs until the first token.
    pub fn total_timeout(mut self, limit: Duration) -> Self {
        self.chosen.timeouts.total = Some(limit);
        self
    }

    /// The time limit for one attempt, from sending to its last byte.
    pub fn attempt_timeout(mut self, limit: Duration) -> Self {
        self.chosen.timeouts.attempt = Some(limit);
        self
    }

    /// The time limit for one attempt at a stream to give its first token. The default is the attempt timeout.
    pub fn first_token_timeout(mut self, limit: Duration) -> Self {
        self.chosen.timeouts.first_token = Some(limit);
        self
    }

    /// The longest gap that is allowed between a stream's tokens.
    pub fn idle_timeout(mut self, limit: Duration) -> Self {
        self.chosen.timeouts.idle = Some(limit);
        self
    }

    /// The maximum number of attempts, including the first. Once it is set, it counts refusals, probes and races too.
    pub fn max_attempts(mut self, calls: u32) -> Self {
        self.chosen.max_attempts = Some(calls);
        self
    }

    /// How long to wait between attempts, when the provider does not say how long.
    pub fn backoff(mut self, backoff: Backoff) -> Self {
        self.chosen.backoff = Some(backoff);
        self
    }

    /// The longest wait between attempts. If the provider asks for a longer one, the call fails at once, and the
    /// error's [`retry_after`](crate::Error::retry_after) is that wait.
    pub fn max_delay(mut self, limit: Duration) -> Self {
        self.chosen.max_delay = Some(limit);
        self
    }

    /// Limits the extra load from retries. In any 10 s, ten retries are allowed, plus this share of the first
    /// attempts. By default the share is 0.5, and the first two retries of each call are not counted.
    pub fn retry_budget(mut self, share: f64) -> Self {
        self.chosen.retry_budget = Some(share);
        self
    }

    /// Whether the circuit breaker opens automatically when calls fail. On by default.
    pub fn breaker(mut self, enabled: bool) -> Self {
        self.chosen.breaker = Some(enabled);
        self
    }

    /// The breaker opens when this share of the calls in its window have failed. The default is 0.5. Setting this or
    /// any of the next three gives the breaker fixed thresholds, in place of what it would learn.
    pub fn failure_ratio(mut self, ratio: f64) -> Self {
        self.chosen.failure_ratio = Some(ratio);
        self
    }

    /// How many calls must have ended before the failure ratio is used. This many failures in a row also open the
    /// breaker, unless more calls than that were sent before them and are still running.
    pub fn min_throughput(mut self, calls: u32) -> Self {
        self.chosen.min_throughput = Some(calls);
        self
    }

    /// How far back the breaker counts calls. The default is 30 s.
    pub fn breaker_window(mut self, span: Duration) -> Self {
        self.chosen.window = Some(span);
        self
    }

    /// How long the breaker stays open before it lets one probe through.
    pub fn break_duration(mut self, span: Duration) -> Self {
        self.chosen.break_duration = Some(span);
        self
    }

    /// Lets `running` calls run at once, and `waiting` more wait in order. A call that is waiting to retry does not
    /// count as running.
    pub fn concurrency(mut self, running: u32, waiting: u32) -> Self {
        self.chosen.concurrency = Some(running);
        self.queue(waiting)
    }

    /// How many calls may wait for a slot or a rate limit. Further calls fail at once as `queue_full`. The default
    /// is 1024.
    pub fn queue(mut self, waiting: u32) -> Self {
        self.chosen.queue = Some(waiting);
        self
    }

    /// Limits how many attempts are sent each minute.
    pub fn requests_per_minute(mut self, limit: u64) -> Self {
        self.chosen.requests_per_minute = Some(limit);
        self
    }

    /// Limits how many tokens are used each minute. Each call reserves an estimate, which its reported usage then
    /// replaces.
    pub fn tokens_per_minute(mut self, limit: u64) -> Self {
        self.chosen.tokens_per_minute = Some(limit);
        self
    }

    /// How much unused rate can be saved up and spent at once. The default is one minute's worth.
    pub fn burst(mut self, span: Duration) -> Self {
        self.chosen.burst = Some(span);
        self
    }

    /// What the model charges. With the `prices` feature the default is from a bundled table, by name.
    pub fn price(mut self, price: Price) -> Self {
        self.chosen.price = Some(price);
        self
    }

    /// Shares pauses, learned quota and parking with every other pipeline that draws on `quota`.
    ///
    /// In a router, those of them that set a rate also share one: the lowest that any of them sets.
    pub fn quota(mut self, quota: &SharedQuota) -> Self {
        self.quota = Some(quota.clone());
        self
    }

    /// Counts every attempt against `limit`, and refuses calls once it is reached.
    pub fn spend_limit(mut self, limit: &SpendLimit) -> Self {
        self.spend = Some(limit.clone());
        self
    }

    /// Shares the concurrency, rates, spend, pauses, parking and open breaker with every pipeline of this name in
    /// `fleet`. The limits are then the whole fleet's, and the queue's length is each member's.
    pub fn fleet(mut self, fleet: &(impl Membership + Clone)) -> Self {
        self.fleet = Some(Arc::new(fleet.clone()));
        self
    }

    /// Calls `listener` for each attempt, retry and breaker change. It runs on the call's task, so keep it quick.
    pub fn on_event(mut self, listener: impl Fn(&Event<'_>) + Send + Sync + 'static) -> Self {
        self.env.listener = Some(Arc::new(listener));
        self
    }

    /// Builds the pipeline, or returns an error that names a setting that is out of range or conflicts with
    /// another.
    pub fn build(self) -> Result<Pipeline, ConfigError> {
        Pipeline::new(Target::new(self, None, None)?)
    }

    pub(crate) fn settings(&self) -> Result<Settings, ConfigError> {
        let chosen = self.chosen;
        let preset = chosen.preset.unwrap_or_default().settings();
        let max_delay = chosen.max_delay.unwrap_or(preset.max_delay);
        let is_adaptive = chosen.adaptive.unwrap_or(true);
        let caps_attempts = chosen.max_attempts.is_some() || !is_adaptive;
        let keeps_backoff = chosen.backoff.is_some() || !is_adaptive;
        let settings = Settings {
            max_attempts: chosen.max_attempts.unwrap_or(if keeps_backoff {
                preset.max_attempts
            } else {
                QUICK_ATTEMPTS
            }),
            backoff: chosen.backoff.unwrap_or(Backoff::exponential(preset.backoff.delay.min(max_delay))),
            max_delay,
            retry_budget: chosen.retry_budget.unwrap_or(preset.retry_budget),
            chosen_timeouts: chosen.timeouts,
            breaker: chosen.breaker(chosen.preset.unwrap_or_default(), is_adaptive),
            concurrency: chosen.concurrency,
            queue: chosen.queue.unwrap_or(preset.queue),
            requests_per_minute: chosen.requests_per_minute,
            tokens_per_minute: chosen.tokens_per_minute,
            burst: chosen.burst.unwrap_or(preset.burst),
            price: chosen.price,
            caps_attempts,
            keeps_backoff,
            free_retries: if is_adaptive && chosen.retry_budget.is_none() { preset.free_retries } else { 0 },
            finds_limit: chosen.adaptive_concurrency.unwrap_or(is_adaptive),
            races: is_adaptive,
            races_closures: chosen.adaptive == Some(true),
            ..preset
        };
        let settings = settings.with_timeouts(Timeouts::default());
        settings.check().map(|()| settings)
    }
}

/// Gives each group of policies that share a quota and set a rate the lowest rates that any of them sets.
pub fn share_rates<'a>(policies: impl Iterator<Item = &'a mut PipelineBuilder>) {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for policy in policies {
        let limits =
            policy.settings().ok().map(|settings| settings.limits()).filter(LimitSettings::has_rates);
        if let (Some(quota), Some(limits)) = (&policy.quota, limits) {
            groups.entry(quota.name.clone()).or_default().push((policy, limits));
        }
    }
    for group in groups.into_values().filter(|group| group.len() > 1) {
        let all: Vec<_> = group.iter().map(|(_, limits)| *limits).collect();
        for (policy, _) in group {
            policy.chosen.requests_per_minute = all.iter().filter_map(|own| own.requests_per_minute).min();
            policy.chosen.tokens_per_minute = all.iter().filter_map(|own| own.tokens_per_minute).min();
            policy.chosen.burst = all.iter().map(|own| own.burst).min();
            policy.shares_rates = true;
        }
    }
}
