//! The engine for Rust closures that return any type.

mod chain;
mod request;
mod stream;

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use futures_core::Stream;
use tokio::time::Instant;

pub use chain::{Fallback, Registry};
pub use request::{Attempt, Request};
pub use stream::{Guarded, Part};

use super::{BreakerState, PipelineBuilder, Plan, Prepared, Scope, Size, Target, drive};
use crate::policy::class::Class;
use crate::policy::request::Terms;
use crate::{ConfigError, Error};

/// Protects the calls to one deployment. It retries them, keeps to the limits that are set or that it finds,
/// waits out short outages, and applies timeouts.
///
/// Clones share one breaker, queue and quota, so make one for each deployment and keep it.
///
/// ```
/// # use evenkeel_core as evenkeel;
/// use evenkeel::{Error, Pipeline};
/// use std::time::Duration;
/// # async fn complete(prompt: &str) -> Result<String, Error> { Ok(prompt.to_uppercase()) }
/// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), Error> {
///
/// let pipeline = Pipeline::builder("gpt-4o")
///     .total_timeout(Duration::from_secs(45))
///     .attempt_timeout(Duration::from_secs(20))
///     .max_attempts(4)
///     .concurrency(8, 32)
///     .build()?;
/// let text = pipeline.call(|| complete("hello")).await?;
/// # assert_eq!(text, "HELLO"); Ok(()) }
/// ```
#[derive(Clone)]
pub struct Pipeline {
    scope: Arc<Scope>,
}

impl Pipeline {
    /// Starts a pipeline. Its name appears in events and spans, and is the model's name for listed prices.
    pub fn builder(name: impl Into<String>) -> PipelineBuilder {
        PipelineBuilder::new(name.into().into())
    }

    pub(super) fn new(target: Target) -> Result<Self, ConfigError> {
        let name = target.name.clone();
        let scope = Arc::new(Scope::new(Arc::new(target), &name, super::KeyOwner::Deployment));
        if scope.target.spend.is_some() && scope.cost(crate::Usage::default()).is_none() {
            return Err(ConfigError::new(
                "price",
                format!("is not known for {name:?}, and `spend_limit` needs it"),
            ));
        }
        scope.target.activate();
        Ok(Self { scope })
    }

    /// The name that it was built with.
    pub fn name(&self) -> &str {
        &self.scope.target.name
    }

    /// Calls `operation` once for each attempt. It must be safe to repeat; see [`request`](Self::request) if it is
    /// not.
    ///
    /// It runs one attempt at a time. See [`PipelineBuilder::adaptive`] to race one that is late.
    pub async fn call<T, F, Fut>(&self, mut operation: F) -> Result<T, Error>
    where
        F: FnMut() -> Fut,
        Fut: Future<Output = Result<T, Error>>,
    {
        let plan = Plan::new(
            std::slice::from_ref(&self.scope),
            Terms::new(Instant::now()),
            Class::default(),
            Size::default(),
        );
        let prepare =
            |_| std::future::ready(Ok(Prepared { request: (), size: Size::default(), progress: None }));
        let mut result = None;
        drive(
            &plan,
            prepare,
            |_, (), _, _| operation(),
            |_, delivery| result = Some(delivery.map(|(answer, _)| answer)),
        )
        .await;
        result.unwrap_or_else(undelivered)
    }

    /// Opens a stream. Failures before its first item are retried. See [`Request::stream`].
    pub async fn stream<T, S, F, Fut>(&self, mut open: F) -> Result<Guarded<S, T>, Error>
    where
        F: FnMut() -> Fut,
        Fut: Future<Output = Result<S, Error>>,
        S: Stream<Item = Result<T, Error>>,
    {
        self.request().stream(|_| open()).await
    }

    /// Starts a call with options: its size, its timeout, or that it has side effects.
    pub fn request(&self) -> Request<'_> {
        Request::new(std::slice::from_ref(&self.scope))
    }

    /// Whether calls are going through.
    pub fn breaker_state(&self) -> BreakerState {
        self.scope.state(Instant::now()).0
    }

    /// Refuses every call as `circuit_open` until [`close_breaker`](Self::close_breaker).
    pub fn hold_breaker_open(&self) {
        self.scope.target.live.is_held.store(true, Relaxed);
    }

    /// Lets calls through again at once, whatever was stopping them: a hold, failures, parking or a pause.
    pub fn close_breaker(&self) {
        self.scope.target.live.is_held.store(false, Relaxed);
        self.scope.reset();
    }
}

fn undelivered<T>() -> Result<T, Error> {
    Err(Error::other("internal error: a call has ended with no result"))
}

impl std::fmt::Debug for Pipeline {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Pipeline").field("name", &self.name()).finish_non_exhaustive()
    }
}
