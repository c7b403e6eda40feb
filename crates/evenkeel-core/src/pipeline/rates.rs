//! The rates that the operator sets. In a router, deployments on one quota share one rate.

use std::sync::Arc;

use tokio::time::Instant;

use super::PipelineBuilder;
use super::Settings;
use super::admission::RateLimiter;
use crate::policy::quota::{Quota, Unit};

/// One allowance for all the deployments that name a quota and set a rate.
#[derive(Clone, Debug)]
pub(crate) struct SharedRates(pub(super) Arc<RateLimiter>);

/// A full allowance, if any rate is set.
pub(super) fn quota(settings: &Settings) -> Option<Quota> {
    let limits = [(Unit::Requests, settings.requests_per_minute), (Unit::Tokens, settings.tokens_per_minute)];
    let limits: Vec<_> = limits.into_iter().filter_map(|(unit, limit)| Some((unit, limit?))).collect();
    (!limits.is_empty()).then(|| Quota::fixed(limits, settings.burst, Instant::now()))
}

/// Gives each group of policies that share a quota and set a rate the lowest rates that any of them sets.
/// `previous` finds the allowance that a deployment of that name and quota is using now.
pub fn share<'a>(
    policies: impl Iterator<Item = &'a mut PipelineBuilder>,
    previous: impl Fn(&str) -> Option<&'a super::Target>,
) {
    let mut groups = std::collections::BTreeMap::<_, Vec<_>>::new();
    for policy in policies {
        let settings = policy.settings().ok().filter(|settings| quota(settings).is_some());
        if let Some((name, settings)) = policy.quota.as_ref().map(|quota| quota.name.clone()).zip(settings) {
            groups.entry(name).or_default().push((policy, settings));
        }
    }
    for (name, group) in groups.into_iter().filter(|(_, group)| group.len() > 1) {
        let each = || group.iter().map(|(_, settings)| settings);
        let lowest = Settings {
            requests_per_minute: each().filter_map(|own| own.requests_per_minute).min(),
            tokens_per_minute: each().filter_map(|own| own.tokens_per_minute).min(),
            burst: each().map(|own| own.burst).min().unwrap_or_default(),
            ..group[0].1
        };
        let on_this_quota = |old: &&super::Target| old.quota.as_ref().is_some_and(|quota| quota.name == name);
        let kept = group
            .iter()
            .find_map(|(policy, _)| previous(&policy.name).filter(on_this_quota)?.limits.rates().cloned());
        let limiter = kept.unwrap_or_else(|| Arc::new(RateLimiter::new(quota(&lowest).unwrap_or_default())));
        group.into_iter().for_each(|(policy, _)| policy.share_rates(&lowest, SharedRates(limiter.clone())));
    }
}
