//! Writes the neutral form as a Chat Completions request.

use crate::provider::api::openai::{write_format, write_function, write_level};
use crate::provider::translate::build::{Json, object};
use crate::provider::translate::models::Model;
use crate::provider::translate::omissions::{Omissions, Refusal};
use crate::provider::translate::request::{Choice, Level, Media, Part, Request, Role, Source, clamped};

/// Servers that want reasoning back refuse a tool call that has none.
pub(super) const NO_REASONING: &str = " ";

pub(crate) fn write_request<'a>(
    request: &'a Request<'a>,
    name: &'a str,
    model: &Model,
    omissions: &mut Omissions<'_>,
) -> Result<Json<'a>, Refusal> {
    let mut messages = Vec::new();
    if !request.system.is_empty() {
        messages.push(object! { "role": "system", "content": Json::paragraphs(&request.system) });
    }
    for turn in &request.turns {
        match turn.role {
            Role::User => write_user(&turn.parts, model, &mut messages, omissions)?,
            Role::Assistant => messages.push(write_assistant(&turn.parts, model)),
        }
    }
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
    if !model.reasons_with_tools
        && !request.tools.is_empty()
        && level.replace(Level::None) > Some(Level::None)
    {
        omissions.discard(&request.effort);
    }
    let samples = model.takes_sampling || level == Some(Level::None);
    omissions.discard(&request.top_k);
    // Servers that copy this API refuse fields that they do not know.
    omissions.discard(&request.cache_key);
    let cap_field = model.cap_field;
    Ok(object! {
        "model": name,
        "messages": messages,
        "tools": tools.unless_empty(),
        "tool_choice": choice,
        "parallel_tool_calls": request.one_call.as_ref().map(|_| false),
        "response_format": format,
        cap_field: request.cap,
        "stop": request.stop_list(if model.takes_stop { 4 } else { 0 }, omissions),
        "temperature": clamped(&request.temperature, 2.0, samples, omissions),
        "top_p": clamped(&request.top_p, 1.0, samples, omissions),
        "seed": request.seed.as_ref().map(|seed| Json::raw(seed.value)),
        "reasoning_effort": level.map(Level::as_str),
        "stream": request.stream.then_some(true),
        "stream_options": request.stream.then(|| object! { "include_usage": true }),
    })
}

fn write_user<'a>(
    parts: &'a [Part<'a>],
    model: &Model,
    messages: &mut Vec<Json<'a>>,
    omissions: &mut Omissions<'_>,
) -> Result<(), Refusal> {
    let mut content = Vec::new();
    for part in parts {
        match part {
            Part::Result(result) => {
                if result.is_error {
                    omissions.drop("is_error");
                }
                messages
                    .push(object! { "role": "tool", "tool_call_id": &result.id, "content": result.text() });
                // A tool's message holds only text, so its files follow in the user's.
                for media in result.content.iter().filter_map(Part::media) {
                    let label = format!("From the result of tool call {}:", result.id);
                    content
                        .extend([object! { "type": "text", "text": label }, write_media(media, omissions)?]);
                }
            }
            Part::Text(text) => content.push(object! { "type": "text", "text": text }),
            Part::Media(media) => content.push(write_media(media, omissions)?),
            _ => {}
        }
    }
    let content = match parts.last() {
        Some(Part::Text(text)) if content.len() == 1 => text.into(),
        _ => Json::list(content),
    };
    if !content.is_empty() {
        if !model.takes_user_after_tool && parts.iter().any(|part| part.result().is_some()) {
            messages.push(object! { "role": "assistant", "content": "I have the results." });
        }
        messages.push(object! { "role": "user", "content": content });
    }
    Ok(())
}

fn write_media<'a>(media: &'a Media<'a>, omissions: &mut Omissions<'_>) -> Result<Json<'a>, Refusal> {
    Ok(match &media.source {
        _ if !media.is_pdf => object! { "type": "image_url", "image_url": object! { "url": media.url() } },
        Source::Url(_) => omissions.block("file_url").map(|()| Json::Absent)?,
        Source::Base64 { .. } => {
            object! { "type": "file", "file": object! { "filename": media.filename(), "file_data": media.url() } }
        }
    })
}

fn write_assistant<'a>(parts: &'a [Part<'a>], model: &Model) -> Json<'a> {
    let (mut calls, mut reasoning, mut signature) = (Vec::new(), Vec::new(), None);
    for part in parts {
        match part {
            Part::Reasoning(text) => reasoning.push(text.as_escaped()),
            Part::Sealed(seal) => signature = Some(&seal.signature),
            Part::Call(call) => calls.push(object! {
                "id": &call.id,
                "type": "function",
                "function": object! { "name": &call.tool.name, "arguments": call.arguments.text() },
                "extra_content": signature.take().map(|signed| object! { "google": object! { "thought_signature": signed } }),
            }),
            _ => {}
        }
    }
    if model.wants_reasoning_back && !calls.is_empty() && reasoning.is_empty() {
        reasoning.push(NO_REASONING);
    }
    let text = Json::paragraphs(parts.iter().filter_map(Part::text));
    object! {
        "role": "assistant",
        "content": if calls.is_empty() { text } else { text.or_null() },
        "reasoning_content": Json::Pieces(reasoning).unless_empty(),
        "tool_calls": Json::List(calls).unless_empty(),
    }
}
