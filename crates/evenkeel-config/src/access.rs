//! Reads the keys with which callers and operators use a gateway.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::ensure;

use crate::checks::holds_key;
use crate::{Config, toml_file};

/// Who may use a gateway.
pub struct Access {
    pub client_keys: Vec<String>,
    pub admin_keys: Vec<String>,
    /// They read all that an admin key can, and change nothing.
    pub monitor_keys: Vec<String>,
    pub named: Vec<ClientKeys>,
    /// The key of the one program that the gateway belongs to.
    pub private_key: Option<String>,
    /// Some deployment holds a provider's key.
    pub lends_keys: bool,
}

/// One named client's keys. It has two while one replaces the other.
pub struct ClientKeys {
    pub client: String,
    pub keys: Vec<String>,
    /// Where they came from, if that may be replaced.
    pub file: Option<PathBuf>,
}

fn split(list: &str) -> Vec<String> {
    list.split([',', '\n']).map(str::trim).filter(|key| !key.is_empty()).map(Into::into).collect()
}

/// The keys in a client's `key_file`, which has none if they have been revoked. The error quotes none of it.
pub fn read_key_file(path: &Path) -> anyhow::Result<Vec<String>> {
    // Reading a pipe would wait for ever.
    ensure!(!path.exists() || path.is_file(), "{} is not a file", path.display());
    let keys = split(&toml_file::read(path)?);
    let is_sendable = |key: &String| key.bytes().all(|byte| (b' '..=b'~').contains(&byte));
    ensure!(keys.iter().all(is_sendable), "{} holds a key that is not printable ASCII", path.display());
    Ok(keys)
}

impl Config {
    /// Reads the gateway's own keys, and refuses to leave stored keys unguarded.
    pub fn access(&self) -> anyhow::Result<Access> {
        self.check_exposure()?;
        let server = &self.file.server;
        let client_keys = self.keys_in(&["server", "client_keys_env"], &server.client_keys_env)?;
        let admin_keys = self.keys_in(&["server", "admin_keys_env"], &server.admin_keys_env)?;
        let monitor_path = ["server", "monitor_keys_env"];
        let monitor_keys = self.keys_in(&monitor_path, &server.monitor_keys_env)?;

        let mut owners = BTreeMap::new();
        owners.extend(client_keys.iter().map(|key| (key.clone(), "`client_keys_env`".to_owned())));
        owners.extend(admin_keys.iter().map(|key| (key.clone(), "`admin_keys_env`".to_owned())));
        let mut claim = |path: &[&str], keys: &[String], owner: String| {
            if let Some(other) = keys.iter().find_map(|key| owners.get(key)) {
                return Err(self
                    .source
                    .wrong(path, format!("has the same key as {other}; give each its own")));
            }
            owners.extend(keys.iter().map(|key| (key.clone(), owner.clone())));
            Ok(())
        };
        claim(&monitor_path, &monitor_keys, "`monitor_keys_env`".into())?;
        let mut named = Vec::new();
        for (name, own) in &self.file.clients {
            let file = own.key_file.as_ref().map(|path| self.resolve(path));
            let path = ["clients", name, if file.is_some() { "key_file" } else { "key_env" }];
            let unusable = |error| self.source.wrong(&path, format!("cannot be used: {error:#}"));
            let keys = match &file {
                Some(file) => read_key_file(file).map_err(unusable)?,
                None => self.keys_in(&path, &own.key_env)?,
            };
            claim(&path, &keys, format!("the client {name:?}"))?;
            named.push(ClientKeys { client: name.clone(), keys, file });
        }
        let lends_keys = self.file.deployments.values().any(holds_key);
        Ok(Access {
            client_keys,
            admin_keys,
            monitor_keys,
            named,
            private_key: self.private_key.clone(),
            lends_keys,
        })
    }

    fn keys_in(&self, path: &[&str], variable: &Option<String>) -> anyhow::Result<Vec<String>> {
        let Some(variable) = variable else { return Ok(Vec::new()) };
        let keys = split(&self.variable(path, variable)?);
        if keys.is_empty() {
            return Err(self.source.wrong(path, format!("names {variable}, which holds no key")));
        }
        Ok(keys)
    }
}
