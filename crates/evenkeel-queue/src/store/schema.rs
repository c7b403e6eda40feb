//! The store's tables, and how to connect to them.

use evenkeel_store::sql::{Migration, PoolSettings, Schema};

pub(super) const VERSION: i64 = 3;

const MIGRATIONS: &[Migration] = &[
    Migration { version: 1, sql: include_str!("v1.sql") },
    Migration { version: 2, sql: include_str!("v2.sql") },
    Migration { version: VERSION, sql: include_str!("v3.sql") },
];

/// In WAL mode, `NORMAL` loses no commit to a kill and does not wait for the disk.
macro_rules! pragmas {
    () => {
        "PRAGMA busy_timeout = 300000; PRAGMA synchronous = NORMAL; PRAGMA wal_autocheckpoint = 4000;
         PRAGMA journal_size_limit = 33554432"
    };
}

pub(super) static SCHEMA: Schema = schema(pragmas!());

/// A vector of 1,536 numbers leaves a quarter of two ordinary pages empty. Only a new file takes the page size.
pub(super) static FOR_VECTORS: Schema = schema(concat!("PRAGMA page_size = 32768; ", pragmas!()));

const fn schema(pragmas: &'static str) -> Schema {
    Schema {
        version_table: "evenkeel_batch_schema",
        lock_name: "evenkeel_batch",
        migrations: MIGRATIONS,
        // The store holds prompts and answers.
        is_private: true,
        sqlite: PoolSettings { max_connections: 4, on_connect: Some(pragmas) },
        postgres: PoolSettings {
            max_connections: 4,
            // The server drops a worker that freezes inside a transaction, whose locks would stop all the others.
            on_connect: Some(
                "SET client_min_messages = warning; SET idle_in_transaction_session_timeout = '15s'",
            ),
        },
    }
}
