//! Members of a fleet on a real Redis. The server has its own clock, so these tests wait for states, not for times.
#![allow(clippy::unwrap_used, clippy::panic, reason = "in a test's helper, a panic is the report")]

mod connection;
mod format;
mod gates;
mod limits;
mod outages;
#[cfg(feature = "router")]
mod priority;
mod spend;
mod support;
