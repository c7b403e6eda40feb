use std::time::Duration;

use evenkeel::{Fallback, Usage};
use futures_util::future::try_join_all;
use tokio::time::Instant;

use crate::support::*;

#[tokio::test]
async fn three_members_run_four_calls_between_them() {
    let (redis, llm) = (Redis::start(), Llm::new());
    let members: [_; 3] = members(&redis, || policy().concurrency(4, 64)).await;
    let calls = members.each_ref().map(|member| llm.start(member, 10));
    line_is(&redis, 26).await;
    llm.runs(4).await;
    assert_eq!((llm.answer(calls).await, llm.log().peak), (30, 4));
}

#[tokio::test]
async fn calls_go_in_order_of_arrival_whichever_member_has_them() {
    let (redis, llm) = (Redis::start(), Llm::new());
    let members: [_; 2] = members(&redis, || policy().concurrency(1, 64)).await;
    let mut calls = vec![llm.start(&members[0], 1)];
    llm.runs(1).await;
    for member in [1, 0, 0, 1, 0] {
        calls.push(llm.start(&members[member], 1));
        line_is(&redis, calls.len() - 1).await;
    }
    llm.answer(calls).await;
    assert_eq!(llm.log().order, [1, 2, 3, 4, 5, 6]);
}

#[tokio::test]
async fn each_member_sheds_what_its_own_queue_cannot_hold() {
    let (redis, llm) = (Redis::start(), Llm::new());
    let [first, second] = members(&redis, || policy().concurrency(1, 2)).await;
    let crowd = llm.start(&first, 10);
    until("seven to be shed", || crowd.iter().filter(|call| call.is_finished()).count() == 7).await;
    assert_eq!(refusal(first.call().await), QueueFull);
    let others = llm.start(&second, 2);
    line_is(&redis, 4).await;
    assert_eq!(llm.answer([crowd, others]).await, 5);
}

#[tokio::test]
async fn a_hang_up_or_a_deadline_gives_back_the_place_and_the_permit() {
    let (redis, llm) = (Redis::start(), Llm::new());
    let [first, second] = members(&redis, || policy().concurrency(1, 8)).await;
    let calls = llm.start(&first, 2);
    line_is(&redis, 1).await;
    let hurried = second.pipeline.request().timeout(Duration::from_millis(50)).call(|_| async { Ok(()) });
    assert_eq!(refusal(hurried.await), Timeout);
    calls.iter().for_each(|call| call.abort());
    second.call().await.unwrap();
    let [queue, leases] = ["queue", "leases"].map(|key| format!("{PREFIX}{key}:main"));
    until("nothing to be left", || redis.command(&["EXISTS", &queue, &leases]) == "0").await;
}

#[tokio::test]
async fn a_call_that_outlasts_the_lease_keeps_its_permit() {
    let (redis, llm) = (Redis::start(), Llm::new());
    let join = || {
        Member::of(Fleet::builder(redis.url()).lease(secs(2)).build().unwrap(), policy().concurrency(1, 8))
    };
    let members = [join(), join()];
    regrouped(&members).await;
    let calls = members.each_ref().map(|member| llm.start(member, 1));
    tokio::time::sleep(secs(3)).await;
    assert_eq!((llm.answer(calls).await, llm.log().peak), (2, 1));
}

#[tokio::test]
async fn a_wait_for_the_shared_rate_that_cannot_fit_is_refused_with_the_wait() {
    let redis = Redis::start();
    let slow = || policy().requests_per_minute(1).burst(secs(180)).total_timeout(secs(20));
    let members: [_; 3] = members(&redis, slow).await;
    try_join_all(members.iter().map(Member::call)).await.unwrap();
    let error = members[0].call().await.unwrap_err();
    assert_eq!((error.kind(), error.attempts()), (RateLimited, 0));
    assert!((secs(20)..=secs(60)).contains(&error.retry_after().unwrap()), "{error}");
}

#[tokio::test]
async fn calls_wait_for_the_shared_rate() {
    let redis = Redis::start();
    let members: [_; 3] =
        members(&redis, || policy().requests_per_minute(600).burst(Duration::from_millis(100))).await;
    let start = Instant::now();
    try_join_all(members.iter().cycle().take(9).map(Member::call)).await.unwrap();
    assert!(start.elapsed() >= Duration::from_millis(790));
}

#[tokio::test]
async fn tokens_are_settled_on_what_was_used() {
    let redis = Redis::start();
    let [first, second] = members(&redis, || policy().tokens_per_minute(100).burst(secs(600))).await;
    let buy = async |member: &Member, used| {
        let request = member.pipeline.request().tokens(100).max_output_tokens(700).timeout(secs(30));
        request
            .call(|attempt| async move {
                attempt.report_usage(Usage::new(100, used));
                Ok(())
            })
            .await
    };
    // Of 1000 tokens, each call needs 800 to start.
    buy(&first, 0).await.unwrap();
    buy(&first, 600).await.unwrap();
    assert_eq!(refusal(buy(&second, 0).await), RateLimited);
}

#[tokio::test]
async fn the_round_trip_is_no_reason_to_fall_back_but_a_full_fleet_is() {
    let (redis, llm) = (Redis::start(), Llm::new());
    let [first, second] = members(&redis, || policy().concurrency(1, 8)).await;
    let spare = Pipeline::builder("spare").build().unwrap();
    let chain = Fallback::new(&second.pipeline).or(&spare).spill_after(Duration::ZERO);
    let call = || chain.call(|attempt| std::future::ready(Ok(attempt.pipeline().to_owned())));
    assert_eq!(call().await.unwrap(), "main");
    let _busy = llm.start(&first, 1);
    llm.runs(1).await;
    assert_eq!(call().await.unwrap(), "spare");
}

#[tokio::test]
async fn other_names_namespaces_and_databases_share_nothing() {
    let (redis, llm) = (Redis::start(), Llm::new());
    let one = || policy().concurrency(1, 0);
    let members = [
        Member::join(&redis, one()).await,
        Member::join(&redis, Pipeline::builder("other").concurrency(1, 0)).await,
        Member::of(Fleet::builder(redis.url()).namespace("staging").build().unwrap(), one()),
        Member::of(Fleet::builder(redis.url() + "/1").build().unwrap(), one()),
    ];
    let calls = members.each_ref().map(|member| llm.start(member, 1));
    llm.runs(4).await;
    assert_eq!(refusal(Member::join(&redis, one()).await.call().await), QueueFull);
    assert_eq!(llm.answer(calls).await, 4);
}

#[tokio::test]
async fn a_member_that_leaves_or_is_dropped_is_not_waited_for() {
    let redis = Redis::start();
    let join = || Member::of(Fleet::builder(redis.url()).lease(secs(3600)).build().unwrap(), policy());
    let members = [join(), join(), join()];
    regrouped(&members).await;
    let [stays, leaves, dropped] = members;
    leaves.fleet.leave().await;
    drop(dropped);
    until("one to be left", || stays.fleet.members() == 1).await;
    leaves.call().await.unwrap();
    assert!(!leaves.fleet.is_connected());
}
