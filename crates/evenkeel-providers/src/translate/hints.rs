//! Which fields may be left out of a translated request. To teach the translator a hint, add its name.

use crate::json::is_same_name;
use crate::json::node::Node;

/// They steer cost, speed, style or bookkeeping. An answer without them is still an answer to the same request.
#[rustfmt::skip]
const HINTS: &[&str] = &[
    // Caching.
    "cache_control", "cache_prompt", "cache_salt", "prompt_cache_breakpoint", "prompt_cache_options", "prompt_cache_retention",
    // Who is calling, and the provider's records.
    "diagnostics", "labels", "request_id", "safety_identifier", "session_id", "store", "usage", "user", "user_id", "user_profile_id",
    // Price and speed.
    "billing_policy", "fallback_credit_token", "fallbacks", "prediction", "priority", "service_tier", "speed",
    // The form of the stream.
    "eager_input_streaming", "stream_function_call_arguments", "stream_options",
    // How hard to think, and how much to say.
    "block_binding", "enable_thinking", "include_reasoning", "reasoning", "reasoning_format", "task_budget", "thinking", "verbosity",
    // What to do with a history that is too long. Without them it is refused, and not cut.
    "context_management", "truncation",
    // How closely to look at a file, and what to call it.
    "detail", "display_name", "media_resolution",
    // More about a tool than is needed to call it.
    "allowed_callers", "defer_loading", "include_server_side_tool_invocations", "input_examples", "output_schema", "response_json_schema",
    "anthropic_beta", "anthropic_version", "betas",
];

/// The words in the name of a number or a switch that does more than tune: it limits, counts, allows or selects.
#[rustfmt::skip]
const CONSTRAINTS: &[&str] = &[
    "add", "allow", "allowed", "best", "budget", "count", "id", "keep", "length", "limit", "log", "logging", "logprobs", "max", "min",
    "n", "num", "parallel", "retain", "safe", "save", "share", "skip", "tokens", "train", "training", "truncate", "use", "version",
];
/// Samplers whose names have such a word.
const SAMPLERS: &[&str] =
    &["length_penalty", "min_p", "no_repeat_ngram_size", "repeat_last_n", "top_n_sigma", "use_beam_search"];

/// Objects that only hold more fields.
const HOLDERS: &[&str] = &["chat_template_kwargs", "extra_body"];

/// Whether a field that the target has no place for can go.
///
/// A field that we do not know may be a grammar, a list of choices, a document or a place to search. Only a number, such
/// as a penalty, and a feature that is switched off cannot be, and those too block if their name sounds like a rule.
pub(super) fn is_hint(name: &str, value: Node<'_>) -> bool {
    let is_among = |names: &[&str]| names.iter().any(|known| is_same_name(known, name));
    if is_among(HOLDERS) && value.is_object() {
        return value.members().all(|(name, value)| says_nothing(value) || is_hint(name, value));
    }
    let only_tunes = value.is_number() || value.raw() == "false";
    is_among(HINTS)
        || name.to_ascii_lowercase().contains("metadata")
        || (only_tunes && (is_among(SAMPLERS) || !is_constraint(name)))
}

fn is_constraint(name: &str) -> bool {
    let snake_case = name.chars().flat_map(|c| c.is_ascii_uppercase().then_some('_').into_iter().chain([c]));
    String::from_iter(snake_case)
        .to_ascii_lowercase()
        .split(['_', '-'])
        .any(|word| CONSTRAINTS.contains(&word))
}

pub(super) fn says_nothing(value: Node<'_>) -> bool {
    matches!(value.raw(), "null" | "[]" | "\"\"" | "\"auto\"")
}
