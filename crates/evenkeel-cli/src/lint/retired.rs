//! Models that their makers no longer serve. The list will lag, and `check --live` finds the rest.

/// By the day on which each was retired.
const RETIRED: &[(&str, &[&str])] = &[
    ("2026-05-15", &["grok-code-fast", "grok-code-fast-1"]),
    ("2026-07-23", &["gpt-5-chat-latest", "gpt-5-codex", "gpt-5.1-chat-latest", "gpt-5.1-codex"]),
    ("2026-07-23", &["gpt-5.1-codex-max", "gpt-5.1-codex-mini", "gpt-5.2-codex"]),
    ("2026-07-24", &["deepseek-chat", "deepseek-reasoner"]),
    ("2026-08-10", &["gpt-5.2-chat-latest", "gpt-5.3-chat-latest"]),
    ("2026-10-23", &["gpt-3.5-turbo", "gpt-4", "gpt-4-turbo", "gpt-4.1-nano", "gpt-4o-2024-05-13"]),
    ("2026-10-23", &["o1", "o1-pro", "o3-mini", "o4-mini"]),
    ("2026-11-30", &["claude-sonnet-4-5"]),
    ("2026-12-11", &["gpt-5", "gpt-5-mini", "gpt-5-nano", "gpt-5-pro", "o3", "o3-pro"]),
];

/// Retired at Vertex, though Google's own API may still serve them.
const RETIRED_AT_VERTEX: (&str, &[&str]) =
    ("2026-10-20", &["gemini-2.5-flash", "gemini-2.5-flash-lite", "gemini-2.5-pro"]);

/// The day on which `model` was retired. It may have its maker's prefix, as at OpenRouter, or a snapshot's date.
pub fn retired_on(model: &str, base_url: &str) -> Option<&'static str> {
    let name = model.rsplit('/').next()?;
    let is_date = |suffix: &str| {
        suffix.starts_with(['-', '@'])
            && suffix[1..].replace('-', "").parse::<u32>().is_ok_and(|day| day > 20_000_000)
    };
    let fits =
        |retired: &&str| name.strip_prefix(retired).is_some_and(|rest| rest.is_empty() || is_date(rest));
    let at_vertex = base_url.contains("aiplatform.").then_some(&RETIRED_AT_VERTEX);
    RETIRED.iter().chain(at_vertex).find(|(_, models)| models.iter().any(fits)).map(|&(day, _)| day)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_retired_model_is_known_by_each_of_its_names_and_a_newer_one_is_not_taken_for_it() {
        for (model, is_retired) in [
            ("gpt-5", true),
            ("openai/gpt-5", true),
            ("gpt-5-2025-08-07", true),
            ("claude-sonnet-4-5-20250929", true),
            ("claude-sonnet-4-5@20250929", true),
            ("gpt-5.6-sol", false),
            ("gpt-5-5", false),
            ("gpt-4o", false),
            ("us.anthropic.claude-sonnet-4-5-20250929-v1:0", false),
            ("gemini-2.5-pro", false),
        ] {
            assert_eq!(retired_on(model, "https://provider.example").is_some(), is_retired, "{model}");
        }
        assert_eq!(retired_on("gemini-2.5-pro", "https://aiplatform.googleapis.com/v1"), Some("2026-10-20"));
    }
}
