//! How messages are delimited on the wire.

pub(crate) mod multipart;
pub(crate) mod sse;
