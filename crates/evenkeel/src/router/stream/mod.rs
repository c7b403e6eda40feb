//! Streamed replies: checking each event, and finishing or reporting one that is cut.

pub(crate) mod body;
pub(crate) mod error_event;
pub(crate) mod guard;
pub(crate) mod resume;
pub(crate) mod verdict;
