//! Keeps LLM calls working when providers rate-limit, stall, fail inside a 200 or go down.
//!
//! Give a failure its [`ErrorKind`], or let `Error::from_response` read it from the provider's reply, and wrap
//! the call:
//!
//! ```
//! use evenkeel::{Error, Pipeline, retry};
//! use std::time::Duration;
//! # async fn complete(prompt: &str) -> Result<String, Error> { Ok(prompt.to_uppercase()) }
//! # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), Error> {
//!
//! let text = retry(|| complete("hello")).await?;
//!
//! // For a service: one pipeline for each model, shared by every task.
//! let pipeline = Pipeline::builder("gpt-6.1-sol").total_timeout(Duration::from_secs(45)).concurrency(8, 32).build()?;
//! let text = pipeline.call(|| complete("hello")).await?;
//! # assert_eq!(text, "HELLO"); Ok(()) }
//! ```
//!
//! | To | Use | Feature |
//! |---|---|---|
//! | repeat one call | [`retry()`], or [`retry_if`] for your own error type | |
//! | add timeouts, a breaker, a queue, rates and a spend limit | [`Pipeline`] | |
//! | guard a stream | [`Request::stream`] | |
//! | fall back or hedge | [`Fallback`], [`Registry`] | |
//! | pace a poller or a reconnecting stream | [`RetryState`] | |
//! | classify a provider's reply, and follow its rate-limit headers | `Error::from_response`, `Attempt::report_headers` | `http` |
//! | do all of that for raw HTTP requests | `router::Router` | `router` |
//! | fall back to a deployment that speaks another API | `router::Deployment::translate_to` | `router` |
//! | share limits, pauses and breakers between processes | `Fleet` | `fleet` |
//! | read a reply into a checked type | `output::Validator` | `json` |
//! | run a tool once, however often its turn is repeated | `tools::Ledger` | `json`, `sqlite` or `postgres` |
//!
//! No feature is on by default, and without them there is no HTTP stack, TLS or database. The `evenkeel-adapters`
//! crate puts the router under tower, reqwest or async-openai. All waits are on tokio's clock, so a policy can be
//! tested with `#[tokio::test(start_paused = true)]`.

#[cfg(feature = "json")]
pub mod output;
#[cfg(feature = "router")]
pub mod router;
mod spend_limit;
#[cfg(feature = "json")]
pub mod tools;

pub use evenkeel_core::{
    Attempt, Backoff, BreakerState, CacheUse, ConfigError, Error, ErrorKind, Event, Failure, Fallback,
    Guarded, Outcome, Part, Period, Pipeline, PipelineBuilder, Preset, Price, Priority, Registry, Request,
    ResetPolicy, Retry, RetryEvent, RetryState, RetryStateBuilder, SharedQuota, Usage, retry, retry_if,
};
#[cfg(feature = "fleet")]
pub use evenkeel_store::fleet::{Fleet, FleetBuilder};
pub use spend_limit::SpendLimit;

/// Runs the manual's code as tests.
#[cfg(all(doctest, feature = "json"))]
#[doc = include_str!("../../../docs/guides/library.md")]
#[doc = include_str!("../../../docs/guides/output-and-tools.md")]
struct Manual;
