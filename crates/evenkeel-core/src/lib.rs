//! The engine of [evenkeel](https://docs.rs/evenkeel): errors, retries, the policy and its driver, limits and money.
//!
//! Programs use it through the `evenkeel` crate. Whatever that crate does not export may change in any release.
#![allow(
    missing_docs,
    missing_debug_implementations,
    reason = "programs use this through the `evenkeel` crate"
)]

pub mod boxed;
#[cfg(feature = "http")]
pub mod classify;
pub mod error;
pub mod fleet;
pub mod lru;
pub mod pipeline;
pub mod policy;
mod retry;
#[cfg(feature = "http")]
pub mod secrets;
pub mod spend;
pub mod time;
pub mod usage;

pub use error::{ConfigError, Error, ErrorKind};
pub use pipeline::{
    Attempt, BreakerState, CacheUse, Event, Fallback, Guarded, Outcome, Part, Pipeline, PipelineBuilder,
    Registry, Request, SharedQuota,
};
pub use policy::backoff::Backoff;
pub use policy::priority::Priority;
pub use policy::retry_state::{Failure, ResetPolicy, RetryState, RetryStateBuilder};
pub use policy::settings::Preset;
pub use retry::{Retry, RetryEvent, retry, retry_if};
pub use spend::{Period, Price, SpendLimit};
pub use usage::Usage;
