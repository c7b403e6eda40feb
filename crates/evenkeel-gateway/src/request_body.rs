//! Reads request bodies, within limits on each one's size and pace and on all of them together.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use bytes::Bytes;
use evenkeel::ErrorKind;
use evenkeel_config::file::Server;
use evenkeel_router::{Hold, MemoryBudget, UNCOUNTED_REQUEST};
use http_body::Body;
use tokio::time::{Instant, timeout_at};

use crate::Refusal;
use crate::callers::Caller;

/// A body has this long, and a second more for each `LEAST_PACE` bytes that have arrived.
const GRACE: Duration = Duration::from_secs(30);
const LEAST_PACE: u64 = 16 << 10;

/// The whole body, which counts toward `max_buffered` until the last attempt has let go of it.
pub(super) async fn read(
    mut body: impl Body<Data = Bytes> + Unpin,
    limits: &Server,
    memory: &Arc<MemoryBudget>,
    caller: &Caller,
) -> Result<Bytes, Refusal> {
    let stated = body.size_hint().lower();
    check_size(stated, limits)?;
    let started = Instant::now();
    let (mut bytes, mut hold) = (Vec::new(), None::<Hold>);
    loop {
        let due = started + GRACE + Duration::from_secs(bytes.len() as u64 / LEAST_PACE);
        let Some(chunk) = next_chunk(&mut body, due, caller).await? else {
            return Ok(hold.map(|hold| hold.attach(bytes.into())).unwrap_or_default());
        };
        let so_far = bytes.len() + chunk.len();
        check_size(so_far as u64, limits)?;
        let is_whole = hold.is_none() && body.is_end_stream();
        if is_whole && chunk.len() <= UNCOUNTED_REQUEST {
            return Ok(chunk);
        }
        caller.note_moved(chunk.len() as u64);
        caller.note_buffering();
        let mut room = hold.take().unwrap_or_else(|| memory.hold());
        while !room.grow_to(so_far) {
            let is_another = |other: &Caller| other.is_buffering() && !std::ptr::eq(other, caller);
            if !Box::pin(caller.callers.evict(is_another)).await {
                return Err(Refusal::new(
                    503,
                    ErrorKind::Overloaded,
                    "the calls in progress use all the memory that `max_buffered` allows; \
                         try again shortly, or raise that limit",
                ));
            }
        }
        if is_whole {
            return Ok(room.attach(chunk));
        }
        // Growing would leave a copy behind at each step. Pages that nothing has written to cost no memory.
        let _ =
            bytes.try_reserve_exact(usize::try_from(stated).unwrap_or_default().saturating_sub(bytes.len()));
        bytes.extend_from_slice(&chunk);
        hold = Some(room);
    }
}

async fn next_chunk(
    body: &mut (impl Body<Data = Bytes> + Unpin),
    due: Instant,
    caller: &Caller,
) -> Result<Option<Bytes>, Refusal> {
    let too_slow = |message| Refusal::new(408, ErrorKind::Timeout, message);
    let next = poll_fn(|cx| {
        if caller.is_evicted() {
            return Poll::Ready(Err(too_slow("the request's body stalled for 10 s; send the request again")));
        }
        Pin::new(&mut *body).poll_frame(cx).map(Ok)
    });
    let frame =
        timeout_at(due, next).await.map_err(|_| too_slow("the request's body arrives too slowly"))??;
    let cut = |_| Refusal::invalid(400, "the request's body is cut short or malformed");
    Ok(frame.transpose().map_err(cut)?.map(|frame| frame.into_data().unwrap_or_default()))
}

fn check_size(bytes: u64, limits: &Server) -> Result<(), Refusal> {
    if bytes <= limits.max_body.0 {
        return Ok(());
    }
    let message = format!(
        "the request's body is over `max_body` ({} bytes); send less, or raise that limit under [server]",
        limits.max_body.0
    );
    Err(Refusal::new(413, ErrorKind::RequestTooLarge, message))
}

#[cfg(test)]
mod tests {
    use std::convert::Infallible;

    use futures_util::{StreamExt, stream};
    use http_body::Frame;
    use http_body_util::StreamBody;

    use super::*;
    use crate::callers::Callers;

    /// `count` chunks of a kibibyte, each after `gap`.
    fn trickle(count: usize, gap: Duration) -> impl Body<Data = Bytes> + Unpin {
        let chunk = move |()| async move {
            tokio::time::sleep(gap).await;
            Ok::<_, Infallible>(Frame::data(Bytes::from(vec![b'x'; 1024])))
        };
        StreamBody::new(Box::pin(stream::repeat(()).take(count).then(chunk)))
    }

    fn limits() -> Server {
        toml::from_str("max_body = '1MiB'").unwrap()
    }

    async fn take_in(
        memory: &Arc<MemoryBudget>,
        body: impl Body<Data = Bytes> + Unpin,
    ) -> Result<Bytes, Refusal> {
        Arc::<Callers>::default().track(async |caller| read(body, &limits(), memory, &caller).await).await
    }

    async fn status(memory: &Arc<MemoryBudget>, body: impl Body<Data = Bytes> + Unpin) -> u16 {
        take_in(memory, body).await.map_or_else(|refusal| refusal.status, |_| 200)
    }

    #[tokio::test(start_paused = true)]
    async fn an_endless_or_slow_body_is_refused_and_a_steady_one_is_not() {
        let memory = MemoryBudget::new(2 << 20);
        assert_eq!(status(&memory, trickle(usize::MAX, Duration::ZERO)).await, 413);
        assert_eq!(status(&memory, trickle(1000, Duration::from_secs(1))).await, 408);
        assert_eq!(status(&memory, trickle(1000, Duration::from_millis(50))).await, 200);
        assert_eq!(memory.used(), 0);
    }

    #[tokio::test(start_paused = true)]
    async fn bodies_count_together_until_they_are_dropped() {
        let memory = MemoryBudget::new(2 << 20);
        let large = || trickle(900, Duration::ZERO);
        let first = take_in(&memory, large()).await.ok().unwrap();
        let _second = take_in(&memory, large()).await.ok().unwrap();
        assert_eq!(status(&memory, large()).await, 503);
        drop(first);
        assert_eq!(status(&memory, large()).await, 200);
    }
}
