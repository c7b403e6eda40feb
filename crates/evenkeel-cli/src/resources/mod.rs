//! What the process itself can run out of, and how a caller that has stalled gives it up to those who wait.

mod buffers;
mod callers;
pub mod descriptors;
pub mod replies;
#[cfg(test)]
mod tests;

pub use buffers::{Buffers, Hold};
pub use callers::{Caller, Callers, Phase};
