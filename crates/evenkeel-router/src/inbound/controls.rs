//! What a request's headers ask of evenkeel itself.

use std::time::Duration;

use evenkeel_core::classify::parse_duration;
use evenkeel_core::time::seconds;
use evenkeel_core::{Error, Priority};
use http::{HeaderMap, HeaderValue};

use super::request::invalid;
use crate::Commit;

#[derive(Default)]
pub(super) struct Controls {
    /// The shortest limits that the caller states, on the whole call and on each read.
    pub(super) whole: Option<Duration>,
    pub(super) each: Option<Duration>,
    pub(super) sdk_retries: Option<u32>,
    pub(super) priority: Priority,
    pub(super) commit: Option<Commit>,
}

impl Controls {
    pub(super) fn read(headers: &HeaderMap, streams: bool) -> Result<Self, Error> {
        let shorter = |old: Option<Duration>, new: Option<Duration>| old.into_iter().chain(new).min();
        let mut own = Self::default();
        for (name, value) in headers {
            match name.as_str() {
                "x-evenkeel-commit" => own.commit = Some(commit(value)?),
                "x-evenkeel-priority" => own.priority = own.priority.max(priority(value)?),
                "x-evenkeel-timeout" => own.whole = shorter(own.whole, Some(own_timeout(value)?)),
                "x-server-timeout" if !streams => own.whole = shorter(own.whole, sdk_timeout(value)),
                "x-stainless-timeout" | "x-stainless-read-timeout" => {
                    own.each = shorter(own.each, sdk_timeout(value))
                }
                "x-stainless-retry-count" => {
                    own.sdk_retries = value.to_str().ok().and_then(|count| count.parse().ok())
                }
                _ => {}
            }
        }
        Ok(own)
    }
}

fn commit(value: &HeaderValue) -> Result<Commit, Error> {
    match &*value.as_bytes().to_ascii_lowercase() {
        b"end" => Ok(Commit::End),
        b"first_token" => Ok(Commit::FirstToken),
        _ => Err(invalid("`x-evenkeel-commit` must be `end` or `first_token`")),
    }
}

fn priority(value: &HeaderValue) -> Result<Priority, Error> {
    match &*value.as_bytes().to_ascii_lowercase() {
        b"low" => Ok(Priority::Low),
        b"normal" => Ok(Priority::Normal),
        _ => Err(invalid("`x-evenkeel-priority` must be `low` or `normal`")),
    }
}

fn own_timeout(value: &HeaderValue) -> Result<Duration, Error> {
    let text = value.to_str().ok().filter(|text| text.ends_with(char::is_alphabetic));
    let limit = text.and_then(parse_duration).filter(|limit| !limit.is_zero());
    limit.ok_or_else(|| invalid("`x-evenkeel-timeout` must be a duration with a unit, such as 800ms or 30s"))
}

/// A little sooner than it says, so that the SDK hears the cause instead of timing out and trying again.
fn sdk_timeout(value: &HeaderValue) -> Option<Duration> {
    let limit = seconds(value.to_str().ok()?.parse().ok().filter(|&limit: &f64| limit > 0.0)?);
    Some(limit - (limit / 20).min(Duration::from_millis(100)))
}
