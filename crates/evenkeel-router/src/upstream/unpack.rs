//! Unpacks a reply that the provider has compressed though it was asked not to, since it cannot be checked unread.

use std::io::{self, Write};
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use flate2::write::{MultiGzDecoder, ZlibDecoder};
use http::HeaderMap;
use http::header::{CONTENT_ENCODING, CONTENT_LENGTH};

use crate::Body;
use crate::body::{Chunks, PolledChunk};
use evenkeel_core::{Error, ErrorKind};

/// This much unpacks to 1 MiB at most, so whoever reads a bomb meets its own limit in time.
const STEP: usize = 1 << 10;

/// The plain body. A coding other than gzip and deflate is left as it is, and so is its header.
#[inline]
pub(crate) fn unpack(headers: &mut HeaderMap, body: Body) -> Body {
    let Some(coding) = headers.get(CONTENT_ENCODING) else { return body };
    let decoder = match &coding.as_bytes().to_ascii_lowercase()[..] {
        b"" | b"identity" => None,
        b"gzip" | b"x-gzip" => Some(Decoder::Gzip(MultiGzDecoder::new(Vec::new()))),
        b"deflate" => Some(Decoder::Deflate(ZlibDecoder::new(Vec::new()))),
        _ => return body,
    };
    headers.remove(CONTENT_ENCODING);
    let Some(decoder) = decoder else { return body };
    headers.remove(CONTENT_LENGTH);
    Body::from_chunks(Unpacking { source: Some(body), packed: Bytes::new(), decoder })
}

enum Decoder {
    Gzip(MultiGzDecoder<Vec<u8>>),
    Deflate(ZlibDecoder<Vec<u8>>),
}

impl Decoder {
    /// What `packed` unpacks to. `None` is the end of the body.
    fn push(&mut self, packed: Option<&[u8]>) -> io::Result<Vec<u8>> {
        let plain = match (self, packed) {
            (Self::Gzip(decoder), Some(packed)) => write(decoder, packed).map(|()| decoder.get_mut()),
            (Self::Gzip(decoder), None) => decoder.try_finish().map(|()| decoder.get_mut()),
            (Self::Deflate(decoder), Some(packed)) => write(decoder, packed).map(|()| decoder.get_mut()),
            (Self::Deflate(decoder), None) => decoder.try_finish().map(|()| decoder.get_mut()),
        };
        plain.map(std::mem::take)
    }
}

fn write(decoder: &mut impl Write, packed: &[u8]) -> io::Result<()> {
    decoder.write_all(packed)?;
    decoder.flush()
}

struct Unpacking {
    /// Until it has ended.
    source: Option<Body>,
    packed: Bytes,
    decoder: Decoder,
}

impl Chunks for Unpacking {
    fn poll_chunk(&mut self, cx: &mut Context<'_>) -> PolledChunk {
        while let Some(source) = &mut self.source {
            if self.packed.is_empty() {
                match ready!(source.poll_data(cx)) {
                    Some(chunk) => self.packed = chunk?,
                    None => self.source = None,
                }
            }
            let step = self.packed.split_to(self.packed.len().min(STEP));
            let plain = self.decoder.push(self.source.as_ref().map(|_| &step[..])).map_err(|cause| {
                self.source = None;
                Error::new(
                    ErrorKind::InvalidResponse,
                    format!("the compressed reply cannot be read: {cause}"),
                )
            })?;
            if !plain.is_empty() {
                return Poll::Ready(Some(Ok(plain.into())));
            }
        }
        Poll::Ready(None)
    }
}
