//! The eviction of stalled callers that hold the process's memory and connections.

mod callers;
#[cfg(test)]
mod tests;

pub use callers::{Caller, Callers, Phase};
