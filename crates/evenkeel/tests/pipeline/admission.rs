use std::sync::Mutex;

use evenkeel::{Error, Usage};
use futures_util::future::join_all;
use tokio::join;

use crate::support::*;

#[tokio::test(start_paused = true)]
async fn calls_wait_in_order_and_the_rest_are_shed_at_once() {
    let (pipeline, llm) = (&once().concurrency(2, 3).build().unwrap(), &Llm::new([AnswerIn(10)]));
    let order = &Mutex::new(Vec::new());
    let ends = join_all((0..7).map(|caller| async move {
        let result = pipeline.call(|| {
            order.lock().unwrap().push(caller);
            llm.complete()
        });
        (result.await.err().map(|error| error.kind()), llm.now())
    }));
    let shed = (Some(QueueFull), 0);
    assert_eq!(ends.await, [(None, 10), (None, 10), (None, 20), (None, 20), (None, 30), shed, shed]);
    assert_eq!(*order.lock().unwrap(), [0, 1, 2, 3, 4]);
}

#[tokio::test(start_paused = true)]
async fn a_caller_that_comes_straight_back_cannot_jump_the_queue() {
    let pipeline = once().concurrency(1, 9).build().unwrap();
    let (eager, patient) = (Llm::new([AnswerIn(10)]), Llm::new([AnswerIn(1)]));
    let twice = async { eager.through(&pipeline).await.and(eager.through(&pipeline).await) };
    tokio::try_join!(twice, patient.through(&pipeline)).unwrap();
    assert_eq!((eager.starts(), patient.starts()), (vec![0, 11], vec![10]));
}

#[tokio::test(start_paused = true)]
async fn no_permit_is_held_in_a_backoff() {
    let pipeline = policy("main").concurrency(1, 0).build().unwrap();
    let flaky = Llm::new([Fail(Overloaded), Answer]);
    tokio::try_join!(flaky.through(&pipeline), play(&pipeline, Answer)).unwrap();
}

#[tokio::test(start_paused = true)]
async fn queueing_counts_against_the_total_and_not_the_attempt() {
    let pipeline = once().concurrency(1, 9).attempt_timeout(secs(10)).total_timeout(secs(20));
    let (pipeline, llm) = (pipeline.build().unwrap(), Llm::new([AnswerIn(8)]));
    let results = join_all((0..4).map(|_| llm.through(&pipeline))).await;
    let failures: Vec<_> =
        results.into_iter().map(|result| result.is_err().then(|| failure(result))).collect();
    assert_eq!(failures, [None, None, Some((Timeout, 0)), Some((Timeout, 0))]);
    // The 4 s that were left by then are half of what an answer takes.
    assert_eq!(llm.now(), 16);
}

#[tokio::test(start_paused = true)]
async fn a_burst_goes_at_once_and_then_every_attempt_is_paced() {
    let pipeline = policy("main").requests_per_minute(6).burst(secs(30)).build().unwrap();
    let llm = Llm::new([Fail(Overloaded), Answer]);
    assert!(join_all((0..5).map(|_| llm.through(&pipeline))).await.iter().all(Result::is_ok));
    assert_eq!(llm.starts(), [0, 0, 0, 10, 20, 30]);
}

#[tokio::test(start_paused = true)]
async fn a_wait_that_is_known_to_outlast_the_deadline_is_refused_now() {
    let pipeline = once().requests_per_minute(6).burst(secs(10)).total_timeout(secs(25)).build().unwrap();
    let (pipeline, llm) = (&pipeline, &Llm::new([Answer]));
    let ends = join_all((0..4).map(|_| async move { (llm.through(pipeline).await, llm.now()) })).await;
    let (Err(refusal), 0) = &ends[3] else { panic!("{ends:?}") };
    assert_eq!((refusal.kind(), refusal.retry_after()), (RateLimited, Some(secs(30))));
    assert_eq!(llm.starts(), [0, 10, 20]);
}

#[tokio::test(start_paused = true)]
async fn the_estimate_is_settled_on_what_was_used() {
    // 10 tokens a second. The first call reserves all 600, and the second needs 300.
    for (reported, start) in [(Usage::new(100, 0), 1), (Usage::new(100, 500), 30), (Usage::new(400, 500), 60)]
    {
        let (pipeline, next) = (once().tokens_per_minute(600).build().unwrap(), Llm::new([Answer]));
        let first = pipeline.request().tokens(100).max_output_tokens(500).call(|attempt| {
            after(1, async move {
                attempt.report_usage(reported);
                Ok(())
            })
        });
        tokio::try_join!(first, next.sized(&pipeline, 300)).unwrap();
        assert_eq!(next.starts(), [start], "{reported:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn tokens_that_the_provider_never_read_are_refunded() {
    for (step, start) in [(Unreachable, 0), (Fail(Overloaded), 0), (Fail(ServerError), 60)] {
        let (pipeline, llm) = (once().tokens_per_minute(600).build().unwrap(), Llm::new([step, Answer]));
        llm.sized(&pipeline, 600).await.unwrap_err();
        llm.sized(&pipeline, 600).await.unwrap();
        assert_eq!(llm.starts(), [0, start], "{step:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn small_calls_do_not_starve_a_large_one() {
    let pipeline = &once().tokens_per_minute(600).build().unwrap();
    let exactly = |tokens, llm| async move {
        pipeline.request().tokens(tokens).max_output_tokens(0).call(|_| Llm::complete(llm)).await
    };
    let (small, large) = (Llm::new([Answer]), Llm::new([Answer]));
    exactly(600, &small).await.unwrap();
    let trickle = join_all((1..20).map(|turn| after(turn, exactly(10, &small))));
    join!(exactly(500, &large), trickle).0.unwrap();
    assert_eq!((large.starts(), &small.starts()[..3]), (vec![50], &[0, 51, 52][..]));
}

#[tokio::test(start_paused = true)]
async fn only_an_input_above_the_whole_rate_is_too_large() {
    let pipeline = once().tokens_per_minute(600).burst(secs(10)).build().unwrap();
    let llm = Llm::new([Answer]);
    assert_eq!(failure(llm.sized(&pipeline, 601).await), (RequestTooLarge, 0));
    let request = pipeline.request().tokens(600).max_output_tokens(9000);
    request.call(|_| async { Ok::<_, Error>(()) }).await.unwrap();
    assert_eq!(llm.now(), 0);
}

#[cfg(feature = "http")]
#[tokio::test(start_paused = true)]
async fn reported_headers_pace_later_calls() {
    let (pipeline, llm) = (once().build().unwrap(), Llm::new([Answer]));
    let spent = [("limit", "6"), ("remaining", "0"), ("reset", "60s")].map(|(name, value)| {
        (format!("x-ratelimit-{name}-requests").parse().unwrap(), http::HeaderValue::from_static(value))
    });
    let headers = http::HeaderMap::from_iter(spent);
    let first = pipeline.request().call(|attempt| {
        attempt.report_headers(&headers);
        llm.complete()
    });
    first.await.unwrap();
    llm.through(&pipeline).await.unwrap();
    assert!((10..=60).contains(&llm.starts()[1]), "{:?}", llm.starts());
}
