//! Records what happened to one request, and reports it when the request ends.

use std::sync::Arc;

use http::HeaderMap;
use tokio::time::Instant;
use tracing::Span;

use super::report::{RequestReport, shortened};
use crate::answer::Head;
use crate::inbound::options::CallOptions;
use crate::response::relay::CutReport;
use crate::stream::verdict::AnswerEnding;
use crate::{ParsedRequest, Table};
use evenkeel_core::error::Culprit;
use evenkeel_core::pipeline::{RequestContext, RequestEnd, RequestId, span};
use evenkeel_core::secrets::blank;
use evenkeel_core::spend::dollars;
use evenkeel_core::{CacheUse, Error, ErrorKind, Outcome};
use evenkeel_providers::dialect::Dialect;
use evenkeel_providers::ending::Ending;
use evenkeel_providers::endpoint::{Endpoint, Purpose};
use evenkeel_providers::stream::Grammar;

/// What became of one request. It lives until the last byte, and reports when it is dropped.
pub(crate) struct RequestRecord {
    table: Arc<Table>,
    pub(crate) dialect: Dialect,
    pub(crate) grammar: Option<&'static dyn Grammar>,
    pub(crate) arrived: Instant,
    pub(crate) context: Arc<RequestContext>,
    pub(crate) span: Span,
    pub(crate) route: Option<usize>,
    pub(crate) deployment: Option<Arc<str>>,
    pub(crate) cache: CacheUse,
    pub(crate) wants_receipt: bool,
    pub(crate) cut_report: CutReport,
    is_fallback: bool,
    pub(super) is_replayable: bool,
    verdict: AnswerEnding,
    pub(super) report: Option<Box<RequestReport>>,
    /// `None` until it ends, and if the caller hangs up first.
    pub(crate) result: Option<Result<(), Error>>,
}

impl RequestRecord {
    pub(crate) fn start(
        table: Arc<Table>,
        endpoint: &Endpoint,
        headers: &HeaderMap,
        options: &mut CallOptions,
    ) -> Self {
        let arrived = Instant::now();
        let report = |id| {
            Box::new(RequestReport { sender: options.client, ..RequestReport::new(id, headers, arrived) })
        };
        let report = options.id.map(report);
        Self {
            table,
            dialect: endpoint.dialect,
            grammar: endpoint.grammar(),
            arrived,
            context: options.take_context(),
            span: span::request(),
            route: None,
            deployment: None,
            cache: CacheUse::Miss,
            wants_receipt: options.departure.is_some(),
            report,
            cut_report: CutReport::Event,
            is_fallback: false,
            is_replayable: false,
            verdict: AnswerEnding::Unchecked,
            result: None,
        }
    }

    pub(crate) fn id(&self) -> Option<&str> {
        self.context.request_id()
    }

    /// Notes the model, and names the span. Its provider is the one whose API is spoken, and each attempt says where
    /// it went.
    pub(crate) fn describe(&mut self, parsed: &ParsedRequest) {
        self.is_replayable = parsed.is_replayable;
        if let Some(report) = &mut self.report {
            report.model = parsed.model().map(shortened);
        }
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
            (Some(head.deployment.clone()).filter(|name| !name.is_empty()), head.cache, head.is_fallback);
        self.verdict = head.verdict.clone();
    }

    /// Why an answer that was passed on counts as a failure. A cap and a refusal are the request's own doing.
    fn flaw(&self, attempts: u32) -> Option<Error> {
        let message = match self.verdict.get()? {
            Ending::Unfinished | Ending::Botched | Ending::Broken => "the answer says that it is unfinished",
            Ending::Empty if attempts > 1 => "the model's answer stayed empty",
            Ending::Whole | Ending::Empty | Ending::Capped | Ending::Refused => return None,
        };
        Some(Error::new(ErrorKind::InvalidResponse, message))
    }

