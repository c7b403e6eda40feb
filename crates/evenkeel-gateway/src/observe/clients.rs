//! What each named client has asked for and spent. It outlives a reload, and a client that is removed and put back.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use evenkeel::router::Router;
use evenkeel_router::host::client;
use parking_lot::Mutex;

use super::activity::Activity;
use super::sums::Traffic;

#[derive(Default)]
pub(super) struct Clients {
    named: Mutex<BTreeMap<Box<str>, Arc<Mutex<Activity>>>>,
    unnamed: Mutex<Activity>,
    has_named: AtomicBool,
}

/// One client at one moment.
pub(super) struct ClientSnapshot {
    pub(super) name: String,
    pub(super) total: Traffic,
    /// Its own limit, and what counts toward that in this period, in US dollars.
    pub(super) spend_limit: Option<(f64, f64)>,
}

impl Clients {
    pub(super) fn activity(&self, name: &str) -> Arc<Mutex<Activity>> {
        self.has_named.store(true, Relaxed);
        self.named.lock().entry(name.into()).or_default().clone()
    }

    /// That of all callers with no name. `None` while there has been no named client to keep it apart from.
    pub(super) fn unnamed(&self) -> Option<&Mutex<Activity>> {
        self.has_named.load(Relaxed).then_some(&self.unnamed)
    }

    pub(super) fn snapshot(&self, name: &str, router: &Router) -> ClientSnapshot {
        let limit = client(router, name).and_then(|client| client.spend_limit().cloned());
        let total = self.activity(name).lock().total;
        ClientSnapshot {
            name: name.to_owned(),
            total,
            spend_limit: limit.map(|limit| (limit.limit(), limit.spent())),
        }
    }
}
