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
    scripted(over([tuned("a", |policy| policy.price(PRICE).spend_limit(&limit))]), &[steps])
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
    assert_eq!(providers.calls().len(), 5);

    let got = ask(&router, large()).await;
    assert_eq!((got.status, got.kind(), got.header("retry-after")), (429, "budget_exceeded", "43199"));
    sleep(secs(43_199)).await;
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
