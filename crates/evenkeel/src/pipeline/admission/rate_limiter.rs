//! Makes calls wait, in a fair order, until a rate or a quota has room for them.

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, timeout};

use super::concurrency_limiter::Permit;
use super::{ConcurrencyLimiter, Waiter};
use crate::policy::quota::{Cost, Mark, Quota};
use crate::{Error, ErrorKind};

/// A quota and the calls that wait for it. Clients take turns, and each client's calls go in order, so small calls
/// cannot starve a large one.
#[derive(Debug)]
pub(in crate::pipeline) struct RateLimiter {
    pub(in crate::pipeline) state: Mutex<State>,
    /// Held by the call at the front.
    front: ConcurrencyLimiter,
    changed: Notify,
}

#[derive(Debug)]
pub(in crate::pipeline) struct State {
    pub(in crate::pipeline) quota: Quota,
    pub(in crate::pipeline) waiting: u32,
    queued: Cost,
}

struct QueuedCost<'a>(&'a RateLimiter, Cost);

impl Drop for QueuedCost<'_> {
    fn drop(&mut self) {
        let mut state = self.0.state.lock();
        state.waiting -= 1;
        state.queued -= self.1;
    }
}

impl RateLimiter {
    pub(in crate::pipeline) fn new(quota: Quota) -> Self {
        let state = Mutex::new(State { quota, waiting: 0, queued: Cost::default() });
        Self { state, front: ConcurrencyLimiter::new(1), changed: Notify::new() }
    }

    /// Reserves `cost`, which the caller must send or refund.
    pub(super) async fn reserve(&self, cost: Cost, waiter: &mut Waiter<'_>, what: &str) -> Result<(), Error> {
        let (wait, ahead) = {
            let state = &mut *self.state.lock();
            let wait = state.quota.wait(state.queued, cost, waiter.now);
            if state.waiting == 0 && wait.is_zero() {
                state.quota.reserve(cost);
                return Ok(());
            }
            state.waiting += 1;
            state.queued += cost;
            (wait, state.waiting - 1)
        };
        let _place = QueuedCost(self, cost);
        // A client with few calls in the queue passes most of the others.
        let share = f64::from(self.front.ahead_of(waiter.turn().0) + 2) / f64::from(ahead + 1);
        let wait = if waiter.turn().0 == 0 { wait } else { wait.mul_f64(share.min(1.0)) };
        waiter.check_wait(wait, what)?;
        // Boxed, to keep the future of a call that does not wait small.
        let waited = Box::pin(self.wait_in_order(cost, waiter, what)).await;
        waited.map_err(|error| match error.kind() {
            ErrorKind::QueueFull => error.with_retry_after(wait),
            _ => error,
        })
    }

    async fn wait_in_order(&self, cost: Cost, waiter: &mut Waiter<'_>, what: &str) -> Result<(), Error> {
        let room_behind = waiter.room().checked_sub(1).ok_or_else(|| waiter.queue_is_full())?;
        self.front.acquire(waiter, room_behind).await?;
        let _front = Permit(&self.front);
        loop {
            let changed = self.changed.notified();
            let wait = {
                let quota = &mut self.state.lock().quota;
                let wait = quota.wait(Cost::default(), cost, waiter.now);
                if wait.is_zero() {
                    quota.reserve(cost);
                    return Ok(());
                }
                wait
            };
            waiter.check_wait(wait, what)?;
            let _ = timeout(wait, changed).await;
            waiter.woke();
        }
    }

    pub(super) fn send(&self, cost: Cost, now: Instant) -> Mark {
        self.state.lock().quota.send(cost, now)
    }

    /// Changes the quota, and has the call at the front look again.
    pub(in crate::pipeline) fn change(&self, change: impl FnOnce(&mut Quota)) {
        let mut state = self.state.lock();
        change(&mut state.quota);
        if state.waiting > 0 {
            self.changed.notify_waiters();
        }
    }
}
