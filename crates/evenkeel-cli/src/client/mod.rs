//! The HTTP client that carries calls to real providers.
//!
//! It has no policy of its own: it follows no redirect, and times out only while connecting. It sends a request
//! twice in one case, when a pooled connection turns out to have been dead already.

mod dial;
mod failure;
mod http1;
mod http2;
mod origin;
mod pool;
#[cfg(test)]
mod tests;
mod tls;

use std::path::Path;
use std::sync::Arc;

use evenkeel::Error;
use evenkeel::router::{Body, Payload, Sending, Transport};
use http::{Request, Response, Uri};
use hyper_util::client::proxy::matcher::Matcher;
use parking_lot::RwLock;
use tokio::time::Instant;

use dial::Dialer;
use origin::Origin;

/// Speaks HTTP/1.1 and HTTP/2, with or without TLS and a proxy, over pooled connections.
pub struct Client {
    dialer: Dialer,
    proxies: Matcher,
    /// Only the config names hosts, so there are few.
    origins: RwLock<Vec<Arc<Origin>>>,
}

impl Client {
    /// Trusts the system's roots and those in `extra_ca_file`, and obeys `HTTPS_PROXY`, `HTTP_PROXY`,
    /// `ALL_PROXY` and `NO_PROXY`.
    pub fn new(extra_ca_file: Option<&Path>) -> anyhow::Result<Self> {
        Self::with_proxies(extra_ca_file, Matcher::from_env())
    }

    fn with_proxies(extra_ca_file: Option<&Path>, proxies: Matcher) -> anyhow::Result<Self> {
        Ok(Self { dialer: Dialer::new(tls::Tls::new(extra_ca_file)?), proxies, origins: RwLock::default() })
    }

    async fn call(&self, request: Request<Payload>) -> Result<Response<Body>, Error> {
        let origin = self.origin_of(request.uri())?;
        let sent_at = Instant::now();
        if let Some((connection, idle)) = origin.pool.take(sent_at) {
            let spare = request.clone();
            match connection.send(&origin, request).await {
                Ok(response) => return Ok(response),
                Err(failure) if failure.was_stale(spare.body(), idle, sent_at.elapsed()) => {
                    let unsent = failure.is_unsent();
                    return Box::pin(self.call_afresh(&origin, spare, unsent)).await;
                }
                Err(failure) => return Err(failure.into_error(&origin)),
            }
        }
        // Boxed, so that a call on a pooled connection does not carry the handshakes' state.
        Box::pin(self.call_afresh(&origin, request, true)).await
    }

    /// Calls on a new connection. `unsent` is false if the request may already have left on another.
    async fn call_afresh(
        &self,
        origin: &Arc<Origin>,
        request: Request<Payload>,
        unsent: bool,
    ) -> Result<Response<Body>, Error> {
        let sending = async {
            self.dialer.connect(origin, request.body().connect_timeout()).await?.send(origin, request).await
        };
        sending.await.map_err(|failure| failure.unsent_only_if(unsent).into_error(origin))
    }

    fn origin_of(&self, uri: &Uri) -> Result<Arc<Origin>, Error> {
        let find = |origins: &[Arc<Origin>]| origins.iter().find(|origin| origin.serves(uri)).cloned();
        if let Some(origin) = find(&self.origins.read()) {
            return Ok(origin);
        }
        let mut origins = self.origins.write();
        if let Some(origin) = find(&origins) {
            return Ok(origin);
        }
        let origin = Arc::new(Origin::new(uri, self.proxies.intercept(uri))?);
        origins.push(origin.clone());
        Ok(origin)
    }
}

impl Transport for Client {
    fn send(&self, request: Request<Payload>) -> Sending<'_> {
        Box::pin(self.call(request))
    }
}
