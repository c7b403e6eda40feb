//! A job that never ends: the gateway adds calls to it one at a time, and forgets them in the end.

use std::time::Duration;

use anyhow::Result;
use sqlx::Row;

use super::dialect::QueueSql;
use super::jobs::{TOTALS, numbers};
use super::results::OUTCOME;
use super::{JobId, Line, Outcome, Store, Totals, millis, sql};

impl Store {
    /// Queues one more row, to be delivered after `wait`, unless `most` are unsettled. Gives its number.
    pub async fn append(&self, job: JobId, line: Line, wait: Duration, most: i64) -> Result<Option<i64>> {
        let mut transaction = self.write().await?;
        let count = format!(
            "UPDATE evenkeel_batch_jobs SET lines = lines + 1 WHERE job = $1 AND lines - answered - dead < $2
             RETURNING {TOTALS}"
        );
        let rows = sql(count).bind(job.0).bind(most).fetch_all(transaction.connection()).await?;
        let number = rows.first().map(Totals::read).transpose()?.map(|totals| totals.lines - 1);
        if let Some(number) = number {
            self.insert_lines(&mut transaction, job, vec![(number, line)]).await?;
            let enqueue = format!(
                "INSERT INTO evenkeel_batch_queue (job, line, due) VALUES ($1, $2, {} + $3)",
                self.dialect.now()
            );
            sql(enqueue)
                .bind(job.0)
                .bind(number)
                .bind(millis(wait))
                .execute(transaction.connection())
                .await?;
        }
        transaction.commit().await?;
        Ok(number)
    }

    /// `None` if this owner has no such row, and `Some(None)` while it is not settled.
    pub async fn find(&self, job: JobId, number: i64, owner: &str) -> Result<Option<Option<Outcome>>> {
        let select = format!(
            "SELECT {OUTCOME}, coalesce(r.line, -1) AS settled_line
             FROM evenkeel_batch_lines l LEFT JOIN evenkeel_batch_results r ON r.job = l.job AND r.line = l.line
             WHERE l.job = $1 AND l.line = $2 AND l.owner = $3"
        );
        let rows = self.fetch(sql(select).bind(job.0).bind(number).bind(owner)).await?;
        let Some(row) = rows.first() else { return Ok(None) };
        let is_settled = row.try_get::<i64, _>("settled_line")? >= 0;
        Ok(Some(is_settled.then(|| Outcome::read(row)).transpose()?))
    }

    /// Deletes the rows that were settled at least `age` ago, with their results. The totals still count them.
    pub async fn forget(&self, job: JobId, age: Duration) -> Result<()> {
        let mut transaction = self.write().await?;
        let results = format!(
            "DELETE FROM evenkeel_batch_results WHERE job = $1 AND settled <= {} - $2 RETURNING line",
            self.dialect.now()
        );
        let old =
            numbers(sql(results).bind(job.0).bind(millis(age)).fetch_all(transaction.connection()).await?)?;
        let lines =
            format!("DELETE FROM evenkeel_batch_lines WHERE job = $1 AND {}", self.dialect.line_is_listed());
        sql(lines).bind(job.0).bind(self.dialect.list(old)).execute(transaction.connection()).await?;
        let receipts = format!(
            "DELETE FROM evenkeel_batch_receipts WHERE job = $1 AND saved <= {} - $2",
            self.dialect.now()
        );
        sql(receipts).bind(job.0).bind(millis(age)).execute(transaction.connection()).await?;
        Ok(transaction.commit().await?)
    }
}
