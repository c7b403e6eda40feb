//! Tells conversations apart by their opening, which is the same at every turn.

use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;

use super::json::{Field, items, object};
use super::tree::tree;

/// The most messages that are read in search of the user's first.
const MOST_MESSAGES: usize = 8;

#[derive(Deserialize)]
struct Conversation<'a> {
    #[serde(borrow, alias = "instructions", alias = "systemInstruction", alias = "system_instruction")]
    system: Field<'a>,
    messages: Field<'a>,
    input: Field<'a>,
    contents: Field<'a>,
    prompt: Field<'a>,
}

/// A hash of the system prompt and the user's first message, in any API. Only their text counts, because clients move
/// their cache markers and change a message's form from turn to turn. Replicas of different releases must agree on it.
pub fn opening(body: &[u8]) -> u64 {
    let read = |raw: &RawValue| tree(raw.get().as_bytes());
    let mut hasher = blake3::Hasher::new();
    if let Ok(Conversation { system, messages, input, contents, prompt }) = object(body) {
        add_text(&system.and_then(read).unwrap_or_default(), &mut hasher);
        let mut first = Vec::new();
        match messages.or(input).or(contents).or(prompt) {
            Some(list) if list.get().starts_with('[') => {
                items(list, |message| first.extend((first.len() < MOST_MESSAGES).then_some(message)))
            }
            only => first.extend(only),
        }
        for message in first.into_iter().filter_map(read) {
            add_text(&message, &mut hasher);
            if !matches!(message["role"].as_str(), Some("system" | "developer" | "assistant")) {
                break;
            }
        }
    }
    hasher.finalize().as_bytes().first_chunk().copied().map_or(0, u64::from_le_bytes)
}

fn add_text(value: &Value, hasher: &mut blake3::Hasher) {
    match value {
        Value::String(text) => _ = hasher.update(text.as_bytes()),
        Value::Array(items) => items.iter().for_each(|item| add_text(item, hasher)),
        Value::Object(_) => {
            ["content", "parts", "text"].iter().for_each(|name| add_text(&value[name], hasher))
        }
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn later_turns_and_other_forms_have_the_same_opening() {
        let first = opening(br#"{"system":"Be brief.","messages":[{"role":"user","content":"Hi"}]}"#);
        for same in [
            r#"{"system":[{"type":"text","text":"Be brief.","cache_control":{"type":"ephemeral"}}],"messages":[
                {"role":"user","content":[{"type":"text","text":"Hi"}]},{"role":"assistant","content":"Hello"}]}"#,
            r#"{"messages":[{"role":"system","content":"Be brief."},{"role":"user","content":"Hi"},{"role":"user"}]}"#,
            r#"{"instructions":"Be brief.","input":"Hi"}"#,
            r#"{"systemInstruction":{"parts":[{"text":"Be brief."}]},"contents":[{"parts":[{"text":"Hi"}]},{}]}"#,
        ] {
            assert_eq!(opening(same.as_bytes()), first, "{same}");
        }
        assert_ne!(opening(br#"{"system":"Be brief.","messages":[{"role":"user","content":"Bye"}]}"#), first);
    }
}
