//! Anthropic's Messages.

use serde::Deserialize;

use crate::provider::json::{Field, is_set, object, plain_text};
use crate::provider::stream::events::{Meaning, meaning};
use crate::provider::stream::{EventKind, Grammar, Reader};
use crate::provider::usage::Stated;

#[derive(Deserialize)]
struct Event<'a> {
    #[serde(borrow)]
    r#type: Field<'a>,
    error: Field<'a>,
    usage: Field<'a>,
    message: Option<Message<'a>>,
    delta: Option<Delta<'a>>,
    content_block: Option<Block<'a>>,
}

#[derive(Deserialize)]
struct Block<'a> {
    #[serde(borrow)]
    r#type: Field<'a>,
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

pub(crate) fn read(reader: &mut Reader, name: &[u8], data: &[u8]) -> serde_json::Result<EventKind> {
    let event: Event<'_> = object(data)?;
    if let Some(latest) = event.usage.or(event.message.and_then(|message| message.usage)) {
        reader.stated.update(Stated::read(latest));
        reader.reported = reader.stated.usage();
    }
    Ok(match meaning(Grammar::Messages, plain_text(event.r#type).map_or(name, str::as_bytes)) {
        _ if is_set(event.error) => EventKind::Failure,
        Meaning::Token => {
            let delta = event.delta.unwrap_or_default();
            let outputs = [delta.text, delta.thinking, delta.partial_json];
            if reader.count(outputs) && plain_text(event.r#type).is_some() {
                reader.expect_more(data, &outputs, &[]);
            }
            EventKind::Progress
        }
        meaning => reader.kind(meaning, event.content_block.and_then(|block| block.r#type)),
    })
}
