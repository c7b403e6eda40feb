//! Where entries are kept. Each method is one atomic step, timed by the store's own clock.

mod memory;
#[cfg(any(feature = "sqlite", feature = "postgres"))]
mod sql;

use std::pin::Pin;
use std::time::Duration;

pub(super) use memory::Memory;
#[cfg(any(feature = "sqlite", feature = "postgres"))]
pub(super) use sql::Sql;

use super::{LedgerError, ToolCall, ToolKey, UnknownOutcome};

pub(super) type StoreFuture<'a, T> = Pin<Box<dyn Future<Output = Result<T, LedgerError>> + Send + 'a>>;

/// Tells one run of a call from the next, so that a run which lost its lease cannot disturb its successor.
pub(super) type RunId = i64;

pub(super) enum CallState {
    /// No result, and a lease that has not run out.
    Running,
    /// No result and no lease.
    Unknown,
    Done(String),
}

impl CallState {
    fn new(result: Option<String>, is_leased: bool) -> Self {
        result.map_or(if is_leased { Self::Running } else { Self::Unknown }, Self::Done)
    }
}

pub(super) trait Store: Send + Sync + 'static {
    fn read<'a>(&'a self, key: &'a ToolKey) -> StoreFuture<'a, Option<CallState>>;

    /// Adds a running entry. False if there is one already.
    fn start<'a>(&'a self, call: &'a ToolCall, run: RunId, lease: Duration) -> StoreFuture<'a, bool>;

    /// Hands an entry to `run`. False unless its outcome is unknown.
    fn restart<'a>(&'a self, key: &'a ToolKey, run: RunId, lease: Duration) -> StoreFuture<'a, bool>;

    /// Extends the lease, if `run` holds the entry.
    fn renew<'a>(&'a self, key: &'a ToolKey, run: RunId, lease: Duration) -> StoreFuture<'a, ()>;

    /// Makes the outcome unknown, if `run` holds the entry. A renewal still on its way then finds no holder.
    fn abandon<'a>(&'a self, key: &'a ToolKey, run: RunId) -> StoreFuture<'a, ()>;

    /// Removes the entry, if `run` holds it.
    fn release<'a>(&'a self, key: &'a ToolKey, run: RunId) -> StoreFuture<'a, ()>;

    /// Records a result, whoever holds the entry and even if it was removed. The first result stands.
    fn finish<'a>(&'a self, call: &'a ToolCall, result: &'a str) -> StoreFuture<'a, ()>;

    /// Gives the entry a result, or else removes it. False unless its outcome is unknown.
    fn settle<'a>(&'a self, key: &'a ToolKey, result: Option<&'a str>) -> StoreFuture<'a, bool>;

    /// The oldest entries whose outcome is unknown.
    fn unknown(&self, limit: u16) -> StoreFuture<'_, Vec<UnknownOutcome>>;

    /// Removes the entries that finished at least `age` ago, and counts them.
    fn expire(&self, age: Duration) -> StoreFuture<'_, u64>;
}
