//! The gateway: the router behind an HTTP server, with keys, limits and a few routes of its own.
//!
//! This crate is part of the `evenkeel` binary. Its API may change in any release.
#![allow(missing_docs, missing_debug_implementations, reason = "only the binary uses this crate")]

mod admin;
mod async_jobs;
mod auth;
mod connection;
mod eviction;
pub mod observe;
mod refusal_log;
mod request_body;
mod resources;
mod response_body;
mod server;

use std::future::poll_fn;
use std::pin::pin;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::task::Poll;
use std::time::Duration;

use evenkeel::router::{Body, Router, RouterBuilder};
use evenkeel::{Error, ErrorKind};
use evenkeel_client::Hooks;
use evenkeel_client::socket::yield_once;
use evenkeel_config::{Config, Shared};
use http::request::Parts;
use http::{Request, Response};
use hyper::body::Incoming;
use parking_lot::RwLock;

pub use server::{bind, serve};

use admin::AdminRoute;
use auth::Authenticator;
use connection::Surplus;
use observe::traces::CallersTrace;
use observe::{Observer, Snapshot};
use refusal_log::RefusalLog;
use resources::{Buffers, Caller, Callers, Phase};
use response_body::ResponseBody;

const OUT_OF_TIME: &str =
    "this gateway is shutting down, and the call did not finish within `drain_timeout`; send it again";

/// Builds a router with its transport. It is called at the start and at each reload.
pub type Connect = fn(&Config, RouterBuilder, Hooks) -> anyhow::Result<Router>;

pub struct Gateway {
    connect: Connect,
    current: RwLock<Arc<Setup>>,
    callers: Arc<Callers>,
    log: RefusalLog,
    async_jobs: OnceLock<async_jobs::AsyncJobs>,
    is_draining: AtomicBool,
    /// `drain_timeout` has passed.
    is_out_of_time: AtomicBool,
    /// Since the last eviction check, a call was refused because no permit was free.
    lacked_permit: AtomicBool,
    /// Since the last eviction check, a call was refused because calls in flight have reserved the remaining money.
    lacked_money: AtomicBool,
}

/// All that a reload replaces. A call keeps the one that it began with.
struct Setup {
    config: Config,
    shared: Shared,
    authenticator: Authenticator,
    router: Router,
    observer: Observer,
}

/// An error that the gateway returns itself, without calling a provider.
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
    fn new(config: Config, connect: Connect, previous: Option<&Self>) -> anyhow::Result<Self> {
        config.verify()?;
        if config.deployments().any(|(_, own)| own.price.is_none()) {
            evenkeel::internal::load_prices();
        }
        let authenticator = Authenticator::new(config.access()?, config.file.server.listen);
        let mut shared = previous.map(|previous| previous.shared.clone()).unwrap_or_default();
        let observer = previous.map(|previous| previous.observer.clone()).unwrap_or_default();
        let mut builder = config.router(&mut shared)?.on_event(observer.listener());
        if let Some(previous) = previous {
            builder = builder.replacing(&previous.router);
        }
        Ok(Self {
            router: connect(&config, builder, resources::CLIENT_HOOKS)?,
            config,
            shared,
            authenticator,
            observer,
        })
    }

    fn snapshot(&self) -> Snapshot {
        self.observer.snapshot(&self.config, &self.router, &self.shared)
    }
}

impl Gateway {
    pub fn new(config: Config, connect: Connect) -> anyhow::Result<Arc<Self>> {
        Ok(Arc::new(Self {
            connect,
            callers: Callers::new(Buffers::new(config.file.server.max_buffered.0)),
            current: RwLock::new(Arc::new(Setup::new(config, connect, None)?)),
            log: RefusalLog::default(),
            async_jobs: OnceLock::new(),
            is_draining: false.into(),
            is_out_of_time: false.into(),
            lacked_permit: false.into(),
            lacked_money: false.into(),
        }))
    }

    /// Takes `config` for new calls, or changes nothing if it is bad.
    pub fn reload(&self, config: Config) -> anyhow::Result<()> {
        let old = self.setup();
        let (was, is) = (&old.config.file.server, &config.file.server);
        anyhow::ensure!(
            (was.listen, was.max_connections) == (is.listen, is.max_connections),
            "a reload cannot change `listen` or `max_connections`; restart the gateway"
        );
        anyhow::ensure!(
            old.config.file.batch.store == config.file.batch.store,
            "a reload cannot change `store`; restart the gateway"
        );
        anyhow::ensure!(
            old.config.file.fleet == config.file.fleet,
            "a reload cannot change `[fleet]`; restart the gateway"
        );
        let setup = Arc::new(Setup::new(config, self.connect, Some(&old))?);
        self.callers.buffers.set_limit(setup.config.file.server.max_buffered.0);
        *self.current.write() = setup;
        Ok(())
    }

