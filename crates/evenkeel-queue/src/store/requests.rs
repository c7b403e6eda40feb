//! Finding results by the hash of their request, and copying them to another line.

use anyhow::Result;
use sqlx::Row;

use super::dialect::QueueSql;
use super::results::RESULT;
use super::{Dialect, JobId, Origin, ROWS_PER_INSERT, Store, Transaction, sql};

/// 128 bits of a request's hash.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Key(i64, i64);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Standing {
    /// Neither queued nor settled.
    Unasked,
    Queued,
    Answered,
    Dead,
}

/// A line, of any job, that stands for a request.
pub(super) struct Match {
    pub key: Key,
    pub job: JobId,
    pub line: i64,
    pub cap: i64,
    pub standing: Standing,
    pub origin: Origin,
}

/// A set of line numbers, at one bit for each.
#[derive(Default)]
pub struct LineSet(Vec<u64>);

impl Key {
    pub fn of<'a>(parts: impl IntoIterator<Item = &'a [u8]>) -> Self {
        let mut hasher = blake3::Hasher::new();
        for part in parts {
            hasher.update(&(part.len() as u64).to_le_bytes()).update(part);
        }
        let hash = hasher.finalize();
        let half =
            |start: usize| i64::from_le_bytes(std::array::from_fn(|index| hash.as_bytes()[start + index]));
        Self(half(0), half(8))
    }

    pub fn bytes(self) -> [u8; 16] {
        (i128::from(self.0) << 64 | i128::from(self.1.cast_unsigned())).to_be_bytes()
    }
}

impl LineSet {
    /// Says whether it is new.
    pub fn insert(&mut self, line: i64) -> bool {
        let (is_new, word) = (!self.contains(line), line as usize / 64);
        self.0.resize(self.0.len().max(word + 1), 0);
        self.0[word] |= 1 << (line % 64);
        is_new
    }

    pub fn contains(&self, line: i64) -> bool {
        self.0.get(line as usize / 64).is_some_and(|word| word >> (line % 64) & 1 == 1)
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = i64> {
        (0..self.0.len() as i64 * 64).filter(|&line| self.contains(line))
    }
}

impl Store {
    /// Begins a long transaction that changes what the job of this name asks. One runs at a time.
    pub(super) async fn begin_change(&self, name: &str) -> Result<Transaction> {
        let mut transaction = self.write().await?;
        let settings = self.dialect.pick(
            // Hashes fall all over their index.
            "PRAGMA cache_size = -24000",
            // The statistics do not know of the rows that this transaction adds. The input can be slow to read.
            "SET LOCAL enable_seqscan = off; SET LOCAL enable_hashjoin = off; SET LOCAL enable_mergejoin = off;
             SET LOCAL jit = off; SET LOCAL idle_in_transaction_session_timeout = '5min'",
        );
        sqlx::raw_sql(settings).execute(transaction.connection()).await?;
        if self.dialect == Dialect::Postgres {
            let lock = sql("SELECT count(*) FROM pg_advisory_xact_lock(hashtext($1))").bind(name);
            lock.fetch_all(transaction.connection()).await?;
        }
        Ok(transaction)
    }

    pub(super) async fn commit_change(&self, mut transaction: Transaction) -> Result<()> {
        let settings = self.dialect.pick(
            "PRAGMA cache_size = -2000",
            "ANALYZE (SKIP_LOCKED) evenkeel_batch_queue, evenkeel_batch_lines (job, line)",
        );
        sqlx::raw_sql(settings).execute(transaction.connection()).await?;
        Ok(transaction.commit().await?)
    }

