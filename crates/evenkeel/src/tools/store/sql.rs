//! One set of statements for SQLite and PostgreSQL, which differ only in how they tell the time.

use std::time::Duration;

use futures_util::TryFutureExt;
use sqlx::AssertSqlSafe;

use super::{RunId, State, Step, Store};
use crate::tools::{LedgerError, ToolCall, ToolKey, UnknownOutcome};

pub(crate) enum Sql {
    #[cfg(feature = "sqlite")]
    Sqlite(sqlx::SqlitePool),
    #[cfg(feature = "postgres")]
    Postgres(sqlx::PgPool),
}

/// Runs a statement on either database, with `NOW` standing for its clock in milliseconds.
macro_rules! rows {
    ($store:expr, $sql:expr $(, $value:expr)*) => {
        on_either!($store, $sql, |sql, pool| sqlx::query_as(sql)$(.bind($value))*.fetch_all(pool).await)
    };
}

/// Like `rows!`, but a step that counts the rows that were changed.
macro_rules! change {
    ($store:expr, $sql:expr $(, $value:expr)*) => {
        async move {
            on_either!($store, $sql, |sql, pool| {
                sqlx::query(sql)$(.bind($value))*.execute(pool).await.map(|done| done.rows_affected())
            })
        }
    };
}

macro_rules! on_either {
    ($store:expr, $template:expr, |$sql:ident, $pool:ident| $run:expr) => {
        match $store {
            #[cfg(feature = "sqlite")]
            Sql::Sqlite($pool) => {
                let $sql = with_clock($template, "CAST(unixepoch('subsec') * 1000 AS BIGINT)");
                $run
            }
            #[cfg(feature = "postgres")]
            Sql::Postgres($pool) => {
                let $sql = with_clock($template, "CAST(extract(epoch FROM now()) * 1000 AS BIGINT)");
                $run
            }
        }
        .map_err(failed)
    };
}

fn with_clock(template: &'static str, clock: &'static str) -> AssertSqlSafe<String> {
    AssertSqlSafe(template.replace("NOW", clock))
}

pub(super) fn failed(error: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> LedgerError {
    LedgerError::Store(error.into())
}

fn millis(duration: Duration) -> i64 {
    duration.as_millis().try_into().unwrap_or(i64::MAX)
}

impl Store for Sql {
    fn read<'a>(&'a self, key: &'a ToolKey) -> Step<'a, Option<State>> {
        let sql = "SELECT result, leased_until > NOW FROM evenkeel_tool_calls WHERE key = $1";
        Box::pin(async move {
            let mut rows: Vec<(Option<String>, bool)> = rows!(self, sql, key.as_str())?;
            Ok(rows.pop().map(|(result, is_leased)| State::new(result, is_leased)))
        })
    }

    fn start<'a>(&'a self, call: &'a ToolCall, run: RunId, lease: Duration) -> Step<'a, bool> {
        let sql =
            "INSERT INTO evenkeel_tool_calls (key, operation, tool, subject, started_at, run, leased_until)
                   VALUES ($1, $2, $3, $4, NOW, $5, NOW + $6) ON CONFLICT (key) DO NOTHING";
        let ToolCall { key, operation, tool, subject, .. } = call;
        let added = change!(self, sql, key.as_str(), operation, tool, subject, run, millis(lease));
        Box::pin(added.map_ok(|rows| rows > 0))
    }

    fn restart<'a>(&'a self, key: &'a ToolKey, run: RunId, lease: Duration) -> Step<'a, bool> {
        let sql = "UPDATE evenkeel_tool_calls SET run = $2, leased_until = NOW + $3
                   WHERE key = $1 AND result IS NULL AND leased_until <= NOW";
        Box::pin(change!(self, sql, key.as_str(), run, millis(lease)).map_ok(|rows| rows > 0))
    }

    fn renew<'a>(&'a self, key: &'a ToolKey, run: RunId, lease: Duration) -> Step<'a, ()> {
        let sql = "UPDATE evenkeel_tool_calls SET leased_until = NOW + $3 WHERE key = $1 AND run = $2";
        Box::pin(change!(self, sql, key.as_str(), run, millis(lease)).map_ok(drop))
    }

    fn abandon<'a>(&'a self, key: &'a ToolKey, run: RunId) -> Step<'a, ()> {
        let sql = "UPDATE evenkeel_tool_calls SET run = NULL, leased_until = 0 WHERE key = $1 AND run = $2";
        Box::pin(change!(self, sql, key.as_str(), run).map_ok(drop))
    }

    fn release<'a>(&'a self, key: &'a ToolKey, run: RunId) -> Step<'a, ()> {
        let sql = "DELETE FROM evenkeel_tool_calls WHERE key = $1 AND run = $2 AND result IS NULL";
        Box::pin(change!(self, sql, key.as_str(), run).map_ok(drop))
    }

    fn finish<'a>(&'a self, call: &'a ToolCall, result: &'a str) -> Step<'a, ()> {
        let sql = "INSERT INTO evenkeel_tool_calls
                       (key, operation, tool, subject, started_at, leased_until, result, finished_at)
                   VALUES ($1, $2, $3, $4, NOW, 0, $5, NOW)
                   ON CONFLICT (key) DO UPDATE SET run = NULL, leased_until = 0, result = $5, finished_at = NOW
                   WHERE evenkeel_tool_calls.result IS NULL";
        let ToolCall { key, operation, tool, subject, .. } = call;
        Box::pin(change!(self, sql, key.as_str(), operation, tool, subject, result).map_ok(drop))
    }

    fn settle<'a>(&'a self, key: &'a ToolKey, result: Option<&'a str>) -> Step<'a, bool> {
        let Some(result) = result else {
            let sql =
                "DELETE FROM evenkeel_tool_calls WHERE key = $1 AND result IS NULL AND leased_until <= NOW";
            return Box::pin(change!(self, sql, key.as_str()).map_ok(|rows| rows > 0));
        };
        let sql = "UPDATE evenkeel_tool_calls SET run = NULL, result = $2, finished_at = NOW
                   WHERE key = $1 AND result IS NULL AND leased_until <= NOW";
        Box::pin(change!(self, sql, key.as_str(), result).map_ok(|rows| rows > 0))
    }

    fn unknown(&self, limit: u16) -> Step<'_, Vec<UnknownOutcome>> {
        let sql = "SELECT key, operation, tool, subject, NOW - started_at FROM evenkeel_tool_calls
                   WHERE finished_at IS NULL AND leased_until <= NOW ORDER BY started_at, key LIMIT $1";
        Box::pin(async move {
            let rows: Vec<(String, String, String, Option<String>, i64)> =
                rows!(self, sql, i64::from(limit))?;
            let outcomes = rows.into_iter().map(|(key, operation, tool, subject, age)| {
                let age = Duration::from_millis(age.try_into().unwrap_or(0));
                Ok(UnknownOutcome { key: key.parse()?, operation, tool, subject, age })
            });
            outcomes.collect()
        })
    }

    fn expire(&self, age: Duration) -> Step<'_, u64> {
        let sql = "DELETE FROM evenkeel_tool_calls WHERE finished_at <= NOW - $1";
        Box::pin(change!(self, sql, millis(age)))
    }
}
