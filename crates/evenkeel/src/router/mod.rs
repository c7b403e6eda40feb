//! An HTTP request in and a response out, over any [`Transport`].
//!
//! A [`Router`] is the whole engine for callers that speak a provider's HTTP API. The gateway, the adapters, the
//! batch runner and the simulator are each one of these. It passes bytes through, and never fails: an error is a
//! response in the caller's own dialect, with the [`Error`](crate::Error) in its extensions.
//!
//! ```
//! use evenkeel::Pipeline;
//! use evenkeel::router::{Body, Deployment, Payload, Route, Router, Sending, Transport};
//! use http::{Request, Response};
//!
//! struct Canned;
//!
//! impl Transport for Canned {
//!     fn send(&self, request: Request<Payload>) -> Sending<'_> {
//!         let (status, body) = match request.uri().host() {
//!             Some("main.example") => (402, r#"{"error":{"message":"Insufficient balance"}}"#),
//!             _ => (200, r#"{"choices":[{"message":{"content":"Hello"}}]}"#),
//!         };
//!         let response = Response::builder().status(status).body(Body::from(body.to_owned()));
//!         Box::pin(async { response.map_err(evenkeel::Error::other) })
//!     }
//! }
//!
//! # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let router = Router::builder()
//!     .deployment(Deployment::new("https://main.example/v1", Pipeline::builder("main")))
//!     .deployment(Deployment::new("https://spare.example/v1", Pipeline::builder("spare")).model("small"))
//!     .route(Route::new("*", ["main", "spare"]))
//!     .build(Canned)?;
//! let response = router.call(Request::post("/v1/chat/completions").body(r#"{"model":"large"}"#.into())?).await;
//! assert_eq!(response.headers()["x-evenkeel-deployment"], "spare");
//! # Ok(()) }
//! ```

mod body;
mod builder;
mod cache;
mod dispatch;
mod handover;
pub(crate) mod host;
pub(crate) mod inbound;
pub(crate) mod memory;
pub(crate) mod money;
mod resources;
pub(crate) mod response;
pub(crate) mod routing;
pub(crate) mod stream;
mod transport;
pub(crate) mod upstream;

use std::fmt;
use std::sync::Arc;

use bytes::Bytes;
use http::{Request, Response};
use tracing::Instrument;

use crate::boxed::boxed;
pub use crate::provider::endpoint::Api;
pub use body::Body;
pub use builder::RouterBuilder;
pub use cache::Cache;
pub use routing::route::Route;
pub use transport::{Payload, Sending, Transport};
pub use upstream::deployment::{Commit, Deployment};

use crate::pipeline::Env;
use crate::provider::endpoint::Endpoint;
use inbound::options::CallOptions;
use inbound::request::ParsedRequest;
use response::record::RequestRecord;
use response::relay::CutReport;
use routing::table::Table;

/// Routes, fallback, hedging, the cache and every deployment's pipeline. Clones share all state.
#[derive(Clone)]
pub struct Router {
    table: Arc<Table>,
    transport: Arc<dyn Transport>,
}

impl Router {
    /// Starts a router with no deployments.
    pub fn builder() -> RouterBuilder {
        RouterBuilder::default()
    }

    /// Answers `request`, of whose URI only the path and query are used. Dropping the future or the response's
    /// body stops the provider's call. The body of a stream that is cut ends with an [`Error`](crate::Error), after
    /// the API's own error event if it has one.
    pub async fn call(&self, mut request: Request<Bytes>) -> Response<Body> {
        let options = request.extensions_mut().remove().unwrap_or_default();
        let cut_report = request.extensions_mut().remove().unwrap_or(CutReport::EventAndError);
        self.call_with(request, options, cut_report).await
    }

    async fn call_with(
        &self,
        request: Request<Bytes>,
        mut options: CallOptions,
        cut_report: CutReport,
    ) -> Response<Body> {
        let endpoint = Endpoint::of(request.method(), request.uri().path(), request.headers());
        let mut record = RequestRecord::start(self.table.clone(), &endpoint, request.headers(), &mut options);
        record.cut_report = cut_report;
        let read = if ParsedRequest::takes_long_to_read(&request) {
            Box::pin(ParsedRequest::read_aside(request, (endpoint, options), &self.table, &mut record)).await
        } else {
            ParsedRequest::unrouted(request, (endpoint, options), record.arrived, record.context.clone())
        };
        let mut parsed = match read {
            Ok(parsed) => parsed,
            Err(error) => return response::failure(error.into(), record),
        };
        record.describe(&parsed);
        let ids = self.table.ids_to_check(&parsed);
        if !ids.is_empty()
            && let Err(error) = Box::pin(self.table.check_owners(&parsed, ids)).await
        {
            return response::failure(error.into(), record);
        }
        let span = record.span.clone();
        if self.table.has_own_model_list(&parsed) {
            return response::with(
                Box::pin(self.list_models(parsed, &mut record).instrument(span)).await,
                record,
            );
        }
        if let Err(error) = parsed.route(&self.table, &mut record) {
            return response::failure(error.into(), record);
        }
        match parsed.keep_alive(&self.table).filter(|_| !parsed.options.skips_keep_alives) {
            Some(every) => {
                let router = self.clone();
                let answering = boxed(|| async move { router.answer(parsed).await }.instrument(span));
                response::with_keep_alives(answering, every, record).await
            }
            None if self.table.guards_answer(&parsed) => {
                response::with(Box::pin(self.answer_about_stored(parsed).instrument(span)).await, record)
            }
            None => response::with(self.answer(parsed).instrument(span).await, record),
        }
    }

    /// Takes a deployment out of service, or puts it back with its breakers closed. False if there is none of
    /// that name.
    pub fn hold(&self, deployment: &str, is_held: bool) -> bool {
        self.table.upstream(deployment).map(|upstream| upstream.hold(is_held)).is_some()
    }

    fn env(&self) -> &Env {
        &self.table.env
    }
}

impl fmt::Debug for Router {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names: Vec<_> = self.table.deployments().iter().map(|upstream| upstream.name()).collect();
        f.debug_struct("Router").field("deployments", &names).finish_non_exhaustive()
    }
}
