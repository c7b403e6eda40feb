//! The ledger in SQLite or PostgreSQL. Both run the same statements.

use std::time::Duration;

use futures_util::TryFutureExt;
use sqlx::any::{AnyArguments, AnyRow};
use sqlx::{Any, AssertSqlSafe, Row};

use super::{CallState, RunId, Store, StoreFuture};
use crate::tools::{LedgerError, ToolCall, ToolKey, UnknownOutcome};
use evenkeel_store::sql::{Address, Database, Migration, PoolSettings, Schema};

static SCHEMA: Schema = Schema {
    version_table: "evenkeel_tool_schema",
    lock_name: "evenkeel_tool_schema",
    migrations: &[Migration { version: 1, sql: include_str!("schema.sql") }],
    is_private: false,
    sqlite: PoolSettings {
        max_connections: 1,
        // `FULL`, because a start that a power cut could undo would let the tool run twice.
        on_connect: Some("PRAGMA busy_timeout = 30000; PRAGMA synchronous = FULL"),
    },
    postgres: PoolSettings { max_connections: 10, on_connect: None },
};

type Query = sqlx::query::Query<'static, Any, AnyArguments>;

pub(crate) struct Sql(Database);

impl Sql {
    #[cfg(feature = "sqlite")]
    pub(crate) async fn sqlite(path: &std::path::Path) -> Result<Self, LedgerError> {
        let name_the_file = |error| failed(format!("cannot open {}: {error}", path.display()));
        Self::open(Address::Sqlite(path)).await.map_err(name_the_file)
    }

    #[cfg(feature = "postgres")]
    pub(crate) async fn postgres(url: &str) -> Result<Self, LedgerError> {
        Self::open(Address::Postgres(url)).await.map_err(failed)
    }

    async fn open(address: Address<'_>) -> sqlx::Result<Self> {
        let database = Database::new(address, &SCHEMA)?;
        database.migrate().await?;
        Ok(Self(database))
    }

    /// A statement in which `NOW` stands for the database's clock, in milliseconds.
    fn query(&self, sql: &'static str) -> Query {
        sqlx::query(AssertSqlSafe(sql.replace("NOW", self.0.dialect().now())))
    }

    async fn rows(&self, query: Query) -> Result<Vec<AnyRow>, LedgerError> {
        query.fetch_all(self.0.pool()).await.map_err(failed)
    }

    /// Counts the rows that were changed.
    async fn change(&self, query: Query) -> Result<u64, LedgerError> {
        Ok(query.execute(self.0.pool()).await.map_err(failed)?.rows_affected())
    }
}

fn column<'r, T>(row: &'r AnyRow, name: &str) -> Result<T, LedgerError>
where
    T: sqlx::Decode<'r, Any> + sqlx::Type<Any>,
{
    row.try_get(name).map_err(failed)
}

