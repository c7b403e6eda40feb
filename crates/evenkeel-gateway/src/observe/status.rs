//! The status, as JSON. The page is drawn from nothing else.

use std::time::Duration;

use serde_json::{Value, json};

use super::clients::ClientSnapshot;
use super::condition::Condition;
use super::failures::FailureEntry;
use super::history::STEP;
use super::sums::Traffic;
use super::{Snapshot, truncated};

/// The most troubled scopes that are listed for one deployment.
const MOST_SCOPES: usize = 10;

impl Snapshot {
    pub fn status(&self, is_draining: bool, with_history: bool) -> Value {
        let stats = &self.stats;
        let mut recent = Traffic::default();
        stats.activity.history.steps().iter().for_each(|step| recent.add(step));
        let fleet = self.fleet.as_ref();
        let mut status = json!({
            "version": env!("CARGO_PKG_VERSION"),
            "uptime_seconds": seconds(stats.uptime),
            "draining": is_draining,
            "total": stats.activity.total,
            "recent": recent,
            "spend_limit": self.spend_limit,
            "records_usage": self.records_usage,
            "fleet": fleet.map(|fleet| json!({ "connected": fleet.is_connected(), "members": fleet.members() })),
            "deployments": self.deployments.iter().map(|one| deployment(one, self.is_for_one_client)).collect::<Value>(),
            "clients": self.clients.iter().map(|one| (&*one.name, client(one))).collect::<Value>(),
            "failures": stats.activity.failures.0.iter().map(|entry| failure(entry, stats.uptime)).collect::<Value>(),
        });
        if with_history {
            let calls =
                self.deployments.iter().map(|one| (&*one.status.name, json!(one.log.steps(one.choices))));
            status["history"] = json!({
                "step_seconds": STEP.as_secs(),
                "traffic": stats.activity.history.steps(),
                "deployments": calls.collect::<Value>(),
            });
        }
        status
    }
}

fn client(client: &ClientSnapshot) -> Value {
    let mut sums = json!(client.total);
    sums["spend_limit"] = json!(client.spend_limit);
    sums
}

/// The troubled scopes name models that other callers chose, so one client is not shown them.
fn deployment(condition: &Condition, is_for_one_client: bool) -> Value {
    let (status, verdict) = (&condition.status, &condition.status.verdict);
    let quotas = condition.quotas().map(|(source, quota)| {
        json!({ "source": source, "unit": quota.unit, "remaining": quota.remaining, "limit": quota.limit })
    });
    let troubles =
        status.scopes.iter().flat_map(|scope| scope.troubles.iter().map(move |trouble| (scope, trouble)));
    let troubled = troubles.take(if is_for_one_client { 0 } else { MOST_SCOPES }).map(|(scope, trouble)| {
        json!({
            "model": truncated(&scope.model),
            "forwarded_key": scope.has_forwarded_key,
            "breaker": scope.state.as_str(),
            "state": trouble.state.as_str(),
            "class": trouble.class,
            "reason": trouble.reason,
            "wait_seconds": trouble.wait.map(seconds),
        })
    });
    json!({
        "name": *status.name,
        "state": verdict.state.as_str(),
        "reason": verdict.reason,
        "class": verdict.class,
        "wait_seconds": verdict.wait.map(seconds),
        "taken_over_by": condition.taken_over_by,
        "last_answer_seconds_ago": condition.since_answer().map(seconds),
        "silent_seconds": condition.silent_for().map(seconds),
        "in_flight": status.in_flight,
        "concurrency": status.settings.concurrency,
        "limited_to": condition.limited_to(),
        "queued": condition.queues().iter().map(|(_, calls)| calls).sum::<u32>(),
        "waiting_for_recovery": condition.waiting_for_recovery(),
        "quotas": quotas.collect::<Value>(),
        "troubled": troubled.collect::<Value>(),
    })
}

fn failure(FailureEntry { failure, count, at }: &FailureEntry, uptime: Duration) -> Value {
    let named = |name: &str| if name.is_empty() { Value::Null } else { name.into() };
    json!({
        "kind": failure.kind.as_str(),
        "cause": failure.cause,
        "client": named(&failure.client),
        "deployment": named(&failure.deployment),
        "model": named(&failure.model),
        "reached_caller": failure.reached_caller,
        "count": count,
        "seconds_ago": seconds(uptime.saturating_sub(*at)),
    })
}

pub(super) fn seconds(time: Duration) -> f64 {
    time.as_millis() as f64 / 1000.0
}
