use futures_util::FutureExt;

use crate::support::*;

fn four() -> PipelineBuilder {
    policy().concurrency(4, 64)
}

/// Each member runs two calls at a time, and all of them are answered.
async fn keep_to_shares(members: &[Member; 2]) {
    for member in members {
        let llm = Llm::new();
        let calls = llm.start(member, 6);
        llm.runs(2).await;
        assert_eq!((llm.answer([calls]).await, llm.log().peak), (6, 2));
    }
}

/// One member can use the whole limit, and the other then gets none of it.
async fn share_again(redis: &Redis, members: &[Member; 2]) {
    regrouped(members).await;
    let llm = Llm::new();
    let first = llm.start(&members[0], 4);
    llm.runs(4).await;
    let second = llm.start(&members[1], 1);
    line_is(redis, 1).await;
    assert_eq!((llm.answer([first, second]).await, llm.log().peak), (5, 4));
}

#[tokio::test]
async fn calls_go_on_within_shares_while_the_server_is_stopped() {
    let mut redis = Redis::start();
    let members = members(&redis, four).await;
    redis.stop();
    keep_to_shares(&members).await;
    redis.restart();
    share_again(&redis, &members).await;
}

#[tokio::test]
async fn calls_go_on_within_shares_while_the_server_is_stalled() {
    let redis = Redis::start();
    let members = members(&redis, four).await;
    redis.stall();
    keep_to_shares(&members).await;
    assert!(
        members[0].call().now_or_never().is_some(),
        "a call waited for a server that is known to be down"
    );
    redis.resume();
    share_again(&redis, &members).await;
}

#[tokio::test]
async fn a_server_that_takes_no_writes_counts_as_down() {
    let redis = Redis::start();
    let members = members(&redis, four).await;
    for setting in ["maxmemory", "min-replicas-to-write"] {
        redis.command(&["CONFIG", "SET", setting, "1"]);
        cut_off(&members).await;
        keep_to_shares(&members).await;
        redis.command(&["CONFIG", "SET", setting, "0"]);
        share_again(&redis, &members).await;
    }
}

#[tokio::test]
async fn a_server_that_loses_its_keys_or_script_is_told_of_running_calls_again() {
    let (redis, llm) = (Redis::start(), Llm::new());
    let members: [_; 2] = members(&redis, four).await;
    let calls = members.each_ref().map(|member| llm.start(member, 2));
    llm.runs(4).await;
    let waiting = llm.start(&members[0], 3);
    line_is(&redis, 3).await;
    for loss in [&["FLUSHALL"][..], &["SCRIPT", "FLUSH"], &["CLIENT", "KILL", "TYPE", "pubsub"]] {
        // Each new connection has a channel of its own.
        let channels = || redis.command(&["PUBSUB", "CHANNELS"]);
        let old = channels();
        redis.command(loss);
        until("new connections", || {
            channels().lines().filter(|&new| old.lines().all(|old| old != new)).count() == 2
        })
        .await;
        regrouped(&members).await;
        line_is(&redis, 3).await;
        until("the leases", || redis.command(&["ZCARD", &format!("{PREFIX}leases:main")]) == "4").await;
    }
    assert_eq!((llm.answer(calls.into_iter().chain([waiting])).await, llm.log().peak), (7, 4));
}

#[tokio::test]
async fn a_member_starts_without_the_server_and_joins_when_it_comes() {
    let mut redis = Redis::start();
    redis.stall();
    let member = Member::of(Fleet::builder(redis.url()).build().unwrap(), four());
    member.call().await.unwrap();
    redis.restart();
    member.connected().await.call().await.unwrap();
}

#[tokio::test]
async fn an_outage_divides_the_rate() {
    let mut redis = Redis::start();
    let slow = || policy().requests_per_minute(1).burst(secs(240)).total_timeout(secs(20));
    let members: [_; 2] = members(&redis, slow).await;
    redis.stop();
    for member in &members {
        member.call().await.unwrap();
        member.call().await.unwrap();
        assert_eq!(refusal(member.call().await), RateLimited);
    }
    redis.restart();
    regrouped(&members).await;
    assert_eq!(refusal(members[0].call().await), RateLimited);
}

#[tokio::test]
async fn leaving_gives_up_on_a_stalled_server() {
    let redis = Redis::start();
    let member = Member::join(&redis, four()).await;
    redis.stall();
    tokio::time::timeout(secs(60), member.fleet.leave()).await.unwrap();
}

#[test]
fn a_member_outlives_its_runtime() {
    let redis = Redis::start();
    let member = Member::of(Fleet::builder(redis.url()).build().unwrap(), four());
    for _ in 0..2 {
        tokio::runtime::Runtime::new().unwrap().block_on(async {
            member.call().await.unwrap();
            until("a connection", || member.fleet.is_connected()).await;
        });
    }
}
