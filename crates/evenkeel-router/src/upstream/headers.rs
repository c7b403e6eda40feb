//! Which headers pass through, in each direction.

use http::header::{ACCEPT_ENCODING, CONNECTION};
use http::{HeaderMap, HeaderName, HeaderValue};

use evenkeel_core::secrets::is_secret_name;

pub(crate) const TRANSLATED: HeaderName = HeaderName::from_static("x-evenkeel-translated");
pub(crate) const DROPPED: HeaderName = HeaderName::from_static("x-evenkeel-dropped");

/// Whether a header describes one connection, or is ours to set.
fn stops_here(name: &HeaderName) -> bool {
    let name = name.as_str();
    matches!(
        name,
        "connection"
            | "keep-alive"
            | "te"
            | "trailer"
            | "transfer-encoding"
            | "upgrade"
            | "content-length"
            | "alt-svc"
    ) || name.starts_with("proxy-")
        || name.starts_with("x-evenkeel-")
}

fn is_named_by_connection(headers: &HeaderMap, name: &HeaderName) -> bool {
    let lists = headers.get_all(CONNECTION).into_iter().filter_map(|list| list.to_str().ok());
    lists.flat_map(|list| list.split(',')).any(|one| one.trim().eq_ignore_ascii_case(name.as_str()))
}

/// The caller's headers, as a provider may see them.
pub(crate) fn for_provider(asked: &HeaderMap, forwards_key: bool) -> HeaderMap {
    let lists_more = lists_headers(asked);
    let mut headers = HeaderMap::with_capacity(asked.len() + 4);
    for (name, value) in asked {
        let is_dropped = stops_here(name)
            || matches!(name.as_str(), "host" | "expect" | "accept-encoding")
            || (!forwards_key && is_secret_name(name.as_str()))
            || (lists_more && is_named_by_connection(asked, name));
        if !is_dropped {
            headers.append(name, value.clone());
        }
    }
    // A failure inside a compressed body could not be seen.
    headers.insert(ACCEPT_ENCODING, HeaderValue::from_static("identity"));
    headers
}

/// Makes a provider's headers fit to pass on.
pub(crate) fn for_caller(headers: &mut HeaderMap) {
    let lists_more = lists_headers(headers);
    let is_dropped = |name: &&HeaderName| {
        (stops_here(name) && **name != TRANSLATED && **name != DROPPED)
            || (lists_more && is_named_by_connection(headers, name))
    };
    let dropped: Vec<_> = headers.keys().filter(is_dropped).cloned().collect();
    for name in dropped {
        headers.remove(name);
    }
}

fn lists_headers(headers: &HeaderMap) -> bool {
    headers.get_all(CONNECTION).into_iter().any(|value| value != "keep-alive" && value != "close")
}

/// Those of a caller's headers that a deployment with a key of its own is sent.
pub fn headers_for_provider(asked: &HeaderMap) -> HeaderMap {
    for_provider(asked, false)
}
