//! The gateway as a process, over real sockets. Anything that depends on time is tested on the library's router.
#![allow(clippy::unwrap_used, clippy::panic, reason = "in a test's helper, a panic is the report")]

mod browser;
mod checks;
mod clients;
mod clouds;
mod config;
mod fleet;
mod init;
mod keys;
mod lifecycle;
mod limits;
mod manual;
mod process;
mod provider;
mod requests;
mod resources;
mod run;
mod traces;
mod usage;
mod wire;
mod wrapper;
