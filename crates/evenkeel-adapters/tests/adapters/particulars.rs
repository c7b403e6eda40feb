//! What only some clients can show.

use std::convert::Infallible;
use std::time::Duration;

use evenkeel::router::Payload;
use evenkeel::{Error, ErrorKind};
use evenkeel_adapters::{Adapter, find_error};
use http::{Extensions, Request, Response};
use hyper_util::rt::TokioExecutor;
use reqwest_middleware::{ClientBuilder, Middleware, Next};
use tower::{Layer, ServiceExt, service_fn};

use crate::clients::reqwest;
use crate::provider::{End, Provider, Reply};
use crate::{adapter, policy};

fn failure(extensions: &Extensions) -> (ErrorKind, u32) {
    let error: &Error = extensions.get().unwrap();
    (error.kind(), error.attempts())
}

#[tokio::test]
async fn a_streamed_upload_is_sent_whole_and_not_repeated_after_it_may_have_been_processed() {
    let provider = Provider::start(&[Reply::Error(429, "rate_limit_exceeded"), Reply::Reset]).await;
    let pieces = futures_util::stream::iter(["one ", "two"].map(Ok::<_, Infallible>));
    let client = ClientBuilder::new(reqwest()).with(adapter()).build();
    let upload = client.post(format!("{}/files", provider.url)).body(reqwest::Body::wrap_stream(pieces));
    assert_eq!(failure(upload.send().await.unwrap().extensions()), (ErrorKind::Network, 2));
    assert!(provider.requests().iter().all(|request| request.ends_with("\r\n\r\none two")));
}

#[tokio::test]
async fn a_refused_connection_is_retried_even_with_side_effects_and_shows_no_key() {
    // Bound, so that no other test takes the port, and not listening.
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let url = format!("http://{}/v1/files?key=secret", socket.local_addr().unwrap());

    let response = ClientBuilder::new(reqwest()).with(adapter()).build().post(&url).send().await.unwrap();
    assert_eq!(failure(response.extensions()), (ErrorKind::Network, 4));
    let body = response.text().await.unwrap();
    assert!(body.contains("refused") && !body.contains("secret"), "{body}");

    let client = hyper_util::client::legacy::Client::builder(TokioExecutor::new()).build_http();
    let response = adapter().layer(client).oneshot(Request::post(url).body(String::new()).unwrap()).await;
    assert_eq!(failure(response.unwrap().extensions()), (ErrorKind::Network, 4));
}

#[tokio::test]
async fn a_reqwest_timeout_applies_to_each_attempt() {
    let provider = Provider::start(&[Reply::Hang]).await;
    let client = ClientBuilder::new(reqwest()).with(adapter()).build();
    let response = client.get(format!("{}/models", provider.url)).timeout(Duration::from_millis(20)).send();
    assert_eq!(failure(response.await.unwrap().extensions()), (ErrorKind::Timeout, 4));
}

#[tokio::test]
async fn reading_a_whole_body_fails_if_its_stream_was_cut() {
    let provider = Provider::start(&[Reply::Stream(&["Hel"], End::Cut)]).await;
    let client = ClientBuilder::new(reqwest()).with(Adapter::default()).build();
    let request = client.post(format!("{}/chat/completions", provider.url)).body(r#"{"stream":true}"#);
    let error = request.send().await.unwrap().text().await.unwrap_err();
    assert_eq!(find_error(&error).unwrap().kind(), ErrorKind::InvalidResponse);
}

#[tokio::test]
async fn a_request_that_cannot_be_read_keeps_its_kind_through_the_middleware() {
    let client = ClientBuilder::new(reqwest()).with(Adapter::default()).build();
    let error = client.get("ftp://127.0.0.1/v1/models").send().await.unwrap_err();
    assert_eq!(find_error(&error).unwrap().kind(), ErrorKind::InvalidRequest);
}

struct CountAttempts;

#[async_trait::async_trait]
impl Middleware for CountAttempts {
    async fn handle(
        &self,
        request: reqwest::Request,
        extensions: &mut Extensions,
        next: Next<'_>,
    ) -> reqwest_middleware::Result<reqwest::Response> {
        *extensions.get_mut::<u32>().unwrap() += 1;
        next.run(request, extensions).await
    }
}

#[tokio::test]
async fn later_middleware_runs_for_each_attempt_with_the_callers_extensions() {
    let provider = Provider::start(&[Reply::Reset, Reply::Answer]).await;
    let client = ClientBuilder::new(reqwest()).with(adapter()).with(CountAttempts).build();
    let (request, mut extensions) = (client.get(&provider.url).build().unwrap(), Extensions::new());
    extensions.insert(10_u32);
    let response = client.execute_with_extensions(request, &mut extensions).await.unwrap();
    assert_eq!((response.status().as_u16(), extensions.get()), (200, Some(&12_u32)));
}

#[tokio::test]
async fn a_tower_service_sees_the_callers_extensions_and_may_classify_its_own_errors() {
    let service = adapter().layer(service_fn(|request: Request<Payload>| async move {
        Err::<Response<String>, _>(Error::new(*request.extensions().get().unwrap(), "from the service"))
    }));
    let request = |url| Request::get(url).extension(ErrorKind::Auth).body(String::new()).unwrap();
    let response = service.clone().oneshot(request("http://127.0.0.1/v1/models")).await.unwrap();
    assert_eq!(failure(response.extensions()), (ErrorKind::Auth, 1));

    let error = service.oneshot(request("/v1/models")).await.unwrap_err();
    assert_eq!(error.to_string(), "invalid_request: the URL must be absolute");
}

#[test]
fn a_bad_policy_is_refused_before_any_call() {
    assert_eq!(Adapter::new(policy("test").max_attempts(0)).unwrap_err().setting(), "max_attempts");
}
