//! Which of Anthropic's betas the clouds have. Each refuses a whole call that names any other.

use super::PlainCall;
use evenkeel_providers::json::edit::Object;
use evenkeel_providers::repair::Draft;

/// Bedrock does not say which beta it refuses, so only these are passed on.
const ON_BEDROCK: &[&str] = &[
    "compact-2026-01-12",
    "compact-2026-09-04",
    "computer-use-2024-10-22",
    "computer-use-2025-01-24",
    "computer-use-2025-11-24",
    "context-1m-2025-08-07",
    "context-management-2025-06-27",
    "dangerous-tool-use-2026-09-03",
    "dev-full-thinking-2025-05-14",
    "effort-2025-11-24",
    "fine-grained-tool-streaming-2025-05-14",
    "inline-tools-2026-09-15",
    "interleaved-thinking-2025-05-14",
    "mid-conversation-output-config-2026-07-01",
    "mid-conversation-tool-changes-2026-07-01",
    "output-128k-2025-02-19",
    "server-side-fallback-2026-06-01",
    "structured-outputs-2025-11-13",
    "thinking-binding-controls-2026-08-01",
    "thinking-display-updates-2026-08-18",
    "token-efficient-tools-2025-02-19",
    "tool-examples-2025-10-29",
    "tool-search-tool-2025-10-19",
];

/// The starts of the names that Vertex and `bedrock-mantle` are known to lack. They say which other one they refuse.
const LACKING_ELSEWHERE: &[&str] = &[
    "advisor-tool-",
    "cache-diagnosis-",
    "code-execution-",
    "extended-cache-ttl-",
    "fast-mode-",
    "files-api-",
    "mcp-",
    "message-threads-",
    "oauth-",
    "prompt-caching-",
    "redact-thinking-",
    "server-side-fallback-2026-07-01",
    "skills-",
    "web-fetch-",
];

pub(super) fn is_on_bedrock(beta: &str) -> bool {
    ON_BEDROCK.contains(&beta)
}

pub(super) fn may_be_elsewhere(beta: &str) -> bool {
    !LACKING_ELSEWHERE.iter().any(|start| beta.starts_with(start))
}

/// Anthropic's name for a beta, and the clouds'.
const RENAMED: &[(&str, &str)] = &[("advanced-tool-use-2025-11-20", "tool-search-tool-2025-10-19")];

/// The fields that go when a beta is dropped, by the start of its name.
const FIELDS: &[(&str, &[&str])] = &[
    ("context-management-", &["context_management"]),
    ("fallback-credit-", &["fallback_credit_token"]),
    ("fast-mode-", &["speed"]),
    ("resumption-", &["resumption"]),
    ("server-side-fallback-", &["fallbacks"]),
    ("task-budgets-", &["output_config.task_budget"]),
];

/// The betas of the header that a cloud `has`, after any that are already `kept`. The others go with their fields, and
/// are added to `dropped`. Betas that the deployment's own `headers` name all stay: the operator may know better.
pub(super) fn sift(
    call: &PlainCall<'_>,
    has: fn(&str) -> bool,
    mut kept: Vec<String>,
    body: &mut Object<'_>,
    dropped: &mut Vec<String>,
) -> Vec<String> {
    for beta in &Draft::betas_in(call.headers) {
        let beta = RENAMED.iter().find(|(theirs, _)| *theirs == beta).map_or(&**beta, |(_, ours)| ours);
        let list = if call.has_configured_betas || has(beta) { &mut kept } else { &mut *dropped };
        if !list.iter().any(|listed| listed == beta) {
            list.push(beta.to_owned());
        }
    }
    for (start, fields) in FIELDS {
        let has = |betas: &[String]| betas.iter().any(|beta| beta.starts_with(start));
        if has(dropped) && !has(&kept) {
            dropped.extend(fields.iter().filter(|field| body.remove(field)).map(|&field| field.to_owned()));
        }
    }
    kept
}
