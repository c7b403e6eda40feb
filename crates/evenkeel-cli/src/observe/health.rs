//! Sums up a deployment's many scopes (one for each model and forwarded key) in one verdict.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::time::Duration;

use evenkeel::BreakerState::{Closed, HalfOpen, Open, Parked};
use evenkeel::ErrorKind;
use evenkeel::internal::{DeploymentStatus, QuotaStatus, ScopeStatus};
use serde::Serialize;

use super::books::{Calls, DeploymentBook};

/// The time over which the share of failures is taken.
const LATELY: Duration = Duration::from_secs(30);
/// An answer within this time shows that a refusing scope is not the whole deployment.
const JUST_NOW: Duration = Duration::from_secs(6);
/// Fewer failures than this are chance.
const FEWEST_FAILURES: u64 = 3;
const DEGRADED_SHARE: f64 = 0.05;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Health {
    Idle,
    Healthy,
    Recovering,
    Degraded,
    Down,
    Held,
}

pub(super) struct Verdict {
    pub(super) health: Health,
    pub(super) reason: Option<String>,
    /// The time until calls, or a probe, go through again.
    pub(super) wait: Option<Duration>,
}

/// A deployment's present state, with how its calls have gone.
pub(super) struct Condition {
    /// With its scopes in order, the worst first.
    pub(super) status: DeploymentStatus,
    pub(super) waiting_for_quota: u32,
    pub(super) lately: Calls,
    just_answered: bool,
    last_fault: Option<ErrorKind>,
}

impl Condition {
    pub(super) fn new(
        book: Option<&DeploymentBook>,
        mut status: DeploymentStatus,
        shares_quota: bool,
    ) -> Self {
        status.scopes.sort_by_key(|scope| Reverse((severity(scope), scope.wait, scope.pause)));
        // Scopes on one account each report its whole line.
        let lines = status.scopes.iter().map(|scope| scope.waiting_for_quota);
        let waiting_for_quota = if shares_quota { lines.max().unwrap_or(0) } else { lines.sum() };
        let calls = |span| {
            let steps = book.into_iter().flat_map(|book| book.history.last(span));
            steps.fold(Calls::default(), |sum, step| Calls {
                answered: sum.answered + step.answered,
                failed: sum.failed + step.failed,
            })
        };
        Self {
            status,
            waiting_for_quota,
            lately: calls(LATELY),
            just_answered: calls(JUST_NOW).answered > 0,
            last_fault: book.and_then(|book| book.last_fault),
        }
    }

    /// The scopes that refuse or delay calls, the worst first.
    pub(super) fn troubled(&self) -> impl Iterator<Item = &ScopeStatus> {
        self.status.scopes.iter().take_while(|scope| severity(scope) > 0)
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

    pub(super) fn verdict(&self) -> Verdict {
        let because = |health, reason: String, wait| Verdict { health, reason: Some(reason), wait };
        if self.status.is_held {
            return because(Health::Held, "An operator has held it out of service.".into(), None);
        }
        let fault = self.last_fault.map(|kind| format!(" ({kind})")).unwrap_or_default();
        if let Some(worst) = self.troubled().next() {
            let all_refuse = self.status.scopes.iter().all(|scope| matches!(scope.state, Open | Parked));
            let shut = if all_refuse || !self.just_answered { Health::Down } else { Health::Degraded };
            match (worst.state, worst.pause) {
                (Parked, _) => {
                    return because(shut, "Parked: its credit or quota is spent.".into(), worst.wait);
                }
                (Open, _) => {
                    return because(shut, format!("Breaker open: too many calls failed{fault}."), worst.wait);
                }
                (_, pause @ Some(_)) => {
                    return because(Health::Degraded, "Paused: the provider asked for a wait.".into(), pause);
                }
                // A model that nobody calls any more stays half open for ever.
                _ if self.just_answered => {}
                _ => return because(Health::Recovering, "One call will go through as a probe.".into(), None),
            }
        }
        let Calls { answered, failed } = self.lately;
        let share = failed as f64 / (answered + failed) as f64;
        let health = match (answered, failed) {
            (0, 0) if self.status.in_flight == 0 => Health::Idle,
            (0, FEWEST_FAILURES..) => Health::Down,
            (0, 1..) => Health::Degraded,
            (_, FEWEST_FAILURES..) if share >= DEGRADED_SHARE => Health::Degraded,
            _ => Health::Healthy,
        };
        let reason = matches!(health, Health::Down | Health::Degraded).then(|| {
            format!("{:.0}% of calls failed in the last {} s{fault}.", share * 100.0, LATELY.as_secs())
        });
        Verdict { health, reason, wait: None }
    }
}

fn severity(scope: &ScopeStatus) -> u8 {
    match (scope.state, scope.pause) {
        (Parked, _) => 4,
        (Open, _) => 3,
        (Closed | HalfOpen, Some(_)) => 2,
        (HalfOpen, None) => 1,
        _ => 0,
    }
}
