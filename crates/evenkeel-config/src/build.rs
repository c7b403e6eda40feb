//! Makes routers from a config.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::Path;

use evenkeel::router::{Payload, Router, RouterBuilder, Sending, Transport};
use evenkeel::{Error, PipelineBuilder};
use evenkeel_store::state_file::StateFile;

use crate::policy::{self, Set};
use crate::shared::LimitError;
use crate::{Config, Shared, file};

impl Config {
    /// The router, with its keys read and its state file open if it has a limit.
    pub fn router(&self, shared: &mut Shared) -> anyhow::Result<RouterBuilder> {
        // First without lasting effects, so that a bad reload leaves the running limit as it was.
        self.verify_router()?;
        if shared.fleet.is_none() {
            shared.fleet = self.fleet(true)?;
        }
        shared.use_state_file(self.state_path());
        self.limit_spend(shared)?;
        shared.read_totals();
        let records_usage = self.file.spend.is_some() || !self.file.clients.is_empty();
        Ok(self.builder(shared, true)?.ledger(shared.ledger(), records_usage))
    }

    /// The same policies with no keys and no files, for a transport that only pretends.
    pub fn offline_router(&self) -> anyhow::Result<RouterBuilder> {
        let mut shared = Shared::default();
        self.limit_spend(&mut shared)?;
        self.builder(&mut shared, false)
    }

    /// Finishes a builder of this config's over `transport`.
    pub fn build(&self, builder: RouterBuilder, transport: impl Transport) -> anyhow::Result<Router> {
        builder.build(transport).map_err(|error| self.source.explain(&error))
    }

    /// Refuses keys, files and addresses that `serve` would, but locks no file that a running gateway may hold.
    pub fn verify(&self) -> anyhow::Result<()> {
        self.verify_router()?;
        self.access()?;
        if let Some(path) = self.file.spend.as_ref().and_then(|spend| spend.file.as_ref()) {
            let checked = StateFile::new(&self.resolve(path)).check();
            checked.map_err(|cause| self.source.wrong(&["spend", "file"], format!("is wrong: {cause}")))?;
        }
        if let Some(path) = self.file.server.access_log.as_ref().map(|path| self.resolve(path))
            && (path.is_dir() || !path.with_file_name(".").is_dir())
        {
            let problem = r#"must be a file in a folder that exists, or "-" for standard output"#;
            return Err(self.source.wrong(&["server", "access_log"], problem));
        }
        Ok(())
    }

    fn verify_router(&self) -> anyhow::Result<()> {
        self.fleet(true)?;
        self.build(self.builder(&mut Shared::default(), true)?, NullTransport).map(drop)
    }

    /// Refuses a policy that is wrong in itself, whatever the environment holds.
    pub(super) fn verify_policies(&self) -> anyhow::Result<()> {
        self.fleet(false)?;
        self.build(self.offline_router()?, NullTransport).map(drop)
    }

    /// Makes an HTTP client with `make`, which is given the text of any `extra_ca_file`.
    pub fn with_extra_ca<T>(
        &self,
        make: impl FnOnce(Option<&str>) -> anyhow::Result<T>,
    ) -> anyhow::Result<T> {
        let Some(path) = &self.file.server.extra_ca_file else { return make(None) };
        crate::toml_file::read(&self.resolve(path)).and_then(|pem| make(Some(&pem))).map_err(|error| {
            self.source.wrong(&["server", "extra_ca_file"], format!("cannot be used: {error:#}"))
        })
    }

    fn limit_spend(&self, shared: &mut Shared) -> anyhow::Result<()> {
        let spend = self.file.spend.as_ref();
        let limit = spend.and_then(|spend| Some(shared.limit_spend(None, spend.limit?, spend.per.into())));
        shared.overall_limit = limit.transpose().map_err(|error| self.spend_error(&error))?;
        Ok(())
    }

    pub(super) fn spend_error(&self, error: &LimitError) -> anyhow::Error {
        self.source.wrong(&["spend", error.setting], &error.problem)
    }

    /// Opens `access_log` to add to it, if it is set.
    pub fn open_access_log(&self) -> anyhow::Result<Option<Box<dyn Write + Send>>> {
        match &self.file.server.access_log {
            None => Ok(None),
            Some(path) if path.as_os_str() == "-" => Ok(Some(Box::new(io::stdout()))),
            Some(path) => match open_log(&self.resolve(path)) {
                Ok(file) => Ok(Some(Box::new(file))),
                Err(cause) => {
                    Err(self.source.wrong(&["server", "access_log"], format!("cannot be opened: {cause}")))
                }
            },
        }
    }

    fn builder(&self, shared: &mut Shared, reads_keys: bool) -> anyhow::Result<RouterBuilder> {
        let mut builder =
            Router::builder().set(self.file.cache.as_ref().map(policy::cache), RouterBuilder::cache);
        builder = builder.max_body(self.file.server.max_body.0).max_buffered(self.file.server.max_buffered.0);
        for (name, own) in self.deployments() {
            let mut deployment = policy::deployment(&self.file, own, self.policy(name, own, shared));
            if let (true, Some(variable)) = (reads_keys, &own.api_key_env) {
                deployment =
                    deployment.api_key(self.variable(&["deployments", name, "api_key_env"], variable)?);
            }
            if let (true, Some(path)) = (reads_keys, &own.api_key_file) {
                deployment = deployment.api_key_file(self.resolve(path));
            }
            if let Some(cloud) = own.cloud {
                deployment = deployment.cloud(cloud.into()).simulate_cloud(!reads_keys);
                deployment =
                    own.region.iter().fold(deployment, |deployment, region| deployment.region(region));
            }
            builder = builder.deployment(deployment);
        }
        Ok(self
            .routes()
            .map(|(model, route)| policy::route(model, route))
            .fold(builder, RouterBuilder::route))
    }

    fn policy(&self, name: &str, own: &file::Deployment, shared: &mut Shared) -> PipelineBuilder {
        policy::pipeline(&self.file, name, own)
            .set(shared.spend_limit(), PipelineBuilder::spend_limit)
            .set(shared.fleet.as_ref(), PipelineBuilder::fleet)
            .set(own.quota.as_ref().map(|name| shared.quota(name)), PipelineBuilder::quota)
    }
}

/// Opens a file to add lines to it. A last line that a full disk or a crash has cut is ended first.
fn open_log(path: &Path) -> io::Result<File> {
    let (mut log, mut last) = (File::options().append(true).create(true).open(path)?, [b'\n']);
    if path.is_file()
        && let Ok(mut earlier) = File::open(path)
        && earlier.seek(SeekFrom::End(-1)).and_then(|_| earlier.read(&mut last)).is_ok()
        && last != [b'\n']
    {
        // The disk may still be full, which must not stop the gateway.
        let _ = log.write_all(b"\n");
    }
    Ok(log)
}

/// The transport of a router that is built only to be checked.
pub struct NullTransport;

impl Transport for NullTransport {
    fn send(&self, _: http::Request<Payload>) -> Sending<'_> {
        Box::pin(async { Err(Error::other("this router sends nothing")) })
    }
}
