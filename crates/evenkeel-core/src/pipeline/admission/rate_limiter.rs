//! Makes calls wait, in a fair order, until a rate or a quota has room for them.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, timeout};

use super::Waiter;
use crate::policy::fair_queue::{FairQueue, Place, Turn};
use crate::policy::priority::{Headroom, Priority};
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
    pub(in crate::pipeline) state: Mutex<Rates>,
}

#[derive(Debug, Default)]
pub(in crate::pipeline) struct Rates {
    pub(in crate::pipeline) quota: Quota,
    pub(in crate::pipeline) headroom: Headroom,
    /// Empty until a call has had to wait.
    lanes: Vec<Lane>,
}

/// The call at the front watches the quota. The others wait to be woken.
#[derive(Debug, Default)]
struct Lane {
    queue: FairQueue<Arc<Notify>>,
    /// What its calls of each priority need.
    costs: [Cost; 2],
}

impl Rates {
    #[inline]
    pub(in crate::pipeline) fn waiting(&self, down_to: Priority) -> u32 {
        self.lanes.iter().map(|lane| lane.queue.len_down_to(down_to)).sum()
    }

    #[inline]
    fn wait(&mut self, ahead: Cost, cost: Cost, priority: Priority, now: Instant) -> Duration {
        self.quota.wait(ahead, cost, self.headroom.spare(priority, now), now)
    }

    /// The lane for a new call, and about how long it would wait there.
    fn forecast(&mut self, cost: Cost, turn: Turn, now: Instant) -> (usize, Duration) {
        self.lanes.resize_with(LANES, Lane::default);
        let size = (cost.of(Unit::Tokens) / SMALL_CALL) as u64;
        let power = size.checked_ilog2().filter(|_| self.quota.lacks_only_tokens());
        let lane = power.map_or(0, |power| (power as usize + 1).min(LANES - 1));
        let mut ahead = Cost::default();
        for &queued in self.lanes[..=lane].iter().flat_map(|lane| &lane.costs[..=turn.priority as usize]) {
            ahead += queued;
        }
        let wait = self.wait(ahead, cost, turn.priority, now);
        // A client with few calls in the queue passes most of the others.
        let share = f64::from(self.lanes[lane].queue.ahead_of(turn) + 1) / (ahead.of(Unit::Requests) + 1.0);
        (lane, if turn.client == 0 { wait } else { wait.mul_f64(share.min(1.0)) })
    }

    #[inline]
    fn wake_fronts(&self) {
        self.lanes.iter().filter_map(|lane| lane.queue.front()).for_each(|(_, wake)| wake.notify_one());
    }
}

impl RateLimiter {
    /// Reserves `cost`, which the caller must send or refund.
    #[inline]
    pub(super) async fn reserve(&self, cost: Cost, waiter: &mut Waiter<'_>, what: &str) -> Result<(), Error> {
        {
            let (state, priority) = (&mut *self.state.lock(), waiter.call.turn.priority);
            state.headroom.note(priority, waiter.now);
            if state.waiting(priority) == 0
                && state.wait(Cost::default(), cost, priority, waiter.now).is_zero()
            {
                state.quota.reserve(cost);
                return Ok(());
            }
        }
        // Boxed, to keep the future of a call that does not wait small.
        Box::pin(self.queue(cost, waiter, what)).await
    }

    async fn queue(&self, cost: Cost, waiter: &mut Waiter<'_>, what: &str) -> Result<(), Error> {
        let (lane, wait) = self.state.lock().forecast(cost, waiter.call.turn, waiter.now);
        waiter.check_wait(wait, what)?;
        let mut queued = self.join(lane, cost, waiter);
        let waited = queued.wait(waiter, what).await;
        queued.has_given_up = false;
        waited.map_err(|error| match error.kind() {
            ErrorKind::QueueFull => error.with_retry_after(wait),
            _ => error,
        })
    }

    fn join(&self, lane: usize, cost: Cost, waiter: &Waiter<'_>) -> Queued<'_> {
        let (wake, turn) = (Arc::<Notify>::default(), waiter.call.turn);
        let Lane { queue, costs } = &mut self.state.lock().lanes[lane];
        let place = queue.push(turn, waiter.call.arrived, wake.clone());
        costs[turn.priority as usize] += cost;
        if queue.len() > waiter.room
            && let Some(shed) = queue.shed(turn)
        {
            shed.notify_one();
        }
        Queued { limiter: self, lane, place, cost, wake, has_given_up: true }
    }

    pub(in crate::pipeline) fn serve_newest_first(&self) {
        let mut state = self.state.lock();
        state.lanes.iter_mut().for_each(|lane| lane.queue.serve_newest_first());
        state.wake_fronts();
    }

    pub(super) fn send(&self, cost: Cost, now: Instant) -> Mark {
        self.state.lock().quota.send(cost, now)
    }

    /// Changes the quota, and has the calls at the front look again.
    pub(in crate::pipeline) fn change(&self, change: impl FnOnce(&mut Quota)) {
        let mut state = self.state.lock();
        change(&mut state.quota);
        state.wake_fronts();
    }
}

/// A call's place in a lane. Dropping it leaves.
struct Queued<'a> {
    limiter: &'a RateLimiter,
    lane: usize,
    place: Place,
    cost: Cost,
    wake: Arc<Notify>,
    has_given_up: bool,
}

impl Queued<'_> {
    async fn wait(&self, waiter: &mut Waiter<'_>, what: &str) -> Result<(), Error> {
        loop {
            match self.try_reserve(waiter)? {
                Some(Duration::ZERO) => return Ok(()),
                Some(wait) => {
                    waiter.check_wait(wait, what)?;
                    let _ = timeout(wait, self.wake.notified()).await;
                    waiter.woke();
                }
                None => waiter.queue(self.wake.notified()).await?,
            }
        }
    }

    /// How long the quota will still hold the call, or `None` if other calls are ahead of it.
    fn try_reserve(&self, waiter: &Waiter<'_>) -> Result<Option<Duration>, Error> {
        let (state, priority) = (&mut *self.limiter.state.lock(), self.place.priority);
        let queue = &state.lanes[self.lane].queue;
        if !queue.contains(self.place) {
            return Err(waiter.queue_is_full());
        }
        let yields = priority == Priority::Low && state.waiting(Priority::Normal) > 0;
        if yields || queue.front().is_none_or(|(front, _)| front != self.place) {
            return Ok(None);
        }
        let wait = state.wait(Cost::default(), self.cost, priority, waiter.now);
        if wait.is_zero() {
            state.quota.reserve(self.cost);
            state.lanes[self.lane].queue.pop();
        }
        Ok(Some(wait))
    }
}

impl Drop for Queued<'_> {
    fn drop(&mut self) {
        let state = &mut *self.limiter.state.lock();
        let Lane { queue, costs } = &mut state.lanes[self.lane];
        queue.remove(self.place);
        costs[self.place.priority as usize] -= self.cost;
        if self.has_given_up && self.place.priority == Priority::Normal && state.quota.is_learned() {
            queue.serve_newest_first();
        }
        state.wake_fronts();
    }
}
