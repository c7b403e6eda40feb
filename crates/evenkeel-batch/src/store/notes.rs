//! What one run leaves for the next, besides results.

use anyhow::Result;
use sqlx::Row;

use super::{Job, JobId, Store, sql};

impl Store {
    /// Notes that a table with this hash is evenkeel's work.
    pub async fn note_output(&self, digest: &str) -> Result<()> {
        let mut transaction = self.write().await?;
        let note =
            sql("INSERT INTO evenkeel_batch_outputs (digest) VALUES ($1) ON CONFLICT (digest) DO NOTHING");
        note.bind(digest).execute(transaction.connection()).await?;
        Ok(transaction.commit().await?)
    }

    pub async fn knows_output(&self, digest: &str) -> Result<bool> {
        let mut transaction = self.read().await?;
        let select = sql("SELECT digest FROM evenkeel_batch_outputs WHERE digest = $1").bind(digest);
        let rows = select.fetch_all(transaction.connection()).await?;
        transaction.commit().await?;
        Ok(!rows.is_empty())
    }

    /// Notes what the call that `--max-cost` held back was expected to cost, in nanodollars.
    pub async fn note_next_cost(&self, job: &Job, cost: i64) -> Result<()> {
        let mut transaction = self.write().await?;
        let note = "INSERT INTO evenkeel_batch_pauses (job, digest, nanodollars) VALUES ($1, $2, $3)
                    ON CONFLICT (job) DO UPDATE SET digest = excluded.digest, nanodollars = excluded.nanodollars";
        sql(note).bind(job.id.0).bind(&job.digest).bind(cost).execute(transaction.connection()).await?;
        Ok(transaction.commit().await?)
    }

    /// Zero if none was noted, or if the job's requests have changed since.
    pub async fn next_cost(&self, job: &Job) -> Result<i64> {
        let mut transaction = self.read().await?;
        let select = sql("SELECT nanodollars FROM evenkeel_batch_pauses WHERE job = $1 AND digest = $2");
        let rows = select.bind(job.id.0).bind(&job.digest).fetch_all(transaction.connection()).await?;
        transaction.commit().await?;
        Ok(rows.first().map(|row| row.try_get("nanodollars")).transpose()?.unwrap_or(0))
    }

    /// Makes every row that has no result start again from its first request.
    pub async fn forget_repairs(&self, job: JobId) -> Result<()> {
        let mut transaction = self.write().await?;
        sql("DELETE FROM evenkeel_batch_repairs WHERE job = $1")
            .bind(job.0)
            .execute(transaction.connection())
            .await?;
        Ok(transaction.commit().await?)
    }
}
