//! A reply's body, played out over time.

use std::time::Duration;

use bytes::Bytes;
use evenkeel::router::Body;
use evenkeel::{Error, ErrorKind};
use futures_util::{StreamExt, stream};
use http_body::Frame;
use http_body_util::StreamBody;

/// What follows the last piece of a body.
pub enum Ending {
    Clean,
    Reset,
    Silence,
}

/// Sends each piece after its pause.
pub fn play(pieces: impl Iterator<Item = (Duration, Bytes)> + Send + 'static, ending: Ending) -> Body {
    let frames =
        stream::iter(pieces.filter(|(_, bytes)| !bytes.is_empty())).then(|(wait, bytes)| async move {
            pause(wait).await;
            Ok(Frame::data(bytes))
        });
    match ending {
        Ending::Clean => Body::new(StreamBody::new(frames)),
        Ending::Reset => Body::new(StreamBody::new(frames.chain(stream::iter([Err(reset())])))),
        Ending::Silence => Body::new(StreamBody::new(frames.chain(stream::pending()))),
    }
}

/// Sends `opening`, then keep-alives for ever.
pub fn stall(opening: String, ping: &'static str, every: Duration) -> Body {
    let pings = std::iter::repeat((every, Bytes::from(ping)));
    play([(Duration::ZERO, opening.into())].into_iter().chain(pings), Ending::Clean)
}

pub fn reset() -> Error {
    Error::new(ErrorKind::Network, "the simulated provider reset the connection")
}

/// tokio rounds a sleep up to its next tick, even a sleep of nothing.
pub async fn pause(wait: Duration) {
    if !wait.is_zero() {
        tokio::time::sleep(wait).await;
    }
}
