//! Opens a connection: TCP, the proxy's tunnel, TLS, then the HTTP handshake.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::{anyhow, bail, ensure};
use http::header::{HOST, PROXY_AUTHORIZATION};
use http::{Request, StatusCode, Uri};
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::client::proxy::matcher::Intercept;
use hyper_util::rt::TokioIo;
use tokio::net::TcpSocket;
use tokio::time::{Instant, timeout_at};
use tower_service::Service;

use crate::descriptors::{self, Claim};
use crate::failure::ConnectionError;
use crate::http1::Http1Connection;
use crate::http2::Http2Connection;
use crate::origin::{Origin, host_and_port, is_https};
use crate::pool::{Checkout, Connection};
use crate::socket::{CoalescingSocket, Socket};
use crate::tls::Tls;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// A model can think in silence for longer than a NAT remembers a quiet connection.
const TCP_KEEPALIVE: Duration = Duration::from_secs(30);

pub struct Dialer {
    tcp: HttpConnector,
    tls: Tls,
}

impl Dialer {
    pub fn new(tls: Tls) -> Self {
        let mut tcp = HttpConnector::new();
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        tcp.set_keepalive(Some(TCP_KEEPALIVE));
        // Shared among a host's addresses, so that one dead address leaves time for the next.
        tcp.set_connect_timeout(Some(CONNECT_TIMEOUT));
        Self { tcp, tls }
    }

    /// Calls to an origin that may speak HTTP/2 share an opening, as many as will fit on its connection.
    pub async fn connect(
        &self,
        origin: &Origin,
        limit: Option<Duration>,
    ) -> Result<Connection, ConnectionError> {
        let limit = limit.unwrap_or(CONNECT_TIMEOUT);
        let late = |_| ConnectionError::connecting(anyhow!("no connection after {} s", limit.as_secs_f32()));
        let mut due = Instant::now() + limit;
        let mut opening = None;
        while opening.is_none() && origin.may_multiplex.load(Relaxed) {
            match origin.pool.check_out_stream() {
                Checkout::Ready(stream) => return Ok(Connection::Http2(stream)),
                Checkout::Open(ours) => opening = Some(ours),
                Checkout::Wait(mut theirs) => {
                    let has_ended = timeout_at(due, theirs.changed()).await.map_err(late)?.is_ok();
                    if *theirs.borrow() {
                        // The host answers. If that connection is full, the next has the whole limit again.
                        due = Instant::now() + limit;
                    } else if has_ended {
                        // Each call finds the cause for itself, and all do so side by side.
                        break;
                    }
                }
            }
        }
        let opened = timeout_at(due, self.open(origin)).await.map_err(late)?;
        if let Some(opening) = opening {
            opening.send_replace(opened.is_ok());
        }
        opened.map_err(ConnectionError::connecting)
    }

    async fn open(&self, origin: &Origin) -> anyhow::Result<Connection> {
        let mut socket = match &origin.proxy {
            Some(proxy) => self.reach_proxy(proxy, &origin.uri).await?,
            None => self.reach(&origin.uri).await?,
        };
        if is_https(&origin.uri) {
            let secured = self.tls.secure(socket, &origin.uri, &[b"h2", b"http/1.1"]).await?;
            let multiplexed = secured.get_ref().1.alpn_protocol() == Some(b"h2");
            origin.may_multiplex.store(multiplexed, Relaxed);
            socket = Box::new(secured);
            if multiplexed {
                let (connection, stream) = Http2Connection::handshake(socket).await?;
                origin.pool.add_http2(connection);
                return Ok(Connection::Http2(stream));
            }
        }
        Ok(Connection::Http1(Http1Connection::handshake(socket).await?))
    }

    async fn reach(&self, uri: &Uri) -> anyhow::Result<Socket> {
        let claim = Claim::new().ok_or_else(descriptors::exhausted)?;
        match self.tcp.clone().call(uri.clone()).await {
            Ok(socket) => Ok(Box::new(CoalescingSocket::new(socket.into_inner(), Some(claim)))),
            // A resolver that has no descriptor says only that the name is unknown.
            Err(error) => match TcpSocket::new_v4() {
                Err(cause) if descriptors::is_exhaustion(&cause) => Err(cause.into()),
                _ => Err(error.into()),
            },
        }
    }

    async fn reach_proxy(&self, proxy: &Intercept, target: &Uri) -> anyhow::Result<Socket> {
        let supported = matches!(proxy.uri().scheme_str(), Some("http" | "https"));
        ensure!(supported, "only http:// and https:// proxies are supported");
        let mut socket = self.reach(proxy.uri()).await?;
        if is_https(proxy.uri()) {
            socket = Box::new(self.tls.secure(socket, proxy.uri(), &[b"http/1.1"]).await?);
        }
        if is_https(target) { tunnel(socket, proxy, target).await } else { Ok(socket) }
    }
}

async fn tunnel(socket: Socket, proxy: &Intercept, target: &Uri) -> anyhow::Result<Socket> {
    let target = host_and_port(target);
    let mut request = Request::connect(&target).header(HOST, &target);
    if let Some(credentials) = proxy.basic_auth() {
        request = request.header(PROXY_AUTHORIZATION, credentials);
    }
    let (mut sender, driver) = hyper::client::conn::http1::handshake(TokioIo::new(socket)).await?;
    tokio::spawn(driver.with_upgrades());
    let response = sender.send_request(request.body(String::new())?).await?;
    match response.status() {
        status if status.is_success() => Ok(Box::new(TokioIo::new(hyper::upgrade::on(response).await?))),
        StatusCode::PROXY_AUTHENTICATION_REQUIRED => {
            bail!(
                "the proxy answered 407 (authentication required); give it a valid user name and password in HTTPS_PROXY"
            )
        }
        status => bail!("the proxy answered {status}"),
    }
}
