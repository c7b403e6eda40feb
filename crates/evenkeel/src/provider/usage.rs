//! The usage object of every API.

use serde::Deserialize;

use super::json::{Field, read};
use crate::Usage;

/// Far above any real call, and low enough that no sum can overflow.
const MOST_TOKENS: f64 = 1e12;

#[derive(Deserialize)]
struct Stated {
    #[serde(alias = "promptTokenCount")]
    prompt_tokens: Option<f64>,
    #[serde(alias = "inputTokens")]
    input_tokens: Option<f64>,
    #[serde(alias = "candidatesTokenCount")]
    completion_tokens: Option<f64>,
    #[serde(alias = "outputTokens")]
    output_tokens: Option<f64>,
    #[serde(alias = "totalTokenCount", alias = "totalTokens")]
    total_tokens: Option<f64>,
    #[serde(rename = "thoughtsTokenCount")]
    thoughts: Option<f64>,
    #[serde(alias = "cachedContentTokenCount")]
    prompt_cache_hit_tokens: Option<f64>,
    #[serde(alias = "cacheReadInputTokens")]
    cache_read_input_tokens: Option<f64>,
    #[serde(alias = "cacheWriteInputTokens")]
    cache_creation_input_tokens: Option<f64>,
    prompt_tokens_details: Option<Details>,
    input_tokens_details: Option<Details>,
}

#[derive(Deserialize)]
struct Details {
    cached_tokens: Option<f64>,
}

/// Reads a usage object. One that counts nothing is as good as missing.
pub(super) fn usage(field: Field<'_>) -> Option<Usage> {
    let stated: Stated = read(field)?;
    let whole = |count: Option<f64>| count.unwrap_or(0.0).clamp(0.0, MOST_TOKENS) as u64;
    let details =
        stated.prompt_tokens_details.or(stated.input_tokens_details).and_then(|one| one.cached_tokens);
    let cache_write = whole(stated.cache_creation_input_tokens);
    let cache_read = whole(details.or(stated.prompt_cache_hit_tokens).or(stated.cache_read_input_tokens));
    let mut output = whole(stated.completion_tokens.or(stated.output_tokens)) + whole(stated.thoughts);
    let input = match (stated.prompt_tokens, stated.input_tokens) {
        // Anthropic and Bedrock count cached input apart from the rest.
        (None, Some(fresh)) => whole(Some(fresh)) + whole(stated.cache_read_input_tokens) + cache_write,
        (None, None) => whole(stated.total_tokens).saturating_sub(output),
        (all, _) => whole(all),
    };
    // Some compatible APIs count reasoning only in the total.
    output = output.max(whole(stated.total_tokens).saturating_sub(input));
    (input + output > 0).then_some(Usage { input, output, cache_read, cache_write })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(json: &str) -> Option<Usage> {
        usage(Some(serde_json::from_str(json).unwrap()))
    }

    #[test]
    fn every_api_gives_all_input_and_all_output() {
        let expected = Some(Usage::new(100, 30).with_cache_read(60));
        for json in [
            r#"{"prompt_tokens":100,"completion_tokens":30,"prompt_tokens_details":{"cached_tokens":60}}"#,
            r#"{"input_tokens":100,"output_tokens":30,"input_tokens_details":{"cached_tokens":60}}"#,
            r#"{"input_tokens":40,"output_tokens":30,"cache_read_input_tokens":60}"#,
            r#"{"promptTokenCount":100,"candidatesTokenCount":10,"thoughtsTokenCount":20,"cachedContentTokenCount":60}"#,
            r#"{"prompt_tokens":100,"completion_tokens":5,"total_tokens":130,"prompt_cache_hit_tokens":60}"#,
        ] {
            assert_eq!(parse(json), expected, "{json}");
        }
    }

    #[test]
    fn nonsense_is_missing_usage() {
        for json in ["{}", r#"{"prompt_tokens":0,"completion_tokens":0}"#, r#"{"prompt_tokens":-5}"#, "7"] {
            assert_eq!(parse(json), None, "{json}");
        }
    }
}
