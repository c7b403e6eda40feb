//! A long-lived stream that reconnects, and resumes where it was: `cargo run --example reconnect`.

use std::time::Duration;

use evenkeel::{Error, ErrorKind, Failure, RetryState};
use futures_util::{Stream, StreamExt, stream};
use tokio::time::{Instant, sleep};

enum Event {
    Update(u32),
    /// The server's own choice of delay, as in an SSE `retry:` field.
    Retry(Duration),
}

// The clock is paused so that the waits pass at once. Leave that out of a real program.
#[tokio::main(flavor = "current_thread", start_paused = true)]
async fn main() {
    let mut state = RetryState::streaming(Duration::from_secs(1));
    let mut updates = Vec::new();

    for connection in 0..5 {
        let error = match follow(connection, &mut state, &mut updates).await {
            Ok(()) => Error::new(ErrorKind::Network, "the server closed the stream"),
            Err(error) => error,
        };
        state.record_failure(Failure::from(&error), Instant::now().into_std());
        println!("{error}; reconnecting in {:.1?}", state.next_delay());
        sleep(state.next_delay()).await;
    }

    assert_eq!(updates, [1, 2, 3, 4]);
}

async fn follow(connection: u32, state: &mut RetryState, updates: &mut Vec<u32>) -> Result<(), Error> {
    let mut events = connect(connection, updates.last().copied().unwrap_or(0)).await?;
    while let Some(event) = events.next().await {
        match event {
            // Data is the sign of health: a server that accepts and then hangs up is still backed off from.
            Event::Update(id) => {
                state.record_success(Instant::now().into_std());
                println!("update {id}");
                updates.push(id);
            }
            Event::Retry(delay) => state.apply_server_delay(delay.max(Duration::from_millis(100))),
        }
    }
    Ok(())
}

/// Stands in for a server that refuses most connections, and closes the rest after two updates.
async fn connect(connection: u32, last_id: u32) -> Result<impl Stream<Item = Event>, Error> {
    if matches!(connection, 0 | 1 | 3) {
        return Err(Error::new(ErrorKind::Overloaded, "no capacity"));
    }
    let retry = Event::Retry(Duration::from_secs(5));
    Ok(stream::iter([retry, Event::Update(last_id + 1), Event::Update(last_id + 2)]))
}
