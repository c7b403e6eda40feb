//! A gateway that belongs to one program, and ends with it.

use std::sync::Arc;
use std::time::Duration;

use anyhow::anyhow;
use evenkeel_client::descriptors;
use evenkeel_config::Config;
use evenkeel_gateway::Gateway;
use tokio::net::TcpListener;
use tokio::sync::Notify;
use tracing::Level;

/// The program's own output is on the same terminal, and it sees each failed call for itself.
pub const LOG_LEVEL: Level = Level::ERROR;
/// The program is done with the gateway, so calls in progress do not get the whole `drain_timeout`.
const LAST_CALLS: Duration = Duration::from_secs(2);

pub struct PrivateGateway {
    gateway: Arc<Gateway>,
    listener: TcpListener,
    pub url: String,
    /// The key that callers need, if any.
    pub key: Option<String>,
}

impl PrivateGateway {
    /// Listens at once. Connections wait until [`serve_until`](Self::serve_until).
    pub async fn open(config: Config) -> anyhow::Result<Self> {
        let config = config.for_one_program(random_key()?);
        let (address, key) = (config.file.server.listen, config.private_key.clone());
        let gateway = Gateway::new(config, crate::wiring::connect)?;
        gateway.open_queue().await?;
        let listener = evenkeel_gateway::bind(address)?;
        Ok(Self { url: format!("http://{}", listener.local_addr()?), gateway, listener, key })
    }

    /// Serves until the program is `done`, or until calls have finished after a request to `drain`.
    pub async fn serve_until(self, done: impl Future<Output = ()>, drain: impl Future<Output = ()>) {
        let is_done = Notify::new();
        let stop = async {
            tokio::select! {
                () = is_done.notified() => {}
                () = drain => {}
            }
        };
        let deadline = async {
            done.await;
            is_done.notify_one();
            tokio::time::sleep(LAST_CALLS).await;
        };
        tokio::select! {
            () = evenkeel_gateway::serve(&self.gateway, self.listener, descriptors::divide(), stop) => {}
            () = deadline => {}
        }
        self.gateway.leave_fleet().await;
    }
}

fn random_key() -> anyhow::Result<String> {
    let mut secret = [0; 16];
    getrandom::fill(&mut secret).map_err(|cause| anyhow!("the system gives no random numbers: {cause}"))?;
    Ok(format!("evenkeel-{:032x}", u128::from_le_bytes(secret)))
}
