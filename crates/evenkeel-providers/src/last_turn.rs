//! Whose turn a request ends with. A model may have nothing to add to a tool's result, but a user expects an answer.

use serde::Deserialize;
use serde_json::value::RawValue;

use super::json::{Field, is_set, items, members, object, plain_text, read};

#[derive(Deserialize)]
struct Conversation<'a> {
    #[serde(borrow)]
    messages: Field<'a>,
    input: Field<'a>,
    contents: Field<'a>,
    /// Cohere's first API.
    message: Field<'a>,
    tool_results: Field<'a>,
}

#[derive(Deserialize)]
struct Message<'a> {
    #[serde(borrow)]
    role: Field<'a>,
    content: Field<'a>,
    parts: Field<'a>,
}

/// Whether the last turn, in any API, is a user's own message. A bare prompt to complete is not one.
pub fn is_users(request: &[u8]) -> bool {
    let Ok(asked) = object::<Conversation<'_>>(request) else { return false };
    let Some(history) = asked.messages.or(asked.input).or(asked.contents).or(asked.message) else {
        return false;
    };
    let mut is_users = !history.get().starts_with('[') && turn(history) == Some(true);
    items(history, |message| is_users = turn(message).unwrap_or(is_users));
    is_users && !is_set(asked.tool_results)
}

/// Whether `message` is a user's, or `None` for instructions, which are nobody's turn.
fn turn(message: &RawValue) -> Option<bool> {
    let Some(Message { role, content, parts }) = read(Some(message)) else {
        return Some(message.get().starts_with('"'));
    };
    let mut has_result = is_result(message);
    if let Some(parts) = content.or(parts) {
        items(parts, |part| has_result |= is_result(part));
    }
    match plain_text(role) {
        Some("system" | "developer") => None,
        None | Some("user") => Some(!has_result),
        Some(_) => Some(false),
    }
}

/// Whether an item or a part is about a tool. Those of Responses and Interactions have no role.
fn is_result(part: &RawValue) -> bool {
    let mut is_result = false;
    members(part, |name, value| {
        let kind = plain_text(Some(value)).filter(|_| name == "type").unwrap_or_default();
        is_result |= matches!(name, "functionResponse" | "function_response" | "toolResponse" | "toolResult")
            || ["_result", "_output", "_response", "_call"].iter().any(|end| kind.ends_with(end));
    });
    is_result
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_users_message_is_told_from_a_tools_result_in_every_api() {
        for (request, is_users) in [
            (
                r#"{"messages":[{"role":"user","content":"Hi"},{"role":"system","content":"Be brief."}]}"#,
                true,
            ),
            (r#"{"messages":[{"role":"user","content":"Hi"},{"role":"tool","content":"Sent"}]}"#, false),
            (r#"{"messages":[{"role":"user","content":"Hi"},{"role":"assistant","content":"He"}]}"#, false),
            (r#"{"messages":[{"role":"user","content":[{"type":"tool_result"},{"type":"text"}]}]}"#, false),
            (r#"{"messages":[{"role":"user","content":[{"toolResult":{}}]}]}"#, false),
            (r#"{"input":"Hi"}"#, true),
            (r#"{"input":[{"role":"user","content":"Hi"},{"type":"function_call_output"}]}"#, false),
            (r#"{"contents":[{"parts":[{"text":"Hi"}]}]}"#, true),
            (r#"{"contents":{"role":"user","parts":[{"functionResponse":{"name":"f"}}]}}"#, false),
            (r#"{"prompt":"def f():","suffix":"pass"}"#, false),
        ] {
            assert_eq!(super::is_users(request.as_bytes()), is_users, "{request}");
        }
    }
}
