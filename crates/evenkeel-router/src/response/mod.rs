//! Turns an answer or a failure into the caller's response.

pub(crate) mod record;
pub mod refusal_log;
pub mod relay;
pub mod report;

use std::sync::Arc;
use std::time::Duration;

use http::header::{CACHE_CONTROL, CONTENT_ENCODING, CONTENT_TYPE, RETRY_AFTER};
use http::{HeaderMap, HeaderName, HeaderValue, Response, StatusCode};
use tokio::time::timeout;

use super::answer::{ProviderResponse, RouteFailure};
use super::stream::held::HeldStream;
use super::upstream::headers;
use super::{Body, RequestRecord};
use evenkeel_core::pipeline::RequestId;
use evenkeel_core::policy::request::may_repeat;
use evenkeel_core::policy::settings::SDK_ATTEMPTS;
use evenkeel_core::spend::{Nanos, dollars};
use evenkeel_core::{CacheUse, Error, ErrorKind};
use evenkeel_providers::dialect::Dialect;
use evenkeel_providers::endpoint::Endpoint;
use relay::{Answering, Relay};

/// A response extension, for a request whose options have a `departure`: what it had cost when its headers were sent.
#[derive(Clone, Copy, Debug, Default)]
pub struct Receipt {
    /// Calls made, at all deployments.
    pub attempts: u32,
    /// Of the answer alone.
    pub usage: evenkeel_core::Usage,
    /// In US dollars, waste included, if the price is known.
    pub cost: Option<f64>,
    /// The cap that a spend limit put on the answer, since the request had none.
    pub granted_cap: Option<u32>,
}

const ATTEMPTS: HeaderName = HeaderName::from_static("x-evenkeel-attempts");
const CACHE: HeaderName = HeaderName::from_static("x-evenkeel-cache");
const COST: HeaderName = HeaderName::from_static("x-evenkeel-cost");
const DEPLOYMENT: HeaderName = HeaderName::from_static("x-evenkeel-deployment");
/// SDKs sleep for as long as `retry-after` says, so for a longer wait they are told not to retry.
const LONGEST_SLEEP: Duration = Duration::from_secs(60);
const JSON: HeaderValue = HeaderValue::from_static("application/json");

pub(crate) fn with(
    result: Result<ProviderResponse, RouteFailure>,
    mut record: RequestRecord,
) -> Response<Body> {
    let ProviderResponse { head, body } = match result {
        Ok(answer) => answer,
        Err(failed) => return failure(failed, record),
    };
    record.answered_by(&head);
    let is_whole = body.as_whole().is_some();
    let response = with_evenkeel_headers(head.status, head.headers, body, &mut record, is_whole);
    if is_whole {
        record.result = Some(Ok(()));
        return response;
    }
    response.map(|body| Body::from_chunks(Relay::flowing(body, head.is_events, record)))
}

/// As [`with`], but if the answer takes longer than `every`, opens as a 200 and goes on behind keep-alives.
pub(crate) async fn with_keep_alives(
    mut answering: Answering,
    every: Duration,
    held: Option<Arc<HeldStream>>,
    mut record: RequestRecord,
) -> Response<Body> {
    if let Ok(result) = timeout(every, &mut answering).await {
        return with(result, record);
    }
    let headers = [(CONTENT_TYPE, "text/event-stream"), (CACHE_CONTROL, "no-cache")];
    let headers = headers.into_iter().map(|(name, value)| (name, HeaderValue::from_static(value))).collect();
    with_evenkeel_headers(StatusCode::OK, headers, (), &mut record, false)
        .map(|()| Body::from_chunks(Relay::waiting(answering, every, held, record)))
}

pub(crate) fn failure(
    RouteFailure { error, deployment }: RouteFailure,
    mut record: RequestRecord,
) -> Response<Body> {
    record.deployment = deployment;
    let attempts = record.context.totals.lock().attempts;
    let deployment = record.deployment.as_deref();
    if attempts > 0 {
        tracing::warn!(
            request = record.id(),
            deployment,
            attempts,
            "failed: {} ({})",
            error.kind(),
            error.summary().escape_debug()
        );
    } else {
        refusal_log::log(error.kind(), record.id(), deployment, &error.summary());
    }
    let (status, headers, body) = provider_error_reply(&error, record.dialect).unwrap_or_else(|| {
        let status = error.status().filter(|&status| status >= 400).unwrap_or(error.kind().status());
        gateway_error(record.dialect, status, error.kind(), &record.explain(&error))
    });
    let mut response = with_evenkeel_headers(status, headers, body, &mut record, true);

    let headers = response.headers_mut();
    headers.insert("x-evenkeel-error", HeaderValue::from_static(error.kind().as_str()));
    if let Some(failures) = error.failures().and_then(|list| HeaderValue::from_str(list).ok()) {
        headers.insert("x-evenkeel-failures", failures);
    }
    // Codex would sleep in silence until a spend limit resets. The message has the date.
    let is_worth_waiting = |wait: &Duration| error.kind() != ErrorKind::BudgetExceeded || wait.as_secs() <= 1;
    if let Some(wait) = error.retry_after().filter(is_worth_waiting) {
        let millis = u64::try_from(wait.as_micros().div_ceil(1000)).unwrap_or(u64::MAX);
        headers.insert("retry-after-ms", millis.into());
        let is_in_seconds = |value: &HeaderValue| {
            value.to_str().is_ok_and(|text| text.parse::<u32>().is_ok_and(|secs| secs > 0))
        };
        if !headers.get(RETRY_AFTER).is_some_and(is_in_seconds) {
            headers.insert(RETRY_AFTER, millis.div_ceil(1000).into());
        }
    }
    // Retries have been made here, and the SDK's own would multiply them. But a provider's own word on when to come
    // back is left to the SDK, if that has cut them short.
    let is_about_later =
        error.kind() == ErrorKind::QuotaExhausted || (error.is_retryable() && error.named_wait().is_some());
    let is_told_to_wait = is_about_later
        && error.reply().is_some()
        && (attempts < SDK_ATTEMPTS || error.named_wait() > Some(LONGEST_SLEEP));
    let was_retried = error.attempts() > 0 && error.kind() != ErrorKind::CircuitOpen;
    let is_hopeless =
        error.retry_after().map_or(error.kind() == ErrorKind::BudgetExceeded, |wait| wait > LONGEST_SLEEP);
    if (was_retried || is_hopeless) && !(is_told_to_wait && may_repeat(record.is_replayable, &error)) {
        headers.insert("x-should-retry", HeaderValue::from_static("false"));
    }
    response.extensions_mut().insert(error.clone());
    record.result = Some(Err(error));
    response
}

