//! The durable queue, on SQLite or PostgreSQL. Both run the same statements; `dialect` has the differences.

mod async_jobs;
mod deadlines;
mod dialect;
mod holds;
mod jobs;
mod location;
mod notes;
mod places;
mod presence;
mod queue;
mod requests;
mod results;
mod revision;
mod schema;
mod submissions;
#[cfg(test)]
mod tests;

use std::time::Duration;

use anyhow::{Result, anyhow};
use evenkeel_store::sql::{Database, Dialect, Transaction};
use sqlx::any::{AnyArguments, AnyRow};
use sqlx::query::Query;
use sqlx::{Any, AssertSqlSafe, SqlSafeStr};

pub use deadlines::Deadline;
pub use holds::JobLedger;
pub use jobs::{Job, JobId, Line, Spent, Totals};
pub use location::Location;
pub use queue::{Backlog, DeliveryCounts, Disposition, Exchange, Exchanged, Lease, WorkerId};
pub use requests::{Identity, Key, Standing};
pub use results::{Origin, Outcome, ProblemCount, Settled};
pub use revision::{Placed, Reuse, Revision, TABLE_DIGEST, Terms, Wanted};
pub use submissions::{BatchTarget, Collection, Stage, Submission, Submissions};

const CHECK_STORE: &str = "Give --store the store that `evenkeel batch run` named when it started";

/// The most rows in one `INSERT`. Each count up to it is a statement, and they all fit sqlx's cache.
const ROWS_PER_INSERT: usize = 64;

type Statement = Query<'static, Any, AnyArguments>;

pub struct Store {
    location: Location,
    dialect: Dialect,
    database: Database,
}

impl Store {
    /// Opens the store, and makes it if it is not there.
    pub async fn create(location: &Location) -> Result<Self> {
        let store = Self::at(location)?;
        store.migrate().await?;
        Ok(store)
    }

    /// The same, with pages that suit vectors.
    pub async fn create_for_vectors(location: &Location) -> Result<Self> {
        let store = Self::with_schema(location, &schema::FOR_VECTORS)?;
        store.migrate().await?;
        Ok(store)
    }

    /// Brings the tables up to date. A store that is damaged or newer is refused, and left as it is.
    async fn migrate(&self) -> Result<()> {
        let migrating = async {
            self.database.check_integrity().await?;
            self.database.migrate().await
        };
        migrating.await.map_err(|error| self.blame(error.into()))
    }

    /// The store, if a run has made it.
    pub async fn existing(location: &Location) -> Result<Option<Self>> {
        let store = Self::at(location)?;
        if location.file().is_some_and(|path| !path.exists()) {
            return Ok(None);
        }
        match store.database.version().await.map_err(|error| store.blame(error.into()))? {
            None => return Ok(None),
            Some(schema::VERSION) => {}
            Some(_) => store.migrate().await?,
        }
        Ok(Some(store))
    }

    /// Opens a store that a run has made.
    pub async fn open(location: &Location) -> Result<Self> {
        let is_missing = location.file().is_some_and(|path| !path.exists());
        let cause = if is_missing { "there is no such file" } else { "no job has been run in it" };
        Self::existing(location).await?.ok_or_else(|| blame(location, anyhow!("{cause}. {CHECK_STORE}")))
    }

    /// Refuses a store that [`create`](Self::create) would, without making it or calling a server.
    pub async fn check(location: &Location) -> Result<()> {
        let store = Self::at(location)?;
        let checking = async {
            match location.file() {
                Some(path) if path.exists() => Ok(store.database.version().await.map(drop)?),
                // Reading the folder fails in the same words as making a file in it.
                Some(path) => Ok(path.with_file_name(".").metadata().map(drop)?),
                None => Ok(()),
            }
        };
        checking.await.map_err(|error| store.blame(error))
    }

    fn at(location: &Location) -> Result<Self> {
        Self::with_schema(location, &schema::SCHEMA)
    }

    fn with_schema(location: &Location, schema: &'static evenkeel_store::sql::Schema) -> Result<Self> {
        let database = location.address().and_then(|address| Ok(Database::new(address, schema)?));
        let database = database.map_err(|error| blame(location, error))?;
        Ok(Self { location: location.clone(), dialect: database.dialect(), database })
    }

    /// Closes the connections, which lets SQLite fold its log into the one file.
    pub async fn close(&self) {
        self.database.close().await;
    }

    /// Names this store in an error of the database's.
    pub fn blame(&self, error: anyhow::Error) -> anyhow::Error {
        blame(&self.location, error)
    }

    async fn read(&self) -> Result<Transaction> {
        Ok(self.database.read().await?)
    }

    async fn write(&self) -> Result<Transaction> {
        Ok(self.database.write().await?)
    }

    /// The rows of a statement that is a transaction by itself.
    async fn fetch(&self, select: Statement) -> Result<Vec<AnyRow>> {
        let mut transaction = self.read().await?;
        let rows = select.fetch_all(transaction.connection()).await?;
        transaction.commit().await?;
        Ok(rows)
    }

    /// Makes a change that is a transaction by itself, and says how many rows it affected.
    async fn execute(&self, change: Statement) -> Result<u64> {
        let mut transaction = self.write().await?;
        let affected = change.execute(transaction.connection()).await?.rows_affected();
        transaction.commit().await?;
        Ok(affected)
    }
}

/// sqlx repeats each cause in its own message, so only the innermost is kept.
fn blame(location: &Location, error: anyhow::Error) -> anyhow::Error {
    anyhow!("cannot use the store {location}: {}", error.root_cause())
}

/// A statement. Its text is made of this module's own fragments; every value is bound.
fn sql<T>(text: T) -> Statement
where
    AssertSqlSafe<T>: SqlSafeStr,
{
    sqlx::query(AssertSqlSafe(text))
}

/// Capped far beyond any real wait, so that adding the time of day cannot overflow.
fn millis(duration: Duration) -> i64 {
    duration.as_nanos().div_ceil(1_000_000).min(1 << 50) as i64
}
