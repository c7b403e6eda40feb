//! Finding results by the hash of their request, and copying them to another line.

use std::collections::BTreeMap;

use anyhow::Result;
use sqlx::Row;

use super::dialect::QueueSql;
use super::results::RESULT;
use super::{Dialect, JobId, Line, Origin, ROWS_PER_INSERT, Store, Transaction, sql};

/// 128 bits of a request's hash.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Key(i64, i64);

/// What makes two requests the same.
pub struct Identity {
    pub key: Key,
    /// Keys whose results count too, the best first. The line is also kept under the first of them.
    pub aliases: Vec<Key>,
    /// Stands for settings that do not change a whole answer, such as the token limit. A request that has no answer yet
    /// is a new one if this has changed.
    pub variant: i64,
}

/// The lines that stand for keys, each with its variant.
pub(super) type Registrations = BTreeMap<Key, (i64, i64)>;

impl Identity {
    pub(super) fn register(&self, line: i64, registrations: &mut Registrations) {
        for key in [&self.key].into_iter().chain(self.aliases.first()) {
            registrations.insert(*key, (line, self.variant));
        }
    }
}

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
    pub variant: i64,
    /// Its job was replaced, as `--update` did in version 1 of the store.
    pub is_orphan: bool,
    pub is_submitted: bool,
    pub standing: Standing,
    pub origin: Origin,
}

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

    /// Half of it.
    pub fn number(self) -> i64 {
        self.0
    }

    pub fn bytes(self) -> [u8; 16] {
        (i128::from(self.0) << 64 | i128::from(self.1.cast_unsigned())).to_be_bytes()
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
            "SELECT high, low, k.job, k.line, cap, coalesce(j.job, -1) AS owner, coalesce(r.source, s.source, '') AS source,
                 coalesce(s.submission, 0) AS submission,
                 coalesce(r.in_place_of, '') AS in_place_of, '' AS answered_by,
                 CAST(CASE WHEN r.kind = '' THEN 3 WHEN r.kind <> '' THEN 2 WHEN q.line >= 0 THEN 1 ELSE 0 END AS BIGINT) AS standing
             FROM evenkeel_batch_keys k LEFT JOIN evenkeel_batch_jobs j ON j.job = k.job
                 LEFT JOIN evenkeel_batch_results r ON r.job = k.job AND r.line = k.line
                 LEFT JOIN evenkeel_batch_queue q ON q.job = k.job AND q.line = k.line
                 LEFT JOIN evenkeel_batch_submissions s ON s.submission = q.worker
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
                variant: row.try_get("cap")?,
                is_submitted: row.try_get::<i64, _>("submission")? < 0,
                is_orphan: row.try_get::<i64, _>("owner")? < 0,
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

    /// Makes each line the one that stands for its key in this revision of the job.
    pub(super) async fn register(
        &self,
        transaction: &mut Transaction,
        job: JobId,
        revision: i64,
        lines: Registrations,
    ) -> Result<()> {
        for group in Vec::from_iter(lines).chunks(ROWS_PER_INSERT) {
            let mut insert = sql(format!(
                "INSERT INTO evenkeel_batch_keys (high, low, job, line, cap, revision) VALUES {}
                 ON CONFLICT (high, low, job, revision) DO UPDATE SET line = excluded.line, cap = excluded.cap",
                self.dialect.values(group.len(), 6, "")
            ));
            for (key, (line, variant)) in group {
                insert = insert.bind(key.0).bind(key.1).bind(job.0).bind(line).bind(variant).bind(revision);
            }
            insert.execute(transaction.connection()).await?;
        }
        Ok(())
    }

    /// Hashes the lines of the job of this name, if it was stored by a version that did not.
    pub async fn add_missing_keys(
        &self,
        name: &str,
        identify: impl Fn(&Line) -> Option<Identity>,
    ) -> Result<()> {
        let lacking = sql("SELECT job FROM evenkeel_batch_jobs WHERE name = $1 AND lacks_keys = 1");
        if self.fetch(lacking.bind(name)).await?.is_empty() {
            return Ok(());
        }
        let mut transaction = self.begin_change(name).await?;
        let claim = sql(
            "UPDATE evenkeel_batch_jobs SET lacks_keys = 0 WHERE name = $1 AND lacks_keys = 1 RETURNING job",
        );
        let Some(row) = claim.bind(name).fetch_all(transaction.connection()).await?.pop() else {
            return self.commit_change(transaction).await;
        };
        let job = JobId(row.try_get("job")?);
        let mut next = Some(0_i64);
        while let Some(first) = next.take() {
            let select = "SELECT line, custom_id, url, body FROM evenkeel_batch_lines
                          WHERE job = $1 AND line >= $2 ORDER BY line LIMIT 32";
            let mut registrations = Registrations::new();
            for row in sql(select).bind(job.0).bind(first).fetch_all(transaction.connection()).await? {
                let number = row.try_get("line")?;
                let line = Line {
                    custom_id: row.try_get("custom_id")?,
                    url: row.try_get("url")?,
                    body: row.try_get::<Vec<u8>, _>("body")?.into(),
                    ..Line::default()
                };
                if let Some(identity) = identify(&line) {
                    identity.register(number, &mut registrations);
                }
                next = Some(number + 1);
            }
            self.register(&mut transaction, job, 0, registrations).await?;
        }
        self.commit_change(transaction).await
    }

    /// Gives each of these lines the result of another line.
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
