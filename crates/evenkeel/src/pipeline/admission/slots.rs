use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use tokio::sync::Semaphore;

use super::Waiter;
use crate::Error;

/// Concurrency permits, given out in order of arrival.
#[derive(Debug)]
pub(in crate::pipeline) struct Slots {
    permits: Semaphore,
    waiting: AtomicU32,
}

struct Place<'a>(&'a AtomicU32);

impl Drop for Place<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Relaxed);
    }
}

impl Slots {
    pub(in crate::pipeline) fn new(permits: u32) -> Self {
        Self { permits: Semaphore::new(permits as usize), waiting: AtomicU32::new(0) }
    }

    /// Takes a permit, which the caller must [`release`](Self::release).
    pub(super) async fn acquire(&self, waiter: &mut Waiter<'_>) -> Result<(), Error> {
        if let Ok(permit) = self.permits.try_acquire() {
            permit.forget();
            return Ok(());
        }
        let ahead = self.waiting.fetch_add(1, Relaxed);
        let _place = Place(&self.waiting);
        waiter.check_room(ahead)?;
        waiter.queue(self.permits.acquire()).await?.map_err(Error::other)?.forget();
        Ok(())
    }

    pub(super) fn release(&self) {
        self.permits.add_permits(1);
    }

    #[cfg(feature = "router")]
    pub(in crate::pipeline) fn free(&self) -> u32 {
        self.permits.available_permits() as u32
    }

    #[cfg(feature = "router")]
    pub(in crate::pipeline) fn waiting(&self) -> u32 {
        self.waiting.load(Relaxed)
    }
}
