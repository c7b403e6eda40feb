//! Anthropic's Messages.

use serde::Deserialize;

use super::{Reader, Sign};
use crate::Usage;
use crate::provider::json::{Field, is_set, object, plain_text};
use crate::provider::usage::usage;

#[derive(Deserialize)]
struct Event<'a> {
    #[serde(borrow)]
    r#type: Field<'a>,
    error: Field<'a>,
    usage: Field<'a>,
    message: Option<Message<'a>>,
    delta: Option<Delta<'a>>,
}

#[derive(Deserialize)]
struct Message<'a> {
    #[serde(borrow)]
    usage: Field<'a>,
}

#[derive(Default, Deserialize)]
struct Delta<'a> {
    #[serde(borrow)]
    text: Field<'a>,
    thinking: Field<'a>,
    partial_json: Field<'a>,
}

pub(super) fn read(reader: &mut Reader, name: &[u8], data: &[u8]) -> serde_json::Result<Sign> {
    let event: Event<'_> = object(data)?;
    if let Some(latest) = usage(event.usage.or(event.message.and_then(|message| message.usage))) {
        // The first event has the input and the last the output, and the last may repeat only part of the input.
        let input = reader.reported.filter(|first| first.input > latest.input).unwrap_or(latest);
        reader.reported = Some(Usage { output: latest.output, ..input });
    }
    Ok(match plain_text(event.r#type).map_or(name, str::as_bytes) {
        _ if is_set(event.error) => Sign::Failure,
        b"error" => Sign::Failure,
        b"message_stop" => Sign::End,
        b"message_delta" => Sign::Progress,
        b"content_block_delta" => {
            let delta = event.delta.unwrap_or_default();
            let outputs = [delta.text, delta.thinking, delta.partial_json];
            if reader.count(outputs) && plain_text(event.r#type).is_some() {
                reader.expect_more(data, &outputs, &[]);
            }
            Sign::Progress
        }
        _ => Sign::Quiet,
    })
}
