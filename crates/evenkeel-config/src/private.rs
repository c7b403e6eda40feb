//! The config of a gateway that belongs to one program, as `evenkeel run` and the packages' `start()` make.

use crate::Config;
use crate::checks::holds_key;

impl Config {
    /// Listens on a free loopback port. If the config holds a provider's key or asks callers for a key, the gateway
    /// accepts `key` and no other.
    pub fn for_one_program(mut self, key: String) -> Self {
        let server = &mut self.file.server;
        server.listen = ([127, 0, 0, 1], 0).into();
        server.admin_keys_env = None;
        server.monitor_keys_env = None;
        let asks_for_key = server.client_keys_env.take().is_some() || !self.file.clients.is_empty();
        if !self.file.clients.is_empty() {
            // The config keeps a ledger, and this program's calls belong in it.
            self.file.spend.get_or_insert_default();
        }
        self.file.clients.clear();
        self.private_key = (asks_for_key || self.file.deployments.values().any(holds_key)).then_some(key);
        self
    }
}
