//! The exact-match cache. Only whole successes are kept, and identical calls in flight share one attempt.

mod flight;
pub(super) mod key;
mod tee;

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::ParsedRequest;
use super::answer::{Head, ProviderResponse, RouteFailure};
use super::memory::MemoryBudget;
use evenkeel_core::error::Recovery;
use evenkeel_core::{CacheUse, ConfigError};

/// What an entry takes beyond its bytes, and each header beyond its own.
const OVERHEAD: usize = 96;

/// The settings of a router's cache, which is kept in memory and never crosses callers' keys.
#[derive(Clone, Debug, PartialEq)]
#[must_use]
pub struct Cache {
    ttl: Duration,
    stale_if_error: Duration,
    max_size: u64,
}

impl Cache {
    /// Serves a repeated model call from memory for `ttl`.
    pub fn new(ttl: Duration) -> Self {
        Self { ttl, stale_if_error: Duration::ZERO, max_size: 256 << 20 }
    }

    /// For this long after it expires, an answer stands in when every deployment fails through no fault of the
    /// caller's.
    pub fn stale_if_error(mut self, span: Duration) -> Self {
        self.stale_if_error = span;
        self
    }

    /// The most bytes to keep (256 MiB).
    pub fn max_size(mut self, bytes: u64) -> Self {
        self.max_size = bytes;
        self
    }
}

pub(crate) struct CacheStore {
    pub(super) settings: Cache,
    entries: Mutex<quick_cache::unsync::Cache<u128, Arc<Entry>, BySize>>,
    flights: flight::Flights,
    /// For the streams that are being shared. Entries have `max_size`.
    memory: Arc<MemoryBudget>,
}

struct Entry {
    head: Head,
    body: Bytes,
    stored: Instant,
}

#[derive(Clone)]
struct BySize;

impl quick_cache::Weighter<u128, Arc<Entry>> for BySize {
    fn weight(&self, _: &u128, entry: &Arc<Entry>) -> u64 {
        let headers: usize =
            entry.head.headers.iter().map(|(name, value)| name.as_str().len() + value.len() + OVERHEAD).sum();
        (entry.body.len() + headers + 2 * OVERHEAD) as u64
    }
}

impl CacheStore {
    pub(super) fn new(settings: Cache, memory: Arc<MemoryBudget>) -> Result<Arc<Self>, ConfigError> {
        if settings.max_size < 1024 {
            return Err(ConfigError::new("max_size", "must be at least 1KiB"));
        }
        let expected_entries = (settings.max_size / 4096).clamp(16, 1 << 20) as usize;
        let entries = Mutex::new(quick_cache::unsync::Cache::with_weighter(
            expected_entries,
            settings.max_size,
            BySize,
        ));
        Ok(Arc::new(Self { settings, entries, flights: flight::Flights::default(), memory }))
    }

    /// `ask` calls the providers, if that is needed.
    pub(super) async fn answer<F>(
        self: &Arc<Self>,
        mut parsed: Box<ParsedRequest>,
        ask: impl Fn(Box<ParsedRequest>) -> F,
    ) -> Result<ProviderResponse, RouteFailure>
    where
        F: Future<Output = Result<ProviderResponse, RouteFailure>> + Send + 'static,
    {
        let (key, context) = (key::of(&parsed), parsed.context.clone());
        if let Some(fresh) = self.find(key, self.settings.ttl, CacheUse::Hit) {
            return Ok(fresh);
        }
        let oldest = self.settings.ttl.saturating_add(self.settings.stale_if_error);
        parsed.options.fails_fast |= self.find(key, oldest, CacheUse::Stale).is_some();
        flight::join(self, key, parsed, ask).await.or_else(|failure| {
            let is_outage = Recovery::of(failure.error.kind()).comes_with_time();
            let may_stand_in = is_outage && !context.totals.lock().was_denied;
            may_stand_in.then(|| self.find(key, oldest, CacheUse::Stale)).flatten().ok_or(failure)
        })
    }

    fn find(&self, key: u128, younger_than: Duration, cache: CacheUse) -> Option<ProviderResponse> {
        let entry =
            self.entries.lock().get(&key).filter(|entry| entry.stored.elapsed() < younger_than)?.clone();
        Some(ProviderResponse { head: Head { cache, ..entry.head.clone() }, body: entry.body.clone().into() })
    }

    /// `body` and the headers are copied, since slices would keep the whole of their read buffers alive.
    fn keep(&self, key: u128, head: &Head, body: Vec<u8>) {
        let headers = head.headers.iter().filter(|(name, _)| *name != http::header::SET_COOKIE);
        let headers = headers
            .filter_map(|(name, value)| Some((name.clone(), value.as_bytes().try_into().ok()?)))
            .collect();
        let head =
            Head { headers, deployment: head.deployment.clone(), verdict: head.verdict.clone(), ..*head };
        self.entries.lock().insert(key, Arc::new(Entry { head, body: body.into(), stored: Instant::now() }));
    }
}
