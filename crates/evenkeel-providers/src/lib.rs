//! Reads what providers send, and knows the shapes of their APIs. It does no I/O.
//!
//! Programs use it through the `evenkeel` crate. Whatever that crate does not export may change in any release.
#![allow(
    missing_docs,
    missing_debug_implementations,
    reason = "programs use this through the `evenkeel` crate"
)]

mod api;
pub mod batches;
pub mod dialect;
pub mod ending;
pub mod endpoint;
mod estimate;
pub mod framing;
pub mod json;
pub mod last_turn;
pub mod model_list;
pub mod opening;
pub mod prompt;
pub mod repair;
pub mod reply;
pub mod request;
pub mod resume;
pub mod stored;
pub mod stream;
pub mod translate;
pub mod unseen;
pub mod usage;
