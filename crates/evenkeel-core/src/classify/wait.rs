//! Finds how long a provider asks its caller to wait.

use std::sync::LazyLock;
use std::time::{Duration, SystemTime};

use http::HeaderMap;
use regex::bytes::Regex;

use super::envelope::Envelope;
use super::matcher::regex;

/// No limit lasts longer than a month, so a longer wait is a mistake, such as a timestamp sent as seconds.
pub(super) const MAX_WAIT: Duration = Duration::from_secs(35 * 24 * 60 * 60);

/// "Try again in 7m12s", "retry after 1 minute and 30 seconds", "resets in ~5s", "请 20 秒后重试".
static IN_PROSE: LazyLock<Regex> = LazyLock::new(|| {
    let lead = "again|retry|retrying|resets?|wait|wait for|available|back";
    let filler = r"[ :~-]|in|after|about|approximately|at least";
    let unit = "milliseconds?|seconds?|minutes?|hours?|days?|secs?|mins?|hrs?|ms|s|m|h|d";
    let part = format!(r"\d+(?:\.\d+)? ?(?:{unit})");
    regex(&format!(
        r"(?i)\b(?:{lead})(?:{filler})*?[ ~]({part}(?:(?:,? |,? and )?{part})*)\b|(\d+ ?(?:秒|分钟|小时))钟?之?后"
    ))
});

/// Headers come first, the finer before the coarser. In the body the longest wait wins, because Google cuts
/// `retryDelay` down to whole seconds and gives the exact figure in prose.
pub(super) fn find(headers: &HeaderMap, envelope: &Envelope, now: SystemTime) -> Option<Duration> {
    let header = |name| headers.get(name)?.to_str().ok();
    // A date is measured on the clock that wrote it.
    let now = header("date").and_then(http_date).unwrap_or(now);
    let believable = |wait: &Duration| !wait.is_zero() && *wait <= MAX_WAIT;

    let in_headers = [
        header("retry-after-ms").and_then(milliseconds),
        header("x-ms-retry-after-ms").and_then(milliseconds),
        header("retry-after").and_then(|value| retry_after(value, now)),
    ];
    in_headers.into_iter().flatten().find(believable).or_else(|| {
        let in_fields = envelope.hints.iter().filter_map(|(name, value)| match *name {
            "retryafterms" => milliseconds(value),
            "xratelimitreset" => since_epoch(value)?.duration_since(now).ok(),
            _ => retry_after(value, now),
        });
        let in_prose = envelope.messages.iter().filter_map(|message| prose(message));
        in_fields.chain(in_prose).filter(believable).max()
    })
}

/// Reads `6m0s`, `12ms`, `2m59.56s` or bare seconds such as `7.5`.
pub fn parse_duration(text: &str) -> Option<Duration> {
    let text = text.trim();
    if let Ok(seconds) = text.parse() {
        return Duration::try_from_secs_f64(seconds).ok();
    }
    let mut rest = text;
    let mut seconds = None;
    while !rest.is_empty() {
        let (number, tail) = rest.split_at(rest.find(|c: char| !c.is_ascii_digit() && c != '.')?);
        let (unit, tail) = tail.split_at(tail.find(|c: char| c.is_ascii_digit()).unwrap_or(tail.len()));
        *seconds.get_or_insert(0.0) += number.parse::<f64>().ok()? * seconds_in(unit)?;
        rest = tail;
    }
    Duration::try_from_secs_f64(seconds?).ok()
}

fn seconds_in(unit: &str) -> Option<f64> {
    Some(match unit.trim_end_matches(" and ").trim_matches([' ', ',']) {
        "ns" => 1e-9,
        "us" | "µs" => 1e-6,
        "ms" | "millisecond" | "milliseconds" => 1e-3,
        "s" | "sec" | "secs" | "second" | "seconds" | "秒" => 1.0,
        "m" | "min" | "mins" | "minute" | "minutes" | "分钟" => 60.0,
        "h" | "hr" | "hrs" | "hour" | "hours" | "小时" => 3600.0,
        "d" | "day" | "days" => 86400.0,
        _ => return None,
    })
}

fn prose(message: &str) -> Option<Duration> {
    let found = IN_PROSE.captures(message.as_bytes())?.iter().skip(1).flatten().next()?;
    parse_duration(&message.get(found.range())?.to_lowercase())
}

fn retry_after(value: &str, now: SystemTime) -> Option<Duration> {
    parse_duration(value).or_else(|| http_date(value)?.duration_since(now).ok())
}

fn milliseconds(value: &str) -> Option<Duration> {
    Duration::try_from_secs_f64(value.trim().parse::<f64>().ok()? / 1000.0).ok()
}

/// OpenRouter gives the moment of the reset, in milliseconds.
fn since_epoch(value: &str) -> Option<SystemTime> {
    SystemTime::UNIX_EPOCH.checked_add(Duration::from_millis(value.parse().ok()?))
}

fn http_date(value: &str) -> Option<SystemTime> {
    httpdate::parse_http_date(value).ok()
}
