//! Which of Anthropic's betas Bedrock has. It refuses a whole call that names any other.

use http::HeaderMap;

use evenkeel_providers::json::edit::Object;

/// The betas that are passed on.
const KNOWN: &[&str] = &[
    "compact-2026-01-12",
    "computer-use-2024-10-22",
    "computer-use-2025-01-24",
    "computer-use-2025-11-24",
    "context-1m-2025-08-07",
    "context-management-2025-06-27",
    "dangerous-tool-use-2026-09-03",
    "dev-full-thinking-2025-05-14",
    "effort-2025-11-24",
    "fine-grained-tool-streaming-2025-05-14",
    "interleaved-thinking-2025-05-14",
    "mid-conversation-output-config-2026-07-01",
    "mid-conversation-tool-changes-2026-07-01",
    "output-128k-2025-02-19",
    "structured-outputs-2025-11-13",
    "thinking-binding-controls-2026-08-01",
    "thinking-display-updates-2026-08-18",
    "token-efficient-tools-2025-02-19",
    "tool-examples-2025-10-29",
    "tool-search-tool-2025-10-19",
];

/// Anthropic's name for a beta, and Bedrock's.
const RENAMED: &[(&str, &str)] = &[("advanced-tool-use-2025-11-20", "tool-search-tool-2025-10-19")];

/// The fields that go when a beta is dropped, by the start of its name.
const FIELDS: &[(&str, &[&str])] = &[
    ("cache-diagnosis-", &["diagnostics"]),
    ("context-management-", &["context_management"]),
    ("fallback-credit-", &["fallback_credit_token"]),
    ("fast-mode-", &["speed"]),
    ("prompt-caching-scope-", &["system.*.cache_control.scope", "tools.*.cache_control.scope"]),
    ("resumption-", &["resumption"]),
    ("server-side-fallback-", &["fallbacks"]),
    ("task-budgets-", &["output_config.task_budget"]),
];

/// Puts the betas of the header into the body, and returns the betas and fields that were left out.
/// A header that `is_configured` is passed on whole: the operator may know of a beta that the table lacks.
pub(super) fn move_to_body(headers: &HeaderMap, is_configured: bool, body: &mut Object<'_>) -> Vec<String> {
    let lists = headers.get_all("anthropic-beta").into_iter().filter_map(|list| list.to_str().ok());
    let asked = lists.flat_map(|list| list.split(',')).map(str::trim).filter(|beta| !beta.is_empty());
    // A caller that has put betas in the body was written for Bedrock.
    let mut kept: Vec<String> =
        body.get("anthropic_beta").and_then(|json| serde_json::from_str(json).ok()).unwrap_or_default();
    let mut dropped = Vec::new();
    for beta in asked {
        let beta = RENAMED.iter().find(|(theirs, _)| *theirs == beta).map_or(beta, |(_, ours)| ours);
        let list = if is_configured || KNOWN.contains(&beta) { &mut kept } else { &mut dropped };
        if !list.iter().any(|listed| listed == beta) {
            list.push(beta.to_owned());
        }
    }
    for (start, fields) in FIELDS {
        let has = |betas: &[String]| betas.iter().any(|beta| beta.starts_with(start));
        if has(&dropped) && !has(&kept) {
            dropped.extend(fields.iter().filter(|field| body.remove(field)).map(|&field| field.to_owned()));
        }
    }
    if !kept.is_empty() {
        body.set("anthropic_beta", kept);
    }
    dropped
}
