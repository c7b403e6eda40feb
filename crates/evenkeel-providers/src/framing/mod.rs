//! How messages are delimited on the wire.

pub mod eventstream;
pub(crate) mod multipart;
pub mod raw;
pub mod sse;
pub(crate) mod values;

use bytes::{Bytes, BytesMut};

use super::dialect::Dialect;
use super::json::Nesting;
use evenkeel_core::Error;

/// How a stream's events are delimited.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Framing {
    /// Server-sent events.
    Sse,
    /// JSON objects, one to a line or in a growing list.
    Values,
    /// Bedrock's binary frames.
    Frames,
}

impl Framing {
    /// The event that `block` starts with.
    #[inline]
    pub fn first(self, block: &[u8]) -> Result<Option<sse::Event<'_>>, Error> {
        match self {
            Self::Sse => Ok(sse::events(block).next()),
            Self::Values => Ok(values::first(block)),
            Self::Frames => eventstream::first(block),
        }
    }

    /// An event that reports `error`, for an API that has no grammar here.
    pub fn error_event(self, error: &Error) -> Vec<u8> {
        let message = format!("evenkeel: {error}");
        match self {
            Self::Sse => {
                let envelope =
                    Dialect::Anthropic.envelope(error.kind().status(), error.kind().as_str(), &message);
                format!("event: error\ndata: {envelope}\n\n").into()
            }
            Self::Values => format!("{}\n", serde_json::json!({ "error": message })).into(),
            Self::Frames => eventstream::exception_frame(error.kind().status(), &message),
        }
    }
}

/// Cuts a stream's chunks at the ends of events, in any framing.
#[derive(Debug)]
pub enum Framer {
    Sse(sse::Framer),
    Values(BytesMut, Nesting),
    Frames(BytesMut),
}

impl Framer {
    pub fn new(framing: Framing) -> Self {
        match framing {
            Framing::Sse => Self::Sse(sse::Framer::default()),
            Framing::Values => Self::Values(BytesMut::new(), Nesting::default()),
            Framing::Frames => Self::Frames(BytesMut::new()),
        }
    }

    /// The events that `chunk` completes.
    #[inline]
    pub fn push(&mut self, chunk: Bytes) -> Bytes {
        match self {
            Self::Sse(framer) => framer.push(chunk),
            Self::Values(unfinished, nesting) => {
                let end = values::last_end(nesting, &chunk).map_or(0, |end| unfinished.len() + end);
                unfinished.extend_from_slice(&chunk);
                unfinished.split_to(end).freeze()
            }
            Self::Frames(unfinished) => {
                unfinished.extend_from_slice(&chunk);
                unfinished.split_to(eventstream::last_end(unfinished)).freeze()
            }
        }
    }

    pub fn unfinished_len(&self) -> usize {
        match self {
            Self::Sse(framer) => framer.unfinished_len(),
            Self::Values(unfinished, _) | Self::Frames(unfinished) => unfinished.len(),
        }
    }

    pub fn take_unfinished(&mut self) -> Bytes {
        match self {
            Self::Sse(framer) => framer.take_unfinished(),
            Self::Values(unfinished, _) | Self::Frames(unfinished) => std::mem::take(unfinished).freeze(),
        }
    }
}
