//! Keeps LLM calls working when providers rate-limit, stall, fail inside a 200 or go down.

mod error;
#[cfg(feature = "router")]
#[doc(hidden)]
pub mod internal;
#[cfg(feature = "json")]
pub mod output;
mod pipeline;
mod policy;
#[cfg(feature = "http")]
mod provider;
mod recent;
mod retry;
#[cfg(feature = "router")]
pub mod router;
mod spend;
mod time;
#[cfg(feature = "json")]
pub mod tools;
mod usage;

pub use error::{ConfigError, Error, ErrorKind};
pub use pipeline::{
    Attempt, BreakerState, CacheUse, Event, Fallback, Guarded, Outcome, Part, Pipeline, PipelineBuilder,
    Preset, Registry, Request, SharedQuota,
};
pub use policy::backoff::Backoff;
pub use policy::retry_state::{Failure, ResetPolicy, RetryState, RetryStateBuilder};
pub use retry::{Retry, RetryEvent, retry};
pub use spend::{Period, Price, SpendLimit};
pub use usage::Usage;
