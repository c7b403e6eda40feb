//! The five principles, on default settings: each in the incident that shows it most plainly.

use std::time::Duration;

use evenkeel_core::policy::health::verdict::HealthState;
use tokio::time::sleep;

use crate::adaptive::{answered_by, offer, timed, untuned};
use crate::script::*;
use crate::support::*;

fn invalid() -> Step {
    reply(400, r#"{"error":{"message":"Unsupported parameter: top_k"}}"#)
}

#[tokio::test(start_paused = true)]
async fn a_class_that_fails_moves_alone_and_the_status_names_it() {
    let (router, _) = timed(untuned(&["a", "b"]), |call, _| {
        if call.host() == "a" && call.text().contains("tools") { server_error() } else { ok() }
    });
    let with_tools = || chat_with(r#","tools":[{"type":"function"}]"#);
    let (plain, tools) = tokio::join!(offer(&router, 100, 100, chat), offer(&router, 100, 100, with_tools));
    assert_eq!((answered_by(&plain), answered_by(&tools)), ("a".repeat(100), "b".repeat(100)));
    let verdict = &router.status()[0].verdict;
    assert_eq!(verdict.state, HealthState::Degraded);
    assert_eq!(verdict.class.as_deref(), Some("plain calls with tools, prompts under 4000 tokens"));
}

#[tokio::test(start_paused = true)]
async fn a_backup_that_rejects_the_request_costs_no_answer() {
    let (router, _) = timed(untuned(&["a", "b"]), |call, second| match (call.host(), second) {
        ("b", _) => invalid(),
        (_, 2..5) => server_error(),
        _ => ok(),
    });
    assert_eq!(answered_by(&offer(&router, 100, 100, chat).await), "a".repeat(100));
}

#[tokio::test(start_paused = true)]
async fn an_unknown_model_is_asked_for_again_only_if_it_is_being_answered() {
    let missing = || reply(404, r#"{"error":{"message":"The model does not exist"}}"#);
    let (router, providers) = scripted(untuned(&["a"]), &[&[missing(), ok(), missing(), ok()]]);
    assert_eq!(
        (answered_by(&offer(&router, 3, 1000, chat).await), providers.calls().len()),
        ("-aa".into(), 4)
    );
}

#[tokio::test(start_paused = true)]
async fn callers_who_spend_their_patience_in_the_queue_do_not_keep_all_others_from_an_answer() {
    let mut running = Vec::new();
    let (router, _) = timed(untuned(&["a"]), move |call, _| {
        running.retain(|&ends| ends > call.at);
        if running.len() >= 5 {
            return reply(429, r#"{"error":{"message":"Too many requests"}}"#).after(20);
        }
        running.push(call.at + secs(2));
        ok().after(2000)
    });
    let caller = async |number: u64| {
        sleep(Duration::from_millis(number * 100)).await;
        tokio::time::timeout(secs(10), ask(&router, chat())).await.is_ok_and(|got| got.status == 200)
    };
    let answered =
        futures_util::future::join_all((0..600).map(caller)).await.into_iter().filter(|&is| is).count();
    assert!(answered > 120, "{answered} answered, where the provider has room for 150");
}

#[tokio::test(start_paused = true)]
async fn a_long_wait_that_is_named_now_and_then_delays_nobody_else() {
    let mut calls = 0;
    let (router, _) = timed(untuned(&["a"]), move |_, _| {
        calls += 1;
        if calls % 20 == 0 { rate_limited(45_000) } else { ok() }
    });
    let replies = offer(&router, 400, 100, chat).await;
    assert!(replies.iter().all(|got| got.status == 200));
    assert_eq!(replies.iter().filter(|got| got.took < secs(1)).count(), 380);
}

#[tokio::test(start_paused = true)]
async fn a_lone_call_to_a_closed_port_fails_within_about_wait_out() {
    let (router, _) = scripted(untuned(&["a"]), &[&[unreachable()]]);
    let got = ask(&router, chat()).await;
    assert!(got.kind() == "network" && got.took <= secs(31), "{got:?}");
}

#[tokio::test(start_paused = true)]
async fn a_call_that_outlasts_the_sdks_timeout_goes_only_to_that_callers_retry() {
    let try_number = |fields: &str, key: &str, retries: &str| {
        let request = with_header(chat_with(fields), "x-stainless-read-timeout", "10");
        with_header(with_header(request, "authorization", key), "x-stainless-retry-count", retries)
    };
    let acts = r#","tools":[{"type":"mcp"}]"#;
    for (first, second, calls) in [
        (try_number("", "one", "0"), try_number("", "one", "1"), 1),
        (try_number("", "one", "0"), try_number("", "one", "0"), 2),
        (try_number("", "one", "0"), try_number("", "two", "1"), 2),
        (try_number("", "one", "0"), try_number(r#","n":1"#, "one", "1"), 2),
        (try_number(acts, "one", "0"), try_number(acts, "one", "1"), 2),
    ] {
        let deployment = tuned("a", |policy| policy.max_attempts(1)).forward_key();
        let (router, providers) = scripted(over([deployment]), &[&[ok().after(12_000)]]);
        assert_eq!(ask(&router, first).await.status, 504);
        sleep(Duration::from_millis(500)).await;
        let is_answered = ask(&router, second).await.status == 200;
        assert_eq!((providers.calls().len(), is_answered), (calls, calls == 1));
        sleep(secs(6)).await;
        assert_eq!(providers.open(), 0);
    }
}

#[tokio::test(start_paused = true)]
async fn an_attempt_that_follows_silence_or_a_false_200_asks_for_a_new_connection() {
    for (failure, is_new) in [
        (hang(), true),
        (reply(200, r#"{"error":{"message":"internal error"}}"#), true),
        (server_error(), false),
    ] {
        let (router, providers) = scripted(untuned(&["a"]), &[&[failure, ok()]]);
        assert_eq!(ask(&router, chat()).await.status, 200);
        let asked: Vec<_> = providers.calls().iter().map(|call| call.needs_new_connection).collect();
        assert_eq!(asked, [false, is_new]);
    }
}
