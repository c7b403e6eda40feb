//! What bounds a model's bill, by its name. A figure that is too high only reserves more than it must.

/// For a model that is not listed.
const LARGEST: u64 = 128_000;
pub(crate) const LARGEST_WINDOW: u64 = 1_050_000;

/// The first row with a part of the name applies.
const ANSWERS: &[(&[&str], u64)] = &[
    (&["gpt-5-pro"], 272_000),
    (&["deepseek", "kimi", "grok", "minimax", "qwen"], 400_000),
    (&["gpt-oss", "glm", "llama"], 131_072),
    (&["gpt-4-1", "gpt-4-32k"], 32_768),
    (&["gpt-4o", "gpt-4-5", "gpt-3"], 16_384),
    (&["gpt-4", "claude-3-5", "gemini-1", "gemini-2-0"], 8192),
    (&["sonnet-4-5", "haiku-4-5", "opus-4-5", "gemini"], 65_536),
];

/// These do not reason, or send all of their reasoning.
const OPEN_BOOKS: &[&str] = &[
    "gpt-3",
    "gpt-4",
    "gpt-oss",
    "claude-3-5",
    "gemini-1",
    "gemini-2-0",
    "gemma",
    "llama",
    "mistral",
    "deepseek",
    "qwen",
    "kimi",
    "glm",
];

fn is_among(model: &str) -> impl Fn(&[&str]) -> bool {
    let name = model.to_ascii_lowercase().replace(['.', '_'], "-");
    move |parts| parts.iter().any(|part| name.contains(part))
}

/// The most tokens that it writes in one answer.
pub(crate) fn largest_answer(model: &str) -> u64 {
    let is_among = is_among(model);
    ANSWERS.iter().find(|(parts, _)| is_among(parts)).map_or(LARGEST, |(_, tokens)| *tokens)
}

/// The most tokens that it counts for one image.
pub(crate) fn largest_image(model: &str) -> u64 {
    if is_among(model)(&["4o-mini"]) { 50_000 } else { 12_000 }
}

/// Whether it may be paid for output that it does not send.
pub(crate) fn hides_reasoning(model: &str) -> bool {
    !is_among(model)(OPEN_BOOKS)
}
