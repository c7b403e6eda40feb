//! Several pipelines together: by name, and in order of preference.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::RwLock;

use super::{Attempt, Pipeline, Request};
use crate::pipeline::Scope;
use crate::policy::request::{Hedging, SPILL_AFTER};
use crate::{ConfigError, Error};

/// Pipelines in order of preference. A call's attempts at each add up, so fallback and retry never multiply.
///
/// ```
/// # use evenkeel_core as evenkeel;
/// use evenkeel::{Error, ErrorKind, Fallback, Pipeline};
/// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), Error> {
///
/// let models = Fallback::new(&Pipeline::builder("large").build()?).or(&Pipeline::builder("small").build()?);
/// let text = models
///     .call(|attempt| async move {
///         match attempt.pipeline() {
///             "large" => Err(Error::new(ErrorKind::QuotaExhausted, "no credit")),
///             model => Ok(format!("answered by {model}")),
///         }
///     })
///     .await?;
/// assert_eq!(text, "answered by small");
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Fallback {
    scopes: Vec<Arc<Scope>>,
    spill_after: Duration,
    hedging: Hedging,
}

impl Fallback {
    /// Starts with the preferred pipeline.
    pub fn new(first: &Pipeline) -> Self {
        Self { scopes: vec![first.scope.clone()], spill_after: SPILL_AFTER, hedging: Hedging::default() }
    }

    /// Adds the pipeline to try next.
    pub fn or(mut self, next: &Pipeline) -> Self {
        self.scopes.push(next.scope.clone());
        self
    }

    /// If a call would wait longer than this (for a retry, a rate limit or a free slot), it goes to the next
    /// pipeline instead. The default is 3 s.
    pub fn spill_after(mut self, wait: Duration) -> Self {
        self.spill_after = wait;
        self
    }

    /// If a call has not been answered after this long, starts a second attempt at the next pipeline (or the same
    /// one, if there is no other). The first answer is used, and the other attempt is dropped. Hedges count against
    /// the retry budget.
    pub fn hedge_after(mut self, wait: Duration) -> Self {
        self.hedging = Hedging::After(wait);
        self
    }

    /// Never starts a second attempt beside a slow one, even for an [adaptive](crate::PipelineBuilder::adaptive)
    /// pipeline.
    pub fn no_hedging(mut self) -> Self {
        self.hedging = Hedging::Off;
        self
    }

    /// Runs `operation` for each attempt. [`Attempt::pipeline`] says where it is going.
    pub async fn call<T, F, Fut>(&self, operation: F) -> Result<T, Error>
    where
        F: FnMut(Attempt) -> Fut,
        Fut: Future<Output = Result<T, Error>>,
    {
        self.request().call(operation).await
    }

    /// Starts a call with options, such as its size or timeout, or starts a stream.
    pub fn request(&self) -> Request<'_> {
        let mut request = Request::new(&self.scopes);
        request.spill_after = self.spill_after;
        request.hedging = self.hedging;
        request
    }
}

/// Pipelines by name, so that every part of a program shares them. Clones share the one registry.
///
/// ```
/// # use evenkeel_core as evenkeel;
/// use evenkeel::{Pipeline, Registry};
///
/// let registry = Registry::new();
/// registry.insert(Pipeline::builder("large").build()?);
/// registry.insert(Pipeline::builder("small").build()?);
/// let models = registry.fallback(["large", "small"])?;
/// assert!(registry.get("tiny").is_none());
/// # Ok::<(), evenkeel::ConfigError>(())
/// ```
#[derive(Clone, Debug, Default)]
pub struct Registry(Arc<RwLock<BTreeMap<String, Pipeline>>>);

impl Registry {
    /// An empty registry.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds `pipeline` under its own name, and returns any that it replaces.
    pub fn insert(&self, pipeline: Pipeline) -> Option<Pipeline> {
        self.0.write().insert(pipeline.name().to_owned(), pipeline)
    }

    /// The pipeline of that name.
    pub fn get(&self, name: &str) -> Option<Pipeline> {
        self.0.read().get(name).cloned()
    }

    /// The named pipelines in order of preference.
    pub fn fallback(
        &self,
        names: impl IntoIterator<Item = impl AsRef<str>>,
    ) -> Result<Fallback, ConfigError> {
        let find = |name: &str| {
            let unknown =
                || ConfigError::new("fallback", format!("names {name:?}, which is not in the registry"));
            self.get(name).ok_or_else(unknown)
        };
        let mut pipelines = names.into_iter().map(|name| find(name.as_ref()));
        let first =
            pipelines.next().ok_or_else(|| ConfigError::new("fallback", "needs at least one name"))??;
        pipelines.try_fold(Fallback::new(&first), |chain, next| Ok(chain.or(&next?)))
    }
}
