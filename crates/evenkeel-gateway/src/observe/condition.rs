//! Gathers what is known of one deployment from its many scopes (one for each model and forwarded key).

use std::collections::BTreeMap;
use std::time::Duration;

use evenkeel_config::Config;
use evenkeel_core::pipeline::{DeploymentStatus, QuotaStatus};
use evenkeel_core::policy::health::verdict::{HealthState, Verdict};

use super::calls::{CallLog, CallersChoose};
use super::stats::Stats;

/// A deployment's present state, with how its calls have gone.
pub(super) struct Condition {
    pub(super) status: DeploymentStatus,
    pub(super) log: CallLog,
    pub(super) choices: CallersChoose,
    /// The gateway's uptime.
    pub(super) now: Duration,
    /// The deployments that answer in its place.
    pub(super) taken_over_by: Vec<Box<str>>,
    shares_quota: bool,
}

impl Condition {
    pub(super) fn new(mut status: DeploymentStatus, stats: &Stats, config: &Config) -> Self {
        let failed_check = stats.deployments.get(&*status.name).and_then(|stats| stats.failed_check.clone());
        if failed_check.is_some() && status.verdict.state < HealthState::Down {
            status.verdict =
                Verdict { state: HealthState::Down, reason: failed_check, class: None, wait: None };
        }
        let own = config.file.deployments.get(&*status.name);
        let choices = own.map(|own| CallersChoose { key: own.forward_key, model: own.model.is_none() });
        Self {
            log: stats.deployments.get(&*status.name).map(|stats| stats.calls.clone()).unwrap_or_default(),
            status,
            choices: choices.unwrap_or_default(),
            now: stats.uptime,
            taken_over_by: Vec::new(),
            shares_quota: own.is_some_and(|own| own.quota.is_some()),
        }
    }

    pub(super) fn since_answer(&self) -> Option<Duration> {
        self.log.last_answer.map(|at| self.now.saturating_sub(at))
    }

    pub(super) fn answered_within(&self, span: Duration) -> bool {
        self.since_answer().is_some_and(|since| since < span)
    }

    /// The age of the oldest running call that no answer has followed.
    pub(super) fn silent_for(&self) -> Option<Duration> {
        self.status.scopes.iter().filter_map(|scope| scope.silent_for).max()
    }

    /// The lowest limit on calls at once that refusals have shown.
    pub(super) fn limited_to(&self) -> Option<u32> {
        self.status.scopes.iter().filter_map(|scope| scope.limit).min()
    }

    pub(super) fn waiting_for_recovery(&self) -> u32 {
        self.status.scopes.iter().map(|scope| scope.waiting_for_recovery).sum()
    }

    /// The calls that wait to be sent, by what they wait for.
    pub(super) fn queues(&self) -> [(&'static str, u32); 5] {
        let scopes = || self.status.scopes.iter();
        // Scopes that share an account each report the account's whole queue.
        let for_quota = scopes().map(|scope| scope.waiting_for_quota);
        [
            ("permit", self.status.queued),
            ("rate", self.status.waiting_for_rate),
            ("quota", if self.shares_quota { for_quota.max().unwrap_or(0) } else { for_quota.sum() }),
            ("limit", scopes().map(|scope| scope.waiting_for_limit).sum()),
            ("recovery", self.waiting_for_recovery()),
        ]
    }

    /// For each source and unit, the quota with the least share left.
    pub(super) fn quotas(&self) -> impl Iterator<Item = (&'static str, QuotaStatus)> {
        let configured = self.status.rates.iter().map(|quota| ("config", quota));
        let learned =
            self.status.scopes.iter().flat_map(|scope| &scope.quotas).map(|quota| ("provider", quota));
        let mut tightest = BTreeMap::new();
        for (source, quota) in configured.chain(learned) {
            let quota = QuotaStatus { remaining: quota.remaining.max(0.0).floor(), ..*quota };
            let known = tightest.entry((source, quota.unit)).or_insert(quota);
            if quota.remaining * known.limit < known.remaining * quota.limit {
                *known = quota;
            }
        }
        tightest.into_iter().map(|((source, _), quota)| (source, quota))
    }
}
