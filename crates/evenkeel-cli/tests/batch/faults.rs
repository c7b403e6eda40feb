//! A row fails only for a fault of its own, never for the provider's or the account's.

use std::time::Duration;

use tokio::time::Instant;

use crate::bench::{Bench, RUN};
use crate::provider::{Call, Provider, echo, failure};

#[tokio::test]
async fn dead_letters_keep_the_reply_and_can_be_redriven() {
    let provider = Provider::start(|call| match &*call.prompt {
        "item 3" => failure(400, "context_length_exceeded"),
        "item 5" => failure(500, "server_error"),
        _ => echo(call),
    })
    .await;
    let bench = Bench::new(&provider, 20, "batch.max_deliveries = 3");
    bench.run(RUN, 1).await.says("1 dead: context_length (first: id-3)").says(&format!("{RUN} --redrive"));
    let dead = bench.rows("out.errors.jsonl");
    assert_eq!([&dead[0]["error"]["code"], &dead[1]["error"]["code"]], ["context_length", "server_error"]);
    assert_eq!(dead[0]["response"]["status_code"], 400);
    assert_eq!(dead[0]["response"]["body"]["error"]["code"], "context_length_exceeded");
    assert_eq!((provider.count_of("item 3"), provider.count_of("item 5")), (1, 3));

    provider.switch(echo);
    bench.run(&format!("{RUN} --redrive"), 0).await;
    bench.assert_answered(0..20);
    assert_eq!((provider.count(), bench.read("out.errors.jsonl")), (24, String::new()));
}

#[tokio::test]
async fn a_fault_of_the_account_pauses_the_job_and_kills_no_line() {
    for (status, code, kind) in [
        (429, "insufficient_quota", "quota_exhausted"),
        (401, "invalid_api_key", "auth"),
        (403, "forbidden", "auth"),
    ] {
        let provider =
            Provider::start(move |call| if call.number < 10 { echo(call) } else { failure(status, code) })
                .await;
        let bench = Bench::new(&provider, 200, "batch.max_deliveries = 1");
        bench.run(RUN, 3).await.says(kind).says("10 of 200 done, 0 dead");
        assert!(provider.count() < 80 && !bench.path("out.jsonl").exists());
        provider.switch(echo);
        bench.run(RUN, 0).await;
        bench.assert_answered(0..200);
    }
}

#[tokio::test]
async fn a_key_that_the_provider_quotes_is_not_printed() {
    let provider = Provider::start(|_| failure(401, "no such key: sk-s3cret")).await;
    let ended = Bench::new(&provider, 1, "").run(RUN, 3).await;
    assert!(!ended.says("Paused by auth: HTTP 401").stderr.contains("s3cret"));
}

#[tokio::test]
async fn a_worker_that_cannot_reach_its_fleet_says_so_and_goes_on() {
    let provider = Provider::start(echo).await;
    let hangs_up = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let bench =
        Bench::new(&provider, 20, &format!("fleet.url = 'redis://{}'", hangs_up.local_addr().unwrap()));
    tokio::spawn(async move { while hangs_up.accept().await.is_ok() {} });
    bench.run(RUN, 0).await.says("the fleet's Redis is unavailable");
    bench.assert_answered(0..20);
}

#[tokio::test]
async fn the_spend_limit_pauses_the_job() {
    let provider = Provider::start(echo).await;
    // Each answer costs two cents.
    let bench = Bench::new(&provider, 50, "spend = { limit = 0.1, per = 'month' }");
    bench.run(RUN, 3).await.says("budget_exceeded").says("0 dead");
    assert!((1..=10).contains(&provider.count()));
}

#[tokio::test]
async fn a_line_that_alone_is_refused_dies_and_holds_up_no_other() {
    for (status, code, kind, bad) in [
        (429, "rate_limit_exceeded", "rate_limited", [2, 7]),
        (429, "rate_limit_exceeded", "rate_limited", [39, 39]),
        (403, "forbidden", "auth", [2, 7]),
    ] {
        let is_bad = move |call: &Call| bad.iter().any(|n| call.prompt == format!("item {n}"));
        let provider =
            Provider::start(move |call| if is_bad(call) { failure(status, code) } else { echo(call) }).await;
        let bench = Bench::new(&provider, 40, "batch.max_deliveries = 1\nbreaker.enabled = false");
        bench.run(RUN, 1).await.says(&format!("dead: {kind}"));
        bench.assert_answered((0..40).filter(|n| !bad.contains(n)));
        assert!(provider.count_of(&format!("item {}", bad[0])) > 5);
    }
}

