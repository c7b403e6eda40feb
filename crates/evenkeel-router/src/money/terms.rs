//! Reads what else than its size decides the most that a request can cost.

use serde::Deserialize;

use super::amend::cap_path;
use super::batches;
use crate::resources::LONG_SCAN;
use crate::{ParsedRequest, Table};
use evenkeel_core::pipeline::billing::Terms;
use evenkeel_core::usage::{Extra, Tier};
use evenkeel_providers::endpoint::{Api, Purpose, after_version};
use evenkeel_providers::json::{Field, read};
use evenkeel_providers::unseen::Unseen;
use evenkeel_providers::usage::is_regional;

/// The tokens of the largest image, or of some minutes of speech.
const LARGEST_MEDIUM: u64 = 8192;

/// The ends of paths besides batches' that start paid work of a size that neither the request nor the reply tells.
const UNBOUNDED: [&str; 10] = [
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
    inference_geo: Field<'a>,
    #[serde(borrow, alias = "generationConfig")]
    generation_config: Field<'a>,
    store: Field<'a>,
    modalities: Field<'a>,
}

#[derive(Deserialize)]
struct GenerationConfig {
    #[serde(alias = "candidateCount")]
    candidate_count: f64,
}

pub(crate) async fn of(table: &Table, parsed: &ParsedRequest) -> Terms {
    let endpoint = &parsed.endpoint;
    if !endpoint.is_model_call() {
        let path = after_version(parsed.uri.path()).trim_end_matches('/');
        let ends_with = |end: &&str| {
            path.strip_suffix(end)
                .is_some_and(|rest| rest.is_empty() || rest.ends_with('/') || end.starts_with(':'))
        };
        let is_sized = endpoint.grammar().is_some() || ends_with(&"cachedContents");
        return Terms {
            is_unbounded: endpoint.may_spend && UNBOUNDED.iter().chain(&batches::STARTS).any(ends_with),
            is_sized,
            ..Terms::PLAIN
        };
    }
    let fields: Fields<'_> = serde_json::from_slice(&parsed.body).unwrap_or_default();
    let config =
        fields.generation_config.and_then(|raw| serde_json::from_str::<GenerationConfig>(raw.get()).ok());
    let counts =
        [read::<f64>(fields.n), read::<f64>(fields.best_of), config.map(|config| config.candidate_count)];
    let choices = counts.into_iter().flatten().fold(1.0, f64::max).min(1e6) as u64;
    let counted_choices = read::<f64>(fields.n).unwrap_or(1.0).clamp(1.0, 1e6) as u64;

    let mut extras = parsed.peek.extras;
    extras.tier =
        match (read::<String>(fields.service_tier).as_deref(), read::<String>(fields.speed).as_deref()) {
            (Some("ultrafast"), _) => Some(Tier::Ultrafast),
            (Some("fast"), _) | (_, Some("fast")) => Some(Tier::Fast),
            (Some("priority"), _) => Some(Tier::Priority),
            _ => None,
        };
    extras.is_regional = is_regional(fields.inference_geo);
    let asks_for = |medium: &str| {
        let wishes = [fields.modalities, fields.generation_config].into_iter().flatten();
        wishes.map(|raw| raw.get().to_ascii_lowercase()).any(|wish| wish.contains(medium))
    };
    let output_kind = [("\"audio\"", Extra::OutputAudio), ("\"image\"", Extra::OutputImage)]
        .into_iter()
        .find_map(|(medium, kind)| asks_for(medium).then_some(kind));

    let body = parsed.body.clone();
    let unseen = table.resources.run(body.len() > LONG_SCAN, move || Unseen::in_request(&body)).await;
    let unseen = unseen.unwrap_or_else(|_| Unseen { tokens: u64::MAX, ..Unseen::default() });
    let stored = table.runtime.affinities.sizes.sum(&unseen.sized, &table.ledger).await;
    let keeps_long = parsed.peek.has_cache_control && memchr::memmem::find(&parsed.body, b"\"1h\"").is_some();
    let is_kept = endpoint.api == Some(Api::Responses) || endpoint.is_interaction();
    Terms {
        // A completion may have a list of prompts.
        choices: choices.saturating_mul((u64::from(parsed.peek.choices) / counted_choices).max(1)),
        counted_choices,
        largest_answer: (endpoint.purpose == Purpose::Media).then_some(LARGEST_MEDIUM),
        takes_cap: cap_path(endpoint, parsed.uri.path(), "").is_some(),
        hidden_input: unseen.tokens.saturating_add(stored.unwrap_or(u64::MAX)),
        images: unseen.images,
        tool_runs: unseen.tool_runs,
        takes_run_cap: endpoint.api == Some(Api::Responses) && !unseen.states_tool_runs,
        searches: unseen.searches,
        input_kind: unseen
            .has_audio
            .then_some(Extra::InputAudio)
            .or(keeps_long.then_some(Extra::LongCacheWrite)),
        output_kind,
        extras,
        is_sized: is_kept && fields.store.is_none_or(|store| store.get() != "false"),
        ..Terms::PLAIN
    }
}
