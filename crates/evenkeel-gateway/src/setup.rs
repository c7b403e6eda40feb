//! All that a reload replaces. A call keeps the setup that it began with.

use evenkeel::router::Router;
use evenkeel_config::{Config, Shared};
use evenkeel_core::pipeline::ClientSettings;
use evenkeel_router::host::add_client;

use crate::auth::{Authenticator, Identity, client_id};
use crate::observe::{Observer, Snapshot};
use crate::{Connect, resources};

pub(crate) struct Setup {
    pub(crate) config: Config,
    pub(crate) shared: Shared,
    pub(crate) authenticator: Authenticator,
    pub(crate) router: Router,
    pub(crate) observer: Observer,
}

impl Setup {
    pub(crate) fn new(config: Config, connect: Connect, previous: Option<&Self>) -> anyhow::Result<Self> {
        // Whatever can be refused comes before anything that the running gateway would notice.
        config.verify()?;
        let (access, access_log) = (config.access()?, config.open_access_log()?);
        if previous.is_some() {
            connect(&config, config.offline_router()?, resources::CLIENT_HOOKS)?;
        }

        let mut shared = previous.map(|previous| previous.shared.clone()).unwrap_or_default();
        let observer = previous.map(|previous| previous.observer.clone()).unwrap_or_default();
        let requests = observer.requests.clone();
        let mut builder = config.router(&mut shared)?.on_event(observer.listener());
        builder = builder.on_report(move |report| requests.add(report));
        for (name, client) in config.clients(&mut shared)? {
            let policy = client.policy.on_event(observer.client_listener(name));
            builder = add_client(builder, ClientSettings { id: client_id(name), policy, ..client });
        }
        if let Some(previous) = previous {
            builder = builder.replacing(&previous.router);
        }
        let router = connect(&config, builder, resources::CLIENT_HOOKS)?;
        observer.requests.log_to(access_log)?;
        let replaced = previous.map(|previous| &previous.authenticator);
        let authenticator = Authenticator::new(access, &router, config.file.server.listen, replaced);
        Ok(Self { config, shared, authenticator, router, observer })
    }

    pub(crate) fn snapshot(&self, viewer: &Identity) -> Snapshot {
        self.observer.snapshot(viewer, &self.config, &self.router, &self.shared)
    }
}
