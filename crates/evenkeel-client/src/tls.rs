//! The trusted roots, and the TLS handshake.

use std::sync::Arc;

use anyhow::{bail, ensure};
use http::Uri;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName};
use rustls::{CertificateError, ClientConfig, RootCertStore};
use tokio::sync::OnceCell;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;

use crate::descriptors;
use crate::socket::Socket;
use crate::trust::Verifier;

pub struct Tls {
    extra_roots: Vec<CertificateDer<'static>>,
    /// Made on first use: reading the system's roots takes time and memory that plain HTTP does not need.
    connector: OnceCell<TlsConnector>,
}

impl Tls {
    pub fn new(extra_ca: Option<&str>) -> anyhow::Result<Self> {
        let extra_roots = match extra_ca {
            Some(pem) => read_roots(pem)?,
            None => Vec::new(),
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
                        "its certificate is from an unknown issuer; to trust a private CA or a self-signed \
                         certificate, give its CA file"
                    )
                }
                _ => bail!("the TLS handshake failed: {error}"),
            }
        })
    }

    async fn load(&self) -> anyhow::Result<TlsConnector> {
        let system = tokio::task::spawn_blocking(rustls_native_certs::load_native_certs).await?;
        // The result is kept for good, so it must not lack roots for a passing reason.
        for error in system.errors {
            if let rustls_native_certs::ErrorKind::Io { inner, .. } = error.kind
                && descriptors::is_exhaustion(&inner)
            {
                return Err(inner.into());
            }
        }
        #[allow(
            deprecated,
            reason = "ring has no post-quantum key exchange, but builds with a C compiler alone"
        )]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let verifier = Verifier::new([system.certs, self.extra_roots.clone()].concat(), provider.clone())?;
        let config = ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier))
            .with_no_client_auth();
        Ok(Arc::new(config).into())
    }
}

fn read_roots(pem: &str) -> anyhow::Result<Vec<CertificateDer<'static>>> {
    let roots: Vec<_> = CertificateDer::pem_slice_iter(pem.as_bytes()).collect::<Result<_, _>>()?;
    roots.iter().try_for_each(|root| RootCertStore::empty().add(root.clone()))?;
    ensure!(!roots.is_empty(), "it has no PEM certificate (-----BEGIN CERTIFICATE-----)");
    Ok(roots)
}
