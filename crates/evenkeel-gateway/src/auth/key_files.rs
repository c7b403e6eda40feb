//! Clients' keys that are in files, which may be replaced at any time.

use std::collections::HashSet;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use evenkeel_config::read_key_file;
use evenkeel_core::pipeline::Client;
use parking_lot::RwLock;
use tokio::sync::Mutex;
use tokio::time::{Instant, sleep_until, timeout};

use super::{Identity, Keys, hash};

/// However many wrong keys arrive, the files are read no more often than this.
const SHORTEST_GAP: Duration = Duration::from_millis(100);
/// With more files than this, a wrong key does not have them read, so that it stays cheap to refuse.
const FEW_FILES: usize = 100;
/// After this long, a request goes on with the keys that were last read.
const PATIENCE: Duration = Duration::from_millis(500);
/// A file that gives no keys keeps its last ones this long, since it may be in the middle of being replaced.
const GRACE: Duration = Duration::from_secs(3);

#[derive(Clone)]
pub(super) struct KeyFile {
    client: Arc<Client>,
    path: PathBuf,
    /// The hashes of the keys that are in force.
    keys: Vec<blake3::Hash>,
    unusable_since: Option<Instant>,
}

impl KeyFile {
    pub(super) fn new(client: Arc<Client>, path: PathBuf, keys: &[String]) -> Self {
        Self { client, path, keys: keys.iter().map(hash).collect(), unusable_since: None }
    }

    /// True if its keys have changed.
    fn read(&mut self) -> bool {
        let fresh = match read_key_file(&self.path) {
            Ok(keys) if !keys.is_empty() => {
                self.unusable_since = None;
                keys.iter().map(hash).collect()
            }
            unusable => {
                let since = *self.unusable_since.get_or_insert_with(Instant::now);
                if since.elapsed() < GRACE || self.keys.is_empty() {
                    return false;
                }
                let cause =
                    unusable.map_or_else(|cause| format!("{cause:#}"), |_| "its `key_file` is empty".into());
                tracing::warn!(client = &*self.client.name, "its keys are revoked: {cause}");
                Vec::new()
            }
        };
        std::mem::replace(&mut self.keys, fresh) != self.keys
    }
}

pub(super) struct KeyFiles {
    keys: RwLock<Keys>,
    /// The keys that are not in files.
    taken: HashSet<blake3::Hash>,
    pub(super) are_few: bool,
    /// The files, and when the last read began. A read holds the lock, so a stalled disk ties up only one thread.
    files: Arc<Mutex<(Vec<KeyFile>, Instant)>>,
}

impl KeyFiles {
    pub(super) fn new(files: Vec<KeyFile>, taken: HashSet<blake3::Hash>) -> Arc<Self> {
        let (are_few, state) = (files.len() <= FEW_FILES, Mutex::new((files.clone(), Instant::now())));
        let this = Self { keys: RwLock::default(), taken, are_few, files: Arc::new(state) };
        this.index(&files);
        Arc::new(this)
    }

    pub(super) fn find(&self, key: &blake3::Hash) -> Option<Identity> {
        self.keys.read().get(key).cloned()
    }

    /// Reads every file again. Callers that come at about the same time share one read.
    pub(super) async fn refresh(self: &Arc<Self>) {
        let (asked, this) = (Instant::now(), self.clone());
        let refreshing = async move {
            let mut state = this.files.clone().lock_owned().await;
            if state.1 < asked {
                sleep_until(state.1 + SHORTEST_GAP).await;
                state.1 = Instant::now();
                let _ = tokio::task::spawn_blocking(move || this.read(&mut state.0)).await;
            }
        };
        let _ = timeout(PATIENCE, refreshing).await;
    }

    fn read(&self, files: &mut [KeyFile]) {
        let mut has_changed = false;
        for file in &mut *files {
            has_changed |= file.read();
        }
        if has_changed {
            self.index(files);
        }
    }

    /// A key that is written to a second place stays with whoever had it, or one client could become another.
    fn index(&self, files: &[KeyFile]) {
        let each = files.iter().flat_map(|file| file.keys.iter().map(move |&key| (key, &file.client)));
        let mut each: Vec<_> = each.collect();
        each.sort_by_cached_key(|(key, client)| self.find(key).is_none_or(|owner| owner.id() != client.id));
        let mut keys = Keys::new();
        for (key, client) in each {
            let is_its_own = !self.taken.contains(&key)
                && keys.entry(key).or_insert_with(|| Identity::Client(client.clone())).id() == client.id;
            if !is_its_own {
                let client = &*client.name;
                tracing::error!(
                    client,
                    "a key in its `key_file` is someone else's, and is ignored; give each its own"
                );
            }
        }
        *self.keys.write() = keys;
    }
}
