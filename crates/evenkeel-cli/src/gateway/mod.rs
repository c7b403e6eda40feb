//! The gateway: the router behind an HTTP server, with keys, limits and a few routes of its own.

mod connection;
mod door;
mod intake;
mod later;
mod own;
mod server;

use std::pin::pin;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use evenkeel::ErrorKind;
use evenkeel::router::{Body, Router};
use http::request::Parts;
use http::{Request, Response};
use hyper::body::Incoming;
use parking_lot::RwLock;

pub use server::{bind, serve};

use crate::config::{Config, Shared};
use crate::observe::traces::CallersTrace;
use crate::observe::{Observer, Snapshot};
use crate::wire::step_aside;
use door::Door;
use intake::Intake;
use own::OwnRoute;

pub struct Gateway {
    current: RwLock<Arc<Setup>>,
    intake: Intake,
    later: OnceLock<later::Later>,
    is_draining: AtomicBool,
}

/// All that a reload replaces. A call keeps the one that it began with.
struct Setup {
    config: Config,
    shared: Shared,
    door: Door,
    router: Router,
    observer: Observer,
}

/// Why a request goes no further than the gateway.
struct Refusal {
    status: u16,
    kind: ErrorKind,
    message: String,
}

impl Refusal {
    fn new(status: u16, kind: ErrorKind, message: impl Into<String>) -> Self {
        Self { status, kind, message: message.into() }
    }

    fn answer(self, request: &Parts) -> Response<Body> {
        evenkeel::internal::refusal(request, self.status, self.kind, &self.message)
    }
}

impl Setup {
    fn new(config: Config, previous: Option<&Self>) -> anyhow::Result<Self> {
        config.verify()?;
        if config.deployments().any(|(_, own)| own.price.is_none()) {
            evenkeel::internal::load_prices();
        }
        let door = Door::new(config.access()?, config.file.server.listen);
        let mut shared = previous.map(|previous| previous.shared.clone()).unwrap_or_default();
        let observer = previous.map(|previous| previous.observer.clone()).unwrap_or_default();
        let mut builder = config.router(&mut shared)?.on_event(observer.listener());
        if let Some(previous) = previous {
            builder = builder.replacing(&previous.router);
        }
        Ok(Self { router: config.connect(builder)?, config, shared, door, observer })
    }

    fn snapshot(&self) -> Snapshot {
        self.observer.snapshot(&self.config, &self.router, &self.shared)
    }

    fn turn_away(&self, call: &Parts, refusal: Refusal) -> Response<Body> {
        self.observer.refused(refusal.kind, &refusal.message);
        refusal.answer(call)
    }
}

impl Gateway {
    pub fn new(config: Config) -> anyhow::Result<Arc<Self>> {
        let current = RwLock::new(Arc::new(Setup::new(config, None)?));
        Ok(Arc::new(Self {
            current,
            intake: Intake::default(),
            later: OnceLock::new(),
            is_draining: AtomicBool::new(false),
        }))
    }

    /// Takes `config` for new calls, or changes nothing if it is bad.
    pub fn reload(&self, config: Config) -> anyhow::Result<()> {
        let old = self.setup();
        let (was, is) = (&old.config.file.server, &config.file.server);
        anyhow::ensure!(
            (was.listen, was.max_connections) == (is.listen, is.max_connections),
            "`listen` and `max_connections` change only at a restart"
        );
        anyhow::ensure!(
            old.config.file.batch.store == config.file.batch.store,
            "`store` changes only at a restart"
        );
        anyhow::ensure!(old.config.file.fleet == config.file.fleet, "`[fleet]` changes only at a restart");
        let setup = Arc::new(Setup::new(config, Some(&old))?);
        *self.current.write() = setup;
        Ok(())
    }

    pub async fn leave_fleet(&self) {
        self.setup().shared.clone().leave_fleet().await;
    }

    fn setup(&self) -> Arc<Setup> {
        self.current.read().clone()
    }

    /// `is_surplus` is set on a connection past the limit, which is served only the gateway's own routes.
    async fn answer(&self, request: Request<Incoming>, is_surplus: bool) -> Response<Body> {
        let (setup, (mut head, body)) = (self.setup(), request.into_parts());
        if let Some(response) = self.fetch(&setup, &head).await {
            return response;
        }
        if let Some(route) = OwnRoute::of(&head) {
            return route.answer(self, &setup, &head).unwrap_or_else(|refusal| refusal.answer(&head));
        }
        if let Err(refusal) = setup.door.admit_call(&mut head).and_then(|()| self.check_room(is_surplus)) {
            return setup.turn_away(&head, refusal);
        }
        match self.intake.read(body, &setup.config.file.server).await {
            Ok(body) => {
                let trace = CallersTrace::of(&head.headers);
                let response = trace.around(pin!(self.call(&setup, Request::from_parts(head, body)))).await;
                step_aside().await;
                response
            }
            Err(refusal) => setup.turn_away(&head, refusal),
        }
    }

    fn check_room(&self, is_surplus: bool) -> Result<(), Refusal> {
        let message = match (is_surplus, self.is_draining.load(Relaxed)) {
            (false, _) => return Ok(()),
            (true, true) => "this gateway is shutting down",
            (true, false) => "this gateway has as many connections as `max_connections` allows",
        };
        Err(Refusal::new(503, ErrorKind::Overloaded, message))
    }
}
