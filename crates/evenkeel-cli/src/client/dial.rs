//! Opens a connection: TCP, the proxy's tunnel, TLS, then the HTTP handshake.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::{anyhow, bail, ensure};
use http::header::{HOST, PROXY_AUTHORIZATION};
use http::{Request, StatusCode, Uri};
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::client::proxy::matcher::Intercept;
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite};
use tower_service::Service;

use super::failure::Failure;
use super::origin::{Origin, host_and_port, is_https};
use super::pool::Connection;
use super::tls::Tls;
use super::{http1, http2};
use crate::wire::Wire;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// A model can think in silence for longer than a NAT remembers a quiet connection.
const TCP_KEEPALIVE: Duration = Duration::from_secs(30);

pub trait Duplex: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Duplex for T {}

pub type Socket = Box<dyn Duplex>;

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

    pub async fn connect(&self, origin: &Origin, limit: Option<Duration>) -> Result<Connection, Failure> {
        let limit = limit.unwrap_or(CONNECT_TIMEOUT);
        tokio::time::timeout(limit, self.join_or_open(origin))
            .await
            .unwrap_or_else(|_| Err(anyhow!("no connection after {} s", limit.as_secs())))
            .map_err(Failure::connecting)
    }

    /// One caller at a time dials an origin that may speak HTTP/2, and the others share what it opened.
    async fn join_or_open(&self, origin: &Origin) -> anyhow::Result<Connection> {
        if origin.may_multiplex.load(Relaxed) {
            let _turn = origin.dialing.lock().await;
            if let Some((stream, _)) = origin.pool.take_shared() {
                return Ok(Connection::Http2(stream));
            }
            if origin.may_multiplex.load(Relaxed) {
                return self.open(origin).await;
            }
        }
        self.open(origin).await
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
                let (shared, stream) = http2::Shared::handshake(socket).await?;
                origin.pool.share(shared);
                return Ok(Connection::Http2(stream));
            }
        }
        Ok(Connection::Http1(http1::Exclusive::handshake(socket).await?))
    }

    async fn reach(&self, uri: &Uri) -> anyhow::Result<Socket> {
        Ok(Box::new(Wire(self.tcp.clone().call(uri.clone()).await?.into_inner())))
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
            bail!("the proxy answered 407; give it a valid user name and password in HTTPS_PROXY")
        }
        status => bail!("the proxy answered {status}"),
    }
}
