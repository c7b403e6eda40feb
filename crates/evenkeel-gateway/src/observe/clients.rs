//! What each named client has asked for and spent. It outlives a reload, and a client that is removed and put back.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use evenkeel::router::Router;
use parking_lot::Mutex;

use super::activity::Activity;
use super::budget::Budget;
use super::sums::Traffic;

#[derive(Default)]
pub(super) struct Clients {
    /// Callers with no name are under the empty one.
    by_name: Mutex<BTreeMap<Box<str>, Activity>>,
    has_named: AtomicBool,
}

/// One client at one moment.
pub(super) struct ClientSnapshot {
    pub(super) name: String,
    pub(super) total: Traffic,
    pub(super) spend_limit: Option<Budget>,
}

impl Clients {
    pub(super) fn keep_apart(&self) {
        self.has_named.store(true, Relaxed);
    }

    /// Works on the activity of a client, or of all callers with no name. `None` while there has been no named client.
    pub(super) fn update<T>(&self, client: Option<&str>, work: impl FnOnce(&mut Activity) -> T) -> Option<T> {
        let name = client.unwrap_or_default();
        let mut by_name = self.has_named.load(Relaxed).then(|| self.by_name.lock())?;
        if !by_name.contains_key(name) {
            by_name.insert(name.into(), Activity::default());
        }
        by_name.get_mut(name).map(work)
    }

    pub(super) fn snapshot(&self, name: &str, router: &Router, uptime: Duration) -> ClientSnapshot {
        let limit = router.client(name).and_then(|client| client.spend_limit().cloned());
        let (total, refusal) = self
            .update(Some(name), |activity| (activity.total, activity.refused_by_own_limit))
            .unwrap_or_default();
        ClientSnapshot {
            name: name.to_owned(),
            total,
            spend_limit: limit.map(|limit| Budget::new(&limit, refusal, uptime)),
        }
    }
}
