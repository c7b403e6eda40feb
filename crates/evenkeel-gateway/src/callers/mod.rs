//! Tracks the connected callers, and finds the ones that have stalled.
//!
//! A connection only counts its bytes. A periodic check of the counts finds the stalls, so a call reads no clock
//! and sets no timer for this. A stalled caller is disconnected only when another call needs its resources.

#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, VecDeque};
use std::future::poll_fn;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU64, Ordering::Relaxed};
use std::task::{Poll, Waker};
use std::time::Duration;

use evenkeel_client::SpareSockets;
use futures_util::future::BoxFuture;
use http::HeaderValue;
use parking_lot::Mutex;
use tokio::sync::Semaphore;
use tokio::time::{Instant, timeout};

/// A caller has stalled once it has kept the gateway waiting this long, and has moved less than `LEAST_PROGRESS`.
const STALL: Duration = Duration::from_secs(10);
const LEAST_PROGRESS: u64 = 16 << 10;
/// An evicted connection closes the next time that its task runs.
const LONGEST_EVICTION: Duration = Duration::from_millis(500);

#[derive(Clone, Copy)]
pub enum Phase {
    /// No request has arrived, or only a part of its headers.
    Idle,
    Uploading,
    /// The call is being made, or its reply is being sent.
    Answering,
}

#[derive(Default)]
pub struct Callers {
    register: Mutex<CallerTable>,
}

#[derive(Default)]
struct CallerTable {
    next_id: u64,
    connected: BTreeMap<u64, LastProgress>,
    /// As of the last check, the longest stalled first.
    stalled: VecDeque<LastProgress>,
}

/// A caller's byte count when it last made progress.
#[derive(Clone)]
struct LastProgress {
    caller: Arc<Caller>,
    moved: u64,
    at: Instant,
}

/// One connection. Only its own task counts its bytes and sets its phase.
pub struct Caller {
    pub callers: Arc<Callers>,
    task: Waker,
    phase: AtomicU8,
    moved: AtomicU64,
    is_blocked: AtomicBool,
    is_buffering: AtomicBool,
    is_evicted: AtomicBool,
    /// The deployment whose reply is flowing, and so whose permit is held. Empty if that is not known.
    source: Mutex<Option<HeaderValue>>,
    /// Closed when the connection has let go of everything.
    gone: Semaphore,
}

impl Callers {
    /// Runs a connection, whose caller is tracked until it ends.
    pub async fn track<F: Future>(self: &Arc<Self>, serve: impl FnOnce(Arc<Caller>) -> F) -> F::Output {
        let caller = Arc::new(Caller {
            callers: self.clone(),
            task: poll_fn(|cx| Poll::Ready(cx.waker().clone())).await,
            phase: (Phase::Idle as u8).into(),
            moved: 0.into(),
            is_blocked: false.into(),
            is_buffering: false.into(),
            is_evicted: false.into(),
            source: Mutex::default(),
            gone: Semaphore::new(0),
        });
        let _entry = Registration::new(caller.clone());
        serve(caller).await
    }

    /// Wakes every connection, so that it checks the gateway's state again.
    pub fn wake_all(&self) {
        self.register.lock().connected.values().for_each(|progress| progress.caller.task.wake_by_ref());
    }

    /// Finds the callers that have stalled, and says whether there are any. Call it at least once a second.
    pub fn find_stalled(&self) -> bool {
        let (mut register, now) = (self.register.lock(), Instant::now());
        let mut stalled = Vec::new();
        for progress in register.connected.values_mut() {
            if !progress.is_stalled() {
                progress.moved = progress.caller.moved.load(Relaxed);
                progress.at = now;
            } else if now - progress.at >= STALL {
                stalled.push(progress.clone());
            }
        }
        stalled.sort_by_key(|progress| progress.at);
        register.stalled = stalled.into();
        !register.stalled.is_empty()
    }

    /// Disconnects the longest stalled caller that `holds` what is needed. True once it is gone.
    pub async fn evict(&self, holds: impl Fn(&Caller) -> bool) -> bool {
        let found = {
            let stalled = &mut self.register.lock().stalled;
            let is_there = |progress: &LastProgress| !progress.caller.gone.is_closed();
            while stalled.front().is_some_and(|progress| !is_there(progress)) {
                stalled.pop_front();
            }
            let mut candidates = stalled.iter().filter(|progress| is_there(progress));
            candidates.find(|progress| progress.is_stalled() && holds(&progress.caller)).cloned()
        };
        let Some(LastProgress { caller, .. }) = found else { return false };
        caller.is_evicted.store(true, Relaxed);
        caller.task.wake_by_ref();
        timeout(LONGEST_EVICTION, caller.gone.acquire()).await.is_ok()
    }
}

impl SpareSockets for Callers {
    fn close_one(&self) -> BoxFuture<'_, bool> {
        Box::pin(self.evict(|_| true))
    }
}

impl LastProgress {
    fn is_stalled(&self) -> bool {
        let caller = &self.caller;
        let is_its_turn = !caller.is_in(Phase::Answering) || caller.is_blocked();
        is_its_turn && caller.moved.load(Relaxed) - self.moved < LEAST_PROGRESS
    }
}

impl Caller {
    pub fn enter(&self, phase: Phase) {
        if let Phase::Uploading = phase {
            self.is_buffering.store(false, Relaxed);
        }
        self.phase.store(phase as u8, Relaxed);
        self.note_moved(LEAST_PROGRESS);
    }

    pub fn is_in(&self, phase: Phase) -> bool {
        self.phase.load(Relaxed) == phase as u8
    }

    pub fn note_moved(&self, bytes: u64) {
        self.moved.store(self.moved.load(Relaxed) + bytes, Relaxed);
    }

    pub fn set_blocked(&self, is_blocked: bool) {
        self.is_blocked.store(is_blocked, Relaxed);
    }

    /// Whether a write waits for the caller to read.
    pub fn is_blocked(&self) -> bool {
        self.is_blocked.load(Relaxed)
    }

    pub fn note_buffering(&self) {
        self.is_buffering.store(true, Relaxed);
    }

    /// Whether its request or its reply takes a part of `max_buffered`.
    pub fn is_buffering(&self) -> bool {
        self.is_buffering.load(Relaxed) && (self.is_in(Phase::Uploading) || self.is_blocked())
    }

    pub fn set_source(&self, deployment: Option<HeaderValue>) {
        *self.source.lock() = deployment;
    }

    /// Whether it has an attempt open at `deployment`, or may have.
    pub fn reads_from(&self, deployment: &str) -> bool {
        self.source.lock().as_ref().is_some_and(|source| source.is_empty() || source == deployment)
    }

    pub fn is_evicted(&self) -> bool {
        self.is_evicted.load(Relaxed)
    }
}

/// Keeps a caller in the [`CallerTable`] until it is dropped.
struct Registration {
    id: u64,
    caller: Arc<Caller>,
}

impl Registration {
    fn new(caller: Arc<Caller>) -> Self {
        let mut register = caller.callers.register.lock();
        let id = register.next_id;
        register.next_id += 1;
        register.connected.insert(id, LastProgress { caller: caller.clone(), moved: 0, at: Instant::now() });
        drop(register);
        Self { id, caller }
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        self.caller.callers.register.lock().connected.remove(&self.id);
        self.caller.gone.close();
    }
}
