//! The calendar periods of a spend limit.

use std::ops::Range;
use std::time::{SystemTime, UNIX_EPOCH};

use jiff::Timestamp;
use jiff::tz::Offset;

pub const DAY: u64 = 86_400;

/// The calendar period, in UTC, after which a [`SpendLimit`](super::SpendLimit) starts again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Period {
    /// From the start of each hour.
    Hour,
    /// From midnight.
    Day,
    /// From Monday.
    Week,
    /// From the first of the month.
    Month,
}

impl Period {
    /// As stores name it.
    #[doc(hidden)]
    pub fn name(self) -> &'static str {
        match self {
            Self::Hour => "hour",
            Self::Day => "day",
            Self::Week => "week",
            Self::Month => "month",
        }
    }

    /// The period that holds `now`, both in Unix seconds.
    #[doc(hidden)]
    pub fn around(self, now: u64) -> Range<u64> {
        let (past, length) = match self {
            Self::Hour => (now % 3600, 3600),
            Self::Day => (now % DAY, DAY),
            // 1 January 1970 was a Thursday.
            Self::Week => ((now + 3 * DAY) % (7 * DAY), 7 * DAY),
            Self::Month => {
                let date =
                    Offset::UTC.to_datetime(Timestamp::from_second(now as i64).unwrap_or_default()).date();
                (now % DAY + (date.day() as u64 - 1) * DAY, date.days_in_month() as u64 * DAY)
            }
        };
        now.saturating_sub(past)..now + (length - past)
    }
}

pub fn unix_seconds(time: SystemTime) -> u64 {
    time.duration_since(UNIX_EPOCH).map_or(0, |since| since.as_secs())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn periods_follow_the_utc_calendar() {
        let unix = |text: &str| text.parse::<Timestamp>().unwrap().as_second() as u64;
        let now = unix("2028-02-10T13:45:10Z");
        for (period, start, end) in [
            (Period::Hour, "2028-02-10T13:00Z", "2028-02-10T14:00Z"),
            (Period::Day, "2028-02-10T00:00Z", "2028-02-11T00:00Z"),
            (Period::Week, "2028-02-07T00:00Z", "2028-02-14T00:00Z"),
            (Period::Month, "2028-02-01T00:00Z", "2028-03-01T00:00Z"),
        ] {
            assert_eq!(period.around(now), unix(start)..unix(end), "{period:?}");
        }
    }
}
