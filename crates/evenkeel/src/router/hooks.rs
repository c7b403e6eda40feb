//! What the binary needs of a router beyond its public API.

use std::sync::Arc;
use std::time::SystemTime;

use bytes::Bytes;
use http::{Request, Response};
use tokio::time::Instant;

use super::{Body, Job, Router, RouterBuilder, respond};
use crate::pipeline::DeploymentStatus;
use crate::provider::endpoint::Endpoint;
use crate::spend::dollars;
use crate::{Error, ErrorKind, Usage};

/// A request extension: each deployment is tried once, because the caller redelivers on its own.
#[derive(Clone, Copy, Debug)]
pub struct TryOnce;

/// A request extension: where a provider's key would stand, it has the gateway's own, which must not be forwarded.
#[derive(Clone, Copy, Debug)]
pub struct HoldsClientKey;

/// A request extension: a held stream is never opened early, so every attempt starts before the response does.
#[derive(Clone, Copy, Debug)]
pub struct NoKeepAlives;

/// A response extension: what the request had cost when its headers were sent.
#[derive(Clone, Copy, Debug, Default)]
pub struct Receipt {
    /// Calls made, at all deployments.
    pub attempts: u32,
    /// Of the answer alone.
    pub usage: Usage,
    /// In US dollars, waste included, if the price is known.
    pub cost: Option<f64>,
}

/// What a request would use at the first deployment that would take it.
#[derive(Clone, Debug)]
pub struct Estimate {
    /// That deployment's name.
    pub deployment: Arc<str>,
    /// The estimated input, and a typical answer within the cap.
    pub typical: Usage,
    /// The request's own cap on the output.
    pub output_cap: Option<u64>,
    /// The cost of `typical` in US dollars, if the price is known.
    pub typical_cost: Option<f64>,
    /// The cost of the input and the whole cap.
    pub declared_cost: Option<f64>,
    /// Whether it has no side effects.
    pub is_replayable: bool,
    /// Whether it asks for a stream.
    pub streams: bool,
}

/// Reads and routes `request` as [`Router::call`] would, and sends nothing.
pub fn estimate(router: &Router, request: Request<Bytes>) -> Result<Estimate, Error> {
    let endpoint = Endpoint::of(request.method(), request.uri().path(), request.headers());
    let mut job = Job::unrouted(request, endpoint, Instant::now(), Arc::default())?;
    job.route = router.table.route_for(&job)?;
    let scope = router.table.upstreams[router.table.candidates(&job)?[0]].scope(&job);
    Ok(Estimate {
        deployment: scope.target.name.clone(),
        typical: job.size.typical(),
        output_cap: job.size.output_cap,
        typical_cost: scope.cost(job.size.typical()).map(dollars),
        declared_cost: scope.cost(job.size.declared()).map(dollars),
        is_replayable: job.is_replayable,
        streams: job.streams,
    })
}

/// Every deployment's settings and state.
pub fn status(router: &Router) -> Vec<DeploymentStatus> {
    router.table.upstreams.iter().map(|upstream| upstream.target.status(&upstream.scopes())).collect()
}

/// Makes a router repeat exactly on a paused clock: its draws come from `seed`, and its date starts at `date`.
pub fn simulate(builder: RouterBuilder, seed: u64, date: SystemTime) -> RouterBuilder {
    builder.simulate(seed, date)
}

/// An error for a request that never reached the router, in the request's dialect.
pub fn refusal(
    request: &http::request::Parts,
    status: u16,
    kind: ErrorKind,
    message: &str,
) -> Response<Body> {
    let dialect = Endpoint::of(&request.method, request.uri.path(), &request.headers).dialect;
    let (status, mut headers, body) = respond::ours(dialect, status, kind, &format!("evenkeel: {message}"));
    headers.insert("x-evenkeel-error", http::HeaderValue::from_static(kind.as_str()));
    headers.insert("x-evenkeel-attempts", 0.into());
    let mut response = Response::new(body);
    (*response.status_mut(), *response.headers_mut()) = (status, headers);
    response
}
