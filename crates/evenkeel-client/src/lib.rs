//! The HTTP client that carries calls to real providers.
//!
//! It has no policy of its own: it follows no redirect, and times out only while connecting. It sends a request
//! again only if the server provably did not take it. Any other repeat is the engine's, which counts it.
//! A request that the router has marked for a cloud is signed here.
//!
//! This crate is part of the `evenkeel` binary. Its API may change in any release.
#![allow(missing_docs, missing_debug_implementations, reason = "only the binary uses this crate")]

pub mod descriptors;
mod dial;
mod failure;
mod http1;
mod http2;
mod origin;
mod pool;
mod proxy;
mod signin;
pub mod socket;
#[cfg(test)]
mod tests;
mod tls;
mod trust;

use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock};

use evenkeel::Error;
use evenkeel::router::{Body, Payload, Sending, Transport};
use evenkeel_core::boxed::boxed;
use evenkeel_core::error::{Culprit, blame};
use evenkeel_router::SignIn;
use http::{Request, Response, Uri};
use parking_lot::RwLock;
use tokio::time::Instant;

use dial::Dialer;
use failure::{ConnectionError, LONG_IDLE};
use origin::{Origin, is_https};
use pool::{Connection, MAX_IDLE_AGE};
use proxy::Proxies;
use signin::Signer;

/// How many new connections a request is given to, while each hands it back unsent.
const MAX_SENDS: u32 = 3;

/// Cloud credentials belong to the process, so they outlast the client that a reload replaces.
static SIGNER: LazyLock<Signer> = LazyLock::new(|| Signer::new(reqsign_core::OsEnv));

/// Speaks HTTP/1.1 and HTTP/2, with or without TLS and a proxy, over pooled connections. Clones share them.
#[derive(Clone)]
pub struct Client {
    dialer: Arc<Dialer>,
    proxies: Arc<Proxies>,
    spare: Option<Arc<dyn SpareSockets>>,
    /// Only the config and the clouds' sign-in name hosts, so there are few.
    origins: Arc<RwLock<Origins>>,
}

/// By host and port, for HTTP and for HTTPS.
type Origins = [BTreeMap<Box<str>, Arc<Origin>>; 2];

/// Connections of the program's own, which it can give up when the process has no file descriptor left.
pub trait SpareSockets: Send + Sync {
    /// True if it closed one.
    fn close_one(&self) -> futures_util::future::BoxFuture<'_, bool>;
}

impl Client {
    pub fn taking_from(self, spare: Option<Arc<dyn SpareSockets>>) -> Self {
        Self { spare, ..self }
    }

    /// Trusts the system's roots and those in the PEM text `extra_ca`, and obeys `HTTPS_PROXY`, `HTTP_PROXY`,
    /// `ALL_PROXY` and `NO_PROXY`.
    pub fn new(extra_ca: Option<&str>) -> anyhow::Result<Self> {
        Self::with_proxies(extra_ca, Proxies::new(|name| std::env::var(name).ok()))
    }

    fn with_proxies(extra_ca: Option<&str>, proxies: Proxies) -> anyhow::Result<Self> {
        Ok(Self {
            dialer: Dialer::new(tls::Tls::new(extra_ca)?).into(),
            proxies: proxies.into(),
            spare: None,
            origins: Arc::default(),
        })
    }

    async fn call(&self, mut request: Request<Payload>) -> Result<Response<Body>, Error> {
        let origin = self.origin_of(request.uri())?;
        let sent_at = Instant::now();
        // A call that cannot be repeated is not risked on a connection that may have died unnoticed.
        let longest_idle = if request.body().is_replayable() { MAX_IDLE_AGE } else { LONG_IDLE };
        if request.body().needs_new_connection() {
            // Calls that went silent together share the new one.
            origin.pool.retire_http2(sent_at.checked_sub(LONG_IDLE).unwrap_or(sent_at));
        } else if let Some((connection, idle)) = origin.pool.take(sent_at, longest_idle) {
            let suspicion = origin.pool.suspect(sent_at);
            match connection.send(&origin, &mut request).await {
                Ok(response) => {
                    suspicion.clear();
                    return Ok(response);
                }
                Err(failure) if failure.is_unsent() => suspicion.clear(),
                Err(failure) if failure.was_stale(idle, sent_at.elapsed()) => {
                    return Err(blame(failure.into_error(&origin), Culprit::StaleConnection));
                }
                Err(failure) => return Err(failure.into_error(&origin)),
            }
        }
        // Boxed, so that a call on a pooled connection does not carry the handshakes' state.
        let outcome = Box::pin(self.call_on_new_connection(&origin, &mut request)).await;
        outcome.map_err(|failure| failure.into_error(&origin))
    }

    /// Calls on a new connection, or on an HTTP/2 one that has room.
    async fn call_on_new_connection(
        &self,
        origin: &Arc<Origin>,
        request: &mut Request<Payload>,
    ) -> Result<Response<Body>, ConnectionError> {
        let mut sends = 0;
        loop {
            sends += 1;
            let connection = self.connect(origin, request.body()).await?;
            match connection.send(origin, request).await {
                Err(failure) if failure.is_unsent() && sends < MAX_SENDS => {}
                outcome => return outcome,
            }
        }
    }

    /// If descriptors have run out, idle connections give up theirs: first ours, then a stalled caller's.
    async fn connect(&self, origin: &Origin, payload: &Payload) -> Result<Connection, ConnectionError> {
        let mut has_closed_idle = false;
        loop {
            let failure = match self.dialer.connect(origin, payload.connect_timeout()).await {
                Err(failure) if failure.lacks_descriptors() => failure,
                outcome => return outcome,
            };
            if !has_closed_idle {
                has_closed_idle = true;
                for origin in self.origins.read().iter().flat_map(BTreeMap::values) {
                    origin.pool.close_idle();
                }
                continue;
            }
            let Some(spare) = &self.spare else { return Err(failure) };
            if !spare.close_one().await {
                return Err(failure);
            }
        }
    }

    fn origin_of(&self, uri: &Uri) -> Result<Arc<Origin>, Error> {
        let scheme = usize::from(is_https(uri));
        let authority = uri.authority().map_or("", |authority| authority.as_str());
        if let Some(origin) = self.origins.read()[scheme].get(authority) {
            return Ok(origin.clone());
        }
        let origin = Arc::new(Origin::new(uri, self.proxies.for_uri(uri))?);
        Ok(self.origins.write()[scheme].entry(authority.into()).or_insert(origin).clone())
    }
}

impl Transport for Client {
    fn send(&self, mut request: Request<Payload>) -> Sending<'_> {
        match request.extensions_mut().remove::<SignIn>() {
            None => boxed(|| self.call(request)),
            Some(sign_in) => {
                let for_tokens = Arc::new(self.clone());
                Box::pin(SIGNER.send(sign_in, request, self, for_tokens))
            }
        }
    }
}
