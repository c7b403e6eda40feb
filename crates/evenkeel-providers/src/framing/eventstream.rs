//! The binary frames of a Bedrock stream, read as events or turned into the server-sent events of Anthropic's Messages.
//!
//! A frame is its length, its headers' length and a CRC-32 of those two; the headers; the payload; and a CRC-32 of
//! all that went before. Numbers are big-endian.

use std::borrow::Cow;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use bytes::{Buf, BufMut, BytesMut};
use serde::Deserialize;
use serde_json::json;

use super::sse::Event;
use crate::json::object;
use evenkeel_core::{Error, ErrorKind};

const PRELUDE: usize = 12;
const CHECKSUM: usize = 4;
/// AWS allows a payload of 24 MiB, and 128 KiB of headers.
const LARGEST_FRAME: usize = 25 << 20;

/// The exceptions that a stream may hold, each with its HTTP status and Anthropic's type of error.
const EXCEPTIONS: [(&str, u16, &str); 6] = [
    ("throttlingException", 429, "rate_limit_error"),
    ("validationException", 400, "invalid_request_error"),
    ("serviceUnavailableException", 503, "overloaded_error"),
    ("modelTimeoutException", 408, "timeout_error"),
    ("modelStreamErrorException", 424, "api_error"),
    ("internalServerException", 500, "api_error"),
];

/// Decodes one stream, however it is split into chunks.
#[derive(Debug, Default)]
pub struct EventStreamDecoder {
    pending: BytesMut,
}

impl EventStreamDecoder {
    /// Adds the events that `chunk` completes to `events`. Those before a damaged frame are still added.
    pub fn push(&mut self, chunk: &[u8], events: &mut Vec<u8>) -> Result<(), Error> {
        self.pending.extend_from_slice(chunk);
        while let Some(event) = first(&self.pending)? {
            write_event(&event, events)?;
            self.pending.advance(event.span.end);
        }
        Ok(())
    }

    /// Checks that the stream did not end within a frame.
    pub fn finish(&self) -> Result<(), Error> {
        if self.pending.is_empty() { Ok(()) } else { Err(damaged("it ends within a frame")) }
    }
}

/// The frame that `bytes` start with, if all of it is there, and the length of its headers.
fn frame(bytes: &[u8]) -> Result<Option<(&[u8], usize)>, Error> {
    let Some(mut prelude) = bytes.get(..PRELUDE) else { return Ok(None) };
    // Checked first, so that a damaged length is never waited for.
    checked(prelude)?;
    let (length, headers) = (prelude.get_u32() as usize, prelude.get_u32() as usize);
    if length > LARGEST_FRAME {
        return Err(damaged(&format!("a frame is over the limit of {} MiB", LARGEST_FRAME >> 20)));
    }
    if length.checked_sub(PRELUDE + CHECKSUM).is_none_or(|room| room < headers) {
        return Err(damaged("a frame is shorter than its parts"));
    }
    Ok(bytes.get(..length).map(|frame| (frame, headers)))
}

/// Where the last whole frame ends. Damage counts as an end, so that [`first`] reports it.
pub(super) fn last_end(bytes: &[u8]) -> usize {
    let mut end = 0;
    loop {
        match frame(&bytes[end..]) {
            Ok(Some((frame, _))) => end += frame.len(),
            Ok(None) => return end,
            Err(_) => return bytes.len(),
        }
    }
}

/// The event in the frame that `bytes` start with, if all of it is there.
pub(super) fn first(bytes: &[u8]) -> Result<Option<Event<'_>>, Error> {
    let Some((frame, headers)) = frame(bytes)? else { return Ok(None) };
    let (headers, payload) = checked(frame)?[PRELUDE..].split_at(headers);
    let headers = Headers::read(headers).ok_or_else(|| damaged("a frame's headers cannot be read"))?;
    let (name, data) = match (headers.message_type, headers.event_type) {
        ("event", "chunk") => {
            ("chunk", chunk(payload).ok_or_else(|| damaged("a chunk holds no event"))?.into())
        }
        ("event", name) => (name, payload.into()),
        ("exception" | "error", _) => ("error", exception(&headers, payload).into_bytes().into()),
        _ => return Err(damaged("a frame is neither an event nor an error")),
    };
    Ok(Some(Event { name: name.as_bytes(), data, span: 0..frame.len(), is_bare: false }))
}

/// `bytes` without the checksum at their end, if it is right.
fn checked(bytes: &[u8]) -> Result<&[u8], Error> {
    let (covered, stated) = bytes.split_at(bytes.len() - CHECKSUM);
    if checksum(covered) == stated { Ok(covered) } else { Err(damaged("a checksum does not match")) }
}

