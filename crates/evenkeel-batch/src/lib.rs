//! The batch runner: it turns a file into requests, has the queue send them, and writes the results out.
//!
//! This crate is part of the `evenkeel` binary. Its API may change in any release.
#![allow(missing_docs, missing_debug_implementations, reason = "only the binary uses this crate")]

mod answer;
pub mod ask;
pub mod exit;
mod forecast;
pub mod jsonl;
pub mod make;
pub mod pipeline;
pub mod recipe;
pub mod report;
mod template;
