//! How messages are delimited on the wire.

pub(crate) mod eventstream;
pub(crate) mod multipart;
pub(crate) mod sse;
