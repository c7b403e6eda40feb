//! Decides what a failed reply means, without being told which provider sent it.
//!
//! `envelope` reads the error out of the body, `wait` finds how long to stay away, and the first row of the
//! table in `rules` that fits names the kind. The rows draw on `codes`, `words` and `topics`.

mod codes;
mod envelope;
mod matcher;
mod rate_limit_headers;
mod rules;
#[cfg(test)]
mod tests;
mod topics;
mod wait;
mod words;

use std::time::{Duration, SystemTime};

use bytes::Bytes;
use http::{HeaderMap, StatusCode};

use crate::{Error, ErrorKind};
pub use envelope::Complaint;
use envelope::Envelope;
use matcher::Evidence;
pub(crate) use rate_limit_headers::quota_readings;
pub use wait::parse_duration;

const MAX_MESSAGE_CHARS: usize = 500;

/// What a failed reply means.
pub(crate) struct Classification {
    pub kind: ErrorKind,
    /// The least time to wait, if the provider named one.
    pub wait: Option<Duration>,
    /// The name of the row that matched.
    pub rule: &'static str,
    /// The provider's own message, or the status if it sent none.
    pub message: String,
}

/// Classifies a reply that is not a 2xx, or a 2xx body or stream event that holds no answer.
pub(crate) fn classify(
    status: StatusCode,
    headers: &HeaderMap,
    body: &[u8],
    now: SystemTime,
) -> Classification {
    let envelope = Envelope::read(status, headers, body);
    let wait = wait::find(headers, &envelope, now);
    let (rule, kind) = rules::first_match(&Evidence::new(status, headers, &envelope, wait));
    let message = match (&envelope.messages[..], envelope.codes.first()) {
        ([], _) if kind == ErrorKind::InvalidResponse => {
            format!("HTTP {} without an answer", status.as_u16())
        }
        ([], Some(code)) => format!("HTTP {} ({code})", status.as_u16()),
        ([], None) => format!("HTTP {}", status.as_u16()),
        // A gateway's own message ("Provider returned error") says little without the one inside it.
        (messages, _) => messages.join("; ").chars().take(MAX_MESSAGE_CHARS).collect(),
    };
    Classification { kind, wait, rule, message }
}

/// The error for a failed reply, which it keeps so that it can be passed on, less any secret of ours.
pub fn failure(status: StatusCode, headers: HeaderMap, body: Bytes, now: SystemTime) -> Error {
    let (headers, body) = crate::secrets::blank_reply(headers, body);
    let Classification { kind, wait, message, .. } = classify(status, &headers, &body, now);
    let forbids_retry = headers.get("x-should-retry").is_some_and(|value| value == "false");
    let error = Error::new(kind, message).with_status(status.as_u16()).with_reply(headers, body);
    let error = if forbids_retry { error.forbidding_retry() } else { error };
    match wait {
        Some(wait) => error.with_retry_after(wait),
        None => error,
    }
}

/// The name of the row that gave `error` its kind. A failure that holds no reply was found by the stream guard.
pub fn rule(error: &Error) -> &'static str {
    let status = error.status().and_then(|status| StatusCode::from_u16(status).ok());
    error.reply().zip(status).map_or("stream-guard", |(reply, status)| {
        classify(status, &reply.headers, &reply.body, crate::time::wall_clock()).rule
    })
}

/// What the reply in `error` finds wrong with the request: first what names its field, and then its other messages.
pub fn complaints(error: &Error) -> Vec<Complaint> {
    let envelope =
        Envelope::read(StatusCode::BAD_REQUEST, &HeaderMap::new(), error.body().unwrap_or_default());
    let (mut all, code) = (envelope.complaints, envelope.codes.join(" "));
    for words in envelope.messages {
        if all.iter().all(|known| known.words.trim() != words) {
            all.push(Complaint { field: String::new(), words, code: code.clone() });
        }
    }
    all
}

impl Error {
    /// Reads a failed reply from any provider: its kind, its message and the wait it asks for.
    ///
    /// With a 2xx status, the body is read as an error inside a success, and is
    /// [`InvalidResponse`](ErrorKind::InvalidResponse) if it holds none.
    ///
    /// ```
    /// # use evenkeel_core as evenkeel;
    /// use evenkeel::{Error, ErrorKind};
    /// use http::{HeaderMap, StatusCode};
    /// use std::time::Duration;
    ///
    /// let read = |body| Error::from_response(StatusCode::TOO_MANY_REQUESTS, &HeaderMap::new(), body);
    ///
    /// let error = read(r#"{"error":{"message":"Rate limit reached. Please try again in 644ms."}}"#);
    /// assert_eq!(error.kind(), ErrorKind::RateLimited);
    /// assert_eq!(error.retry_after(), Some(Duration::from_millis(644)));
    ///
    /// // The same status, but waiting will not help.
    /// let error = read(r#"{"error":{"code":"insufficient_quota"}}"#);
    /// assert_eq!(error.kind(), ErrorKind::QuotaExhausted);
    /// ```
    pub fn from_response(status: StatusCode, headers: &HeaderMap, body: impl AsRef<[u8]>) -> Self {
        let now = crate::time::wall_clock();
        failure(status, headers.clone(), Bytes::copy_from_slice(body.as_ref()), now)
    }
}
