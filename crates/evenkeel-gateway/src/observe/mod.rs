//! Monitoring: the metrics, the status JSON, the status page and traces.
//!
//! The router's events are added up in [`Stats`]. A [`Snapshot`] joins those with the router's present state,
//! and the metrics and the status are two views of it.

mod calls;
mod condition;
mod failures;
mod health;
mod histogram;
mod history;
mod metrics;
mod page;
mod stats;
mod status;
mod sums;
mod takeover;
#[cfg(test)]
mod tests;
pub mod traces;

use std::sync::Arc;

use evenkeel::router::Router;
use evenkeel::{ErrorKind, Event, Fleet, SpendLimit};
use evenkeel_config::{Config, Shared};
use parking_lot::Mutex;

pub use metrics::METRICS_TYPE;
pub use page::PageFile;

use condition::Condition;
use health::LATELY;
use stats::Stats;

/// Receives the router's events, across reloads. An answered call costs it two short locks and no allocation.
#[derive(Clone, Default)]
pub struct Observer(Arc<Mutex<Stats>>);

/// All that is known at one moment.
pub struct Snapshot {
    stats: Stats,
    deployments: Vec<Condition>,
    spend_limit: Option<SpendLimit>,
    fleet: Option<Fleet>,
}

impl Observer {
    pub fn listener(&self) -> impl Fn(&Event<'_>) + Send + Sync + 'static {
        let stats = self.0.clone();
        move |event| stats.lock().note(event)
    }

    /// Counts a call that the gateway turned away before the router saw it.
    pub fn refused(&self, kind: ErrorKind, message: &str) {
        self.0.lock().note_refusal(kind, message);
    }

    pub fn snapshot(&self, config: &Config, router: &Router, shared: &Shared) -> Snapshot {
        let mut stats = self.0.lock().clone();
        // Prometheus sees no increase in a series that starts above zero, so each one is exported from the start.
        let mut routes: Vec<_> = config.routes().map(|(model, _)| model.as_str()).collect();
        if routes.is_empty() {
            routes.push("*");
        }
        stats.open(routes, config.deployments().map(|(name, _)| name.as_str()));

        let statuses = evenkeel::internal::status(router).into_iter();
        let mut deployments: Vec<_> = statuses.map(|status| Condition::new(status, &stats, config)).collect();
        takeover::mark(&mut deployments, &stats, config);
        Snapshot {
            deployments,
            stats,
            spend_limit: shared.spend_limit().cloned(),
            fleet: shared.fleet.clone(),
        }
    }
}

impl Snapshot {
    /// A call is refused if it might not fit, so a limit is used up a little before all of it is spent.
    fn is_used_up(&self, limit: &SpendLimit) -> bool {
        const NEARLY_ALL: f64 = 0.9;
        let (share, now) = (limit.spent() / limit.limit(), self.stats.uptime);
        let refuses = self.stats.over_budget.as_ref().is_some_and(|refusal| {
            let since = now.saturating_sub(refusal.start);
            let refuses_all =
                since < LATELY && !self.deployments.iter().any(|one| one.answered_within(since));
            refusal.contains(&now) && (share >= NEARLY_ALL || refuses_all)
        });
        share >= 1.0 || refuses
    }
}

/// The start of a text that a caller chose.
fn truncated(text: &str) -> &str {
    const LONGEST: usize = 200;
    &text[..text.floor_char_boundary(LONGEST)]
}
