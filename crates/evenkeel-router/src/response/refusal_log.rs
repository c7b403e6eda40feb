//! Logs what is refused before any provider is called. Repeats are counted, so that no caller can flood the log.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use evenkeel_core::ErrorKind;
use evenkeel_core::time::wall_clock;
use parking_lot::Mutex;

/// How long the repeats of a line are counted before the count is logged.
const QUIET_FOR: Duration = Duration::from_secs(10);
/// A message may quote the caller, so the ones beyond these are counted together.
const MOST_MESSAGES_OF_A_TOPIC: usize = 5;
const LONGEST_MESSAGE: usize = 400;

/// For the whole process, as the log is.
static RECENT: Mutex<Recent> = Mutex::new(Recent(BTreeMap::new()));

/// The messages that were written lately, by topic.
struct Recent(BTreeMap<String, BTreeMap<String, Repeats>>);

struct Repeats {
    count: u64,
    since: SystemTime,
}

pub(crate) fn log(kind: ErrorKind, request: Option<&str>, deployment: Option<&str>, message: &str) {
    warn(&format!("refused: {kind}"), message, request, deployment);
}

/// Logs `TOPIC (MESSAGE)` unless it is a repeat. The topic must hold nothing that a caller chose.
pub fn warn(topic: &str, message: &str, request: Option<&str>, deployment: Option<&str>) {
    let message = message[..message.floor_char_boundary(LONGEST_MESSAGE)].replace(char::is_control, " ");
    if RECENT.lock().note(topic, &message, wall_clock()) {
        tracing::warn!(request, deployment, "{topic} ({message})");
    }
}

/// Logs the counts that are due, which would otherwise wait for the next refusal.
pub fn count_repeats() {
    RECENT.lock().count_repeats(wall_clock());
}

/// Logs every count, before the process exits.
pub fn flush() {
    RECENT.lock().count_repeats(wall_clock() + QUIET_FOR);
}

impl Recent {
    /// Whether the message is to be written, and not only counted.
    fn note(&mut self, topic: &str, message: &str, now: SystemTime) -> bool {
        self.count_repeats(now);
        let messages = self.0.entry(topic.to_owned()).or_default();
        let is_known = messages.contains_key(message);
        let is_written = !is_known && messages.len() < MOST_MESSAGES_OF_A_TOPIC;
        let counted_as = if is_known || is_written { message } else { "other causes" };
        let repeats = messages.entry(counted_as.to_owned()).or_insert(Repeats { count: 0, since: now });
        repeats.count += u64::from(!is_written);
        is_written
    }

    /// Also forgets the messages that had no repeats.
    fn count_repeats(&mut self, now: SystemTime) {
        for (topic, messages) in &mut self.0 {
            messages.retain(|message, Repeats { count, since }| {
                if now.duration_since(*since).is_ok_and(|age| age < QUIET_FOR) {
                    return true;
                }
                *since = now;
                let repeats = std::mem::take(count);
                if repeats > 0 {
                    tracing::warn!(repeats, "{topic} ({message})");
                }
                repeats > 0
            });
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_gets_a_few_lines_and_a_count_and_hides_no_other_topic() {
        let (mut recent, start) = (Recent(BTreeMap::new()), SystemTime::UNIX_EPOCH);
        assert_eq!((0..1000).filter(|_| recent.note("key", "same", start)).count(), 1);
        assert_eq!((0..1000).filter(|n| recent.note("model", &n.to_string(), start)).count(), 5);
        assert_eq!(recent.0["key"]["same"].count, 999);
        assert_eq!(recent.0["model"]["other causes"].count, 995);
        assert!(recent.note("model", "new", start + QUIET_FOR));
    }
}
