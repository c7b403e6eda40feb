//! What a stream event means, in the APIs that name theirs. Chat's and Gemini's chunks have no names.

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

/// Whether a part of this `type` shows the provider running a tool, or compacting the context.
pub(crate) fn is_hosted_work(r#type: &str) -> bool {
    match r#type {
        "function_call" | "custom_tool_call" => false,
        "server_tool_use" | "mcp_tool_use" | "mcp_list_tools" | "compaction" => true,
        other => other.ends_with("_call") || other.ends_with("_result"),
    }
}
