//! Anthropic's Messages.

use serde::Deserialize;

use crate::api::Api;
use crate::dialect::Dialect;
use crate::ending::voids_answer;
use crate::framing::sse;
use crate::json::{Field, is, is_blank, is_set, object, plain_text};
use crate::stream::events::Meaning;
use crate::stream::signs::SignsOfLife;
use crate::stream::{EventKind, Grammar, Reader, progress_if};
use crate::usage::Stated;
use evenkeel_core::ErrorKind;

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
    text: Field<'a>,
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
    stop_reason: Field<'a>,
}

impl Grammar for super::Messages {
    fn text_api(&self) -> Option<Api> {
        Some(Api::Messages)
    }

    fn signs_of_life(&self, first_events: &[u8]) -> Option<Box<dyn SignsOfLife>> {
        Some(Box::new(super::signs::Signs::new(first_events)?))
    }

    fn read_event(&self, reader: &mut Reader, name: &[u8], data: &[u8]) -> serde_json::Result<EventKind> {
        let event: Event<'_> = object(data)?;
        if let Some(latest) = event.usage.or(event.message.and_then(|message| message.usage)) {
            let stated = Stated::read(latest);
            reader.note_usage(Some(latest), stated.usage());
            reader.stated.update(stated);
            reader.reported = reader.stated.usage();
        }
        let delta = event.delta.unwrap_or_default();
        if let Some(reason) = voids_answer(delta.stop_reason) {
            return Ok(EventKind::Botched(reason));
        }
        reader.note_stop(delta.stop_reason);
        Ok(match meaning(plain_text(event.r#type).map_or(name, str::as_bytes)) {
            _ if is_set(event.error) => EventKind::Failure,
            Meaning::Token if delta.partial_json.is_some() => {
                reader.count([delta.partial_json]);
                progress_if(!is_blank(delta.partial_json))
            }
            Meaning::Token => {
                let outputs = [delta.text, delta.thinking];
                if reader.count(outputs) && plain_text(event.r#type).is_some() {
                    reader.expect_more(data, &outputs, &[]);
                }
                progress_if(!is(delta.text, ""))
            }
            meaning => {
                reader.count(event.content_block.as_ref().map(|block| block.text));
                reader.kind(meaning, event.content_block.and_then(|block| block.r#type))
            }
        })
    }

    fn has_error_form(&self, event: &sse::Event<'_>) -> bool {
        event.name == b"error"
    }

    fn error_event(&self, kind: ErrorKind, message: &str) -> String {
        format!(
            "event: error\ndata: {}\n\n",
            Dialect::Anthropic.envelope(kind.status(), kind.as_str(), message)
        )
    }
}

fn meaning(name: &[u8]) -> Meaning {
    match name {
        b"content_block_delta" => Meaning::Token,
        b"message_delta" => Meaning::Work,
        b"content_block_start" | b"content_block_stop" => Meaning::Part,
        b"message_stop" => Meaning::End,
        b"error" => Meaning::Error,
        _ => Meaning::Nothing,
    }
}
