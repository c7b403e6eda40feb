//! Writes the neutral form as a Gemini request.

use crate::provider::translate::build::{Json, object};
use crate::provider::translate::models::{Model, Reasoning};
use crate::provider::translate::omissions::Omissions;
use crate::provider::translate::request::{
    Choice, Format, Level, Media, PDF, Part, Request, Role, Source, clamped,
};

/// What Google takes in place of a signature on a call that Gemini did not make.
pub(super) const UNSIGNED: &str = "skip_thought_signature_validator";

/// The model's name may be the caller's, so it is encoded to stay one segment of the path.
pub(crate) fn path(model: &str, streams: bool) -> String {
    let mut path = "/v1beta/models/".to_owned();
    for byte in model.trim_start_matches("models/").bytes() {
        if byte.is_ascii_alphanumeric() || b"-._@".contains(&byte) {
            path.push(byte.into());
        } else {
            path.push_str(&format!("%{byte:02X}"));
        }
    }
    path + if streams { ":streamGenerateContent?alt=sse" } else { ":generateContent" }
}

pub(crate) fn write_request<'a>(
    request: &'a Request<'a>,
    model: &Model,
    omissions: &mut Omissions<'_>,
) -> Json<'a> {
    let (mut contents, mut has_ids) = (Vec::new(), false);
    for turn in &request.turns {
        if turn.role == Role::User {
            write_user(&turn.parts, has_ids, model, &mut contents);
        } else {
            // Vertex refuses ids, so they go only to a deployment that issued them.
            has_ids = turn.parts.iter().any(|part| matches!(part, Part::Sealed(seal) if seal.id.is_some()));
            contents.push(object! { "role": "model", "parts": write_model(&turn.parts, has_ids) });
        }
    }
    // `parameters` and `responseSchema` take only a subset of JSON Schema.
    let functions = Json::list(request.tools.iter().map(|tool| {
        if tool.is_strict {
            omissions.drop("strict");
        }
        object! {
            "name": &tool.name.name,
            "description": Json::from(&tool.description).unless_empty(),
            "parametersJsonSchema": Json::raw(&*tool.schema),
        }
    }));
    let calling = request.choice.as_ref().map(|choice| match &choice.value {
        Choice::Auto => object! { "mode": "AUTO" },
        Choice::None => object! { "mode": "NONE" },
        Choice::Required => object! { "mode": "ANY" },
        Choice::Tool(tool) => object! { "mode": "ANY", "allowedFunctionNames": Json::list([&tool.name]) },
    });
    let schema = request.format.as_ref().and_then(|format| match &format.value {
        Format::Schema { schema, .. } => Some(Json::raw(&**schema)),
        Format::AnyJson => None,
    });
    omissions.discard(&request.one_call);
    omissions.discard(&request.cache_key);
    let seed_fits = request.seed.as_ref().is_some_and(|seed| seed.value.parse::<i32>().is_ok());
    let config = object! {
        "maxOutputTokens": request.cap,
        "stopSequences": request.stop_list(5, omissions),
        "temperature": clamped(&request.temperature, 2.0, model.takes_sampling, omissions),
        "topP": clamped(&request.top_p, 1.0, model.takes_sampling, omissions),
        "topK": omissions.carry(&request.top_k, model.takes_sampling).copied(),
        "seed": omissions.carry(&request.seed, seed_fits).map(|seed| Json::raw(*seed)),
        "responseMimeType": request.format.as_ref().map(|_| "application/json"),
        "responseJsonSchema": schema,
        "thinkingConfig": write_thinking(request, model, omissions),
    };
    let system = Json::list(request.system.iter().map(|text| object! { "text": text }));
    object! {
        "systemInstruction": object! { "parts": system.unless_empty() }.unless_empty(),
        "contents": contents,
        "tools": (!functions.is_empty()).then(|| vec![object! { "functionDeclarations": functions }]),
        "toolConfig": calling.map(|calling| object! { "functionCallingConfig": calling }),
        "generationConfig": config.unless_empty(),
    }
}

