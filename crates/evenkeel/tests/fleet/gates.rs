use std::time::Duration;

use evenkeel::{BreakerState, Error, SharedQuota};
use tokio::time::Instant;

use crate::support::*;

async fn reaches(member: &Member, state: BreakerState) {
    until("the news to spread", || member.pipeline.breaker_state() == state).await;
}

fn failure(kind: evenkeel::ErrorKind) -> Error {
    Error::new(kind, "scripted")
}

/// The wait that `member`'s calls are refused with, once that is above `least`.
async fn paused(member: &Member, least: Duration) -> Duration {
    let mut wait = None;
    until("the pause to spread", || {
        let result = futures_util::FutureExt::now_or_never(member.call()).unwrap();
        wait = result.err().and_then(|error| error.retry_after());
        wait > Some(least)
    })
    .await;
    wait.unwrap()
}

/// Members of two releases share a gate only if both give it the same name.
#[tokio::test]
async fn a_gate_has_the_name_that_version_1_gives_it() {
    let redis = Redis::start();
    let member = Member::join(&redis, policy()).await;
    member.fail(failure(QuotaExhausted)).await;
    let gates = || redis.command(&["ZRANGE", &format!("{PREFIX}gates"), "0", "-1"]);
    until("the parking and the headroom to be stored", || gates().lines().count() == 2).await;
    assert!(gates().contains("75b70d5632081ead17edb2f7cc7fb961"));
}

#[tokio::test]
async fn the_longest_brief_wait_pauses_every_member() {
    let redis = Redis::start();
    let [first, second, third] = members(&redis, || policy().max_delay(secs(1))).await;
    let refuse = async |member: &Member, wait| {
        let slowly = async || {
            tokio::task::yield_now().await;
            Err::<(), _>(failure(RateLimited).with_retry_after(secs(wait)))
        };
        member.pipeline.call(slowly).await.unwrap_err()
    };
    tokio::join!(refuse(&first, 5), refuse(&second, 3));
    for member in [&first, &second, &third] {
        assert!(paused(member, secs(3)).await <= secs(6));
    }
}

#[tokio::test]
async fn a_short_pause_is_sat_out_elsewhere() {
    let redis = Redis::start();
    let [first, second] = members(&redis, || policy().concurrency(1, 8)).await;
    let start = Instant::now();
    first.fail(failure(RateLimited).with_retry_after(secs(1))).await;
    second.call().await.unwrap();
    assert!(start.elapsed() >= secs(1));
}

#[tokio::test]
async fn parking_spreads_even_to_a_member_that_joins_later_and_can_be_lifted_by_any() {
    let redis = Redis::start();
    let [first, second] = members(&redis, policy).await;
    first.fail(failure(QuotaExhausted).with_retry_after(secs(3600))).await;
    reaches(&second, BreakerState::Parked).await;
    let late = Member::join(&redis, policy()).await;
    reaches(&late, BreakerState::Parked).await;

    late.pipeline.close_breaker();
    reaches(&first, BreakerState::Closed).await;
    Member::join(&redis, policy()).await.call().await.unwrap();
}

#[tokio::test]
async fn a_breaker_opens_for_all_and_one_good_probe_closes_it_for_all() {
    let redis = Redis::start();
    let [first, second] = members(&redis, || policy().min_throughput(2).break_duration(secs(3))).await;
    let unrelated = Member::join(&redis, Pipeline::builder("other")).await;
    let unguarded = Member::join(&redis, policy().breaker(false)).await;
    for _ in 0..2 {
        first.fail(failure(ServerError)).await;
    }
    reaches(&second, BreakerState::Open).await;
    assert_eq!(refusal(second.call().await), CircuitOpen);
    unrelated.call().await.unwrap();
    unguarded.call().await.unwrap();

    reaches(&second, BreakerState::HalfOpen).await;
    second.call().await.unwrap();
    reaches(&first, BreakerState::Closed).await;
}

#[tokio::test]
async fn deployments_on_one_quota_are_parked_together_across_members() {
    let redis = Redis::start();
    let on = |name, quota| Member::join(&redis, Pipeline::builder(name).quota(&SharedQuota::new(quota)));
    let (chat, summaries, other) = (on("chat", "a").await, on("summaries", "a").await, on("chat", "b").await);
    chat.fail(failure(QuotaExhausted).with_retry_after(secs(3600))).await;
    reaches(&summaries, BreakerState::Parked).await;
    other.call().await.unwrap();
}

#[tokio::test]
async fn what_was_learned_in_an_outage_is_passed_on_after_it() {
    let mut redis = Redis::start();
    let members: [_; 2] = members(&redis, policy).await;
    redis.stop();
    cut_off(&members).await;
    members[0].fail(failure(QuotaExhausted).with_retry_after(secs(3600))).await;
    redis.restart();
    reaches(&members[1], BreakerState::Parked).await;
}

#[tokio::test]
async fn an_outage_and_its_end_are_shared() {
    let redis = Redis::start();
    let [first, second] = members(&redis, policy).await;
    // The second member hears of the first failure whose news arrives before the next probe is due.
    while second.pipeline.breaker_state() == BreakerState::Closed {
        first.fail(failure(ServerError)).await;
    }
    second.call().await.unwrap();
    reaches(&first, BreakerState::Closed).await;
}
