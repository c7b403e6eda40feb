//! A caller with an official SDK: what it makes of a reply, and when it tries again.
//!
//! The rules are those of OpenAI's and Anthropic's Python SDKs. An answer counts only if the caller can read it
//! whole, whatever the router says of it.

use std::time::Duration;

use evenkeel::router::Body;
use evenkeel::{Error, ErrorKind};
use evenkeel_config::Api;
use fastrand::Rng;
use http::{HeaderMap, Response, StatusCode};
use http_body_util::BodyExt;
use serde::de::IgnoredAny;
use tokio::time::{Instant, timeout_at};

use super::score::GAVE_UP;
use crate::scenario::Sdk;

pub const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const FIRST_BACKOFF: Duration = Duration::from_millis(500);
const LONGEST_BACKOFF: Duration = Duration::from_secs(8);
/// OpenAI's SDK gives up rather than wait longer. Anthropic's does not.
const OPENAI_LONGEST_NAMED_WAIT: Duration = Duration::from_secs(120);

/// What came of one request. Times are from the start of the run.
#[derive(Clone, Copy, Default)]
pub struct Ended {
    /// A turn is not sent if its session has failed.
    pub was_sent: bool,
    pub sent_at: Duration,
    pub took: Duration,
    /// When a stream's first token was read.
    pub began_at: Option<Duration>,
    pub error: Option<&'static str>,
}

/// One try of one request.
pub struct Try {
    pub api: Api,
    pub stream: bool,
    pub read_timeout: Option<Duration>,
    pub gives_up_at: Instant,
}

/// How a try ended.
#[derive(Default)]
pub struct Reply {
    pub error: Option<&'static str>,
    /// When a stream's first token was read.
    pub began_at: Option<Instant>,
    /// The SDKs go by the status alone: they retry a spent quota's 429, and nothing inside a 200.
    is_retried: bool,
    named_wait: Option<Duration>,
}

/// What a caller has found in a 200 so far.
#[derive(Default)]
struct Found {
    text: bool,
    end: bool,
    error: bool,
}

impl Try {
    pub async fn read(&self, sending: impl Future<Output = Result<Response<Body>, Error>>) -> Reply {
        let failed = |error, is_retried| Reply { error: Some(error), is_retried, ..Reply::default() };
        let (head, mut body) = match self.in_time(sending).await {
            Ok(response) => response.into_parts(),
            Err(error) => return failed(error, true),
        };
        let is_stream = self.stream && head.status.is_success();
        let (mut whole, mut found, mut began_at) = (Vec::new(), Found::default(), None);
        loop {
            match self.in_time(async { body.frame().await.transpose() }).await {
                Ok(None) => break,
                Ok(Some(frame)) if is_stream => {
                    found.add(self.api, &frame.into_data().unwrap_or_default());
                    began_at = began_at.or_else(|| found.text.then(Instant::now));
                }
                Ok(Some(frame)) => whole.extend_from_slice(&frame.into_data().unwrap_or_default()),
                // A stream is in the application's hands by now.
                Err(error) => return Reply { began_at, ..failed(error, !is_stream) },
            }
        }
        if !head.status.is_success() {
            let kind = Error::from_response(head.status, &head.headers, whole).kind();
            let refused = failed(kind.as_str(), is_retried(head.status, &head.headers));
            return Reply { named_wait: named_wait(&head.headers), ..refused };
        }
        if !is_stream {
            found.add(self.api, &whole);
            found.end = serde_json::from_slice::<IgnoredAny>(&whole).is_ok();
        }
        let error = match found {
            Found { error: true, .. } => Some(ErrorKind::ServerError),
            Found { text: true, end: true, .. } => None,
            _ => Some(ErrorKind::InvalidResponse),
        };
        Reply { error: error.map(ErrorKind::as_str), began_at, ..Reply::default() }
    }

    /// One read, within the SDK's timeout and the caller's patience.
    async fn in_time<T>(&self, read: impl Future<Output = Result<T, Error>>) -> Result<T, &'static str> {
        let times_out_at =
            self.read_timeout.map(|limit| Instant::now() + limit).filter(|&at| at < self.gives_up_at);
        match timeout_at(times_out_at.unwrap_or(self.gives_up_at), read).await {
            Ok(result) => result.map_err(|error| error.kind().as_str()),
            Err(_) if times_out_at.is_some() => Err(ErrorKind::Timeout.as_str()),
            Err(_) => Err(GAVE_UP),
        }
    }
}

impl Found {
    /// `bytes` are whole events, or a whole body.
    fn add(&mut self, api: Api, bytes: &[u8]) {
        let text = str::from_utf8(bytes).unwrap_or_default();
        // Every simulated answer opens with this word.
        self.text =
            self.text || text.contains(if api == Api::Embeddings { "\"embedding\":[" } else { "\"This" });
        self.error = self.error || text.contains("\"error\":{") || text.contains("event: error");
        self.end = self.end
            || match api {
                Api::Responses => text.contains("response.completed") || text.contains("response.incomplete"),
                Api::Messages => text.contains("message_stop"),
                Api::Gemini => text.contains("finishReason"),
                _ => text.contains("\"finish_reason\":\""),
            };
    }
}

fn is_retried(status: StatusCode, headers: &HeaderMap) -> bool {
    match headers.get("x-should-retry").map(|value| value.as_bytes()) {
        Some(b"true") => true,
        Some(b"false") => false,
        _ => matches!(status.as_u16(), 408 | 409 | 429 | 500..),
    }
}

fn named_wait(headers: &HeaderMap) -> Option<Duration> {
    let number = |name| headers.get(name)?.to_str().ok()?.parse::<f64>().ok();
    let seconds = number("retry-after-ms").map(|millis| millis / 1000.0).or_else(|| number("retry-after"))?;
    Some(Duration::from_millis((seconds * 1000.0).round() as u64)).filter(|wait| !wait.is_zero())
}

impl Reply {
    /// `None` if the SDK does not try again. `luck` seeds the jitter.
    pub fn wait_before_retry(&self, sdk: Sdk, api: Api, retried: u8, luck: u64) -> Option<Duration> {
        if !self.is_retried || retried >= sdk.retries || self.error == Some(GAVE_UP) {
            return None;
        }
        match self.named_wait.filter(|&wait| sdk.longest_wait.is_none_or(|longest| wait <= longest.0)) {
            Some(wait) if api == Api::Messages || sdk.longest_wait.is_some() => Some(wait),
            Some(wait) => (wait <= OPENAI_LONGEST_NAMED_WAIT).then_some(wait),
            None => {
                let backoff = (FIRST_BACKOFF * (1 << retried.min(8))).min(LONGEST_BACKOFF);
                Some(backoff.mul_f64(1.0 - Rng::with_seed(luck).f64() / 4.0))
            }
        }
    }
}
