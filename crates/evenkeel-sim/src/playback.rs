//! A reply's body, played out over time.

use std::time::Duration;

use bytes::Bytes;
use evenkeel::router::Body;
use futures_util::{StreamExt, stream};
use http_body::Frame;
use http_body_util::StreamBody;

const PING_EVERY: Duration = Duration::from_secs(1);

/// Sends each piece after its pause.
pub fn play(pieces: impl Iterator<Item = (Duration, Bytes)> + Send + 'static) -> Body {
    let frames =
        stream::iter(pieces.filter(|(_, bytes)| !bytes.is_empty())).then(|(wait, bytes)| async move {
            pause(wait).await;
            Ok(Frame::data(bytes))
        });
    Body::new(StreamBody::new(frames))
}

/// Sends `opening`, then keep-alives for ever.
pub fn stall(opening: String, ping: &'static str) -> Body {
    let pings = std::iter::repeat((PING_EVERY, Bytes::from(ping)));
    play([(Duration::ZERO, opening.into())].into_iter().chain(pings))
}

/// tokio rounds a sleep up to its next tick, even a sleep of nothing.
pub async fn pause(wait: Duration) {
    if !wait.is_zero() {
        tokio::time::sleep(wait).await;
    }
}
