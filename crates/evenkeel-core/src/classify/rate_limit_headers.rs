//! Rate-limit headers, in every spelling that is in use.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use http::HeaderMap;

use super::parse_duration;
use crate::policy::quota::{Reading, Unit};
use crate::time::seconds;

const UNITS: [Unit; 4] = [Unit::Requests, Unit::Tokens, Unit::InputTokens, Unit::OutputTokens];
const MINUTE: Duration = Duration::from_secs(60);
const LONGEST_RESET: Duration = Duration::from_secs(35 * 86_400);

#[derive(Clone, Copy, Default)]
struct Stated<'a> {
    limit: Option<f64>,
    remaining: Option<f64>,
    reset: Option<&'a str>,
    period: Option<Duration>,
}

/// What `headers` say about each limit. Junk, and Azure's `-1` for "unknown", say nothing.
pub(crate) fn quota_readings(headers: &HeaderMap, now: impl Fn() -> SystemTime) -> [Option<Reading>; 4] {
    let prefixes = ["x-ratelimit-", "anthropic-ratelimit-", "x-rate-limit-", "ratelimit-"];
    let mut limits = headers.iter().filter_map(|(name, value)| {
        Some((name, prefixes.iter().find_map(|prefix| name.as_str().strip_prefix(prefix))?, value))
    });
    let Some(first) = limits.next() else { return [None; 4] };
    let mut stated = [[Stated::default(); 3]; 4];
    for (name, words, value) in std::iter::once(first).chain(limits) {
        let (Some((field, unit, period)), Ok(value)) = (read_name(words), value.to_str()) else { continue };
        // By unit, and then: the account's limit, one for a period above a minute, and the project's.
        let is_long = period.is_some_and(|period| period > MINUTE);
        let stated =
            &mut stated[unit as usize][if words.contains("project") { 2 } else { usize::from(is_long) }];
        // The day's and the hour's figures must not be mixed.
        if period.is_some() && stated.period.is_some_and(|known| Some(known) != period) {
            continue;
        }
        stated.period = stated.period.or(period);
        match field {
            "limit" => stated.limit = count(value).filter(|&limit| limit >= 1.0),
            "remaining" => stated.remaining = count(value).map(|left| least_left(name.as_str(), unit, left)),
            "reset" => stated.reset = Some(value),
            _ => {
                stated.period =
                    count(value).map(seconds).filter(|period| (1..=86_400).contains(&period.as_secs()))
            }
        }
    }
    UNITS.map(|unit| {
        let [short, long, project] = stated[unit as usize].map(|one| one.remaining.map(|left| (left, one)));
        // A long period counts only if there is no other. Of the account and the project, the tighter one binds.
        let (_, stated) = short.or(long).into_iter().chain(project).min_by(|a, b| a.0.total_cmp(&b.0))?;
        let reset = stated.reset.and_then(|reset| time_until(reset, || sent_at(headers, now())));
        // Nothing left of an unknown limit, for an unknown time, is no pace to follow.
        let remaining = stated
            .remaining
            .filter(|&remaining| remaining > 0.0 || stated.limit.is_some() || reset.is_some())?;
        Some(Reading { unit, limit: stated.limit, remaining, reset, period: stated.period })
    })
}

/// Reads `remaining-tokens-minute` or `input-tokens-reset`. Any other word makes it some other header.
fn read_name(words: &str) -> Option<(&str, Unit, Option<Duration>)> {
    let (mut field, mut unit, mut period) = (None, Unit::Requests, None);
    for word in words.split('-') {
        match word {
            "limit" | "remaining" | "reset" | "renewalperiod" => field = Some(word),
            "requests" | "req" | "project" => {}
            "tokens" if unit == Unit::Requests => unit = Unit::Tokens,
            "tokens" => {}
            "input" | "prompt" => unit = Unit::InputTokens,
            "output" | "generated" => unit = Unit::OutputTokens,
            "second" => period = Some(Duration::from_secs(1)),
            "minute" => period = Some(MINUTE),
            "hour" => period = Some(60 * MINUTE),
            "day" => period = Some(24 * 60 * MINUTE),
            _ => return None,
        }
    }
    Some((field?, unit, period))
}

/// Anthropic rounds the tokens left to the nearest thousand.
fn least_left(name: &str, unit: Unit, stated: f64) -> f64 {
    let is_rounded = name.starts_with("anthropic-") && unit != Unit::Requests && stated % 1000.0 == 0.0;
    if is_rounded { (stated - 500.0).max(0.0) } else { stated }
}

fn count(value: &str) -> Option<f64> {
    value.trim().parse().ok().filter(|count| (0.0..1e15).contains(count))
}

