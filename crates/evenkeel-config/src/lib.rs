//! The config: from a file, or from `--upstream` or `--demo`. Every command reads it here, so all refuse alike.
//!
//! This crate is part of the `evenkeel` binary. Its API may change in any release.
#![allow(missing_docs, missing_debug_implementations, reason = "only the binary uses this crate")]

mod access;
mod build;
mod checks;
mod clients;
pub mod file;
mod fleet;
mod policy;
mod private;
mod runtime;
mod source;
mod state_path;
mod steps;
pub mod toml_file;
mod usage;
mod values;

use std::net::SocketAddr;
use std::path::{Path, PathBuf};

pub use access::{Access, ClientKeys, read_key_file};
pub use build::NullTransport;
pub use runtime::Runtime;
pub use usage::UsageSource;
pub use values::{Api, Commit};

use file::{Deployment, File, Route};
use source::ConfigText;

const DEMO: &str = r#"
preset = "interactive"
retry = { max_attempts = 6, delay = "200ms" }

[deployments.demo]
base_url = "http://demo.invalid/v1"
price = { input = 2.50, output = 10.00 }
"#;

/// A config whose policies are sound. It holds no state, and keys and files are read only when a [`Runtime`] loads it.
pub struct Config {
    pub file: File,
    source: ConfigText,
    /// Relative paths in the file start here.
    folder: PathBuf,
    /// The deployments' names and the routes' models, in the order of the file.
    order: (Vec<String>, Vec<String>),
    /// Calls go to the simulated provider.
    pub is_demo: bool,
    /// The only client key of a gateway that belongs to one program, if it needs one.
    pub private_key: Option<String>,
}

impl Config {
    pub fn load(path: &Path) -> anyhow::Result<Self> {
        let config = Self::parse(&path.display().to_string(), toml_file::read(path)?)?;
        Ok(Self { folder: path.parent().map(Path::to_owned).unwrap_or_default(), ..config })
    }

    /// One deployment with the defaults. It is sent the key in `api_key_env`, or else the caller's own.
    pub fn upstream(url: &str, api_key_env: Option<&str>) -> anyhow::Result<Self> {
        let deployment = Deployment {
            base_url: url.to_owned(),
            api_key_env: api_key_env.map(str::to_owned),
            forward_key: api_key_env.is_none(),
            ..Deployment::default()
        };
        let file = File { deployments: [("upstream".into(), deployment)].into(), ..File::default() };
        let source = ConfigText { name: "--upstream".into(), text: String::new() };
        Self::checked(file, source, (vec!["upstream".into()], Vec::new()))
    }

    /// A route over the simulated provider.
    pub fn demo() -> anyhow::Result<Self> {
        Ok(Self { is_demo: true, ..Self::parse("--demo", DEMO.into())? })
    }

    pub fn parse(name: &str, text: String) -> anyhow::Result<Self> {
        let file = toml_file::parse(name, &text)?;
        let source = ConfigText { name: name.into(), text };
        let order = (source.order_of("deployments"), source.order_of("routes"));
        Self::checked(file, source, order)
    }

    fn checked(file: File, source: ConfigText, order: (Vec<String>, Vec<String>)) -> anyhow::Result<Self> {
        let config = Self { file, source, folder: PathBuf::new(), order, is_demo: false, private_key: None };
        config.check()?;
        config.check_clients()?;
        config.fleet(false)?;
        config.check_router(config.offline_router()?)?;
        Ok(config)
    }

    /// Takes `--listen` over the file's address.
    pub fn listening_on(mut self, address: Option<SocketAddr>) -> Self {
        self.file.server.listen = address.unwrap_or(self.file.server.listen);
        self
    }

    /// Takes `--commit` over all that the file says. A gateway for one program has no named clients.
    pub fn committing_at(mut self, commit: Option<Commit>) -> Self {
        let routes = self.file.routes.values_mut().map(|route| &mut route.streams);
        let deployments = self.file.deployments.values_mut().map(|own| &mut own.streams);
        for streams in routes.chain(deployments) {
            streams.commit = commit.or(streams.commit);
        }
        self
    }

    /// In the order of the file, which is the order of the one route if the file has none.
    pub fn deployments(&self) -> impl Iterator<Item = (&String, &Deployment)> {
        self.order.0.iter().filter_map(|name| self.file.deployments.get_key_value(name))
    }

    pub fn routes(&self) -> impl Iterator<Item = (&String, &Route)> {
        self.order.1.iter().filter_map(|model| self.file.routes.get_key_value(model))
    }

    /// A path that the file gives, from the working directory.
    pub fn resolve(&self, path: impl AsRef<Path>) -> PathBuf {
        self.folder.join(path)
    }

    /// Whether any spend is limited, overall or for a client.
    pub fn limits_spend(&self) -> bool {
        self.file.spend.as_ref().is_some_and(|spend| spend.limit.is_some())
            || self.file.clients.values().any(|client| client.spend.is_some())
    }
}
