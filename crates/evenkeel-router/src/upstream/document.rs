//! A reply that is one JSON document: reading it whole, and judging it.

use std::future::poll_fn;
use std::ops::Range;
use std::pin::{Pin, pin};
use std::task::{Context, Poll, ready};
use std::time::SystemTime;

use bytes::Bytes;
use futures_util::future::{Either, select};
use http::{HeaderMap, StatusCode};
use http_body::Body as _;
use tokio::time::{Instant, Sleep, sleep_until};

use crate::body::{ChunkBuffer, Chunks, LARGEST_REPLY, PolledChunk, too_large};
use crate::memory::ReplyRoom;
use crate::resources::{LONG_SCAN, Resources};
use crate::routing::affinity::Affinity;
use crate::{Body, ParsedRequest};
use evenkeel_core::classify::failure;
use evenkeel_core::pipeline::AttemptGuard;
use evenkeel_core::{Error, ErrorKind, Usage};
use evenkeel_providers::ending::botched_error;
use evenkeel_providers::endpoint::Endpoint;
use evenkeel_providers::reply::{self, NoAnswer, ParsedReply};

/// A document as it arrives.
pub(crate) struct DocumentReader {
    body: Body,
    buffer: ChunkBuffer,
    limit: usize,
    room: ReplyRoom,
    /// Something other than blank lines has come.
    has_begun: bool,
}

impl DocumentReader {
    pub(crate) fn new(body: Body, limit: usize, room: ReplyRoom) -> Self {
        Self { body, buffer: ChunkBuffer::default(), limit, room, has_begun: false }
    }

    /// For a reply that no attempt has made room for.
    pub(crate) fn of_reply(body: Body, resources: &Resources) -> Self {
        Self::new(body, LARGEST_REPLY, ReplyRoom::new(&resources.memory))
    }

    /// Takes in one chunk, and gives the whole if that was the end.
    fn poll_step(&mut self, cx: &mut Context<'_>) -> Poll<Result<Option<Bytes>, Error>> {
        if self.buffer.len().max(self.body.size_hint().lower().try_into().unwrap_or(usize::MAX)) > self.limit
        {
            return Poll::Ready(Err(too_large("the reply", self.limit)));
        }
        if !self.body.is_end_stream() {
            ready!(self.room.poll_fit(self.buffer.len(), cx))?;
        }
        let Some(chunk) = ready!(self.body.poll_data(cx)).transpose()? else {
            return Poll::Ready(Ok(Some(self.room.pass_on(self.buffer.take()))));
        };
        self.has_begun = self.has_begun || !chunk.trim_ascii_start().is_empty();
        self.buffer.push(chunk);
        Poll::Ready(Ok(None))
    }

    pub(crate) async fn whole(&mut self) -> Result<Bytes, Error> {
        loop {
            if let Some(whole) = poll_fn(|cx| self.poll_step(cx)).await? {
                return Ok(whole);
            }
        }
    }

    /// As [`whole`](Self::whole), but `None` if at `opens` or later the provider is only sending blank lines.
    pub(crate) async fn whole_unless_padded(&mut self, opens: Instant) -> Result<Option<Bytes>, Error> {
        if let Either::Left((whole, _)) = select(pin!(self.whole()), pin!(sleep_until(opens))).await {
            return whole.map(Some);
        }
        while self.has_begun || self.buffer.len() == 0 {
            if let Some(whole) = poll_fn(|cx| self.poll_step(cx)).await? {
                return Ok(Some(whole));
            }
        }
        Ok(None)
    }
}

/// As [`reply::answer`], on another thread if the document is large.
pub(crate) async fn read_answer<'a>(
    endpoint: &Endpoint,
    body: &'a Bytes,
    resources: &Resources,
) -> Result<Result<ParsedReply<'a>, NoAnswer>, Error> {
    if body.len() <= LONG_SCAN {
        return Ok(reply::answer(endpoint, body));
    }
    let (endpoint, body) = (endpoint.clone(), body.clone());
    let read = move || {
        let answer = reply::answer(&endpoint, &body)?;
        Ok(ParsedReply { id: answer.id.map(|id| id.into_owned().into()), ..answer })
    };
    Box::pin(resources.run(true, read)).await
}

