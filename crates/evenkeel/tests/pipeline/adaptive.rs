//! The adaptive policy for closures.

use std::time::Duration;

use evenkeel::{BreakerState, Error, ErrorKind, Fallback, Pipeline};
use futures_util::future::join_all;
use tokio::time::{Instant, sleep};

fn adaptive(name: &str) -> Pipeline {
    Pipeline::builder(name).adaptive(true).build().unwrap()
}

#[tokio::test(start_paused = true)]
async fn a_blip_costs_few_calls_and_no_answer() {
    let (pipeline, start, calls) = (adaptive("a"), Instant::now(), std::cell::Cell::new(0));
    let complete = async || {
        calls.set(calls.get() + 1);
        if start.elapsed().as_secs() < 8 { Err(Error::new(ErrorKind::ServerError, "down")) } else { Ok(()) }
    };
    let results = join_all((0..100).map(async |number| {
        sleep(Duration::from_millis(100 * number)).await;
        pipeline.call(complete).await
    }));
    assert!(results.await.iter().all(Result::is_ok));
    assert!(calls.get() < 125 && pipeline.breaker_state() == BreakerState::Closed, "{} calls", calls.get());
}

#[tokio::test(start_paused = true)]
async fn a_fallback_races_an_overdue_call_and_comes_back_to_longer_answers() {
    let (models, start) = (Fallback::new(&adaptive("large")).or(&adaptive("small")), Instant::now());
    let answers = join_all((0..400).map(async |second| {
        sleep(Duration::from_secs(second)).await;
        let answer = models.call(|attempt| async move {
            let is_long = attempt.pipeline() == "large" && start.elapsed().as_secs() >= 10;
            sleep(Duration::from_secs(if is_long { 12 } else { 1 })).await;
            Ok(attempt.pipeline().to_owned())
        });
        answer.await.unwrap()
    }))
    .await;
    assert_eq!([&answers[5], &answers[20], &answers[399]], ["large", "small", "large"]);
}
