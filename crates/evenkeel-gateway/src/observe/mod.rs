//! Monitoring: the metrics, the status JSON, the status page and traces.
//!
//! The router's events are added up in [`Stats`]. A [`Snapshot`] joins those with the router's present state,
//! and the metrics and the status are two views of it.

mod activity;
mod budget;
mod calls;
mod clients;
mod condition;
mod failures;
mod histogram;
mod history;
pub(crate) mod idle_checks;
mod line_queue;
mod metrics;
mod page;
pub(crate) mod requests;
mod stats;
mod status;
mod sums;
mod takeover;
#[cfg(test)]
mod tests;
pub mod traces;

use std::sync::Arc;

use evenkeel::router::Router;
use evenkeel::{ErrorKind, Event, Fleet};
use evenkeel_config::{Config, Runtime};
use evenkeel_router::RequestReport;
use parking_lot::Mutex;

pub use line_queue::{LineOutput, LineQueue};
pub use metrics::METRICS_TYPE;
pub use page::PageFile;

use crate::auth::Identity;
use budget::Budget;
use clients::{ClientSnapshot, Clients};
use condition::Condition;
use requests::Requests;
use stats::Stats;

/// Receives the router's events, across reloads.
#[derive(Clone, Default)]
pub struct Observer {
    stats: Arc<Mutex<Stats>>,
    clients: Arc<Clients>,
    pub(crate) requests: Arc<Requests>,
}

/// All that one viewer may know at one moment.
pub struct Snapshot {
    stats: Stats,
    deployments: Vec<Condition>,
    spend_limit: Option<Budget>,
    fleet: Option<Fleet>,
    clients: Vec<ClientSnapshot>,
    /// The viewer is one client among others, so nothing may be shown that another client's requests went into.
    is_for_one_client: bool,
    records_usage: bool,
    dropped_log_lines: u64,
}

impl Observer {
    pub fn listener(&self) -> impl Fn(&Event<'_>) + Send + Sync + 'static {
        let (stats, clients) = (self.stats.clone(), self.clients.clone());
        move |event| {
            let mut stats = stats.lock();
            stats.note(event);
            if let Event::Attempt { client, .. } | Event::Request { client, .. } = event {
                clients.update(*client, |activity| activity.note(event, stats.uptime));
            }
        }
    }

    /// Receives the record of each request that has ended.
    pub(crate) fn reporter(&self) -> impl Fn(Box<RequestReport>) + Send + Sync + 'static {
        let observer = self.clone();
        move |request| {
            for attempt in activity::stalled_attempts(&request) {
                let stats = &mut *observer.stats.lock();
                stats.activity.note_stall(&request, attempt, stats.uptime);
                let client = request.client.as_deref();
                observer
                    .clients
                    .update(client, |activity| activity.note_stall(&request, attempt, stats.uptime));
            }
            observer.requests.add(request);
        }
    }

    /// From now on, callers with no name see only what such callers have done.
    pub(crate) fn keep_clients_apart(&self) {
        self.clients.keep_apart();
    }

    /// Counts a call that the gateway turned away before the router saw it.
    pub fn refused(&self, client: Option<&str>, kind: ErrorKind, message: &str) {
        let mut stats = self.stats.lock();
        let name = client.unwrap_or_default();
        stats.note_refusal(name, kind, message);
        self.clients.update(client, |activity| activity.note_refusal(name, kind, message, stats.uptime));
    }

    pub(crate) fn snapshot(
        &self,
        viewer: &Identity,
        config: &Config,
        router: &Router,
        runtime: &Runtime,
    ) -> Snapshot {
        let mut stats = self.stats.lock().clone();
        let own = viewer.client().map(|client| &*client.name);
        let own_activity = match viewer {
            Identity::Client(_) | Identity::Key(_) => self.clients.update(own, |activity| activity.clone()),
            Identity::Anyone | Identity::Admin => None,
        };
        let is_for_one_client = own_activity.is_some();
        if let Some(activity) = own_activity {
            stats.activity = activity;
        }
        let is_visible = |name: &&String| matches!(viewer, Identity::Admin) || own == Some(name.as_str());
        // Prometheus sees no increase in a series that starts above zero, so each one is exported from the start.
        let mut routes: Vec<_> = config.routes().map(|(model, _)| model.as_str()).collect();
        if routes.is_empty() {
            routes.push("*");
        }
        stats.open(routes, config.deployments().map(|(name, _)| name.as_str()));

        let names = config.file.clients.keys().filter(is_visible);
        let clients = names.map(|name| self.clients.snapshot(name, router, stats.uptime)).collect();
        let overall_limit = runtime.overall_limit.as_ref().filter(|_| !is_for_one_client);
        let spend_limit = overall_limit
            .map(|limit| Budget::new(limit, stats.activity.refused_by_overall_limit, stats.uptime));

        let statuses = router.status().into_iter();
        let mut deployments: Vec<_> = statuses.map(|status| Condition::new(status, &stats, config)).collect();
        takeover::mark(&mut deployments, &stats, config);
        Snapshot {
            deployments,
            stats,
            spend_limit,
            clients,
            is_for_one_client,
            records_usage: config.records_usage(),
            dropped_log_lines: self.requests.dropped_lines(),
            fleet: runtime.fleet.clone(),
        }
    }
}

/// The start of a text that a caller chose.
fn truncated(text: &str) -> &str {
    const LONGEST: usize = 200;
    &text[..text.floor_char_boundary(LONGEST)]
}
