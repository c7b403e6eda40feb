//! The builder that checks a fleet's settings.

use std::fmt;
use std::time::Duration;

use super::{Fleet, Server};
use evenkeel_core::ConfigError;
use evenkeel_core::time::Short;

/// The settings for joining a fleet. Start with [`Fleet::builder`].
#[derive(Clone)]
#[must_use]
pub struct FleetBuilder {
    url: String,
    namespace: String,
    lease: Duration,
    ca_pem: Option<Vec<u8>>,
}

impl FleetBuilder {
    pub(super) fn new(url: String) -> Self {
        Self { url, namespace: "default".into(), lease: Duration::from_secs(10), ca_pem: None }
    }

    /// Separates this fleet from others on the same server. The default is `default`.
    pub fn namespace(mut self, name: impl Into<String>) -> Self {
        self.namespace = name.into();
        self
    }

    /// How long a member that has died keeps its permits. The default is 10 s. A running member renews its permits
    /// for as long as it needs them.
    pub fn lease(mut self, span: Duration) -> Self {
        self.lease = span;
        self
    }

    /// Trusts the certificate authorities in `pem` for a `rediss://` URL, in place of the system's.
    pub fn ca_pem(mut self, pem: impl Into<Vec<u8>>) -> Self {
        self.ca_pem = Some(pem.into());
        self
    }

    /// Creates the member, or returns an error that names the invalid setting. It connects in the background once a
    /// pipeline uses it, so the server does not have to be running yet.
    pub fn build(self) -> Result<Fleet, ConfigError> {
        let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.:/".contains(&byte);
        if !(1..=64).contains(&self.namespace.len()) || !self.namespace.bytes().all(is_plain) {
            return Err(ConfigError::new(
                "namespace",
                "must be 1 to 64 ASCII letters, digits or any of - _ . : /",
            ));
        }
        if !(Duration::from_secs(1)..=Duration::from_secs(3600)).contains(&self.lease) {
            return Err(ConfigError::new(
                "lease",
                format!("is {}, but must be from 1s to 1h", Short(self.lease)),
            ));
        }
        Server::new(&self.url, &self.namespace, self.lease, self.ca_pem).map(Fleet::new)
    }
}

impl fmt::Debug for FleetBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("FleetBuilder").field("namespace", &self.namespace).finish_non_exhaustive()
    }
}
