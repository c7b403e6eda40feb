//! Keeps the memory that providers' replies use within `max_buffered`.
//!
//! The router keeps a plain reply until it is whole, and a stream until its commit. What it has read from the provider
//! and not yet passed on is counted here, and a reply that finds no room is read no further until there is some.

use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use evenkeel::internal::{Culprit, blame};
use evenkeel::router::Body;
use evenkeel::{Error, ErrorKind};
use futures_util::future::BoxFuture;
use http_body::{Body as _, Frame, SizeHint};
use parking_lot::Mutex;
use tokio::time::timeout;

use super::callers::STALL;
use super::{Caller, Hold};

/// No more than a connection's own buffers, so an ordinary reply and a flowing stream never wait.
const UNCOUNTED: u64 = 256 << 10;
/// A frame this small says nothing of what the router still keeps.
const LARGEST_KEEP_ALIVE: usize = 64;
/// Long enough for a caller that has just stalled to give way.
const LONGEST_WAIT: Duration = STALL.saturating_add(Duration::from_secs(2));
const LOOK_FOR_STALLS_EVERY: Duration = Duration::from_millis(500);

/// What has been read for one caller and not yet passed on.
#[derive(Default)]
pub(super) struct Unsent {
    bytes: AtomicU64,
    hold: Mutex<Option<Hold>>,
}

impl Unsent {
    pub(super) fn take(&self) -> Option<Hold> {
        let bytes = self.bytes.load(Relaxed);
        self.bytes.store(0, Relaxed);
        if bytes > UNCOUNTED { self.hold.lock().take() } else { None }
    }
}

/// Counts a provider's reply for the current caller, in place of any earlier attempt's.
pub fn meter(body: Body) -> Body {
    if body.size_hint().upper().is_some_and(|most| most <= UNCOUNTED) {
        return body;
    }
    let Some(caller) = Caller::current() else { return body };
    caller.unsent.take();
    Body::new(Metered { body, caller, waiting: None })
}

/// For each frame on its way to the caller, which keeps the reply's room until it has been written.
pub fn pass_on(caller: &Caller, frame: Bytes) -> Bytes {
    if frame.len() <= LARGEST_KEEP_ALIVE {
        return frame;
    }
    match caller.unsent.take() {
        Some(hold) => hold.attach(frame),
        None => frame,
    }
}

/// For the end of a response, whether or not the reply was passed on.
pub fn finish(caller: &Caller) {
    caller.unsent.take();
}

struct Metered {
    body: Body,
    caller: Arc<Caller>,
    /// Gives the frame that was read last, once it has room.
    waiting: Option<BoxFuture<'static, Result<Frame<Bytes>, Error>>>,
}

impl http_body::Body for Metered {
    type Data = Bytes;
    type Error = Error;

    fn poll_frame(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, Error>>> {
        let Self { body, caller, waiting } = self.get_mut();
        loop {
            if let Some(wait) = waiting {
                let outcome = ready!(wait.as_mut().poll(cx));
                *waiting = None;
                return Poll::Ready(Some(outcome));
            }
            let frame = match ready!(Pin::new(&mut *body).poll_frame(cx)) {
                Some(Ok(frame)) => frame,
                end => return Poll::Ready(end),
            };
            caller.unsent.bytes.fetch_add(frame.data_ref().map_or(0, Bytes::len) as u64, Relaxed);
            if has_room(caller) {
                return Poll::Ready(Some(Ok(frame)));
            }
            let caller = caller.clone();
            *waiting = Some(Box::pin(async move { wait_for_room(&caller).await.map(|()| frame) }));
        }
    }

    fn is_end_stream(&self) -> bool {
        self.waiting.is_none() && self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        if self.waiting.is_none() { self.body.size_hint() } else { SizeHint::default() }
    }
}

fn has_room(caller: &Caller) -> bool {
    let bytes = caller.unsent.bytes.load(Relaxed);
    if bytes <= UNCOUNTED {
        return true;
    }
    caller.note_buffering();
    let mut hold = caller.unsent.hold.lock();
    let hold = hold.get_or_insert_with(|| caller.callers.buffers.hold());
    hold.grow_to(bytes) || (hold.overdraw() && hold.grow_to(bytes))
}

async fn wait_for_room(caller: &Caller) -> Result<(), Error> {
    let waiting = async {
        loop {
            let released = pin!(caller.callers.buffers.released.notified());
            if has_room(caller) {
                return;
            }
            if !caller.callers.evict(Caller::is_buffering).await {
                let _ = timeout(LOOK_FOR_STALLS_EVERY, released).await;
            }
        }
    };
    timeout(LONGEST_WAIT, waiting).await.map_err(|_| {
        caller.unsent.take();
        let message = "the gateway has no memory left for the reply, \
                 because the calls in progress fill `max_buffered`; try again shortly, or raise that limit";
        blame(Error::new(ErrorKind::Overloaded, message), Culprit::Host)
    })
}
