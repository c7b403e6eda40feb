//! Logs the requests that are refused before any provider is called. A flood of them does not flood the log.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use parking_lot::Mutex;

use evenkeel_core::ErrorKind;

const WINDOW: Duration = Duration::from_secs(10);
const LINES_IN_A_WINDOW: u32 = 5;
const LONGEST_MESSAGE: usize = 400;

/// For the whole process, as the log is.
static BY_KIND: Mutex<BTreeMap<&str, Window>> = Mutex::new(BTreeMap::new());

struct Window {
    start: SystemTime,
    lines: u32,
    unlogged: u64,
}

impl Window {
    /// If this refusal gets a line, how many before it got none.
    fn admit(&mut self, now: SystemTime) -> Option<u64> {
        if !now.duration_since(self.start).is_ok_and(|age| age < WINDOW) {
            (self.start, self.lines) = (now, 0);
        }
        if self.lines == LINES_IN_A_WINDOW {
            self.unlogged += 1;
            return None;
        }
        self.lines += 1;
        Some(std::mem::take(&mut self.unlogged))
    }
}

pub(crate) fn log(kind: ErrorKind, request: Option<&str>, deployment: Option<&str>, message: &str) {
    let now = evenkeel_core::time::wall_clock();
    let fresh = Window { start: now, lines: 0, unlogged: 0 };
    let Some(unlogged) = BY_KIND.lock().entry(kind.as_str()).or_insert(fresh).admit(now) else { return };
    let message = &message[..message.floor_char_boundary(LONGEST_MESSAGE)];
    let unlogged = Some(unlogged).filter(|&count| count > 0);
    tracing::warn!(request, deployment, unlogged, "refused: {kind} ({})", message.escape_debug());
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_gets_a_few_lines_and_then_a_count() {
        let start = SystemTime::UNIX_EPOCH;
        let mut window = Window { start, lines: 0, unlogged: 0 };
        assert_eq!((0..1000).filter_map(|_| window.admit(start)).count(), 5);
        assert_eq!([0, 1].map(|_| window.admit(start + WINDOW)), [Some(995), Some(0)]);
    }
}
