//! Accepts connections, up to a limit, and drains them at the end.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::Context;
use evenkeel_client::descriptors::{self, Claim, Shares};
use evenkeel_client::socket::CoalescingSocket;
use evenkeel_router::refusal_log;
use tokio::net::{TcpListener, TcpSocket};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep, timeout, timeout_at};

use crate::connection::{self, Surplus};
use crate::observe::idle_checks;
use crate::{Gateway, eviction};

const BACKLOG: u32 = 4096;
/// How long a surplus connection may stay open while another is waiting.
const SURPLUS_TURN: Duration = Duration::from_millis(250);
/// The time allowed for sending an error to the calls that outlast the drain.
const LAST_WRITES: Duration = Duration::from_secs(1);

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
pub async fn serve(
    gateway: &Arc<Gateway>,
    listener: TcpListener,
    shares: Shares,
    stop: impl Future<Output = ()>,
) {
    let configured = gateway.setup().config.file.server.max_connections;
    let most = configured.min(shares.callers.try_into().unwrap_or(u32::MAX));
    let places = ConnectionSlots {
        permits: Arc::new(Semaphore::new(most as usize)),
        when_taken: if most < configured { Surplus::Descriptors } else { Surplus::MaxConnections },
    };
    tokio::select! {
        biased;
        () = async { stop.await; drain(gateway, &places.permits, most).await } => {}
        never = eviction::run(gateway) => match never {},
        never = watch_key_files(gateway) => match never {},
        never = idle_checks::run(gateway) => match never {},
        never = accept(gateway, listener, &places, shares.surplus) => match never {},
    }
    refusal_log::flush();
    gateway.setup().observer.requests.flush();
}

/// This is how a key that has been taken out of its file stops working.
async fn watch_key_files(gateway: &Gateway) -> Infallible {
    loop {
        sleep(Duration::from_secs(1)).await;
        gateway.setup().authenticator.refresh().await;
    }
}

async fn drain(gateway: &Gateway, permits: &Semaphore, all: u32) {
    gateway.is_draining.store(true, Relaxed);
    gateway.callers.wake_all();
    let limit = gateway.setup().config.file.server.drain_timeout.0;
    tracing::info!("shutting down; calls in progress have {} to finish", humantime::format_duration(limit));
    let mut drained = pin!(async { tokio::join!(permits.acquire_many(all), gateway.queue_is_idle()) });
    if timeout(limit, &mut drained).await.is_err() {
        tracing::warn!("`drain_timeout` has passed; the calls that are left end with an error");
        gateway.is_out_of_time.store(true, Relaxed);
        gateway.callers.wake_all();
        let _ = timeout(LAST_WRITES, drained).await;
    }
}

async fn accept(
    gateway: &Arc<Gateway>,
    listener: TcpListener,
    places: &ConnectionSlots,
    most_surplus: usize,
) -> Infallible {
    let mut surplus = VecDeque::new();
    loop {
        let socket = match listener.accept().await {
            Ok((socket, _)) => socket,
            Err(error) => {
                refusal_log::warn("cannot accept a connection", &error.to_string(), None, None);
                if !(descriptors::is_exhaustion(&error) && gateway.callers.evict(|_| true).await) {
                    sleep(Duration::from_millis(100)).await;
                }
                continue;
            }
        };
        match places.find(gateway).await {
            Ok((permit, claim)) => {
                tokio::spawn(connection::serve(
                    gateway.clone(),
                    CoalescingSocket::new(socket, Some(claim)),
                    Ok(permit),
                ));
            }
            Err(reason) => {
                make_room(&mut surplus, most_surplus).await;
                let task = tokio::spawn(connection::serve(
                    gateway.clone(),
                    CoalescingSocket::new(socket, None),
                    Err(reason),
                ));
                surplus.push_back((Instant::now() + SURPLUS_TURN, task));
            }
        }
    }
}

/// The slots for connections that may make calls.
struct ConnectionSlots {
    permits: Arc<Semaphore>,
    when_taken: Surplus,
}

impl ConnectionSlots {
    /// Takes a free slot, or else evicts a stalled caller and takes its slot.
    async fn find(&self, gateway: &Gateway) -> Result<(OwnedSemaphorePermit, Claim), Surplus> {
        if gateway.is_draining.load(Relaxed) {
            return Err(Surplus::Draining);
        }
        loop {
            let permit = self.permits.clone().try_acquire_owned().map_err(|_| self.when_taken);
            let place = permit.and_then(|permit| Ok((permit, Claim::new().ok_or(Surplus::Descriptors)?)));
            if place.is_ok() || !gateway.callers.evict(|_| true).await {
                return place;
            }
        }
    }
}

/// Closes the oldest surplus connection after `SURPLUS_TURN`, so that silent ones cannot block a health check.
async fn make_room(surplus: &mut VecDeque<(Instant, JoinHandle<()>)>, most: usize) {
    surplus.retain(|(_, task)| !task.is_finished());
    if surplus.len() >= most
        && let Some((turn_ends, mut task)) = surplus.pop_front()
        && timeout_at(turn_ends, &mut task).await.is_err()
    {
        task.abort();
    }
}
