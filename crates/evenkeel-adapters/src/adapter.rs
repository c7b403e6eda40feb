//! The [`Adapter`] itself: it finds the router for a request, and sends each attempt through the caller's client.

use std::fmt;
use std::sync::Arc;

use bytes::Bytes;
use evenkeel::router::{Body, Deployment, Payload, Router, RouterBuilder, Sending, Transport};
use evenkeel::{ConfigError, Error, ErrorKind, Pipeline, PipelineBuilder};
use evenkeel_core::lru::Lru;
use evenkeel_router::{CallOptions, CutReport};
use http::{Request, Response, Uri};
use http_body_util::{BodyExt, LengthLimitError, Limited};
use parking_lot::Mutex;

pub(crate) type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// The largest file that OpenAI takes.
const LARGEST_REQUEST: usize = 512 << 20;
const MOST_ORIGINS: usize = 1024;

/// A policy and its state: breakers, queues and learned quotas. Clones share them.
///
/// ```
/// use evenkeel::router::{Deployment, Router};
/// use evenkeel::{Pipeline, Preset};
/// use evenkeel_adapters::Adapter;
///
/// let patient = Adapter::default();
/// let interactive = Adapter::new(Pipeline::builder("chat").preset(Preset::Interactive))?;
/// let with_fallback = Adapter::routed(
///     Router::builder()
///         .deployment(Deployment::new("https://api.openai.com/v1", Pipeline::builder("main")).forward_key())
///         .deployment(Deployment::new("http://127.0.0.1:8081/v1", Pipeline::builder("local")).model("small")),
/// )?;
/// # Ok::<(), evenkeel::ConfigError>(())
/// ```
#[derive(Clone)]
pub struct Adapter(Arc<Routing>);

enum Routing {
    ByOrigin { policy: Box<PipelineBuilder>, routers: Mutex<Lru<String, Router, MOST_ORIGINS>> },
    Routed(Router),
}

impl Adapter {
    /// Sends each request where its URL says, with its own key. Each origin (of the last 1,024) has its own
    /// limits and state under `policy`.
    pub fn new(policy: PipelineBuilder) -> Result<Self, ConfigError> {
        // A bad setting is reported now, and not by the first call.
        direct("http://localhost", &policy)?;
        Ok(Self::by_origin(policy))
    }

    /// Sends each request to the deployments of its model's route, for fallback, hedging and the cache. Only the
    /// path and query of its URL are used, and its key reaches only a deployment with
    /// [`forward_key`](Deployment::forward_key).
    pub fn routed(router: RouterBuilder) -> Result<Self, ConfigError> {
        Ok(Self(Arc::new(Routing::Routed(router.build(Unattached)?))))
    }

    fn by_origin(policy: PipelineBuilder) -> Self {
        Self(Arc::new(Routing::ByOrigin { policy: policy.into(), routers: Mutex::default() }))
    }

    /// Handles `request`, sending each attempt over `transport`. Every attempt starts before this returns. It fails
    /// only if the request cannot be read.
    pub(crate) async fn call<B>(
        &self,
        request: Request<B>,
        transport: impl Transport,
        cut_report: CutReport,
    ) -> Result<Response<Body>, Error>
    where
        B: http_body::Body<Error: Into<BoxError>>,
    {
        let router = self.router_for(request.uri())?.with_transport(transport);
        let (mut head, body) = request.into_parts();
        // Keep-alives are for load balancers, and there is none here. Without them the caller gets a failure's real
        // status.
        CallOptions::of(&mut head.extensions).skips_keep_alives = true;
        head.extensions.insert(cut_report);
        Ok(router.call(Request::from_parts(head, read(body).await?)).await)
    }

    fn router_for(&self, uri: &Uri) -> Result<Router, Error> {
        let (policy, routers) = match &*self.0 {
            Routing::Routed(router) => return Ok(router.clone()),
            Routing::ByOrigin { policy, routers } => (policy, routers),
        };
        let refused =
            |problem: &str| Error::new(ErrorKind::InvalidRequest, format!("the URL {problem}")).unsent();
        let (scheme, authority) =
            uri.scheme().zip(uri.authority()).ok_or_else(|| refused("must be absolute"))?;
        let origin = format!("{scheme}://{authority}");
        let mut routers = routers.lock();
        if let Some(router) = routers.get(origin.clone()) {
            return Ok(router);
        }
        let router = direct(&origin, policy).map_err(|error| refused(error.problem()))?;
        routers.insert(origin, router.clone());
        Ok(router)
    }
}

/// As [`Adapter::new`], with the [patient](evenkeel::Preset::Patient) preset.
impl Default for Adapter {
    fn default() -> Self {
        Self::by_origin(Pipeline::builder("provider"))
    }
}

impl fmt::Debug for Adapter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Adapter").finish_non_exhaustive()
    }
}

fn direct(origin: &str, policy: &PipelineBuilder) -> Result<Router, ConfigError> {
    Router::builder().deployment(Deployment::new(origin, policy.clone()).forward_key()).build(Unattached)
}

async fn read(body: impl http_body::Body<Error: Into<BoxError>>) -> Result<Bytes, Error> {
    let too_large = || {
        let message = format!("the request's body is larger than the limit of {} MiB", LARGEST_REQUEST >> 20);
        Error::new(ErrorKind::RequestTooLarge, message).unsent()
    };
    if body.size_hint().lower() > LARGEST_REQUEST as u64 {
        return Err(too_large());
    }
    match Limited::new(body, LARGEST_REQUEST).collect().await {
        Ok(whole) => Ok(whole.to_bytes()),
        Err(error) if error.is::<LengthLimitError>() => Err(too_large()),
        Err(error) => Err(Error::other(error).unsent()),
    }
}

/// `error` and its causes, outermost first.
pub(crate) fn causes<'a>(
    error: &'a (dyn std::error::Error + 'static),
) -> impl Iterator<Item = &'a (dyn std::error::Error + 'static)> {
    std::iter::successors(Some(error), |error| error.source())
}

/// A client's error, worded by its root cause: the outer layers say only that sending failed.
pub(crate) fn client_error(kind: ErrorKind, is_unsent: bool, source: BoxError) -> Error {
    let root = causes(&*source).last().map(ToString::to_string).unwrap_or_default();
    let error = Error::new(kind, root).with_source(source);
    if is_unsent { error.unsent() } else { error }
}

/// A placeholder, because each call brings its own transport.
struct Unattached;

impl Transport for Unattached {
    fn send(&self, _: Request<Payload>) -> Sending<'_> {
        Box::pin(async { Err(Error::other("the adapter is not attached to a client").unsent()) })
    }
}
