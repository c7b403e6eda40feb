//! The caller's request, parsed once, and what the router's host says about it.

mod controls;
pub(crate) mod decompress;
pub mod options;
pub(crate) mod request;