#[tokio::test]
async fn a_line_above_the_token_rate_dies_unsent_and_holds_up_no_other() {
    let provider = Provider::start(echo).await;
    let bench = Bench::new(&provider, 10, "");
    bench.write("evenkeel.toml", &(bench.read("evenkeel.toml") + "\ntokens_per_minute = 10000"));
    bench.write("in.jsonl", &bench.read("in.jsonl").replace("item 0", &"word ".repeat(50_000)));
    bench.run(RUN, 1).await.says("1 dead: request_too_large (first: id-0)");
    bench.assert_answered(1..10);
    assert_eq!(provider.count(), 9);
}

#[tokio::test]
async fn refusals_of_every_line_use_up_no_delivery() {
    let provider =
        Provider::start(
            |call| if call.number < 24 { failure(429, "rate_limit_exceeded") } else { echo(call) },
        )
        .await;
    let bench = Bench::new(&provider, 30, "batch.max_deliveries = 1");
    bench.run(RUN, 0).await;
    bench.assert_answered(0..30);
}

#[tokio::test]
async fn a_quota_that_names_its_reset_is_waited_out() {
    const RESET: Duration = Duration::from_secs(2);
    let (sender, arrivals) = std::sync::mpsc::channel();
    let provider = Provider::start(move |call| {
        sender.send((call.prompt.clone(), Instant::now())).unwrap();
        let mut spent = failure(429, "Rate limit reached: requests per day (RPD)");
        spent.headers_mut().insert("retry-after", RESET.as_secs().into());
        if call.number == 5 { spent } else { echo(call) }
    })
    .await;
    let bench = Bench::new(&provider, 30, "batch.max_deliveries = 1");
    bench.run(RUN, 0).await;
    assert_eq!(provider.count(), 31);

    let mut arrivals = arrivals.try_iter().skip(5);
    let (refused, refused_at) = arrivals.next().unwrap();
    let (_, repeated_at) = arrivals.find(|(prompt, _)| *prompt == refused).unwrap();
    let waited = repeated_at - refused_at;
    // The store's clock counts whole milliseconds.
    assert!(waited >= RESET - Duration::from_millis(5), "the row was sent again after only {waited:?}");
}

#[tokio::test]
async fn a_wait_of_more_than_a_day_pauses_the_job() {
    for (status, code) in [(429, "rate_limit_exceeded"), (429, "insufficient_quota"), (503, "overloaded")] {
        let provider = Provider::start(move |_| {
            let mut refusal = failure(status, code);
            refusal.headers_mut().insert("retry-after", (7 * 86_400).into());
            refusal
        })
        .await;
        let bench = Bench::new(&provider, 30, "batch.max_deliveries = 1");
        bench.run(RUN, 3).await.says("0 of 30 done, 0 dead").says("The provider asks for a wait of ");
        provider.switch(echo);
        bench.run(RUN, 0).await;
    }
}

#[tokio::test]
async fn an_outage_that_does_not_end_pauses_the_job() {
    let provider = Provider::start(|_| failure(503, "overloaded")).await;
    let bench = Bench::new(&provider, 500, "batch.max_deliveries = 1\ntimeouts.total = '2s'");
    bench.run(RUN, 3).await.says("0 of 500 done, 0 dead");
    assert!(provider.count() < 100);
}

#[tokio::test]
async fn a_call_with_side_effects_is_not_delivered_twice() {
    let provider = Provider::start(|_| failure(500, "server_error")).await;
    let bench = Bench::new(&provider, 0, "");
    let body = r#"{"model":"m","input":"pay","tools":[{"type":"mcp","server_label":"bank"}]}"#;
    bench.write("in.jsonl", &format!(r#"{{"custom_id":"a","url":"/v1/responses","body":{body}}}"#));
    bench.run(RUN, 1).await;
    assert_eq!(provider.count(), 1);
}
