//! The open connections to one origin.

use std::collections::VecDeque;
use std::sync::{Arc, Weak};
use std::time::Duration;

use evenkeel::router::{Body, Payload};
use http::{Request, Response};
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::Instant;

use crate::failure::ConnectionError;
use crate::origin::Origin;
use crate::{descriptors, http1, http2};

const MAX_IDLE_CONNECTIONS: usize = 256;
/// A NAT can forget a connection in silence at any time. The official SDKs keep theirs for five seconds.
pub const MAX_IDLE_AGE: Duration = Duration::from_secs(4);
const SWEEP_EVERY: Duration = Duration::from_secs(5);

/// The right to make one call.
pub enum Connection {
    Http1(Box<http1::Http1Connection>),
    Http2(http2::Stream),
}

impl Connection {
    pub async fn send(
        self,
        origin: &Arc<Origin>,
        request: &Request<Payload>,
    ) -> Result<Response<Body>, ConnectionError> {
        match self {
            Self::Http1(connection) => connection.send(origin, request).await,
            Self::Http2(stream) => Box::pin(stream.send(origin, request.clone())).await,
        }
    }
}

/// Tells the calls that wait for a connection whether it was opened. It is dropped unused if its call is cancelled.
type Opening = watch::Sender<bool>;

/// What a call does to get an HTTP/2 stream.
pub enum Turn {
    Send(http2::Stream),
    Open(Arc<Opening>),
    Wait(watch::Receiver<bool>),
}

/// Connections that idled together die together, as when a NAT forgets them. So unless this is cleared by a reply,
/// it closes those that have been silent since the request was sent, and the retry does not meet another.
pub struct Suspicion<'a> {
    pool: Option<&'a Pool>,
    sent_at: Instant,
}

impl Suspicion<'_> {
    pub fn clear(mut self) {
        self.pool = None;
    }
}

impl Drop for Suspicion<'_> {
    fn drop(&mut self) {
        let Some(mut open) = self.pool.map(|pool| pool.0.lock()) else { return };
        open.idle.retain(|(_, since)| *since > self.sent_at);
        // Streams that are open on one go on to their end.
        open.shared.retain(|connection| connection.last_reply() > self.sent_at);
    }
}

pub struct Pool(Arc<Mutex<Open>>);

#[derive(Default)]
struct Open {
    /// Oldest first. Calls take the newest, so that a surplus ages out.
    idle: VecDeque<(Box<http1::Http1Connection>, Instant)>,
    shared: Vec<http2::Shared>,
    openings: Vec<Weak<Opening>>,
    /// The server's limit on the last HTTP/2 connection that was opened.
    max_streams: Option<usize>,
}

impl Open {
    fn close_idle(&mut self) {
        self.idle.clear();
        self.shared.retain(http2::Shared::is_busy);
    }
}

impl Default for Pool {
    fn default() -> Self {
        let open = Arc::default();
        tokio::spawn(sweep(Arc::downgrade(&open)));
        Self(open)
    }
}

impl Pool {
    /// A connection, and how long it has been idle. One that has closed since gives its request back unsent.
    pub fn take(&self, now: Instant, longest_idle: Duration) -> Option<(Connection, Duration)> {
        let mut open = self.0.lock();
        let is_fresh = |idle| idle < longest_idle;
        if open.idle.back().is_some_and(|(_, since)| is_fresh(now - *since)) {
            return open
                .idle
                .pop_back()
                .map(|(connection, since)| (Connection::Http1(connection), now - since));
        }
        // The connection that this call opens takes the place of one that is passed over.
        open.shared.retain(|connection| is_fresh(connection.idle()));
        let (stream, idle) = open.shared.iter().find_map(http2::Shared::open_stream)?;
        Some((Connection::Http2(stream), idle))
    }

    pub fn suspect(&self, sent_at: Instant) -> Suspicion<'_> {
        Suspicion { pool: Some(self), sent_at }
    }

    /// Takes no more calls on the HTTP/2 connections that were opened before `time`. Their streams go on to their end.
    pub fn retire_shared(&self, time: Instant) {
        self.0.lock().shared.retain(|connection| connection.opened >= time);
    }

    pub fn turn(&self) -> Turn {
        let mut open = self.0.lock();
        if let Some((stream, _)) = open.shared.iter().find_map(http2::Shared::open_stream) {
            return Turn::Send(stream);
        }
        open.openings.retain(|opening| opening.strong_count() > 0);
        let has_room =
            |opening: &Arc<Opening>| open.max_streams.is_none_or(|most| opening.receiver_count() + 1 < most);
        if let Some(opening) = open.openings.iter().filter_map(Weak::upgrade).find(has_room) {
            return Turn::Wait(opening.subscribe());
        }
        let opening = Arc::new(Opening::new(false));
        open.openings.push(Arc::downgrade(&opening));
        Turn::Open(opening)
    }

    pub fn close_idle(&self) {
        self.0.lock().close_idle();
    }

    pub fn put_back(&self, connection: Box<http1::Http1Connection>) {
        let idle = &mut self.0.lock().idle;
        if idle.len() == MAX_IDLE_CONNECTIONS {
            idle.pop_front();
        }
        idle.push_back((connection, Instant::now()));
    }

    pub fn share(&self, connection: http2::Shared) {
        let mut open = self.0.lock();
        open.max_streams = Some(connection.max_streams());
        open.shared.push(connection);
    }
}

async fn sweep(pool: Weak<Mutex<Open>>) {
    loop {
        tokio::time::sleep(SWEEP_EVERY).await;
        let Some(pool) = pool.upgrade() else { return };
        let mut open = pool.lock();
        if descriptors::are_all_claimed() {
            open.close_idle();
        }
        open.idle
            .retain_mut(|(connection, since)| since.elapsed() < MAX_IDLE_AGE && connection.is_reusable());
        open.shared.retain(|connection| connection.is_open() && connection.idle() < MAX_IDLE_AGE);
    }
}
