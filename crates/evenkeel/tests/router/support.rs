//! Routers and callers.

use std::time::Duration;

use bytes::Bytes;
use evenkeel::router::{Deployment, Router, RouterBuilder};
use evenkeel::{Backoff, Pipeline, PipelineBuilder};
use http::{HeaderMap, HeaderValue, Request};
use http_body_util::BodyExt;
use tokio::time::Instant;

use crate::script::{Providers, Step};

pub const fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

/// Three attempts, 1 s and then 2 s apart, of 10 s each and 60 s in all.
pub fn policy(name: &str) -> PipelineBuilder {
    Pipeline::builder(name)
        .max_attempts(3)
        .backoff(Backoff::exponential(secs(1)).jitter(false))
        .total_timeout(secs(60))
        .attempt_timeout(secs(10))
        .idle_timeout(secs(5))
}

/// As [`at`], with the numbers of [`policy`], for a test that counts calls or seconds.
pub fn fixed(name: &str) -> Deployment {
    fixed_with(name, |policy| policy)
}

pub fn fixed_with(name: &str, tune: impl FnOnce(PipelineBuilder) -> PipelineBuilder) -> Deployment {
    tuned(name, |_| tune(policy(name)))
}

pub fn fixed_alone(steps: &[Step]) -> (Router, Providers) {
    scripted(over([fixed("a")]), &[steps])
}

/// The deployment whose name and host are `name`, with the default settings.
pub fn at(name: &str) -> Deployment {
    tuned(name, |policy| policy)
}

pub fn tuned(name: &str, tune: impl FnOnce(PipelineBuilder) -> PipelineBuilder) -> Deployment {
    Deployment::new(format!("http://{name}/v1"), tune(Pipeline::builder(name)))
}

pub fn over(deployments: impl IntoIterator<Item = Deployment>) -> RouterBuilder {
    let builder = deployments.into_iter().fold(Router::builder(), RouterBuilder::deployment);
    builder.simulate(1, start_date())
}

/// Noon on Monday 5 January 2026.
pub fn start_date() -> std::time::SystemTime {
    std::time::UNIX_EPOCH + secs(1_767_614_400)
}

pub fn scripted(builder: RouterBuilder, scripts: &[&[Step]]) -> (Router, Providers) {
    let providers = Providers::scripted(scripts);
    (builder.build(providers.clone()).unwrap(), providers)
}

/// One deployment with the default settings.
pub fn alone(steps: &[Step]) -> (Router, Providers) {
    scripted(over([at("a")]), &[steps])
}

pub fn post(path: &str, body: impl Into<String>) -> Request<Bytes> {
    Request::post(path).body(body.into().into()).unwrap()
}

pub fn get(path: &str) -> Request<Bytes> {
    Request::get(path).body(Bytes::new()).unwrap()
}

/// A chat call with more top-level `fields`, each after a comma.
pub fn chat_with(fields: &str) -> Request<Bytes> {
    post("/v1/chat/completions", format!(r#"{{"model":"m","messages":[]{fields}}}"#))
}

pub fn chat() -> Request<Bytes> {
    chat_with("")
}

pub fn with_header(mut request: Request<Bytes>, name: &'static str, value: &str) -> Request<Bytes> {
    request.headers_mut().append(name, HeaderValue::from_str(value).unwrap());
    request
}

#[derive(Debug)]
pub struct Got {
    pub status: u16,
    pub headers: HeaderMap,
    pub body: String,
    /// The body ended in an error, which breaks the connection.
    pub is_broken: bool,
    pub until_headers: Duration,
    pub took: Duration,
}

impl Got {
    pub fn header(&self, name: &str) -> &str {
        self.headers.get(name).map_or("", |value| value.to_str().unwrap())
    }

    pub fn kind(&self) -> &str {
        self.header("x-evenkeel-error")
    }
}

pub async fn ask(router: &Router, request: Request<Bytes>) -> Got {
    let start = Instant::now();
    let (head, mut rest) = router.call(request).await.into_parts();
    let (until_headers, mut body, mut is_broken) = (start.elapsed(), Vec::new(), false);
    while let Some(frame) = rest.frame().await {
        match frame {
            Ok(frame) => body.extend_from_slice(&frame.into_data().unwrap()),
            Err(_) => is_broken = true,
        }
    }
    let body = String::from_utf8_lossy(&body).into();
    Got {
        status: head.status.as_u16(),
        headers: head.headers,
        body,
        is_broken,
        until_headers,
        took: start.elapsed(),
    }
}

pub async fn ask_together(router: &Router, requests: impl IntoIterator<Item = Request<Bytes>>) -> Vec<Got> {
    futures_util::future::join_all(requests.into_iter().map(|request| ask(router, request))).await
}
