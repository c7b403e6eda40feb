//! The parts of the queue's statements that SQLite and PostgreSQL spell differently.

use std::fmt::Write;

use evenkeel_store::sql::Dialect;

pub(super) trait QueueSql {
    fn skip_locked(self) -> &'static str;

    /// The test that `line` is in the list bound to `$2`, which [`list`](Self::list) writes.
    fn line_is_listed(self) -> &'static str;

    /// Numbers as one parameter, so that a statement is prepared once for lists of any length.
    fn list(self, numbers: impl IntoIterator<Item = i64>) -> String;

    /// The placeholders of `rows` rows of `columns` values, each row followed by `rest`.
    fn values(self, rows: usize, columns: usize, rest: &str) -> String;
}

impl QueueSql for Dialect {
    fn skip_locked(self) -> &'static str {
        self.pick("", "FOR UPDATE SKIP LOCKED")
    }

    fn line_is_listed(self) -> &'static str {
        self.pick("line IN (SELECT value FROM json_each($2))", "line = ANY(CAST($2 AS BIGINT[]))")
    }

    fn list(self, numbers: impl IntoIterator<Item = i64>) -> String {
        let numbers: Vec<_> = numbers.into_iter().map(|number| number.to_string()).collect();
        format!("{}{}{}", self.pick("[", "{"), numbers.join(","), self.pick("]", "}"))
    }

    fn values(self, rows: usize, columns: usize, rest: &str) -> String {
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
