//! The open connections to one origin.

use std::collections::VecDeque;
use std::sync::{Arc, Weak};
use std::time::Duration;

use evenkeel::router::{Body, Payload};
use http::{Request, Response};
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::Instant;

use crate::descriptors;
use crate::failure::ConnectionError;
use crate::http1::Http1Connection;
use crate::http2::{Http2Connection, Stream};
use crate::origin::Origin;

const MAX_IDLE_CONNECTIONS: usize = 256;
/// A NAT can forget a connection in silence at any time. The official SDKs keep theirs for five seconds.
pub const MAX_IDLE_AGE: Duration = Duration::from_secs(4);
const SWEEP_EVERY: Duration = Duration::from_secs(5);

/// The right to make one call.
pub enum Connection {
    Http1(Box<Http1Connection>),
    Http2(Stream),
}

impl Connection {
    pub async fn send(
        self,
        origin: &Arc<Origin>,
        request: &mut Request<Payload>,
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
pub enum Checkout {
    Ready(Stream),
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
        open.idle.retain(|idle| idle.since > self.sent_at);
        // Streams that are open on one go on to their end.
        open.http2.retain(|connection| connection.last_reply() > self.sent_at);
    }
}

pub struct Pool(Arc<Mutex<Connections>>);

#[derive(Default)]
struct Connections {
    /// Oldest first. Calls take the newest, so that a surplus ages out.
    idle: VecDeque<Idle>,
    http2: Vec<Http2Connection>,
    openings: Vec<Weak<Opening>>,
    /// The server's limit on the last HTTP/2 connection that was opened.
    max_streams: Option<usize>,
}

struct Idle {
    connection: Box<Http1Connection>,
    since: Instant,
}

impl Connections {
    fn close_idle(&mut self) {
        self.idle.clear();
        self.http2.retain(Http2Connection::is_busy);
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
        if let Some(Idle { connection, since }) = open.idle.pop_back_if(|idle| is_fresh(now - idle.since)) {
            return Some((Connection::Http1(connection), now - since));
        }
        // The connection that this call opens takes the place of one that is passed over.
        open.http2.retain(|connection| is_fresh(connection.idle()));
        let (stream, idle) = open.http2.iter().find_map(Http2Connection::open_stream)?;
        Some((Connection::Http2(stream), idle))
    }

    pub fn suspect(&self, sent_at: Instant) -> Suspicion<'_> {
        Suspicion { pool: Some(self), sent_at }
    }

    /// Takes no more calls on the HTTP/2 connections that were opened before `time`. Their streams go on to their end.
    pub fn retire_http2(&self, time: Instant) {
        self.0.lock().http2.retain(|connection| connection.opened >= time);
    }

    pub fn check_out_stream(&self) -> Checkout {
        let mut open = self.0.lock();
        if let Some((stream, _)) = open.http2.iter().find_map(Http2Connection::open_stream) {
            return Checkout::Ready(stream);
        }
        open.openings.retain(|opening| opening.strong_count() > 0);
        let has_room =
            |opening: &Arc<Opening>| open.max_streams.is_none_or(|most| opening.receiver_count() + 1 < most);
        if let Some(opening) = open.openings.iter().filter_map(Weak::upgrade).find(has_room) {
            return Checkout::Wait(opening.subscribe());
        }
        let opening = Arc::new(Opening::new(false));
        open.openings.push(Arc::downgrade(&opening));
        Checkout::Open(opening)
    }

    pub fn close_idle(&self) {
        self.0.lock().close_idle();
    }

    pub fn put_back(&self, connection: Box<Http1Connection>) {
        let idle = &mut self.0.lock().idle;
        if idle.len() == MAX_IDLE_CONNECTIONS {
            idle.pop_front();
        }
        idle.push_back(Idle { connection, since: Instant::now() });
    }

    pub fn add_http2(&self, connection: Http2Connection) {
        let mut open = self.0.lock();
        open.max_streams = Some(connection.max_streams());
        open.http2.push(connection);
    }
}

async fn sweep(pool: Weak<Mutex<Connections>>) {
    loop {
        tokio::time::sleep(SWEEP_EVERY).await;
        let Some(pool) = pool.upgrade() else { return };
        let mut open = pool.lock();
        if descriptors::are_all_claimed() {
            open.close_idle();
        }
        open.idle.retain_mut(|idle| idle.since.elapsed() < MAX_IDLE_AGE && idle.connection.is_reusable());
        open.http2.retain(|connection| connection.is_open() && connection.idle() < MAX_IDLE_AGE);
    }
}
