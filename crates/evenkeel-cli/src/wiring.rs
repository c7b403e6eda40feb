//! Joins a config to the transport that carries its calls.

use std::sync::Arc;

use evenkeel::router::Transport;
use evenkeel_client::{Client, SpareSockets};
use evenkeel_config::Config;
use evenkeel_gateway::observe::traces::Traced;
use evenkeel_sim::{Provider, Scenario, WithBatches};

/// The network, or for the demo the simulated provider.
pub fn connect(config: &Config, spare: Option<Arc<dyn SpareSockets>>) -> anyhow::Result<Arc<dyn Transport>> {
    if config.is_demo {
        return Ok(Arc::new(WithBatches::new(Provider::new(&Scenario::demo(), 0, fastrand::u64(..)))));
    }
    Ok(Arc::new(Traced(client(config)?.taking_from(spare))))
}

pub fn client(config: &Config) -> anyhow::Result<Client> {
    config.with_extra_ca(Client::new)
}
