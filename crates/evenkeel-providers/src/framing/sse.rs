//! Server-sent events, framed without being rewritten, so that the provider's own bytes can be passed on.

use std::borrow::Cow;
use std::ops::Range;

use bytes::{Bytes, BytesMut};
use memchr::{memchr2, memrchr2_iter};

/// Cuts a stream's chunks at the ends of events.
#[derive(Debug, Default)]
pub struct Framer {
    unfinished: BytesMut,
}

impl Framer {
    /// The events that `chunk` completes. It is copied only if an event straddles chunks.
    pub(crate) fn push(&mut self, mut chunk: Bytes) -> Bytes {
        if self.unfinished.is_empty() {
            let whole = chunk.split_to(last_end(&chunk).unwrap_or(0));
            self.unfinished.extend_from_slice(&chunk);
            return whole;
        }
        // What came before has no end in it, but may hold the first two bytes of one.
        let searched = self.unfinished.len().saturating_sub(2);
        self.unfinished.extend_from_slice(&chunk);
        match last_end(&self.unfinished[searched..]) {
            Some(end) if searched + end == self.unfinished.len() => self.take_unfinished(),
            Some(end) => self.unfinished.split_to(searched + end).freeze(),
            None => Bytes::new(),
        }
    }

    pub(crate) fn unfinished_len(&self) -> usize {
        self.unfinished.len()
    }

    pub(crate) fn take_unfinished(&mut self) -> Bytes {
        std::mem::take(&mut self.unfinished).freeze()
    }
}

/// Where the last blank line ends.
fn last_end(bytes: &[u8]) -> Option<usize> {
    let blank_lines: [&[u8]; 3] = [b"\n\n", b"\n\r\n", b"\r\r"];
    let mut line_ends = memrchr2_iter(b'\n', b'\r', bytes).map(|at| at + 1);
    line_ends.find(|&end| blank_lines.iter().any(|blank| bytes[..end].ends_with(blank)))
}

#[derive(Debug, Default, PartialEq)]
pub struct Event<'a> {
    pub(crate) name: &'a [u8],
    pub data: Cow<'a, [u8]>,
    /// Where it stands in its block, blank line included.
    pub span: Range<usize>,
    /// JSON with no `data:` before it, or with llama.cpp's `error:`. That is how some providers fail in mid-stream.
    pub is_bare: bool,
}

/// The events in `block`. The last need not be finished.
pub fn events(block: &[u8]) -> impl Iterator<Item = Event<'_>> {
    let mut at = 0;
    std::iter::from_fn(move || {
        let start = at;
        let (mut event, mut error) = (Event::default(), None);
        while at < block.len() {
            let line_start = at;
            let end = memchr2(b'\n', b'\r', &block[at..]).map_or(block.len(), |length| at + length);
            at = (end + if block[end..].starts_with(b"\r\n") { 2 } else { 1 }).min(block.len());
            let line = &block[line_start..end];
            let line = line.strip_prefix(b"\xEF\xBB\xBF").unwrap_or(line);
            event.is_bare |= line_start == start && matches!(line.first(), Some(b'{' | b'['));
            if line.is_empty() {
                break;
            } else if event.is_bare {
                event.data = Cow::Borrowed(&block[start..end]);
            } else if let Some(name) = line.strip_prefix(b"event:") {
                event.name = name.trim_ascii();
            } else if let Some(data) = line.strip_prefix(b"data:") {
                event.add_data(data.trim_ascii());
            } else if let Some(data) = line.strip_prefix(b"error:") {
                error = Some(data.trim_ascii());
            }
        }
        if let Some(data) = error {
            event.data = Cow::Borrowed(data);
            event.is_bare = true;
        }
        event.span = start..at;
        (at > start).then_some(event)
    })
}

impl<'a> Event<'a> {
    fn add_data(&mut self, line: &'a [u8]) {
        if self.data.is_empty() {
            self.data = Cow::Borrowed(line);
        } else {
            self.data.to_mut().push(b'\n');
            self.data.to_mut().extend_from_slice(line);
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(evenkeel_testkit::seeded())]

        #[test]
        fn events_are_the_same_wherever_the_stream_is_split(
            newline in prop::sample::select(vec!["\n", "\r\n", "\r"]),
            sizes in prop::collection::vec(1..40_usize, 1..20),
        ) {
            let text = ": ping\n\nevent: a\ndata: {\"x\":\ndata:1}\n\n\ndata: 日本\n\n".replace('\n', newline);
            let (mut framer, mut rest) = (Framer::default(), Bytes::from(text.clone()));
            let (mut passed, mut data) = (Vec::new(), Vec::new());
            for &size in sizes.iter().cycle().take(text.len()) {
                let block = framer.push(rest.split_to(size.min(rest.len())));
                data.extend(events(&block).map(|event| event.data.into_owned()).filter(|data| !data.is_empty()));
                passed.extend_from_slice(&block);
            }
            prop_assert_eq!(passed, text.as_bytes());
            prop_assert_eq!(data, ["{\"x\":\n1}".as_bytes(), "日本".as_bytes()]);
        }
    }
}
