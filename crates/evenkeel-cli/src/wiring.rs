//! Joins a config to the transport that carries its calls.

use evenkeel::router::{Router, RouterBuilder};
use evenkeel_client::{Client, Hooks};
use evenkeel_config::Config;
use evenkeel_gateway::observe::traces::Traced;
use evenkeel_sim::{Provider, Scenario};

/// Finishes a router over the network, or for the demo over the simulated provider.
pub fn connect(config: &Config, builder: RouterBuilder, hooks: Hooks) -> anyhow::Result<Router> {
    if config.is_demo {
        return config.build(builder, Provider::new(&Scenario::demo(), 0, fastrand::u64(..)));
    }
    config.build(builder, Traced(client(config)?.with_hooks(hooks)))
}

pub fn client(config: &Config) -> anyhow::Result<Client> {
    config.with_extra_ca(Client::new)
}
