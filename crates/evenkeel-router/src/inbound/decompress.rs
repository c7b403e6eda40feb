//! Unpacks a compressed request, since it cannot be routed unread. The provider is sent the plain bytes.

use std::fmt::Display;
use std::io::Read;

use bytes::Bytes;
use flate2::bufread::{MultiGzDecoder, ZlibDecoder};
use http::Request;
use http::header::CONTENT_ENCODING;
use ruzstd::decoding::StreamingDecoder;

use crate::memory::{Hold, UNCOUNTED_REQUEST};
use crate::resources::Resources;
use evenkeel_core::{Error, ErrorKind};

/// The window that every zstd decoder for HTTP must allow (RFC 9659).
const LEAST_WINDOW: u64 = 8 << 20;

/// A few bytes may unpack to `max_body`, so this is always long work.
pub(crate) fn unpack(request: &mut Request<Bytes>, resources: &Resources) -> Result<(), Error> {
    let Some(coding) = request.headers_mut().remove(CONTENT_ENCODING) else { return Ok(()) };
    let coding = coding.to_str().unwrap_or("?").trim().to_ascii_lowercase();
    let mut plain = Unpacked { bytes: Vec::new(), hold: resources.memory.hold(), resources, coding: &coding };
    let mut packed = &request.body()[..];
    match &*coding {
        "" | "identity" => return Ok(()),
        "gzip" | "x-gzip" => plain.add(MultiGzDecoder::new(packed))?,
        "deflate" => plain.add(ZlibDecoder::new(packed))?,
        // A body may hold several frames.
        "zstd" => {
            while !packed.is_empty() {
                let frame = StreamingDecoder::new_with_max_window_size(
                    &mut packed,
                    resources.max_body.max(LEAST_WINDOW),
                );
                plain.add(frame.map_err(|cause| unreadable(&coding, cause))?)?;
            }
        }
        _ => {
            let message = "the request's `content-encoding` must be gzip, deflate or zstd";
            return Err(Error::new(ErrorKind::InvalidRequest, message).with_status(415));
        }
    }
    let Unpacked { mut bytes, hold, .. } = plain;
    bytes.shrink_to_fit();
    *request.body_mut() =
        if bytes.len() > UNCOUNTED_REQUEST { hold.attach(bytes.into()) } else { bytes.into() };
    Ok(())
}

struct Unpacked<'a> {
    bytes: Vec<u8>,
    hold: Hold,
    resources: &'a Resources,
    coding: &'a str,
}

impl Unpacked<'_> {
    fn add(&mut self, mut decoder: impl Read) -> Result<(), Error> {
        let Resources { max_body, memory, .. } = self.resources;
        loop {
            let step = decoder.by_ref().take(UNCOUNTED_REQUEST as u64).read_to_end(&mut self.bytes);
            if step.map_err(|cause| unreadable(self.coding, cause))? == 0 {
                return Ok(());
            }
            if self.bytes.len() as u64 > *max_body {
                let message = format!("the request's body unpacks to over `max_body` ({max_body} bytes)");
                return Err(Error::new(ErrorKind::RequestTooLarge, message));
            }
            if self.bytes.len() > UNCOUNTED_REQUEST && !self.hold.grow_to(self.bytes.len()) {
                return Err(memory.shortage());
            }
        }
    }
}

fn unreadable(coding: &str, cause: impl Display) -> Error {
    Error::new(ErrorKind::InvalidRequest, format!("the request's body cannot be read as {coding}: {cause}"))
}
