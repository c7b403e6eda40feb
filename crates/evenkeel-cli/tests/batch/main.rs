//! The batch runner as a user meets it: the real binary, real stores and a provider on a real socket.
#![cfg(unix)]
#![allow(clippy::expect_used, clippy::panic, clippy::unwrap_used, reason = "helpers fail the test")]

mod async_jobs;
mod attachments;
mod batch_api;
mod bench;
mod cost_cap;
mod faults;
mod files;
mod kills;
mod origins;
mod overwriting;
mod provider;
mod reuse;
mod tables;
mod within;