/// Reads `6m0s`, seconds, a Unix time in seconds or milliseconds, or an RFC 3339 time.
fn time_until(reset: &str, now: impl Fn() -> SystemTime) -> Option<Duration> {
    let until = |time: SystemTime| time.duration_since(now()).unwrap_or_default();
    let wait = match count(reset) {
        Some(millis) if millis > 1e12 => until(UNIX_EPOCH + Duration::from_millis(millis as u64)),
        Some(unix) if unix > 1e9 => until(UNIX_EPOCH + Duration::from_secs_f64(unix)),
        Some(count) => seconds(count),
        None => {
            parse_duration(reset).or_else(|| Some(until(reset.parse::<jiff::Timestamp>().ok()?.into())))?
        }
    };
    (wait <= LONGEST_RESET).then_some(wait)
}

/// The provider's own clock if ours is off, since its reset times are by that.
fn sent_at(headers: &HeaderMap, now: SystemTime) -> SystemTime {
    let date =
        headers.get(http::header::DATE).and_then(|date| httpdate::parse_http_date(date.to_str().ok()?).ok());
    date.filter(|&date| !now.duration_since(date).is_ok_and(|gap| gap.as_secs() < 2)).unwrap_or(now)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// 2026-01-01T00:00:00Z.
    const NOW: u64 = 1_767_225_600;

    fn read(headers: &[(&'static str, &str)]) -> Vec<(Unit, Option<f64>, f64, Option<f64>)> {
        let headers =
            headers.iter().map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap())).collect();
        let readings = quota_readings(&headers, || UNIX_EPOCH + Duration::from_secs(NOW));
        let plain =
            |one: Reading| (one.unit, one.limit, one.remaining, one.reset.map(|reset| reset.as_secs_f64()));
        readings.into_iter().flatten().map(plain).collect()
    }

    #[test]
    fn each_providers_spelling_is_read() {
        let openai = [
            ("x-ratelimit-limit-tokens", "60"),
            ("x-ratelimit-remaining-tokens", "5"),
            ("x-ratelimit-reset-tokens", "1m0.5s"),
        ];
        assert_eq!(read(&openai), [(Unit::Tokens, Some(60.0), 5.0, Some(60.5))]);
        let anthropic = [
            ("anthropic-ratelimit-input-tokens-remaining", "9000"),
            ("anthropic-ratelimit-input-tokens-reset", "2026-01-01T00:00:07Z"),
        ];
        assert_eq!(read(&anthropic), [(Unit::InputTokens, None, 8500.0, Some(7.0))]);
        let mistral = [
            ("x-ratelimit-limit-req-minute", "30"),
            ("x-ratelimit-remaining-req-minute", "2"),
            ("x-ratelimit-tokens-query-cost", "9"),
        ];
        assert_eq!(read(&mistral), [(Unit::Requests, Some(30.0), 2.0, None)]);
        let unix = [("x-ratelimit-remaining", "3"), ("x-ratelimit-reset", "1767225604000")];
        assert_eq!(read(&unix), [(Unit::Requests, None, 3.0, Some(4.0))]);
    }

    #[test]
    fn the_tighter_of_the_account_and_the_project_binds() {
        for (project_left, expected) in [("30", (Some(600.0), 30.0)), ("550", (Some(9000.0), 500.0))] {
            let headers = [
                ("x-ratelimit-limit-tokens", "9000"),
                ("x-ratelimit-remaining-tokens", "500"),
                ("x-ratelimit-limit-project-tokens", "600"),
                ("x-ratelimit-remaining-project-tokens", project_left),
            ];
            assert_eq!(read(&headers), [(Unit::Tokens, expected.0, expected.1, None)]);
        }
    }

    #[test]
    fn a_reset_time_is_read_by_the_providers_clock() {
        let headers = [
            ("date", "Thu, 01 Jan 2026 00:10:00 GMT"),
            ("anthropic-ratelimit-requests-remaining", "1"),
            ("anthropic-ratelimit-requests-reset", "2026-01-01T00:10:03Z"),
        ];
        assert_eq!(read(&headers), [(Unit::Requests, None, 1.0, Some(3.0))]);
    }

    #[test]
    fn junk_says_nothing() {
        for junk in ["-1", "NaN", "inf", "1e300", "", "soon"] {
            assert_eq!(
                read(&[("x-ratelimit-limit-tokens", junk), ("x-ratelimit-remaining-tokens", junk)]),
                []
            );
            let reset = [("x-ratelimit-remaining-tokens", "1"), ("x-ratelimit-reset-tokens", junk)];
            assert_eq!(read(&reset), [(Unit::Tokens, None, 1.0, None)]);
        }
    }
}
