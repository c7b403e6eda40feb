//! Every adapter keeps the same promises, over real sockets.
#![allow(clippy::unwrap_used, clippy::panic, reason = "a helper that fails, fails its test")]

mod clients;
mod particulars;
mod provider;

use std::time::Duration;

use clients::{Client, text};
use evenkeel::router::{Deployment, Route, Router};
use evenkeel::{Backoff, ErrorKind, Pipeline, PipelineBuilder};
use evenkeel_adapters::Adapter;
use futures_util::StreamExt;
use provider::{End, Provider, Reply};

macro_rules! through_every_client {
    ($($promise:ident),* $(,)?) => {$(
        mod $promise {
            use super::*;

            #[tokio::test]
            async fn tower() {
                tokio::spawn($promise(Client::Tower)).await.unwrap();
            }

            #[tokio::test]
            async fn reqwest_middleware() {
                tokio::spawn($promise(Client::Middleware)).await.unwrap();
            }

            #[tokio::test]
            async fn async_openai() {
                tokio::spawn($promise(Client::OpenAi)).await.unwrap();
            }
        }
    )*};
}

through_every_client!(
    failures_that_pass_are_retried_with_the_same_request,
    attempts_do_not_multiply_and_the_failure_keeps_its_kind,
    a_stream_is_retried_unseen_until_its_first_token,
    a_stream_cut_after_a_token_ends_in_an_error_with_its_kind,
    a_stream_flows_as_it_arrives_and_dropping_it_hangs_up,
    a_fallback_gets_its_own_model_and_key_and_no_keep_alives,
    a_hedge_runs_beside_a_slow_call_which_is_hung_up_on,
    an_open_breaker_holds_for_later_calls_to_that_origin_alone,
);

fn policy(name: &str) -> PipelineBuilder {
    Pipeline::builder(name).max_attempts(4).backoff(Backoff::constant(Duration::from_millis(5)))
}

fn adapter() -> Adapter {
    Adapter::new(policy("test")).unwrap()
}

async fn failures_that_pass_are_retried_with_the_same_request(client: Client) {
    let script =
        &[Reply::Reset, Reply::Error(503, "overloaded"), Reply::Error(200, "server_error"), Reply::Answer];
    let provider = Provider::start(script).await;
    assert_eq!(text(client.chat(adapter(), provider.url.clone(), false).await).await, "Hello");

    let requests = provider.requests();
    assert_eq!(requests, vec![requests[0].clone(); 4]);
    assert!(requests[0].starts_with("POST /v1/chat/completions ") && requests[0].contains("Bearer sk-1"));
}

async fn attempts_do_not_multiply_and_the_failure_keeps_its_kind(client: Client) {
    let cases: [(&[Reply], _, _); 4] = [
        (&[Reply::Error(500, "server_error")], (500, ErrorKind::ServerError), 4),
        (&[Reply::Error(429, "rate_limit_exceeded")], (429, ErrorKind::RateLimited), 4),
        (&[Reply::Error(429, "insufficient_quota")], (429, ErrorKind::QuotaExhausted), 1),
        (&[Reply::Reset], (502, ErrorKind::Network), 4),
    ];
    for (script, failure, calls) in cases {
        for streams in [false, true] {
            let provider = Provider::start(script).await;
            let outcome = client.chat(adapter(), provider.url.clone(), streams).await;
            assert_eq!((outcome.err(), provider.requests().len()), (Some(failure), calls));
        }
    }
}

async fn a_stream_is_retried_unseen_until_its_first_token(client: Client) {
    let provider =
        Provider::start(&[Reply::Stream(&[], End::Cut), Reply::Stream(&["Hel", "lo"], End::Done)]).await;
    assert_eq!(text(client.chat(adapter(), provider.url.clone(), true).await).await, "Hello");
    assert_eq!(provider.requests().len(), 2);
}

async fn a_stream_cut_after_a_token_ends_in_an_error_with_its_kind(client: Client) {
    let cases: [(&[Reply], _); 2] = [
        (&[Reply::Stream(&["Hel"], End::Cut)], "Hel[invalid_response]"),
        (&[Reply::Stream(&["Hel"], End::Error("insufficient_quota"))], "Hel[quota_exhausted]"),
    ];
    for (script, wanted) in cases {
        let provider = Provider::start(script).await;
        assert_eq!(text(client.chat(Adapter::default(), provider.url.clone(), true).await).await, wanted);
        assert_eq!(provider.requests().len(), 1);
    }
}

async fn a_stream_flows_as_it_arrives_and_dropping_it_hangs_up(client: Client) {
    let provider = Provider::start(&[Reply::Stream(&["Hel"], End::Hang)]).await;
    let documents = client.chat(adapter(), provider.url.clone(), true).await;
    assert_eq!(text(documents.map(|documents| documents.take(2).boxed())).await, "Hel");
    provider.hung_up_on().await;
}

async fn a_fallback_gets_its_own_model_and_key_and_no_keep_alives(client: Client) {
    let main = Provider::start(&[Reply::Error(503, "overloaded")]).await;
    let spare = Provider::start(&[Reply::Stream(&["Hello"], End::Done)]).await;
    let router = Router::builder()
        .deployment(Deployment::new(&main.url, policy("main")).keep_alive(Some(Duration::from_millis(1))))
        .deployment(Deployment::new(&spare.url, policy("spare")).model("small").api_key("sk-2"));
    assert_eq!(
        text(client.chat(Adapter::routed(router).unwrap(), main.url.clone(), true).await).await,
        "Hello"
    );

    let request = spare.requests().concat();
    assert!(
        request.contains(r#""model":"small""#)
            && request.contains("Bearer sk-2")
            && !request.contains("sk-1")
    );
}

async fn a_hedge_runs_beside_a_slow_call_which_is_hung_up_on(client: Client) {
    let provider = Provider::start(&[Reply::Hang, Reply::Answer]).await;
    let router = Router::builder()
        .deployment(Deployment::new(&provider.url, policy("main")))
        .route(Route::new("*", ["main"]).hedge_after(Duration::from_millis(20)));
    let outcome = client.chat(Adapter::routed(router).unwrap(), provider.url.clone(), false).await;
    assert_eq!(text(outcome).await, "Hello");
    provider.hung_up_on().await;
}

async fn an_open_breaker_holds_for_later_calls_to_that_origin_alone(client: Client) {
    let down = Provider::start(&[Reply::Error(500, "server_error")]).await;
    let up = Provider::start(&[Reply::Answer]).await;
    let policy = policy("test").max_attempts(1).min_throughput(2).break_duration(Duration::from_hours(1));
    let adapter = Adapter::new(policy).unwrap();
    let failed = (500, ErrorKind::ServerError);
    for failure in [failed, failed, (503, ErrorKind::CircuitOpen)] {
        assert_eq!(client.chat(adapter.clone(), down.url.clone(), false).await.err(), Some(failure));
    }
    assert_eq!(down.requests().len(), 2);
    assert_eq!(text(client.chat(adapter, up.url.clone(), false).await).await, "Hello");
}
