use evenkeel::{Error, Period, Pipeline, Price, SpendLimit, Usage};
use futures_util::future::join_all;

use crate::support::*;

/// Each token costs a dollar. The period is long, as spend follows the real calendar.
pub fn metered(dollars: f64) -> (SpendLimit, Pipeline) {
    let limit = SpendLimit::new(dollars, Period::Month).unwrap();
    let pipeline = policy("main").attempt_timeout(secs(30)).price(Price::new(1e6, 1e6)).spend_limit(&limit);
    let pipeline = pipeline.build().unwrap();
    (limit, pipeline)
}

/// Reserves $10, and uses $4 if it is answered.
pub async fn buy(pipeline: &Pipeline, llm: &Llm) -> Result<(), Error> {
    let request = pipeline.request().tokens(3).max_output_tokens(7);
    request
        .call(|attempt| async move { llm.complete().await.map(|()| attempt.report_usage(Usage::new(3, 1))) })
        .await
}

#[tokio::test(start_paused = true)]
async fn a_crowd_waits_for_calls_in_flight_and_cannot_overspend() {
    let ((limit, pipeline), llm) = (metered(55.0), Llm::new([AnswerIn(1)]));
    let results = join_all((0..50).map(|_| buy(&pipeline, &llm))).await;
    let refused = results.iter().filter(|result| result.as_ref().is_err_and(|e| e.kind() == BudgetExceeded));
    assert_eq!((llm.calls(), refused.count(), limit.spent()), (12, 38, 48.0));
}

#[tokio::test(start_paused = true)]
async fn an_attempt_with_no_cap_is_told_the_one_that_the_money_allows() {
    for (dollars, cap) in [(100.0, Some(97)), (1e6, None)] {
        let (_, pipeline) = metered(dollars);
        let told =
            pipeline.request().tokens(3).call(|attempt| async move { Ok(attempt.max_output_tokens()) });
        assert_eq!(told.await.unwrap(), cap);
    }
}

#[tokio::test(start_paused = true)]
async fn waste_counts_and_refusals_are_free() {
    let cases = [
        (Fail(ServerError), 3.0),
        (Hang, 10.0),
        (Fail(Overloaded), 0.0),
        (Fail(RateLimited), 0.0),
        (Unreachable, 0.0),
    ];
    for (step, waste) in cases {
        let (limit, pipeline) = metered(100.0);
        buy(&pipeline, &Llm::new([step, Answer])).await.unwrap();
        assert_eq!(limit.spent(), 4.0 + waste, "{step:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn retries_stop_at_the_limit() {
    let (_, pipeline) = metered(14.0);
    assert_eq!(failure(buy(&pipeline, &Llm::new([Fail(ServerError)])).await), (BudgetExceeded, 2));
}

#[tokio::test(start_paused = true)]
async fn usage_that_is_not_reported_is_estimated() {
    let (limit, pipeline) = metered(1000.0);
    play(&pipeline, Answer).await.unwrap();
    assert_eq!(limit.spent(), 256.0);
}

#[tokio::test(start_paused = true)]
async fn a_report_outlives_its_attempts_timeout_and_is_not_charged_to_the_next() {
    let ((limit, pipeline), llm) = (metered(1000.0), Llm::new([Hang, Answer]));
    let call = pipeline.request().tokens(1).max_output_tokens(1).call(|attempt| {
        if attempt.number() == 1 {
            attempt.report_usage(Usage::new(39, 1));
        }
        llm.complete()
    });
    call.await.unwrap();
    assert_eq!(limit.spent(), 42.0);
}
