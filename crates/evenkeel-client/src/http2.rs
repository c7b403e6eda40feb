//! An HTTP/2 connection, which calls share up to the server's limit on streams.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::{Arc, Weak};
use std::task::Poll;
use std::time::Duration;

use evenkeel::router::{Body, Payload};
use futures_util::task::AtomicWaker;
use http::header::HOST;
use http::{Request, Response};
use http_body_util::BodyExt;
use hyper::client::conn::http2::{Builder, Connection, SendRequest};
use hyper::rt::Executor;
use hyper_util::rt::{TokioIo, TokioTimer};
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::failure::ConnectionError;
use crate::origin::Origin;
use crate::socket::Socket;

/// A connection that died in silence would swallow every call and its retries, so a quiet one is pinged.
const PING_AFTER: Duration = Duration::from_secs(20);
/// The connection's window holds many streams' windows, so that a few slow readers cannot stall the rest.
const STREAM_WINDOW: u32 = 256 << 10;
const CONNECTION_WINDOW: u32 = 64 << 20;
/// As for HTTP/1.1. hyper's default is 16 KiB.
const MAX_HEADERS: u32 = 128 << 10;

type Driver = Connection<TokioIo<Socket>, Payload, Spawner>;

pub struct Http2Connection {
    sender: SendRequest<Payload>,
    /// It alone knows the server's limit on streams, which can change.
    driver: Weak<Mutex<Driver>>,
    /// Each open stream holds a clone.
    activity: Arc<Mutex<Activity>>,
    pub opened: Instant,
}

struct Activity {
    /// It has given a 5xx. A load balancer may have tied it to a broken server.
    has_failed: bool,
    last_reply: Instant,
    last_stream_ended: Instant,
}

pub struct Stream {
    sender: SendRequest<Payload>,
    slot: StreamSlot,
}

struct StreamSlot(Arc<Mutex<Activity>>);

impl Drop for StreamSlot {
    fn drop(&mut self) {
        self.0.lock().last_stream_ended = Instant::now();
    }
}

/// Spawns hyper's tasks, and wakes the handshake whenever one has run. hyper has no other sign that the server's
/// settings may have arrived.
#[derive(Clone, Default)]
struct Spawner(Arc<AtomicWaker>);

impl<F: Future<Output = ()> + Send + 'static> Executor<F> for Spawner {
    fn execute(&self, task: F) {
        let handshake = self.0.clone();
        let mut task = Box::pin(task);
        tokio::spawn(poll_fn(move |cx| {
            let polled = task.as_mut().poll(cx);
            handshake.wake();
            polled
        }));
    }
}

impl Http2Connection {
    /// The connection, and a first stream for whoever opened it.
    ///
    /// It waits for the server's limit on streams, since calls sent on a guess would be refused or left in a queue.
    pub async fn handshake(socket: Socket) -> anyhow::Result<(Self, Stream)> {
        let spawner = Spawner::default();
        let (sender, mut driver) = Builder::new(spawner.clone())
            .timer(TokioTimer::new())
            .keep_alive_interval(PING_AFTER)
            .initial_max_send_streams(0)
            .initial_stream_window_size(STREAM_WINDOW)
            .initial_connection_window_size(CONNECTION_WINDOW)
            .max_header_list_size(MAX_HEADERS)
            .handshake(TokioIo::new(socket))
            .await?;
        let has_settings = poll_fn(|cx| {
            spawner.0.register(cx.waker());
            match Pin::new(&mut driver).poll(cx) {
                Poll::Pending if driver.current_max_send_streams() == 0 => Poll::Pending,
                Poll::Pending => Poll::Ready(Ok(true)),
                Poll::Ready(ended) => Poll::Ready(ended.map(|()| false)),
            }
        });
        anyhow::ensure!(has_settings.await?, "the server closed the connection during the HTTP/2 handshake");

        let driver = Arc::new(Mutex::new(driver));
        let now = Instant::now();
        let activity =
            Arc::new(Mutex::new(Activity { has_failed: false, last_reply: now, last_stream_ended: now }));
        let connection = Self { sender, driver: Arc::downgrade(&driver), activity, opened: now };
        tokio::spawn(poll_fn(move |cx| Pin::new(&mut *driver.lock()).poll(cx)));
        let first = connection.stream();
        Ok((connection, first))
    }

    /// A stream and how long the connection has been idle. `None` if it is closed or full: a call must not
    /// queue unseen behind answers that take minutes.
    pub fn open_stream(&self) -> Option<(Stream, Duration)> {
        if !self.is_open() || self.streams() >= self.max_streams() {
            return None;
        }
        let idle = self.idle();
        Some((self.stream(), idle))
    }

    pub fn is_open(&self) -> bool {
        !self.sender.is_closed() && !self.activity.lock().has_failed
    }

    pub fn is_busy(&self) -> bool {
        self.streams() > 0
    }

    pub fn idle(&self) -> Duration {
        if self.is_busy() { Duration::ZERO } else { self.activity.lock().last_stream_ended.elapsed() }
    }

    /// When the server last began a reply, or else its settings arrived.
    pub fn last_reply(&self) -> Instant {
        self.activity.lock().last_reply
    }

    pub fn max_streams(&self) -> usize {
        self.driver.upgrade().map_or(0, |driver| driver.lock().current_max_send_streams())
    }

    fn streams(&self) -> usize {
        Arc::strong_count(&self.activity) - 1
    }

    fn stream(&self) -> Stream {
        Stream { sender: self.sender.clone(), slot: StreamSlot(self.activity.clone()) }
    }
}

impl Stream {
    pub async fn send(
        mut self,
        origin: &Arc<Origin>,
        mut request: Request<Payload>,
    ) -> Result<Response<Body>, ConnectionError> {
        request.headers_mut().remove(HOST);
        let response =
            self.sender.try_send_request(request).await.map_err(|error| match error.message() {
                Some(_) => ConnectionError::unsent(error.into_error()),
                None => ConnectionError::before_reply(error.into_error()),
            })?;
        let origin = origin.clone();
        let slot = self.slot;
        {
            let mut activity = slot.0.lock();
            activity.last_reply = Instant::now();
            activity.has_failed |= response.status().is_server_error();
        }
        Ok(response.map(|incoming| {
            Body::new(incoming.map_err(move |error| {
                let _held_until_the_body_is_dropped = &slot;
                ConnectionError::during_reply(error).into_error(&origin)
            }))
        }))
    }
}
