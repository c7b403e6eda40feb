//! A durable queue of requests, and the worker that drains it through the router.
//!
//! This crate is part of the `evenkeel` binary. Its API may change in any release.
#![allow(missing_docs, missing_debug_implementations, reason = "only the binary uses this crate")]

pub mod sources;
pub mod store;
pub mod within;
pub mod worker;