    /// The lines that may stand for these requests, the oldest first.
    pub(super) async fn matches(
        &self,
        transaction: &mut Transaction,
        keys: impl Iterator<Item = Key>,
    ) -> Result<Vec<Match>> {
        let select = format!(
            "SELECT high, low, k.job, k.line, cap, coalesce(r.source, '') AS source,
                 coalesce(r.in_place_of, '') AS in_place_of, '' AS answered_by,
                 CAST(CASE WHEN r.kind = '' THEN 3 WHEN r.kind <> '' THEN 2 WHEN q.line >= 0 THEN 1 ELSE 0 END AS BIGINT) AS standing
             FROM evenkeel_batch_keys k
                 LEFT JOIN evenkeel_batch_results r ON r.job = k.job AND r.line = k.line
                 LEFT JOIN evenkeel_batch_queue q ON q.job = k.job AND q.line = k.line
             WHERE {}",
            self.dialect.pick("high IN (SELECT value FROM json_each($1))", "high = ANY(CAST($1 AS BIGINT[]))")
        );
        let rows = sql(select)
            .bind(self.dialect.list(keys.map(|key| key.0)))
            .fetch_all(transaction.connection())
            .await?;
        let mut matches = Vec::with_capacity(rows.len());
        for row in rows {
            matches.push(Match {
                key: Key(row.try_get("high")?, row.try_get("low")?),
                job: JobId(row.try_get("job")?),
                line: row.try_get("line")?,
                cap: row.try_get("cap")?,
                standing: match row.try_get::<i64, _>("standing")? {
                    3 => Standing::Answered,
                    2 => Standing::Dead,
                    1 => Standing::Queued,
                    _ => Standing::Unasked,
                },
                origin: Origin::read(&row)?,
            });
        }
        matches.sort_by_key(|found| (found.job.0, found.line));
        Ok(matches)
    }

    /// Makes each line the one that stands for its key in this revision of the job. No key may be listed twice.
    pub(super) async fn register(
        &self,
        transaction: &mut Transaction,
        job: JobId,
        revision: i64,
        cap: i64,
        lines: &[(Key, i64)],
    ) -> Result<()> {
        for group in lines.chunks(ROWS_PER_INSERT) {
            let mut insert = sql(format!(
                "INSERT INTO evenkeel_batch_keys (high, low, job, line, cap, revision) VALUES {}
                 ON CONFLICT (high, low, job, revision) DO UPDATE SET line = excluded.line, cap = excluded.cap",
                self.dialect.values(group.len(), 6, "")
            ));
            for (key, line) in group {
                insert = insert.bind(key.0).bind(key.1).bind(job.0).bind(line).bind(cap).bind(revision);
            }
            insert.execute(transaction.connection()).await?;
        }
        Ok(())
    }

    /// Gives each of these lines the result of a line of another job.
    pub(super) async fn copy_results(
        &self,
        transaction: &mut Transaction,
        job: JobId,
        copies: &[(i64, (JobId, i64))],
    ) -> Result<()> {
        for group in copies.chunks(ROWS_PER_INSERT) {
            let mut insert = sql(format!(
                "WITH m (to_job, to_line, from_job, from_line) AS (VALUES {})
                 INSERT INTO evenkeel_batch_results (job, line, {RESULT})
                 SELECT to_job, to_line, {RESULT}
                 FROM m CROSS JOIN evenkeel_batch_results r WHERE r.job = from_job AND r.line = from_line",
                self.dialect.values(group.len(), 4, "")
            ));
            for (line, (from_job, from_line)) in group {
                insert = insert.bind(job.0).bind(line).bind(from_job.0).bind(from_line);
            }
            insert.execute(transaction.connection()).await?;
        }
        Ok(())
    }

    pub(super) async fn enqueue(
        &self,
        transaction: &mut Transaction,
        job: JobId,
        lines: Vec<i64>,
    ) -> Result<()> {
        if !lines.is_empty() {
            let enqueue = format!(
                "INSERT INTO evenkeel_batch_queue (job, line)
                 SELECT job, line FROM evenkeel_batch_lines WHERE job = $1 AND {}",
                self.dialect.line_is_listed()
            );
            sql(enqueue).bind(job.0).bind(self.dialect.list(lines)).execute(transaction.connection()).await?;
        }
        Ok(())
    }

    /// Deletes these lines from `evenkeel_batch_TABLE`.
    pub(super) async fn delete(
        &self,
        transaction: &mut Transaction,
        table: &'static str,
        job: JobId,
        lines: &[i64],
    ) -> Result<()> {
        if !lines.is_empty() {
            let delete = format!(
                "DELETE FROM evenkeel_batch_{table} WHERE job = $1 AND {}",
                self.dialect.line_is_listed()
            );
            let list = self.dialect.list(lines.iter().copied());
            sql(delete).bind(job.0).bind(list).execute(transaction.connection()).await?;
        }
        Ok(())
    }
}
