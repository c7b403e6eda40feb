//! The most tokens that a model writes in one answer, which is what a call with no cap may cost.

/// For a model that is not listed.
const LARGEST: u64 = 128_000;

/// The first row with a part of the name applies. A figure that is too high only reserves more than it must.
const MODELS: &[(&[&str], u64)] = &[
    (&["gpt-5-pro"], 272_000),
    (&["deepseek", "kimi", "grok", "minimax", "qwen"], 400_000),
    (&["gpt-oss", "glm", "llama"], 131_072),
    (&["gpt-4-1", "gpt-4-32k"], 32_768),
    (&["gpt-4o", "gpt-4-5", "gpt-3"], 16_384),
    (&["gpt-4", "claude-3-5", "gemini-1", "gemini-2-0"], 8192),
    (&["sonnet-4-5", "haiku-4-5", "opus-4-5", "gemini"], 65_536),
];

pub(crate) fn largest_answer(model: &str) -> u64 {
    let name = model.to_ascii_lowercase().replace(['.', '_'], "-");
    let row = MODELS.iter().find(|(parts, _)| parts.iter().any(|part| name.contains(part)));
    row.map_or(LARGEST, |(_, tokens)| *tokens)
}
