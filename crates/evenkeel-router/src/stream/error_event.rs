//! Lets a host of the router end a stream early, with an event that the caller's SDK raises on.

use bytes::Bytes;
use http::request::Parts;

use crate::response::record::signed;
use evenkeel_core::Error;
use evenkeel_core::pipeline::RequestId;
use evenkeel_providers::endpoint::Endpoint;
use evenkeel_providers::stream::Grammar;

/// The form that an error takes in one API's streams.
#[derive(Clone, Copy, Debug)]
pub struct ErrorEvent(&'static dyn Grammar);

impl ErrorEvent {
    /// `None` if the request's API has no stream that the router knows.
    pub fn of(request: &Parts) -> Option<Self> {
        Endpoint::of(&request.method, request.uri.path(), &request.headers).grammar().map(Self)
    }

    /// The event that reports `error`. It may follow any frame of the router's, since each holds whole events.
    pub fn report(self, error: &Error, id: RequestId) -> Bytes {
        self.0.error_events(error, &signed(error.message(), Some(id))).into()
    }
}
