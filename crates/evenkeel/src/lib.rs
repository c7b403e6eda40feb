//! Keeps LLM calls working when providers rate-limit, stall, fail inside a 200 or go down.

mod error;
#[cfg(feature = "json")]
pub mod output;
mod policy;
#[cfg(feature = "http")]
mod provider;
mod retry;
#[cfg(feature = "router")]
pub mod router;
#[cfg(feature = "json")]
pub mod tools;

pub use error::{ConfigError, Error, ErrorKind};
pub use policy::backoff::Backoff;
pub use policy::retry_state::{Failure, ResetPolicy, RetryState, RetryStateBuilder};
pub use retry::{Retry, RetryEvent, retry};
