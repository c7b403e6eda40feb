//! What is particular to each API. Each folder has files of the same names.

pub(crate) mod chat;
pub(crate) mod gemini;
pub(crate) mod interactions;
pub(crate) mod media;
pub(crate) mod messages;
#[cfg(feature = "translate")]
mod openai;
pub(crate) mod responses;
