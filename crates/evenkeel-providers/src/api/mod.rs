//! What is particular to each API. Each folder has files of the same names.

pub(crate) mod chat;
pub(crate) mod gemini;
pub(crate) mod interactions;
pub(crate) mod media;
pub(crate) mod messages;
mod openai;
pub(crate) mod other;
pub(crate) mod responses;

/// A JSON Schema as Anthropic's or OpenAI's strict mode takes it, unless that would forbid answers that it allows.
pub fn strict_schema(schema: &str, is_for_messages: bool) -> Option<String> {
    if is_for_messages { messages::STRICT } else { openai::STRICT }.adapt(schema)
}

/// The highest token cap that a Messages request for `model` may have.
pub fn highest_messages_cap(model: &str) -> u32 {
    use super::translate::{TextApi, models::Model};
    Model::of(TextApi::Messages, model).most_tokens.try_into().unwrap_or(u32::MAX)
}
