//! What says that a deployment is of no use, and what does not: idle checks, flex refusals and voided answers.

use evenkeel::router::Api;
use evenkeel_router::Finding;

use crate::script::*;
use crate::support::*;

fn says(status: u16, message: &str) -> Step {
    reply(status, &serde_json::json!({"error": {"message": message}}).to_string())
}

#[tokio::test(start_paused = true)]
async fn an_idle_check_calls_a_deployment_down_only_on_proof() {
    let list = || reply(200, r#"{"data":[]}"#);
    let anthropics =
        reply(404, r#"{"type":"error","error":{"type":"not_found_error","message":"model: small"}}"#);
    let (bad_key, no_path) =
        (says(401, "Incorrect API key provided"), says(404, "Cannot GET /v1/models/small"));
    let chat: &[Api] = &[Api::Chat];
    for (apis, steps, expected) in [
        (chat, vec![list()], "reachable"),
        (chat, vec![unreachable()], "cannot be reached: refused"),
        (chat, vec![bad_key.clone()], "rejects its API key"),
        (
            &[Api::Gemini],
            vec![says(400, "API key not valid. Please pass a valid API key.")],
            "rejects its API key",
        ),
        (&[], vec![bad_key.clone()], "rejects its API key"),
        (&[], vec![bad_key, list()], "reachable"),
        (
            chat,
            vec![says(401, "You have insufficient permissions. Missing scopes: api.model.read")],
            "reachable",
        ),
        (chat, vec![says(403, "Forbidden")], "reachable"),
        (chat, vec![says(404, "Not Found")], "reachable"),
        (chat, vec![server_error()], "inconclusive"),
        (chat, vec![hang()], "inconclusive"),
        (chat, vec![list(), says(404, "The model 'small' does not exist")], "\"small\" does not exist"),
        (&[Api::Messages], vec![list(), anthropics], "\"small\" does not exist"),
        (
            &[Api::Gemini],
            vec![list(), says(404, "models/small is not found for API version v1beta")],
            "does not exist",
        ),
        (chat, vec![list(), no_path], "reachable"),
        (chat, vec![list(), says(404, "Not Found")], "reachable"),
    ] {
        let deployment = at("a").model("small").api_key("sk-made-up-0123456789");
        let deployment = if apis.is_empty() { deployment } else { deployment.apis(apis.iter().copied()) };
        let (router, providers) = scripted(over([deployment]), &[&steps]);
        let found = match router.check_deployment("a").await {
            Finding::Down(cause) => cause,
            other => format!("{other:?}").to_lowercase(),
        };
        assert!(found.contains(expected), "{found} after {steps:?}");
        for call in providers.calls() {
            let keys =
                call.request.headers().values().filter(|value| value.as_bytes().ends_with(b"0123456789"));
            assert_eq!((call.request.method().as_str(), keys.count()), ("GET", 1));
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_refusal_of_flex_holds_back_only_flex_calls() {
    let flex = || chat_with(r#","service_tier":"flex""#);
    let full = reply(429, r#"{"error":{"message":"No room","code":"flex_unavailable"}}"#);
    for refusal in [full.clone().header("retry-after", 300), full.clone().header("retry-after", 4), full] {
        let providers = Providers::deciding(move |call| {
            if call.host() == "a" && call.text().contains("flex") { refusal.clone() } else { ok() }
        });
        let router = over([at("a"), at("b")]).build(providers).unwrap();
        for _ in 0..10 {
            assert_eq!(ask(&router, flex()).await.header("x-evenkeel-deployment"), "b");
        }
        let got = ask(&router, chat()).await;
        assert_eq!((got.header("x-evenkeel-deployment"), got.took), ("a", secs(0)));
    }

    let full = says(429, "Resource unavailable").header("retry-after", 300);
    let (router, providers) = scripted(over([at("a"), at("b")]), &[&[full, ok()], &[ok()]]);
    for wait in [0, 1, 30] {
        tokio::time::sleep(secs(wait)).await;
        ask(&router, flex()).await;
    }
    assert_eq!(providers.hosts(), "abba");
}

#[tokio::test(start_paused = true)]
async fn an_answer_that_its_provider_voids_is_a_failure() {
    let wrong_schema =
        r#"{"content":[{"type":"text","text":"{"}],"stop_reason":"schema_enforcement_failed"}"#;
    let restricted =
        r#"{"candidates":[{"content":{"parts":[{"text":"H"}]},"finishReason":"PUP_LIMITED_DISABLED"}]}"#;
    for (path, step, kind) in [
        ("/v1/messages", reply(200, wrong_schema), "invalid_response"),
        ("/v1beta/models/m:generateContent", reply(200, restricted), "auth"),
        (
            "/v1beta/models/m:streamGenerateContent?alt=sse",
            events([text(format!("data: {restricted}\n\n"))]),
            "auth",
        ),
    ] {
        assert_eq!(ask(&alone(&[step]).0, post(path, r#"{"model":"m"}"#)).await.kind(), kind, "{path}");
    }
}
