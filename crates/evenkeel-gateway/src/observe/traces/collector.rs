//! Carries the exporter's batches over our own client.

use std::fmt;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use anyhow::Context;
use bytes::Bytes;
use evenkeel::router::{Payload, Transport};
use evenkeel_client::Client;
use evenkeel_core::error::Culprit;
use http::{Request, Response};
use http_body_util::{BodyExt, Limited};
use opentelemetry_http::{HttpClient, HttpError};
use tokio::runtime::{Builder, Runtime};
use tokio::time::timeout;

use super::setting;

const USUAL_TIMEOUT: Duration = Duration::from_secs(10);
const LARGEST_REPLY: usize = 1 << 20;

pub(super) struct Collector {
    client: Client,
    /// Driven by the exporter's thread, which outlives the gateway's runtime and takes no time from it.
    runtime: Runtime,
    timeout: Duration,
    is_failing: AtomicBool,
}

impl Collector {
    pub(super) fn from_env() -> anyhow::Result<Self> {
        let client = match setting("CERTIFICATE") {
            Some((name, path)) => evenkeel_config::toml_file::read(Path::new(&path))
                .and_then(|pem| Client::new(Some(&pem)))
                .with_context(|| format!("{name} cannot be used")),
            None => Client::new(None),
        };
        let timeout = setting("TIMEOUT").map(|(name, millis)| {
            // Zero means no limit.
            (millis.trim().parse())
                .map(|millis| if millis == 0 { Duration::MAX } else { Duration::from_millis(millis) })
                .with_context(|| format!("{name} must be in milliseconds"))
        });
        Ok(Self {
            client: client?,
            runtime: Builder::new_current_thread().enable_all().build()?,
            timeout: timeout.transpose()?.unwrap_or(USUAL_TIMEOUT),
            is_failing: AtomicBool::new(false),
        })
    }

    async fn post(&self, request: Request<Bytes>) -> Result<Response<Bytes>, HttpError> {
        let send = || self.client.send(request.clone().map(|body| Payload::new(body, true)));
        let reply = match send().await {
            // The collector closed an idle connection just as this batch went out on it.
            Err(error) if error.culprit() == Culprit::StaleConnection => send().await,
            reply => reply,
        };
        let (head, body) = reply?.into_parts();
        Ok(Response::from_parts(head, Limited::new(body, LARGEST_REPLY).collect().await?.to_bytes()))
    }

    /// Logs once when it starts to fail, and once when it stops.
    fn note(&self, problem: Option<String>) {
        match (self.is_failing.swap(problem.is_some(), Relaxed), problem) {
            (false, Some(problem)) => tracing::warn!("cannot send spans to the trace collector: {problem}"),
            (true, None) => tracing::info!("the trace collector accepts spans again"),
            _ => {}
        }
    }
}

#[async_trait::async_trait]
impl HttpClient for Collector {
    async fn send_bytes(&self, request: Request<Bytes>) -> Result<Response<Bytes>, HttpError> {
        let result = self.runtime.block_on(async { timeout(self.timeout, self.post(request)).await? });
        self.note(match &result {
            Ok(reply) if reply.status().is_success() => None,
            Ok(reply) => Some(format!("HTTP {}", reply.status().as_u16())),
            Err(error) => Some(error.to_string()),
        });
        result
    }
}

impl fmt::Debug for Collector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Collector").finish_non_exhaustive()
    }
}
