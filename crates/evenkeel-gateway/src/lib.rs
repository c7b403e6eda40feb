//! The gateway: the router behind an HTTP server, with keys, limits and a few routes of its own.
//!
//! This crate is part of the `evenkeel` binary. Its API may change in any release.
#![allow(missing_docs, missing_debug_implementations, reason = "only the binary uses this crate")]

mod admin;
mod async_jobs;
mod auth;
mod callers;
mod connection;
mod eviction;
pub mod observe;
mod request_body;
mod respond;
mod response_body;
mod server;
mod setup;
mod usage;

use std::sync::atomic::AtomicBool;
use std::sync::{Arc, OnceLock};

use evenkeel::router::Transport;
use evenkeel_client::SpareSockets;
use evenkeel_config::Config;
use parking_lot::RwLock;

pub use server::{bind, serve};

use callers::Callers;
use respond::Refusal;
use setup::Setup;

const OUT_OF_TIME: &str =
    "this gateway is shutting down, and the call did not finish within `drain_timeout`; send it again";

/// Makes the transport for a config. It is called at the start and at each reload.
pub type Connect = fn(&Config, Option<Arc<dyn SpareSockets>>) -> anyhow::Result<Arc<dyn Transport>>;

pub struct Gateway {
    connect: Connect,
    current: RwLock<Arc<Setup>>,
    callers: Arc<Callers>,
    async_jobs: OnceLock<async_jobs::AsyncJobs>,
    is_draining: AtomicBool,
    /// `drain_timeout` has passed.
    is_out_of_time: AtomicBool,
    /// Since the last eviction check, a call was refused because no permit was free.
    lacked_permit: AtomicBool,
}

impl Gateway {
    pub fn new(config: Config, connect: Connect) -> anyhow::Result<Arc<Self>> {
        let callers = Arc::default();
        Ok(Arc::new(Self {
            connect,
            current: RwLock::new(Arc::new(Setup::new(config, connect, &callers, None)?)),
            callers,
            async_jobs: OnceLock::new(),
            is_draining: false.into(),
            is_out_of_time: false.into(),
            lacked_permit: false.into(),
        }))
    }

    /// Takes `config` for new calls, or changes nothing if it is bad.
    pub fn reload(&self, config: Config) -> anyhow::Result<()> {
        let old = self.setup();
        let (was, is) = (&old.config.file.server, &config.file.server);
        anyhow::ensure!(
            (was.listen, was.max_connections) == (is.listen, is.max_connections),
            "a reload cannot change `listen` or `max_connections`; restart the gateway"
        );
        anyhow::ensure!(
            old.config.file.batch.store == config.file.batch.store,
            "a reload cannot change `store`; restart the gateway"
        );
        anyhow::ensure!(
            old.config.file.fleet == config.file.fleet,
            "a reload cannot change `[fleet]`; restart the gateway"
        );
        let setup = Arc::new(Setup::new(config, self.connect, &self.callers, Some(&old))?);
        *self.current.write() = setup;
        Ok(())
    }

    /// Opens the access log again by its name, as a tool that has rotated it expects.
    pub fn reopen_access_log(&self) {
        let setup = self.setup();
        let reopened =
            setup.config.open_access_log().and_then(|log| Ok(setup.observer.requests.log_to(log)?));
        if let Err(error) = reopened {
            tracing::error!("the access log goes on in the file that was open: {error:#}");
        }
    }

    pub async fn leave_fleet(&self) {
        self.setup().runtime.close().await;
    }

    fn setup(&self) -> Arc<Setup> {
        self.current.read().clone()
    }
}
