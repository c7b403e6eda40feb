use evenkeel::{Backoff, Error};
use futures_util::future::join_all;
use tokio::join;
use tokio::time::sleep;

use crate::support::*;

#[tokio::test(start_paused = true)]
async fn waits_grow_to_the_cap_and_the_last_error_comes_back_with_no_wait_after_it() {
    let backoff = Backoff::exponential(secs(1)).jitter(false);
    let pipeline = policy("main").max_attempts(5).backoff(backoff).max_delay(secs(5)).build().unwrap();
    let llm = Llm::new([Fail(Network), Fail(Timeout), Fail(InvalidResponse), Fail(Overloaded)]);
    assert_eq!(failure(llm.through(&pipeline).await), (Overloaded, 5));
    assert_eq!((llm.starts(), llm.now()), (vec![0, 1, 3, 7, 12], 12));
}

#[tokio::test(start_paused = true)]
async fn failures_that_will_not_pass_are_not_repeated() {
    for kind in [Auth, ContentFiltered, ContextLength, InvalidRequest, ModelNotFound, Other, QuotaExhausted] {
        assert_eq!(failure(play(&policy("main").build().unwrap(), Fail(kind)).await), (kind, 1));
    }
}

#[tokio::test(start_paused = true)]
async fn each_attempt_is_timed_afresh_and_the_last_gets_what_is_left_of_the_total() {
    let pipeline = fixed("main").max_attempts(9).total_timeout(secs(25)).attempt_timeout(secs(10));
    let (pipeline, llm, mut seen) = (pipeline.build().unwrap(), Llm::new([Hang]), Vec::new());
    let result = pipeline.request().call(|attempt| {
        seen.push((attempt.number(), attempt.time_left()));
        llm.complete()
    });
    assert_eq!(failure(result.await), (Timeout, 3));
    assert_eq!((seen, llm.now()), (vec![(1, secs(10)), (2, secs(10)), (3, secs(3))], 25));
}

#[tokio::test(start_paused = true)]
async fn a_requests_timeout_can_only_shorten_the_total() {
    let pipeline = policy("main").total_timeout(secs(10)).build().unwrap();
    for (asked, given, calls) in [(0, 0, 0), (4, 4, 1), (99, 10, 1)] {
        let llm = Llm::new([Hang]);
        let result = pipeline.request().timeout(secs(asked)).call(|_| llm.complete()).await;
        assert_eq!((failure(result), llm.now()), ((Timeout, calls), given));
    }
}

#[tokio::test(start_paused = true)]
async fn a_backoff_that_would_outlast_the_deadline_is_not_slept() {
    let pipeline = fixed("main").total_timeout(secs(5)).build().unwrap();
    let llm = Llm::new([FailIn(4, ServerError)]);
    assert_eq!((failure(llm.through(&pipeline).await), llm.now()), ((ServerError, 1), 4));
}

#[tokio::test(start_paused = true)]
async fn the_longest_brief_wait_pauses_every_caller() {
    let pipeline = policy("main").build().unwrap();
    let (llm, late) = (Llm::new([Wait(RateLimited, 3), Answer]), Llm::new([Answer]));
    let longer = pipeline.call(|| async {
        sleep(secs(1)).await;
        Err::<(), _>(Error::new(RateLimited, "slow down").with_retry_after(secs(4)))
    });
    let ((), first, second) =
        join!(hang_up_after(3, longer), llm.through(&pipeline), after(2, late.through(&pipeline)));
    assert!(first.is_ok() && second.is_ok());
    assert_eq!((llm.starts(), late.starts()), (vec![0, 5], vec![5]));
}

#[tokio::test(start_paused = true)]
async fn a_named_wait_that_is_too_long_is_passed_on_and_keeps_others_away_once_three_have_got_it() {
    for pipeline in [policy("main").max_delay(secs(29)), policy("main").total_timeout(secs(30))] {
        let (pipeline, llm) = (
            pipeline.build().unwrap(),
            Llm::new([[Wait(RateLimited, 30); 3].as_slice(), &[Answer]].concat()),
        );
        for _ in 0..3 {
            let error = llm.through(&pipeline).await.unwrap_err();
            assert_eq!((error.kind(), error.attempts()), (RateLimited, 1));
            assert_eq!((error.retry_after(), llm.now()), (Some(secs(30)), 0));
        }
        let started = tokio::time::Instant::now();
        llm.through(&pipeline).await.unwrap();
        assert!(!started.elapsed().is_zero(), "the fourth call goes only as a probe");
    }
}

#[tokio::test(start_paused = true)]
async fn a_named_wait_of_zero_makes_no_hot_loop() {
    let llm = Llm::new([Wait(RateLimited, 0)]);
    llm.through(&fixed("main").build().unwrap()).await.unwrap_err();
    assert_eq!(llm.starts(), [0, 1, 2]);
}

#[tokio::test(start_paused = true)]
async fn the_budget_bounds_only_retries_that_add_load() {
    for (step, retries) in [(Fail(ServerError), 20 + 10), (Unreachable, 200), (Wait(RateLimited, 2), 200)] {
        let pipeline = fixed("main").breaker(false).retry_budget(0.2).build().unwrap();
        let llm = Llm::new([step]);
        join_all((0..100).map(|_| llm.through(&pipeline))).await;
        assert_eq!(llm.calls(), 100 + retries, "{step:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_call_with_side_effects_is_repeated_only_if_it_was_not_processed() {
    let cases =
        [(Unreachable, 3), (Wait(RateLimited, 1), 3), (Fail(Network), 1), (Fail(ServerError), 1), (Hang, 1)];
    for (step, calls) in cases {
        let (pipeline, llm) = (fixed("main").attempt_timeout(secs(5)).build().unwrap(), Llm::new([step]));
        pipeline.request().replayable(false).call(|_| llm.complete()).await.unwrap_err();
        assert_eq!(llm.calls(), calls, "{step:?}");
    }
}

/// The tool ledger runs a tool again after an unsent error.
#[tokio::test(start_paused = true)]
async fn a_refused_retry_is_unsent_only_if_the_attempt_before_it_was() {
    for (step, is_unsent) in [(Fail(Timeout), false), (Unreachable, true)] {
        let by_rate = policy("main").requests_per_minute(1).total_timeout(secs(30));
        for (pipeline, kind) in [(by_rate, RateLimited), (policy("main").min_throughput(1), CircuitOpen)] {
            let error = play(&pipeline.build().unwrap(), step).await.unwrap_err();
            assert_eq!((error.kind(), error.attempts(), error.is_unsent()), (kind, 1, is_unsent));
            assert!(std::error::Error::source(&error).is_some_and(|cause| cause.is::<Error>()));
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_retry_is_not_sent_into_a_breaker_that_opened_during_its_backoff() {
    let (pipeline, llm) = (policy("main").min_throughput(2).build().unwrap(), Llm::new([Fail(ServerError)]));
    let (first, second) = join!(llm.through(&pipeline), llm.through(&pipeline));
    assert_eq!([failure(first), failure(second)], [(CircuitOpen, 1); 2]);
    assert_eq!(llm.calls(), 2);
}
