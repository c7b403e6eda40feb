//! Limits how many calls run at once, and gives out the permits fairly among clients.

use std::pin::Pin;
use std::task::{Context, Poll};

use parking_lot::Mutex;
use tokio::sync::oneshot;

use super::Waiter;
use crate::Error;
use crate::policy::fair_queue::{FairQueue, Place};

/// A semaphore whose size can change. When its queue is full, it drops a call of the client with the most waiting.
#[derive(Debug)]
pub(in crate::pipeline) struct ConcurrencyLimiter(Mutex<State>);

#[derive(Debug)]
struct State {
    limit: u32,
    taken: u32,
    queue: FairQueue<oneshot::Sender<()>>,
}

impl State {
    #[inline]
    fn hand_out(&mut self) {
        while self.taken < self.limit
            && self.queue.len() > 0
            && let Some(next) = self.queue.pop()
        {
            self.taken += u32::from(next.send(()).is_ok());
        }
    }
}

impl Default for ConcurrencyLimiter {
    fn default() -> Self {
        Self::new(1)
    }
}

impl ConcurrencyLimiter {
    pub(in crate::pipeline) fn new(limit: u32) -> Self {
        Self(Mutex::new(State { limit, taken: 0, queue: FairQueue::default() }))
    }

    /// Takes a permit if nobody would be passed over. The caller must [`release`](Self::release) it.
    #[inline]
    pub(in crate::pipeline) fn try_acquire(&self) -> bool {
        let mut state = self.0.lock();
        let is_free = state.taken < state.limit;
        state.taken += u32::from(is_free);
        is_free
    }

    /// Waits for a permit, which the caller must [`release`](Self::release).
    pub(in crate::pipeline) async fn acquire(&self, waiter: &mut Waiter<'_>, room: u32) -> Result<(), Error> {
        if self.try_acquire() || waiter.queue(self.join(waiter, room)).await? {
            return Ok(());
        }
        Err(waiter.queue_is_full())
    }

    /// Takes a place in a queue that has `room` for that many.
    fn join(&self, waiter: &Waiter<'_>, room: u32) -> Queued<'_> {
        let ((sender, granted), (client, since)) = (oneshot::channel(), waiter.turn());
        let mut state = self.0.lock();
        let place = state.queue.push((client, waiter.weight()), since, sender);
        state.hand_out();
        if state.queue.len() > room {
            state.queue.shed(client);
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

    pub(super) fn serve_newest_first(&self) {
        self.0.lock().queue.serve_newest_first();
    }

    pub(in crate::pipeline) fn is_full(&self) -> bool {
        let state = self.0.lock();
        state.taken >= state.limit
    }

    pub(in crate::pipeline) fn ahead_of(&self, client: u64) -> u32 {
        self.0.lock().queue.ahead_of(client)
    }

    pub(in crate::pipeline) fn taken(&self) -> u32 {
        self.0.lock().taken
    }

    pub(in crate::pipeline) fn waiting(&self) -> u32 {
        self.0.lock().queue.len()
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

/// Releases a permit when it is dropped.
pub(in crate::pipeline) struct Permit<'a>(pub(in crate::pipeline) &'a ConcurrencyLimiter);

impl Drop for Permit<'_> {
    fn drop(&mut self) {
        self.0.release();
    }
}
