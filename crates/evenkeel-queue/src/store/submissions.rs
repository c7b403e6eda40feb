//! Rows that have been handed to a provider's Batch API.
//!
//! A submitted row is leased, for good, to the submission: its `worker` is the submission's id, which is negative.
//! One worker at a time looks after a job's submissions. Every change checks that it is still that worker.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use sqlx::Row;

use super::dialect::QueueSql;
use super::jobs::numbers;
use super::{Disposition, Exchange, JobId, Lease, Spent, Store, Transaction, WorkerId, millis, sql};

/// A row that has been in this many batches without a result is an ordinary call.
const MOST_BATCHES: i64 = 3;
/// When the lease of a submitted row ends.
const NEVER: i64 = i64::MAX / 2;

/// One batch, from before it is created until nothing of it is left at the provider.
#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
pub struct Submission {
    pub id: i64,
    pub stage: Stage,
    pub target: BatchTarget,
    /// The job's digest when the rows were submitted.
    pub digest: String,
    pub is_translated: bool,
    pub rows: u64,
    pub last_line: i64,
    pub bytes: u64,
    /// The estimated tokens of all its rows.
    pub input_estimate: u64,
    pub output_estimate: u64,
    /// In nanodollars: what is set aside for it, and what its rows would cost as ordinary calls.
    pub reserved: u64,
    pub ordinary_cost: u64,
    /// The provider's id of the uploaded rows.
    pub file: Option<String>,
    pub collected: Collected,
}

/// Rows can share a batch if they have the same target.
#[derive(Clone, Debug, Default, Deserialize, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct BatchTarget {
    pub deployment: String,
    pub base_url: String,
    pub model: String,
    pub url: String,
}

#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Stage {
    /// No batch can exist yet.
    #[default]
    Uploading,
    /// A batch may exist. If so, it is newer than this one, which has the id and the provider's time.
    Creating {
        newest_before: Option<(String, i64)>,
    },
    Running {
        batch: String,
    },
    /// It has no rows any more. Its cost is still to be entered in the ledger, and these paths deleted.
    Closing {
        leftovers: Vec<String>,
    },
}

/// The sum of the answers that have been saved.
#[derive(Clone, Copy, Debug, Default, Deserialize, PartialEq, Serialize)]
pub struct Collected {
    pub answers: u64,
    pub input_tokens: u64,
    pub cached_tokens: u64,
    pub output_tokens: u64,
    pub nanodollars: u64,
}

/// What becomes of some rows of a submission.
#[derive(Default)]
pub struct Collection {
    pub ended: Vec<(i64, Disposition)>,
    /// These have used up one of their batches.
    pub fruitless: Vec<i64>,
    /// These are to be ordinary calls.
    pub unbatchable: Vec<i64>,
    /// Answers to rows that the input no longer has. They are kept, and not counted.
    pub spare: Vec<(i64, Disposition)>,
    /// Such rows that leave the queue with no result.
    pub dropped: Vec<i64>,
    pub spent: Spent,
}

/// A job's submissions, in the hands of one worker.
pub struct Submissions<'a> {
    pub store: &'a Store,
    pub job: JobId,
    pub worker: WorkerId,
    pub lease: Duration,
}

impl Submission {
    pub fn new_id() -> i64 {
        -fastrand::i64(2..)
    }

    /// What the provider knows it by. Each row's id is this, a dash and the row's line.
    pub fn label(&self) -> String {
        format!("evenkeel-{:016x}", -self.id)
    }

    /// What a spend ledger knows it by.
    pub fn ledger_key(&self) -> u128 {
        u128::from_be_bytes(super::Key::of([self.label().as_bytes()]).bytes())
    }

    pub fn has_rows(&self) -> bool {
        !matches!(self.stage, Stage::Closing { .. })
    }
}

impl Store {
    pub async fn submissions(&self, job: JobId) -> Result<Vec<Submission>> {
        let select = "SELECT record FROM evenkeel_batch_submissions WHERE job = $1 ORDER BY submission";
        let rows = self.fetch(sql(select).bind(job.0)).await?;
        let read = |row: &sqlx::any::AnyRow| {
            serde_json::from_str(&row.try_get::<String, _>("record")?)
                .ok()
                .context("the record of a batch is damaged")
        };
        rows.iter().map(read).collect()
    }
}

