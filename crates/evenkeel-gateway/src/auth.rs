//! Checks client keys and admin keys, and refuses requests that a web page sends to loopback.

use std::net::{IpAddr, SocketAddr};

use evenkeel::ErrorKind;
use evenkeel::internal::CallOptions;
use evenkeel_config::Access;
use http::header::{AUTHORIZATION, HOST, ORIGIN};
use http::request::Parts;
use http::{HeaderName, HeaderValue};

use crate::Refusal;

const OUR_HEADER: HeaderName = HeaderName::from_static("x-evenkeel-key");
const DIALECT_HEADERS: [HeaderName; 4] = [
    AUTHORIZATION,
    HeaderName::from_static("x-api-key"),
    HeaderName::from_static("x-goog-api-key"),
    HeaderName::from_static("api-key"),
];

pub(super) struct Authenticator {
    clients: Keys,
    admins: Keys,
    is_loopback: bool,
}

/// Hashes, which blake3 compares in constant time and which hide a key's length.
struct Keys(Vec<blake3::Hash>);

impl Keys {
    fn new(keys: &[String]) -> Self {
        Self(keys.iter().map(|key| blake3::hash(key.as_bytes())).collect())
    }

    fn find(&self, offered: impl IntoIterator<Item = impl AsRef<[u8]>>) -> Option<blake3::Hash> {
        let is_known = |hash: &blake3::Hash| self.0.iter().fold(false, |found, key| found | (key == hash));
        offered.into_iter().map(|key| blake3::hash(key.as_ref())).find(is_known)
    }
}

impl Authenticator {
    pub(super) fn new(access: Access, listen: SocketAddr) -> Self {
        let (clients, admins) = (Keys::new(&access.client_keys), Keys::new(&access.admin_keys));
        Self { clients, admins, is_loopback: listen.ip().to_canonical().is_loopback() }
    }

    /// Lets a request in, and gives the hash of its client key if the gateway has any.
    pub(super) fn admit(&self, request: &Parts) -> Result<Option<blake3::Hash>, Refusal> {
        if self.clients.0.is_empty() {
            return self.refuse_web_pages(request).map(|()| None);
        }
        let message = "this gateway needs one of its client keys; send it as the SDK's API key, \
                 or in the `x-evenkeel-key` header";
        self.clients
            .find(offered(request))
            .map(Some)
            .ok_or_else(|| Refusal::new(401, ErrorKind::Auth, message))
    }

    /// As [`admit`](Self::admit). It also tells the router who the client is, and where the request carries its
    /// key.
    pub(super) fn admit_call(&self, request: &mut Parts) -> Result<(), Refusal> {
        if let Some(key) = self.admit(request)? {
            let holds_client_key = self.clients.find(in_dialect(request)).is_some();
            let client = key.as_bytes().first_chunk().copied().map_or(0, u64::from_le_bytes);
            request.extensions.insert(CallOptions { client, holds_client_key, ..CallOptions::default() });
        }
        Ok(())
    }

    pub(super) fn admit_admin(&self, request: &Parts) -> Result<(), Refusal> {
        if self.admins.0.is_empty() {
            return Err(Refusal::new(
                403,
                ErrorKind::Auth,
                "this route is off until `admin_keys_env` is set under [server]",
            ));
        }
        let refusal =
            || Refusal::new(401, ErrorKind::Auth, "this route needs one of the gateway's admin keys");
        self.admins.find(offered(request)).map(drop).ok_or_else(refusal)
    }

    /// Any site can make a browser call loopback, by a form or by pointing its own name there.
    fn refuse_web_pages(&self, request: &Parts) -> Result<(), Refusal> {
        let is_local = |value: &HeaderValue| value.to_str().is_ok_and(names_loopback);
        let mut named = request.headers.get_all(HOST).into_iter().chain(request.headers.get_all(ORIGIN));
        if !self.is_loopback || named.all(is_local) {
            return Ok(());
        }
        let message = "the request's `Origin` or `Host` header is not localhost; \
             to allow other host names and web pages, set `client_keys_env` under [server]";
        Err(Refusal::new(403, ErrorKind::Auth, message))
    }
}

fn offered(request: &Parts) -> impl Iterator<Item = &[u8]> {
    request.headers.get(OUR_HEADER).map(HeaderValue::as_bytes).into_iter().chain(in_dialect(request))
}

/// The values in every place where an SDK puts its API key.
fn in_dialect(request: &Parts) -> impl Iterator<Item = &[u8]> {
    let in_headers =
        DIALECT_HEADERS.into_iter().flat_map(|name| request.headers.get_all(name)).map(|value| {
            match value.as_bytes().split_at_checked("bearer ".len()) {
                Some((scheme, key)) if scheme.eq_ignore_ascii_case(b"bearer ") => key.trim_ascii(),
                _ => value.as_bytes(),
            }
        });
    let pairs = request.uri.query().unwrap_or_default().split('&');
    in_headers.chain(pairs.filter_map(|pair| pair.strip_prefix("key=")).take(4).map(str::as_bytes))
}

/// Whether a `Host` or an `Origin` is this machine.
fn names_loopback(text: &str) -> bool {
    let is_port = |port: &str| port.bytes().all(|byte| byte.is_ascii_digit());
    // Nearly every call uses this address, so it skips the parsing.
    if text.strip_prefix("127.0.0.1:").is_some_and(is_port) {
        return true;
    }
    let authority = text.strip_prefix("http://").or_else(|| text.strip_prefix("https://")).unwrap_or(text);
    let host =
        authority.rsplit_once(':').filter(|(_, port)| is_port(port)).map_or(authority, |(host, _)| host);
    match host.trim_matches(['[', ']']).parse::<IpAddr>() {
        Ok(address) => address.to_canonical().is_loopback(),
        Err(_) => host.rsplit('.').next().is_some_and(|top| top.eq_ignore_ascii_case("localhost")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_this_machines_names_are_local() {
        for local in
            ["127.0.0.1:8080", "localhost", "http://LOCALHOST:3000", "[::1]:80", "[::1]", "app.localhost:1"]
        {
            assert!(names_loopback(local), "{local}");
        }
        for foreign in [
            "null",
            "",
            "https://site.example",
            "localhost.site.example",
            "127.0.0.1.site.example:80",
            "127.0.0.1:80@site.example",
            "10.0.0.1",
        ] {
            assert!(!names_loopback(foreign), "{foreign}");
        }
    }
}
