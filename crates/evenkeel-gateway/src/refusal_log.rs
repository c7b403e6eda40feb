//! Logs what the gateway refuses by itself. Repeats of a line are counted, so that no caller can flood the log.

use std::collections::BTreeMap;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

const QUIET_FOR: Duration = Duration::from_secs(10);

/// The lines written lately. They hold nothing that a caller chose, so there are few.
#[derive(Default)]
pub(super) struct RefusalLog(Mutex<BTreeMap<String, Repeats>>);

struct Repeats {
    count: u64,
    since: Instant,
}

impl RefusalLog {
    pub(super) fn warn(&self, line: &str) {
        self.warn_of(None, line);
    }

    /// Only the first `request` to cause the line is named.
    pub(super) fn warn_of(&self, request: Option<&str>, line: &str) {
        let mut lines = self.0.lock();
        if let Some(repeats) = lines.get_mut(line) {
            repeats.count += 1;
        } else {
            lines.insert(line.to_owned(), Repeats { count: 0, since: Instant::now() });
            tracing::warn!(request, "{line}");
        }
    }

    /// Logs the count of each line whose quiet time is over.
    pub(super) fn count_repeats(&self) {
        self.0.lock().retain(|line, repeats| {
            if repeats.since.elapsed() < QUIET_FOR {
                return true;
            }
            repeats.since = Instant::now();
            repeats.report(line)
        });
    }

    /// Logs the counts that are left, before the process exits.
    pub(super) fn flush(&self) {
        self.0.lock().retain(|line, repeats| repeats.report(line));
    }
}

impl Repeats {
    /// False if there were none.
    fn report(&mut self, line: &str) -> bool {
        let repeats = std::mem::take(&mut self.count);
        if repeats > 0 {
            tracing::warn!(repeats, "{line}");
        }
        repeats > 0
    }
}
