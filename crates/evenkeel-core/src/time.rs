//! Time arithmetic that cannot overflow, and a short format for durations.

use std::fmt;
use std::time::Duration;

use tokio::time::Instant;

/// Stands in for "never": far beyond any process, and far from overflowing an `Instant`.
const FOREVER: Duration = Duration::from_secs(30 * 365 * 86_400);

/// `start + duration`, for any duration.
#[inline]
pub fn after(start: Instant, duration: Duration) -> Instant {
    start + duration.min(FOREVER)
}

/// A count of seconds as a duration. Anything below zero is zero.
pub fn seconds(count: f64) -> Duration {
    Duration::try_from_secs_f64(count.max(0.0)).map_or(FOREVER, |duration| duration.min(FOREVER))
}

/// Shows a duration to about three digits: `850ms`, `1.25s`, `4m30s`.
pub struct Short(pub Duration);

impl fmt::Display for Short {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0.as_secs() {
            0 => write!(f, "{}ms", self.0.as_millis()),
            1..120 => write!(f, "{}s", (self.0.as_secs_f64() * 100.0).round() / 100.0),
            whole @ 120..7200 => write!(f, "{}m{}s", whole / 60, whole % 60),
            whole => write!(f, "{}h{}m", whole / 3600, whole % 3600 / 60),
        }
    }
}

/// The date and time. Only dates in headers, prices and spend periods depend on it.
#[expect(clippy::disallowed_methods, reason = "the one place that reads the wall clock")]
pub fn wall_clock() -> std::time::SystemTime {
    std::time::SystemTime::now()
}
