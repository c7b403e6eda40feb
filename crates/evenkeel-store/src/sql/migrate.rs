//! Brings a database's tables up to date, and refuses those of a newer release.

use std::fs::File;
use std::io;
use std::path::Path;
use std::time::Duration;

use sqlx::{AnyConnection, AssertSqlSafe, Connection, Executor, Result, Row};

use super::{Database, Dialect, Schema};
use evenkeel_core::{Error, retry};

/// One change to a schema.
#[derive(Debug)]
pub struct Migration {
    /// The schema's version after this change. Older releases refuse a version that they do not know.
    pub version: i64,
    /// The statements. `{key}` stands for a generated primary key, `{bytes}` for the type of binary data,
    /// `{find}` for the function that finds one text in another, and `{clustered}` for SQLite's `WITHOUT ROWID`.
    pub sql: &'static str,
}

impl Database {
    /// Creates the database file and the tables if they are missing, and applies the migrations that are due.
    /// They are applied all together or not at all, and by only one of the processes that start together.
    pub async fn migrate(&self) -> Result<()> {
        if let Some(path) = self.file.as_ref().filter(|_| self.schema.is_private) {
            create_private(path)?;
        }
        let mut connection = self.connect().await?;
        // Reading first lets a role with no right to create tables use the ones that exist.
        let is_current = self.read_version(&mut connection).await? == Some(self.latest_version());
        if self.dialect == Dialect::Sqlite {
            self.use_write_ahead_log().await?;
        }
        if !is_current {
            self.apply(&mut connection).await?;
        }
        connection.close().await
    }

    /// The stored version, or `None` if the tables are missing. It changes nothing, and refuses a newer version.
    pub async fn version(&self) -> Result<Option<i64>> {
        let mut connection = self.connect().await?;
        let version = self.read_version(&mut connection).await?;
        connection.close().await?;
        Ok(version)
    }

    /// Reads the whole of a SQLite file, and refuses one that is damaged. It changes nothing.
    pub async fn check_integrity(&self) -> Result<()> {
        if !self.file.as_deref().is_some_and(Path::exists) {
            return Ok(());
        }
        let mut connection = self.connect().await?;
        let verdict: String = connection.fetch_one("PRAGMA quick_check(1)").await?.try_get(0)?;
        connection.close().await?;
        if verdict != "ok" {
            let advice = "the file is damaged. Restore a copy of it, or move it away to start afresh";
            return Err(sqlx::Error::InvalidArgument(advice.into()));
        }
        Ok(())
    }

    async fn apply(&self, connection: &mut AnyConnection) -> Result<()> {
        let Schema { version_table, lock_name, .. } = self.schema;
        connection.execute(self.dialect.begin_writing()).await?;
        if self.dialect == Dialect::Postgres {
            let lock = format!("SELECT pg_advisory_xact_lock(hashtext('{lock_name}'))");
            connection.execute(AssertSqlSafe(lock)).await?;
        }
        // Another process may have had the lock first.
        let stored = self.read_version(connection).await?;
        for migration in self.schema.migrations.iter().filter(|migration| stored < Some(migration.version)) {
            connection.execute(AssertSqlSafe(self.dialect.expand(migration.sql))).await?;
        }
        let latest = self.latest_version();
        if stored != Some(latest) {
            let record = format!(
                "CREATE TABLE IF NOT EXISTS {version_table} (version BIGINT NOT NULL);
                 DELETE FROM {version_table};
                 INSERT INTO {version_table} (version) VALUES ({latest})"
            );
            connection.execute(AssertSqlSafe(record)).await?;
        }
        connection.execute("COMMIT").await.map(drop)
    }

    async fn read_version(&self, connection: &mut AnyConnection) -> Result<Option<i64>> {
        let (table, latest) = (self.schema.version_table, self.latest_version());
        if !self.has_table(connection, table).await? {
            return Ok(None);
        }
        let select = sqlx::query(AssertSqlSafe(format!("SELECT version FROM {table}")));
        let rows = connection.fetch_all(select).await?;
        match rows.first().map(|row| row.try_get::<i64, _>("version")).transpose()? {
            Some(version) if version > latest => Err(sqlx::Error::InvalidArgument(format!(
                "a newer evenkeel wrote it. Its schema is version {version}, and this evenkeel reads up to \
                 version {latest}. To go on, upgrade evenkeel or use another database"
            ))),
            version => Ok(version),
        }
    }

    fn latest_version(&self) -> i64 {
        self.schema.migrations.last().map_or(0, |migration| migration.version)
    }

    async fn has_table(&self, connection: &mut AnyConnection, name: &'static str) -> Result<bool> {
        let find = self.dialect.pick(
            "SELECT 1 FROM sqlite_master WHERE name = $1",
            "SELECT 1 FROM pg_class WHERE relname = $1 AND pg_table_is_visible(oid)",
        );
        Ok(!connection.fetch_all(sqlx::query(find).bind(name)).await?.is_empty())
    }

    /// The switch needs the file to itself, and SQLite's busy timeout does not wait for that.
    async fn use_write_ahead_log(&self) -> Result<()> {
        let switch = || async {
            let mut connection = self.connect().await.map_err(Error::other)?;
            connection.execute("PRAGMA journal_mode = WAL").await.map_err(Error::other)?;
            connection.close().await.map_err(Error::other)
        };
        retry(switch)
            .when(|error| error.message().contains("database is locked"))
            .fixed_delay(Duration::from_millis(20))
            .max_jitter(Duration::from_millis(80))
            .max_attempts(20)
            .await
            .map_err(|error| io::Error::other(error.message()).into())
    }
}

fn create_private(path: &Path) -> io::Result<()> {
    let mut options = File::options();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    match options.write(true).create_new(true).open(path) {
        Err(error) if error.kind() != io::ErrorKind::AlreadyExists => Err(error),
        _ => Ok(()),
    }
}

#[cfg(all(test, feature = "sqlite"))]
mod tests {
    use super::*;
    use crate::sql::{Address, PoolSettings};

    const fn schema(migrations: &'static [Migration]) -> Schema {
        const POOL: PoolSettings = PoolSettings { max_connections: 1, on_connect: None };
        Schema {
            version_table: "v",
            lock_name: "v",
            migrations,
            is_private: true,
            sqlite: POOL,
            postgres: POOL,
        }
    }

    const FIRST: Migration = Migration { version: 1, sql: "CREATE TABLE a (x BIGINT)" };
    const SECOND: Migration = Migration { version: 2, sql: "ALTER TABLE a ADD y BIGINT" };
    const BROKEN: Migration = Migration { version: 3, sql: "not SQL" };

    #[tokio::test]
    async fn migrations_are_applied_once_in_order_and_all_or_none() {
        static OLD: Schema = schema(&[FIRST]);
        static FAILING: Schema = schema(&[FIRST, SECOND, BROKEN]);
        static NEW: Schema = schema(&[FIRST, SECOND]);
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("test.db");
        for (schema, works, version) in [
            (&OLD, true, 1),
            (&FAILING, false, 1),
            (&OLD, true, 1),
            (&NEW, true, 2),
            (&NEW, true, 2),
            (&OLD, false, 2),
        ] {
            let open = |schema| Database::new(Address::Sqlite(&path), schema).unwrap();
            assert_eq!(open(schema).migrate().await.is_ok(), works, "{schema:?}");
            assert_eq!(open(&NEW).version().await.unwrap(), Some(version));
        }
    }
}
