//! Counts the requests and replies that are kept in memory against `max_buffered`.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use bytes::Bytes;
use tokio::sync::{Notify, OwnedSemaphorePermit, Semaphore};

pub struct Buffers {
    limit: AtomicU64,
    used: AtomicU64,
    /// One reply at a time may pass the limit. Otherwise half-read replies could fill it, and none would finish.
    overdraft: Arc<Semaphore>,
    pub(super) released: Notify,
}

/// Room for one body, which is given back when this is dropped.
pub struct Hold {
    buffers: Arc<Buffers>,
    bytes: u64,
    overdraft: Option<OwnedSemaphorePermit>,
}

impl Buffers {
    pub fn new(limit: u64) -> Arc<Self> {
        let overdraft = Arc::new(Semaphore::new(1));
        Arc::new(Self { limit: limit.into(), used: 0.into(), overdraft, released: Notify::new() })
    }

    /// What is held already counts toward the new limit.
    pub fn set_limit(&self, limit: u64) {
        self.limit.store(limit, Relaxed);
    }

    pub fn hold(self: &Arc<Self>) -> Hold {
        Hold { buffers: self.clone(), bytes: 0, overdraft: None }
    }

    #[cfg(test)]
    pub fn used(&self) -> u64 {
        self.used.load(Relaxed)
    }
}

impl Hold {
    /// Holds `bytes` in all, if they fit.
    pub fn grow_to(&mut self, bytes: u64) -> bool {
        let more = bytes.saturating_sub(self.bytes);
        let Buffers { limit, used, .. } = &*self.buffers;
        if used.fetch_add(more, Relaxed) + more > limit.load(Relaxed) && self.overdraft.is_none() {
            used.fetch_sub(more, Relaxed);
            return false;
        }
        self.bytes += more;
        true
    }

    /// Lets this hold pass the limit, unless another does.
    pub(super) fn overdraw(&mut self) -> bool {
        self.overdraft = self.buffers.overdraft.clone().try_acquire_owned().ok();
        self.overdraft.is_some()
    }

    /// The same bytes, which keep the room until the last clone of them is dropped.
    pub fn attach(self, bytes: Bytes) -> Bytes {
        Bytes::from_owner(CountedBytes { bytes, _hold: self })
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        self.buffers.used.fetch_sub(self.bytes, Relaxed);
        self.overdraft = None;
        self.buffers.released.notify_waiters();
    }
}

struct CountedBytes {
    bytes: Bytes,
    _hold: Hold,
}

impl AsRef<[u8]> for CountedBytes {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}
