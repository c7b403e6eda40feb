//! Streamed replies: checking each event, and reporting a cut.

pub(crate) mod body;
pub(crate) mod error_event;
pub(crate) mod guard;
