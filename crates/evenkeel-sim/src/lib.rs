//! The one simulated provider, which stands behind `--demo`, `mock` and `simulate`.
//!
//! This crate is part of the `evenkeel` binary. Its API may change in any release.
#![allow(missing_docs, missing_debug_implementations, reason = "only the binary uses this crate")]

mod batches;
mod built_in;
mod call_plan;
mod capacity;
mod connections;
mod dialect;
mod mock;
mod playback;
mod provider;
mod quota;
mod report;
mod request;
mod scenario;
mod search;
mod simulation;
mod structured;
#[cfg(test)]
mod tests;
mod values;

pub use batches::WithBatches;
pub use built_in::catalogue;
pub use mock::Mock;
pub use provider::Provider;
pub use scenario::Scenario;
pub use search::{Findings, RANDOM, Search, Trial};
pub use simulation::Simulation;
