//! Whether a provider's 2xx is a document, a stream of events, or something that cannot be checked.

use std::future::poll_fn;
use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::Bytes;
use http::header::{CONTENT_ENCODING, CONTENT_TYPE};
use http::{HeaderMap, HeaderValue, Method};
use http_body::Frame;

use super::outbound::Outbound;
use crate::Error;
use crate::provider::endpoint::Purpose;
use crate::router::body::{ChunkBuffer, too_large};
use crate::router::{Body, ParsedRequest};

const MOST_LEADING_BLANKS: usize = 1 << 20;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Shape {
    Document,
    Events,
    Other,
    /// The label is not what was asked for, so the content must tell.
    InDoubt,
}

pub(crate) fn shape(parsed: &ParsedRequest, outbound: &Outbound, headers: &HeaderMap) -> Shape {
    let kind = headers.get(CONTENT_TYPE).and_then(|kind| kind.to_str().ok()).unwrap_or_default();
    let is = |name: &str| kind.get(..name.len()).is_some_and(|start| start.eq_ignore_ascii_case(name));
    // None was asked for. Unpacking it would invite a bomb, so it passes unread.
    let is_compressed = headers
        .get(CONTENT_ENCODING)
        .is_some_and(|coding| !coding.is_empty() && !coding.as_bytes().eq_ignore_ascii_case(b"identity"));
    let endpoint = &outbound.endpoint;
    let (has_grammar, is_media) = (endpoint.grammar().is_some(), endpoint.purpose == Purpose::Media);
    if is_compressed || parsed.method == Method::HEAD {
        Shape::Other
    } else if is("text/event-stream") {
        if has_grammar && !parsed.streams && endpoint.is_model_call() {
            Shape::InDoubt
        } else {
            Shape::Events
        }
    } else if endpoint.streams && !outbound.wants_events {
        // Gemini's growing JSON list, and Bedrock's binary frames.
        Shape::Other
    } else if !endpoint.is_model_call() {
        let is_read = is("application/json")
            && !parsed.streams
            && (parsed.method == Method::POST || endpoint.polls_job);
        if is_read { Shape::Document } else { Shape::Other }
    } else if is("application/x-ndjson") || (is_media && !is("application/json") && !is("text/html")) {
        Shape::Other
    } else if parsed.streams && has_grammar {
        Shape::InDoubt
    } else if parsed.streams && !is("text/html") {
        Shape::Other
    } else {
        Shape::Document
    }
}

/// Tells events from a document by the first byte that is not blank, and corrects the label.
pub(crate) async fn sniff(mut rest: Body, headers: &mut HeaderMap) -> Result<(Shape, Body), Error> {
    let (mut start, mut first) = (ChunkBuffer::default(), None);
    while first.is_none()
        && let Some(chunk) = poll_fn(|cx| rest.poll_data(cx)).await.transpose()?
    {
        // A byte order mark counts as blank.
        first = chunk.iter().copied().find(|byte| byte.is_ascii() && !byte.is_ascii_whitespace());
        start.push(chunk);
        if first.is_none() && start.len() > MOST_LEADING_BLANKS {
            return Err(too_large("the blank start of the reply", MOST_LEADING_BLANKS));
        }
    }
    let (shape, label) = match first {
        // A comment, `data`, `event`, `error`, `id` or `retry`.
        Some(b':' | b'd' | b'e' | b'i' | b'r') => (Shape::Events, "text/event-stream"),
        _ => (Shape::Document, "application/json"),
    };
    if !headers.get(CONTENT_TYPE).is_some_and(|kind| kind.as_bytes().starts_with(label.as_bytes())) {
        headers.insert(CONTENT_TYPE, HeaderValue::from_static(label));
    }
    let start = start.take();
    Ok((shape, if first.is_none() { start.into() } else { Body::new(Resumed { start: Some(start), rest }) }))
}

struct Resumed {
    start: Option<Bytes>,
    rest: Body,
}

impl http_body::Body for Resumed {
    type Data = Bytes;
    type Error = Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Error>>> {
        match self.start.take() {
            Some(start) => Poll::Ready(Some(Ok(Frame::data(start)))),
            None => Pin::new(&mut self.rest).poll_frame(cx),
        }
    }

    fn is_end_stream(&self) -> bool {
        self.start.is_none() && self.rest.is_end_stream()
    }
}
