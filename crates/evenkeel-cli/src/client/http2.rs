//! An HTTP/2 connection, which calls share up to the server's limit on streams.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use evenkeel::router::{Body, Payload};
use http::header::HOST;
use http::{Request, Response};
use http_body_util::BodyExt;
use hyper::client::conn::http2::{Builder, SendRequest};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use tokio::time::Instant;

use super::dial::Socket;
use super::failure::Failure;
use super::origin::Origin;

/// A connection that died in silence would swallow every call and its retries, so a quiet one is pinged.
const PING_AFTER: Duration = Duration::from_secs(20);
/// The connection's window holds many streams' windows, so that a few slow readers cannot stall the rest.
const STREAM_WINDOW: u32 = 256 << 10;
const CONNECTION_WINDOW: u32 = 64 << 20;
/// As for HTTP/1.1. hyper's default is 16 KiB.
const MAX_HEADERS: u32 = 128 << 10;

pub struct Shared {
    sender: SendRequest<Payload>,
    max_streams: Arc<AtomicUsize>,
    /// Each open stream holds a clone.
    seats: Arc<()>,
    last_used: Instant,
}

pub struct Stream {
    sender: SendRequest<Payload>,
    seat: Arc<()>,
}

impl Shared {
    /// The connection, and a first stream for whoever opened it.
    pub async fn handshake(socket: Socket) -> hyper::Result<(Self, Stream)> {
        let (sender, mut driver) = Builder::new(TokioExecutor::new())
            .timer(TokioTimer::new())
            .keep_alive_interval(PING_AFTER)
            .initial_stream_window_size(STREAM_WINDOW)
            .initial_connection_window_size(CONNECTION_WINDOW)
            .max_header_list_size(MAX_HEADERS)
            .handshake(TokioIo::new(socket))
            .await?;
        let max_streams = Arc::new(AtomicUsize::new(driver.current_max_send_streams()));
        let published = max_streams.clone();
        tokio::spawn(poll_fn(move |cx| {
            published.store(driver.current_max_send_streams(), Relaxed);
            Pin::new(&mut driver).poll(cx)
        }));
        let shared = Self { sender, max_streams, seats: Arc::default(), last_used: Instant::now() };
        let first = shared.stream();
        Ok((shared, first))
    }

    /// A stream and how long the connection has been idle. `None` if it is closed or full: a call must not
    /// queue unseen behind answers that take minutes.
    pub fn open_stream(&mut self) -> Option<(Stream, Duration)> {
        if !self.is_open() || self.streams() >= self.max_streams.load(Relaxed) {
            return None;
        }
        let idle = self.idle();
        self.last_used = Instant::now();
        Some((self.stream(), idle))
    }

    pub fn is_open(&self) -> bool {
        !self.sender.is_closed()
    }

    pub fn idle(&self) -> Duration {
        if self.streams() == 0 { self.last_used.elapsed() } else { Duration::ZERO }
    }

    fn streams(&self) -> usize {
        Arc::strong_count(&self.seats) - 1
    }

    fn stream(&self) -> Stream {
        Stream { sender: self.sender.clone(), seat: self.seats.clone() }
    }
}

impl Stream {
    pub async fn send(
        mut self,
        origin: &Arc<Origin>,
        mut request: Request<Payload>,
    ) -> Result<Response<Body>, Failure> {
        request.headers_mut().remove(HOST);
        let response =
            self.sender.try_send_request(request).await.map_err(|error| match error.message() {
                Some(_) => Failure::unsent(error.into_error()),
                None => Failure::before_reply(error.into_error()),
            })?;
        let (origin, seat) = (origin.clone(), self.seat);
        Ok(response.map(|incoming| {
            Body::new(incoming.map_err(move |error| {
                let _held_until_the_body_is_dropped = &seat;
                Failure::during_reply(error).into_error(&origin)
            }))
        }))
    }
}
