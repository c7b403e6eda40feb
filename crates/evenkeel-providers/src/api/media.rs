//! OpenAI's streams of images, transcripts and speech.

use serde::Deserialize;

use super::chat;
use crate::json::{Field, is_set, object, plain_text};
use crate::stream::events::{Meaning, meaning};
use crate::stream::{EventKind, Grammar, Reader};
use crate::usage::usage;

#[derive(Deserialize)]
struct Event<'a> {
    #[serde(borrow)]
    r#type: Field<'a>,
    error: Field<'a>,
    usage: Field<'a>,
    choices: Field<'a>,
}

pub(crate) fn read(reader: &mut Reader, name: &[u8], data: &[u8]) -> serde_json::Result<EventKind> {
    let event: Event<'_> = object(data)?;
    // vLLM streams a transcript as chat.
    if event.choices.is_some() {
        return chat::stream::read(reader, data);
    }
    reader.note_usage(event.usage, usage(event.usage));
    let name = plain_text(event.r#type).map_or(name, str::as_bytes);
    Ok(match meaning(Grammar::Media, name) {
        _ if is_set(event.error) => EventKind::Failure,
        // Some speech servers send bare segments and no last event.
        Meaning::Nothing if name.is_empty() => reader.unknown_event(),
        meaning => reader.kind(meaning, None),
    })
}
