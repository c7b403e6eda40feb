//! How long each wait is.

use std::future::ready;
use std::time::Duration;

use evenkeel::{Backoff, Error, ErrorKind, retry};
use futures_util::FutureExt;
use tokio::time::Instant;

use crate::overloaded;

const SECOND: Duration = Duration::from_secs(1);

/// Runs a retry that never succeeds, and gives its waits in milliseconds.
macro_rules! waits {
    ($retry:expr) => {{
        let mut waits = Vec::new();
        $retry.on_retry(|event| waits.push(event.delay().as_millis())).await.unwrap_err();
        waits
    }};
}

fn wait_for(seconds: u32) -> impl Future<Output = Result<(), Error>> {
    ready(Err(Error::new(ErrorKind::RateLimited, "slow down").with_retry_after(seconds * SECOND)))
}

#[tokio::test(start_paused = true)]
async fn it_waits_between_attempts_and_not_after_the_last() {
    let start = Instant::now();
    assert_eq!(waits!(retry(overloaded).fixed_delay(SECOND)), [1000, 1000]);
    assert_eq!(start.elapsed(), 2 * SECOND);
}

#[tokio::test(start_paused = true)]
async fn the_default_doubles_from_half_a_second_up_to_a_minute() {
    for (wait, doublings) in waits!(retry(overloaded).max_attempts(20)).into_iter().zip(0..) {
        let target = (500 << doublings).min(60_000);
        assert!((target * 3 / 4..=(target * 5 / 4).min(60_000)).contains(&wait), "{wait} for {target}");
    }
}

#[tokio::test(start_paused = true)]
async fn jitter_is_only_added_and_fills_its_range() {
    fastrand::seed(1);
    let waits = waits!(retry(overloaded).max_jitter(SECOND * 2 / 5).max_attempts(200).fixed_delay(SECOND));
    assert!((1000..1040).contains(waits.iter().min().unwrap()));
    assert!((1360..=1400).contains(waits.iter().max().unwrap()));
}

#[tokio::test(start_paused = true)]
async fn a_delay_from_the_error_outranks_the_backoff_unless_it_is_none() {
    assert_eq!(waits!(retry(overloaded).delay_with(|error| error.attempts() * SECOND)), [1000, 2000]);
    let only_first = retry(overloaded).delay_with(|error| (error.attempts() == 1).then_some(9 * SECOND));
    assert_eq!(waits!(only_first.backoff(Backoff::linear(2 * SECOND).jitter(false))), [9000, 4000]);
}

#[tokio::test(start_paused = true)]
async fn retry_after_is_a_floor_under_every_kind_of_delay() {
    assert_eq!(waits!(retry(|| wait_for(5))), [5000, 5000]);
    assert_eq!(waits!(retry(|| wait_for(5)).delay_with(|_| SECOND)), [5000, 5000]);
    assert_eq!(waits!(retry(|| wait_for(5)).fixed_delay(7 * SECOND)), [7000, 7000]);
}

#[tokio::test(start_paused = true)]
async fn a_retry_after_above_the_max_delay_fails_at_once() {
    assert_eq!(waits!(retry(|| wait_for(60))), [60_000, 60_000]);
    assert_eq!(waits!(retry(|| wait_for(61))), [0; 0]);
    assert_eq!(waits!(retry(|| wait_for(5)).max_delay(4 * SECOND)), [0; 0]);
    assert_eq!(waits!(retry(|| wait_for(61)).max_delay(90 * SECOND)), [61_000, 61_000]);
}

#[tokio::test(start_paused = true)]
async fn only_the_callers_own_max_delay_shortens_a_delay_that_they_chose() {
    let long = 120 * SECOND;
    assert_eq!(waits!(retry(overloaded).fixed_delay(long)), [120_000; 2]);
    assert_eq!(waits!(retry(overloaded).delay_with(|_| long)), [120_000; 2]);
    assert_eq!(waits!(retry(overloaded).max_delay(SECOND).fixed_delay(long).max_jitter(long)), [1000; 2]);
    assert_eq!(waits!(retry(overloaded).delay_with(|_| long).max_delay(SECOND)), [1000; 2]);
}

#[tokio::test(start_paused = true)]
async fn the_longest_durations_wait_without_overflowing() {
    for delay in [SECOND, Duration::MAX] {
        assert!(retry(overloaded).fixed_delay(delay).max_jitter(Duration::MAX).now_or_never().is_none());
    }
}
