use std::time::Duration;

use tokio::time::{sleep, timeout};

use crate::script::*;
use crate::support::*;

#[tokio::test(start_paused = true)]
async fn each_passing_failure_is_retried_and_the_answer_passes_unchanged() {
    let inside = reply(200, r#"{"error":{"message":"Overloaded"}}"#);
    let cut = ok().body([text(&ANSWER[..30]), Piece::Reset]);
    for failure in [server_error(), reset(), unreachable(), inside, cut, reply(200, "<html>"), reply(200, "")]
    {
        let (router, providers) = fixed_alone(&[failure.clone(), failure, ok().header("x-request-id", "r1")]);
        let got = ask(&router, chat()).await;
        assert_eq!((got.status, got.body.as_str(), got.header("x-request-id")), (200, ANSWER, "r1"));
        assert_eq!((got.header("x-evenkeel-attempts"), providers.times()), ("3", vec![0, 1000, 3000]));
    }
}

#[tokio::test(start_paused = true)]
async fn a_lasting_failure_is_passed_on_at_once_and_the_sdk_is_told_not_to_retry() {
    let body = r#"{"error":{"message":"Incorrect API key provided"}}"#;
    let (router, providers) = alone(&[reply(401, body), ok()]);
    let got = ask(&router, chat()).await;
    assert_eq!((got.status, got.body.as_str(), got.kind()), (401, body, "auth"));
    assert_eq!((got.header("x-should-retry"), providers.calls().len()), ("false", 1));
}

#[tokio::test(start_paused = true)]
async fn an_error_inside_a_200_gets_its_kinds_status() {
    let body = r#"{"error":{"message":"Overloaded"}}"#;
    let got = ask(&alone(&[reply(200, body)]).0, chat()).await;
    assert_eq!((got.status, got.body.as_str(), got.kind()), (503, body, "overloaded"));
}

#[tokio::test(start_paused = true)]
async fn a_named_wait_pauses_everyone_and_they_return_apart() {
    let (router, providers) = alone(&[rate_limited(4000), ok()]);
    let got = ask_together(&router, (0..10).map(|_| chat())).await;
    assert!(got.iter().all(|got| got.status == 200));
    let mut later = providers.times().split_off(1);
    assert!(later.iter().all(|at| (4000..5000).contains(at)), "{later:?}");
    later.dedup();
    assert!(later.len() > 7, "{later:?}");
}

#[tokio::test(start_paused = true)]
async fn a_wait_that_cannot_be_taken_is_handed_to_the_caller() {
    for (wait, limit) in [(61_000, "60s"), (5000, "4s")] {
        let got =
            ask(&alone(&[rate_limited(wait), ok()]).0, with_header(chat(), "x-evenkeel-timeout", limit))
                .await;
        assert_eq!((got.status, got.took), (429, Duration::ZERO));
        assert_eq!(
            (got.header("retry-after-ms"), got.header("retry-after")),
            (&*wait.to_string(), &*(wait / 1000).to_string())
        );
    }
}

#[tokio::test(start_paused = true)]
async fn the_shortest_deadline_ends_the_call_and_hangs_up() {
    for (name, value, millis) in [
        ("x-other", "", 33_000),
        ("x-evenkeel-timeout", "800ms", 800),
        ("x-stainless-read-timeout", "12.0", 11_900),
        ("x-evenkeel-timeout", "1000000h", 33_000),
    ] {
        let (router, providers) = fixed_alone(&[hang()]);
        let got = ask(&router, with_header(chat(), name, value)).await;
        assert_eq!((got.status, got.took.as_millis(), providers.open()), (504, millis, 0));
        assert!(got.body.contains("deployment `a`: no answer after"), "{}", got.body);
    }
    assert_eq!(
        ask(&fixed_alone(&[ok()]).0, with_header(chat(), "x-evenkeel-timeout", "30")).await.status,
        400
    );
}

#[tokio::test(start_paused = true)]
async fn a_caller_that_hangs_up_stops_the_call_and_its_retries() {
    for step in [hang(), server_error(), ok().body([text("{"), Piece::Wait(9000)])] {
        let (router, providers) = fixed_alone(&[step]);
        assert!(timeout(Duration::from_millis(500), router.call(chat())).await.is_err());
        assert_eq!(providers.open(), 0);
        sleep(secs(100)).await;
        assert_eq!(providers.calls().len(), 1);
    }
}

#[tokio::test(start_paused = true)]
async fn side_effects_are_replayed_only_when_provably_not_processed() {
    let requests = [
        || post("/v1/fine_tuning/jobs", "{}"),
        || chat_with(r#","tools":[{"type":"mcp"}]"#),
        || chat_with(r#","conversation":"conv_1""#),
    ];
    for request in requests {
        for (failure, calls) in
            [(server_error(), 1), (reset(), 1), (hang(), 1), (unreachable(), 2), (rate_limited(10), 2)]
        {
            let (router, providers) = scripted(over([at("a"), at("b")]), &[&[failure, ok()], &[ok()]]);
            ask(&router, request()).await;
            assert_eq!(providers.calls().len(), calls);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn retries_add_only_their_budget_to_an_outage() {
    let (router, providers) = scripted(
        over([fixed_with("a", |policy| policy.breaker(false).retry_budget(0.5))]),
        &[&[server_error().after(10)]],
    );
    ask_together(&router, (0..100).map(|_| chat())).await;
    assert_eq!(providers.calls().len(), 100 + 50 + 10);
}

#[tokio::test(start_paused = true)]
async fn an_open_breaker_refuses_at_once_and_one_probe_closes_it() {
    let deployment = tuned("a", |policy| policy.max_attempts(1).min_throughput(2).break_duration(secs(30)));
    let (router, _) = scripted(over([deployment]), &[&[server_error(), server_error(), ok().after(100)]]);
    ask_together(&router, [chat(), chat()]).await;

    let got = ask(&router, chat()).await;
    assert_eq!(
        (got.status, got.kind(), got.header("retry-after"), got.header("x-should-retry")),
        (503, "circuit_open", "30", "")
    );
    sleep(secs(30)).await;
    let statuses = async || {
        ask_together(&router, [chat(), chat()]).await.iter().map(|got| got.status).collect::<Vec<_>>()
    };
    assert_eq!(statuses().await, [200, 503]);
    assert_eq!(statuses().await, [200, 200]);
}

#[tokio::test(start_paused = true)]
async fn impatient_callers_and_other_models_do_not_open_the_breaker() {
    let providers =
        Providers::deciding(
            |call| if call.text().contains("bad") { server_error() } else { ok().after(2000) },
        );
    let router = over([tuned("a", |policy| policy.min_throughput(2))]).build(providers).unwrap();
    for _ in 0..5 {
        ask(&router, with_header(chat(), "x-evenkeel-timeout", "1s")).await;
        ask(&router, post("/v1/chat/completions", r#"{"model":"bad"}"#)).await;
    }
    assert_eq!(ask(&router, chat()).await.status, 200);
}

#[tokio::test(start_paused = true)]
async fn our_errors_are_in_the_callers_dialect() {
    for (path, pointer, expected) in [
        ("/v1/chat/completions", "/error/code", "network"),
        ("/v1/messages", "/type", "error"),
        ("/v1beta/models/m:generateContent", "/error/status", "UNAVAILABLE"),
    ] {
        let got = ask(&alone(&[unreachable()]).0, post(path, r#"{"model":"m"}"#)).await;
        let body: serde_json::Value = serde_json::from_str(&got.body).unwrap();
        assert_eq!((got.status, body.pointer(pointer).unwrap().as_str().unwrap()), (502, expected));
    }
}

#[tokio::test(start_paused = true)]
async fn a_hostile_reply_meets_a_limit() {
    let once = || over([tuned("a", |policy| policy.max_attempts(1))]);
    let endless = Piece::Forever(vec![b'x'; 1 << 20].into(), 1);
    for step in [ok().body([endless.clone()]), server_error().body([endless.clone()]), events([endless])] {
        let got = ask(&scripted(once(), &[&[step]]).0, chat_with(r#","stream":true"#)).await;
        assert!(got.status == 502 && got.body.contains("over the limit"), "{got:?}");
    }

    let (router, providers) = alone(&[ok()]);
    ask(&router, with_header(chat(), "accept-encoding", "gzip")).await;
    assert_eq!(providers.calls()[0].request.headers()["accept-encoding"], "identity");
}

#[tokio::test(start_paused = true)]
async fn absurd_headers_do_not_stop_a_deployment_for_good() {
    let names = [
        "retry-after",
        "retry-after-ms",
        "x-ratelimit-limit-tokens",
        "x-ratelimit-remaining-tokens",
        "x-ratelimit-reset-tokens",
    ];
    for value in [
        "-1",
        "0",
        "NaN",
        "1e308",
        "1e-300",
        "99999999999999999999999",
        "999999999",
        "Fri, 31 Dec 9999 23:59:59 GMT",
    ] {
        for step in [ok(), rate_limited(1), no_credit()] {
            let absurd = names.iter().fold(step, |step, name| step.header(name, value));
            let (router, _) = alone(&[absurd, ok()]);
            ask(&router, chat()).await;
            sleep(secs(3601)).await;
            assert_eq!(ask(&router, chat()).await.status, 200, "{value}");
        }
    }
}
