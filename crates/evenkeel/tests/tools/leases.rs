//! The life of one run, on the paused clock.

use std::time::Duration;

use evenkeel::tools::Ledger;
use tokio::time::{Instant, sleep};

use crate::{assert_unknown, invoice, send};

#[tokio::test(start_paused = true)]
async fn a_tool_may_outlast_its_lease_many_times() {
    let (ledger, call) = (Ledger::memory(), invoice("1"));
    let slow = ledger.run(&call, |_| async {
        sleep(Duration::from_mins(10)).await;
        Ok("slow".to_owned())
    });
    let (first, second) = tokio::join!(biased; slow, send(&ledger, &call, "again"));
    assert_eq!([first.unwrap(), second.unwrap()], ["slow"; 2]);
}

#[tokio::test(start_paused = true)]
async fn nobody_waits_out_the_lease_of_a_tool_that_panicked() {
    let (ledger, start) = (Ledger::memory(), Instant::now());
    let shared = ledger.clone();
    let task = async move { shared.run::<(), _, _>(&invoice("1"), |_| async { panic!("a bug") }).await };
    tokio::spawn(task).await.unwrap_err();
    assert_unknown(send(&ledger, &invoice("1"), "again").await);
    assert!(start.elapsed() < Duration::from_secs(1));
}

#[tokio::test(start_paused = true)]
async fn a_result_too_large_to_record_is_still_returned_and_not_run_again() {
    let (ledger, huge) = (Ledger::memory(), "x".repeat(16 << 20));
    assert_eq!(send(&ledger, &invoice("1"), &huge).await.unwrap().len(), huge.len());
    assert_unknown(send(&ledger, &invoice("1"), "again").await);
}

#[test]
fn a_lease_out_of_range_is_refused() {
    for lease in [Duration::ZERO, Duration::MAX] {
        assert_eq!(Ledger::memory().with_lease(lease).unwrap_err().setting(), "with_lease");
    }
}