fn write_thinking(
    request: &Request<'_>,
    model: &Model,
    omissions: &mut Omissions<'_>,
) -> Option<Json<'static>> {
    let effort = request.effort.as_ref()?.value;
    let config = match &model.reasoning {
        Reasoning::Levels(_) => {
            object! { "thinkingLevel": model.level(effort.level)?.as_str().to_ascii_uppercase() }
        }
        Reasoning::Budget(range) => {
            object! { "thinkingBudget": effort.budget.clamp(*range.start(), *range.end()) }
        }
        Reasoning::Unable if effort.level == Level::None => return None,
        Reasoning::Unable => {
            omissions.discard(&request.effort);
            return None;
        }
    };
    let is_shown = request.options.shows_reasoning && effort.level != Level::None;
    Some(config.with("includeThoughts", is_shown.then_some(true)))
}

/// The responses to a turn's calls are one content, with nothing else in it.
fn write_user<'a>(parts: &'a [Part<'a>], has_ids: bool, model: &Model, contents: &mut Vec<Json<'a>>) {
    let (mut responses, mut rest) = (Vec::new(), Vec::new());
    for part in parts {
        match part {
            Part::Result(result) => {
                let mut inside = Vec::new();
                for media in result.content.iter().filter_map(Part::media) {
                    let fits = model.takes_media_in_results && matches!(media.source, Source::Base64 { .. });
                    if fits { &mut inside } else { &mut rest }.push(write_media(media));
                }
                let key = if result.is_error { "error" } else { "output" };
                let response = object! {
                    "id": has_ids.then_some(&result.id),
                    "name": &result.name,
                    "response": object! { key: result.text() },
                    "parts": Json::List(inside).unless_empty(),
                };
                responses.push(object! { "functionResponse": response });
            }
            Part::Text(text) => rest.push(object! { "text": text }),
            Part::Media(media) => rest.push(write_media(media)),
            _ => {}
        }
    }
    let turns = [responses, rest].into_iter().filter(|parts| !parts.is_empty());
    contents.extend(turns.map(|parts| object! { "role": "user", "parts": parts }));
}

fn write_media<'a>(media: &'a Media<'a>) -> Json<'a> {
    match &media.source {
        Source::Base64 { mime, data } => object! { "inlineData": object! { "mimeType": mime, "data": data } },
        Source::Url(url) => {
            // A type is needed, and the address is all there is to tell it by.
            let path = url.as_escaped().split(['?', '#']).next().unwrap_or_default().to_ascii_lowercase();
            let mime = match path.rsplit('.').next() {
                _ if media.is_pdf => PDF,
                Some("png") => "image/png",
                Some("webp") => "image/webp",
                Some("gif") => "image/gif",
                _ => "image/jpeg",
            };
            object! { "fileData": object! { "mimeType": mime, "fileUri": url } }
        }
    }
}

/// A signature goes on the part that follows it, or on an empty text if none does.
fn write_model<'a>(parts: &'a [Part<'a>], has_ids: bool) -> Vec<Json<'a>> {
    let alone = |signature: &'a str| object! { "text": "", "thoughtSignature": signature };
    let (mut written, mut signature, mut is_first_call) = (Vec::new(), None, true);
    for part in parts {
        match part {
            Part::Sealed(seal) => written.extend(signature.replace(seal.signature.as_str()).map(alone)),
            Part::Text(text) => written.push(object! { "text": text, "thoughtSignature": signature.take() }),
            Part::Call(call) => {
                let stand_in = std::mem::take(&mut is_first_call).then_some(UNSIGNED);
                let signature = signature.take().or(stand_in);
                let call = object! { "id": has_ids.then_some(&call.id), "name": &call.tool.name, "args": call.arguments.object() };
                written.push(object! { "functionCall": call, "thoughtSignature": signature });
            }
            _ => {}
        }
    }
    written.extend(signature.map(alone));
    written
}