/// The provider's reply, unless it was a success with nothing in it that explains the failure.
fn provider_error_reply(error: &Error, dialect: Dialect) -> Option<(StatusCode, HeaderMap, Body)> {
    let (reply, status) = (error.reply()?, StatusCode::from_u16(error.status()?).ok()?);
    let mut headers = reply.headers.clone();
    if !status.is_success() {
        return Some((status, headers, reply.body.clone().into()));
    }
    match (error.kind(), dialect) {
        // Gemini's SDK expects a blocked prompt as a 200.
        (ErrorKind::ContentFiltered, Dialect::Gemini) => {
            Some((status, headers, reply.event.as_ref().unwrap_or(&reply.body).clone().into()))
        }
        (ErrorKind::InvalidResponse, _) => None,
        (kind, _) => {
            headers.remove(CONTENT_ENCODING);
            headers.insert(CONTENT_TYPE, JSON);
            Some((StatusCode::from_u16(kind.status()).ok()?, headers, reply.body.clone().into()))
        }
    }
}

/// An error of ours, in the caller's dialect.
pub(crate) fn gateway_error(
    dialect: Dialect,
    status: u16,
    kind: ErrorKind,
    message: &str,
) -> (StatusCode, HeaderMap, Body) {
    let body = dialect.envelope(status, kind.as_str(), message).into();
    (
        StatusCode::from_u16(status).unwrap_or(StatusCode::BAD_GATEWAY),
        HeaderMap::from_iter([(CONTENT_TYPE, JSON)]),
        body,
    )
}

/// A response with our headers added. The cost is known only once the request `is_over`.
fn with_evenkeel_headers<B>(
    status: StatusCode,
    mut headers: HeaderMap,
    body: B,
    record: &mut RequestRecord,
    is_over: bool,
) -> Response<B> {
    let sums = *record.context.totals.lock();
    if let Some(report) = &mut record.report {
        report.status = Some(status.as_u16());
    }
    headers::for_caller(&mut headers);
    headers.insert(
        ATTEMPTS,
        if sums.attempts == 1 { HeaderValue::from_static("1") } else { sums.attempts.into() },
    );
    headers.insert(CACHE, HeaderValue::from_static(record.cache.as_str()));
    if let Some(name) = record.deployment.as_deref().and_then(|name| HeaderValue::from_str(name).ok()) {
        headers.insert(DEPLOYMENT, name);
    }
    let cost = if record.cache == CacheUse::Hit { Some(0) } else { sums.cost.filter(|_| is_over) };
    if let Some(cost) = cost.and_then(in_dollars) {
        headers.insert(COST, cost);
    }
    let granted_cap = record.context.billing.granted_cap();
    if let Some(cap) = granted_cap {
        headers.insert("x-evenkeel-max-tokens", cap.into());
    }
    let mut response = Response::new(body);
    *response.status_mut() = status;
    *response.headers_mut() = headers;
    if record.wants_receipt {
        let receipt =
            Receipt { attempts: sums.attempts, usage: sums.usage, cost: cost.map(dollars), granted_cap };
        response.extensions_mut().insert(receipt);
    }
    response
}

/// The exact decimal, without the time that printing a float takes.
fn in_dollars(cost: Nanos) -> Option<HeaderValue> {
    const DOLLAR: Nanos = 1_000_000_000;
    let [mut whole, mut fraction] = [itoa::Buffer::new(); 2];
    // The added 1 keeps the fraction's leading zeros.
    let fraction = fraction.format(DOLLAR + cost % DOLLAR)[1..].trim_end_matches('0');
    let point = if fraction.is_empty() { "" } else { "." };
    [whole.format(cost / DOLLAR), point, fraction].concat().try_into().ok()
}

/// An error for a request that never reached the router, in the request's dialect.
pub fn refusal(
    request: &http::request::Parts,
    id: RequestId,
    status: u16,
    kind: ErrorKind,
    message: &str,
) -> Response<Body> {
    let dialect = Endpoint::of(&request.method, request.uri.path(), &request.headers).dialect;
    let (status, mut headers, body) =
        gateway_error(dialect, status, kind, &record::signed(message, Some(id)));
    headers.insert("x-evenkeel-error", http::HeaderValue::from_static(kind.as_str()));
    headers.insert("x-evenkeel-attempts", 0.into());
    let mut response = Response::new(body);
    *response.status_mut() = status;
    *response.headers_mut() = headers;
    response
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cost_is_a_plain_decimal() {
        for (nanos, text) in [
            (0, "0"),
            (1, "0.000000001"),
            (2_500_000, "0.0025"),
            (10_000_000_000, "10"),
            (10_500_000_000, "10.5"),
        ] {
            assert_eq!(in_dollars(nanos).unwrap(), text);
        }
    }
}
