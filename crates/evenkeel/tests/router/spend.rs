use std::sync::Arc;

use evenkeel::router::Router;
use evenkeel::{Event, Period, Price, SpendLimit};
use parking_lot::Mutex;
use tokio::time::sleep;

use crate::grammar::ALL;
use crate::script::*;
use crate::support::*;

/// An answer of the script's costs $1 for its input and $1 for its output.
const PRICE: Price = Price::new(1000.0, 10_000.0).with_cache_read(100.0);

fn limited(dollars: f64, steps: &[Step]) -> (Router, Providers) {
    let limit = SpendLimit::new(dollars, Period::Day).unwrap();
    scripted(over([fixed_with("a", |policy| policy.price(PRICE).spend_limit(&limit))]), &[steps])
}

/// 1000 tokens in, and at most 100 out.
fn large() -> http::Request<bytes::Bytes> {
    chat_with(&format!(r#","max_tokens":100{:3956}"#, ""))
}

#[tokio::test(start_paused = true)]
async fn what_the_provider_read_is_waste_and_a_refusal_is_free() {
    for (failure, cost) in [
        (server_error(), "3"),
        (hang(), "3"),
        (reset(), "3"),
        (rate_limited(1), "2"),
        (unreachable(), "2"),
        (reply(409, "{}"), "2"),
    ] {
        let got = ask(&limited(100.0, &[failure, ok()]).0, large()).await;
        assert_eq!(got.header("x-evenkeel-cost"), cost);
    }
}

#[tokio::test(start_paused = true)]
async fn cached_input_has_its_own_price_and_missing_usage_is_estimated() {
    let cached = r#"{"choices":[{}],"usage":{"prompt_tokens":1000,"completion_tokens":0,"prompt_tokens_details":{"cached_tokens":500}}}"#;
    for (body, cost) in [(cached, "0.55"), (r#"{"choices":[{}]}"#, "2")] {
        assert_eq!(
            ask(&limited(100.0, &[reply(200, body)]).0, large()).await.header("x-evenkeel-cost"),
            cost
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_streams_usage_is_read_in_every_grammar() {
    for grammar in &ALL {
        let costs = Arc::new(Mutex::new(Vec::new()));
        let heard = costs.clone();
        let builder = over([tuned("a", |policy| policy.price(PRICE))]).on_event(move |event| {
            if let Event::Attempt { cost, .. } = event {
                heard.lock().push(*cost);
            }
        });
        let steps =
            [events([text(grammar.preamble), text(grammar.token), Piece::Wait(10), text(grammar.end)])];
        ask(&scripted(builder, &[&steps]).0, grammar.request()).await;
        assert_eq!(*costs.lock(), [Some(2.0)], "{}", grammar.path);
    }
}

#[tokio::test(start_paused = true)]
async fn the_limit_holds_under_concurrent_calls_until_the_period_ends() {
    let (router, providers) = limited(11.0, &[ok().after(1000)]);
    ask_together(&router, (0..50).map(|_| large())).await;
    // Each costs $2, and may cost $5.
    assert_eq!(providers.calls().len(), 4);

    let got = ask(&router, large()).await;
    assert_eq!((got.status, got.kind(), got.header("retry-after")), (429, "budget_exceeded", ""));
    assert!(got.body.contains("resets on 2026-01-06 at 00:00 UTC"), "{got:?}");
    sleep(secs(43_200)).await;
    assert_eq!(ask(&router, large()).await.status, 200);
}

#[tokio::test(start_paused = true)]
async fn a_model_with_no_known_price_is_refused_under_a_limit() {
    let limit = SpendLimit::new(1.0, Period::Day).unwrap();
    let (router, _) = scripted(over([tuned("a", |policy| policy.spend_limit(&limit))]), &[&[ok()]]);
    let got = ask(&router, chat()).await;
    assert!(got.kind() == "budget_exceeded" && got.body.contains("set its `price`"), "{got:?}");

    let listed = ask(&router, post("/v1/chat/completions", r#"{"model":"gpt-4o"}"#)).await;
    assert_eq!(listed.header("x-evenkeel-cost"), if cfg!(feature = "prices") { "0.0035" } else { "" });
}

/// Only output is paid for, at a cent a token.
fn at_a_cent(dollars: f64, steps: &[Step]) -> (Router, Providers, SpendLimit) {
    let limit = SpendLimit::new(dollars, Period::Day).unwrap();
    let priced = tuned("a", |policy| policy.price(Price::new(0.0, 10_000.0)).spend_limit(&limit));
    let (router, providers) = scripted(over([priced]), &[steps]);
    (router, providers, limit)
}

fn sent(providers: &Providers) -> Vec<String> {
    providers.calls().iter().map(|call| call.text().to_owned()).collect()
}

#[tokio::test(start_paused = true)]
async fn a_call_with_no_cap_gets_the_one_that_the_money_allows_in_every_api() {
    for (path, fields, added) in [
        ("/v1/chat/completions", r#""model":"m""#, r#","max_tokens":200"#),
        ("/v1/chat/completions", r#""model":"gpt-5","n":4"#, r#","max_completion_tokens":50"#),
        ("/v1/responses", r#""model":"m""#, r#","max_output_tokens":200"#),
        (
            "/v1beta/models/m:generateContent",
            r#""contents":[]"#,
            r#","generationConfig":{"maxOutputTokens":200}"#,
        ),
        ("/model/m/converse", r#""messages":[]"#, r#","inferenceConfig":{"maxTokens":200}"#),
        ("/api/chat", r#""model":"m""#, r#","options":{"num_predict":200}"#),
        ("/v1/chat/completions", r#""model":"m","max_tokens":7"#, ""),
    ] {
        for (dollars, added) in [(2.0, added), (1e6, "")] {
            let (router, providers, _) = at_a_cent(dollars, &[ok()]);
            let got = ask(&router, post(path, format!("{{{fields}}}"))).await;
            assert_eq!(sent(&providers), [format!("{{{fields}{added}}}")]);
            assert_eq!(got.header("x-evenkeel-max-tokens").is_empty(), added.is_empty());
        }
    }
}

#[tokio::test(start_paused = true)]
async fn what_cannot_be_paid_for_in_full_is_refused_before_any_call() {
    for (path, body) in [
        ("/v1/chat/completions", r#"{"model":"m","max_tokens":60,"n":2}"#),
        ("/v1/completions", r#"{"model":"m","max_tokens":60,"best_of":2}"#),
        (
            "/v1beta/models/m:generateContent",
            r#"{"generationConfig":{"maxOutputTokens":60,"candidateCount":2}}"#,
        ),
        ("/v1/images/generations", r#"{"model":"m"}"#),
        ("/v1/batches", "{}"),
        ("/v1/messages/batches", "{}"),
        ("/v1/fine_tuning/jobs", "{}"),
        ("/v1beta/models/m:batchGenerateContent", "{}"),
    ] {
        let (router, providers, _) = at_a_cent(1.0, &[ok()]);
        assert_eq!(
            (ask(&router, post(path, body)).await.kind(), providers.calls().len()),
            ("budget_exceeded", 0),
            "{path}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_cap_that_a_server_refuses_is_dropped_only_if_the_model_cannot_reach_it() {
    for (refusal, then) in [
        ("max_tokens is too large: 200", Some(r#"{"model":"m"}"#)),
        ("Use 'max_completion_tokens' instead.", Some(r#"{"model":"m","max_completion_tokens":200}"#)),
        ("Unrecognized request argument supplied: max_tokens", None),
    ] {
        let (router, providers, _) =
            at_a_cent(2.0, &[reply(400, &format!(r#"{{"error":{{"message":"{refusal}"}}}}"#)), ok()]);
        ask(&router, post("/v1/chat/completions", r#"{"model":"m"}"#)).await;
        assert_eq!(sent(&providers).get(1).map(String::as_str), then);
    }
}

#[tokio::test(start_paused = true)]
async fn a_chat_stream_is_asked_for_its_usage_unseen_unless_its_server_refuses() {
    let token = "data: {\"choices\":[{\"delta\":{\"content\":\"hi\"},\"finish_reason\":\"stop\"}]}\n\n";
    let usage = "data: {\"choices\":[],\"usage\":{\"prompt_tokens\":1,\"completion_tokens\":600}}\n\n";
    let stream =
        |usage| events([text(token), Piece::Wait(5), text(usage), Piece::Wait(5), text("data: [DONE]\n\n")]);
    let steps =
        [stream(usage), stream(usage), reply(400, r#"{"error":{"message":"bad request"}}"#), stream("")];
    let (router, providers, limit) = at_a_cent(1e6, &steps);

    let asking = chat_with(r#","stream":true,"stream_options":{"include_usage":true}"#);
    assert!(ask(&router, asking).await.body.contains(usage));
    for _ in 0..3 {
        assert_eq!(
            ask(&router, chat_with(r#","stream":true"#)).await.body,
            format!("{token}data: [DONE]\n\n")
        );
    }
    let asked: Vec<_> = sent(&providers).iter().map(|body| body.contains("include_usage")).collect();
    assert_eq!(asked, [true, true, true, false, false]);
    assert!(limit.spent_and_reserved().0 > 12.0);
}

#[tokio::test(start_paused = true)]
async fn a_background_job_keeps_its_reservation_until_it_is_seen_to_end() {
    let job =
        |status: &str| reply(200, &format!(r#"{{"id":"resp_1","object":"response","status":{status}}}"#));
    for end in [r#""completed","usage":{"input_tokens":1,"output_tokens":300}"#, r#""cancelled""#] {
        let (router, ..) = at_a_cent(15.0, &[job(r#""queued""#), job(r#""in_progress""#), job(end)]);
        let start = async || {
            ask(&router, post("/v1/responses", r#"{"model":"m","background":true,"max_output_tokens":900}"#))
                .await
                .status
        };
        assert_eq!(start().await, 200);
        for status in [429, 200] {
            ask(&router, get("/v1/responses/resp_1")).await;
            assert_eq!(start().await, status, "{end}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_deployment_with_no_price_is_skipped_for_one_that_has_one() {
    let limit = SpendLimit::new(100.0, Period::Day).unwrap();
    let deployments = [
        tuned("a", |policy| policy.spend_limit(&limit)),
        tuned("b", |policy| policy.price(PRICE).spend_limit(&limit)),
    ];
    let (router, providers) = scripted(over(deployments), &[&[ok()], &[ok()]]);
    assert_eq!((ask(&router, large()).await.status, &*providers.hosts()), (200, "b"));
}

#[tokio::test(start_paused = true)]
async fn a_live_stream_names_the_cap_that_it_was_given() {
    let chat = &crate::grammar::CHAT;
    let stream = events([text(chat.preamble), text(chat.token), Piece::Wait(1000), text(chat.end)]);
    let (router, providers, _) = at_a_cent(2.0, &[stream]);
    let got = ask(&router, post(chat.path, r#"{"model":"m","stream":true}"#)).await;
    assert!(sent(&providers)[0].contains("_tokens\":200"), "{:?}", sent(&providers));
    assert_eq!(got.header("x-evenkeel-max-tokens"), "200");
}
