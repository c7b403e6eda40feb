//! OpenAI's streams of images, transcripts and speech.

use serde::Deserialize;

use super::Chat;
use crate::json::{Field, is_set, object, plain_text};
use crate::stream::events::Meaning;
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

#[derive(Debug)]
pub(crate) struct Media;

impl Grammar for Media {
    fn read_event(&self, reader: &mut Reader, name: &[u8], data: &[u8]) -> serde_json::Result<EventKind> {
        let event: Event<'_> = object(data)?;
        // vLLM streams a transcript as chat.
        if event.choices.is_some() {
            return Chat.read_event(reader, name, data);
        }
        reader.note_usage(event.usage, usage(event.usage));
        let name = plain_text(event.r#type).map_or(name, str::as_bytes);
        Ok(match meaning(name) {
            _ if is_set(event.error) => EventKind::Failure,
            // Some speech servers send bare segments and no last event.
            Meaning::Nothing if name.is_empty() => reader.unknown_event(),
            meaning => reader.kind(meaning, None),
        })
    }

    fn is_media(&self) -> bool {
        true
    }
}

fn meaning(name: &[u8]) -> Meaning {
    match name {
        _ if name.ends_with(b".delta") || name.ends_with(b".partial_image") => Meaning::Token,
        b"transcript.text.segment" => Meaning::Token,
        b"image_generation.completed" | b"image_edit.completed" => Meaning::End,
        b"transcript.text.done" | b"transcription.done" | b"speech.audio.done" => Meaning::End,
        b"error" => Meaning::Error,
        _ => Meaning::Nothing,
    }
}
