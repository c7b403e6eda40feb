//! Nearly every event of a stream is the one before it with another token. Seeing that takes a tenth of the
//! time of parsing it.

use std::ops::Range;

use serde::Deserialize;
use serde_json::value::RawValue;

use crate::json::{Field, span};

/// The last event, with holes where the next may differ. It fits nothing while it is empty.
#[derive(Debug, Default)]
pub(super) struct EventTemplate {
    event: Vec<u8>,
    /// In order, each with whether it is the token's.
    holes: Vec<(Range<usize>, bool)>,
}

/// A larger event holds an image or the like, and will not come again.
const LARGEST: usize = 1024;

impl EventTemplate {
    pub(super) fn clear(&mut self) {
        self.holes.clear();
    }

    /// `noise` is the fields of `event` that change each time and mean nothing here.
    pub(super) fn learn(&mut self, event: &[u8], token: &RawValue, noise: &[Field<'_>]) {
        if event.len() <= LARGEST {
            event.clone_into(&mut self.event);
            self.holes.push((span(event, token), true));
            self.holes.extend(noise.iter().flatten().map(|field| (span(event, field), false)));
            self.holes.sort_unstable_by_key(|(hole, _)| hole.start);
        }
    }

    /// The token of `event`, if that has one JSON value in each hole and is otherwise the same bytes.
    pub(super) fn token_in<'a>(&self, mut event: &'a [u8]) -> Field<'a> {
        let (mut token, mut at) = (None, 0);
        for (hole, is_token) in &self.holes {
            event = event.strip_prefix(&self.event[at..hole.start])?;
            let value = <&RawValue>::deserialize(&mut serde_json::Deserializer::from_slice(event)).ok()?;
            event = &event[span(event, value).end..];
            at = hole.end;
            token = token.or(is_token.then_some(value));
        }
        token.filter(|token| event == &self.event[at..] && token.get() != "null")
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::super::{Api, Reader, sse};

    const VALUES: [&str; 9] =
        [r#""a""#, r#""longer \"text\"""#, r#""""#, "null", "7", "[{}]", r#""cut"#, r#""a","error":1"#, ""];
    const EVENTS: [&str; 7] = [
        r#"{"choices":[{"index":0,"delta":{"content":A},"finish_reason":null}],"obfuscation":B}"#,
        r#"{"choices":[{"delta":{"content":A,"refusal":B}}]}"#,
        r#"{"choices":[{"index":0,"delta":{"content":A}},{"index":1,"delta":{"content":"b"}}]}"#,
        r#"{"choices":[{"index":0,"delta":{},"finish_reason":A}]}"#,
        r#"{"type":"content_block_delta","delta":{"text":A}}"#,
        r#"{"type":"response.output_text.delta","sequence_number":B,"delta":A}"#,
        r#"{"delta":A}"#,
    ];

    proptest! {
        #![proptest_config(evenkeel_testkit::seeded())]

        #[test]
        fn a_stream_reads_the_same_without_the_mould(
            api in prop::sample::select(&[Api::Chat, Api::Messages, Api::Responses][..]),
            runs in prop::collection::vec((0..7_usize, prop::collection::vec((0..9_usize, 0..9_usize), 1..9)), 1..9),
        ) {
            let grammar = api.text().unwrap();
            let (mut quick, mut thorough) = (Reader::new(grammar), Reader::new(grammar));
            for (shape, (a, b)) in runs.iter().flat_map(|(shape, run)| run.iter().map(|values| (*shape, *values))) {
                let data = EVENTS[shape].replace('A', VALUES[a]).replace('B', VALUES[b]).into_bytes().into();
                let name = if b % 2 == 0 { "x.delta" } else { "" }.as_bytes();
                let event = sse::Event { name, data, ..sse::Event::default() };
                thorough.template.clear();
                prop_assert_eq!(quick.read(&event), thorough.read(&event));
                prop_assert_eq!((quick.usage(0), quick.is_whole()), (thorough.usage(0), thorough.is_whole()));
            }
        }
    }
}
