//! The order of a file's rows, which after a change to the file is no longer that of their lines.

use std::collections::BTreeMap;
use std::ops::Range;

use anyhow::Result;
use sqlx::Row;

use super::dialect::QueueSql;
use super::{JobId, ROWS_PER_INSERT, Store, Transaction, sql};

impl Store {
    /// `moved` are the places at which another line stands than that of the same number, each with its line.
    pub(super) async fn save_places(
        &self,
        transaction: &mut Transaction,
        job: JobId,
        moved: &[(i64, i64)],
    ) -> Result<()> {
        for group in moved.chunks(ROWS_PER_INSERT) {
            let values = self.dialect.values(group.len(), 3, "");
            let mut insert =
                sql(format!("INSERT INTO evenkeel_batch_places (job, place, line) VALUES {values}"));
            for (place, line) in group {
                insert = insert.bind(job.0).bind(place).bind(line);
            }
            insert.execute(transaction.connection()).await?;
        }
        Ok(())
    }

    /// The line at each of these places.
    pub async fn lines_at(&self, job: JobId, places: Range<i64>) -> Result<Vec<i64>> {
        let select = sql(
            "SELECT place, line FROM evenkeel_batch_places WHERE job = $1 AND place >= $2 AND place < $3",
        );
        let mut moved = BTreeMap::<i64, i64>::new();
        for row in self.fetch(select.bind(job.0).bind(places.start).bind(places.end)).await? {
            moved.insert(row.try_get("place")?, row.try_get("line")?);
        }
        Ok(places.map(|place| moved.get(&place).copied().unwrap_or(place)).collect())
    }
}
