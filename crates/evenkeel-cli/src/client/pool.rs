//! The open connections to one origin.

use std::collections::VecDeque;
use std::sync::{Arc, Weak};
use std::time::Duration;

use evenkeel::router::{Body, Payload};
use http::{Request, Response};
use parking_lot::Mutex;
use tokio::time::Instant;

use super::failure::Failure;
use super::origin::Origin;
use super::{http1, http2};

const MAX_IDLE_CONNECTIONS: usize = 256;
/// With `SWEEP_EVERY`, below the minute after which common load balancers hang up.
const MAX_IDLE_AGE: Duration = Duration::from_secs(50);
const SWEEP_EVERY: Duration = Duration::from_secs(5);

/// The right to make one call.
pub enum Connection {
    Http1(Box<http1::Exclusive>),
    Http2(http2::Stream),
}

impl Connection {
    pub async fn send(
        self,
        origin: &Arc<Origin>,
        request: Request<Payload>,
    ) -> Result<Response<Body>, Failure> {
        match self {
            Self::Http1(connection) => connection.send(origin, request).await,
            Self::Http2(stream) => Box::pin(stream.send(origin, request)).await,
        }
    }
}

pub struct Pool(Arc<Mutex<Open>>);

#[derive(Default)]
struct Open {
    /// Oldest first. Calls take the newest, so that a surplus ages out.
    idle: VecDeque<(Box<http1::Exclusive>, Instant)>,
    shared: Vec<http2::Shared>,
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
    pub fn take(&self, now: Instant) -> Option<(Connection, Duration)> {
        let newest = self.0.lock().idle.pop_back();
        match newest {
            Some((connection, since)) => Some((Connection::Http1(connection), now - since)),
            None => self.take_shared().map(|(stream, idle)| (Connection::Http2(stream), idle)),
        }
    }

    pub fn take_shared(&self) -> Option<(http2::Stream, Duration)> {
        self.0.lock().shared.iter_mut().find_map(http2::Shared::open_stream)
    }

    pub fn put_back(&self, connection: Box<http1::Exclusive>) {
        let idle = &mut self.0.lock().idle;
        if idle.len() == MAX_IDLE_CONNECTIONS {
            idle.pop_front();
        }
        idle.push_back((connection, Instant::now()));
    }

    pub fn share(&self, connection: http2::Shared) {
        self.0.lock().shared.push(connection);
    }
}

async fn sweep(pool: Weak<Mutex<Open>>) {
    loop {
        tokio::time::sleep(SWEEP_EVERY).await;
        let Some(pool) = pool.upgrade() else { return };
        let mut open = pool.lock();
        open.idle
            .retain_mut(|(connection, since)| since.elapsed() < MAX_IDLE_AGE && connection.is_reusable());
        open.shared.retain(|connection| connection.is_open() && connection.idle() < MAX_IDLE_AGE);
    }
}
