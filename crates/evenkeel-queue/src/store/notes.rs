//! What one run leaves for the next, besides results.

use anyhow::Result;

use super::{JobId, Store, sql};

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
