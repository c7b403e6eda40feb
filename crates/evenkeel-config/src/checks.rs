//! The checks that are the file's own. The library checks each policy when the router is built.

use std::time::Duration;

use evenkeel_core::secrets::may_carry_key;

use crate::Config;
use crate::file::Deployment;

const MOST_ENTRIES: usize = 1000;

impl Config {
    pub(super) fn check(&self) -> anyhow::Result<()> {
        let (file, server) = (&self.file, &self.file.server);
        let require = |holds: bool, path: &[&str], problem: &str| {
            if holds { Ok(()) } else { Err(self.source.wrong(path, problem)) }
        };
        let too_many = format!("has more than {MOST_ENTRIES} entries");
        require(
            !file.deployments.is_empty(),
            &["deployments"],
            "is missing; add [deployments.NAME] with a `base_url`",
        )?;
        require(file.deployments.len() <= MOST_ENTRIES, &["deployments"], &too_many)?;
        require(file.routes.len() <= MOST_ENTRIES, &["routes"], &too_many)?;
        for (name, own) in &file.deployments {
            let missing = "is missing; give the URL that the provider's own SDK would be given";
            require(!own.base_url.is_empty(), &["deployments", name, "base_url"], missing)?;
            let keys = [own.api_key_env.is_some(), own.api_key_file.is_some(), own.forward_key];
            let several = "may have only one of `api_key_env`, `api_key_file` and `forward_key`";
            require(keys.into_iter().filter(|&is_set| is_set).count() <= 1, &["deployments", name], several)?;
            require(
                own.idle_check_interval().is_none_or(|every| every >= Duration::from_millis(100)),
                &["deployments", name, "check_every"],
                "must be at least 100ms, or \"0s\" for no checks",
            )?;
            let no_cloud = "is only for Bedrock; set `cloud = \"bedrock\"`, or remove it";
            require(own.region.is_none() || own.cloud.is_some(), &["deployments", name, "region"], no_cloud)?;
        }
        require(
            (1..=1_000_000).contains(&server.max_connections),
            &["server", "max_connections"],
            "must be from 1 to 1000000",
        )?;
        require(
            server.max_body.0 <= server.max_buffered.0,
            &["server", "max_body"],
            "is above `max_buffered`; lower it or raise `max_buffered`",
        )?;
        require(
            (1..=1000).contains(&file.batch.max_deliveries),
            &["batch", "max_deliveries"],
            "must be from 1 to 1000",
        )?;
        require(
            file.batch.visibility_timeout.0 >= Duration::from_millis(100),
            &["batch", "visibility_timeout"],
            "must be at least 100ms",
        )
    }

    /// Refuses to offer stored keys to the network unguarded.
    pub(super) fn check_exposure(&self) -> anyhow::Result<()> {
        let server = &self.file.server;
        let is_guarded = server.listen.ip().to_canonical().is_loopback()
            || server.client_keys_env.is_some()
            || !self.file.clients.is_empty();
        match self.file.deployments.iter().find(|(_, own)| !is_guarded && holds_key(own)) {
            None => Ok(()),
            Some((name, _)) => Err(self.source.wrong(
                &["server", "listen"],
                format!(
                    "is {}, where anyone on the network could use the API key of {name:?}; set \
                     `client_keys_env` under [server], or listen on 127.0.0.1",
                    server.listen
                ),
            )),
        }
    }

    /// The value of the environment variable `name`, which the key at `path` gives.
    pub(super) fn variable(&self, path: &[&str], name: &str) -> anyhow::Result<String> {
        // A key pasted in place of its variable's name must not be echoed.
        let is_a_name =
            name.len() <= 64 && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
        let is_mixed = name.contains(char::is_lowercase) && name.contains(char::is_uppercase);
        let looks_random = name.len() > 24 && (is_mixed || !name.contains('_'));
        std::env::var(name).ok().filter(|value| !value.trim().is_empty()).ok_or_else(|| {
            if is_a_name && !looks_random {
                self.source.wrong(path, format!("names {name}, which is not set or is empty; export it"))
            } else {
                self.source.wrong(
                    path,
                    "must be the name of an environment variable that is set, not the key itself",
                )
            }
        })
    }
}

pub(super) fn holds_key(own: &Deployment) -> bool {
    own.api_key_env.is_some()
        || own.api_key_file.is_some()
        || (own.cloud.is_some() && !own.forward_key)
        || own.headers.keys().any(|name| may_carry_key(name))
        || own.base_url.split_once('?').is_some_and(|(_, query)| may_carry_key(query))
}