fn failed(error: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> LedgerError {
    LedgerError::Store(error.into())
}

fn millis(duration: Duration) -> i64 {
    duration.as_millis().try_into().unwrap_or(i64::MAX)
}

impl Store for Sql {
    fn read<'a>(&'a self, key: &'a ToolKey) -> StoreFuture<'a, Option<CallState>> {
        let sql = "SELECT result, leased_until - NOW AS lease_left FROM evenkeel_tool_calls WHERE key = $1";
        Box::pin(async move {
            let rows = self.rows(self.query(sql).bind(key.as_str())).await?;
            let Some(row) = rows.first() else { return Ok(None) };
            Ok(Some(CallState::new(column(row, "result")?, column::<i64>(row, "lease_left")? > 0)))
        })
    }

    fn start<'a>(&'a self, call: &'a ToolCall, run: RunId, lease: Duration) -> StoreFuture<'a, bool> {
        let sql =
            "INSERT INTO evenkeel_tool_calls (key, operation, tool, subject, started_at, run, leased_until)
                   VALUES ($1, $2, $3, $4, NOW, $5, NOW + $6) ON CONFLICT (key) DO NOTHING";
        let ToolCall { key, operation, tool, subject, .. } = call;
        let added = self.change(
            self.query(sql)
                .bind(key.as_str())
                .bind(operation)
                .bind(tool)
                .bind(subject.clone())
                .bind(run)
                .bind(millis(lease)),
        );
        Box::pin(added.map_ok(|rows| rows > 0))
    }

    fn restart<'a>(&'a self, key: &'a ToolKey, run: RunId, lease: Duration) -> StoreFuture<'a, bool> {
        let sql = "UPDATE evenkeel_tool_calls SET run = $2, leased_until = NOW + $3
                   WHERE key = $1 AND result IS NULL AND leased_until <= NOW";
        Box::pin(
            self.change(self.query(sql).bind(key.as_str()).bind(run).bind(millis(lease)))
                .map_ok(|rows| rows > 0),
        )
    }

    fn renew<'a>(&'a self, key: &'a ToolKey, run: RunId, lease: Duration) -> StoreFuture<'a, ()> {
        let sql = "UPDATE evenkeel_tool_calls SET leased_until = NOW + $3 WHERE key = $1 AND run = $2";
        Box::pin(self.change(self.query(sql).bind(key.as_str()).bind(run).bind(millis(lease))).map_ok(drop))
    }

    fn abandon<'a>(&'a self, key: &'a ToolKey, run: RunId) -> StoreFuture<'a, ()> {
        let sql = "UPDATE evenkeel_tool_calls SET run = NULL, leased_until = 0 WHERE key = $1 AND run = $2";
        Box::pin(self.change(self.query(sql).bind(key.as_str()).bind(run)).map_ok(drop))
    }

    fn release<'a>(&'a self, key: &'a ToolKey, run: RunId) -> StoreFuture<'a, ()> {
        let sql = "DELETE FROM evenkeel_tool_calls WHERE key = $1 AND run = $2 AND result IS NULL";
        Box::pin(self.change(self.query(sql).bind(key.as_str()).bind(run)).map_ok(drop))
    }

    fn finish<'a>(&'a self, call: &'a ToolCall, result: &'a str) -> StoreFuture<'a, ()> {
        let sql = "INSERT INTO evenkeel_tool_calls
                       (key, operation, tool, subject, started_at, leased_until, result, finished_at)
                   VALUES ($1, $2, $3, $4, NOW, 0, $5, NOW)
                   ON CONFLICT (key) DO UPDATE SET run = NULL, leased_until = 0, result = $5, finished_at = NOW
                   WHERE evenkeel_tool_calls.result IS NULL";
        let ToolCall { key, operation, tool, subject, .. } = call;
        Box::pin(
            self.change(
                self.query(sql)
                    .bind(key.as_str())
                    .bind(operation)
                    .bind(tool)
                    .bind(subject.clone())
                    .bind(result),
            )
            .map_ok(drop),
        )
    }

    fn settle<'a>(&'a self, key: &'a ToolKey, result: Option<&'a str>) -> StoreFuture<'a, bool> {
        let Some(result) = result else {
            let sql =
                "DELETE FROM evenkeel_tool_calls WHERE key = $1 AND result IS NULL AND leased_until <= NOW";
            return Box::pin(self.change(self.query(sql).bind(key.as_str())).map_ok(|rows| rows > 0));
        };
        let sql = "UPDATE evenkeel_tool_calls SET run = NULL, result = $2, finished_at = NOW
                   WHERE key = $1 AND result IS NULL AND leased_until <= NOW";
        Box::pin(self.change(self.query(sql).bind(key.as_str()).bind(result)).map_ok(|rows| rows > 0))
    }

    fn unknown(&self, limit: u16) -> StoreFuture<'_, Vec<UnknownOutcome>> {
        let sql = "SELECT key, operation, tool, subject, NOW - started_at AS age FROM evenkeel_tool_calls
                   WHERE finished_at IS NULL AND leased_until <= NOW ORDER BY started_at, key LIMIT $1";
        Box::pin(async move {
            let rows = self.rows(self.query(sql).bind(i64::from(limit))).await?;
            let outcomes = rows.iter().map(|row| {
                Ok(UnknownOutcome {
                    key: column::<String>(row, "key")?.parse()?,
                    operation: column(row, "operation")?,
                    tool: column(row, "tool")?,
                    subject: column(row, "subject")?,
                    age: Duration::from_millis(column::<i64>(row, "age")?.try_into().unwrap_or(0)),
                })
            });
            outcomes.collect()
        })
    }

    fn expire(&self, age: Duration) -> StoreFuture<'_, u64> {
        let sql = "DELETE FROM evenkeel_tool_calls WHERE finished_at <= NOW - $1";
        Box::pin(self.change(self.query(sql).bind(millis(age))))
    }
}
