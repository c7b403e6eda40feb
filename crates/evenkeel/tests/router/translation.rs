//! Falling back to a deployment that speaks another API.

use bytes::Bytes;
use evenkeel::router::{Api, Cache, Deployment};
use http::Request;
use serde_json::{Value, json};

use crate::grammar::CHAT;
use crate::script::*;
use crate::support::*;

fn chat_backup() -> Deployment {
    at("b").translate_to(Api::Chat).model("small").api_key("sk-b")
}

fn messages_with(more: Value) -> Request<Bytes> {
    let mut body =
        json!({"model": "claude-x", "max_tokens": 9, "messages": [{"role": "user", "content": "hi"}]});
    body.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    with_header(post("/v1/messages", body.to_string()), "anthropic-beta", "some-beta")
}

fn completion() -> Step {
    reply(200, r#"{"choices":[{"message":{"content":"Hello"},"finish_reason":"stop"}]}"#)
}

fn delta(text: &str) -> Piece {
    crate::script::text(format!("data: {}\n\n", json!({"choices": [{"delta": {"content": text}}]})))
}

#[tokio::test(start_paused = true)]
async fn a_failed_call_is_answered_in_the_callers_api() {
    let (router, providers) = scripted(over([at("a"), chat_backup()]), &[&[no_credit()], &[completion()]]);
    let got = ask(&router, messages_with(json!({"novel": 1}))).await;
    assert_eq!(got.body.parse::<Value>().unwrap()["content"][0]["text"], "Hello");
    assert_eq!(
        [got.header("x-evenkeel-translated"), got.header("x-evenkeel-dropped")],
        ["messages->chat", "novel"]
    );
    let sent = &providers.calls()[1].request;
    assert_eq!(
        (sent.uri().path(), &sent.headers()["authorization"]),
        ("/v1/chat/completions", &"Bearer sk-b".parse().unwrap())
    );
    assert!(!sent.headers().contains_key("anthropic-beta"));
}

#[tokio::test(start_paused = true)]
async fn a_forwarded_key_moves_to_the_header_of_the_deployments_api() {
    let (router, providers) =
        scripted(over([at("a").translate_to(Api::Chat).forward_key()]), &[&[completion()]]);
    ask(&router, with_header(messages_with(json!({})), "x-api-key", "sk-own")).await;
    let sent = providers.calls()[0].request.headers().clone();
    assert!(sent["authorization"] == "Bearer sk-own" && !sent.contains_key("x-api-key"));
}

#[tokio::test(start_paused = true)]
async fn what_cannot_be_carried_skips_the_deployment_and_is_named_if_none_is_left() {
    let blocked = || messages_with(json!({"tools": [{"type": "teleport_1", "name": "go"}]}));
    let (router, providers) = scripted(over([chat_backup()]), &[&[], &[completion()]]);
    let got = ask(&router, blocked()).await;
    assert_eq!((got.status, got.kind(), providers.hosts()), (400, "invalid_request", String::new()));
    assert!(got.body.contains("teleport_1") && got.body.contains("`drop`"), "{got:?}");

    let (router, providers) =
        scripted(over([fixed("a"), chat_backup()]), &[&[server_error()], &[completion()]]);
    let got = ask(&router, blocked()).await;
    assert_eq!((got.kind(), &*providers.hosts()), ("server_error", "aaa"));
    assert_eq!(got.header("x-evenkeel-failures"), "a=server_error, b=invalid_request");
}

#[tokio::test(start_paused = true)]
async fn a_providers_error_comes_in_the_callers_envelope() {
    let (router, _) = scripted(over([chat_backup()]), &[&[], &[server_error()]]);
    let body: Value = ask(&router, messages_with(json!({}))).await.body.parse().unwrap();
    assert_eq!([&body["type"], &body["error"]["message"]], ["error", "The server had an error"]);
}

#[tokio::test(start_paused = true)]
async fn a_cut_is_still_a_cut_and_is_not_cached() {
    let whole = events([delta("one"), Piece::Wait(10), text(CHAT.end)]);
    let steps =
        [events([text(CHAT.failure)]), events([delta("half"), Piece::Wait(10), text(CHAT.failure)]), whole];
    let (router, providers) = scripted(over([chat_backup()]).cache(Cache::new(secs(60))), &[&[], &steps]);
    let cut = ask(&router, messages_with(json!({"stream": true}))).await.body;
    assert!(cut.contains("half") && !cut.contains("message_stop"), "{cut}");
    assert!(cut.rsplit("event: ").next().unwrap().starts_with("error\ndata: {\"type\":\"error\""), "{cut}");
    for _ in 0..2 {
        let got = ask(&router, messages_with(json!({"stream": true}))).await;
        assert!(got.body.contains("message_stop") && got.header("x-evenkeel-translated") == "messages->chat");
    }
    assert_eq!(providers.hosts(), "bbb");
}

#[tokio::test(start_paused = true)]
async fn tokens_are_estimated_when_no_deployment_can_count_them() {
    let count =
        || post("/v1/messages/count_tokens", r#"{"model":"m","messages":[{"role":"user","content":"hi"}]}"#);
    for (builder, calls) in [(over([chat_backup()]), ""), (over([fixed("a"), chat_backup()]), "aaa")] {
        let (router, providers) = scripted(builder, &[&[server_error()], &[completion()]]);
        assert!(ask(&router, count()).await.body.starts_with(r#"{"input_tokens":"#));
        assert_eq!(providers.hosts(), calls);
    }
}

#[tokio::test(start_paused = true)]
async fn claudes_signatures_go_to_other_claudes_and_to_nothing_else() {
    let thinking = json!({"type": "thinking", "thinking": "hm", "signature": "c2lnbmVk"});
    let signed =
        reply(200, &json!({"type": "message", "content": [thinking], "stop_reason": "end_turn"}).to_string());
    let next_turn = json!({"messages": [{"role": "user", "content": "hi"},
        {"role": "assistant", "content": [thinking, {"type": "text", "text": "Yes?"}]}, {"role": "user", "content": "more"}]});
    let deployments =
        [at("a"), at("b").model("other"), at("c").model("us.claude-x"), at("d").translate_to(Api::Chat)];
    let (router, providers) = scripted(
        over(deployments),
        &[&[signed, no_credit()], &[no_credit()], &[no_credit()], &[completion()]],
    );
    ask(&router, messages_with(json!({}))).await;
    assert_eq!(ask(&router, messages_with(next_turn)).await.status, 200);
    assert_eq!(providers.hosts(), "aabcd");
    let is_signed: Vec<_> = providers.calls().iter().map(|call| call.text().contains("c2lnbmVk")).collect();
    assert_eq!(is_signed, [false, true, false, true, false]);
}
