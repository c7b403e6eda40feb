//! Keeps the meaning of what the target's API has no field for, by saying it in words or by holding the reply to it.
//! What can be kept in neither way blocks.

use super::models::Model;
use super::omissions::{Omissions, Refusal};
use super::request::{Format, Media, MediaSource, Part, Request, Role, Turn};
use super::schema::root_of_arguments;
use super::stop::{LONGEST_SEQUENCE, MOST_SEQUENCES};
use crate::api::Api;
use crate::json::text::Text;

/// Opens a result that has `is_error`.
pub(super) const TOOL_FAILED: &str = "Error: the tool call failed.";
const ASK_FOR_JSON: &str = "Reply in JSON.";
const ASK_FOR_SCHEMA: &str = "Reply with one JSON object that fits this JSON Schema: ";
const MESSAGES_IMAGES: [&str; 4] = ["image/png", "image/jpeg", "image/gif", "image/webp"];

/// What the provider is not told, and its reply is held to.
#[derive(Debug, Default)]
pub(super) struct Enforced {
    pub(super) stops: Vec<String>,
    pub(super) is_one_call: bool,
}

pub(super) fn fit(
    request: &mut Request<'_>,
    api: Api,
    model: &Model,
    omissions: &mut Omissions<'_>,
) -> Result<Enforced, Refusal> {
    if model.makes_media {
        omissions.block("output_media")?;
    }
    for turn in request.turns.iter_mut().filter(|turn| turn.role == Role::User) {
        fit_parts(&mut turn.parts, api, omissions)?;
    }
    if let Some(Format::Schema { description, .. }) = request.format.as_ref().map(|format| &format.value)
        && matches!(api, Api::Messages | Api::Gemini)
        && !description.is_blank()
    {
        request.system.push(description.clone());
    }
    if matches!(api, Api::Chat | Api::Responses) {
        fit_format(request, api, model, omissions);
    }
    for tool in request.tools.iter_mut().filter(|_| api != Api::Gemini) {
        if let Some(schema) = root_of_arguments(&tool.schema, api != Api::Messages, omissions) {
            tool.schema = schema.into();
        }
    }
    let is_one_call = request.one_call.take_if(|_| api == Api::Gemini).is_some();
    Ok(Enforced { stops: take_stops(request, api, model, omissions)?, is_one_call })
}

/// OpenAI takes `json_object` only if the turns have the word "json" in them, and some servers take nothing stricter.
fn fit_format(request: &mut Request<'_>, api: Api, model: &Model, omissions: &mut Omissions<'_>) {
    let Some(format) = &mut request.format else { return };
    if let Format::Schema { schema, description, .. } = &format.value {
        if api == Api::Chat && !model.takes_schema {
            omissions.drop(format.field);
            request.system.push(description.clone());
            request.system.push(Text::plain(&format!("{ASK_FOR_SCHEMA}{schema}")).into_owned());
            format.value = Format::AnyJson;
        }
        return;
    }
    let system = request.system.iter().filter(|_| api == Api::Chat);
    let mut texts = system.chain(request.turns.iter().flat_map(|turn| &turn.parts).filter_map(Part::text));
    if texts
        .any(|text| text.as_escaped().as_bytes().windows(4).any(|word| word.eq_ignore_ascii_case(b"json")))
    {
        return;
    }
    match api {
        Api::Chat => request.system.push(Text::plain(ASK_FOR_JSON)),
        _ => request
            .turns
            .insert(0, Turn { role: Role::User, parts: vec![Part::Text(Text::plain(ASK_FOR_JSON))] }),
    }
}

fn fit_parts(parts: &mut Vec<Part<'_>>, api: Api, omissions: &mut Omissions<'_>) -> Result<(), Refusal> {
    for part in parts.iter_mut() {
        if let Some(name) = part.media().and_then(|media| refused_as(media, api)) {
            omissions.block(name)?;
        }
        if let Part::Result(result) = part {
            fit_parts(&mut result.content, api, omissions)?;
            if matches!(api, Api::Chat | Api::Responses) && std::mem::take(&mut result.is_error) {
                result.content.insert(0, Part::Text(Text::plain(TOOL_FAILED)));
            }
        }
    }
    parts.retain(|part| part.media().is_none_or(|media| refused_as(media, api).is_none()));
    Ok(())
}

/// The name under which a file blocks, if the API does not take it.
fn refused_as<'a>(media: &'a Media<'_>, api: Api) -> Option<&'a str> {
    match (api, &media.source) {
        (Api::Chat, MediaSource::Url(_)) if media.is_pdf => Some("file_url"),
        (Api::Messages, MediaSource::Base64 { mime, .. })
            if !media.is_pdf && !MESSAGES_IMAGES.contains(&&**mime) =>
        {
            Some(mime)
        }
        _ => None,
    }
}

/// Takes out the stop sequences that the target would refuse.
fn take_stops(
    request: &mut Request<'_>,
    api: Api,
    model: &Model,
    omissions: &mut Omissions<'_>,
) -> Result<Vec<String>, Refusal> {
    let Some(stop) = &mut request.stop else { return Ok(Vec::new()) };
    let mut ours = Vec::new();
    for sequence in std::mem::take(&mut stop.value).into_iter().filter(|sequence| !sequence.is_empty()) {
        if stop.value.len() < model.most_stops && !(api == Api::Messages && sequence.is_blank()) {
            stop.value.push(sequence);
        } else if ours.len() < MOST_SEQUENCES && sequence.decode().len() <= LONGEST_SEQUENCE {
            ours.push(sequence.decode().into_owned());
        } else {
            omissions.block(stop.field)?;
        }
    }
    Ok(ours)
}
