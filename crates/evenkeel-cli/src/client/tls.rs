//! Whom we trust, and the TLS handshake.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, bail, ensure};
use http::Uri;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName};
use rustls::{CertificateError, ClientConfig, RootCertStore};
use tokio::sync::OnceCell;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;

use super::dial::Socket;

pub struct Tls {
    extra_roots: RootCertStore,
    /// Made on first use: reading the system's roots takes time and memory that plain HTTP does not need.
    connector: OnceCell<TlsConnector>,
}

impl Tls {
    pub fn new(extra_ca_file: Option<&Path>) -> anyhow::Result<Self> {
        let extra_roots = match extra_ca_file {
            Some(path) => {
                read_roots(path).with_context(|| format!("cannot use the CA file {}", path.display()))?
            }
            None => RootCertStore::empty(),
        };
        Ok(Self { extra_roots, connector: OnceCell::new() })
    }

    /// Shakes hands with the host of `uri`, offering `protocols` by ALPN.
    pub async fn secure(
        &self,
        socket: Socket,
        uri: &Uri,
        protocols: &[&[u8]],
    ) -> anyhow::Result<TlsStream<Socket>> {
        let name = ServerName::try_from(uri.host().unwrap_or_default().trim_matches(['[', ']']).to_owned())?;
        let connector = self.connector.get_or_try_init(|| self.load()).await?;
        let protocols = protocols.iter().map(|name| name.to_vec()).collect();
        connector.with_alpn(protocols).connect(name, socket).await.or_else(|error| {
            match error.get_ref().and_then(|inner| inner.downcast_ref()) {
                Some(rustls::Error::InvalidCertificate(CertificateError::UnknownIssuer)) => {
                    bail!(
                        "its certificate is from an unknown issuer; to trust a private CA, give its CA file"
                    )
                }
                _ => bail!("the TLS handshake failed: {error}"),
            }
        })
    }

    async fn load(&self) -> anyhow::Result<TlsConnector> {
        let mut roots = self.extra_roots.clone();
        let system = tokio::task::spawn_blocking(rustls_native_certs::load_native_certs).await?;
        roots.add_parsable_certificates(system.certs);
        ensure!(!roots.is_empty(), "this system has no root certificates; install ca-certificates");
        #[allow(
            deprecated,
            reason = "ring has no post-quantum key exchange, but builds with a C compiler alone"
        )]
        let config = ClientConfig::builder_with_provider(rustls::crypto::ring::default_provider().into())
            .with_safe_default_protocol_versions()?
            .with_root_certificates(roots)
            .with_no_client_auth();
        Ok(Arc::new(config).into())
    }
}

fn read_roots(path: &Path) -> anyhow::Result<RootCertStore> {
    let pem = crate::toml_file::read(path)?;
    let mut roots = RootCertStore::empty();
    for certificate in CertificateDer::pem_slice_iter(pem.as_bytes()) {
        roots.add(certificate?)?;
    }
    ensure!(!roots.is_empty(), "it has no PEM certificate (-----BEGIN CERTIFICATE-----)");
    Ok(roots)
}
