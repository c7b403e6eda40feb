//! Serves HTTP on one caller's connection, with its time and size limits.

use std::future::poll_fn;
use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll};
use std::time::Duration;

use evenkeel_client::socket::CoalescingSocket;
use evenkeel_core::boxed::boxed;
use evenkeel_router::refusal_log;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt, ReadBuf};
use tokio::sync::OwnedSemaphorePermit;
use tokio::time::timeout;

use crate::Gateway;
use crate::callers::{Caller, Phase};

/// Bounds a request's headers, and what is read ahead or written behind.
const MAX_BUFFER: usize = 256 << 10;
/// For the next request's headers. Above the minute for which common load balancers reuse a connection.
const HEADER_TIMEOUT: Duration = Duration::from_secs(75);
const SURPLUS_HEADER_TIMEOUT: Duration = Duration::from_secs(2);
const LINGER: Duration = Duration::from_secs(5);
/// Closes a connection whose caller has stopped reading or has vanished, even if no other call needs its resources.
#[cfg(target_os = "linux")]
const WRITE_TIMEOUT: Duration = Duration::from_secs(600);
/// The kernel would otherwise queue megabytes, behind which a slow reader looks the same as a stalled one.
#[cfg(target_os = "linux")]
const MAX_UNSENT: u32 = 128 << 10;

/// Why a connection may make only one request, and no model call.
#[derive(Clone, Copy)]
pub(super) enum Surplus {
    Draining,
    MaxConnections,
    Descriptors,
}

pub(super) async fn serve(
    gateway: Arc<Gateway>,
    wire: CoalescingSocket,
    place: Result<OwnedSemaphorePermit, Surplus>,
) {
    let _ = wire.socket.set_nodelay(true);
    #[cfg(target_os = "linux")]
    {
        let socket = socket2::SockRef::from(&wire.socket);
        let _ = socket.set_tcp_user_timeout(Some(WRITE_TIMEOUT));
        let _ = socket.set_tcp_notsent_lowat(MAX_UNSENT);
    }
    // The slot is released before the caller is marked as gone, so that whoever evicted it finds the slot free.
    let track = async |caller: Arc<Caller>| {
        serve_requests(&gateway, MonitoredSocket { wire, caller }, place.as_ref().err().copied()).await;
        drop(place);
    };
    gateway.callers.track(track).await;
}

async fn serve_requests(gateway: &Arc<Gateway>, mut socket: MonitoredSocket, surplus: Option<Surplus>) {
    let caller = &socket.caller.clone();
    // Boxed, so that a connection which is idle or only streaming does not carry a whole call's state.
    let service = service_fn(|request| boxed(|| gateway.respond(request, caller, surplus)));
    let mut connection = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(if surplus.is_some() { SURPLUS_HEADER_TIMEOUT } else { HEADER_TIMEOUT })
        .keep_alive(surplus.is_none())
        .max_buf_size(MAX_BUFFER)
        .serve_connection(TokioIo::new(&mut socket), service);

    let mut is_last_request = surplus.is_some();
    let ending = poll_fn(|cx| {
        if !is_last_request && gateway.is_draining.load(Relaxed) {
            is_last_request = true;
            Pin::new(&mut connection).graceful_shutdown();
        }
        if !caller.is_evicted() {
            return Pin::new(&mut connection).poll(cx).map(Some);
        }
        if caller.is_in(Phase::Uploading) {
            // One more poll sends the 408.
            let _ = Pin::new(&mut connection).poll(cx);
        } else if caller.is_blocked() {
            refusal_log::warn(
                "disconnected a caller that had read nothing for 10 s",
                "another call was waiting",
                None,
                None,
            );
        }
        Poll::Ready(None)
    })
    .await;
    drop(connection);
    match ending {
        None if caller.is_blocked() => return drop(socket.wire.socket.set_zero_linger()),
        None => return,
        Some(Err(error)) if error.is_timeout() => return,
        Some(Err(error)) if error.is_parse() => {
            refusal_log::warn("refused a malformed request", &error.to_string(), None, None)
        }
        Some(_) => {}
    }
    // The rest has its own time limit, so it does not count as a stall.
    caller.enter(Phase::Answering);
    caller.set_blocked(false);
    // hyper does not do this after an error, and the end of the connection is how a caller learns of a cut.
    let _ = socket.shutdown().await;

    // Closing with a refused body unread would reset the connection, and the caller would never see why.
    if !gateway.is_draining.load(Relaxed) {
        let _ = timeout(LINGER, tokio::io::copy(&mut socket, &mut tokio::io::sink())).await;
    }
}

/// A socket that notes whether its caller reads what is written.
struct MonitoredSocket {
    wire: CoalescingSocket,
    caller: Arc<Caller>,
}

impl MonitoredSocket {
    fn note(&self, written: Poll<io::Result<usize>>) -> Poll<io::Result<usize>> {
        self.caller.set_blocked(written.is_pending());
        if let Poll::Ready(Ok(bytes)) = written {
            self.caller.note_moved(bytes as u64);
        }
        written
    }
}

impl AsyncRead for MonitoredSocket {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.wire).poll_read(cx, buf)
    }
}

impl AsyncWrite for MonitoredSocket {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &[u8]) -> Poll<io::Result<usize>> {
        let written = Pin::new(&mut self.wire).poll_write(cx, buf);
        self.note(written)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        pieces: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let written = Pin::new(&mut self.wire).poll_write_vectored(cx, pieces);
        self.note(written)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.wire).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.wire).poll_shutdown(cx)
    }
}
