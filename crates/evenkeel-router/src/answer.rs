//! What a request's route gives back: a provider's response, or a failure.

use std::sync::Arc;

use evenkeel_core::{CacheUse, Error};
use http::header::CONTENT_TYPE;
use http::{HeaderMap, HeaderValue, StatusCode};

use crate::Body;
use crate::stream::verdict::AnswerEnding;

/// A provider's success. If its body is cut, that ends with the error.
#[derive(Debug)]
pub(crate) struct ProviderResponse {
    pub(super) head: Head,
    pub(super) body: Body,
}

impl ProviderResponse {
    /// JSON that the router has made itself. `deployment` is empty if it stands in for none.
    pub(super) fn of_our_own(deployment: Arc<str>, json: String) -> Self {
        let head = Head {
            status: StatusCode::OK,
            headers: HeaderMap::from_iter([(CONTENT_TYPE, HeaderValue::from_static("application/json"))]),
            deployment,
            is_fallback: false,
            is_events: false,
            verdict: AnswerEnding::Unchecked,
            cache: CacheUse::Miss,
        };
        Self { head, body: json.into() }
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Head {
    pub(super) status: StatusCode,
    pub(super) headers: HeaderMap,
    pub(super) deployment: Arc<str>,
    pub(super) is_fallback: bool,
    /// Whether the body is events in the grammar of the request's API.
    pub(super) is_events: bool,
    pub(super) verdict: AnswerEnding,
    pub(super) cache: CacheUse,
}

#[derive(Clone, Debug)]
pub(crate) struct RouteFailure {
    pub(super) error: Error,
    pub(super) deployment: Option<Arc<str>>,
}

impl From<Error> for RouteFailure {
    fn from(error: Error) -> Self {
        Self { error, deployment: None }
    }
}
