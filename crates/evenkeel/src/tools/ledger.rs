//! The ledger: opening one, and settling or expiring its entries.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;

use super::store::{Memory, Store};
use super::{LedgerError, ToolKey};
use crate::ConfigError;

const MAX_RESULT: usize = 16 << 20;

/// The record of which tool calls have started, and what they returned. Clones share it.
#[derive(Clone)]
pub struct Ledger {
    pub(super) store: Arc<dyn Store>,
    pub(super) lease: Duration,
}

/// A call that started and left no result.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct UnknownOutcome {
    /// The key that the tool was given, and that settles the call.
    pub key: ToolKey,
    /// The caller's id for the piece of work.
    pub operation: String,
    /// The tool's name.
    pub tool: String,
    /// What was given to [`ToolCall::keyed`](super::ToolCall::keyed).
    pub subject: Option<String>,
    /// How long ago the call first started.
    pub age: Duration,
}

impl Ledger {
    /// A ledger that lasts as long as the process. At a million entries it refuses new calls until some
    /// [`expire`](Self::expire).
    pub fn memory() -> Self {
        Self::over(Memory::default())
    }

    /// Opens or creates a ledger in a SQLite file, which the processes of one machine may share.
    #[cfg(feature = "sqlite")]
    pub async fn sqlite(path: impl AsRef<std::path::Path>) -> Result<Self, LedgerError> {
        Ok(Self::over(super::store::Sql::sqlite(path.as_ref()).await?))
    }

    /// Opens or creates a ledger in the database at a `postgres://` URL, which many machines may share.
    #[cfg(feature = "postgres")]
    pub async fn postgres(url: &str) -> Result<Self, LedgerError> {
        Ok(Self::over(super::store::Sql::postgres(url).await?))
    }

    fn over(store: impl Store) -> Self {
        Self { store: Arc::new(store), lease: Duration::from_secs(30) }
    }

    /// How long after its process was last heard from a run's outcome becomes unknown: 30 s by default, and
    /// from 100 ms to a day. A running tool renews its lease, so this does not limit how long it may take.
    pub fn with_lease(mut self, lease: Duration) -> Result<Self, ConfigError> {
        if !(Duration::from_millis(100)..=Duration::from_hours(24)).contains(&lease) {
            return Err(ConfigError::new("with_lease", "must be from 100 ms to a day"));
        }
        self.lease = lease;
        Ok(self)
    }

    /// The oldest 1,000 calls whose outcome is unknown. Find out downstream what happened to each, then call
    /// [`settle_as_done`](Self::settle_as_done) or [`settle_as_not_run`](Self::settle_as_not_run).
    pub async fn unknown_outcomes(&self) -> Result<Vec<UnknownOutcome>, LedgerError> {
        self.store.unknown(1000).await
    }

    /// States that a call whose outcome was unknown had its effect. Replays will get `result`.
    pub async fn settle_as_done(&self, key: &ToolKey, result: impl Serialize) -> Result<(), LedgerError> {
        let result = encode(&result)?;
        self.settle(key, Some(&result)).await
    }

    /// States that a call whose outcome was unknown had no effect. The next replay will run the tool.
    pub async fn settle_as_not_run(&self, key: &ToolKey) -> Result<(), LedgerError> {
        self.settle(key, None).await
    }

    /// Forgets the calls that finished at least `age` ago, and counts them. A replay of one runs the tool
    /// again, so choose an age beyond any retry or redelivery. Calls with no result are never forgotten.
    pub async fn expire(&self, age: Duration) -> Result<u64, LedgerError> {
        self.store.expire(age).await
    }

    async fn settle(&self, key: &ToolKey, result: Option<&str>) -> Result<(), LedgerError> {
        if self.store.settle(key, result).await? {
            return Ok(());
        }
        Err(LedgerError::Invalid(format!(
            "tool call {key} cannot be settled, because it is still running, has finished or is not in the ledger. \
             `unknown_outcomes` lists the calls that can be settled"
        )))
    }
}

pub(super) fn encode(result: &impl Serialize) -> Result<String, LedgerError> {
    match serde_json::to_string(result) {
        Ok(json) if json.len() <= MAX_RESULT => Ok(json),
        Ok(_) => Err(LedgerError::Invalid(format!(
            "the result is larger than {} MiB, so it cannot be recorded",
            MAX_RESULT >> 20
        ))),
        Err(error) => Err(LedgerError::Invalid(format!("the result cannot be written as JSON: {error}"))),
    }
}

impl fmt::Debug for Ledger {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Ledger").field("lease", &self.lease).finish_non_exhaustive()
    }
}
