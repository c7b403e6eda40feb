//! Makes calls wait, in a fair order, until a rate or a quota has room for them.

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, timeout};

use super::concurrency_limiter::Permit;
use super::{ConcurrencyLimiter, Waiter};
use crate::policy::quota::{Cost, Mark, Quota, Unit};
use crate::{Error, ErrorKind};

/// Calls under this many tokens share the first lane, and each later lane is for calls twice as large.
const SMALL_CALL: f64 = 256.0;
const LANES: usize = 8;

/// A quota and the calls that wait for it. Clients take turns.
///
/// Under a rate that was set, each client's calls go in order, so small calls cannot starve a large one. A quota that
/// was learned must not cost answers that the provider would have given, so there small calls pass large ones that
/// wait for tokens, and the newest go first once callers are giving up.
#[derive(Debug, Default)]
pub(in crate::pipeline) struct RateLimiter {
    pub(in crate::pipeline) state: Mutex<State>,
    /// Each is held by the call at the front of its lane.
    fronts: [ConcurrencyLimiter; LANES],
    changed: Notify,
}

#[derive(Debug, Default)]
pub(in crate::pipeline) struct State {
    pub(in crate::pipeline) quota: Quota,
    pub(in crate::pipeline) waiting: u32,
    queued: [Cost; LANES],
}

struct QueuedCost<'a> {
    limiter: &'a RateLimiter,
    lane: usize,
    cost: Cost,
    has_given_up: bool,
}

impl Drop for QueuedCost<'_> {
    fn drop(&mut self) {
        let mut state = self.limiter.state.lock();
        state.waiting -= 1;
        state.queued[self.lane] -= self.cost;
        if self.has_given_up && state.quota.is_learned() {
            self.limiter.fronts[self.lane].serve_newest_first();
        }
    }
}

impl RateLimiter {
    /// Reserves `cost`, which the caller must send or refund.
    #[inline]
    pub(super) async fn reserve(&self, cost: Cost, waiter: &mut Waiter<'_>, what: &str) -> Result<(), Error> {
        {
            let state = &mut *self.state.lock();
            if state.waiting == 0 && state.quota.wait(Cost::default(), cost, waiter.now).is_zero() {
                state.quota.reserve(cost);
                return Ok(());
            }
        }
        // Boxed, to keep the future of a call that does not wait small.
        Box::pin(self.queue(cost, waiter, what)).await
    }

    async fn queue(&self, cost: Cost, waiter: &mut Waiter<'_>, what: &str) -> Result<(), Error> {
        let (lane, wait, ahead) = {
            let state = &mut *self.state.lock();
            let size = (cost.of(Unit::Tokens) / SMALL_CALL) as u64;
            let lane = size
                .checked_ilog2()
                .filter(|_| state.quota.lacks_only_tokens())
                .map_or(0, |power| (power as usize + 1).min(LANES - 1));
            let mut ahead = Cost::default();
            state.queued[..=lane].iter().for_each(|&queued| ahead += queued);
            state.waiting += 1;
            state.queued[lane] += cost;
            (lane, state.quota.wait(ahead, cost, waiter.now), ahead.of(Unit::Requests))
        };
        let mut place = QueuedCost { limiter: self, lane, cost, has_given_up: true };
        // A client with few calls in the queue passes most of the others.
        let share = f64::from(self.fronts[lane].ahead_of(waiter.turn().0) + 2) / (ahead + 1.0);
        let wait = if waiter.turn().0 == 0 { wait } else { wait.mul_f64(share.min(1.0)) };
        let waited = match waiter.check_wait(wait, what) {
            Ok(()) => self.wait_in_order(&self.fronts[lane], cost, waiter, what).await,
            too_long => too_long,
        };
        place.has_given_up = false;
        waited.map_err(|error| match error.kind() {
            ErrorKind::QueueFull => error.with_retry_after(wait),
            _ => error,
        })
    }

    async fn wait_in_order(
        &self,
        front: &ConcurrencyLimiter,
        cost: Cost,
        waiter: &mut Waiter<'_>,
        what: &str,
    ) -> Result<(), Error> {
        let room_behind = waiter.room.checked_sub(1).ok_or_else(|| waiter.queue_is_full())?;
        front.acquire(waiter, room_behind).await?;
        let _front = Permit(front);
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

    pub(in crate::pipeline) fn serve_newest_first(&self) {
        self.fronts.iter().for_each(ConcurrencyLimiter::serve_newest_first);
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
