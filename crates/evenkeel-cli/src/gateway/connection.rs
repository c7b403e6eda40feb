//! One caller's connection.

use std::convert::Infallible;
use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures_util::FutureExt;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;
use tokio::sync::{OwnedSemaphorePermit, watch};
use tokio::time::timeout;

use super::Gateway;
use crate::wire::Wire;

/// Bounds a request's headers, and what is read ahead or written behind.
const MAX_BUFFER: usize = 256 << 10;
/// For the next request's headers. Above the minute for which common load balancers reuse a connection.
const HEADER_TIMEOUT: Duration = Duration::from_secs(75);
const SURPLUS_HEADER_TIMEOUT: Duration = Duration::from_secs(2);
const LINGER: Duration = Duration::from_secs(5);
/// For a caller that has stopped reading, or has vanished, and so holds a permit for nothing.
#[cfg(target_os = "linux")]
const WRITE_TIMEOUT: Duration = Duration::from_secs(600);

/// Without `draining`, the connection is surplus: it is served one request, and no call.
pub(super) async fn serve(
    gateway: Arc<Gateway>,
    socket: TcpStream,
    mut draining: Option<watch::Receiver<()>>,
    _permit: OwnedSemaphorePermit,
) {
    let _ = socket.set_nodelay(true);
    #[cfg(target_os = "linux")]
    let _ = socket2::SockRef::from(&socket).set_tcp_user_timeout(Some(WRITE_TIMEOUT));
    let mut socket = Wire(socket);

    let (gateway, is_surplus) = (&*gateway, draining.is_none());
    // Boxed, so that a connection which is idle or only streaming does not carry a whole call's state.
    let service =
        service_fn(|request| Box::pin(gateway.answer(request, is_surplus).map(Ok::<_, Infallible>)));
    let mut connection = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(if is_surplus { SURPLUS_HEADER_TIMEOUT } else { HEADER_TIMEOUT })
        .keep_alive(!is_surplus)
        .max_buf_size(MAX_BUFFER)
        .serve_connection(TokioIo::new(&mut socket), service);

    let mut drain = pin!(draining.as_mut().map(watch::Receiver::changed));
    let mut is_registered = false;
    let _ = poll_fn(|cx| {
        // Polling the channel takes a lock, so after the first time the flag stands in for it.
        if (!is_registered || gateway.is_draining.load(Relaxed))
            && drain.as_mut().as_pin_mut().is_some_and(|drain| drain.poll(cx).is_ready())
        {
            drain.set(None);
            Pin::new(&mut connection).graceful_shutdown();
        }
        is_registered = true;
        Pin::new(&mut connection).poll(cx)
    })
    .await;
    drop(connection);
    // hyper does not do this after an error, and the end of the connection is how a caller learns of a cut.
    let _ = socket.shutdown().await;

    // Closing with a refused body unread would reset the connection, and the caller would never see why.
    if !gateway.is_draining.load(Relaxed) {
        let _ = timeout(LINGER, tokio::io::copy(&mut socket, &mut tokio::io::sink())).await;
    }
}
