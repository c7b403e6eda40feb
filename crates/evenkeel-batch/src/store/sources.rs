//! Which models a job's answers were asked of, so that a changed config is noticed.

use anyhow::Result;
use sqlx::Row;

use super::{Job, Store, sql};

impl Store {
    /// Notes that the job's next answers are asked of `source`, and gives the other sources of those so far.
    pub async fn change_source(&self, job: &Job, source: &str) -> Result<Vec<String>> {
        let mut transaction = self.write().await?;
        let note = "INSERT INTO evenkeel_batch_sources (job, answered, source) VALUES ($1, $2, $3)
                    ON CONFLICT (job, answered) DO UPDATE SET source = excluded.source";
        sql(note)
            .bind(job.id.0)
            .bind(job.totals.answered)
            .bind(source)
            .execute(transaction.connection())
            .await?;
        let others =
            "SELECT source FROM evenkeel_batch_sources WHERE job = $1 AND answered < $2 AND source <> $3
                      GROUP BY source ORDER BY min(answered)";
        let others = sql(others).bind(job.id.0).bind(job.totals.answered).bind(source);
        let rows = others.fetch_all(transaction.connection()).await?;
        transaction.commit().await?;
        rows.iter().map(|row| Ok(row.try_get("source")?)).collect()
    }
}
