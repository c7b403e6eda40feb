//! Gemini's Interactions.

use serde::Deserialize;

use crate::ending::Ending;
use crate::framing::sse;
use crate::json::{Field, is, is_blank, is_set, object, plain_text};
use crate::stream::events::Meaning;
use crate::stream::{EventKind, Grammar, Reader};
use crate::usage::usage_beside;
use evenkeel_core::ErrorKind;

#[derive(Deserialize)]
struct Event<'a> {
    #[serde(borrow)]
    event_type: Field<'a>,
    error: Field<'a>,
    status: Field<'a>,
    interaction: Option<Interaction<'a>>,
    #[serde(alias = "delta")]
    step: Option<Step<'a>>,
}

#[derive(Default, Deserialize)]
struct Interaction<'a> {
    #[serde(borrow)]
    id: Field<'a>,
    status: Field<'a>,
    usage: Field<'a>,
    service_tier: Field<'a>,
}

#[derive(Default, Deserialize)]
struct Step<'a> {
    #[serde(borrow)]
    r#type: Field<'a>,
    text: Field<'a>,
    arguments: Field<'a>,
}

#[derive(Debug)]
pub(crate) struct Interactions;

impl Grammar for Interactions {
    fn read_event(&self, reader: &mut Reader, name: &[u8], data: &[u8]) -> serde_json::Result<EventKind> {
        let event: Event<'_> = object(data)?;
        let (interaction, step) = (event.interaction.unwrap_or_default(), event.step.unwrap_or_default());
        reader.note_usage(interaction.usage, usage_beside(interaction.usage, interaction.service_tier, None));
        reader.note_id(interaction.id);
        reader.count([step.text, step.arguments]);
        Ok(match meaning(plain_text(event.event_type).map_or(name, str::as_bytes)) {
            _ if is_set(event.error) => EventKind::Failure,
            Meaning::End if is(interaction.status, "failed") => EventKind::Failure,
            Meaning::End => {
                reader.stop = Some(Ending::of_status(interaction.status, None));
                EventKind::End
            }
            Meaning::Token if plain_text(step.arguments).is_some() && is_blank(step.arguments) => {
                EventKind::Quiet
            }
            // The turn may stop here, to wait for the results of the caller's functions.
            _ if is(event.status, "requires_action") => {
                reader.has_finish = true;
                EventKind::Progress
            }
            meaning => reader.kind(meaning, step.r#type),
        })
    }

    fn has_error_form(&self, event: &sse::Event<'_>) -> bool {
        event.name == b"error"
    }

    fn error_event(&self, kind: ErrorKind, message: &str) -> String {
        let error = serde_json::json!({"code": kind.as_str(), "message": message});
        format!("event: error\ndata: {{\"event_type\":\"error\",\"error\":{error}}}\n\n")
    }
}

fn meaning(name: &[u8]) -> Meaning {
    match name {
        b"step.delta" | b"content.delta" => Meaning::Token,
        b"step.start" | b"step.stop" | b"content.start" | b"content.stop" => Meaning::Part,
        b"interaction.completed" | b"interaction.complete" | b"interaction.cancelled" => Meaning::End,
        b"error" => Meaning::Error,
        _ => Meaning::Nothing,
    }
}
