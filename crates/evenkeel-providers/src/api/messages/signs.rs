//! A held message opens once, and then shows life by a `message_delta` with no stop reason.

use crate::framing::sse;
use crate::json::edit::Object;
use crate::json::elements;
use crate::stream::signs::{SignsOfLife, of_type, write_event};

const NO_NEWS: &str = r#"{"type":"message_delta","delta":{"stop_reason":null,"stop_sequence":null},"usage":{"output_tokens":0}}"#;

pub(super) struct Signs {
    opening: String,
    has_opened: bool,
}

impl Signs {
    /// `None` if the message opens with part of its answer, which a later attempt could not take back.
    pub(super) fn new(first_events: &[u8]) -> Option<Self> {
        let opening = sse::events(first_events).find_map(|event| {
            of_type(&event, "message_start").filter(|start| !start.has("message.content"))?;
            String::from_utf8(event.data.to_vec()).ok()
        })?;
        Some(Self { opening, has_opened: false })
    }
}

impl SignsOfLife for Signs {
    fn next_sign(&mut self, out: &mut Vec<u8>) {
        if !std::mem::replace(&mut self.has_opened, true) {
            write_event("message_start", &self.opening, out);
        }
        write_event("message_delta", NO_NEWS, out);
    }

    fn rewrite(&mut self, event: &sse::Event<'_>, out: &mut Vec<u8>) -> bool {
        let Some(start) = of_type(event, "message_start") else { return false };
        if *event.data != *self.opening.as_bytes() {
            restate(&start, out);
        }
        true
    }
}

/// Says what another attempt's opening holds, such as its input tokens, in events that may follow the first.
fn restate(start: &Object<'_>, out: &mut Vec<u8>) {
    let mut index = 0;
    elements(start.get("message.content").unwrap_or("[]"), |block| {
        let opens =
            format!(r#"{{"type":"content_block_start","index":{index},"content_block":{}}}"#, block.get());
        write_event("content_block_start", &opens, out);
        write_event(
            "content_block_stop",
            &format!(r#"{{"type":"content_block_stop","index":{index}}}"#),
            out,
        );
        index += 1;
    });
    let Some(mut delta) = Object::read(NO_NEWS.as_bytes()) else { return };
    for (from, to) in [
        ("message.usage", "usage"),
        ("message.stop_reason", "delta.stop_reason"),
        ("message.container", "delta.container"),
    ] {
        if let Some(json) = start.get(from) {
            delta.set_json(to, json.to_owned());
        }
    }
    delta.set("usage.output_tokens", start.number("message.usage.output_tokens").unwrap_or(0.0) as u64);
    write_event("message_delta", &delta.finish(), out);
}
