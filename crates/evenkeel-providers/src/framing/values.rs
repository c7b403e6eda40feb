//! A stream of JSON objects: one to a line, as Ollama sends them, or in Gemini's growing list.

use super::sse::Event;
use crate::json::Nesting;

/// The end of the last byte of `chunk` that leaves no object open. `nesting` has seen all the chunks before it.
pub(super) fn last_end(nesting: &mut Nesting, chunk: &[u8]) -> Option<usize> {
    let mut end = None;
    for (at, &byte) in chunk.iter().enumerate() {
        if nesting.is_open() || byte == b'{' {
            nesting.push(byte);
        }
        if !nesting.is_open() {
            end = Some(at + 1);
        }
    }
    end
}

/// The first object in `block`, with the punctuation before it. The end of a list reads as `[DONE]`.
pub(super) fn first(block: &[u8]) -> Option<Event<'_>> {
    let is_between = |byte: &u8| byte.is_ascii_whitespace() || b"[,\xEF\xBB\xBF".contains(byte);
    let start = block.iter().position(|byte| !is_between(byte))?;
    let (rest, mut nesting) = (&block[start..], Nesting::default());
    let closes = |&byte: &u8| {
        nesting.push(byte);
        !nesting.is_open()
    };
    let length = match rest[0] {
        b'{' => rest.iter().position(closes).map_or(rest.len(), |at| at + 1),
        b']' => 1,
        _ => memchr::memchr(b'{', rest).unwrap_or(rest.len()),
    };
    let data = if rest[0] == b']' { b"[DONE]" } else { &rest[..length] };
    Some(Event { data: data.into(), span: 0..start + length, ..Event::default() })
}
