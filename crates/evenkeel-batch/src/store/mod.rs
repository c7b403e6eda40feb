//! The durable queue, on SQLite or PostgreSQL. Both run the same statements; `dialect` has the differences.

mod async_jobs;
mod dialect;
mod jobs;
mod location;
mod queue;
mod results;
mod schema;
mod sources;
#[cfg(test)]
mod tests;

use std::fs::File;
use std::io::ErrorKind;
use std::ops::{Deref, DerefMut};
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use parking_lot::Mutex;
use sqlx::any::AnyArguments;
use sqlx::query::Query;
use sqlx::{Any, AnyConnection, AssertSqlSafe, Connection, SqlSafeStr};
use tokio::sync::{Semaphore, SemaphorePermit};

use dialect::Dialect;
pub use jobs::{Job, JobId, Line, Spent, Totals};
pub use location::Location;
pub use queue::{Backlog, DeliveryCounts, Disposition, Exchange, Exchanged, Lease, WorkerId};
pub use results::{Outcome, ProblemCount, Settled};

const CONNECTIONS: usize = 4;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);

/// The most rows in one `INSERT`. Each count up to it is a statement, and they all fit sqlx's cache.
const ROWS_PER_INSERT: usize = 64;

pub struct Store {
    location: Location,
    dialect: Dialect,
    idle: Mutex<Vec<AnyConnection>>,
    turns: Semaphore,
}

impl Store {
    /// Opens the store, and makes it if it is not there.
    pub async fn create(location: &Location) -> Result<Self> {
        let store = Self::at(location);
        let opening = async {
            location.url()?;
            location.file().map(create_private).transpose()?;
            if !schema::is_complete(&store).await? {
                schema::create(&store).await?;
            }
            Ok(())
        };
        opening.await.map_err(|error| store.blame(error))?;
        Ok(store)
    }

    /// Opens a store that a run has made.
    pub async fn open(location: &Location) -> Result<Self> {
        let store = Self::at(location);
        let opening = async {
            ensure!(location.file().is_none_or(Path::exists), "there is no such file");
            ensure!(schema::exists(&store).await?, "no job has been run in it");
            Ok(())
        };
        opening.await.map_err(|error| store.blame(error))?;
        Ok(store)
    }

    /// Refuses a store that [`create`](Self::create) would, without making it or calling a server.
    pub async fn check(location: &Location) -> Result<()> {
        let store = Self::at(location);
        let checking = async {
            location.url()?;
            match location.file() {
                Some(path) if path.exists() => schema::exists(&store).await.map(drop),
                // Reading the folder fails in the same words as making a file in it.
                Some(path) => Ok(path.with_file_name(".").metadata().map(drop)?),
                None => Ok(()),
            }
        };
        let checked = checking.await.map_err(|error| store.blame(error));
        store.close().await;
        checked
    }

    fn at(location: &Location) -> Self {
        sqlx::any::install_default_drivers();
        let dialect = if location.file().is_some() { Dialect::Sqlite } else { Dialect::Postgres };
        Self {
            location: location.clone(),
            dialect,
            idle: Mutex::default(),
            turns: Semaphore::new(CONNECTIONS),
        }
    }

    /// Closes the connections, which lets SQLite fold its log into the one file.
    pub async fn close(&self) {
        let idle = std::mem::take(&mut *self.idle.lock());
        for connection in idle {
            // Everything is committed, so a failure here loses nothing.
            let _ = connection.close().await;
        }
    }

    /// Names this store in an error of the database's. sqlx repeats each cause in its own message, so only
    /// the innermost is kept.
    pub fn blame(&self, error: anyhow::Error) -> anyhow::Error {
        anyhow!("cannot use the store {}: {}", self.location, error.root_cause())
    }

    async fn read(&self) -> Result<Transaction<'_>> {
        self.begin("BEGIN").await
    }

    async fn write(&self) -> Result<Transaction<'_>> {
        self.begin(self.dialect.begin_writing()).await
    }

    async fn begin(&self, statement: &'static str) -> Result<Transaction<'_>> {
        let turn = self.turns.acquire().await?;
        let idle = self.idle.lock().pop();
        // The server may have dropped a connection while it was idle.
        if let Some(mut connection) = idle
            && sql(statement).execute(&mut connection).await.is_ok()
        {
            return Ok(Transaction { store: self, connection, _turn: turn });
        }
        let mut connection = self.connect().await?;
        sql(statement).execute(&mut connection).await?;
        Ok(Transaction { store: self, connection, _turn: turn })
    }

    async fn connect(&self) -> Result<AnyConnection> {
        let url = self.location.url()?;
        let connecting = tokio::time::timeout(CONNECT_TIMEOUT, AnyConnection::connect(&url));
        let mut connection = connecting.await.ok().context("it did not answer")??;
        sqlx::raw_sql(self.dialect.settings()).execute(&mut connection).await?;
        Ok(connection)
    }
}

/// Only a commit hands the connection back. After an error or a cancellation it is dropped, which rolls back.
struct Transaction<'a> {
    store: &'a Store,
    connection: AnyConnection,
    _turn: SemaphorePermit<'a>,
}

impl Transaction<'_> {
    async fn commit(mut self) -> Result<()> {
        sql("COMMIT").execute(&mut self.connection).await?;
        self.store.idle.lock().push(self.connection);
        Ok(())
    }
}

impl Deref for Transaction<'_> {
    type Target = AnyConnection;

    fn deref(&self) -> &AnyConnection {
        &self.connection
    }
}

impl DerefMut for Transaction<'_> {
    fn deref_mut(&mut self) -> &mut AnyConnection {
        &mut self.connection
    }
}

/// A statement. Its text is made of this module's own fragments; every value is bound.
fn sql<T>(text: T) -> Query<'static, Any, AnyArguments>
where
    AssertSqlSafe<T>: SqlSafeStr,
{
    sqlx::query(AssertSqlSafe(text))
}

/// Capped far beyond any real wait, so that adding the time of day cannot overflow.
fn millis(duration: Duration) -> i64 {
    duration.as_nanos().div_ceil(1_000_000).min(1 << 50) as i64
}

/// The store holds prompts and answers, so only its owner may read it.
fn create_private(path: &Path) -> std::io::Result<()> {
    let mut options = File::options();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    match options.write(true).create_new(true).open(path) {
        Err(error) if error.kind() != ErrorKind::AlreadyExists => Err(error),
        _ => Ok(()),
    }
}
