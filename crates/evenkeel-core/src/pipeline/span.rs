//! The `request` and `attempt` spans, with OpenTelemetry's `gen_ai` attributes.
//!
//! By those conventions one span stands for the whole operation, retries included. That is the request, and it
//! alone has `gen_ai.operation.name` and `gen_ai.usage.*`, so that a backend counts each call and token once.

use tracing::Span;
use tracing::field::Empty;

use super::{Outcome, Scope};
use crate::Usage;
use crate::spend::{Nanos, dollars};

#[inline]
pub fn request() -> Span {
    tracing::info_span!(
        "request",
        otel.name = Empty,
        otel.kind = "client",
        otel.status_code = Empty,
        otel.status_description = Empty,
        gen_ai.operation.name = Empty,
        gen_ai.provider.name = Empty,
        gen_ai.request.model = Empty,
        gen_ai.request.stream = Empty,
        gen_ai.usage.input_tokens = Empty,
        gen_ai.usage.output_tokens = Empty,
        gen_ai.usage.cache_read.input_tokens = Empty,
        gen_ai.usage.cache_write.input_tokens = Empty,
        evenkeel.request_id = Empty,
        evenkeel.client = Empty,
        evenkeel.deployment = Empty,
        evenkeel.attempts = Empty,
        evenkeel.cache = Empty,
        evenkeel.cost = Empty,
        "error.type" = Empty,
    )
}

#[inline]
pub(super) fn attempt(scope: &Scope, number: u32, is_hedge: bool) -> Span {
    let deployment = &*scope.target.name;
    tracing::info_span!(
        "attempt",
        otel.name = format_args!("attempt {deployment}"),
        otel.kind = "client",
        otel.status_code = Empty,
        otel.status_description = Empty,
        gen_ai.request.model = Some(&*scope.model).filter(|model| !model.is_empty()),
        server.address = scope.target.server().map(|(host, _)| host),
        server.port = scope.target.server().map(|(_, port)| i64::from(port)),
        evenkeel.deployment = deployment,
        evenkeel.attempt = i64::from(number),
        evenkeel.hedge = is_hedge.then_some(true),
        evenkeel.first_token_seconds = Empty,
        evenkeel.wasted_tokens = Empty,
        evenkeel.cost = Empty,
        http.response.status_code = Empty,
        "error.type" = Empty,
    )
}

/// Records how either span ended. `usage` is the answer's, or else what was wasted.
pub fn end(span: &Span, outcome: Outcome<'_>, usage: Usage, cost: Option<Nanos>) {
    // Signed, because OpenTelemetry has no unsigned attributes. A field that the span lacks is ignored.
    let count = |tokens: u64| (tokens > 0).then(|| i64::try_from(tokens).unwrap_or(i64::MAX));
    let wasted = count(usage.input.saturating_add(usage.output));
    match outcome {
        Outcome::Answered => span
            .record("gen_ai.usage.input_tokens", count(usage.input))
            .record("gen_ai.usage.output_tokens", count(usage.output))
            .record("gen_ai.usage.cache_read.input_tokens", count(usage.cache_read))
            .record("gen_ai.usage.cache_write.input_tokens", count(usage.cache_write)),
        Outcome::Cancelled => span.record("error.type", "cancelled").record("evenkeel.wasted_tokens", wasted),
        Outcome::Failed(error) => span
            .record("error.type", error.kind().as_str())
            .record("otel.status_code", "error")
            .record("otel.status_description", &*error.summary())
            .record("http.response.status_code", error.status().map(i64::from))
            .record("evenkeel.wasted_tokens", wasted),
    };
    span.record("evenkeel.cost", cost.map(dollars));
    // OpenTelemetry's layer ends a span at its last exit, and a stream is read outside it.
    span.in_scope(|| {});
}