/// The error for a 2xx that holds no answer.
pub(crate) fn no_answer(why: NoAnswer, head: (StatusCode, HeaderMap), body: Bytes, now: SystemTime) -> Error {
    match why {
        NoAnswer::Unexplained => failure(head.0, head.1, body, now),
        NoAnswer::Botched(reason, _) => botched_error(reason),
    }
}

/// What was stated, with the estimate for a call that states no tokens.
pub(crate) fn usage_or(stated: Option<Usage>, estimate: Usage) -> Usage {
    match stated {
        Some(usage) if usage.input + usage.output > 0 => usage,
        Some(usage) => estimate.with_extras(usage.extras),
        None => estimate,
    }
}

/// Anthropic's SDK follows a batch's `results_url` with its key. Without a host, that leads back to the caller's
/// own base URL, wherever the gateway is published.
pub(crate) fn keep_results_here(body: Bytes) -> Bytes {
    const KEY: &[u8] = b"\"results_url\"";
    let origin = |at: usize| -> Option<Range<usize>> {
        let value = body[at + KEY.len()..].trim_ascii_start().strip_prefix(b":")?.trim_ascii_start();
        let url = value.strip_prefix(b"\"")?;
        let end = memchr::memmem::rfind(&url[..memchr::memchr(b'"', url)?], b"messages")?;
        Some(body.len() - url.len()..body.len() - url.len() + end)
    };
    let (mut pieces, mut from) = (Vec::new(), 0);
    for origin in memchr::memmem::find_iter(&body, KEY).filter_map(origin) {
        pieces.extend([&body[from..origin.start], b"/v1/"]);
        from = origin.end;
    }
    if pieces.is_empty() { body } else { [&pieces.concat(), &body[from..]].concat().into() }
}

/// A document whose provider is keeping the call alive with blank lines. The caller gets those, and then the
/// document if it is an answer. If it is not, the connection is broken.
pub(crate) struct PaddedBody {
    arriving: DocumentReader,
    endpoint: Endpoint,
    affinity: Option<Affinity>,
    estimate: Usage,
    due: Pin<Box<Sleep>>,
    attempt_guard: Option<AttemptGuard>,
    has_opened: bool,
}

impl PaddedBody {
    pub(crate) fn new(
        arriving: DocumentReader,
        endpoint: Endpoint,
        parsed: &ParsedRequest,
        affinity: Option<Affinity>,
        due: Instant,
    ) -> Self {
        let due = Box::pin(sleep_until(due));
        Self {
            arriving,
            endpoint,
            affinity,
            estimate: parsed.estimate(),
            due,
            attempt_guard: None,
            has_opened: false,
        }
    }

    pub(crate) fn holding(self, attempt_guard: AttemptGuard) -> Self {
        Self { attempt_guard: Some(attempt_guard), ..self }
    }

    fn judge(&self, bytes: Bytes, attempt_guard: &mut AttemptGuard) -> Result<Bytes, Error> {
        let now = attempt_guard.scope().target.env.date();
        let ParsedReply { usage, .. } = reply::answer(&self.endpoint, &bytes)
            .map_err(|why| no_answer(why, (StatusCode::OK, HeaderMap::new()), bytes.clone(), now))?;
        attempt_guard.set_usage(usage_or(usage, self.estimate));
        self.affinity.iter().for_each(|affinity| affinity.note(&bytes));
        Ok(bytes.slice_ref(bytes.trim_ascii_start()))
    }
}

impl Chunks for PaddedBody {
    fn poll_chunk(&mut self, cx: &mut Context<'_>) -> PolledChunk {
        let blank_line = Poll::Ready(Some(Ok(Bytes::from_static(b"\n"))));
        if !std::mem::replace(&mut self.has_opened, true) {
            return blank_line;
        }
        if self.attempt_guard.is_none() {
            return Poll::Ready(None);
        }
        let whole = match self.due.as_mut().poll(cx) {
            Poll::Ready(()) => {
                Err(Error::new(ErrorKind::Timeout, "the provider sent only blank lines before the timeout"))
            }
            Poll::Pending => match ready!(self.arriving.poll_step(cx)).transpose() {
                Some(whole) => whole,
                None => return blank_line,
            },
        };
        Poll::Ready(self.attempt_guard.take().map(|mut attempt_guard| {
            let judged = whole.and_then(|bytes| self.judge(bytes, &mut attempt_guard));
            match &judged {
                Ok(_) => attempt_guard.answered(),
                Err(error) => attempt_guard.failed(error),
            }
            judged
        }))
    }
}
