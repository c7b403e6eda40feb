//! A poller that slows right down for a revoked key, and recovers by itself: `cargo run --example poller`.

use std::time::Duration;

use evenkeel::{Error, ErrorKind, Failure, RetryState};
use tokio::time::{Instant, sleep};

const INTERVAL: Duration = Duration::from_secs(30);

// The clock is paused so that the minutes pass at once. Leave that out of a real program.
#[tokio::main(flavor = "current_thread", start_paused = true)]
async fn main() {
    let mut state = RetryState::polling(INTERVAL);
    let mut waits = Vec::new();

    for poll in 0..6 {
        let outcome = fetch_models(poll).await;
        let now = Instant::now().into_std();
        match &outcome {
            Ok(_) => state.record_success(now),
            Err(error) => state.record_failure(Failure::from(error), now),
        }
        let wait = state.next_delay();
        println!("{:?}; next poll in {wait:.0?}", outcome.map_err(|error| error.kind()));
        waits.push(wait);
        sleep(wait).await;
    }

    assert!(waits[2] >= 5 * INTERVAL && waits[5] == INTERVAL);
}

/// Stands in for an endpoint that has a blip, and then refuses the key for a while.
async fn fetch_models(poll: u32) -> Result<Vec<&'static str>, Error> {
    match poll {
        1 => Err(Error::new(ErrorKind::ServerError, "bad gateway")),
        2 | 3 => Err(Error::new(ErrorKind::Auth, "the key is revoked")),
        _ => Ok(vec!["large", "small"]),
    }
}
