//! Requests that a provider refuses: ours are repaired or moved on, and reasoning is left out of anyone's.

use evenkeel::router::{Api, Deployment};
use evenkeel::{Price, SpendLimit};
use serde_json::{Value, json};

use crate::script::*;
use crate::support::*;

fn ours(name: &str) -> Deployment {
    at(name).model("house-model")
}

fn refusal(words: &str) -> Step {
    reply(400, &json!({"error": {"message": words}}).to_string())
}

fn lacks(field: &str) -> Step {
    refusal(&format!("Unsupported parameter: '{field}'"))
}

fn hello() -> Step {
    reply(200, r#"{"choices":[{"message":{"content":"Hello"},"finish_reason":"stop"}]}"#)
}

/// What each call had at `pointer`.
fn sent(providers: &Providers, pointer: &str) -> Value {
    let body = |call: &Call| serde_json::from_slice::<Value>(call.request.body()).unwrap();
    providers.calls().iter().map(|call| body(call).pointer(pointer).cloned().unwrap_or_default()).collect()
}

#[tokio::test(start_paused = true)]
async fn a_repair_uses_no_attempt_and_is_remembered_for_an_hour() {
    let (router, providers) = scripted(over([ours("a")]), &[&[lacks("seed"), hello()]]);
    for wait in [0, 3599, 2] {
        tokio::time::sleep(secs(wait)).await;
        let got = ask(&router, chat_with(r#","seed":7"#)).await;
        let dropped = if wait == 2 { "" } else { "seed" };
        assert_eq!([got.header("x-evenkeel-attempts"), got.header("x-evenkeel-dropped")], ["1", dropped]);
    }
    assert_eq!(sent(&providers, "/seed"), json!([7, null, null, 7]));
}

#[tokio::test(start_paused = true)]
async fn after_four_repairs_the_next_deployment_gets_the_request_as_it_was() {
    let fields = ["seed", "top_p", "top_k", "min_p", "temperature"];
    let (router, providers) = scripted(over([ours("a"), at("b")]), &[&fields.map(lacks), &[hello()]]);
    let got = ask(&router, chat_with(&fields.map(|field| format!(r#","{field}":1"#)).concat())).await;
    assert_eq!((got.status, &*providers.hosts()), (200, "aaaaab"));
    assert_eq!(sent(&providers, "/seed"), json!([1, null, null, null, null, 1]));
}

#[tokio::test(start_paused = true)]
async fn the_caller_hears_a_passing_error_or_else_the_refusal() {
    for (first, step, kind, hosts) in [
        (fixed("a"), server_error(), "server_error", "aaab"),
        (at("a"), no_credit(), "invalid_request", "ab"),
        // The caller's own request is not repaired, and its refusal is final.
        (at("a"), lacks("seed"), "invalid_request", "a"),
    ] {
        let (router, providers) = scripted(over([first, ours("b")]), &[&[step], &[refusal("Not today")]]);
        assert_eq!(ask(&router, chat_with(r#","seed":7"#)).await.kind(), kind);
        assert_eq!(providers.hosts().contains('b'), hosts.contains('b'));
    }
}

#[tokio::test(start_paused = true)]
async fn a_stop_sequence_that_is_refused_still_ends_the_text() {
    let (router, providers) = scripted(over([ours("a")]), &[&[lacks("stop"), hello()]]);
    let request = || {
        post(
            "/v1/chat/completions",
            r#"{"model":"m","messages":[{"role":"user","content":"Hi"}],"stop":"llo"}"#,
        )
    };
    for _ in 0..2 {
        let got = ask(&router, request()).await;
        assert_eq!(got.body.parse::<Value>().unwrap()["choices"][0]["message"]["content"], "He");
    }
    assert_eq!(sent(&providers, "/stop"), json!(["llo", null, null]));
}

#[tokio::test(start_paused = true)]
async fn a_call_that_may_lose_its_flex_tier_needs_the_money_for_the_standard_one() {
    // 100,000 tokens cost $1 at the standard price.
    for (dollars, status) in [(0.75, 429), (1.5, 200)] {
        let limit = SpendLimit::new(dollars, evenkeel::Period::Day).unwrap();
        let priced =
            tuned("a", |policy| policy.price(Price::new(0.0, 10.0)).spend_limit(&limit)).model("house-model");
        let (router, _) = scripted(over([priced]), &[&[lacks("service_tier"), hello()]]);
        assert_eq!(
            ask(&router, chat_with(r#","service_tier":"flex","max_tokens":100000"#)).await.status,
            status
        );
    }
}

#[tokio::test(start_paused = true)]
async fn the_base_model_decides_the_first_guess() {
    let (router, providers) = scripted(over([ours("a").base_model("gpt-6.2-sol")]), &[&[hello()]]);
    let got = ask(&router, chat_with(r#","max_tokens":9,"temperature":0"#)).await;
    assert_eq!(got.header("x-evenkeel-dropped"), "max_tokens,temperature");
    assert_eq!(
        (sent(&providers, "/model"), sent(&providers, "/max_completion_tokens")),
        (json!(["house-model"]), json!([9]))
    );
}

#[tokio::test(start_paused = true)]
async fn refused_reasoning_goes_with_what_depends_on_it_in_every_api() {
    let call = json!({"role": "assistant", "content": [{"type": "thinking", "signature": "old"}, {"type": "tool_use", "id": "t"}]});
    let result = json!({"role": "user", "content": [{"type": "tool_result", "tool_use_id": "t"}]});
    let items = json!([{"type": "reasoning", "encrypted_content": "old"}, {"type": "function_call", "id": "fc_1", "call_id": "c"}]);
    let parts = json!([{"role": "model", "parts": [{"functionCall": {}, "thoughtSignature": "old"}]}]);
    for (path, body, pointer, then) in [
        (
            "/v1/messages",
            json!({"thinking": {"type": "enabled"}, "messages": [call, result]}),
            "/thinking",
            Value::Null,
        ),
        (
            "/v1/responses",
            json!({"input": items}),
            "/input",
            json!([{"type": "function_call", "call_id": "c"}]),
        ),
        (
            "/v1beta/models/m:generateContent",
            json!({"contents": parts}),
            "/contents/0/parts/0/thoughtSignature",
            json!("skip_thought_signature_validator"),
        ),
    ] {
        let (router, providers) = alone(&[refusal("Invalid `signature` in `thinking` block"), hello()]);
        let got = ask(&router, post(path, body.to_string())).await;
        assert_eq!((got.status, got.header("x-evenkeel-dropped")), (200, "reasoning"), "{path}");
        assert_eq!(sent(&providers, pointer)[1], then);
    }
}

#[tokio::test(start_paused = true)]
async fn a_session_that_has_moved_keeps_the_reasoning_of_its_new_deployment() {
    let item = |seal: &str| json!({"type": "reasoning", "encrypted_content": seal});
    let answer = |seal| reply(200, &json!({"output": [item(seal), {"type": "function_call"}]}).to_string());
    let builder = over([at("a").apis([Api::Responses]), at("b")]);
    let (router, providers) = scripted(builder, &[&[answer("ofA"), no_credit()], &[answer("ofB")]]);
    for input in [json!([]), json!([item("ofA")]), json!([item("ofA"), item("ofB")])] {
        assert_eq!(
            ask(&router, post("/v1/responses", json!({"input": input}).to_string())).await.status,
            200
        );
    }
    assert_eq!(providers.hosts(), "aabb");
    assert_eq!(sent(&providers, "/input/0/encrypted_content"), json!([null, "ofA", null, "ofB"]));
}
