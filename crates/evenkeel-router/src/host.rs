//! What the binary needs of a router beyond its public API.

use std::sync::Arc;
use std::time::SystemTime;

use bytes::Bytes;
use http::{Request, Response};
use tokio::time::Instant;

use super::inbound::options::CallOptions;
use super::memory::MemoryBudget;
use super::response::record::signed;
use super::response::relay::CutReport;
use super::response::report::{Reporter, RequestReport};
use super::upstream::key::is_key_parameter;
use super::{Body, ParsedRequest, Payload, Router, RouterBuilder, response};
use evenkeel_core::pipeline::{Client, ClientSettings, DeploymentStatus, RequestId};
pub use evenkeel_core::secrets::may_carry_key;
use evenkeel_core::spend::{Ledger, dollars};
use evenkeel_core::{Error, ErrorKind, Usage};
use evenkeel_providers::endpoint::Endpoint;

/// A response extension, for a request whose options have a `departure`: what it had cost when its headers were sent.
#[derive(Clone, Copy, Debug, Default)]
pub struct Receipt {
    /// Calls made, at all deployments.
    pub attempts: u32,
    /// Of the answer alone.
    pub usage: Usage,
    /// In US dollars, waste included, if the price is known.
    pub cost: Option<f64>,
    /// The cap that a spend limit put on the answer, since the request had none.
    pub granted_cap: Option<u32>,
}

/// What a request would use at the first deployment that would take it.
#[derive(Clone, Debug)]
pub struct Estimate {
    /// That deployment's name.
    pub deployment: Arc<str>,
    /// Its API, if it is one that a deployment can list.
    pub api: Option<super::Api>,
    /// The model that it asks for.
    pub model: Option<String>,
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
    /// Whether it is a call to a model.
    pub is_model_call: bool,
    /// Whether any deployment that could take it would be sent the caller's key.
    pub forwards_key: bool,
}

/// Reads and routes `request` as [`Router::call`] would, and sends nothing.
pub fn estimate(router: &Router, mut request: Request<Bytes>) -> Result<Estimate, Error> {
    let mut options: CallOptions = request.extensions_mut().remove().unwrap_or_default();
    let context = options.take_context();
    let endpoint = Endpoint::of(request.method(), request.uri().path(), request.headers());
    let mut parsed = ParsedRequest::unrouted(request, (endpoint, options), Instant::now(), context)?;
    parsed.route = router.table.route_for(&parsed)?;
    let candidates = router.table.candidates(&parsed)?;
    let scope = router.table.upstreams[candidates[0]].scope(&parsed);
    Ok(Estimate {
        deployment: scope.target.name.clone(),
        api: parsed.endpoint.api,
        model: parsed.model().map(Into::into),
        typical: parsed.size.typical(),
        output_cap: parsed.size.output_cap,
        typical_cost: scope.cost(parsed.size.typical()).map(dollars),
        declared_cost: scope.cost(parsed.size.declared()).map(dollars),
        is_replayable: parsed.is_replayable,
        streams: parsed.streams,
        is_model_call: parsed.endpoint.is_model_call(),
        forwards_key: candidates.iter().any(|&index| router.table.upstreams[index].forwards_key()),
    })
}

/// As [`Router::call`], for a response that is sent on over HTTP, and without the cost of putting `options` in the
/// request's extensions.
pub fn call_with(
    router: &Router,
    request: Request<Bytes>,
    options: CallOptions,
) -> impl Future<Output = Response<Body>> {
    router.call_with(request, options, CutReport::Event)
}

/// Adds a named client.
pub fn add_client(mut builder: RouterBuilder, client: ClientSettings) -> RouterBuilder {
    builder.clients.push(client);
    builder
}

/// Keeps the origins of stored things in `ledger`, and with `records_usage` each day's usage too.
pub fn with_ledger(mut builder: RouterBuilder, ledger: Ledger, records_usage: bool) -> RouterBuilder {
    (builder.ledger, builder.records_usage) = (ledger, records_usage);
    builder
}

/// The named client, for [`CallOptions::named_client`].
pub fn client(router: &Router, name: &str) -> Option<Arc<Client>> {
    router.table.clients.get(name).cloned()
}

/// Gives `reporter` the report of each request that has an id, when the request ends.
pub fn on_report(
    mut builder: RouterBuilder,
    reporter: impl Fn(Box<RequestReport>) + Send + Sync + 'static,
) -> RouterBuilder {
    builder.reporter = Some(Reporter(Arc::new(reporter)));
    builder
}

/// The path and query, less any key in the query.
pub fn without_keys(uri: &http::Uri) -> String {
    let pairs = uri.query().into_iter().flat_map(|query| query.split('&'));
    match pairs.filter(|pair| !is_key_parameter(pair)).collect::<Vec<_>>().join("&") {
        query if query.is_empty() => uri.path().to_owned(),
        query => format!("{}?{query}", uri.path()),
    }
}

/// Those of a caller's headers that a deployment with a key of its own is sent.
pub fn headers_for_provider(asked: &http::HeaderMap) -> http::HeaderMap {
    super::upstream::headers::for_provider(asked, false)
}

/// The same router, with all its state, over another transport.
pub fn with_transport(router: &Router, transport: impl super::Transport) -> Router {
    Router { table: router.table.clone(), transport: Arc::new(transport) }
}

/// Every deployment's settings and state.
pub fn status(router: &Router) -> Vec<DeploymentStatus> {
    router
        .table
        .deployments()
        .iter()
        .map(|upstream| upstream.target.status(&upstream.scopes(), upstream.model.is_some()))
        .collect()
}

/// The header in which a simulated router tells its transport which deployment a call is for.
pub const SIMULATED_DEPLOYMENT: &str = "x-evenkeel-deployment";

/// Makes a router repeat exactly on a paused clock: its draws come from `seed`, and its date starts at `date`.
pub fn simulate(builder: RouterBuilder, seed: u64, date: SystemTime) -> RouterBuilder {
    builder.simulate(seed, date)
}

/// Sets the most that one compressed request may unpack to (64 MiB), and the memory for all bodies (1 GiB).
pub fn limit_memory(mut builder: RouterBuilder, max_body: u64, max_buffered: u64) -> RouterBuilder {
    (builder.resources.max_body, builder.resources.max_buffered) = (max_body, max_buffered);
    builder
}

/// The router's memory budget, out of which its host takes the requests that it reads. A reload keeps it.
pub fn memory(router: &Router) -> &Arc<MemoryBudget> {
    &router.table.resources.memory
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
        response::gateway_error(dialect, status, kind, &signed(message, Some(id)));
    headers.insert("x-evenkeel-error", http::HeaderValue::from_static(kind.as_str()));
    headers.insert("x-evenkeel-attempts", 0.into());
    let mut response = Response::new(body);
    (*response.status_mut(), *response.headers_mut()) = (status, headers);
    response
}

/// The bytes of a request's body, in order. Any of the pieces may be empty.
pub fn pieces(payload: &Payload) -> [Bytes; 3] {
    payload.pieces.clone()
}
