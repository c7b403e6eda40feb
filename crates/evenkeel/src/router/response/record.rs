//! Records what happened to one request, and reports it when the request ends.

use std::sync::Arc;

use tokio::time::Instant;
use tracing::Span;

use crate::pipeline::{RequestTotals, span};
use crate::provider::dialect::Dialect;
use crate::provider::endpoint::{Endpoint, Purpose};
use crate::provider::stream::Grammar;
use crate::router::dispatch::Head;
use crate::router::{ParsedRequest, Table};
use crate::{CacheUse, Error, Event, Outcome};

/// What became of one request. It lives until the last byte, and reports when it is dropped.
pub(crate) struct RequestRecord {
    table: Arc<Table>,
    pub(crate) dialect: Dialect,
    pub(crate) grammar: Option<Grammar>,
    pub(crate) arrived: Instant,
    pub(crate) totals: Arc<RequestTotals>,
    pub(crate) span: Span,
    pub(crate) route: Option<usize>,
    pub(crate) deployment: Option<Arc<str>>,
    pub(crate) cache: CacheUse,
    pub(crate) wants_receipt: bool,
    is_fallback: bool,
    /// `None` until it ends, and if the caller hangs up first.
    pub(crate) result: Option<Result<(), Error>>,
}

impl RequestRecord {
    pub(crate) fn start(table: Arc<Table>, endpoint: &Endpoint) -> Self {
        Self {
            table,
            dialect: endpoint.dialect,
            grammar: endpoint.grammar(),
            arrived: Instant::now(),
            totals: Arc::default(),
            span: span::request(),
            route: None,
            deployment: None,
            cache: CacheUse::Miss,
            wants_receipt: false,
            is_fallback: false,
            result: None,
        }
    }

    /// Names the span. Its provider is the one whose API is spoken, and each attempt says where it went.
    pub(crate) fn describe(&self, parsed: &ParsedRequest) {
        if self.span.is_disabled() {
            return;
        }
        self.span.record("gen_ai.request.model", parsed.model());
        let path = parsed.uri.path();
        let operation = match (parsed.endpoint.purpose, self.dialect) {
            (Purpose::Generate, Dialect::Gemini) => "generate_content",
            (Purpose::Generate, _) if path.contains("/completions") && !path.contains("/chat/") => {
                "text_completion"
            }
            (Purpose::Generate, _) => "chat",
            (Purpose::Embed, _) => "embeddings",
            _ => return,
        };
        let provider = match self.dialect {
            Dialect::OpenAi => "openai",
            Dialect::Anthropic => "anthropic",
            Dialect::Gemini => "gcp.gemini",
        };
        self.span
            .record("otel.name", format!("{operation} {}", parsed.model().unwrap_or_default()).trim_end())
            .record("gen_ai.operation.name", operation)
            .record("gen_ai.provider.name", provider)
            .record("gen_ai.request.stream", parsed.streams.then_some(true));
    }

    pub(crate) fn answered_by(&mut self, head: &Head) {
        (self.deployment, self.cache, self.is_fallback) =
            (Some(head.deployment.clone()), head.cache, head.is_fallback);
    }

    /// The message of an error of ours, which names the deployment and the cause.
    pub(crate) fn explain(&self, error: &Error) -> String {
        let tried = match self.totals.0.lock().attempts {
            0 | 1 => String::new(),
            attempts => format!(" (after {attempts} attempts)"),
        };
        match &self.deployment {
            Some(name) => format!("evenkeel: deployment `{name}`: {}{tried}", error.message()),
            None => format!("evenkeel: {}", error.message()),
        }
    }
}

impl Drop for RequestRecord {
    fn drop(&mut self) {
        let sums = *self.totals.0.lock();
        let outcome = match &self.result {
            Some(Err(error)) => Outcome::Failed(error),
            Some(Ok(())) => Outcome::Answered,
            // An SDK hangs up at a stream's last event, without waiting for the end of the body.
            None if sums.was_answered => Outcome::Answered,
            None => Outcome::Cancelled,
        };
        if !self.span.is_disabled() {
            self.span
                .record("evenkeel.deployment", self.deployment.as_deref())
                .record("evenkeel.attempts", i64::from(sums.attempts))
                .record("evenkeel.cache", self.cache.as_str());
            span::end(&self.span, outcome, sums.usage, sums.cost);
        }
        let took_more = sums.attempts > 1 || (self.is_fallback && self.cache == CacheUse::Miss);
        self.table.env.emit(|| Event::Request {
            route: self.route.map(|route| &*self.table.routes[route].model),
            deployment: self.deployment.as_deref(),
            outcome,
            attempts: sums.attempts,
            was_rescued: matches!(outcome, Outcome::Answered) && (took_more || self.cache == CacheUse::Stale),
            cache: self.cache,
            elapsed: self.arrived.elapsed(),
        });
    }
}
