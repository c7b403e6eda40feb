//! All that is told of one request after it has ended. It holds no key and no prompt.

use std::fmt;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use http::{HeaderMap, HeaderName, HeaderValue};
use tokio::time::Instant;

use evenkeel_core::pipeline::{AttemptRecord, RequestId};

/// Callers and providers choose some of the text, so it is cut at this many bytes.
const LONGEST_TEXT: usize = 200;
const X_REQUEST_ID: HeaderName = HeaderName::from_static("x-request-id");

#[derive(Clone, Debug)]
pub struct RequestReport {
    pub id: RequestId,
    /// The caller's own `x-request-id`.
    pub caller_id: Option<Box<str>>,
    /// As in [`CallOptions::client`](crate::CallOptions::client).
    pub sender: u64,
    pub client: Option<Arc<str>>,
    pub route: Option<Arc<str>>,
    pub model: Option<Box<str>>,
    pub arrived: Instant,
    /// The date and time of its arrival.
    pub date: SystemTime,
    pub elapsed: Duration,
    pub queued: Duration,
    /// The deployment in whose queue its caller gave up.
    pub queued_for: Option<Arc<str>>,
    /// `None` if the caller hung up before it had one.
    pub status: Option<u16>,
    pub error: Option<&'static str>,
    pub was_rescued: bool,
    pub input_tokens: u64,
    pub output_tokens: u64,
    /// In US dollars, waste included, if the price is known.
    pub cost: Option<f64>,
    pub attempts: Vec<AttemptRecord>,
}

impl RequestReport {
    /// The report of a request that has only just arrived.
    pub fn new(id: RequestId, headers: &HeaderMap, arrived: Instant) -> Self {
        Self {
            id,
            caller_id: headers.get(X_REQUEST_ID).map(header_text),
            sender: 0,
            client: None,
            route: None,
            model: None,
            arrived,
            date: evenkeel_core::time::wall_clock(),
            elapsed: Duration::ZERO,
            queued: Duration::ZERO,
            queued_for: None,
            status: None,
            error: None,
            was_rescued: false,
            input_tokens: 0,
            output_tokens: 0,
            cost: None,
            attempts: Vec::new(),
        }
    }
}

pub(crate) fn shortened(text: &str) -> Box<str> {
    text[..text.floor_char_boundary(LONGEST_TEXT)].into()
}

fn header_text(value: &HeaderValue) -> Box<str> {
    shortened(&String::from_utf8_lossy(value.as_bytes()))
}

/// The id by which a provider's support can find a call.
pub(crate) fn provider_request_id(headers: &HeaderMap) -> Option<Box<str>> {
    let is_id = |name: &str| matches!(name, "x-request-id" | "request-id" | "x-amzn-requestid");
    headers.iter().find(|(name, _)| is_id(name.as_str())).map(|(_, value)| header_text(value))
}

/// Is given the report of each request that has an id.
#[derive(Clone)]
pub(crate) struct Reporter(pub(crate) Arc<dyn Fn(Box<RequestReport>) + Send + Sync>);

impl fmt::Debug for Reporter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Reporter")
    }
}
