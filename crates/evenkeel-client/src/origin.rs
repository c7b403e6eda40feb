//! A scheme, host and port, and the way to reach it.

use std::fmt;
use std::sync::atomic::AtomicBool;

use evenkeel::{Error, ErrorKind};
use http::uri::{Authority, Scheme};
use http::{HeaderValue, Uri};
use hyper_util::client::proxy::matcher::Intercept;

use crate::pool::Pool;

pub struct Origin {
    /// The scheme and authority alone.
    pub uri: Uri,
    pub proxy: Option<Intercept>,
    pub pool: Pool,
    /// True until the server has chosen HTTP/1.1.
    pub may_multiplex: AtomicBool,
    pub host: HeaderValue,
}

impl Origin {
    pub fn new(uri: &Uri, proxy: Option<Intercept>) -> Result<Self, Error> {
        let parts = || {
            let scheme = uri.scheme_str().filter(|scheme| ["http", "https"].contains(scheme))?;
            let authority = uri.authority().map(Authority::as_str).filter(|text| !text.contains('@'))?;
            let root = Uri::builder().scheme(scheme).authority(authority).path_and_query("/").build().ok()?;
            Some((root, HeaderValue::from_str(authority).ok()?))
        };
        let (uri, host) = parts().ok_or_else(|| {
            let message = "the URL must be http:// or https:// and a host, with no user name or password";
            Error::new(ErrorKind::Network, message).unsent()
        })?;
        let may_multiplex = is_https(&uri).into();
        Ok(Self { uri, proxy, pool: Pool::default(), may_multiplex, host })
    }

    /// The proxy, if it is sent whole requests. HTTPS goes through a tunnel instead.
    pub fn forwarding_proxy(&self) -> Option<&Intercept> {
        self.proxy.as_ref().filter(|_| !is_https(&self.uri))
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&host_and_port(&self.uri))?;
        match &self.proxy {
            Some(proxy) => write!(f, " through the proxy {}", host_and_port(proxy.uri())),
            None => Ok(()),
        }
    }
}

pub fn is_https(uri: &Uri) -> bool {
    uri.scheme() == Some(&Scheme::HTTPS)
}

pub fn port(uri: &Uri) -> u16 {
    uri.port_u16().unwrap_or(if is_https(uri) { 443 } else { 80 })
}

pub fn host_and_port(uri: &Uri) -> String {
    format!("{}:{}", uri.host().unwrap_or_default(), port(uri))
}
