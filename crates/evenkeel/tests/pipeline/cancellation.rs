//! A call that is dropped, at any stage, keeps nothing.

use std::panic::AssertUnwindSafe;

use evenkeel::BreakerState;
use futures_util::FutureExt;
use tokio::join;

use crate::breaker::opened;
use crate::spend::{buy, metered};
use crate::support::*;

#[tokio::test(start_paused = true)]
async fn in_the_queue_it_frees_its_place_and_its_reserved_rate() {
    let pipeline = once().concurrency(1, 1).requests_per_minute(2).total_timeout(secs(20)).build().unwrap();
    let (llm, next) = (Llm::new([AnswerIn(10)]), Llm::new([Answer]));
    let (first, (), third) = join!(
        llm.through(&pipeline),
        hang_up_after(1, llm.through(&pipeline)),
        after(2, next.through(&pipeline))
    );
    first.and(third).unwrap();
    assert_eq!((llm.calls(), next.starts()), (1, vec![10]));
}

#[tokio::test(start_paused = true)]
async fn waiting_for_a_rate_it_lets_those_behind_move_up() {
    let pipeline = once().requests_per_minute(6).burst(secs(10)).queue(2).build().unwrap();
    let llm = Llm::new([Answer]);
    llm.through(&pipeline).await.unwrap();
    let ((), second, third) = join!(
        hang_up_after(1, llm.through(&pipeline)),
        llm.through(&pipeline),
        after(2, llm.through(&pipeline))
    );
    second.and(third).unwrap();
    assert_eq!(llm.starts(), [0, 10, 20]);
}

#[tokio::test(start_paused = true)]
async fn in_an_attempt_a_backoff_or_a_pause_it_frees_its_permit_and_calls_no_more() {
    for step in [Hang, FailIn(1, Overloaded), Wait(RateLimited, 5)] {
        let pipeline = policy("main").backoff(evenkeel::Backoff::constant(secs(9))).concurrency(1, 0);
        let (pipeline, llm) = (pipeline.build().unwrap(), Llm::new([step]));
        hang_up_after(2, llm.through(&pipeline)).await;
        play(&pipeline, AnswerIn(60)).await.unwrap();
        assert_eq!(llm.calls(), 1);
    }
}

#[tokio::test(start_paused = true)]
async fn as_a_probe_it_frees_the_slot() {
    let (tripped, parked) = (opened().await, once().build().unwrap());
    play(&parked, Wait(QuotaExhausted, 10)).await.unwrap_err();
    for pipeline in [tripped, parked] {
        after(10, hang_up_after(1, play(&pipeline, Hang))).await;
        play(&pipeline, Answer).await.unwrap();
        assert_eq!(pipeline.breaker_state(), BreakerState::Closed);
    }
}

#[tokio::test(start_paused = true)]
async fn it_pays_for_what_the_model_could_have_written_by_then_and_frees_the_rest() {
    let ((limit, pipeline), llm) = (metered(9003.0), Llm::new([Hang, Answer]));
    hang_up_after(1, pipeline.request().tokens(3).max_output_tokens(9000).call(|_| llm.complete())).await;
    // One second, and five more until the provider notices.
    assert_eq!(limit.spent(), 3003.0);
    buy(&pipeline, &llm).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn it_pays_for_what_it_had_reported() {
    let ((limit, pipeline), llm) = (metered(100.0), Llm::new([Hang]));
    let call = pipeline.request().call(|attempt| {
        attempt.report_usage(evenkeel::Usage::new(5, 6));
        llm.complete()
    });
    hang_up_after(1, call).await;
    assert_eq!(limit.spent(), 11.0);
}

#[tokio::test(start_paused = true)]
async fn a_panic_in_the_operation_frees_its_permit() {
    let pipeline = once().concurrency(1, 0).build().unwrap();
    let call = pipeline.call(|| async { std::panic::resume_unwind(Box::new(())) });
    AssertUnwindSafe(call).catch_unwind().await.map(|_: Result<(), _>| ()).unwrap_err();
    play(&pipeline, Answer).await.unwrap();
}
