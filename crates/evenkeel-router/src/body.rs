//! The body type of a reply, whole or streamed.

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::{Bytes, BytesMut};
use http_body::{Frame, SizeHint};

use evenkeel_core::{Error, ErrorKind};

pub(crate) const LARGEST_REPLY: usize = 64 << 20;

/// The body of a reply, whole or streamed. Dropping it hangs up on the provider.
pub struct Body(Repr);

pub(crate) type PolledChunk = Poll<Option<Result<Bytes, Error>>>;

/// A body of the router's own making: `http_body::Body` without the frames and the pinning.
pub(crate) trait Chunks: Send + 'static {
    fn poll_chunk(&mut self, cx: &mut Context<'_>) -> PolledChunk;

    fn is_end_stream(&self) -> bool {
        false
    }

    fn size_hint(&self) -> SizeHint {
        SizeHint::default()
    }
}

enum Repr {
    Whole(Bytes),
    Chunks(Box<dyn Chunks>),
    Streamed(Pin<Box<dyn http_body::Body<Data = Bytes, Error = Error> + Send>>),
}

impl Body {
    /// Wraps a body that arrives in pieces.
    pub fn new(body: impl http_body::Body<Data = Bytes, Error = Error> + Send + 'static) -> Self {
        Self(Repr::Streamed(Box::pin(body)))
    }

    pub(crate) fn from_chunks(chunks: impl Chunks) -> Self {
        Self(Repr::Chunks(Box::new(chunks)))
    }

    pub(super) fn as_whole(&self) -> Option<&Bytes> {
        if let Repr::Whole(bytes) = &self.0 { Some(bytes) } else { None }
    }

    /// The next piece of data. Trailers are skipped.
    pub(super) fn poll_data(&mut self, cx: &mut Context<'_>) -> PolledChunk {
        if let Repr::Chunks(chunks) = &mut self.0 {
            return chunks.poll_chunk(cx);
        }
        loop {
            match ready!(http_body::Body::poll_frame(Pin::new(&mut *self), cx))
                .map(|frame| frame.map(Frame::into_data))
            {
                Some(Ok(Ok(data))) => return Poll::Ready(Some(Ok(data))),
                Some(Ok(Err(_trailers))) => {}
                Some(Err(error)) => return Poll::Ready(Some(Err(error))),
                None => return Poll::Ready(None),
            }
        }
    }
}

impl From<Bytes> for Body {
    fn from(bytes: Bytes) -> Self {
        Self(Repr::Whole(bytes))
    }
}

impl From<String> for Body {
    fn from(text: String) -> Self {
        Bytes::from(text).into()
    }
}

impl http_body::Body for Body {
    type Data = Bytes;
    type Error = Error;

    fn poll_frame(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, Error>>> {
        match &mut self.get_mut().0 {
            Repr::Whole(bytes) if bytes.is_empty() => Poll::Ready(None),
            Repr::Whole(bytes) => Poll::Ready(Some(Ok(Frame::data(std::mem::take(bytes))))),
            Repr::Chunks(chunks) => chunks.poll_chunk(cx).map_ok(Frame::data),
            Repr::Streamed(body) => body.as_mut().poll_frame(cx),
        }
    }

    fn is_end_stream(&self) -> bool {
        match &self.0 {
            Repr::Whole(bytes) => bytes.is_empty(),
            Repr::Chunks(chunks) => chunks.is_end_stream(),
            Repr::Streamed(body) => body.is_end_stream(),
        }
    }

    fn size_hint(&self) -> SizeHint {
        match &self.0 {
            Repr::Whole(bytes) => SizeHint::with_exact(bytes.len() as u64),
            Repr::Chunks(chunks) => chunks.size_hint(),
            Repr::Streamed(body) => body.size_hint(),
        }
    }
}

impl fmt::Debug for Body {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Body").finish_non_exhaustive()
    }
}

/// Collects chunks, and copies nothing if there is only one.
#[derive(Debug, Default)]
pub(super) struct ChunkBuffer {
    only: Bytes,
    joined: BytesMut,
}

impl ChunkBuffer {
    pub(super) fn push(&mut self, chunk: Bytes) {
        if self.len() == 0 {
            self.only = chunk;
        } else if !chunk.is_empty() {
            self.joined.extend_from_slice(&std::mem::take(&mut self.only));
            self.joined.extend_from_slice(&chunk);
        }
    }

    pub(super) fn len(&self) -> usize {
        self.only.len() + self.joined.len()
    }

    /// All that it holds, which it goes on holding.
    pub(super) fn peek(&mut self) -> Bytes {
        self.only = self.take();
        self.only.clone()
    }

    pub(super) fn take(&mut self) -> Bytes {
        let Self { only, joined } = std::mem::take(self);
        if joined.is_empty() { only } else { joined.freeze() }
    }
}

pub(super) fn too_large(what: &str, limit: usize) -> Error {
    Error::new(ErrorKind::InvalidResponse, format!("{what} is over the limit of {} MiB", limit >> 20))
}
