//! Reads request bodies, within limits on each one's size and pace and on all of them together.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use bytes::Bytes;
use evenkeel::ErrorKind;
use http_body::Body;
use http_body_util::BodyExt;
use tokio::time::{Instant, timeout_at};

use super::Refusal;
use crate::config::file::Server;

/// A body has this long, and a second more for each `LEAST_PACE` bytes that have arrived.
const GRACE: Duration = Duration::from_secs(30);
const LEAST_PACE: u64 = 16 << 10;

#[derive(Default)]
pub(super) struct Intake {
    /// The bytes of all the bodies that are kept for a retry, but for those that came in one read.
    buffered: Arc<AtomicU64>,
}

/// A body that counts toward `max_buffered` until the last attempt has let go of it.
struct Counted {
    bytes: Vec<u8>,
    buffered: Arc<AtomicU64>,
}

impl Intake {
    pub(super) async fn read(
        &self,
        mut body: impl Body<Data = Bytes> + Unpin,
        limits: &Server,
    ) -> Result<Bytes, Refusal> {
        let stated = body.size_hint().lower();
        check_size(stated, limits)?;
        let started = Instant::now();
        let mut kept = None::<Counted>;
        loop {
            let so_far = kept.as_ref().map_or(0, |kept| kept.bytes.len() as u64);
            let due = started + GRACE + Duration::from_secs(so_far / LEAST_PACE);
            let chunk = match timeout_at(due, body.frame()).await {
                Ok(Some(Ok(frame))) => frame.into_data().unwrap_or_default(),
                Ok(None) => return Ok(kept.map(Bytes::from_owner).unwrap_or_default()),
                Ok(Some(Err(_))) => {
                    return Err(Refusal::new(
                        400,
                        ErrorKind::InvalidRequest,
                        "the request's body is cut short or malformed",
                    ));
                }
                Err(_) => {
                    return Err(Refusal::new(
                        408,
                        ErrorKind::Timeout,
                        "the request's body arrives too slowly",
                    ));
                }
            };
            check_size(so_far + chunk.len() as u64, limits)?;
            if kept.is_none() && body.is_end_stream() {
                return Ok(chunk);
            }
            let fresh = || Counted {
                bytes: Vec::with_capacity(stated.min(1 << 20) as usize),
                buffered: self.buffered.clone(),
            };
            kept.get_or_insert_with(fresh).push(&chunk, limits)?;
        }
    }
}

impl Counted {
    fn push(&mut self, chunk: &[u8], limits: &Server) -> Result<(), Refusal> {
        self.bytes.extend_from_slice(chunk);
        if self.buffered.fetch_add(chunk.len() as u64, Relaxed) + chunk.len() as u64 <= limits.max_buffered.0
        {
            return Ok(());
        }
        Err(Refusal::new(503, ErrorKind::Overloaded, "the requests in progress fill `max_buffered`"))
    }
}

impl AsRef<[u8]> for Counted {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl Drop for Counted {
    fn drop(&mut self) {
        self.buffered.fetch_sub(self.bytes.len() as u64, Relaxed);
    }
}

fn check_size(bytes: u64, limits: &Server) -> Result<(), Refusal> {
    if bytes <= limits.max_body.0 {
        return Ok(());
    }
    let message = format!("the request's body is over `max_body` ({} bytes)", limits.max_body.0);
    Err(Refusal::new(413, ErrorKind::RequestTooLarge, message))
}

#[cfg(test)]
mod tests {
    use std::convert::Infallible;

    use futures_util::{StreamExt, stream};
    use http_body::Frame;
    use http_body_util::StreamBody;

    use super::*;

    /// `count` chunks of a kibibyte, each after `gap`.
    fn trickle(count: usize, gap: Duration) -> impl Body<Data = Bytes> + Unpin {
        let chunk = move |()| async move {
            tokio::time::sleep(gap).await;
            Ok::<_, Infallible>(Frame::data(Bytes::from(vec![b'x'; 1024])))
        };
        StreamBody::new(Box::pin(stream::repeat(()).take(count).then(chunk)))
    }

    fn limits() -> Server {
        toml::from_str("max_body = '1MiB'\nmax_buffered = '2MiB'").unwrap()
    }

    async fn status(intake: &Intake, body: impl Body<Data = Bytes> + Unpin) -> u16 {
        intake.read(body, &limits()).await.map_or_else(|refusal| refusal.status, |_| 200)
    }

    #[tokio::test(start_paused = true)]
    async fn an_endless_or_slow_body_is_refused_and_a_steady_one_is_not() {
        let intake = Intake::default();
        assert_eq!(status(&intake, trickle(usize::MAX, Duration::ZERO)).await, 413);
        assert_eq!(status(&intake, trickle(1000, Duration::from_secs(1))).await, 408);
        assert_eq!(status(&intake, trickle(1000, Duration::from_millis(50))).await, 200);
        assert_eq!(intake.buffered.load(Relaxed), 0);
    }

    #[tokio::test(start_paused = true)]
    async fn bodies_count_together_until_they_are_dropped() {
        let intake = Intake::default();
        let large = || trickle(900, Duration::ZERO);
        let first = intake.read(large(), &limits()).await.ok().unwrap();
        let _second = intake.read(large(), &limits()).await.ok().unwrap();
        assert_eq!(status(&intake, large()).await, 503);
        drop(first);
        assert_eq!(status(&intake, large()).await, 200);
    }
}
