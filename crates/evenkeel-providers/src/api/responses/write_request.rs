//! Writes the neutral form as a Responses request, which asks the provider to store nothing.

use crate::api::openai::{write_format, write_function, write_level};
use crate::json::build::{Add, Json, object};
use crate::translate::models::{Model, Reasoning};
use crate::translate::omissions::{Omissions, Refusal};
use crate::translate::request::{Choice, Level, MediaSource, Part, Request, Role, clamped};

const LEAST_CAP: u64 = 16;

impl crate::api::WriteRequest for super::Responses {
    fn write_request<'a>(
        &self,
        request: &'a Request<'a>,
        name: &'a str,
        model: &'a Model,
        omissions: &mut Omissions<'_>,
    ) -> Result<Json<'a>, Refusal> {
        let has_phases = has_phases(name);
        let input = Json::lazy(move |add| {
            for turn in &request.turns {
                match turn.role {
                    Role::User => write_user(&turn.parts, add),
                    Role::Assistant => write_assistant(&turn.parts, has_phases, add),
                }
            }
        });
        // Without `strict: false`, this API tries to make a tool strict.
        let tools = Json::list(request.tools.iter().map(|tool| {
            let (function, is_strict) = write_function(tool, omissions);
            function.with("type", "function").with("strict", is_strict)
        }));
        let choice = request.choice.as_ref().map(|choice| match &choice.value {
            Choice::Auto => "auto".into(),
            Choice::None => "none".into(),
            Choice::Required => "required".into(),
            Choice::Tool(tool) => object! { "type": "function", "name": &tool.name },
        });
        let text = write_format(request, omissions)?
            .map(|(kind, spec)| object! { "format": spec.with("type", kind) });

        let level = write_level(request, model, omissions);
        let reasoning = level.map(|level| {
            let is_shown = request.options.shows_reasoning && level != Level::None;
            object! { "effort": level.as_str(), "summary": is_shown.then_some("auto") }
        });
        let samples = model.takes_sampling || level == Some(Level::None);
        omissions.discard(&request.top_k);
        omissions.discard(&request.seed);
        Ok(object! {
            "model": name,
            "instructions": Json::paragraphs(&request.system).unless_empty(),
            "input": input,
            "tools": tools.unless_empty(),
            "tool_choice": choice,
            "parallel_tool_calls": request.one_call.as_ref().map(|_| false),
            "text": text,
            "max_output_tokens": request.cap.map(|cap| cap.max(LEAST_CAP)),
            "temperature": clamped(&request.temperature, 2.0, samples, omissions),
            "top_p": clamped(&request.top_p, 1.0, samples, omissions),
            "reasoning": reasoning,
            "prompt_cache_key": omissions.carry(&request.cache_key, true),
            "store": false,
            "include": (model.reasoning != Reasoning::Unable).then(|| Json::list(["reasoning.encrypted_content"])),
            "stream": request.stream.then_some(true),
        })
    }
}

fn write_user(parts: &[Part<'_>], add: Add<'_>) {
    for result in parts.iter().filter_map(Part::result) {
        let has_media = result.content.iter().any(|part| part.media().is_some());
        let output = if has_media { write_content(&result.content) } else { result.text() };
        add(object! { "type": "function_call_output", "call_id": &result.id, "output": output });
    }
    if parts.iter().any(|part| part.result().is_none()) {
        let content = if let [Part::Text(text)] = parts { text.into() } else { write_content(parts) };
        add(object! { "type": "message", "role": "user", "content": content });
    }
}

fn write_content<'a>(parts: &'a [Part<'a>]) -> Json<'a> {
    Json::lazy(|add| parts.iter().map(write_part).for_each(add))
}

fn write_part<'a>(part: &'a Part<'a>) -> Json<'a> {
    match part {
        Part::Text(text) => object! { "type": "input_text", "text": text },
        Part::Media(media) => match &media.source {
            _ if !media.is_pdf => {
                object! { "type": "input_image", "image_url": media.url(), "detail": "auto" }
            }
            MediaSource::Url(url) => object! { "type": "input_file", "file_url": url },
            MediaSource::Base64 { .. } => {
                object! { "type": "input_file", "filename": media.filename(), "file_data": media.url() }
            }
        },
        _ => Json::Absent,
    }
}

/// GPTs from 5.3 label each message as commentary or as the final answer, and do worse without those labels.
fn has_phases(model: &str) -> bool {
    let version = model.rsplit_once("gpt-").and_then(|(_, rest)| rest.split('-').next());
    let number = |part: &str| part.parse::<u32>().unwrap_or(0);
    version.is_some_and(|version| {
        let (major, minor) = version.split_once('.').unwrap_or((version, ""));
        ((5, 3)..(30, 0)).contains(&(number(major), number(minor)))
    })
}

fn write_assistant(parts: &[Part<'_>], has_phases: bool, add: Add<'_>) {
    // Reasoning is refused unless the item that it led to follows.
    let end = parts
        .iter()
        .rposition(|part| matches!(part, Part::Text(_) | Part::Call(_)))
        .map_or(0, |last| last + 1);
    let last_call = parts.iter().rposition(|part| matches!(part, Part::Call(_)));
    let items = parts[..end].iter().enumerate().map(|(place, part)| match part {
        Part::Text(text) => {
            // No other API keeps the label, but what led to a tool call was commentary.
            let phase = if last_call > Some(place) { "commentary" } else { "final_answer" };
            object! { "type": "message", "role": "assistant", "content": text, "phase": has_phases.then_some(phase) }
        }
        Part::Sealed(seal) => object! {
            "type": "reasoning", "id": seal.id.as_ref(), "summary": Json::EMPTY_LIST, "encrypted_content": &seal.signature,
        },
        Part::Call(call) => object! {
            "type": "function_call", "call_id": &call.id, "name": &call.tool.name, "arguments": call.arguments.text(),
        },
        _ => Json::Absent,
    });
    items.for_each(add);
}
