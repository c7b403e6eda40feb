//! The settings of a request that each Responses reply repeats. The schema requires them all, so each has a default.

use std::borrow::Cow;

use crate::json::build::{Json, object};
use crate::json::node::Node;
use crate::translate::reply::Echo;

/// A copy is kept for as long as the answer takes, so a larger setting is given as its default.
const LARGEST_SETTING: usize = 256 << 10;

const AS_ASKED: [(&str, &str); 14] = [
    ("instructions", "null"),
    ("max_output_tokens", "null"),
    ("max_tool_calls", "null"),
    ("metadata", "{}"),
    ("parallel_tool_calls", "true"),
    ("prompt_cache_key", "null"),
    ("safety_identifier", "null"),
    ("tool_choice", r#""auto""#),
    ("temperature", "1"),
    ("top_p", "1"),
    ("presence_penalty", "0"),
    ("frequency_penalty", "0"),
    ("top_logprobs", "0"),
    ("truncation", r#""disabled""#),
];

/// What is true of a translated call, whatever was asked for.
const FIXED: [(&str, &str); 4] = [
    ("store", "false"),
    ("background", "false"),
    ("previous_response_id", "null"),
    ("service_tier", r#""default""#),
];

pub(super) fn settings(request: Node<'_>) -> Echo {
    let asked = |name| request.at(name).given().filter(|value| value.raw().len() <= LARGEST_SETTING);
    let as_asked = AS_ASKED.map(|(name, default)| {
        (name, asked(name).map_or(Cow::Borrowed(default), |value| value.raw().to_owned().into()))
    });
    let tools = Json::list(asked("tools").into_iter().flat_map(Node::items).map(tool));
    let text = asked("text").map_or(object! {}, Json::copy).with("format", format(asked("text")));
    let reasoning = asked("reasoning").map_or(object! {}, Json::copy);
    let reasoning = with_nulls(reasoning, request.at("reasoning"), &["effort", "summary"]);
    let completed = [("tools", tools), ("text", text), ("reasoning", reasoning)];
    let completed = completed.map(|(name, value)| (name, value.finish().into()));
    as_asked.into_iter().chain(completed).chain(FIXED.map(|(name, value)| (name, value.into()))).collect()
}

fn tool(asked: Node<'_>) -> Json<'_> {
    match asked.at("type").word() {
        "function" => with_nulls(Json::copy(asked), asked, &["description", "parameters", "strict"]),
        _ => asked.into(),
    }
}

fn format(text: Option<Node<'_>>) -> Json<'_> {
    match text.and_then(|text| text.at("format").given()) {
        Some(asked) if asked.at("type").word() == "json_schema" => {
            with_nulls(Json::copy(asked), asked, &["description"])
                .with("strict", asked.at("strict").is_true())
        }
        Some(asked) => asked.into(),
        None => object! { "type": "text" },
    }
}

/// Adds as null those of `names` that were not `asked` for.
fn with_nulls<'a>(object: Json<'a>, asked: Node<'_>, names: &[&'static str]) -> Json<'a> {
    let missing = names.iter().filter(|name| !asked.at(name).is_set());
    missing.fold(object, |object, name| object.with(name, Json::NULL))
}
