//! Makes routers from a config.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::Path;

use evenkeel::router::{Payload, Router, RouterBuilder, Sending, Transport};
use evenkeel::{Error, PipelineBuilder};
use evenkeel_store::state_file::StateFile;

use crate::policy::{self, Set};
use crate::{Config, Runtime, file};

impl Config {
    /// The policies with no keys and no files, for a transport that only pretends.
    pub fn offline_router(&self) -> anyhow::Result<RouterBuilder> {
        self.builder(Router::builder(), &mut Runtime::default(), false)
    }

    /// Finishes a builder of this config's over `transport`.
    pub fn build(&self, builder: RouterBuilder, transport: impl Transport) -> anyhow::Result<Router> {
        builder.build(transport).map_err(|error| self.source.explain(&error))
    }

    /// Refuses keys, files and addresses that `serve` would, but locks no file that a running gateway may hold.
    pub fn verify(&self) -> anyhow::Result<()> {
        self.fleet(true)?;
        self.check_router(self.builder(Router::builder(), &mut Runtime::default(), true)?)?;
        self.access()?;
        self.check_files()
    }

    /// Refuses a state file or an access log that could not be used, without making or changing either.
    pub fn check_files(&self) -> anyhow::Result<()> {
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

    pub(super) fn check_router(&self, builder: RouterBuilder) -> anyhow::Result<()> {
        builder.check().map(drop).map_err(|error| self.source.explain(&error))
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

    /// Adds the whole config to `base`, with the accounts and totals that `runtime` has under its names.
    pub(super) fn builder(
        &self,
        base: RouterBuilder,
        runtime: &mut Runtime,
        reads_keys: bool,
    ) -> anyhow::Result<RouterBuilder> {
        let spend = self.file.spend.as_ref();
        let limit = spend.and_then(|spend| Some(runtime.total(None, spend.limit?, spend.per.into())));
        runtime.overall_limit =
            limit.transpose().map_err(|error| self.source.wrong(&["spend", "limit"], error.problem()))?;
        let mut builder = base.set(self.file.cache.as_ref().map(policy::cache), RouterBuilder::cache);
        builder = builder.max_body(self.file.server.max_body.0).max_buffered(self.file.server.max_buffered.0);
        for (name, own) in self.deployments() {
            let mut deployment = policy::deployment(&self.file, own, self.policy(name, own, runtime));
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
        for (name, own) in &self.file.clients {
            builder = builder.client(self.client(name, own, runtime)?);
        }
        Ok(self
            .routes()
            .map(|(model, route)| policy::route(model, route))
            .fold(builder, RouterBuilder::route))
    }

    fn policy(&self, name: &str, own: &file::Deployment, runtime: &mut Runtime) -> PipelineBuilder {
        policy::pipeline(&self.file, name, own)
            .set(runtime.overall_limit.as_ref(), PipelineBuilder::spend_limit)
            .set(runtime.fleet.as_ref(), PipelineBuilder::fleet)
            .set(own.quota.as_ref().map(|name| runtime.quota(name)), PipelineBuilder::quota)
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
