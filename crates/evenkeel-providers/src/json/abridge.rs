//! Most of a large request is a few long strings, which serde_json walks one escape at a time. Whole blocks can
//! be proved harmless several times faster, and left out of what it is given.

use std::borrow::Cow;
use std::ops::Range;

/// A string that is shorter than this comes through whole.
pub(crate) const KEPT: usize = 128;
const BLOCK: usize = 64;
/// Cutting a smaller document saves less than copying it costs.
const LEAST: usize = 768;

/// A document without the middles of its long strings. It is JSON exactly if the original is.
pub(crate) struct Abridged<'a> {
    pub(crate) json: Cow<'a, [u8]>,
    cuts: Vec<Range<usize>>,
}

impl<'a> Abridged<'a> {
    pub(crate) fn whole(json: &'a [u8]) -> Self {
        Self { json: json.into(), cuts: Vec::new() }
    }

    pub(crate) fn new(json: &'a [u8]) -> Self {
        let (mut cuts, mut start) = (Vec::new(), 1);
        while json.len() >= LEAST && start < json.len() {
            let end = plain_end(json, start);
            cuts.extend(middle(json, start..end));
            start = end + BLOCK;
        }
        if cuts.is_empty() {
            return Self::whole(json);
        }
        let starts = std::iter::once(0).chain(cuts.iter().map(|cut| cut.end));
        let ends = cuts.iter().map(|cut| cut.start).chain([json.len()]);
        let kept: Vec<_> = starts.zip(ends).map(|(start, end)| &json[start..end]).collect();
        Self { json: kept.concat().into(), cuts }
    }

    /// Where the byte at `at` stands in the original.
    pub(crate) fn original(&self, at: usize) -> usize {
        self.cuts.iter().fold(at, |at, cut| if cut.start <= at { at + cut.len() } else { at })
    }
}

/// Where the plain blocks from `start` end. `start` is not zero.
pub(super) fn plain_end(json: &[u8], start: usize) -> usize {
    let blocks = json[start - 1..].windows(BLOCK + 1).step_by(BLOCK);
    start + BLOCK * blocks.take_while(|block| is_plain(block)).count()
}

/// Whether, after its first byte, `block` has nothing that could end a string or be wrong in one.
/// It has no branch, so that the compiler checks many bytes at once.
fn is_plain(block: &[u8]) -> bool {
    let is_odd = |before: u8, byte: u8| {
        let is_quote = byte == b'"';
        let is_escapable = is_quote | (byte == b'n') | (byte == b't') | (byte == b'r') | (byte == b'/');
        let is_escaped = before == b'\\';
        (byte < b' ') | (is_escaped & !is_escapable) | (!is_escaped & is_quote)
    };
    (0..BLOCK).fold(0, |odd, at| odd | u8::from(is_odd(block[at], block[at + 1]))) == 0
}

/// The part of a run of plain blocks that can go.
fn middle(json: &[u8], run: Range<usize>) -> Option<Range<usize>> {
    let splits_nothing = |&at: &usize| json[at - 1] != b'\\' && !(0x80..0xC0).contains(&json[at]);
    let mut places = (run.start + KEPT + 1..run.end).filter(splits_nothing);
    let cut = places.next()?..places.next_back()?;
    // Outside a string such a byte is an error, which the parser will still meet. The first may close a string.
    let is_text = |byte: &u8| !b" ,:[]{}0123456789+-.Etruefalsn".contains(byte);
    json[run.start + 1..cut.start].iter().any(is_text).then_some(cut)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::json::is_json;

    const TEXTS: [&str; 6] = ["prose ", r#"a \"b\"\n"#, "日本語", "1, ", r"\\", r"\u00e9"];
    const SEAMS: [&str; 9] = [r#"",""#, r#"\\",""#, r#"\\","#, r#"","#, "\"", r"\x", r"\u12", "\n", ""];

    #[test]
    fn a_long_prompt_shrinks_and_what_follows_it_is_found() {
        let json = format!(r#"["{}",7]"#, r#"She said \"so\".\n"#.repeat(10_000));
        let short = Abridged::new(json.as_bytes());
        assert!(short.json.len() < 300 && is_json(&short.json));
        assert_eq!((short.original(1), short.original(short.json.len() - 2)), (1, json.len() - 2));
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 3000, ..evenkeel_testkit::seeded() })]

        #[test]
        fn skipping_blocks_finds_the_true_end_of_a_string(
            parts in prop::collection::vec((0..6_usize, 0..40_usize), 1..6),
        ) {
            let text: String = parts.iter().map(|&(text, times)| TEXTS[text].repeat(times)).collect();
            let json = format!("\"{text}\",\"{text}\"");
            prop_assert_eq!(crate::json::node::string_end(json.as_bytes(), 1), text.len() + 2);
        }

        #[test]
        fn it_is_json_exactly_if_the_original_is(
            parts in prop::collection::vec((0..6_usize, 0..900_usize, 0..9_usize), 1..4),
        ) {
            let parts = parts.iter().map(|&(text, times, seam)| TEXTS[text].repeat(times) + SEAMS[seam]);
            let json = format!("[\"{}\"]", parts.collect::<String>());
            let short = Abridged::new(json.as_bytes());
            prop_assert_eq!(is_json(&short.json), is_json(json.as_bytes()));
            prop_assert!(str::from_utf8(&short.json).is_ok());
        }
    }
}
