//! A model's answer that has no last event, such as speech or a model's own JSON. It is checked as far as its bytes allow.

use std::future::poll_fn;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use evenkeel_core::{Error, ErrorKind};
use evenkeel_providers::framing::raw::RawCheck;
use http::HeaderMap;
use http::header::{CONTENT_LENGTH, CONTENT_TYPE};
use http_body::{Body as _, SizeHint};

use crate::Body;
use crate::body::{Chunks, PolledChunk};

/// Waits for the first bytes, so that a failure before them can be retried unseen.
pub(crate) async fn checked(mut rest: Body, headers: &HeaderMap) -> Result<Body, Error> {
    let mut first = Bytes::new();
    while first.is_empty() {
        match poll_fn(|cx| rest.poll_data(cx)).await.transpose()? {
            Some(chunk) => first = chunk,
            // The transcript of silence.
            None if headers.get(CONTENT_TYPE).is_some_and(|kind| kind.as_bytes().starts_with(b"text/")) => {
                return Ok(first.into());
            }
            None => return Err(Error::new(ErrorKind::InvalidResponse, "the reply is empty")),
        }
    }
    // The transport holds a body to the length that it states.
    let check = (!headers.contains_key(CONTENT_LENGTH)).then(|| RawCheck::of(&first));
    Ok(Body::from_chunks(RawAnswer { first: Some(first), rest, check }))
}

struct RawAnswer {
    first: Option<Bytes>,
    rest: Body,
    check: Option<RawCheck>,
}

impl Chunks for RawAnswer {
    fn poll_chunk(&mut self, cx: &mut Context<'_>) -> PolledChunk {
        let next = match self.first.take() {
            None => ready!(self.rest.poll_data(cx)).transpose()?,
            first => first,
        };
        if let Some((chunk, check)) = next.as_ref().zip(self.check.as_mut()) {
            check.push(chunk);
        }
        if next.is_none() && self.check.take().is_some_and(|check| check.is_cut()) {
            let cut = Error::new(ErrorKind::InvalidResponse, "the reply ended before it was complete");
            return Poll::Ready(Some(Err(cut)));
        }
        Poll::Ready(next.map(Ok))
    }

    fn is_end_stream(&self) -> bool {
        self.first.is_none()
            && self.rest.is_end_stream()
            && !self.check.as_ref().is_some_and(RawCheck::is_cut)
    }

    fn size_hint(&self) -> SizeHint {
        let length = self.rest.size_hint().exact().filter(|_| self.check.is_none());
        let first = self.first.as_ref().map_or(0, |first| first.len() as u64);
        length.map_or_else(SizeHint::default, |length| SizeHint::with_exact(first + length))
    }
}
