//! Making the tables, and refusing those of a newer version.

use std::time::Duration;

use anyhow::{Result, ensure};
use sqlx::{AssertSqlSafe, Row};

use super::dialect::Dialect;
use super::{Store, Transaction, sql};

const VERSION: i64 = 1;
/// The last table of `additions.sql`.
const LAST_ADDITION: &str = "evenkeel_batch_receipts";

/// Whether the tables are there.
pub(super) async fn exists(store: &Store) -> Result<bool> {
    let mut transaction = store.read().await?;
    let found = check(&mut transaction, store.dialect).await?;
    transaction.commit().await?;
    Ok(found)
}

/// Whether the tables are there, with those that only a run needs.
pub(super) async fn is_complete(store: &Store) -> Result<bool> {
    let mut transaction = store.read().await?;
    let found = check(&mut transaction, store.dialect).await?
        && has_table(&mut transaction, store.dialect, LAST_ADDITION).await?;
    transaction.commit().await?;
    Ok(found)
}

/// Makes the tables, unless a worker that started at the same moment is first.
pub(super) async fn create(store: &Store) -> Result<()> {
    let dialect = store.dialect;
    if dialect == Dialect::Sqlite {
        use_write_ahead_log(store).await?;
    }
    let mut transaction = store.write().await?;
    if dialect == Dialect::Postgres {
        sqlx::raw_sql("SELECT pg_advisory_xact_lock(hashtext('evenkeel_batch'))")
            .execute(&mut *transaction)
            .await?;
    }
    if !check(&mut transaction, dialect).await? {
        let tables = include_str!("schema.sql")
            .replace("{key}", dialect.pick("INTEGER PRIMARY KEY", "BIGSERIAL PRIMARY KEY"))
            .replace("{bytes}", dialect.pick("BLOB", "BYTEA"))
            .replace("{clustered}", dialect.pick("WITHOUT ROWID", ""));
        sqlx::raw_sql(AssertSqlSafe(tables)).execute(&mut *transaction).await?;
        sql("INSERT INTO evenkeel_batch_schema VALUES ($1)").bind(VERSION).execute(&mut *transaction).await?;
    }
    if !has_table(&mut transaction, dialect, LAST_ADDITION).await? {
        sqlx::raw_sql(include_str!("additions.sql")).execute(&mut *transaction).await?;
    }
    transaction.commit().await
}

async fn has_table(transaction: &mut Transaction<'_>, dialect: Dialect, name: &str) -> Result<bool> {
    let find = dialect.pick(
        "SELECT 1 FROM sqlite_master WHERE name = $1",
        "SELECT 1 FROM pg_class WHERE relname = $1 AND pg_table_is_visible(oid)",
    );
    Ok(!sql(find).bind(name).fetch_all(&mut **transaction).await?.is_empty())
}

async fn check(transaction: &mut Transaction<'_>, dialect: Dialect) -> Result<bool> {
    if !has_table(transaction, dialect, "evenkeel_batch_schema").await? {
        return Ok(false);
    }
    let row = sql("SELECT version FROM evenkeel_batch_schema").fetch_one(&mut **transaction).await?;
    let version: i64 = row.try_get(0)?;
    ensure!(
        version <= VERSION,
        "a newer evenkeel wrote it (its schema is version {version}, and this one reads up to {VERSION}): \
         upgrade evenkeel, or name another store"
    );
    Ok(true)
}

/// The switch needs the file to itself, and SQLite's busy timeout does not wait for that.
async fn use_write_ahead_log(store: &Store) -> Result<()> {
    let mut connection = store.connect().await?;
    let mut tries = 0;
    while let Err(error) = sqlx::raw_sql("PRAGMA journal_mode = WAL").execute(&mut connection).await {
        tries += 1;
        ensure!(tries < 20, error);
        tokio::time::sleep(Duration::from_millis(fastrand::u64(10..100))).await;
    }
    Ok(sqlx::Connection::close(connection).await?)
}
