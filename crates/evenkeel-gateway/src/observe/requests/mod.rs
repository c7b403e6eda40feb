//! The record of each request: written to the access log, and kept in memory for a while so that it can be found.

mod access_log;
mod json;
mod recent;

use std::sync::OnceLock;

use evenkeel_router::RequestReport;
use parking_lot::Mutex;
use serde_json::{Value, json};

use access_log::{AccessLog, Output};
use json::RequestJson;
use recent::RecentRequests;
pub(crate) use recent::Search;

use crate::auth::Identity;

#[derive(Default)]
pub(crate) struct Requests {
    recent: Mutex<RecentRequests>,
    /// Its thread starts when a config first has an access log.
    log: OnceLock<AccessLog>,
}

impl Requests {
    pub(crate) fn add(&self, report: Box<RequestReport>) {
        if let Some(log) = self.log.get() {
            log.write(&report);
        }
        // What this pushes out is freed after the lock is.
        let _oldest = self.recent.lock().add(report);
    }

    /// Sends the access log to `output` from now on, or turns it off.
    pub(crate) fn log_to(&self, output: Option<Output>) -> std::io::Result<()> {
        if output.is_some() && self.log.get().is_none() {
            let _ = self.log.set(AccessLog::start()?);
        }
        if let Some(log) = self.log.get() {
            log.switch_to(output);
        }
        Ok(())
    }

    pub(crate) fn flush(&self) {
        if let Some(log) = self.log.get() {
            log.flush();
        }
    }

    pub(super) fn dropped_lines(&self) -> u64 {
        self.log.get().map_or(0, AccessLog::dropped)
    }

    /// The newest request with that id, ours or its caller's, that `viewer` may see.
    pub(crate) fn find(&self, viewer: &Identity, id: &str) -> Option<Value> {
        let search = Search { id: Some(id.to_owned()), limit: 1, ..Search::default() };
        self.recent.lock().search(viewer, &search).first().map(|report| json!(RequestJson::of(report)))
    }

    /// Whether `id` is one that the gateway gave to a recent request.
    pub(crate) fn has_own_id(&self, id: &str) -> bool {
        let search = Search { id: Some(id.to_owned()), limit: 1, ..Search::default() };
        self.recent.lock().search(&Identity::Admin, &search).iter().any(|report| report.id.as_str() == id)
    }

    pub(crate) fn list(&self, viewer: &Identity, search: &Search) -> Value {
        let found = self.recent.lock().search(viewer, search);
        json!({ "requests": found.iter().map(RequestJson::of).collect::<Vec<_>>() })
    }
}
