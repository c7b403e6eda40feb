//! Where evenkeel keeps state, behind the traits of its core: SQL databases, the state file and Redis.
//!
//! Programs use it through the `evenkeel` crate. Whatever that crate does not export may change in any release.

#[cfg(feature = "redis")]
pub mod fleet;
#[cfg(any(feature = "sqlite", feature = "postgres"))]
pub mod sql;
#[cfg(feature = "sqlite")]
pub mod state_file;
pub mod usage;
