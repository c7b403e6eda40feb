//! Ends an answer at the stop sequences that its provider could not be given.

use crate::json::text::Text;

/// The most sequences that are looked for, and the longest, in bytes. OpenAI takes four.
pub(super) const MOST_SEQUENCES: usize = 64;
pub(super) const LONGEST_SEQUENCE: usize = 256;

/// Text is compared in UTF-16, as JSON escapes it, so a character may be spelt in any way and split between events.
#[derive(Debug)]
pub(super) struct StopScanner {
    sequences: Vec<Vec<u16>>,
    /// The end of the text so far, if a sequence may begin with it. It is escaped.
    held: String,
}

/// The text that may be shown.
pub(super) struct Scanned {
    pub(super) text: Text<'static>,
    /// Which sequence follows it.
    pub(super) stopped_by: Option<usize>,
}

impl StopScanner {
    pub(super) fn new(sequences: &[String]) -> Option<Self> {
        let sequences: Vec<_> = sequences.iter().map(|sequence| sequence.encode_utf16().collect()).collect();
        (!sequences.is_empty()).then_some(Self { sequences, held: String::new() })
    }

    pub(super) fn push(&mut self, more: &Text<'_>) -> Scanned {
        let mut text = std::mem::take(&mut self.held) + more.as_escaped();
        let (mut recent, mut starts) = (Vec::new(), Vec::new());
        for (start, unit) in utf16(&text) {
            if recent.len() == 2 * LONGEST_SEQUENCE {
                recent.drain(..LONGEST_SEQUENCE);
                starts.drain(..LONGEST_SEQUENCE);
            }
            recent.push(unit);
            starts.push(start);
            let ends_here =
                |sequence: &Vec<u16>| sequence.last() == Some(&unit) && recent.ends_with(sequence);
            if let Some(found) = self.sequences.iter().position(ends_here) {
                let before = &text[..starts[recent.len() - self.sequences[found].len()]];
                return Scanned { text: Text::escaped(before.to_owned()), stopped_by: Some(found) };
            }
        }
        let may_begin =
            |&at: &usize| self.sequences.iter().any(|sequence| sequence.starts_with(&recent[at..]));
        if let Some(at) = (0..recent.len()).find(may_begin) {
            self.held = text.split_off(starts[at]);
        }
        Scanned { text: Text::escaped(text), stopped_by: None }
    }

    /// What was held back, now that the text has ended.
    pub(super) fn finish(&mut self) -> Text<'static> {
        Text::escaped(std::mem::take(&mut self.held))
    }
}

/// The code units of the inside of a JSON string, each with the place where it is written.
pub(super) fn utf16(escaped: &str) -> impl Iterator<Item = (usize, u16)> {
    let (mut chars, mut low_half) = (escaped.char_indices(), None);
    std::iter::from_fn(move || {
        if low_half.is_some() {
            return low_half.take();
        }
        let (at, mut c) = chars.next()?;
        if c == '\\' {
            c = match chars.next()?.1 {
                'u' => {
                    let digits = chars.by_ref().take(4).filter_map(|(_, digit)| digit.to_digit(16));
                    return Some((at, digits.fold(0, |unit, digit| unit * 16 + digit as u16)));
                }
                'b' => '\u{8}',
                'f' => '\u{c}',
                'n' => '\n',
                'r' => '\r',
                't' => '\t',
                itself => itself,
            };
        }
        let mut units = [0; 2];
        let units = c.encode_utf16(&mut units);
        low_half = units.get(1).map(|&unit| (at, unit));
        Some((at, units[0]))
    })
}
