//! HTTP over evenkeel's engine: a request in and a response out, over any [`Transport`].
//!
//! Programs use it as `evenkeel::router`. Whatever that module does not export may change in any release.
#![allow(
    missing_docs,
    missing_debug_implementations,
    reason = "programs use this through the `evenkeel` crate"
)]

mod answer;
mod batch_account;
mod body;
mod builder;
mod cache;
mod clients;
mod dispatch;
mod estimate;
mod file_body;
mod handover;
mod idle_check;
mod inbound;
mod memory;
mod money;
mod resources;
mod response;
mod routing;
mod runtime;
mod stream;
mod transport;
mod upstream;

use std::fmt;
use std::sync::Arc;

use bytes::Bytes;
use evenkeel_core::boxed::boxed;
use http::{Request, Response};
use tracing::Instrument;

pub use batch_account::{BatchAccount, BatchRow};
pub use body::Body;
pub use builder::{CheckedRouter, RouterBuilder, SIMULATED_DEPLOYMENT};
pub use cache::Cache;
pub use clients::client_hash;
pub use estimate::Estimate;
pub use evenkeel_core::pipeline::NamedClient;
pub use evenkeel_core::policy::overrides::{Commit, Overrides};
pub use evenkeel_providers::endpoint::Api;
pub use evenkeel_providers::resume::ResumeWith;
pub use idle_check::Finding;
pub use inbound::options::CallOptions;
pub use memory::{Hold, MemoryBudget, UNCOUNTED_REPLY, UNCOUNTED_REQUEST};
pub use response::relay::CutReport;
pub use response::report::RequestReport;
pub use response::{Receipt, refusal, refusal_log};
pub use routing::outline::{Destination, RouteOutline, RouteStep, StepId};
pub use routing::pool::MOST_MEMBERS_TRIED;
pub use routing::route::{Member, Route};
pub use stream::error_event::ErrorEvent;
pub use stream::resume::MOST_RESUMPTIONS;
pub use transport::{Payload, Sending, Transport};
pub use upstream::cloud::{Cloud, SignIn};
pub use upstream::deployment::Deployment;
pub use upstream::headers::headers_for_provider;
pub use upstream::key::without_keys;

use evenkeel_core::pipeline::{DeploymentStatus, Env};
use evenkeel_providers::endpoint::Endpoint;
use inbound::request::ParsedRequest;
use response::record::RequestRecord;
use routing::table::Table;
use stream::held::HeldStream;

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
    /// body stops the provider's call. The body of a stream that is cut ends with an [`Error`](evenkeel_core::Error), after
    /// the API's own error event if it has one.
    pub async fn call(&self, mut request: Request<Bytes>) -> Response<Body> {
        let options = request.extensions_mut().remove().unwrap_or_default();
        let cut_report = request.extensions_mut().remove().unwrap_or(CutReport::EventAndError);
        self.call_with(request, options, cut_report).await
    }

    /// As [`call`](Self::call), for a response that is sent on over HTTP, and without the cost of putting `options`
    /// in the request's extensions.
    #[doc(hidden)]
    pub fn serve(
        &self,
        request: Request<Bytes>,
        options: CallOptions,
    ) -> impl Future<Output = Response<Body>> {
        self.call_with(request, options, CutReport::Event)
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
                parsed.held = HeldStream::of(&parsed, &self.table);
                let (router, held) = (self.clone(), parsed.held.clone());
                let answering = boxed(|| async move { router.answer(parsed).await }.instrument(span));
                response::with_keep_alives(answering, every, held, record).await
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

    /// The same router, with all its state, over another transport.
    #[doc(hidden)]
    pub fn with_transport(&self, transport: impl Transport) -> Self {
        Self { table: self.table.clone(), transport: Arc::new(transport) }
    }

    /// Every deployment's settings and state.
    #[doc(hidden)]
    pub fn status(&self) -> Vec<DeploymentStatus> {
        let deployments = self.table.deployments().iter();
        deployments
            .map(|upstream| upstream.target.status(&upstream.scopes(), upstream.model.is_some()))
            .collect()
    }

    /// The memory budget, out of which a host takes the requests that it reads. A reload keeps it.
    #[doc(hidden)]
    pub fn memory(&self) -> &Arc<MemoryBudget> {
        &self.table.resources.memory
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
