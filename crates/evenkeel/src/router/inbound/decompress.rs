//! Unpacks a compressed request, since it cannot be routed unread. The provider is sent the plain bytes.

use std::io::{self, Read};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use bytes::Bytes;
use flate2::bufread::{MultiGzDecoder, ZlibDecoder};
use http::Request;
use http::header::CONTENT_ENCODING;
use ruzstd::decoding::StreamingDecoder;

use crate::{Error, ErrorKind};

/// The window that every zstd decoder for HTTP must allow (RFC 9659).
const LEAST_WINDOW: u64 = 8 << 20;

#[derive(Clone, Debug)]
pub(crate) struct Unpacker {
    pub(crate) max_body: u64,
    pub(crate) max_buffered: u64,
    /// The bytes of all the unpacked bodies that are still in use.
    pub(crate) buffered: Arc<AtomicU64>,
}

impl Default for Unpacker {
    fn default() -> Self {
        Self { max_body: 64 << 20, max_buffered: 1 << 30, buffered: Arc::default() }
    }
}

struct Unpacked(Vec<u8>, Arc<AtomicU64>);

impl Unpacker {
    pub(crate) fn unpack(&self, request: &mut Request<Bytes>) -> Result<(), Error> {
        let Some(coding) = request.headers_mut().remove(CONTENT_ENCODING) else { return Ok(()) };
        let room = self.max_buffered.saturating_sub(self.buffered.load(Relaxed));
        let (packed, most, mut plain) = (&request.body()[..], self.max_body.min(room) + 1, Vec::new());
        let coding = coding.to_str().unwrap_or("?").trim().to_ascii_lowercase();
        let read = match &*coding {
            "" | "identity" => return Ok(()),
            "gzip" | "x-gzip" => MultiGzDecoder::new(packed).take(most).read_to_end(&mut plain).map(drop),
            "deflate" => ZlibDecoder::new(packed).take(most).read_to_end(&mut plain).map(drop),
            "zstd" => self.zstd(packed, most, &mut plain),
            _ => {
                let message = "the request's `content-encoding` must be gzip, deflate or zstd";
                return Err(Error::new(ErrorKind::InvalidRequest, message).with_status(415));
            }
        };
        if plain.len() as u64 > self.max_body {
            let message = format!("the request's body unpacks to over `max_body` ({} bytes)", self.max_body);
            return Err(Error::new(ErrorKind::RequestTooLarge, message));
        }
        self.check_room(plain.len())?;
        read.map_err(|cause| {
            Error::new(
                ErrorKind::InvalidRequest,
                format!("the request's body cannot be read as {coding}: {cause}"),
            )
        })?;
        *request.body_mut() = self.count(plain)?;
        Ok(())
    }

    /// Counts an unpacked or translated copy of a request for as long as it is in use.
    pub(crate) fn count(&self, mut copy: Vec<u8>) -> Result<Bytes, Error> {
        self.check_room(copy.len())?;
        copy.shrink_to_fit();
        self.buffered.fetch_add(copy.len() as u64, Relaxed);
        Ok(Bytes::from_owner(Unpacked(copy, self.buffered.clone())))
    }

    fn check_room(&self, bytes: usize) -> Result<(), Error> {
        if bytes as u64 <= self.max_buffered.saturating_sub(self.buffered.load(Relaxed)) {
            return Ok(());
        }
        let message =
            "the unpacked and translated requests in progress fill `max_buffered`; try again, or raise it";
        Err(Error::new(ErrorKind::Overloaded, message).with_status(503))
    }

    /// A body may hold several frames.
    fn zstd(&self, mut packed: &[u8], most: u64, plain: &mut Vec<u8>) -> io::Result<()> {
        while !packed.is_empty() && (plain.len() as u64) < most {
            let frame =
                StreamingDecoder::new_with_max_window_size(&mut packed, self.max_body.max(LEAST_WINDOW));
            frame.map_err(io::Error::other)?.take(most - plain.len() as u64).read_to_end(plain)?;
        }
        Ok(())
    }
}

impl AsRef<[u8]> for Unpacked {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl Drop for Unpacked {
    fn drop(&mut self) {
        self.1.fetch_sub(self.0.len() as u64, Relaxed);
    }
}
