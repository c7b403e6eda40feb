//! The one budget, `max_buffered`, out of which come all large requests, copies of them and replies.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use tokio::sync::Notify;
use tokio::time::{Instant, timeout};

use evenkeel_core::error::{Culprit, blame};
use evenkeel_core::{Error, ErrorKind};

/// A request, or a copy of one, up to this size is no more than its connection's own buffer, and is not counted.
pub const UNCOUNTED_REQUEST: usize = 64 << 10;
/// The same for a reply, so an ordinary one and a flowing stream never wait.
pub const UNCOUNTED_REPLY: usize = 256 << 10;
/// Long enough for the gateway to find a caller that has just stalled, and to disconnect it.
const LONGEST_WAIT: Duration = Duration::from_secs(12);
const ASK_EVERY: Duration = Duration::from_millis(200);

/// The bytes that a router and its host may keep in memory.
#[derive(Debug, Default)]
pub struct MemoryBudget {
    limit: AtomicUsize,
    used: AtomicUsize,
    /// The bytes of the requests that wait for room for a copy. Waiting cannot free those.
    waiting: AtomicUsize,
    /// One reply at a time may pass the limit. Otherwise half-read replies could fill it, and none would finish.
    is_overdrawn: AtomicBool,
    is_wanted: AtomicBool,
    released: Notify,
}

/// Room for one body, which is given back when this is dropped.
#[derive(Debug)]
pub struct Hold {
    budget: Arc<MemoryBudget>,
    bytes: usize,
    has_overdraft: bool,
}

impl MemoryBudget {
    /// A budget of `limit` bytes.
    pub fn new(limit: u64) -> Arc<Self> {
        let budget = Arc::<Self>::default();
        budget.set_limit(limit);
        budget
    }

    /// What is held already counts toward the new limit.
    pub fn set_limit(&self, limit: u64) {
        self.limit.store(limit.try_into().unwrap_or(usize::MAX), Relaxed);
    }

    /// No room yet.
    pub fn hold(self: &Arc<Self>) -> Hold {
        Hold { budget: self.clone(), bytes: 0, has_overdraft: false }
    }

    /// The bytes that are held.
    pub fn used(&self) -> usize {
        self.used.load(Relaxed)
    }

    /// Whether a call has lacked room since this was last asked. One that waits says so five times a second.
    pub fn take_shortage(&self) -> bool {
        self.is_wanted.swap(false, Relaxed)
    }

    /// Counts a copy of a request for as long as it is in use.
    pub(crate) fn count(self: &Arc<Self>, copy: Vec<u8>) -> Result<Bytes, Error> {
        if copy.len() <= UNCOUNTED_REQUEST {
            return Ok(copy.into());
        }
        let mut hold = self.hold();
        if hold.grow_to(copy.len()) { Ok(hold.attach(copy.into())) } else { Err(self.shortage()) }
    }

    /// Room for work that `needs` so many bytes, on a request that already `has` some.
    pub(crate) async fn reserve(self: &Arc<Self>, needs: usize, has: usize) -> Result<Hold, Error> {
        let limit = self.limit.load(Relaxed);
        if needs + has > limit {
            let message = format!(
                "this request and its translation need about {} MiB, which is over `max_buffered`; send less, or raise that limit",
                (needs + has).div_ceil(1 << 20)
            );
            return Err(Error::new(ErrorKind::RequestTooLarge, message));
        }
        let others = self.waiting.fetch_add(has, Relaxed);
        let _waiter = Waiter { budget: self, bytes: has };
        if others + has + needs > limit {
            return Err(self.shortage());
        }
        self.hold().wait_until(|hold| hold.grow_to(needs)).await
    }

    pub(crate) fn shortage(&self) -> Error {
        self.is_wanted.store(true, Relaxed);
        let message = "the calls in progress use all the memory that `max_buffered` allows; try again shortly, or raise that limit";
        blame(Error::new(ErrorKind::Overloaded, message).with_status(503), Culprit::Host)
    }
}

struct Waiter<'a> {
    budget: &'a MemoryBudget,
    bytes: usize,
}

