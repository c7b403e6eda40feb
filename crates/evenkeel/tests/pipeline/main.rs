//! `Pipeline` and all that is built on it, on tokio's paused clock.
#![allow(clippy::unwrap_used, clippy::panic, reason = "a helper that fails, fails its test")]

mod adaptive;
mod admission;
mod breaker;
mod cancellation;
mod fallback;
mod futures;
mod retries;
mod settings;
mod spend;
mod streams;
mod support;
mod telemetry;
