//! Writes the neutral form as a Chat Completions request.

use crate::api::openai::{write_format, write_function, write_level};
use crate::json::build::{Add, Json, object};
use crate::translate::models::{Model, NO_TOOLS_ON_CHAT, Off};
use crate::translate::omissions::{Omissions, Refusal};
use crate::translate::request::{Choice, Level, Media, Part, Request, Role, clamped};

/// Servers that want reasoning back refuse a tool call that has none.
pub(super) const NO_REASONING: &str = " ";

impl crate::api::WriteRequest for super::Chat {
    fn write_request<'a>(
        &self,
        request: &'a Request<'a>,
        name: &'a str,
        model: &'a Model,
        omissions: &mut Omissions<'_>,
    ) -> Result<Json<'a>, Refusal> {
        let messages = Json::lazy(move |add| {
            if !request.system.is_empty() {
                add(object! { "role": "system", "content": Json::paragraphs(&request.system) });
            }
            for (place, turn) in request.turns.iter().enumerate() {
                let is_prefix = model.takes_prefix && place + 1 == request.turns.len();
                match turn.role {
                    Role::User => write_user(&turn.parts, model, add),
                    Role::Assistant => {
                        add(write_assistant(&turn.parts, model).with("prefix", is_prefix.then_some(true)))
                    }
                }
            }
        });
        let tools = Json::list(request.tools.iter().map(|tool| {
            let (function, is_strict) = write_function(tool, omissions);
            object! { "type": "function", "function": function.with("strict", is_strict.then_some(true)) }
        }));
        let choice = request.choice.as_ref().map(|choice| match &choice.value {
            Choice::Auto => "auto".into(),
            Choice::None => "none".into(),
            Choice::Required => "required".into(),
            Choice::Tool(tool) => object! { "type": "function", "function": object! { "name": &tool.name } },
        });
        let format = write_format(request, omissions)?
            .map(|(kind, spec)| object! { "type": kind, "json_schema": spec.unless_empty() });

        let mut level = write_level(request, model, omissions);
        if !model.reasons_with_tools && !request.tools.is_empty() {
            if model.level(Level::None) != Some(Level::None) {
                return Err(Refusal::Unsuited(NO_TOOLS_ON_CHAT));
            }
            if level.replace(Level::None) > Some(Level::None) {
                omissions.discard(&request.effort);
            }
        }
        // A model with a switch thinks unless it is told not to, and then refuses a forced tool.
        let mut thinking = None;
        if let Off::Switch(kind) = model.off
            && (request.forces_a_tool() || request.level() == Some(Level::None))
        {
            if request.level() > Some(Level::None) {
                omissions.discard(&request.effort);
            }
            thinking = Some(object! { "type": kind });
            level = None;
        }
        let samples = model.takes_sampling || level == Some(Level::None);
        omissions.discard(&request.top_k);
        // Servers that copy this API refuse fields that they do not know.
        omissions.discard(&request.cache_key);
        let Model { cap_field, seed_field, .. } = *model;
        Ok(object! {
            "model": name,
            "messages": messages,
            "tools": tools.unless_empty(),
            "tool_choice": choice,
            "parallel_tool_calls": request.one_call.as_ref().map(|_| false),
            "response_format": format,
            cap_field: request.cap,
            "stop": request.stop_list(),
            "temperature": clamped(&request.temperature, 2.0, samples, omissions),
            "top_p": clamped(&request.top_p, 1.0, samples, omissions),
            seed_field: request.seed.as_ref().map(|seed| Json::raw(seed.value)),
            "reasoning_effort": level.map(Level::as_str),
            "thinking": thinking,
            "stream": request.stream.then_some(true),
            "stream_options": request.stream.then(|| object! { "include_usage": true }),
        })
    }
}

/// A user's turn opens with its results. A tool's message holds only text, so its files follow in the user's.
fn write_user(parts: &[Part<'_>], model: &Model, add: Add<'_>) {
    let results = || parts.iter().map_while(Part::result);
    for result in results() {
        add(object! { "role": "tool", "tool_call_id": &result.id, "content": result.text() });
    }
    let said = &parts[results().count()..];
    let has_files = results().flat_map(|result| &result.content).any(|part| part.media().is_some());
    let content = match said {
        [] if !has_files => return,
        [Part::Text(text)] if !has_files => text.into(),
        _ => Json::lazy(|add| parts.iter().for_each(|part| write_part(part, add))),
    };
    if !model.takes_user_after_tool && said.len() < parts.len() {
        add(object! { "role": "assistant", "content": "I have the results." });
    }
    add(object! { "role": "user", "content": content });
}

fn write_part(part: &Part<'_>, add: Add<'_>) {
    match part {
        Part::Result(result) => {
            for media in result.content.iter().filter_map(Part::media) {
                add(
                    object! { "type": "text", "text": format!("From the result of tool call {}:", result.id) },
                );
                add(write_media(media));
            }
        }
        Part::Text(text) => add(object! { "type": "text", "text": text }),
        Part::Media(media) => add(write_media(media)),
        _ => {}
    }
}

fn write_media<'a>(media: &'a Media<'a>) -> Json<'a> {
    if media.is_pdf {
        object! { "type": "file", "file": object! { "filename": media.filename(), "file_data": media.url() } }
    } else {
        object! { "type": "image_url", "image_url": object! { "url": media.url() } }
    }
}

fn write_assistant<'a>(parts: &'a [Part<'a>], model: &Model) -> Json<'a> {
    let has_calls = parts.iter().any(|part| matches!(part, Part::Call(_)));
    let mut reasoning = Vec::new();
    for part in parts {
        if let Part::Reasoning(text) = part {
            reasoning.push(text.as_escaped());
        }
    }
    if model.wants_reasoning_back && has_calls && reasoning.is_empty() {
        reasoning.push(NO_REASONING);
    }
    let text = Json::paragraphs(parts.iter().filter_map(Part::text));
    object! {
        "role": "assistant",
        "content": if has_calls { text.or_null() } else { text },
        "reasoning_content": Json::Pieces(reasoning).unless_empty(),
        "tool_calls": has_calls.then(|| Json::lazy(|add| write_calls(parts, add))),
    }
}

fn write_calls(parts: &[Part<'_>], add: Add<'_>) {
    let mut signature = None;
    for part in parts {
        match part {
            Part::Sealed(seal) => signature = Some(&seal.signature),
            Part::Call(call) => add(object! {
                "id": &call.id,
                "type": "function",
                "function": object! { "name": &call.tool.name, "arguments": call.arguments.text() },
                "extra_content": signature.take().map(|signed| object! { "google": object! { "thought_signature": signed } }),
            }),
            _ => {}
        }
    }
}
