//! Takes the chunk with a Chat stream's usage out again, for a caller who did not ask for it. Code that reads
//! `choices[0]` of every chunk would fail on it.

use std::task::{Context, Poll, ready};

use bytes::Bytes;
use serde::Deserialize;
use serde::de::IgnoredAny;

use crate::body::{Chunks, PolledChunk};
use crate::{Body, ParsedRequest};
use evenkeel_providers::endpoint::Api;
use evenkeel_providers::framing::sse;
use evenkeel_providers::json::edit::Object;

/// Whether the request is for a Chat stream that will not state its usage.
pub(crate) fn lacks_usage(parsed: &ParsedRequest) -> bool {
    let asks = || {
        memchr::memmem::rfind(&parsed.body, b"include_usage").is_some()
            && Object::read(&parsed.body).is_some_and(|body| body.has("stream_options.include_usage"))
    };
    parsed.streams && parsed.endpoint.text_api() == Some(Api::Chat) && !asks()
}

/// `events` must come in whole events.
pub(crate) fn hide_usage(events: Body) -> Body {
    match events.as_whole() {
        Some(whole) => without_usage(whole.clone()).into(),
        None => Body::from_chunks(WithoutUsage(events)),
    }
}

fn without_usage(block: Bytes) -> Bytes {
    #[derive(Deserialize)]
    struct Chunk {
        choices: Option<Vec<IgnoredAny>>,
        usage: Option<IgnoredAny>,
    }
    if memchr::memmem::find(&block, b"_tokens\"").is_none() {
        return block;
    }
    let is_only_usage =
        |chunk: Chunk| chunk.usage.is_some() && chunk.choices.is_none_or(|all| all.is_empty());
    let (mut kept, mut from) = (Vec::new(), 0);
    for event in
        sse::events(&block).filter(|event| serde_json::from_slice(&event.data).is_ok_and(is_only_usage))
    {
        kept.extend_from_slice(&block[from..event.span.start]);
        from = event.span.end;
    }
    if from == 0 { block } else { [&kept, &block[from..]].concat().into() }
}

struct WithoutUsage(Body);

impl Chunks for WithoutUsage {
    fn poll_chunk(&mut self, cx: &mut Context<'_>) -> PolledChunk {
        loop {
            match ready!(self.0.poll_data(cx)).map(|next| next.map(without_usage)) {
                Some(Ok(block)) if block.is_empty() => {}
                next => return Poll::Ready(next),
            }
        }
    }
}
