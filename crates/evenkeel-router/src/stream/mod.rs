//! Streamed replies: checking each event, and finishing or reporting one that is cut.

pub(crate) mod body;
pub mod error_event;
pub(crate) mod guard;
pub(crate) mod held;
pub(crate) mod raw;
pub mod resume;
pub(crate) mod verdict;
