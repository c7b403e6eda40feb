//! An adapter with a pool of two servers, a fallback to Bedrock, and the kind of a failure read from its reply.
//!
//! The HTTP client here is a tower service that plays the providers. Put your own client in its place.

use std::convert::Infallible;

use evenkeel::router::{Api, Body, Cloud, Deployment, Payload, Route, Router};
use evenkeel::{Error, ErrorKind, Pipeline};
use evenkeel_adapters::Adapter;
use http::{Request, Response};
use http_body_util::BodyExt;
use tower::{ServiceBuilder, ServiceExt};

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    // `east` gets three calls for each that `west` gets, while both are well.
    let east = Deployment::new("http://east.example/v1", Pipeline::builder("east")).weight(3);
    let west = Deployment::new("http://west.example/v1", Pipeline::builder("west"));
    // The caller speaks Chat Completions, so its requests are translated for this one.
    let bedrock = Deployment::new("https://bedrock.example", Pipeline::builder("bedrock"))
        .cloud(Cloud::Bedrock)
        .api_key("your Bedrock API key")
        .model("anthropic.claude-haiku-4-5-20251001-v1:0")
        .translate_to(Api::Messages);
    let router = Router::builder()
        .deployment(east)
        .deployment(west)
        .deployment(bedrock)
        .route(Route::pool("chat", ["east", "west"]).then(["bedrock"]))
        .route(Route::pool("pool-only", ["east", "west"]));
    let client = ServiceBuilder::new().layer(Adapter::routed(router)?).service_fn(providers);

    // The pool has no credit left, so Bedrock answers, in the caller's own API.
    let response = client.clone().oneshot(question("chat")?).await?;
    assert_eq!(response.headers()["x-evenkeel-deployment"], "bedrock");
    let answer: serde_json::Value = serde_json::from_slice(&response.collect().await?.to_bytes())?;
    assert_eq!(answer["choices"][0]["message"]["content"], "Paris.");

    // A call that fails for good is still a response, and has the error in its extensions. For an error that your
    // client returns instead, use `evenkeel_adapters::find_error`.
    let response = client.oneshot(question("pool-only")?).await?;
    let kind = response.extensions().get::<Error>().map(Error::kind);
    assert_eq!(kind, Some(ErrorKind::QuotaExhausted));
    Ok(())
}

fn question(model: &str) -> http::Result<Request<String>> {
    let messages = [serde_json::json!({"role": "user", "content": "What is the capital of France?"})];
    let body = serde_json::json!({"model": model, "messages": messages});
    Request::post("/v1/chat/completions").header("content-type", "application/json").body(body.to_string())
}

async fn providers(request: Request<Payload>) -> Result<Response<Body>, Infallible> {
    let (status, body) = if request.uri().path().ends_with("/invoke") {
        let message = r#"{"type": "message", "id": "msg_1", "role": "assistant", "stop_reason": "end_turn",
            "content": [{"type": "text", "text": "Paris."}], "usage": {"input_tokens": 14, "output_tokens": 3}}"#;
        (http::StatusCode::OK, message)
    } else {
        (http::StatusCode::TOO_MANY_REQUESTS, r#"{"error": {"code": "insufficient_quota"}}"#)
    };
    let mut response = Response::new(Body::from(body.to_owned()));
    *response.status_mut() = status;
    Ok(response)
}
