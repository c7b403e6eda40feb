//! The one way to use SQLite and PostgreSQL: a pool, transactions and migrations.
//!
//! The tool ledger and the batch store each describe their tables in a [`Schema`], and run the same statements
//! on both databases.

mod dialect;
mod migrate;
mod transaction;

use std::io;
use std::panic::catch_unwind;
use std::path::{Path, PathBuf};
use std::sync::Once;
use std::time::Duration;

pub use dialect::Dialect;
pub use migrate::Migration;
use sqlx::any::{AnyConnectOptions, AnyPoolOptions};
use sqlx::{AnyConnection, AnyPool, ConnectOptions, Connection, Executor, Result};
use tokio::time::timeout;
pub use transaction::Transaction;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);
/// An idle connection that takes longer than this to answer is replaced.
const PING_TIMEOUT: Duration = Duration::from_secs(5);

/// Where a database is.
#[derive(Clone, Copy)]
#[allow(missing_debug_implementations, reason = "a URL can hold a password")]
pub enum Address<'a> {
    /// The path of a SQLite file.
    Sqlite(&'a Path),
    /// The URL of a PostgreSQL database.
    Postgres(&'a str),
}

/// A set of tables, and how to connect to them.
#[derive(Debug)]
pub struct Schema {
    /// The table whose one row holds the version.
    pub version_table: &'static str,
    /// Names the PostgreSQL advisory lock that is held while migrating. Every release must use the same name.
    pub lock_name: &'static str,
    /// The oldest comes first. Add to the end, and never edit one that has been released.
    pub migrations: &'static [Migration],
    /// Whether only its owner may read a new SQLite file.
    pub is_private: bool,
    /// How to connect to SQLite.
    pub sqlite: PoolSettings,
    /// How to connect to PostgreSQL.
    pub postgres: PoolSettings,
}

/// The connections to one kind of database.
#[derive(Debug)]
pub struct PoolSettings {
    /// The most connections that are open at once.
    pub max_connections: u32,
    /// Statements to run on each new connection.
    pub on_connect: Option<&'static str>,
}

/// A pool of connections to the tables of one [`Schema`].
#[allow(missing_debug_implementations, reason = "the pool's options can hold a password")]
pub struct Database {
    pool: AnyPool,
    dialect: Dialect,
    schema: &'static Schema,
    on_connect: Option<&'static str>,
    file: Option<PathBuf>,
    /// Held while finding out why the pool has no connection to give.
    probing: tokio::sync::Mutex<()>,
}

impl Database {
    /// Connects to nothing yet. Call [`migrate`](Self::migrate) or [`version`](Self::version) first.
    pub fn new(address: Address<'_>, schema: &'static Schema) -> Result<Self> {
        // sqlx panics if the program has installed a list of drivers already. That list then serves us too.
        static DRIVERS: Once = Once::new();
        DRIVERS.call_once(|| drop(catch_unwind(sqlx::any::install_default_drivers)));
        let (dialect, settings, url, file) = match address {
            Address::Sqlite(path) => {
                let path = std::path::absolute(path)?;
                (Dialect::Sqlite, &schema.sqlite, sqlite_url(&path, schema), Some(path))
            }
            // sqlx chooses the driver by the scheme, so the scheme is not left to the caller.
            Address::Postgres(url) => {
                let url = url.split_once(':').map_or(url.to_owned(), |(_, rest)| format!("postgres:{rest}"));
                (Dialect::Postgres, &schema.postgres, url, None)
            }
        };
        let on_connect = settings.on_connect;
        let pool = AnyPoolOptions::new()
            .max_connections(settings.max_connections)
            .acquire_timeout(CONNECT_TIMEOUT)
            .acquire_slow_threshold(CONNECT_TIMEOUT)
            .after_connect(move |connection, _| Box::pin(set_up(connection, on_connect)))
            // The pool's own test has no time limit, and a network that drops packets gives no error.
            .test_before_acquire(false)
            .before_acquire(|connection, _| {
                Box::pin(
                    async move { Ok(matches!(timeout(PING_TIMEOUT, connection.ping()).await, Ok(Ok(())))) },
                )
            })
            .connect_lazy_with(url.parse::<AnyConnectOptions>()?);
        Ok(Self { pool, dialect, schema, on_connect, file, probing: tokio::sync::Mutex::new(()) })
    }

    /// Which database this is.
    pub fn dialect(&self) -> Dialect {
        self.dialect
    }

    /// For single statements. While the server is down, each waits up to 30 s for it to come back.
    pub fn pool(&self) -> &AnyPool {
        &self.pool
    }

    /// Closes the connections, which lets SQLite fold its log into the one file.
    pub async fn close(&self) {
        // Everything is committed, so giving up on a silent server loses nothing.
        let _ = timeout(CONNECT_TIMEOUT, self.pool.close()).await;
    }

    /// Opens a connection outside the pool, which would report most failures to connect as a timeout.
    pub(crate) async fn connect(&self) -> Result<AnyConnection> {
        let options = self.pool.connect_options();
        let silent = |_| io::Error::new(io::ErrorKind::TimedOut, "the database did not answer within 30 s");
        let mut connection = timeout(CONNECT_TIMEOUT, options.connect()).await.map_err(silent)??;
        set_up(&mut connection, self.on_connect).await?;
        Ok(connection)
    }
}

async fn set_up(connection: &mut AnyConnection, statements: Option<&'static str>) -> Result<()> {
    if let Some(statements) = statements {
        connection.execute(statements).await?;
    }
    Ok(())
}

/// The absolute `path` is wholly escaped, so that no name is taken for `:memory:` or for options.
fn sqlite_url(path: &Path, schema: &Schema) -> String {
    let bytes = path.as_os_str().as_encoded_bytes().iter();
    let escaped: String = bytes.map(|byte| format!("%{byte:02X}")).collect();
    // SQLite would let everyone read a file that it creates, so `migrate` creates a private one.
    format!("sqlite:{escaped}?mode={}", if schema.is_private { "rw" } else { "rwc" })
}
