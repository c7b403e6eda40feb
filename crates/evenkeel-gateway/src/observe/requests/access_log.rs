//! The access log: one line of JSON for each request, when it ends.

use std::io::{self, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use evenkeel_router::RequestReport;
use parking_lot::Mutex;

use super::json::RequestJson;
use crate::observe::{LineOutput, LineQueue};

/// About 20,000 lines.
const MOST_WAITING_BYTES: usize = 8 << 20;
const PAUSE: Duration = Duration::from_millis(20);

pub(crate) type Output = Box<dyn Write + Send>;

pub(super) struct AccessLog {
    queue: Arc<LineQueue>,
    shared: Arc<Shared>,
    is_on: AtomicBool,
}

#[derive(Default)]
struct Shared {
    /// The thread takes this before its next write, so that a reload never waits for a slow disk.
    next_output: Mutex<Option<Output>>,
    unwritten: AtomicU64,
}

impl AccessLog {
    pub(super) fn start() -> io::Result<Self> {
        let shared = Arc::new(Shared::default());
        let (own, mut was_losing) = (shared.clone(), false);
        let mut output = LineOutput::new(Box::new(io::sink()) as Output);
        let write = move |lines: &[u8], dropped: u64| {
            if let Some(next) = own.next_output.lock().take() {
                output = LineOutput::new(next);
            }
            let lost = output.write(lines).err();
            own.unwritten.fetch_add(lost.as_ref().map_or(0, |lost| lost.count), Relaxed);
            let cause = lost.map(|lost| lost.cause.to_string());
            let cause = cause.or_else(|| (dropped > 0).then(|| "it is written too slowly".to_owned()));
            if let (false, Some(cause)) = (std::mem::replace(&mut was_losing, cause.is_some()), cause) {
                tracing::warn!("lines of the access log are being dropped: {cause}");
            }
        };
        Ok(Self { queue: LineQueue::start(MOST_WAITING_BYTES, PAUSE, write)?, shared, is_on: false.into() })
    }

    pub(super) fn switch_to(&self, output: Option<Output>) {
        let is_on = output.is_some();
        *self.shared.next_output.lock() = output;
        self.is_on.store(is_on, Relaxed);
    }

    pub(super) fn write(&self, report: &RequestReport) {
        if self.is_on.load(Relaxed) {
            self.queue.push(|lines| {
                // Nothing in it can fail to be written to memory.
                let _ = serde_json::to_writer(&mut *lines, &RequestJson::of(report));
                lines.push(b'\n');
            });
        }
    }

    pub(super) fn flush(&self) {
        self.queue.flush();
    }

    pub(super) fn dropped(&self) -> u64 {
        self.queue.dropped() + self.shared.unwritten.load(Relaxed)
    }
}
