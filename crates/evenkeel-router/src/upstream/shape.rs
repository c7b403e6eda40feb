//! Whether a provider's 2xx is a document, a stream of events, or something that cannot be checked.

use std::future::poll_fn;
use std::task::{Context, Poll};

use bytes::Bytes;
use http::header::{CONTENT_ENCODING, CONTENT_TYPE};
use http::{HeaderMap, HeaderValue, Method};

use super::outbound::Outbound;
use crate::body::{ChunkBuffer, Chunks, PolledChunk, too_large};
use crate::{Body, ParsedRequest};
use evenkeel_core::{Error, ErrorKind};
use evenkeel_providers::endpoint::{Api, Purpose};
use evenkeel_providers::framing::Framing;

const LINES: &str = "application/x-ndjson";
const MOST_LEADING_BLANKS: usize = 1 << 20;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Shape {
    Document,
    Events(Framing),
    Other,
    /// The label is not what was asked for, so the content must tell.
    InDoubt,
}

pub(crate) fn shape(
    parsed: &ParsedRequest,
    outbound: &Outbound,
    headers: &HeaderMap,
) -> Result<Shape, Error> {
    let kind = headers.get(CONTENT_TYPE).and_then(|kind| kind.to_str().ok()).unwrap_or_default();
    let is = |name: &str| kind.get(..name.len()).is_some_and(|start| start.eq_ignore_ascii_case(name));
    let endpoint = &outbound.endpoint;
    let is_packed = headers.contains_key(CONTENT_ENCODING);
    if !endpoint.is_model_call() {
        let is_read = is("application/json")
            && !parsed.streams
            && (parsed.method == Method::POST || endpoint.polls_job);
        return Ok(match () {
            () if is_packed || parsed.method == Method::HEAD => Shape::Other,
            () if is("text/event-stream")
                && (endpoint.grammar().is_some() || parsed.method == Method::POST) =>
            {
                Shape::Events(Framing::Sse)
            }
            () if is_read => Shape::Document,
            () => Shape::Other,
        });
    }
    if is_packed {
        let message = "the reply is compressed, though that was not asked for, and not with gzip or deflate";
        return Err(Error::new(ErrorKind::InvalidResponse, message));
    }
    let may_be_text = is("application/json") || is("text/html") || is(LINES);
    Ok(match () {
        () if is("application/vnd.amazon.eventstream") => Shape::Events(Framing::Frames),
        () if is("text/event-stream") && parsed.streams => Shape::Events(Framing::Sse),
        () if is("text/event-stream") => Shape::InDoubt,
        () if endpoint.purpose == Purpose::Media && !may_be_text => Shape::Other,
        // Ollama streams unless it is told not to.
        () if is(LINES) && (parsed.streams || endpoint.api.is_none()) => Shape::Events(Framing::Values),
        () if parsed.streams => Shape::InDoubt,
        () => Shape::Document,
    })
}

/// Tells events from a document by the first byte that is not blank, and corrects the label.
pub(crate) async fn sniff(
    mut rest: Body,
    outbound: &Outbound,
    headers: &mut HeaderMap,
) -> Result<(Shape, Body), Error> {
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
    let grammar = outbound.endpoint.grammar();
    let is_list = outbound.endpoint.text_api() == Some(Api::Gemini)
        && outbound.endpoint.streams
        && !outbound.wants_events;
    let (shape, label) = match first {
        // A comment, `data`, `event`, `error`, `id` or `retry`.
        Some(b':' | b'd' | b'e' | b'i' | b'r') => (Shape::Events(Framing::Sse), Some("text/event-stream")),
        Some(b'[') if is_list => (Shape::Events(Framing::Values), None),
        Some(b'[' | b'{') if grammar.is_none() => (Shape::Events(Framing::Values), None),
        // The high byte of a frame's length.
        Some(0 | 1) if grammar.is_none() => (Shape::Events(Framing::Frames), None),
        _ => (Shape::Document, Some("application/json")),
    };
    if let Some(label) = label
        && !headers.get(CONTENT_TYPE).is_some_and(|kind| kind.as_bytes().starts_with(label.as_bytes()))
    {
        headers.insert(CONTENT_TYPE, HeaderValue::from_static(label));
    }
    let start = start.take();
    Ok((
        shape,
        if first.is_none() { start.into() } else { Body::from_chunks(Resumed { start: Some(start), rest }) },
    ))
}

struct Resumed {
    start: Option<Bytes>,
    rest: Body,
}

impl Chunks for Resumed {
    fn poll_chunk(&mut self, cx: &mut Context<'_>) -> PolledChunk {
        match self.start.take() {
            Some(start) => Poll::Ready(Some(Ok(start))),
            None => self.rest.poll_data(cx),
        }
    }

    fn is_end_stream(&self) -> bool {
        self.start.is_none() && http_body::Body::is_end_stream(&self.rest)
    }
}
