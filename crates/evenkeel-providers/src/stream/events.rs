//! The table of stream events, for the APIs that name theirs. Chat's and Gemini's chunks have no names.

use super::Grammar;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Meaning {
    /// A preamble or a ping, which a stalled provider also sends.
    Nothing,
    /// It carries output.
    Token,
    /// The provider is at work on the answer, as when it searches the web.
    Work,
    /// A part of the answer opens or closes. Before the first token that is preamble, unless it is a hosted tool's.
    Part,
    End,
    Error,
}

pub(crate) fn meaning(grammar: Grammar, name: &[u8]) -> Meaning {
    use Grammar::{Interactions, Media, Messages, Responses};
    let ends = |end: &str| name.ends_with(end.as_bytes());
    let has = |part: &str| memchr::memmem::find(name, part.as_bytes()).is_some();
    match (grammar, name) {
        (_, b"error") => Meaning::Error,

        (Messages, b"content_block_delta") => Meaning::Token,
        (Messages, b"message_delta") => Meaning::Work,
        (Messages, b"content_block_start" | b"content_block_stop") => Meaning::Part,
        (Messages, b"message_stop") => Meaning::End,

        (Responses, b"response.completed" | b"response.incomplete") => Meaning::End,
        // Azure sends this first, and the reason in the next event. If none comes, the stream has ended short.
        (Responses, b"response.failed") => Meaning::Nothing,
        (Responses | Media, _) if ends(".delta") || ends(".partial_image") => Meaning::Token,
        (Responses, b"response.compaction.compacting") => Meaning::Work,
        (Responses, _) if has("_call.") || has(".mcp_list_tools.") || has(".shell_call_") => Meaning::Work,
        (Responses, _) if ends(".added") || ends(".done") => Meaning::Part,

        (Interactions, b"step.delta" | b"content.delta") => Meaning::Token,
        (Interactions, b"step.start" | b"step.stop" | b"content.start" | b"content.stop") => Meaning::Part,
        (Interactions, b"interaction.completed" | b"interaction.complete" | b"interaction.cancelled") => {
            Meaning::End
        }

        (Media, b"transcript.text.segment") => Meaning::Token,
        (Media, b"image_generation.completed" | b"image_edit.completed") => Meaning::End,
        (Media, b"transcript.text.done" | b"transcription.done" | b"speech.audio.done") => Meaning::End,

        _ => Meaning::Nothing,
    }
}

/// Whether a part of this `type` shows the provider running a tool, or compacting the context.
pub(crate) fn is_hosted_work(r#type: &str) -> bool {
    match r#type {
        "function_call" | "custom_tool_call" => false,
        "server_tool_use" | "mcp_tool_use" | "mcp_list_tools" | "compaction" => true,
        other => other.ends_with("_call") || other.ends_with("_result"),
    }
}
