use std::time::Duration;

use evenkeel::router::{Cache, Router};
use tokio::time::{sleep, timeout};

use crate::grammar::CHAT;
use crate::script::*;
use crate::support::*;

fn cached(steps: &[Step]) -> (Router, Providers) {
    let cache = Cache::new(secs(60)).stale_if_error(secs(600)).max_size(64 << 10);
    scripted(over([at("a").forward_key()]).cache(cache), &[steps])
}

async fn use_of(router: &Router, request: http::Request<bytes::Bytes>) -> String {
    ask(router, request).await.header("x-evenkeel-cache").into()
}

#[tokio::test(start_paused = true)]
async fn only_an_identical_call_from_the_same_key_hits() {
    let (router, _) = cached(&[ok()]);
    assert_eq!(use_of(&router, chat()).await, "miss");
    assert_eq!(use_of(&router, with_header(chat(), "x-stainless-retry-count", "1")).await, "hit");
    for other in [
        chat_with(" "),
        with_header(chat(), "authorization", "Bearer other"),
        with_header(chat(), "anthropic-beta", "x"),
        with_header(chat(), "cache-control", "no-cache"),
        chat_with(r#","tools":[{"type":"mcp"}]"#),
        chat_with(r#","tools":[{"type":"mcp"}]"#),
    ] {
        assert_eq!(use_of(&router, other).await, "miss");
    }
    sleep(secs(60)).await;
    assert_eq!(use_of(&router, chat()).await, "miss");
}

#[tokio::test(start_paused = true)]
async fn a_stream_is_kept_only_if_it_is_whole() {
    let start = [text(CHAT.token), Piece::Wait(100)];
    let (router, _) = cached(&[events(start.clone()), events(start.into_iter().chain([text(CHAT.end)]))]);
    ask(&router, CHAT.request()).await;
    for expected in ["miss", "hit"] {
        let got = ask(&router, CHAT.request()).await;
        assert_eq!((got.header("x-evenkeel-cache"), &got.body), (expected, &[CHAT.token, CHAT.end].concat()));
    }
}

#[tokio::test(start_paused = true)]
async fn identical_calls_share_an_attempt_that_outlives_its_first_caller() {
    let slow_stream = events([text(CHAT.token), Piece::Wait(1000), text(CHAT.end)]);
    for (step, body) in
        [(ok().after(1000), ANSWER.to_owned()), (slow_stream, [CHAT.token, CHAT.end].concat())]
    {
        let (router, providers) = cached(&[step]);
        let first = timeout(Duration::from_millis(500), ask(&router, CHAT.request()));
        let (first, others) = tokio::join!(first, ask_together(&router, (0..5).map(|_| CHAT.request())));
        assert!(first.is_err() && others.iter().all(|got| got.body == body), "{others:?}");
        assert_eq!(providers.calls().len(), 1);
    }

    let (router, providers) = cached(&[hang()]);
    assert!(timeout(secs(1), ask_together(&router, [chat(), chat()])).await.is_err());
    assert_eq!(providers.open(), 0);
}

#[tokio::test(start_paused = true)]
async fn a_stale_answer_stands_in_for_an_outage_but_not_for_a_bad_key() {
    for (failure, age, expected) in
        [(server_error(), 100, 200), (server_error(), 700, 500), (reply(401, "{}"), 100, 401)]
    {
        let (router, _) = cached(&[ok(), failure]);
        ask(&router, chat()).await;
        sleep(secs(age)).await;
        let got = ask(&router, chat()).await;
        assert_eq!((got.status, got.header("x-evenkeel-cache") == "stale"), (expected, expected == 200));
    }
}

#[tokio::test(start_paused = true)]
async fn the_cache_is_bounded_in_bytes() {
    let (router, _) = cached(&[reply(200, &format!("{ANSWER}{:4000}", ""))]);
    let requests = || (0..200).map(|seed| chat_with(&format!(r#","seed":{seed}"#)));
    ask_together(&router, requests()).await;
    let hits = ask_together(&router, requests().rev())
        .await
        .iter()
        .filter(|got| got.header("x-evenkeel-cache") == "hit")
        .count();
    assert!((1..=16).contains(&hits), "{hits}");
}