impl Drop for Waiter<'_> {
    fn drop(&mut self) {
        self.budget.waiting.fetch_sub(self.bytes, Relaxed);
    }
}

impl Hold {
    /// Holds at least `bytes` in all, if they fit.
    pub fn grow_to(&mut self, bytes: usize) -> bool {
        let (more, limit) = (bytes.saturating_sub(self.bytes), self.budget.limit.load(Relaxed));
        let add =
            |used: usize| Some(used + more).filter(|&sum| sum <= limit || more == 0 || self.has_overdraft);
        let fits = self.budget.used.fetch_update(Relaxed, Relaxed, add).is_ok();
        self.bytes += if fits { more } else { 0 };
        fits
    }

    /// Holds exactly `bytes`, whether or not they fit, since they are in memory already.
    pub(crate) fn set(&mut self, bytes: usize) {
        let before = std::mem::replace(&mut self.bytes, bytes);
        if bytes == 0 && std::mem::take(&mut self.has_overdraft) {
            self.budget.is_overdrawn.store(false, Relaxed);
        }
        if bytes > before {
            self.budget.used.fetch_add(bytes - before, Relaxed);
        } else if bytes < before {
            self.budget.used.fetch_sub(before - bytes, Relaxed);
            self.budget.released.notify_waiters();
        }
    }

    /// The same bytes, which keep their room until the last clone of them is dropped.
    pub fn attach(mut self, bytes: Bytes) -> Bytes {
        self.set(bytes.len());
        Bytes::from_owner(CountedBytes { bytes, _hold: self })
    }

    fn grow_or_overdraw(&mut self, bytes: usize) -> bool {
        if self.grow_to(bytes) {
            return true;
        }
        self.has_overdraft = !self.budget.is_overdrawn.swap(true, Relaxed);
        self.grow_to(bytes)
    }

    async fn wait_until(mut self, fits: impl Fn(&mut Self) -> bool) -> Result<Self, Error> {
        let (budget, began) = (self.budget.clone(), Instant::now());
        while began.elapsed() < LONGEST_WAIT {
            let released = pin!(budget.released.notified());
            if fits(&mut self) {
                return Ok(self);
            }
            budget.is_wanted.store(true, Relaxed);
            let _ = timeout(ASK_EVERY, released).await;
        }
        Err(budget.shortage())
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        self.set(0);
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

/// Room for what one attempt has read and not yet passed on. A reply that finds none is read no further until there is some.
pub(crate) struct ReplyRoom {
    hold: Hold,
    /// It is a held stream. Thousands may be kept for minutes, so less of each goes uncounted.
    pub(crate) is_long_lived: bool,
    waiting: Option<BoxFuture<'static, Result<Hold, Error>>>,
}

impl ReplyRoom {
    pub(crate) fn new(budget: &Arc<MemoryBudget>) -> Self {
        Self { hold: budget.hold(), is_long_lived: false, waiting: None }
    }

    /// Ready once there is room for the bytes that are `kept`.
    pub(crate) fn poll_fit(&mut self, kept: usize, cx: &mut Context<'_>) -> Poll<Result<(), Error>> {
        if kept <= if self.is_long_lived { UNCOUNTED_REQUEST } else { UNCOUNTED_REPLY } {
            self.waiting = None;
            self.hold.set(0);
        } else if self.waiting.is_none() && !self.hold.grow_or_overdraw(kept) {
            self.waiting = Some(Box::pin(self.take().wait_until(move |hold| hold.grow_or_overdraw(kept))));
        }
        if let Some(waiting) = &mut self.waiting {
            let outcome = ready!(waiting.as_mut().poll(cx));
            self.waiting = None;
            self.hold = outcome?;
        }
        Poll::Ready(Ok(()))
    }

    /// For bytes on their way to the caller, which keep their room until they have been written.
    pub(crate) fn pass_on(&mut self, bytes: Bytes) -> Bytes {
        if bytes.len() <= UNCOUNTED_REPLY { bytes } else { self.take().attach(bytes) }
    }

    fn take(&mut self) -> Hold {
        let empty = self.hold.budget.hold();
        std::mem::replace(&mut self.hold, empty)
    }
}
