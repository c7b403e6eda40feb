//! Which calls are made, and what comes back.

use std::error::Error as _;
use std::future::{pending, ready};
use std::sync::Arc;
use std::time::Duration;

use evenkeel::{ConfigError, Error, ErrorKind, retry};
use futures_util::{FutureExt, TryFutureExt};
use tokio::time::timeout;

use crate::overloaded;

#[test]
fn a_success_needs_no_runtime_and_consults_no_closure() {
    let call = retry(|| ready(Ok(7)))
        .when(|_| unreachable!())
        .delay_with(|_| -> Duration { unreachable!() })
        .on_retry(|_| unreachable!());
    assert_eq!(call.now_or_never().unwrap().unwrap(), 7);
}

#[tokio::test(start_paused = true)]
async fn the_last_of_three_errors_comes_back_as_it_was() {
    let mut calls = 0;
    let error = retry(|| {
        calls += 1;
        let error = Error::new(ErrorKind::RateLimited, format!("call {calls}")).with_status(429);
        ready(Err::<(), _>(error.with_retry_after(Duration::from_secs(2)).with_source("cause").unsent()))
    })
    .await
    .unwrap_err();
    assert_eq!(error.to_string(), "rate_limited: call 3");
    assert_eq!((error.attempts(), error.status(), error.is_unsent()), (3, Some(429), true));
    assert_eq!(error.retry_after(), Some(Duration::from_secs(2)));
    assert_eq!(error.source().unwrap().to_string(), "cause");
}

#[tokio::test(start_paused = true)]
async fn an_error_that_will_not_pass_is_repeated_only_if_the_predicate_says_so() {
    let refused = || ready(Err::<(), _>(Error::new(ErrorKind::Auth, "bad key")));
    assert_eq!(retry(refused).await.unwrap_err().attempts(), 1);
    assert_eq!(retry(refused).when(|e| e.kind() == ErrorKind::Auth).await.unwrap_err().attempts(), 3);
    assert_eq!(retry(overloaded).when(|e| e.kind() == ErrorKind::Auth).await.unwrap_err().attempts(), 1);
}

#[tokio::test(start_paused = true)]
async fn the_predicate_sees_every_failure_and_on_retry_all_but_the_last() {
    let (mut asked, mut told) = (0, Vec::new());
    let call = retry(overloaded).max_attempts(4).on_retry(|event| told.push(event.attempt())).when(|_| {
        asked += 1;
        true
    });
    call.await.unwrap_err();
    assert_eq!((asked, told), (4, vec![1, 2, 3]));
}

#[tokio::test]
async fn zero_attempts_is_an_error_and_calls_nothing() {
    let error = retry(|| -> std::future::Ready<Result<(), Error>> { unreachable!() }).max_attempts(0).await;
    let error = error.unwrap_err();
    assert_eq!(error.source().unwrap().downcast_ref::<ConfigError>().unwrap().setting(), "max_attempts");
    assert_eq!((error.attempts(), error.is_retryable()), (0, false));
}

#[tokio::test(start_paused = true)]
async fn chained_steps_run_after_a_success_and_not_after_a_failure() {
    let doubled = retry(|| ready(Ok(2))).and_then(|n| ready(Ok(n * 2))).map_ok(|n: i32| n.to_string());
    assert_eq!(doubled.await.unwrap(), "4");
    let skipped = retry(overloaded).map_ok(|()| -> u8 { unreachable!() });
    assert_eq!(skipped.await.unwrap_err().kind(), ErrorKind::Overloaded);
}

#[tokio::test(start_paused = true)]
async fn an_attempt_is_dropped_before_the_wait_and_on_cancellation() {
    let permit = Arc::new(());
    let failing = || {
        let held = Arc::clone(&permit);
        std::future::poll_fn(move |cx| {
            let _held = &held;
            overloaded().poll_unpin(cx)
        })
    };
    retry(failing).on_retry(|_| assert_eq!(Arc::strong_count(&permit), 1)).await.unwrap_err();

    let hanging = retry(|| async {
        let _held = Arc::clone(&permit);
        pending::<Result<(), Error>>().await
    });
    timeout(Duration::from_secs(1), hanging).await.unwrap_err();
    assert_eq!(Arc::strong_count(&permit), 1);
}

#[tokio::test]
async fn endless_attempts_with_no_delay_still_let_a_timeout_fire() {
    let endless = retry(overloaded).max_attempts(u32::MAX).fixed_delay(Duration::ZERO);
    timeout(Duration::from_millis(5), endless).await.unwrap_err();
}
