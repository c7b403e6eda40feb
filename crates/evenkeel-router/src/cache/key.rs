//! The cache key of a request.

use crate::ParsedRequest;
use crate::upstream::key::digest;
use evenkeel_core::secrets::is_secret_name;

/// A hash of everything that could change the answer, the caller and its keys included.
pub(crate) fn of(parsed: &ParsedRequest) -> u128 {
    let mut headers: Vec<_> =
        parsed.headers.iter().filter(|(name, _)| !is_incidental(name.as_str())).collect();
    headers.sort_by_key(|(name, _)| name.as_str());
    let headers = headers.into_iter().flat_map(|(name, value)| [name.as_str().as_bytes(), value.as_bytes()]);
    let (path, query) = (parsed.uri.path(), parsed.uri.query().unwrap_or_default());
    let client = parsed.options.client.to_le_bytes();
    digest([&client, path.as_bytes(), query.as_bytes(), &parsed.body].into_iter().chain(headers))
}

/// Headers count unless they are known not to matter: a needless miss is cheaper than a wrong hit.
fn is_incidental(name: &str) -> bool {
    let whole = [
        "accept",
        "accept-encoding",
        "baggage",
        "cache-control",
        "connection",
        "content-length",
        "content-type",
        "date",
        "expect",
        "forwarded",
        "host",
        "idempotency-key",
        "prefer",
        "transfer-encoding",
        "user-agent",
        "via",
        "x-evenkeel-commit",
        "x-evenkeel-priority",
        "x-evenkeel-timeout",
        "x-goog-api-client",
        "x-real-ip",
        "x-server-timeout",
    ];
    let starts = ["x-stainless-", "x-forwarded-", "x-envoy-", "x-b3-", "x-datadog-", "sec-"];
    let parts = ["trace", "request-id", "correlation"];
    whole.contains(&name)
        || (starts.iter().any(|start| name.starts_with(start)) && !is_secret_name(name))
        || parts.iter().any(|part| name.contains(part))
}
