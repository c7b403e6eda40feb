//! Limits how many calls run at once, and gives out the permits fairly among clients.

use std::pin::Pin;
use std::task::{Context, Poll};

use parking_lot::Mutex;
use tokio::sync::oneshot;
use tokio::time::Instant;

use super::Waiter;
use crate::Error;
use crate::policy::fair_queue::{FairQueue, Place};
use crate::policy::priority::{Headroom, Priority};

/// A semaphore whose size can change. When its queue is full, it drops a low call, or else one of the client
/// with the most waiting.
#[derive(Debug, Default)]
pub(in crate::pipeline) struct ConcurrencyLimiter(Mutex<Permits>);

#[derive(Debug, Default)]
struct Permits {
    limit: u32,
    taken: u32,
    headroom: Headroom,
    queue: FairQueue<oneshot::Sender<()>>,
}

impl Permits {
    #[inline]
    fn hand_out(&mut self) {
        while let Some((front, _)) = self.queue.front()
            && self.taken < self.headroom.slots(self.limit, front.priority, Instant::now())
            && let Some(next) = self.queue.pop()
        {
            self.taken += u32::from(next.send(()).is_ok());
        }
    }
}

impl ConcurrencyLimiter {
    /// Takes a permit if nobody would be passed over. The caller must [`release`](Self::release) it.
    #[inline]
    pub(in crate::pipeline) fn try_acquire(&self, priority: Priority, now: Instant) -> bool {
        let mut state = self.0.lock();
        state.headroom.note(priority, now);
        let is_free = state.taken < state.headroom.slots(state.limit, priority, now)
            && state.queue.len_down_to(priority) == 0;
        state.taken += u32::from(is_free);
        is_free
    }

    /// Waits for a permit, which the caller must [`release`](Self::release).
    pub(in crate::pipeline) async fn acquire(&self, waiter: &mut Waiter<'_>) -> Result<(), Error> {
        if waiter.queue(self.join(waiter)).await? { Ok(()) } else { Err(waiter.queue_is_full()) }
    }

    fn join(&self, waiter: &Waiter<'_>) -> Queued<'_> {
        let (sender, granted) = oneshot::channel();
        let mut state = self.0.lock();
        let place = state.queue.push(waiter.call.turn, waiter.call.arrived, sender);
        state.hand_out();
        if state.queue.len() > waiter.room {
            state.queue.shed(waiter.call.turn);
        }
        Queued { slots: self, place, granted }
    }

    #[inline]
    pub(in crate::pipeline) fn release(&self) {
        let mut state = self.0.lock();
        state.taken -= 1;
        state.hand_out();
    }

    /// Permits that are out stay out, so a lower limit is reached as they come back.
    pub(in crate::pipeline) fn set_limit(&self, limit: u32) {
        let mut state = self.0.lock();
        state.limit = limit;
        state.hand_out();
    }

    pub(in crate::pipeline) fn is_full(&self, priority: Priority) -> bool {
        let state = self.0.lock();
        state.taken >= state.headroom.slots(state.limit, priority, Instant::now())
    }

    pub(in crate::pipeline) fn taken(&self) -> u32 {
        self.0.lock().taken
    }

    pub(in crate::pipeline) fn waiting(&self, down_to: Priority) -> u32 {
        self.0.lock().queue.len_down_to(down_to)
    }
}

/// A place in the queue. It resolves to true with a permit, and to false if it was shed.
struct Queued<'a> {
    slots: &'a ConcurrencyLimiter,
    place: Place,
    granted: oneshot::Receiver<()>,
}

impl Future for Queued<'_> {
    type Output = bool;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<bool> {
        Pin::new(&mut self.granted).poll(cx).map(|granted| granted.is_ok())
    }
}

impl Drop for Queued<'_> {
    fn drop(&mut self) {
        let was_waiting = self.slots.0.lock().queue.remove(self.place).is_some();
        if !was_waiting && self.granted.try_recv().is_ok() {
            self.slots.release();
        }
    }
}