    /// The message of an error of ours, which names the deployment and the cause.
    pub(crate) fn explain(&self, error: &Error) -> String {
        let tried = match self.context.totals.lock().attempts {
            0 | 1 => String::new(),
            attempts => format!(" (after {attempts} attempts)"),
        };
        let message = match self.deployment.as_ref().filter(|_| error.culprit() != Culprit::Client) {
            Some(name) => format!("deployment `{name}`: {}{tried}", error.message()),
            None => error.message().to_owned(),
        };
        signed(&message, self.context.id)
    }
}

/// A message as the caller reads it: marked as ours, and with the request's id.
pub(crate) fn signed(message: &str, id: Option<RequestId>) -> String {
    match id {
        Some(id) => format!("evenkeel: {message} [request {}]", id.as_str()),
        None => format!("evenkeel: {message}"),
    }
}

impl Drop for RequestRecord {
    fn drop(&mut self) {
        let mut sums = *self.context.totals.lock();
        let client = self.context.client.as_deref();
        if let Some(mut permit) = client.and_then(|_| self.context.permit.lock().take()) {
            permit.settle((sums.was_answered || sums.attempts == 0).then_some(sums.usage));
        }
        let flaw = self.flaw(sums.attempts);
        let outcome = match &self.result {
            Some(Err(error)) => Outcome::Failed(error),
            _ if let Some(flaw) = &flaw => Outcome::Failed(flaw),
            Some(Ok(())) => Outcome::Answered,
            // An SDK hangs up at a stream's last event, without waiting for the end of the body.
            None if sums.was_answered => Outcome::Answered,
            None => Outcome::Cancelled,
        };
        let mut queued_for = None;
        if matches!(outcome, Outcome::Cancelled)
            && let Some(waiting) = self.context.waiting.lock().take()
        {
            sums.queued += waiting.since.elapsed();
            queued_for = waiting.deployment;
        }
        if !self.span.is_disabled() {
            self.span
                .record("evenkeel.request_id", self.id())
                .record("evenkeel.client", client.map(|client| &*client.name))
                .record("evenkeel.deployment", self.deployment.as_deref())
                .record("evenkeel.attempts", i64::from(sums.attempts))
                .record("evenkeel.cache", self.cache.as_str());
            span::end(&self.span, outcome, sums.usage, sums.cost);
        }
        let took_more = sums.attempts > 1 || (self.is_fallback && self.cache == CacheUse::Miss);
        let was_rescued =
            matches!(outcome, Outcome::Answered) && (took_more || self.cache == CacheUse::Stale);
        let (route, elapsed) =
            (self.route.map(|route| &self.table.routes.all[route].name), self.arrived.elapsed());
        let end = RequestEnd {
            client: client.map(|client| &*client.name),
            route: route.map(|name| &**name),
            deployment: self.deployment.as_deref().or(queued_for.as_deref()),
            outcome,
            attempts: sums.attempts,
            was_rescued,
            cache: self.cache,
            elapsed,
        };
        self.table.env.emit(|| end.event());

        if let (Some(mut report), Some(reporter)) = (self.report.take(), &self.table.reporter) {
            (report.client, report.route) = (client.map(|client| client.name.clone()), route.cloned());
            report.elapsed = elapsed;
            report.queued = sums.queued;
            report.queued_for = queued_for;
            report.error = outcome.error_name();
            report.was_rescued = was_rescued;
            let prefix = sums.prefix_tokens.min(sums.usage.input);
            report.input_tokens = sums.usage.input - prefix;
            report.output_tokens = sums.usage.output.saturating_add(prefix);
            report.cost = sums.cost.map(dollars).or((sums.attempts == 0).then_some(0.0));
            report.attempts = std::mem::take(&mut self.context.attempts.lock());
            let failed = report.attempts.iter_mut().filter(|attempt| attempt.error.is_some());
            for id in failed.filter_map(|attempt| attempt.provider_request_id.as_mut()) {
                *id = String::from_utf8_lossy(&blank(id.to_string().into())).into();
            }
            reporter.0(report);
        }
    }
}
