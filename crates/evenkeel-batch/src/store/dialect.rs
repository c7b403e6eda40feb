//! Everything that SQLite and PostgreSQL spell differently.

use std::fmt::Write;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Dialect {
    Sqlite,
    Postgres,
}

impl Dialect {
    pub(super) fn pick(self, sqlite: &'static str, postgres: &'static str) -> &'static str {
        match self {
            Self::Sqlite => sqlite,
            Self::Postgres => postgres,
        }
    }

    /// Run on each new connection. In WAL mode, `NORMAL` loses no commit to a kill and does not wait for the disk.
    /// PostgreSQL is to drop a worker that freezes inside a transaction, whose locks would stop all the others.
    pub(super) fn settings(self) -> &'static str {
        self.pick(
            "PRAGMA busy_timeout = 300000; PRAGMA synchronous = NORMAL; PRAGMA wal_autocheckpoint = 4000;
             PRAGMA journal_size_limit = 33554432",
            "SET client_min_messages = warning; SET idle_in_transaction_session_timeout = '15s'",
        )
    }

    /// SQLite must take its write lock at the start: it cannot wait for one halfway through.
    pub(super) fn begin_writing(self) -> &'static str {
        self.pick("BEGIN IMMEDIATE", "BEGIN")
    }

    /// Milliseconds since 1970 by the store's clock, the only one that all workers share.
    pub(super) fn now(self) -> &'static str {
        self.pick(
            "CAST(unixepoch('subsec') * 1000 AS BIGINT)",
            "CAST(extract(epoch FROM statement_timestamp()) * 1000 AS BIGINT)",
        )
    }

    pub(super) fn skip_locked(self) -> &'static str {
        self.pick("", "FOR UPDATE SKIP LOCKED")
    }

    /// The test that `line` is in the list bound to `$2`, which [`list`](Self::list) writes.
    pub(super) fn line_is_listed(self) -> &'static str {
        self.pick("line IN (SELECT value FROM json_each($2))", "line = ANY(CAST($2 AS BIGINT[]))")
    }

    /// Numbers as one parameter, so that a statement is prepared once for lists of any length.
    pub(super) fn list(self, numbers: impl IntoIterator<Item = i64>) -> String {
        let numbers: Vec<_> = numbers.into_iter().map(|number| number.to_string()).collect();
        format!("{}{}{}", self.pick("[", "{"), numbers.join(","), self.pick("]", "}"))
    }

    /// The placeholders of `rows` rows of `columns` values, each row followed by `rest`.
    pub(super) fn values(self, rows: usize, columns: usize, rest: &str) -> String {
        let mut text = String::new();
        for index in 0..rows * columns {
            text += match (index, index % columns) {
                (0, _) => "(",
                (_, 0) => ",(",
                _ => ",",
            };
            let _ = match self {
                // SQLite finds a numbered parameter by a linear search.
                Self::Sqlite => write!(text, "?"),
                Self::Postgres => write!(text, "${}", index + 1),
            };
            if index % columns == columns - 1 {
                text += rest;
                text += ")";
            }
        }
        text
    }
}
