//! OpenAI's Responses.

use serde::Deserialize;

use super::{Reader, Sign, progress_if};
use crate::provider::json::{Field, is, is_set, object, plain_text};
use crate::provider::usage::usage;

#[derive(Deserialize)]
struct Event<'a> {
    #[serde(borrow)]
    r#type: Field<'a>,
    error: Field<'a>,
    delta: Field<'a>,
    sequence_number: Field<'a>,
    obfuscation: Field<'a>,
    response: Option<Response<'a>>,
}

#[derive(Default, Deserialize)]
struct Response<'a> {
    #[serde(borrow)]
    id: Field<'a>,
    status: Field<'a>,
    error: Field<'a>,
    usage: Field<'a>,
}

pub(super) fn read(reader: &mut Reader, name: &[u8], data: &[u8]) -> serde_json::Result<Sign> {
    let event: Event<'_> = object(data)?;
    let response = event.response.unwrap_or_default();
    reader.reported = usage(response.usage).or(reader.reported);
    Ok(match plain_text(event.r#type).map_or(name, str::as_bytes) {
        _ if is_set(event.error) || is_set(response.error) => Sign::Failure,
        b"error" => Sign::Failure,
        // Azure sends this first, and the reason in the next event. If none comes, the stream has ended short.
        b"response.failed" => Sign::Quiet,
        b"response.completed" | b"response.incomplete" if is(response.status, "failed") => Sign::Failure,
        b"response.completed" | b"response.incomplete" => Sign::End,
        b"response.created" => {
            reader.id = plain_text(response.id).map(str::to_owned);
            Sign::Quiet
        }
        name if name.ends_with(b".delta") => {
            if plain_text(event.r#type).is_some() {
                reader.expect_more(data, &[event.delta], &[event.sequence_number, event.obfuscation]);
            }
            progress_if(reader.count([event.delta]))
        }
        name => progress_if(name.ends_with(b".partial_image")),
    })
}
