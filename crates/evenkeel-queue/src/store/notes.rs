//! What one run leaves for the next, besides results.

use anyhow::Result;

use super::{JobId, Store, sql};

impl Store {
    /// Notes that a table with this hash is evenkeel's work.
    pub async fn note_output(&self, digest: &str) -> Result<()> {
        let note = "INSERT INTO evenkeel_batch_outputs (digest) VALUES ($1) ON CONFLICT (digest) DO NOTHING";
        self.execute(sql(note).bind(digest)).await.map(drop)
    }

    pub async fn knows_output(&self, digest: &str) -> Result<bool> {
        let select = sql("SELECT digest FROM evenkeel_batch_outputs WHERE digest = $1").bind(digest);
        Ok(!self.fetch(select).await?.is_empty())
    }

    /// Makes every row that has no result start again from its first request.
    pub async fn forget_repairs(&self, job: JobId) -> Result<()> {
        self.execute(sql("DELETE FROM evenkeel_batch_repairs WHERE job = $1").bind(job.0)).await.map(drop)
    }
}
