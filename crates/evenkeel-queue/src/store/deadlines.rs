//! The deadline that `--within` gives a job.

use std::time::Duration;

use anyhow::Result;
use sqlx::Row;

use super::{JobId, Store, millis, sql};

/// When a job is to be done.
#[derive(Clone, Copy, Debug)]
pub struct Deadline {
    /// As `--within` gave it.
    pub allowed: Duration,
    /// By the store's clock, which goes on while the machine sleeps.
    pub elapsed: Duration,
    /// What ordinary calls take for each row, at their full width.
    pub time_per_row: Duration,
    /// Whether workers may make ordinary calls.
    pub is_calling: bool,
}

impl Store {
    /// The saved deadline stays if it allows the same time, unless it has passed and nothing is at the provider.
    pub async fn set_deadline(
        &self,
        job: JobId,
        allowed: Duration,
        used: Duration,
        time_per_row: Duration,
    ) -> Result<()> {
        let now = self.dialect.now();
        let set = format!(
            "INSERT INTO evenkeel_batch_deadlines (job, began, allowed, micros_per_row) VALUES ($1, {now} - $4, $2, $3)
             ON CONFLICT (job) DO UPDATE SET began = excluded.began, allowed = excluded.allowed,
                 micros_per_row = excluded.micros_per_row
             WHERE evenkeel_batch_deadlines.allowed <> excluded.allowed
                 OR (evenkeel_batch_deadlines.began + excluded.allowed < {now}
                     AND NOT EXISTS (SELECT 1 FROM evenkeel_batch_submissions WHERE job = $1))"
        );
        let micros = time_per_row.as_micros().min(1 << 50) as i64;
        let mut transaction = self.write().await?;
        sql(set)
            .bind(job.0)
            .bind(millis(allowed))
            .bind(micros)
            .bind(millis(used))
            .execute(transaction.connection())
            .await?;
        // This run may have brought new rows.
        sql("UPDATE evenkeel_batch_deadlines SET is_calling = 0 WHERE job = $1")
            .bind(job.0)
            .execute(transaction.connection())
            .await?;
        Ok(transaction.commit().await?)
    }

    pub async fn deadline(&self, job: JobId) -> Result<Option<Deadline>> {
        let select = format!(
            "SELECT allowed, {} - began AS elapsed, micros_per_row, is_calling FROM evenkeel_batch_deadlines WHERE job = $1",
            self.dialect.now()
        );
        let Some(row) = self.fetch(sql(select).bind(job.0)).await?.pop() else { return Ok(None) };
        let number = |column| anyhow::Ok(row.try_get::<i64, _>(column)?.max(0).unsigned_abs());
        Ok(Some(Deadline {
            allowed: Duration::from_millis(number("allowed")?),
            elapsed: Duration::from_millis(number("elapsed")?),
            time_per_row: Duration::from_micros(number("micros_per_row")?),
            is_calling: number("is_calling")? > 0,
        }))
    }

    /// Forgets the deadline of a job that is done.
    pub async fn clear_deadline(&self, job: JobId) -> Result<()> {
        let clear = "DELETE FROM evenkeel_batch_deadlines WHERE job = $1
                     AND NOT EXISTS (SELECT 1 FROM evenkeel_batch_submissions WHERE job = $1)
                     AND NOT EXISTS (SELECT 1 FROM evenkeel_batch_queue WHERE job = $1)";
        self.execute(sql(clear).bind(job.0)).await.map(drop)
    }
}
