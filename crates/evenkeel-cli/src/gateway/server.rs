//! Accepts connections, up to a limit, and drains them at the end.

use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::Context;
use tokio::net::{TcpListener, TcpSocket};
use tokio::sync::{Semaphore, watch};
use tokio::time::{sleep, timeout};

use super::{Gateway, connection};

const BACKLOG: u32 = 4096;
/// Connections that are told why they are refused, and whose probes are answered. Any more are closed unread.
const SURPLUS: usize = 256;

pub fn bind(address: SocketAddr) -> anyhow::Result<TcpListener> {
    let listen = || {
        let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        socket.set_reuseaddr(cfg!(unix))?;
        socket.bind(address)?;
        socket.listen(BACKLOG)
    };
    listen().with_context(|| {
        format!("cannot listen on {address}; stop what uses it, or choose another with --listen")
    })
}

/// Serves until `stop` and then until the calls in progress have ended, for at most `drain_timeout`.
pub async fn serve(gateway: &Arc<Gateway>, listener: TcpListener, stop: impl Future<Output = ()>) {
    let most = gateway.setup().config.file.server.max_connections;
    let (regular, surplus) = (Arc::new(Semaphore::new(most as usize)), Arc::new(Semaphore::new(SURPLUS)));
    let (start_draining, draining) = watch::channel(());
    let mut drained = pin!(async {
        stop.await;
        gateway.is_draining.store(true, Relaxed);
        start_draining.send_replace(());
        let limit = gateway.setup().config.file.server.drain_timeout.0;
        tracing::info!(
            "shutting down; calls in progress have {} to finish",
            humantime::format_duration(limit)
        );
        // Once this waits, new connections find no permit, and so are surplus.
        if timeout(limit, async { tokio::join!(regular.acquire_many(most), gateway.queue_is_idle()) })
            .await
            .is_err()
        {
            tracing::warn!("`drain_timeout` has passed; cutting the calls that are left");
        }
    });
    loop {
        let accepted = tokio::select! {
            biased;
            () = &mut drained => return,
            accepted = listener.accept() => accepted,
        };
        match accepted {
            Ok((socket, _)) => {
                if let Ok(permit) = regular.clone().try_acquire_owned() {
                    tokio::spawn(connection::serve(gateway.clone(), socket, Some(draining.clone()), permit));
                } else if let Ok(permit) = surplus.clone().try_acquire_owned() {
                    tokio::spawn(connection::serve(gateway.clone(), socket, None, permit));
                }
            }
            Err(error) => {
                tracing::error!("cannot accept a connection: {error}");
                // Out of file descriptors, most likely: give calls time to finish.
                sleep(Duration::from_millis(100)).await;
            }
        }
    }
}
