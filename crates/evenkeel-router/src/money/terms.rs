//! Reads what else than its size decides the most that a request can cost.

use serde::Deserialize;

use super::amend::cap_path;
use crate::ParsedRequest;
use evenkeel_core::pipeline::billing::Terms;
use evenkeel_core::usage::{Extra, Tier};
use evenkeel_providers::endpoint::{Purpose, after_version};
use evenkeel_providers::json::{Field, read};
use evenkeel_providers::stored::State;

/// The tokens of the largest image, or of some minutes of speech.
const LARGEST_MEDIUM: u64 = 8192;
/// How often a hosted search is taken to run for one answer.
const SEARCHES: u64 = 20;

/// The ends of paths that start paid work of a size that neither the request nor the reply tells.
const UNBOUNDED: [&str; 14] = [
    "batches",
    "batch/jobs",
    ":batchGenerateContent",
    ":asyncBatchEmbedContent",
    "batchPredictionJobs",
    "model-invocation-job",
    "async-invoke",
    "fine_tuning/jobs",
    "tuningJobs",
    "tunedModels",
    "model-customization-jobs",
    "runs",
    "realtime/client_secrets",
    "realtime/sessions",
];

#[derive(Default, Deserialize)]
#[serde(default)]
struct Fields<'a> {
    n: Field<'a>,
    best_of: Field<'a>,
    #[serde(alias = "serviceTier")]
    service_tier: Field<'a>,
    speed: Field<'a>,
    #[serde(borrow, alias = "generationConfig")]
    generation_config: Field<'a>,
    tools: Field<'a>,
    web_search_options: Field<'a>,
    mcp_servers: Field<'a>,
}

#[derive(Deserialize)]
struct GenerationConfig {
    #[serde(alias = "candidateCount")]
    candidate_count: f64,
}

pub(super) fn of(parsed: &ParsedRequest) -> Terms {
    let endpoint = &parsed.endpoint;
    if !endpoint.is_model_call() {
        let path = after_version(parsed.uri.path()).trim_end_matches('/');
        let ends_with = |end: &&str| {
            path.strip_suffix(end)
                .is_some_and(|rest| rest.is_empty() || rest.ends_with('/') || end.starts_with(':'))
        };
        return Terms { is_unbounded: endpoint.may_spend && UNBOUNDED.iter().any(ends_with), ..Terms::PLAIN };
    }
    let fields: Fields<'_> = serde_json::from_slice(&parsed.body).unwrap_or_default();
    let config =
        fields.generation_config.and_then(|raw| serde_json::from_str::<GenerationConfig>(raw.get()).ok());
    let counts =
        [read::<f64>(fields.n), read::<f64>(fields.best_of), config.map(|config| config.candidate_count)];
    let choices = counts.into_iter().flatten().fold(1.0, f64::max).min(1e6) as u64;

    let mut extras = parsed.peek.extras;
    extras.tier =
        match (read::<String>(fields.service_tier).as_deref(), read::<String>(fields.speed).as_deref()) {
            (Some("fast"), _) | (_, Some("fast")) => Some(Tier::Fast),
            (Some("priority"), _) => Some(Tier::Priority),
            _ => None,
        };
    let has_tool = |names: &[&str]| {
        fields.tools.is_some_and(|tools| names.iter().any(|name| tools.get().contains(name)))
    };
    let searches = fields.web_search_options.is_some()
        || has_tool(&["\"web_search", "\"google_search", "\"googleSearch"]);
    extras.add(Extra::WebSearches, if searches { SEARCHES } else { 0 });
    let reads_more = ["\"file_search", "\"web_fetch", "\"code_", "\"mcp\"", "\"urlContext", "\"url_context"];
    let is_media = endpoint.purpose == Purpose::Media;
    Terms {
        choices,
        counted_choices: read::<f64>(fields.n).unwrap_or(1.0).clamp(1.0, 1e6) as u64,
        largest_answer: is_media.then_some(LARGEST_MEDIUM),
        takes_cap: cap_path(endpoint, parsed.uri.path(), "").is_some(),
        has_hidden_input: searches
            || has_tool(&reads_more)
            || fields.mcp_servers.is_some()
            || parsed.named().iter().any(|(state, _)| *state == State::Stored),
        extras,
        ..Terms::PLAIN
    }
}
