use std::time::Duration;

use evenkeel::{Backoff, Error, Fallback, Period, Pipeline, Preset, Price, SpendLimit, Usage};
use futures_util::{StreamExt, stream};

use crate::support::*;

#[test]
fn a_value_out_of_range_or_in_conflict_is_refused_by_name() {
    let base = || Pipeline::builder("no such model");
    let limit = SpendLimit::new(1.0, Period::Day).unwrap();
    let cases: [(_, &[&str]); 18] = [
        (base().max_attempts(0), &["max_attempts"]),
        (base().max_attempts(u32::MAX), &["max_attempts"]),
        (base().retry_budget(f64::NAN), &["retry_budget"]),
        (base().failure_ratio(0.0), &["failure_ratio"]),
        (base().failure_ratio(50.0), &["failure_ratio"]),
        (base().min_throughput(0), &["min_throughput"]),
        (base().concurrency(0, 1), &["concurrency"]),
        (base().concurrency(1, u32::MAX), &["queue"]),
        (base().requests_per_minute(0), &["requests_per_minute"]),
        (base().tokens_per_minute(0), &["tokens_per_minute"]),
        (base().total_timeout(Duration::ZERO), &["total_timeout"]),
        (base().idle_timeout(Duration::ZERO), &["idle_timeout"]),
        (base().breaker_window(Duration::from_nanos(9)), &["breaker_window"]),
        (base().price(Price::new(-1.0, 1.0)), &["price"]),
        (base().spend_limit(&limit), &["price", "spend_limit"]),
        (base().total_timeout(secs(5)).attempt_timeout(secs(6)), &["attempt_timeout", "total_timeout"]),
        (
            base().total_timeout(secs(5)).first_token_timeout(secs(6)),
            &["first_token_timeout", "total_timeout"],
        ),
        (base().backoff(Backoff::linear(secs(6))).max_delay(secs(5)), &["backoff", "max_delay"]),
    ];
    for (builder, names) in cases {
        let error = builder.build().unwrap_err();
        assert_eq!(error.setting(), names[0]);
        assert!(names.iter().all(|name| error.to_string().contains(&format!("`{name}`"))), "{error}");
    }
}

#[tokio::test(start_paused = true)]
async fn presets_give_the_defaults_and_shrink_to_fit() {
    let interactive = || Pipeline::builder("main").preset(Preset::Interactive);
    let cases = [
        (Pipeline::builder("main"), 1, 3600),
        (interactive().backoff(Backoff::constant(secs(1)).jitter(false)), 3, 45),
        (interactive().total_timeout(secs(3)).max_delay(secs(1)), 1, 3),
    ];
    for (builder, calls, time) in cases {
        let llm = Llm::new([Hang]);
        assert_eq!(
            (failure(llm.through(&builder.build().unwrap()).await), llm.now()),
            ((Timeout, calls), time)
        );
    }
}

fn boundless() -> evenkeel::PipelineBuilder {
    let never = Duration::MAX;
    let timeouts = policy("main").total_timeout(never).attempt_timeout(never).idle_timeout(never);
    timeouts.max_delay(never).breaker_window(never).break_duration(never).burst(never)
}

#[tokio::test(start_paused = true)]
async fn the_longest_durations_overflow_nothing() {
    let never = Duration::MAX;
    let pipeline = boundless().requests_per_minute(1).concurrency(1, 1).build().unwrap();
    let chain = Fallback::new(&pipeline).or(&pipeline).spill_after(never).hedge_after(never);
    let llm = Llm::new([Fail(ServerError), AnswerIn(1)]);
    let call = || chain.request().timeout(never).call(|_| llm.complete());
    tokio::try_join!(call(), call()).unwrap();
    let slow = || async { Ok(stream::iter([1, 2]).then(|item| after(1, async move { Ok(item) }))) };
    assert_eq!(pipeline.stream(slow).await.unwrap().count().await, 2);

    let paused = boundless().build().unwrap();
    assert_eq!(failure(play(&paused, Wait(RateLimited, u64::MAX)).await), (RateLimited, 1));
    play(&paused, Answer).await.unwrap();

    for (step, kind) in [(Wait(QuotaExhausted, u64::MAX), QuotaExhausted), (Fail(ServerError), CircuitOpen)] {
        let pipeline = boundless().min_throughput(1).backoff(Backoff::exponential(never)).build().unwrap();
        assert_eq!(failure(play(&pipeline, step).await).1, 1);
        assert_eq!(failure(play(&pipeline, Answer).await), (kind, 0));
    }
}

#[tokio::test(start_paused = true)]
async fn the_largest_counts_overflow_nothing() {
    let limit = SpendLimit::new(1e9, Period::Month).unwrap();
    let pipeline = policy("main").price(Price::new(1e6, 1e6)).spend_limit(&limit).build().unwrap();
    let request = pipeline.request().tokens(u64::MAX).max_output_tokens(u64::MAX);
    assert_eq!(failure(request.call(|_| async { Ok(()) }).await), (BudgetExceeded, 0));
    let call = pipeline.request().call(|attempt| async move {
        attempt.report_usage(
            Usage::new(u64::MAX, u64::MAX).with_cache_read(u64::MAX).with_cache_write(u64::MAX),
        );
        Ok::<_, Error>(())
    });
    call.await.unwrap();
    assert_eq!(failure(play(&pipeline, Answer).await), (BudgetExceeded, 0));
}

#[tokio::test(start_paused = true)]
async fn a_huge_output_cap_leaves_the_rate_exact() {
    let (pipeline, llm) = (once().tokens_per_minute(600).build().unwrap(), Llm::new([Answer]));
    let call = pipeline.request().max_output_tokens(u64::MAX).call(|attempt| {
        attempt.report_usage(Usage::new(0, 100));
        llm.complete()
    });
    call.await.unwrap();
    llm.sized(&pipeline, 600).await.unwrap();
    assert_eq!(llm.starts(), [0, 10]);
}
