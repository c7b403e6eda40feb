//! OpenAI's Responses.

use serde::Deserialize;

use crate::api::Api;
use crate::dialect::Dialect;
use crate::ending::{Content, Ending};
use crate::json::{Field, is, is_blank, is_set, object, plain_text};
use crate::stream::events::Meaning;
use crate::stream::signs::SignsOfLife;
use crate::stream::{EventKind, Grammar, Reader, progress_if};
use crate::usage::usage_beside;
use evenkeel_core::ErrorKind;

#[derive(Deserialize)]
struct Event<'a> {
    #[serde(borrow)]
    r#type: Field<'a>,
    error: Field<'a>,
    delta: Field<'a>,
    sequence_number: Field<'a>,
    obfuscation: Field<'a>,
    response: Option<Response<'a>>,
    item: Option<Item<'a>>,
}

#[derive(Default, Deserialize)]
struct Response<'a> {
    #[serde(borrow)]
    id: Field<'a>,
    status: Field<'a>,
    incomplete_details: Field<'a>,
    error: Field<'a>,
    usage: Field<'a>,
    service_tier: Field<'a>,
    output: Field<'a>,
}

#[derive(Deserialize)]
struct Item<'a> {
    #[serde(borrow)]
    r#type: Field<'a>,
}

impl Grammar for super::Responses {
    fn text_api(&self) -> Option<Api> {
        Some(Api::Responses)
    }

    fn signs_of_life(&self, first_events: &[u8]) -> Option<Box<dyn SignsOfLife>> {
        Some(Box::new(super::signs::Signs::new(first_events)?))
    }

    fn read_event(&self, reader: &mut Reader, name: &[u8], data: &[u8]) -> serde_json::Result<EventKind> {
        let event: Event<'_> = object(data)?;
        let response = event.response.unwrap_or_default();
        reader
            .note_usage(response.usage, usage_beside(response.usage, response.service_tier, response.output));
        reader.note_id(response.id);
        let name = plain_text(event.r#type).map_or(name, str::as_bytes);
        Ok(match meaning(name) {
            _ if is_set(event.error) || is_set(response.error) => EventKind::Failure,
            Meaning::End if is(response.status, "failed") => EventKind::Failure,
            Meaning::End => {
                let least = if name == b"response.incomplete" { Ending::Capped } else { Ending::Whole };
                reader.stop = reader
                    .stop
                    .max(Some(least.max(Ending::of_status(response.status, response.incomplete_details))));
                reader.has_output =
                    reader.has_output || response.output.is_some_and(|all| Content::of(all).has_output);
                EventKind::End
            }
            Meaning::Token if name.ends_with(b"_arguments.delta") || name.ends_with(b"_input.delta") => {
                progress_if(reader.count([event.delta]) && !is_blank(event.delta))
            }
            Meaning::Token if name.ends_with(b".delta") => {
                if name == b"response.refusal.delta" {
                    reader.stop = Some(Ending::Refused);
                }
                if plain_text(event.r#type).is_some() {
                    reader.expect_more(data, &[event.delta], &[event.sequence_number, event.obfuscation]);
                }
                progress_if(reader.count([event.delta]))
            }
            meaning => reader.kind(meaning, event.item.and_then(|item| item.r#type)),
        })
    }

    /// Both the documented flat form and the nested one that the SDK raises on.
    fn error_event(&self, kind: ErrorKind, message: &str) -> String {
        let nested = Dialect::OpenAi.envelope(kind.status(), kind.as_str(), message);
        let text = serde_json::Value::from(message);
        let flat =
            format!(r#""type":"error","code":"{kind}","message":{text},"param":null,"sequence_number":0"#);
        format!("event: error\ndata: {{{flat},{}\n\n", &nested[1..])
    }
}

fn meaning(name: &[u8]) -> Meaning {
    let has = |part: &str| memchr::memmem::find(name, part.as_bytes()).is_some();
    match name {
        b"response.completed" | b"response.incomplete" => Meaning::End,
        // Azure sends this first, and the reason in the next event. If none comes, the stream has ended short.
        b"response.failed" => Meaning::Nothing,
        _ if name.ends_with(b".delta") || name.ends_with(b".partial_image") => Meaning::Token,
        b"response.compaction.compacting" => Meaning::Work,
        _ if has("_call.") || has(".mcp_list_tools.") || has(".shell_call_") => Meaning::Work,
        _ if name.ends_with(b".added") || name.ends_with(b".done") => Meaning::Part,
        b"error" => Meaning::Error,
        _ => Meaning::Nothing,
    }
}
