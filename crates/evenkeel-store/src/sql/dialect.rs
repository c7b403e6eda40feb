//! What SQLite and PostgreSQL spell differently, as far as every store needs it.

/// One of the two databases.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dialect {
    /// SQLite.
    Sqlite,
    /// PostgreSQL.
    Postgres,
}

impl Dialect {
    /// The text that is meant for this database.
    pub fn pick(self, sqlite: &'static str, postgres: &'static str) -> &'static str {
        match self {
            Self::Sqlite => sqlite,
            Self::Postgres => postgres,
        }
    }

    /// Milliseconds since 1970 by the database's clock, the only one that all processes share.
    pub fn now(self) -> &'static str {
        self.pick(
            "CAST(unixepoch('subsec') * 1000 AS BIGINT)",
            "CAST(extract(epoch FROM statement_timestamp()) * 1000 AS BIGINT)",
        )
    }

    /// SQLite must take its write lock at the start: it cannot wait for one halfway through.
    pub(super) fn begin_writing(self) -> &'static str {
        self.pick("BEGIN IMMEDIATE", "BEGIN")
    }

    /// Fills in the placeholders that a migration may use.
    pub(super) fn expand(self, sql: &str) -> String {
        sql.replace("{key}", self.pick("INTEGER PRIMARY KEY", "BIGSERIAL PRIMARY KEY"))
            .replace("{bytes}", self.pick("BLOB", "BYTEA"))
            .replace("{find}", self.pick("instr", "strpos"))
            .replace("{clustered}", self.pick("WITHOUT ROWID", ""))
    }
}
