//! The adaptive policy through a router: races, outages, unstated limits and turns.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use evenkeel::router::{Cache, Route, Router, RouterBuilder};
use evenkeel::{Event, Outcome, PipelineBuilder, SharedQuota};
use evenkeel_core::policy::health::verdict::HealthState;
use evenkeel_router::CallOptions;
use futures_util::future::join_all;
use http::Request;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep, timeout};

use crate::grammar::CHAT;
use crate::script::*;
use crate::support::*;

fn untuned_with(names: &[&str], tune: impl Fn(PipelineBuilder) -> PipelineBuilder) -> RouterBuilder {
    over(names.iter().map(|name| tuned(name, &tune)))
}

pub fn untuned(names: &[&str]) -> RouterBuilder {
    over(names.iter().copied().map(at))
}

/// Providers that are told the host and the seconds since the start.
pub fn timed(
    builder: RouterBuilder,
    mut decide: impl FnMut(&Call, u64) -> Step + Send + 'static,
) -> (Router, Providers) {
    let start = Instant::now();
    let providers = Providers::deciding(move |call| decide(call, (call.at - start).as_secs()));
    (builder.build(providers.clone()).unwrap(), providers)
}

fn writes(tokens: u64, millis: u64) -> Step {
    reply(200, &format!(r#"{{"choices":[{{}}],"usage":{{"prompt_tokens":1,"completion_tokens":{tokens}}}}}"#))
        .after(millis)
}

fn too_many() -> Step {
    reply(429, r#"{"error":{"message":"Too many requests"}}"#).after(20)
}

fn with_side_effects() -> Request<Bytes> {
    chat_with(r#","tools":[{"type":"mcp"}]"#)
}

/// `count` requests, one every `millis`.
pub async fn offer(
    router: &Router,
    count: u64,
    millis: u64,
    request: impl Fn() -> Request<Bytes>,
) -> Vec<Got> {
    let one = async |number: u64| {
        sleep(Duration::from_millis(number * millis)).await;
        ask(router, request()).await
    };
    join_all((0..count).map(one)).await
}

pub fn answered_by(replies: &[Got]) -> String {
    replies
        .iter()
        .map(|got| if got.status == 200 { got.header("x-evenkeel-deployment") } else { "-" })
        .collect()
}

fn state(router: &Router) -> HealthState {
    router.status()[0].verdict.state
}

#[tokio::test(start_paused = true)]
async fn a_hung_primary_is_raced_then_avoided_then_taken_back() {
    let (router, providers) = timed(untuned(&["a", "b"]), |call, second| match (call.host(), second) {
        ("a", 10..30) => hang(),
        _ => writes(50, 500),
    });
    let replies = offer(&router, 200, 200, chat).await;
    assert!(replies.iter().all(|got| got.status == 200 && got.took < secs(4)));
    assert!(answered_by(&replies).ends_with(&"a".repeat(20)) && providers.calls().len() < 240);
    sleep(secs(60)).await;
    assert_eq!(providers.open(), 0, "the losers that were left to finish are no longer needed");
}

#[tokio::test(start_paused = true)]
async fn one_impatient_caller_at_a_time_still_leaves_a_hung_primary() {
    let (router, _) = timed(untuned(&["a", "b"]), |call, _| if call.host() == "a" { hang() } else { ok() });
    let mut lost = 0;
    for _ in 0..50 {
        lost += u32::from(timeout(secs(8), ask(&router, chat())).await.is_err());
        sleep(secs(60)).await;
    }
    assert_eq!((lost, state(&router)), (1, HealthState::Stalled));
}

#[tokio::test(start_paused = true)]
async fn longer_answers_bring_traffic_back_and_slower_ones_do_not() {
    for (tokens, ending, expected) in [(500, "a", HealthState::Healthy), (50, "b", HealthState::Slow)] {
        let waste = Arc::new(Mutex::new(0));
        let seen = waste.clone();
        let builder = untuned(&["a", "b"]).on_event(move |event| {
            if let Event::Attempt { outcome: Outcome::Cancelled, usage, .. } = event {
                *seen.lock() += usage.output;
            }
        });
        let (router, _) = timed(builder, move |call, second| match (call.host(), second) {
            ("a", 10..) => writes(tokens, 5000),
            _ => writes(50, 500),
        });
        assert!(answered_by(&offer(&router, 200, 200, chat).await).ends_with(&ending.repeat(75)));
        assert_eq!(state(&router), expected);
        assert!(*waste.lock() >= tokens, "a loser that finishes is waste");
    }
}

#[tokio::test(start_paused = true)]
async fn a_call_with_side_effects_is_never_raced_nor_a_probe() {
    let (router, providers) = timed(untuned(&["a", "b"]), |call, second| match (call.host(), second) {
        ("a", 5..) if call.text().contains("mcp") => ok().after(100_000),
        ("a", 100..) => server_error(),
        _ => ok(),
    });
    let of_one_class = || chat_with(r#","tools":[{"type":"function"}]"#);
    offer(&router, 5, 1000, of_one_class).await;
    sleep(secs(2)).await;
    assert_eq!(answered_by(&offer(&router, 5, 100, with_side_effects).await), "aaaaa");
    offer(&router, 3, 100, of_one_class).await;
    let before = providers.calls().len();
    assert_eq!(answered_by(&offer(&router, 20, 1000, with_side_effects).await), "b".repeat(20));
    assert_eq!(providers.calls().len(), before + 20);
}

#[tokio::test(start_paused = true)]
async fn races_can_be_turned_off() {
    let builder = untuned(&["a", "b"]).route(Route::new("*", ["a", "b"]).no_hedging());
    let (router, _) = timed(builder, |_, second| ok().after(if second < 10 { 100 } else { 30_000 }));
    assert_eq!(answered_by(&offer(&router, 20, 1000, chat).await), "a".repeat(20));
}

#[tokio::test(start_paused = true)]
async fn a_lone_deployment_gets_a_lost_call_again_unless_attempts_are_capped() {
    for (most, took) in [(2, 2..4), (1, 3600..3601)] {
        let builder = untuned_with(&["a"], |policy| policy.max_attempts(most));
        let (router, _) = scripted(builder, &[&[ok(), ok(), ok(), ok(), ok(), hang(), ok()]]);
        assert!(took.contains(&offer(&router, 30, 1000, chat).await[5].took.as_secs()));
    }
}

#[tokio::test(start_paused = true)]
async fn callers_wait_for_a_young_outage_and_not_for_an_old_one() {
    let (router, providers) = timed(untuned(&["a"]), |_, second| match second {
        5..20 | 40.. => server_error(),
        _ => ok(),
    });
    let replies = offer(&router, 400, 250, chat).await;
    assert!(replies[..160].iter().all(|got| got.status == 200));
    assert!(replies[160..].iter().all(|got| got.kind() == "circuit_open" && got.took < secs(32)));
    assert_eq!(replies[300..].iter().map(|got| got.took).max(), Some(Duration::ZERO));
    assert!(providers.calls().len() < 230, "{} calls", providers.calls().len());
}

#[tokio::test(start_paused = true)]
async fn when_both_are_down_callers_get_whichever_comes_back() {
    for back in ["a", "b"] {
        let (router, _) = timed(untuned(&["a", "b"]), move |call, second| match second {
            15.. if call.host() == back => ok(),
            _ => server_error(),
        });
        let replies = offer(&router, 100, 200, chat).await;
        assert_eq!(answered_by(&replies), back.repeat(100));
        assert!(replies.iter().all(|got| got.took < secs(21)));
    }
}

#[tokio::test(start_paused = true)]
async fn a_stale_answer_is_given_without_waiting() {
    let builder = untuned(&["a"]).cache(Cache::new(secs(1)).stale_if_error(secs(600)));
    let (router, _) = scripted(builder, &[&[ok(), server_error()]]);
    ask(&router, chat()).await;
    let others = (0..5).map(|user| chat_with(&format!(r#","user":{user}"#)));
    let _ = timeout(secs(2), ask_together(&router, others)).await;
    let got = ask(&router, chat()).await;
    assert_eq!((got.header("x-evenkeel-cache"), got.took), ("stale", Duration::ZERO));
}

#[tokio::test(start_paused = true)]
async fn the_caller_hears_the_most_useful_error() {
    let bad_key = reply(401, r#"{"error":{"message":"Incorrect API key provided"}}"#);
    let too_long = reply(400, r#"{"error":{"code":"context_length_exceeded"}}"#);
    for (first, second, kind) in [
        (server_error(), bad_key.clone(), "server_error"),
        (bad_key.clone(), server_error(), "server_error"),
        (too_long.clone(), bad_key, "context_length"),
        (too_long, server_error(), "context_length"),
    ] {
        let (router, _) = scripted(untuned(&["a", "b"]), &[&[first], &[second]]);
        let got = ask(&router, chat()).await;
        assert_eq!(got.kind(), kind);
        assert!(
            got.header("x-evenkeel-failures").contains(", b=")
                && got.header("x-evenkeel-failures").contains(kind)
        );
    }
}

#[tokio::test(start_paused = true)]
async fn after_cut_streams_a_probe_is_held_until_it_is_whole() {
    let (router, _) = timed(untuned(&["a", "b"]), |call, second| {
        let end = if call.host() == "a" && second < 20 { "" } else { CHAT.end };
        events([text(CHAT.token), Piece::Wait(100), text(end)]).after(50)
    });
    let replies = offer(&router, 300, 500, || chat_with(r#","stream":true"#)).await;
    assert_eq!(replies.iter().filter(|got| !got.body.ends_with(CHAT.end)).count(), 3);
    assert!(answered_by(&replies).ends_with("aaaaa"));
}

/// A provider that takes a second for each call, and refuses any beyond `limit` at once.
fn at_most(limit: usize, refusal: Step) -> impl FnMut(&Call, u64) -> Step {
    let mut running = Vec::new();
    move |call, _| {
        running.retain(|&ends| ends > call.at);
        if running.len() >= limit {
            return refusal.clone();
        }
        running.push(call.at + secs(1));
        ok().after(1000)
    }
}

#[tokio::test(start_paused = true)]
async fn a_burst_finds_an_unstated_limit() {
    for refusal in [too_many(), reply(503, r#"{"error":{"message":"The engine is overloaded"}}"#).after(20)] {
        let (router, providers) = timed(untuned(&["a"]), at_most(10, refusal));
        let replies = offer(&router, 300, 0, chat).await;
        let (slowest, calls) = (replies.iter().map(|got| got.took).max().unwrap(), providers.calls().len());
        assert_eq!(answered_by(&replies), "a".repeat(300));
        assert!(slowest < secs(36) && calls < 800, "{slowest:?}, {calls} calls");
    }
}

#[tokio::test(start_paused = true)]
async fn a_request_that_is_always_refused_slows_nobody_else_and_ends() {
    let (router, providers) =
        timed(
            untuned(&["a"]),
            |call, _| if call.text().contains("huge") { too_many() } else { ok().after(1000) },
        );
    let (others, huge) =
        tokio::join!(offer(&router, 4500, 200, chat), ask(&router, chat_with(r#","huge":1"#)));
    assert!(others.iter().all(|got| got.took < Duration::from_millis(1100)) && huge.kind() == "rate_limited");
    assert!(providers.calls().len() <= 4500 + 24);
}

#[tokio::test(start_paused = true)]
async fn clients_take_turns_and_a_full_queue_sheds_the_busiest() {
    let from = |client| {
        move || {
            let mut request = chat();
            CallOptions::of(request.extensions_mut()).client = client;
            request
        }
    };
    let by_permit: fn(PipelineBuilder) -> PipelineBuilder = |policy| policy.concurrency(2, 50);
    for tune in [by_permit, |policy| policy.requests_per_minute(120).burst(secs(1)).queue(50)] {
        let (router, _) = timed(untuned_with(&["a"], tune), |_, _| ok().after(1000));
        let (loud, quiet) = tokio::join!(offer(&router, 400, 50, from(1)), offer(&router, 10, 2000, from(2)));
        assert!(quiet.iter().all(|got| got.status == 200 && got.took < secs(3)), "{quiet:?}");
        assert!(loud.iter().filter(|got| got.kind() == "queue_full").count() > 250);
    }
}

#[tokio::test(start_paused = true)]
async fn a_reload_adds_no_load() {
    let by_permit: fn(PipelineBuilder, u32) -> PipelineBuilder =
        |policy, limit| policy.concurrency(limit, 50);
    for tune in [by_permit, |policy, limit| policy.requests_per_minute(limit.into())] {
        let (old, providers) =
            timed(untuned_with(&["a"], |policy| tune(policy, 4)), |_, _| ok().after(10_000));
        let reload = async {
            sleep(secs(1)).await;
            let new = untuned_with(&["a"], |policy| tune(policy, 3)).replacing(&old).build(providers.clone());
            offer(&new.unwrap(), 3, 0, chat).await
        };
        tokio::join!(offer(&old, 4, 0, chat), reload);
        assert!(providers.times()[4] >= 10_000, "{:?}", providers.times());
    }
}

#[tokio::test(start_paused = true)]
async fn deployments_on_one_quota_share_the_lowest_set_rate() {
    let quota = SharedQuota::new("account");
    let on = |name, rate| tuned(name, |policy| policy.quota(&quota).requests_per_minute(rate).burst(secs(1)));
    let builder =
        over([on("a", 60), on("b", 120)]).route(Route::new("m", ["a"])).route(Route::new("n", ["b"]));
    let (router, providers) = scripted(builder, &[&[ok()], &[ok()]]);
    let other = || post("/v1/chat/completions", r#"{"model":"n"}"#);
    ask_together(&router, [chat(), other(), chat(), other()]).await;
    assert_eq!(providers.times(), [0, 1000, 2000, 3000]);
}
