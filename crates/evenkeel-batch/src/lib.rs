//! The batch runner: a durable queue, drained through the same router as the gateway.
//!
//! This crate is part of the `evenkeel` binary. Its API may change in any release.
#![allow(missing_docs, missing_debug_implementations, reason = "only the binary uses this crate")]

mod answer;
pub mod ask;
pub mod exit;
pub mod forecast;
pub mod input;
mod json;
pub mod make;
pub mod output;
pub mod progress;
pub mod recipe;
pub mod report;
pub mod run;
pub mod runner;
mod sources;
pub mod store;
pub mod table;
mod template;
mod text;
mod warning;
pub mod worker;
