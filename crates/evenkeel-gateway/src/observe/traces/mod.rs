//! Sends the engine's spans to an OpenTelemetry collector, as the standard `OTEL_*` variables say.

mod collector;

use std::pin::Pin;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use anyhow::ensure;
use evenkeel::router::{Payload, Sending, Transport};
use http::{HeaderMap, Request};
use opentelemetry::context::FutureExt;
use opentelemetry::propagation::TextMapPropagator;
use opentelemetry::trace::TracerProvider;
use opentelemetry::{Context, Key, KeyValue};
use opentelemetry_http::{HeaderExtractor, HeaderInjector};
use opentelemetry_otlp::{SpanExporter, WithHttpConfig};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::propagation::TraceContextPropagator;
use opentelemetry_sdk::trace::SdkTracerProvider;
use tracing::{Level, Subscriber};
use tracing_subscriber::Layer;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::registry::LookupSpan;

use collector::Collector;

/// The longest that an exit waits for the collector.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(3);

/// While it is unset, a caller's `traceparent` is a header like any other.
static IS_ON: AtomicBool = AtomicBool::new(false);

/// Exports from a thread of its own, through a bounded queue. Dropping it sends what is left.
pub struct Traces(SdkTracerProvider);

impl Traces {
    /// `None` unless the environment names a collector.
    pub fn from_env() -> anyhow::Result<Option<Self>> {
        let is_off = variable("OTEL_SDK_DISABLED").is_some_and(|flag| flag.eq_ignore_ascii_case("true"))
            || variable("OTEL_TRACES_EXPORTER").is_some_and(|exporter| exporter == "none");
        let Some((name, endpoint)) = setting("ENDPOINT").filter(|_| !is_off) else { return Ok(None) };
        // The value is not quoted, since it may hold a password.
        let is_url =
            endpoint.parse::<http::Uri>().is_ok_and(|url| matches!(url.scheme_str(), Some("http" | "https")));
        ensure!(is_url, "{name} must be a URL, such as http://localhost:4318");
        if let Some((name, protocol)) = setting("PROTOCOL") {
            ensure!(
                protocol == "http/protobuf",
                "{name} is {protocol:?}, but only http/protobuf is supported; \
                     collectors usually accept it on port 4318"
            );
        }

        let exporter =
            SpanExporter::builder().with_http().with_http_client(Collector::from_env()?).build()?;
        let provider = SdkTracerProvider::builder().with_resource(resource()).with_batch_exporter(exporter);
        IS_ON.store(true, Relaxed);
        Ok(Some(Self(provider.build())))
    }

    /// Takes the engine's spans, and the log lines inside them as their events.
    pub fn layer<S: Subscriber + for<'a> LookupSpan<'a>>(&self) -> impl Layer<S> + use<S> {
        tracing_opentelemetry::layer()
            .with_tracer(self.0.tracer("evenkeel"))
            .with_location(false)
            .with_target(false)
            .with_threads(false)
            .with_tracked_inactivity(false)
            .with_filter(Targets::new().with_target("evenkeel", Level::INFO))
    }
}

impl Drop for Traces {
    fn drop(&mut self) {
        if self.0.shutdown_with_timeout(FLUSH_TIMEOUT).is_err() {
            tracing::warn!("the last spans did not reach the trace collector");
        }
    }
}

fn resource() -> Resource {
    let given = Resource::builder().build().get(&Key::new("service.name"));
    let resource =
        Resource::builder().with_attribute(KeyValue::new("service.version", env!("CARGO_PKG_VERSION")));
    match given.filter(|name| !name.as_str().starts_with("unknown_service")) {
        Some(_) => resource.build(),
        None => resource.with_service_name("evenkeel").build(),
    }
}

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

/// The name and value of an exporter's variable: the one for traces, or else the general one.
fn setting(suffix: &str) -> Option<(String, String)> {
    let names =
        ["OTEL_EXPORTER_OTLP_TRACES", "OTEL_EXPORTER_OTLP"].map(|prefix| format!("{prefix}_{suffix}"));
    names.into_iter().find_map(|name| variable(&name).map(|value| (name, value)))
}

/// The trace that a caller's headers name.
pub struct CallersTrace(Option<Context>);

impl CallersTrace {
    pub fn of(headers: &HeaderMap) -> Self {
        Self(IS_ON.load(Relaxed).then(|| TraceContextPropagator::new().extract(&HeaderExtractor(headers))))
    }

    /// Makes the spans of `call` a part of it.
    pub async fn around<F: Future>(self, call: Pin<&mut F>) -> F::Output {
        match self.0 {
            Some(context) => call.with_context(context).await,
            None => call.await,
        }
    }
}

/// A transport that sends each attempt's own `traceparent`.
pub struct Traced<T>(pub T);

impl<T: Transport> Transport for Traced<T> {
    fn send(&self, mut request: Request<Payload>) -> Sending<'_> {
        if IS_ON.load(Relaxed) {
            let headers = request.headers_mut();
            TraceContextPropagator::new().inject(&mut HeaderInjector(headers));
            if headers.get("tracestate").is_some_and(|state| state.is_empty()) {
                headers.remove("tracestate");
            }
        }
        self.0.send(request)
    }
}
