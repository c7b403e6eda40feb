//! Checks client keys and admin keys, and keeps web pages and proxies from passing for local programs.

mod identity;
mod key_files;

use std::collections::HashMap;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use evenkeel::ErrorKind;
use evenkeel::router::Router;
use evenkeel_config::Access;
use evenkeel_core::secrets::may_carry_key;
use evenkeel_router::CallOptions;
use http::header::{AUTHORIZATION, HOST, ORIGIN};
use http::request::Parts;
use http::{HeaderName, HeaderValue};

pub(crate) use identity::Identity;
use key_files::{KeyFile, KeyFiles};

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
    files: Option<Arc<KeyFiles>>,
    admins: Keys,
    /// They view the gateway as an admin does.
    monitors: Keys,
    is_loopback: bool,
    lends_keys: bool,
    /// Revoking the last named client must not let everyone in.
    has_had_named_clients: bool,
}

/// Keys are only ever compared by their hashes, in constant time. How long a search takes says nothing of any key.
type Keys = HashMap<blake3::Hash, Identity>;

fn hash(key: impl AsRef<[u8]>) -> blake3::Hash {
    blake3::hash(key.as_ref())
}

impl Authenticator {
    pub(super) fn new(access: Access, router: &Router, listen: SocketAddr, replaced: Option<&Self>) -> Self {
        let has_had_named_clients =
            !access.named.is_empty() || replaced.is_some_and(|old| old.has_had_named_clients);
        let mut clients: Keys =
            access.client_keys.iter().map(hash).map(|key| (key, Identity::Key(key))).collect();
        // It is new at each start, so it must not become the owner of anything that lasts.
        clients.extend(access.private_key.map(|key| (hash(key), Identity::Anyone)));
        let mut files = Vec::new();
        for own in access.named {
            let Some(client) = router.client(&own.client) else { continue };
            match own.file {
                Some(path) => files.push(KeyFile::new(client, path, &own.keys)),
                None => {
                    clients.extend(own.keys.iter().map(|key| (hash(key), Identity::Client(client.clone()))))
                }
            }
        }
        let operators =
            |keys: &[String]| keys.iter().map(|key| (hash(key), Identity::Admin)).collect::<Keys>();
        let (admins, monitors) = (operators(&access.admin_keys), operators(&access.monitor_keys));
        let taken = || clients.keys().chain(admins.keys()).chain(monitors.keys()).copied().collect();
        Self {
            files: (!files.is_empty()).then(|| KeyFiles::new(files, taken())),
            clients,
            admins,
            monitors,
            has_had_named_clients,
            lends_keys: access.lends_keys,
            is_loopback: listen.ip().to_canonical().is_loopback(),
        }
    }

    /// Reads the clients' key files again, if there are any.
    pub(super) async fn refresh(&self) {
        if let Some(files) = &self.files {
            files.refresh().await;
        }
    }

    fn find<'a>(&self, offered: impl IntoIterator<Item = &'a [u8]>) -> Option<Identity> {
        let known = |key| self.clients.get(&key).cloned().or_else(|| self.files.as_ref()?.find(&key));
        offered.into_iter().map(hash).find_map(known)
    }

    /// Who the request's client key belongs to, and whether that key is in a place that a provider could be sent.
    fn identify(&self, request: &Parts) -> Option<(Identity, bool)> {
        let in_dialect = self.find(in_dialect(request));
        let is_exposed = in_dialect.is_some();
        let in_ours = self.find(request.headers.get(OUR_HEADER).map(HeaderValue::as_bytes));
        Some((in_ours.or(in_dialect)?, is_exposed))
    }

    fn is_open(&self) -> bool {
        self.clients.is_empty() && !self.has_had_named_clients
    }

    /// Lets a client in, and says what the router needs to know of it.
    pub(super) async fn admit_client(&self, request: &Parts) -> Result<(Identity, CallOptions), Refusal> {
        if self.is_open() {
            self.refuse_web_pages(request)?;
            let is_stranger = self.lends_keys && is_relayed(request);
            return Ok((Identity::Anyone, CallOptions { is_stranger, ..CallOptions::default() }));
        }
        let mut found = self.identify(request);
        if found.is_none()
            && offered(request).next().is_some()
            && let Some(files) = self.files.as_ref().filter(|files| files.are_few)
        {
            // Its file may have been replaced a moment ago.
            Box::pin(files.refresh()).await;
            found = self.identify(request);
        }
        let message = "this gateway needs one of its client keys; send it as the SDK's API key, \
                 or in the `x-evenkeel-key` header";
        let (identity, holds_client_key) =
            found.ok_or_else(|| Refusal::new(401, ErrorKind::Auth, message))?;
        let (client, named_client) = (identity.id(), identity.client().cloned());
        Ok((identity, CallOptions { client, named_client, holds_client_key, ..CallOptions::default() }))
    }

    /// Lets an operator or a client read the status, the metrics and the recent requests.
    pub(super) async fn admit_viewer(&self, request: &Parts) -> Result<Identity, Refusal> {
        if offered(request)
            .map(hash)
            .any(|key| self.admins.contains_key(&key) || self.monitors.contains_key(&key))
        {
            return Ok(Identity::Admin);
        }
        Ok(self.admit_client(request).await?.0)
    }

    /// Lets a viewer search the recent requests. With no client keys, nothing tells one caller's from another's.
    pub(super) fn allow_search(&self, viewer: &Identity, request: &Parts) -> Result<(), Refusal> {
        let is_local = self.is_loopback && !is_relayed(request);
        if is_local || !self.is_open() || matches!(viewer, Identity::Admin) {
            return Ok(());
        }
        if self.monitors.is_empty() {
            return self.admit_admin(request);
        }
        Err(Refusal::new(401, ErrorKind::Auth, "this route needs one of the gateway's monitor or admin keys"))
    }

    pub(super) fn admit_admin(&self, request: &Parts) -> Result<(), Refusal> {
        if self.admins.is_empty() {
            return Err(Refusal::new(
                403,
                ErrorKind::Auth,
                "this route is off until `admin_keys_env` is set under [server]",
            ));
        }
        if offered(request).any(|key| self.admins.contains_key(&hash(key))) {
            return Ok(());
        }
        Err(Refusal::new(401, ErrorKind::Auth, "this route needs one of the gateway's admin keys"))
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

/// Whether a proxy or a tunnel says that it has passed the request on for someone else.
fn is_relayed(request: &Parts) -> bool {
    request.headers.keys().map(HeaderName::as_str).any(|name| {
        matches!(name, "via" | "x-real-ip" | "x-envoy-external-address" | "cdn-loop")
            || (name.contains("forwarded") && !may_carry_key(name))
            || name.ends_with("client-ip")
            || name.ends_with("connecting-ip")
    })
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
