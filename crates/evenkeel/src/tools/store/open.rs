//! Connects to a database, creates the tables if they are missing, and checks their version.

use std::time::Duration;

use sqlx::pool::PoolOptions;
use sqlx::{ConnectOptions, Connection, Executor};

use super::sql::{Sql, failed};
use crate::tools::LedgerError;

const VERSION: i64 = 1;
const READ_VERSION: &str = "SELECT version FROM evenkeel_tool_schema";
const PATIENCE: Duration = Duration::from_secs(30);

/// Sets up on a connection of its own, because a pool reports every failure to connect as a timeout.
/// `$begin` opens a transaction that keeps out other processes doing the same.
macro_rules! prepare {
    ($connection:expr, $begin:literal) => {{
        let mut connection = $connection;
        // Reading first lets a role with no right to create tables use ones that exist.
        let mut version = sqlx::query_scalar(READ_VERSION).fetch_one(&mut connection).await;
        if version.is_err() {
            connection
                .execute(concat!($begin, include_str!("schema.sql"), "COMMIT"))
                .await
                .map_err(failed)?;
            version = sqlx::query_scalar(READ_VERSION).fetch_one(&mut connection).await;
        }
        connection.close().await.map_err(failed)?;
        check(version.map_err(failed)?)?;
    }};
}

impl Sql {
    #[cfg(feature = "sqlite")]
    pub(crate) async fn sqlite(path: &std::path::Path) -> Result<Self, LedgerError> {
        use futures_util::TryFutureExt;
        use sqlx::sqlite::{SqliteConnectOptions, SqliteJournalMode, SqliteSynchronous};

        // An absolute path, so that SQLite takes no name for a private database that would vanish.
        let path = std::path::absolute(path).map_err(failed)?;
        let options = SqliteConnectOptions::new()
            .filename(&path)
            .create_if_missing(true)
            .journal_mode(SqliteJournalMode::Wal)
            // A start that a power cut could undo would let the tool run twice.
            .synchronous(SqliteSynchronous::Full)
            .busy_timeout(PATIENCE);
        // Processes that switch a new file to WAL at once are refused without the busy timeout's wait.
        let connection = crate::retry(|| options.connect().map_err(crate::Error::other))
            .when(|error| error.message().contains("database is locked"))
            .fixed_delay(Duration::from_millis(20))
            .max_jitter(Duration::from_millis(50))
            .max_attempts(20)
            .await
            .map_err(|error| failed(format!("{}: {error}", path.display())))?;
        prepare!(connection, "BEGIN IMMEDIATE;");
        Ok(Self::Sqlite(PoolOptions::new().max_connections(1).connect_lazy_with(options)))
    }

    #[cfg(feature = "postgres")]
    pub(crate) async fn postgres(url: &str) -> Result<Self, LedgerError> {
        let options: sqlx::postgres::PgConnectOptions = url.parse().map_err(failed)?;
        let connection = tokio::time::timeout(PATIENCE, options.connect()).await;
        let connection = connection.map_err(|_| failed("PostgreSQL did not answer"))?.map_err(failed)?;
        prepare!(connection, "BEGIN; SELECT pg_advisory_xact_lock(hashtext('evenkeel_tool_schema'));");
        Ok(Self::Postgres(PoolOptions::new().acquire_timeout(PATIENCE).connect_lazy_with(options)))
    }
}

fn check(version: i64) -> Result<(), LedgerError> {
    if version == VERSION {
        return Ok(());
    }
    Err(failed(format!(
        "its schema is version {version} and this evenkeel reads {VERSION}; upgrade evenkeel"
    )))
}
