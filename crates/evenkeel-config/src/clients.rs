//! Named clients: the checks on each entry, and its limits.

use evenkeel::router::NamedClient;

use crate::file::Client;
use crate::policy::{Set, overrides};
use crate::{Config, Runtime};

const MOST_CLIENTS: usize = 10_000;

impl Config {
    pub(super) fn check_clients(&self) -> anyhow::Result<()> {
        if self.file.clients.len() > MOST_CLIENTS {
            return Err(self.source.wrong(&["clients"], format!("has more than {MOST_CLIENTS} entries")));
        }
        for (name, own) in &self.file.clients {
            let problem = match (&own.key_env, &own.key_file) {
                (None, None) => "has no key; set `key_env` or `key_file`",
                (Some(_), Some(_)) => "may have only one of `key_env` and `key_file`",
                _ => continue,
            };
            return Err(self.source.wrong(&["clients", name], problem));
        }
        Ok(())
    }

    pub(super) fn client(
        &self,
        name: &str,
        own: &Client,
        runtime: &mut Runtime,
    ) -> anyhow::Result<NamedClient> {
        let total = own.spend.as_ref().map(|spend| runtime.total(Some(name), spend.limit, spend.per.into()));
        let total = total
            .transpose()
            .map_err(|error| self.source.wrong(&["clients", name, "spend", "limit"], error.problem()))?;
        Ok(NamedClient::new(name)
            .priority(own.priority.into())
            .overrides(overrides(&own.streams, &own.timeouts))
            .set(own.routes.as_ref(), NamedClient::routes)
            .set(own.concurrency, NamedClient::concurrency)
            .set(own.requests_per_minute, NamedClient::requests_per_minute)
            .set(own.tokens_per_minute, NamedClient::tokens_per_minute)
            .set(own.weight, NamedClient::weight)
            .set(total.as_ref(), NamedClient::spend_limit)
            .set(runtime.fleet.as_ref(), NamedClient::fleet))
    }
}
