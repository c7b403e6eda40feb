//! [`Adapter`] as a tower layer, over any service that takes an `http::Request`.
//!
//! ```no_run
//! use evenkeel_adapters::Adapter;
//! use hyper_util::{client::legacy::Client, rt::TokioExecutor};
//! use tower::{ServiceBuilder, ServiceExt};
//!
//! # async fn run() -> Result<(), Box<dyn std::error::Error>> {
//! let client = Client::builder(TokioExecutor::new()).build_http();
//! let service = ServiceBuilder::new().layer(Adapter::default()).service(client);
//!
//! let body = r#"{"model": "small", "messages": [{"role": "user", "content": "Hello"}]}"#.to_owned();
//! let response = service.oneshot(http::Request::post("http://127.0.0.1:8081/v1/chat/completions").body(body)?).await?;
//! # Ok(()) }
//! ```
//!
//! An error from the inner service counts as `network`. To say otherwise, have it return an [`Error`].

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::Bytes;
use evenkeel::router::{Body, Payload, Sending, Transport};
use evenkeel::{Error, ErrorKind};
use evenkeel_router::CutReport;
use http::{Extensions, Request, Response, Version};
use http_body_util::BodyExt;
use tower::{Layer, Service, ServiceExt};

use crate::Adapter;
use crate::adapter::{BoxError, causes, client_error};

impl<S> Layer<S> for Adapter {
    type Service = AdapterService<S>;

    fn layer(&self, inner: S) -> Self::Service {
        AdapterService { adapter: self.clone(), inner }
    }
}

/// The service that the layer makes. Each attempt waits for a clone of the inner service to be ready.
#[derive(Clone, Debug)]
pub struct AdapterService<S> {
    adapter: Adapter,
    inner: S,
}

impl<S, B, R> Service<Request<B>> for AdapterService<S>
where
    S: Service<Request<Payload>, Response = Response<R>> + Clone + Send + Sync + 'static,
    S::Error: Into<BoxError>,
    S::Future: Send,
    B: http_body::Body<Data: Send, Error: Into<BoxError>> + Send + 'static,
    R: http_body::Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
{
    type Response = Response<Body>;
    type Error = Error;
    type Future = Pin<Box<dyn Future<Output = Result<Response<Body>, Error>> + Send>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Error>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<B>) -> Self::Future {
        let Self { adapter, inner } = self.clone();
        let transport =
            Inner { service: inner, version: request.version(), extensions: request.extensions().clone() };
        Box::pin(async move { adapter.call(request, transport, CutReport::EventAndError).await })
    }
}

/// The inner service, and what each attempt keeps of the caller's request.
struct Inner<S> {
    service: S,
    version: Version,
    extensions: Extensions,
}

impl<S, R> Transport for Inner<S>
where
    S: Service<Request<Payload>, Response = Response<R>> + Clone + Send + Sync + 'static,
    S::Error: Into<BoxError>,
    S::Future: Send,
    R: http_body::Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
{
    fn send(&self, mut request: Request<Payload>) -> Sending<'_> {
        *request.version_mut() = self.version;
        request.extensions_mut().extend(self.extensions.clone());
        let sending = self.service.clone().oneshot(request);
        Box::pin(async { Ok(sending.await.map_err(failure)?.map(|body| Body::new(body.map_err(failure)))) })
    }
}

fn failure(error: impl Into<BoxError>) -> Error {
    let error = error.into();
    if let Some(classified) = causes(&*error).find_map(|cause| cause.downcast_ref::<Error>()) {
        return classified.clone();
    }
    // This is the only error of an unknown client that proves that nothing was sent.
    let was_refused = causes(&*error)
        .filter_map(|cause| cause.downcast_ref::<io::Error>())
        .any(|cause| cause.kind() == io::ErrorKind::ConnectionRefused);
    client_error(ErrorKind::Network, was_refused, error)
}