fn checksum(bytes: &[u8]) -> [u8; CHECKSUM] {
    let mut crc = flate2::Crc::new();
    crc.update(bytes);
    crc.sum().to_be_bytes()
}

/// A frame that makes AWS's SDKs raise the exception for this HTTP status.
pub(super) fn exception_frame(status: u16, message: &str) -> Vec<u8> {
    const STRING: u8 = 7;
    let known = EXCEPTIONS.iter().find(|(_, known, _)| *known == status);
    let exception = known.map_or("internalServerException", |(name, ..)| name);
    let mut headers = Vec::new();
    for (name, value) in [
        (":message-type", "exception"),
        (":exception-type", exception),
        (":content-type", "application/json"),
    ] {
        headers.put_u8(name.len() as u8);
        headers.put(name.as_bytes());
        headers.put_u8(STRING);
        headers.put_u16(value.len() as u16);
        headers.put(value.as_bytes());
    }
    let (payload, mut frame) = (json!({ "message": message }).to_string(), Vec::new());
    frame.put_u32((PRELUDE + headers.len() + payload.len() + CHECKSUM) as u32);
    frame.put_u32(headers.len() as u32);
    frame.extend(checksum(&frame));
    frame.extend(headers.into_iter().chain(payload.bytes()));
    frame.extend(checksum(&frame));
    frame
}

fn damaged(how: &str) -> Error {
    Error::new(ErrorKind::InvalidResponse, format!("Bedrock's event stream is damaged: {how}"))
}

#[derive(Default)]
struct Headers<'a> {
    message_type: &'a str,
    event_type: &'a str,
    exception: &'a str,
    error_message: Option<&'a str>,
}

impl<'a> Headers<'a> {
    /// Each header is a name with its length, a byte for the value's type, and the value.
    fn read(mut rest: &'a [u8]) -> Option<Self> {
        let mut headers = Self::default();
        while let Ok(length) = rest.try_get_u8() {
            let name = rest.split_off(..usize::from(length))?;
            let length = match rest.try_get_u8().ok()? {
                0 | 1 => 0,                               // true, false
                2 => 1,                                   // byte
                3 => 2,                                   // short
                4 => 4,                                   // integer
                5 | 8 => 8,                               // long, timestamp
                6 | 7 => rest.try_get_u16().ok()?.into(), // bytes, string
                9 => 16,                                  // UUID
                _ => return None,
            };
            let value = str::from_utf8(rest.split_off(..length)?).unwrap_or_default();
            match name {
                b":message-type" => headers.message_type = value,
                b":event-type" => headers.event_type = value,
                b":exception-type" | b":error-code" => headers.exception = value,
                b":error-message" => headers.error_message = Some(value),
                _ => {}
            }
        }
        Some(headers)
    }
}

fn write_event(event: &Event<'_>, events: &mut Vec<u8>) -> Result<(), Error> {
    #[derive(Deserialize)]
    struct Named {
        r#type: String,
    }
    // AWS may add kinds of event, and its own clients skip those that they do not know.
    if !matches!(event.name, b"chunk" | b"error") {
        return Ok(());
    }
    let name = object::<Named>(&event.data).ok().map(|named| named.r#type);
    let name = name.filter(|name| !name.contains(['\r', '\n']));
    let name = name.ok_or_else(|| damaged("a chunk holds no Messages event"))?;
    events.extend_from_slice(format!("event: {name}\ndata: ").as_bytes());
    // In JSON a line break is only ever white space.
    events.extend(event.data.iter().map(|&byte| if matches!(byte, b'\r' | b'\n') { b' ' } else { byte }));
    events.extend_from_slice(b"\n\n");
    Ok(())
}

/// The model's own event, which a chunk holds in base64.
fn chunk(payload: &[u8]) -> Option<Vec<u8>> {
    #[derive(Deserialize)]
    struct Chunk<'a> {
        #[serde(borrow)]
        bytes: Cow<'a, str>,
    }
    STANDARD.decode(&*object::<Chunk<'_>>(payload).ok()?.bytes).ok()
}

/// Anthropic's error event. It states the status too, so that it is classified as the same HTTP error would be.
fn exception(headers: &Headers<'_>, payload: &[u8]) -> String {
    #[derive(Deserialize)]
    struct Exception {
        #[serde(alias = "Message")]
        message: String,
    }
    let name = headers.exception;
    let known = EXCEPTIONS.iter().find(|(known, ..)| known.eq_ignore_ascii_case(name));
    let (status, kind) = known.map_or((500, "api_error"), |&(_, status, kind)| (status, kind));
    let stated = object(payload).ok().map(|exception: Exception| exception.message);
    let message = stated.as_deref().or(headers.error_message).unwrap_or(name);
    let error = json!({"type": kind, "message": message, "code": name, "status_code": status});
    json!({"type": "error", "error": error}).to_string()
}