impl Submissions<'_> {
    /// Takes charge, or renews that. False if another worker is in charge.
    pub async fn claim(&self) -> Result<bool> {
        let now = self.store.dialect.now();
        let claim = format!(
            "UPDATE evenkeel_batch_deadlines SET worker = $2, due = {now} + $3 WHERE job = $1 AND (worker = $2 OR due <= {now})"
        );
        let claim = sql(claim).bind(self.job.0).bind(self.worker.0).bind(millis(self.lease));
        Ok(self.store.execute(claim).await? > 0)
    }

    /// Keeps the charge for another `lease`, if this worker has it. Zero gives it up.
    pub async fn renew(&self, lease: Duration) -> Result<()> {
        let mut transaction = self.store.write().await?;
        self.extend(&mut transaction, lease).await?;
        Ok(transaction.commit().await?)
    }

    async fn extend(&self, transaction: &mut Transaction, lease: Duration) -> Result<bool> {
        let now = self.store.dialect.now();
        let extend = sql(format!(
            "UPDATE evenkeel_batch_deadlines SET due = {now} + $3 WHERE job = $1 AND worker = $2"
        ));
        let extend = extend.bind(self.job.0).bind(self.worker.0).bind(millis(lease));
        Ok(extend.execute(transaction.connection()).await?.rows_affected() > 0)
    }

    async fn write(&self) -> Result<Transaction> {
        let mut transaction = self.store.write().await?;
        ensure!(
            self.extend(&mut transaction, self.lease).await?,
            "another worker has taken over this job's batches"
        );
        Ok(transaction)
    }

    /// Lets every worker make ordinary calls for the rows that are not submitted.
    pub async fn begin_calls(&self) -> Result<()> {
        let mut transaction = self.write().await?;
        let begin = sql("UPDATE evenkeel_batch_deadlines SET is_calling = 1 WHERE job = $1").bind(self.job.0);
        begin.execute(transaction.connection()).await?;
        Ok(transaction.commit().await?)
    }

    /// The next rows that can be submitted, from `first_line` on: at most `most`, and few if they are large.
    pub async fn batchable(&self, first_line: i64, most: i64) -> Result<Vec<Lease>> {
        let select = format!(
            "SELECT line FROM (
                 SELECT line, sum(bytes) OVER (ORDER BY line) - bytes AS bytes_above FROM (
                     SELECT line, (SELECT length(body) FROM evenkeel_batch_lines l WHERE l.job = $1 AND l.line = q.line) AS bytes
                     FROM evenkeel_batch_queue q WHERE job = $1 AND line >= $2 AND {} ORDER BY line LIMIT $3) free) summed
             WHERE bytes_above < 4000000",
            self.is_batchable()
        );
        let mut transaction = self.store.read().await?;
        let lines = numbers(
            sql(select)
                .bind(self.job.0)
                .bind(first_line)
                .bind(most)
                .fetch_all(transaction.connection())
                .await?,
        )?;
        let records = lines.into_iter().map(|line| (line, Default::default())).collect();
        let rows = self.store.read_leases(&mut transaction, self.job, records).await?;
        transaction.commit().await?;
        Ok(rows)
    }

    fn is_batchable(&self) -> String {
        format!(
            "(worker = 0 OR due <= {}) AND started = 0 AND batches < {MOST_BATCHES}",
            self.store.dialect.now()
        )
    }

    /// Leaves these rows to ordinary calls.
    pub async fn exclude(&self, lines: Vec<i64>) -> Result<()> {
        let mut transaction = self.write().await?;
        self.count_batches(&mut transaction, lines, MOST_BATCHES).await?;
        Ok(transaction.commit().await?)
    }

    /// What the job has cost, with all that its batches and its open calls have reserved, in nanodollars.
    pub async fn committed(&self) -> Result<u64> {
        let mut transaction = self.store.read().await?;
        let committed = self.committed_in(&mut transaction).await?;
        transaction.commit().await?;
        Ok(committed)
    }

    async fn committed_in(&self, transaction: &mut Transaction) -> Result<u64> {
        let select = "SELECT CAST(nanodollars + (SELECT coalesce(sum(held), 0) FROM evenkeel_batch_submissions WHERE job = $1)
                          + (SELECT coalesce(sum(held), 0) FROM evenkeel_batch_holds h WHERE h.name = j.name) AS BIGINT)
                      FROM evenkeel_batch_jobs j WHERE job = $1";
        Ok(sql(select)
            .bind(self.job.0)
            .fetch_one(transaction.connection())
            .await?
            .try_get::<i64, _>(0)?
            .try_into()?)
    }

    /// Gives the rows to a new submission. False if one of them has been taken meanwhile, or the money has.
    pub async fn open(&self, submission: &Submission, lines: Vec<i64>, cap: Option<u64>) -> Result<bool> {
        let dialect = self.store.dialect;
        let mut transaction = self.write().await?;
        let take = format!(
            "UPDATE evenkeel_batch_queue SET worker = $3, due = {NEVER} WHERE job = $1 AND {} AND {}",
            dialect.line_is_listed(),
            self.is_batchable()
        );
        let take = sql(take).bind(self.job.0).bind(dialect.list(lines)).bind(submission.id);
        if take.execute(transaction.connection()).await?.rows_affected() != submission.rows {
            return Ok(false);
        }
        // Whoever reserves money for the job takes turns on its row.
        let turn = sql("UPDATE evenkeel_batch_jobs SET dead = dead WHERE job = $1").bind(self.job.0);
        turn.execute(transaction.connection()).await?;
        let committed = self.committed_in(&mut transaction).await?;
        if cap.is_some_and(|cap| committed.saturating_add(submission.reserved) > cap) {
            return Ok(false);
        }
        let insert = sql(
            "INSERT INTO evenkeel_batch_submissions (submission, job, source, held, record) VALUES ($1, $2, $3, 0, '')",
        );
        insert
            .bind(submission.id)
            .bind(self.job.0)
            .bind(submission.target.origin().source)
            .execute(transaction.connection())
            .await?;
        self.save_and_commit(transaction, submission).await?;
        Ok(true)
    }

    pub async fn save(&self, submission: &Submission) -> Result<()> {
        self.save_and_commit(self.write().await?, submission).await
    }

    async fn save_and_commit(&self, mut transaction: Transaction, submission: &Submission) -> Result<()> {
        let held = if submission.has_rows() {
            submission.reserved.saturating_sub(submission.collected.nanodollars)
        } else {
            0
        };
        let save = sql("UPDATE evenkeel_batch_submissions SET held = $2, record = $3 WHERE submission = $1");
        let save =
            save.bind(submission.id).bind(i64::try_from(held)?).bind(serde_json::to_string(submission)?);
        save.execute(transaction.connection()).await?;
        Ok(transaction.commit().await?)
    }

    /// Those of these rows that the submission still has, each with whether the input still has it.
    pub async fn rows(
        &self,
        submission: &Submission,
        lines: impl Iterator<Item = i64>,
    ) -> Result<Vec<(Lease, bool)>> {
        let dialect = self.store.dialect;
        let select = format!(
            "SELECT line, unwanted FROM evenkeel_batch_queue WHERE job = $1 AND {} AND worker = $3 ORDER BY line",
            dialect.line_is_listed()
        );
        let select = sql(select).bind(self.job.0).bind(dialect.list(lines)).bind(submission.id);
        let mut transaction = self.store.read().await?;
        let rows = select.fetch_all(transaction.connection()).await?;
        let are_wanted: Vec<_> =
            rows.iter().map(|row| row.try_get::<i64, _>("unwanted").is_ok_and(|flag| flag == 0)).collect();
        let records = numbers(rows)?.into_iter().map(|line| (line, Default::default())).collect();
        let leases = self.store.read_leases(&mut transaction, self.job, records).await?;
        transaction.commit().await?;
        Ok(leases.into_iter().zip(are_wanted).collect())
    }

    /// The submissions that have a row which the input still has.
    pub async fn wanted(&self) -> Result<Vec<i64>> {
        let select = "SELECT DISTINCT worker AS line FROM evenkeel_batch_queue WHERE job = $1 AND worker < 0 AND unwanted = 0";
        numbers(self.store.fetch(sql(select).bind(self.job.0)).await?)
    }

    /// Saves results together with the submission, whose sums have them, so that each is counted once.
    pub async fn collect(&self, submission: &Submission, collection: Collection) -> Result<()> {
        let Collection { ended, fruitless, unbatchable, spare, dropped, spent } = collection;
        let exchange = |ended, spent| Exchange {
            job: self.job,
            worker: WorkerId(submission.id),
            visibility_timeout: Duration::ZERO,
            ended,
            spent,
            renew: Vec::new(),
            want: 0,
            want_bytes: 0,
            first_line: 0,
        };
        let mut transaction = self.write().await?;
        self.count_batches(&mut transaction, fruitless, 1).await?;
        self.count_batches(&mut transaction, unbatchable, MOST_BATCHES).await?;
        self.store.settle(&mut transaction, &exchange(spare, Spent::default())).await?;
        self.store.delete(&mut transaction, "queue", self.job, &dropped).await?;
        self.store.exchange_in(&mut transaction, &exchange(ended, spent)).await?;
        self.save_and_commit(transaction, submission).await
    }

    async fn count_batches(
        &self,
        transaction: &mut Transaction,
        lines: Vec<i64>,
        batches: i64,
    ) -> Result<()> {
        let dialect = self.store.dialect;
        let count = format!(
            "UPDATE evenkeel_batch_queue SET batches = batches + $3 WHERE job = $1 AND {}",
            dialect.line_is_listed()
        );
        sql(count)
            .bind(self.job.0)
            .bind(dialect.list(lines))
            .bind(batches)
            .execute(transaction.connection())
            .await?;
        Ok(())
    }

    /// Puts its remaining rows back in the queue, each with `batches` more used up, and saves it.
    pub async fn release(&self, submission: &Submission, batches: i64) -> Result<()> {
        let mut transaction = self.write().await?;
        let drop_unwanted =
            sql("DELETE FROM evenkeel_batch_queue WHERE job = $1 AND worker = $2 AND unwanted = 1");
        drop_unwanted.bind(self.job.0).bind(submission.id).execute(transaction.connection()).await?;
        let release = sql(
            "UPDATE evenkeel_batch_queue SET worker = 0, due = 0, batches = batches + $3 WHERE job = $1 AND worker = $2",
        );
        release.bind(self.job.0).bind(submission.id).bind(batches).execute(transaction.connection()).await?;
        self.save_and_commit(transaction, submission).await
    }

    pub async fn forget(&self, submission: &Submission) -> Result<()> {
        let mut transaction = self.write().await?;
        let forget = sql("DELETE FROM evenkeel_batch_submissions WHERE submission = $1").bind(submission.id);
        forget.execute(transaction.connection()).await?;
        Ok(transaction.commit().await?)
    }
}
