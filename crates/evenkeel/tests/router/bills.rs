//! What each kind of usage costs by the bundled table, and what a spent limit still lets through.

use evenkeel::router::Route;
use evenkeel::{Period, Price, SpendLimit};

use crate::script::*;
use crate::support::*;

/// $1 for the script's input and $1 for its output.
const PRICE: Price = Price::new(1000.0, 10_000.0).with_cache_read(100.0);

#[cfg(feature = "prices")]
mod listed {
    use evenkeel::router::Deployment;

    use super::*;

    async fn cost(path: &str, request: &str, answer: Step) -> String {
        // The table has prices for tiers from October 2026.
        let builder = over([at("a")]).simulate(1, start_date() + secs(320 * 86_400));
        ask(&scripted(builder, &[&[answer]]).0, post(path, request))
            .await
            .header("x-evenkeel-cost")
            .to_owned()
    }

    #[tokio::test(start_paused = true)]
    async fn every_billed_field_counts() {
        let (chat, messages, sonnet) = ("/v1/chat/completions", "/v1/messages", "claude-sonnet-4-5");
        let tokens = r#""usage":{"input_tokens":10000,"output_tokens":1000}"#;
        for (path, model, fields, dollars) in [
            (messages, sonnet, r#""usage":{"input_tokens":0,"cache_creation_input_tokens":20000}"#, "0.075"),
            (
                messages,
                sonnet,
                r#""usage":{"input_tokens":0,"cache_creation_input_tokens":20000,
                   "cache_creation":{"ephemeral_1h_input_tokens":20000}}"#,
                "0.12",
            ),
            (
                messages,
                sonnet,
                r#""usage":{"input_tokens":1000,"server_tool_use":{"web_search_requests":5}}"#,
                "0.053",
            ),
            (
                messages,
                "claude-opus-4-8",
                r#""usage":{"input_tokens":2000,"output_tokens":100,"iterations":[
                   {"type":"compaction","input_tokens":180000,"output_tokens":3500},
                   {"type":"message","input_tokens":2000,"output_tokens":100}]}"#,
                "1",
            ),
            (chat, "gpt-5", &format!(r#"{tokens},"service_tier":"default""#), "0.0225"),
            (chat, "gpt-5", &format!(r#"{tokens},"service_tier":"priority""#), "0.045"),
            (chat, "gpt-5", &format!(r#"{tokens},"service_tier":"flex""#), "0.01125"),
            // What the table does not list is counted at the highest known surcharge.
            (chat, "gpt-5", &format!(r#"{tokens},"service_tier":"ultrafast""#), "0.135"),
            (messages, sonnet, r#""usage":{"input_tokens":10000,"service_tier":"priority"}"#, "0.03"),
            (
                messages,
                sonnet,
                r#""usage":{"input_tokens":10000,"service_tier":"priority","speed":"fast"}"#,
                "0.075",
            ),
            (messages, sonnet, r#""usage":{"input_tokens":10000,"inference_geo":"us"}"#, "0.033"),
            (messages, sonnet, r#""usage":{"input_tokens":10000,"inference_geo":"not_available"}"#, "0.03"),
            (
                "/v1/responses",
                "gpt-5",
                &format!(
                    r#"{tokens},"output":[{{"type":"web_search_call"}},{{"type":"file_search_call"}},
                       {{"type":"web_search_call","action":{{"type":"open_page"}}}}]"#
                ),
                "0.035",
            ),
            (
                "/v1beta/models/gemini-3-pro-image-preview:generateContent",
                "",
                r#""usageMetadata":{"promptTokenCount":10,"candidatesTokenCount":1120,
                   "candidatesTokensDetails":[{"modality":"IMAGE","tokenCount":1120}]}"#,
                "0.13442",
            ),
            (
                "/v1/images/edits",
                "gpt-image-1",
                r#""usage":{"input_tokens":1000,"output_tokens":1000,"input_tokens_details":{"image_tokens":800}}"#,
                "0.049",
            ),
            ("/v1/audio/transcriptions", "whisper-1", r#""usage":{"type":"duration","seconds":600}"#, "0.06"),
            ("/v1/embeddings", "text-embedding-3-small", r#""usage":{"prompt_tokens":100000}"#, "0.002"),
        ] {
            let answer = reply(200, &format!(r#"{{"content":[],{fields}}}"#));
            assert_eq!(cost(path, &format!(r#"{{"model":"{model}"}}"#), answer).await, dollars, "{fields}");
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_surcharge_is_reserved_for_a_listed_model_and_for_a_newer_one() {
        // 100,000 tokens cost $1 at the first one's price, and $1.50 at the second's.
        for (model, dollars, field) in [
            ("gpt-5", 5.9, r#""service_tier":"ultrafast""#),
            ("claude-sonnet-4-5", 1.6, r#""inference_geo":"us""#),
            ("claude-sonnet-9", 3.0, r#""speed":"fast""#),
        ] {
            for (field, calls) in [(r#""n":1"#, 1), (field, 0)] {
                let limit = SpendLimit::new(dollars, Period::Day).unwrap();
                let (router, providers) =
                    scripted(over([tuned("a", |policy| policy.spend_limit(&limit))]), &[&[ok()]]);
                ask(
                    &router,
                    post("/v1/messages", format!(r#"{{"model":"{model}","max_tokens":100000,{field}}}"#)),
                )
                .await;
                assert_eq!(providers.calls().len(), calls, "{model} {field}");
            }
        }
    }

    #[tokio::test(start_paused = true)]
    async fn speech_is_billed_by_its_characters() {
        let limit = SpendLimit::new(1.0, Period::Day).unwrap();
        let sound = reply(200, "ID3").header("content-type", "audio/mpeg");
        let (router, _) = scripted(over([tuned("a", |policy| policy.spend_limit(&limit))]), &[&[sound]]);
        ask(
            &router,
            post("/v1/audio/speech", format!(r#"{{"model":"tts-1","input":"{}"}}"#, "é".repeat(2000))),
        )
        .await;
        assert_eq!(limit.spent_and_reserved(), (0.03, 0.0));
    }

    #[tokio::test(start_paused = true)]
    async fn a_fee_for_each_request_is_paid_once_and_not_for_a_refusal() {
        let providers = Providers::scripted(&[&[rate_limited(1), ok()]]);
        let router =
            over([Deployment::new("https://api.perplexity.ai", policy("a"))]).build(providers).unwrap();
        let got = ask(&router, post("/chat/completions", r#"{"model":"sonar"}"#)).await;
        assert_eq!(got.header("x-evenkeel-cost"), "0.0131");
    }

    #[tokio::test(start_paused = true)]
    async fn a_price_that_changes_while_running_is_followed() {
        // The table has o3's price cut of 10 June 2025.
        let before = std::time::UNIX_EPOCH + secs(1_749_000_000);
        let (router, _) = scripted(over([at("a")]).simulate(1, before), &[&[ok()]]);
        for dollars in ["0.014", "0.0028"] {
            let got = ask(&router, post("/v1/chat/completions", r#"{"model":"o3"}"#)).await;
            assert_eq!(got.header("x-evenkeel-cost"), dollars);
            tokio::time::sleep(secs(10 * 86_400)).await;
        }
    }
}

fn limited(dollars: f64, steps: &[Step]) -> (evenkeel::router::Router, SpendLimit) {
    let limit = SpendLimit::new(dollars, Period::Month).unwrap();
    let priced = |name, price| tuned(name, |policy| policy.price(price).spend_limit(&limit));
    let builder = over([priced("a", PRICE), priced("b", Price::new(0.0, 0.0))])
        .route(Route::new("*", ["a"]))
        .route(Route::new("local", ["b"]));
    (scripted(builder, &[steps, &[ok()]]).0, limit)
}

fn spent(limit: &SpendLimit) -> f64 {
    limit.spent_and_reserved().0
}

#[tokio::test(start_paused = true)]
async fn the_last_count_of_a_stream_is_the_bill() {
    let cached = r#""input_tokens":20,"cache_read_input_tokens":980,"#;
    for (first, last) in [
        (r#""input_tokens":1015,"#, cached),
        (cached, r#""input_tokens":0,"#),
        (cached, r#""input_tokens":20,"#),
    ] {
        let stream = format!(
            "data: {{\"type\":\"message_start\",\"message\":{{\"usage\":{{{first}\"output_tokens\":1}}}}}}\n\n\
             data: {{\"type\":\"message_delta\",\"usage\":{{{last}\"output_tokens\":100}}}}\n\n\
             data: {{\"type\":\"message_stop\"}}\n\n"
        );
        let (router, limit) = limited(50.0, &[events([text(stream)])]);
        ask(&router, post("/v1/messages", r#"{"model":"m","stream":true}"#)).await;
        assert_eq!(spent(&limit), 1.118, "{first} {last}");
    }
}

#[tokio::test(start_paused = true)]
async fn usage_is_read_from_a_stream_in_any_format() {
    for format in crate::answers::formats() {
        let (router, limit) = limited(500.0, &[format.whole()]);
        ask(&router, post(format.path, r#"{"model":"m","stream":true}"#)).await;
        assert_eq!(spent(&limit), 2.0, "{}", format.path);
    }
}

#[tokio::test(start_paused = true)]
async fn a_background_job_is_paid_for_once_however_it_is_polled() {
    let queued = || reply(200, r#"{"id":"resp_1","object":"response","status":"queued","usage":null}"#);
    let done = r#"{"id":"resp_1","status":"completed","usage":{"input_tokens":2000,"output_tokens":800}}"#;
    let streamed =
        events([text(format!("data: {{\"type\":\"response.completed\",\"response\":{done}}}\n\n"))]);
    for finished in [reply(200, done), streamed] {
        let (router, limit) = limited(5.0, &[queued(), queued(), finished]);
        ask(&router, post("/v1/responses", r#"{"model":"m","background":true}"#)).await;
        for _ in 0..4 {
            assert_eq!(ask(&router, get("/v1/responses/resp_1")).await.status, 200);
        }
        assert_eq!(spent(&limit), 10.0);
    }
}

#[tokio::test(start_paused = true)]
async fn a_spent_limit_stops_only_what_costs_money_and_lets_the_sdk_go() {
    let (router, _) = limited(1.0, &[ok()]);
    ask(&router, chat()).await;
    for path in ["/v1/chat/completions", "/v1/images/generations", "/v1/batches"] {
        let got = ask(&router, post(path, r#"{"model":"m"}"#)).await;
        assert_eq!((got.kind(), got.header("x-should-retry")), ("budget_exceeded", "false"), "{path}");
    }
    let delete = http::Request::delete("/v1/files/file-1").body("".into()).unwrap();
    let local = post("/v1/chat/completions", r#"{"model":"local"}"#);
    for request in [local, post("/v1/responses/resp_1/cancel", ""), delete] {
        assert_eq!(ask(&router, request).await.status, 200);
    }
}

#[tokio::test(start_paused = true)]
async fn a_refusal_gives_a_small_sum_in_full() {
    let limit = SpendLimit::new(1e-6, Period::Day).unwrap();
    let cheap = tuned("a", |policy| policy.price(Price::new(0.0, 0.123)).spend_limit(&limit));
    let got = ask(&scripted(over([cheap]), &[&[ok()]]).0, chat_with(r#","max_tokens":100"#)).await;
    assert!(got.body.contains("may cost $0.000012;"), "{got:?}");
}