    pub async fn leave_fleet(&self) {
        self.setup().shared.clone().leave_fleet().await;
    }

    fn setup(&self) -> Arc<Setup> {
        self.current.read().clone()
    }

    /// The answer, or a 503 if the drain's time runs out first. The drain wakes every connection to see that.
    async fn respond(
        self: &Arc<Self>,
        request: Request<Incoming>,
        caller: &Arc<Caller>,
        surplus: Option<Surplus>,
    ) -> Response<ResponseBody> {
        caller.enter(Phase::Answering);
        // The router consumes the request. This copy is enough to format an error in the request's API.
        let (mut line, ()) = Request::new(()).into_parts();
        (line.method, line.uri) = (request.method().clone(), request.uri().clone());
        let mut answer = pin!(self.answer(request, caller, surplus));
        let response = poll_fn(|cx| match answer.as_mut().poll(cx) {
            Poll::Pending if self.is_out_of_time.load(Relaxed) => {
                Poll::Ready(self.refuse(&line, Refusal::new(503, ErrorKind::Overloaded, OUT_OF_TIME)))
            }
            polled => polled,
        })
        .await;
        ResponseBody::wrap(response, &line, self.clone(), caller.clone())
    }

    async fn answer(
        &self,
        request: Request<Incoming>,
        caller: &Caller,
        surplus: Option<Surplus>,
    ) -> Response<Body> {
        let (setup, (mut head, body)) = (self.setup(), request.into_parts());
        if let Some(response) = self.fetch(&setup, &head).await {
            return response;
        }
        if let Some(route) = AdminRoute::of(&head) {
            return route.answer(self, &setup, &head).unwrap_or_else(|refusal| self.refuse(&head, refusal));
        }
        if let Err(refusal) = setup.authenticator.admit_call(&mut head).and_then(|()| check_room(surplus)) {
            return self.refuse_call(&setup, &head, refusal);
        }
        caller.enter(Phase::Uploading);
        let body = request_body::read(body, &setup.config.file.server, caller).await;
        caller.enter(Phase::Answering);
        match body {
            Ok(body) => {
                let trace = CallersTrace::of(&head.headers);
                let response = trace.around(pin!(self.call(&setup, Request::from_parts(head, body)))).await;
                if !response.status().is_success() {
                    response.extensions().get().inspect(|error| self.note_shortage(error));
                }
                yield_once().await;
                response
            }
            Err(refusal) => self.refuse_call(&setup, &head, refusal),
        }
    }

    /// A call that is refused at once never appears in a queue, so this records that a stalled reader should be
    /// evicted.
    fn note_shortage(&self, error: &Error) {
        let may_soon_fit = error.retry_after().is_some_and(|wait| wait <= Duration::from_secs(1));
        match error.kind() {
            ErrorKind::QueueFull => self.lacked_permit.store(true, Relaxed),
            ErrorKind::BudgetExceeded if may_soon_fit => self.lacked_money.store(true, Relaxed),
            _ => {}
        }
    }

    /// Refuses a call, which counts as a failed request.
    fn refuse_call(&self, setup: &Setup, call: &Parts, refusal: Refusal) -> Response<Body> {
        setup.observer.refused(refusal.kind, &refusal.message);
        self.refuse(call, refusal)
    }

    fn refuse(&self, request: &Parts, refusal: Refusal) -> Response<Body> {
        self.log.warn(&format!("refused with {}: {} ({})", refusal.status, refusal.kind, refusal.message));
        refusal.answer(request)
    }
}

fn check_room(surplus: Option<Surplus>) -> Result<(), Refusal> {
    let message = match surplus {
        None => return Ok(()),
        Some(Surplus::Draining) => "this gateway is shutting down",
        Some(Surplus::MaxConnections) => {
            "this gateway has as many connections as `max_connections` allows; try again shortly, \
             or raise that limit"
        }
        Some(Surplus::Descriptors) => {
            "this gateway has no file descriptor left for another call; raise its limit (`ulimit -n`)"
        }
    };
    Err(Refusal::new(503, ErrorKind::Overloaded, message))
}
