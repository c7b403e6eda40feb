//! What all of a router's calls share: memory for bodies, and threads for work that is too long for the runtime's own.

use std::sync::Arc;

use tokio::sync::Semaphore;

use super::memory::MemoryBudget;
use evenkeel_core::Error;

/// A larger body may take more than a few milliseconds to scan.
pub(crate) const LONG_SCAN: usize = 1 << 20;
/// More would take the processor from the runtime's threads, and the blocking pool from DNS and files.
const MOST_THREADS: usize = 16;

#[derive(Clone, Debug)]
pub(crate) struct Resources {
    /// The most that a compressed request may unpack to.
    pub(crate) max_body: u64,
    pub(crate) max_buffered: u64,
    pub(crate) memory: Arc<MemoryBudget>,
    threads: Arc<Semaphore>,
}

impl Default for Resources {
    fn default() -> Self {
        let threads = Arc::new(Semaphore::new(MOST_THREADS));
        Self { max_body: 64 << 20, max_buffered: 1 << 30, memory: Arc::default(), threads }
    }
}

impl Resources {
    /// The same limits, on what the `previous` router's calls are still using.
    pub(crate) fn succeeding(mut self, previous: Option<&Self>) -> Self {
        if let Some(previous) = previous {
            self.memory = previous.memory.clone();
            self.threads = previous.threads.clone();
        }
        self
    }

    /// Does `work` on another thread if it `is_long`. A paused clock stands still meanwhile.
    pub(crate) async fn run<T: Send + 'static>(
        &self,
        is_long: bool,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T, Error> {
        if !is_long {
            return Ok(work());
        }
        // The work keeps its place even if its caller leaves, since it cannot be stopped.
        let place = self.threads.clone().acquire_owned().await;
        let running = tokio::task::spawn_blocking(move || {
            let _place = place;
            work()
        });
        running.await.map_err(|_| Error::other("internal error: the work on a large body did not finish"))
    }
}
