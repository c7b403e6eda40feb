//! All that a reload replaces. A call keeps the setup that it began with.

use std::sync::Arc;

use evenkeel::router::Router;
use evenkeel_config::{Config, Runtime};

use crate::Connect;
use crate::auth::{Authenticator, Identity};
use crate::callers::Callers;
use crate::observe::{Observer, Snapshot};

pub(crate) struct Setup {
    pub(crate) config: Config,
    pub(crate) runtime: Runtime,
    pub(crate) authenticator: Authenticator,
    pub(crate) router: Router,
    pub(crate) observer: Observer,
}

impl Setup {
    pub(crate) fn new(
        config: Config,
        connect: Connect,
        callers: &Arc<Callers>,
        previous: Option<&Self>,
    ) -> anyhow::Result<Self> {
        // Whatever can be refused comes before anything that the running gateway would notice.
        let access = config.access()?;
        config.check_files()?;
        let (access_log, transport) = (config.open_access_log()?, connect(&config, Some(callers.clone()))?);

        let mut runtime = previous.map(|previous| previous.runtime.clone()).unwrap_or_default();
        let observer = previous.map(|previous| previous.observer.clone()).unwrap_or_default();
        let base = Router::builder().on_event(observer.listener()).on_report(observer.reporter());
        let router = runtime.load(&config, base, transport)?;
        if !config.file.clients.is_empty() {
            observer.keep_clients_apart();
        }
        observer.requests.log_to(access_log)?;
        let replaced = previous.map(|previous| &previous.authenticator);
        let authenticator = Authenticator::new(access, &router, config.file.server.listen, replaced);
        Ok(Self { config, runtime, authenticator, router, observer })
    }

    pub(crate) fn snapshot(&self, viewer: &Identity) -> Snapshot {
        self.observer.snapshot(viewer, &self.config, &self.router, &self.runtime)
    }
}
