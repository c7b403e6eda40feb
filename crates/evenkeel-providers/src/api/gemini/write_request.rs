//! Writes the neutral form as a Gemini request.

use crate::json::build::{Add, Json, object};
use crate::translate::mark::UNSIGNED;
use crate::translate::models::{Model, Reasoning};
use crate::translate::omissions::{Omissions, Refusal};
use crate::translate::request::{
    Choice, Format, Level, Media, MediaSource, PDF, Part, Request, Role, ToolResult, clamped,
};

impl crate::api::WriteRequest for super::Gemini {
    fn write_request<'a>(
        &self,
        request: &'a Request<'a>,
        _: &'a str,
        model: &'a Model,
        omissions: &mut Omissions<'_>,
    ) -> Result<Json<'a>, Refusal> {
        let contents = Json::lazy(move |add| {
            let mut has_ids = false;
            for turn in &request.turns {
                if turn.role == Role::User {
                    write_user(&turn.parts, has_ids, model, add);
                } else {
                    // Vertex refuses ids, so they go only to a deployment that issued them.
                    has_ids =
                        turn.parts.iter().any(|part| matches!(part, Part::Sealed(seal) if seal.id.is_some()));
                    add(
                        object! { "role": "model", "parts": Json::lazy(|add| write_model(&turn.parts, has_ids, add)) },
                    );
                }
            }
        });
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
        omissions.discard(&request.cache_key);
        let seed_fits = request.seed.as_ref().is_some_and(|seed| seed.value.parse::<i32>().is_ok());
        let config = object! {
            "maxOutputTokens": request.cap,
            "stopSequences": request.stop_list(),
            "temperature": clamped(&request.temperature, 2.0, model.takes_sampling, omissions),
            "topP": clamped(&request.top_p, 1.0, model.takes_sampling, omissions),
            "topK": omissions.carry(&request.top_k, model.takes_sampling).copied(),
            "seed": omissions.carry(&request.seed, seed_fits).map(|seed| Json::raw(*seed)),
            "responseMimeType": request.format.as_ref().map(|_| "application/json"),
            "responseJsonSchema": schema,
            "thinkingConfig": write_thinking(request, model, omissions),
        };
        let system = Json::lazy(|add| request.system.iter().for_each(|text| add(object! { "text": text })));
        Ok(object! {
            "systemInstruction": (!request.system.is_empty()).then(|| object! { "parts": system }),
            "contents": contents,
            "tools": (!functions.is_empty()).then(|| vec![object! { "functionDeclarations": functions }]),
            "toolConfig": calling.map(|calling| object! { "functionCallingConfig": calling }),
            "generationConfig": config.unless_empty(),
        })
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
fn write_user(parts: &[Part<'_>], has_ids: bool, model: &Model, add: Add<'_>) {
    let results = || parts.iter().map_while(Part::result);
    let said = &parts[results().count()..];
    if said.len() < parts.len() {
        let responses =
            Json::lazy(|add| results().for_each(|result| add(write_result(result, has_ids, model))));
        add(object! { "role": "user", "parts": responses });
    }
    let files = || {
        results()
            .flat_map(|result| &result.content)
            .filter_map(Part::media)
            .filter(|media| !fits_in_result(media, model))
    };
    if said.is_empty() && files().next().is_none() {
        return;
    }
    let rest = Json::lazy(|add| {
        files().for_each(|media| add(write_media(media)));
        for part in said {
            add(part
                .text()
                .map(|text| object! { "text": text })
                .or_else(|| part.media().map(write_media))
                .into());
        }
    });
    add(object! { "role": "user", "parts": rest });
}

fn fits_in_result(media: &Media<'_>, model: &Model) -> bool {
    model.takes_media_in_results && matches!(media.source, MediaSource::Base64 { .. })
}

fn write_result<'a>(result: &'a ToolResult<'a>, has_ids: bool, model: &Model) -> Json<'a> {
    let files = result.content.iter().filter_map(Part::media).filter(|media| fits_in_result(media, model));
    let key = if result.is_error { "error" } else { "output" };
    let response = object! {
        "id": has_ids.then_some(&result.id),
        "name": &result.name,
        "response": object! { key: result.text() },
        "parts": Json::list(files.map(write_media)).unless_empty(),
    };
    object! { "functionResponse": response }
}

fn write_media<'a>(media: &'a Media<'a>) -> Json<'a> {
    match &media.source {
        MediaSource::Base64 { mime, data } => {
            object! { "inlineData": object! { "mimeType": mime, "data": data } }
        }
        MediaSource::Url(url) => {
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
fn write_model<'a>(parts: &'a [Part<'a>], has_ids: bool, add: Add<'_>) {
    let alone = |signature: &'a str| object! { "text": "", "thoughtSignature": signature };
    let (mut signature, mut is_first_call) = (None, true);
    for part in parts {
        match part {
            Part::Sealed(seal) => add(signature.replace(seal.signature.as_str()).map(alone).into()),
            Part::Text(text) => add(object! { "text": text, "thoughtSignature": signature.take() }),
            Part::Call(call) => {
                let stand_in = std::mem::take(&mut is_first_call).then_some(UNSIGNED);
                let signature = signature.take().or(stand_in);
                let call = object! { "id": has_ids.then_some(&call.id), "name": &call.tool.name, "args": call.arguments.object() };
                add(object! { "functionCall": call, "thoughtSignature": signature });
            }
            _ => {}
        }
    }
    add(signature.map(alone).into());
}
