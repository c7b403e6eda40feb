//! Tells conversations apart by their opening, which is the same at every turn.

use serde::Deserialize;

use super::json::{Field, items, object, plain_text, read};

/// The most messages that are read in search of the user's first.
const MOST_MESSAGES: usize = 8;
/// Deeper than any API nests its text.
const DEEPEST: usize = 8;

#[derive(Deserialize)]
struct Message<'a> {
    #[serde(borrow)]
    role: Field<'a>,
    content: Field<'a>,
    parts: Field<'a>,
    text: Field<'a>,
}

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
    let mut hasher = blake3::Hasher::new();
    if let Ok(Conversation { system, messages, input, contents, prompt }) = object(body) {
        add_text(system, 0, &mut hasher);
        let mut first = Vec::new();
        match messages.or(input).or(contents).or(prompt) {
            Some(list) if list.get().starts_with('[') => {
                items(list, |message| first.extend((first.len() < MOST_MESSAGES).then_some(message)))
            }
            only => first.extend(only),
        }
        for message in first {
            add_text(Some(message), 0, &mut hasher);
            let role = read::<Message<'_>>(Some(message)).and_then(|message| message.role);
            if !matches!(plain_text(role), Some("system" | "developer" | "assistant")) {
                break;
            }
        }
    }
    hasher.finalize().as_bytes().first_chunk().copied().map_or(0, u64::from_le_bytes)
}

fn add_text(value: Field<'_>, depth: usize, hasher: &mut blake3::Hasher) {
    let Some(value) = value.filter(|_| depth < DEEPEST) else { return };
    if let Some(text) = read::<String>(Some(value)) {
        hasher.update(text.as_bytes());
    } else if let Ok(Message { content, parts, text, .. }) = object(value.get().as_bytes()) {
        [content, parts, text].into_iter().for_each(|inner| add_text(inner, depth + 1, hasher));
    } else {
        items(value, |item| add_text(Some(item), depth + 1, hasher));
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
