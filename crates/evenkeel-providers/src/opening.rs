//! Tells conversations apart by their opening, which is the same at every turn.

use std::fmt;

use serde::de::{DeserializeSeed, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};

use super::json::{Field, object, plain_text};

/// The most messages that are read in search of the user's first.
const MOST_MESSAGES: usize = 8;
/// Deeper than any API nests its text.
const DEEPEST: usize = 8;

#[derive(Deserialize)]
#[serde(field_identifier, rename_all = "lowercase")]
enum Key {
    Role,
    #[serde(alias = "content", alias = "parts")]
    Text,
    #[serde(other)]
    Other,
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
        for (field, are_turns) in [(system, false), (messages.or(input).or(contents).or(prompt), true)] {
            let mut json = serde_json::Deserializer::from_str(field.map_or("null", |raw| raw.get()));
            // Turns that are left unread end in an error, and so does what is not text.
            let _ = TextHasher { hasher: &mut hasher, depth: 0, are_turns }.deserialize(&mut json);
        }
    }
    hasher.finalize().as_bytes().first_chunk().copied().map_or(0, u64::from_le_bytes)
}

/// Hashes the text in a value as it is read. It gives false if the opening ends with that value.
struct TextHasher<'a> {
    hasher: &'a mut blake3::Hasher,
    depth: usize,
    /// If the value is a list, it holds a conversation's messages.
    are_turns: bool,
}

impl TextHasher<'_> {
    fn inner(&mut self) -> TextHasher<'_> {
        TextHasher { hasher: self.hasher, depth: self.depth + 1, are_turns: false }
    }
}

impl<'de> DeserializeSeed<'de> for TextHasher<'_> {
    type Value = bool;

    fn deserialize<D: Deserializer<'de>>(self, value: D) -> Result<bool, D::Error> {
        if self.depth > DEEPEST {
            return IgnoredAny::deserialize(value).map(|_| false);
        }
        value.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for TextHasher<'_> {
    type Value = bool;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("text")
    }

    fn visit_unit<E>(self) -> Result<bool, E> {
        Ok(true)
    }

    fn visit_str<E>(self, text: &str) -> Result<bool, E> {
        self.hasher.update(text.as_bytes());
        Ok(false)
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut list: A) -> Result<bool, A::Error> {
        let mut count = 0;
        while let Some(goes_on) = list.next_element_seed(self.inner())? {
            count += 1;
            if self.are_turns && (!goes_on || count == MOST_MESSAGES) {
                break;
            }
        }
        Ok(false)
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<bool, A::Error> {
        let mut role = None;
        while let Some(key) = map.next_key()? {
            match key {
                Key::Role => role = plain_text(map.next_value()?),
                Key::Text => _ = map.next_value_seed(self.inner())?,
                Key::Other => _ = map.next_value::<IgnoredAny>()?,
            }
        }
        Ok(matches!(role, Some("system" | "developer" | "assistant")))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn later_turns_and_other_forms_have_the_same_opening() {
        let first = opening(br#"{"system":"Be brief.","messages":[{"role":"user","content":"Hi"}]}"#);
        assert_eq!(first.to_le_bytes(), blake3::hash(b"Be brief.Hi").as_bytes()[..8]);
        for same in [
            r#"{"messages":[{"content":null,"role":"assistant"},{"content":"\u0048i","n":1},"No"],"system":"Be brief."}"#,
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
