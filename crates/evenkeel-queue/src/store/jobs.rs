//! Jobs: loading one, finding it again, and its running totals.

use anyhow::{Context, Result};
use bytes::Bytes;
use serde::{Deserialize, Serialize};
use sqlx::Row;
use sqlx::any::AnyRow;

use super::dialect::QueueSql;
use super::{ROWS_PER_INSERT, Store, TABLE_DIGEST, Transaction, sql};

pub(super) const TOTALS: &str = "lines, answered, dead, input_tokens, output_tokens, nanodollars";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct JobId(pub(super) i64);

#[derive(Clone, Debug)]
pub struct Job {
    pub id: JobId,
    pub name: String,
    /// A hash of the input, by which a changed file is noticed.
    pub digest: String,
    pub totals: Totals,
}

/// A job's progress, over all its workers and runs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Totals {
    pub lines: i64,
    pub answered: i64,
    pub dead: i64,
    pub spent: Spent,
}

/// The tokens of answers, and the cost of all calls, failed ones included. The fields are keys in stored requests.
#[derive(Clone, Copy, Debug, Default, Deserialize, PartialEq, Eq, Serialize)]
pub struct Spent {
    pub input_tokens: i64,
    pub output_tokens: i64,
    pub nanodollars: i64,
}

/// One request, which users know as a row. The tables call it a line.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Line {
    pub custom_id: String,
    pub url: String,
    /// `name: value` lines. Only calls that the gateway queued have any.
    pub headers: String,
    /// Who may read the result, for a call that the gateway queued.
    pub owner: String,
    /// The named client that made such a call, if one did.
    pub client: String,
    /// Stands for whoever made it, as in `CallOptions::client`.
    pub sender: u64,
    pub body: Bytes,
}

impl Job {
    /// Whether `batch ask` or `batch embed` made it.
    pub fn is_of_table(&self) -> bool {
        self.digest.starts_with(TABLE_DIGEST)
    }

    fn read(row: &AnyRow) -> Result<Self> {
        let (id, name, digest) = (JobId(row.try_get("job")?), row.try_get("name")?, row.try_get("digest")?);
        Ok(Self { id, name, digest, totals: Totals::read(row)? })
    }
}

impl Totals {
    pub(super) fn read(row: &AnyRow) -> Result<Self> {
        let spent = Spent {
            input_tokens: row.try_get("input_tokens")?,
            output_tokens: row.try_get("output_tokens")?,
            nanodollars: row.try_get("nanodollars")?,
        };
        Ok(Self {
            lines: row.try_get("lines")?,
            answered: row.try_get("answered")?,
            dead: row.try_get("dead")?,
            spent,
        })
    }
}

impl Spent {
    /// Capped, so that a provider's wild count cannot overflow the job's totals.
    pub(crate) fn of(usage: evenkeel::Usage, dollars: Option<f64>) -> Self {
        let tokens = |count: u64| count.min(u32::MAX.into()) as i64;
        Self {
            input_tokens: tokens(usage.input),
            output_tokens: tokens(usage.output),
            nanodollars: (dollars.unwrap_or(0.0).min(1e4) * 1e9).round() as i64,
        }
    }

    pub fn add(&mut self, more: Self) {
        self.input_tokens = self.input_tokens.saturating_add(more.input_tokens);
        self.output_tokens = self.output_tokens.saturating_add(more.output_tokens);
        self.nanodollars = self.nanodollars.saturating_add(more.nanodollars);
    }

    pub fn dollars(&self) -> f64 {
        self.nanodollars as f64 / 1e9
    }
}

impl Store {
    /// Every job, the oldest first.
    pub async fn jobs(&self) -> Result<Vec<Job>> {
        let select = format!("SELECT {TOTALS}, job, name, digest FROM evenkeel_batch_jobs ORDER BY job");
        self.fetch(sql(select)).await?.iter().map(Job::read).collect()
    }

    pub(super) async fn job_in(&self, transaction: &mut Transaction, name: &str) -> Result<Job> {
        let select = format!("SELECT {TOTALS}, job, name, digest FROM evenkeel_batch_jobs WHERE name = $1");
        let rows = sql(select).bind(name).fetch_all(transaction.connection()).await?;
        Job::read(rows.first().context("the job was deleted while it was being loaded")?)
    }

    pub async fn job(&self, name: &str) -> Result<Option<Job>> {
        Ok(self.jobs().await?.into_iter().find(|job| job.name == name))
    }

    /// Gives `name` to the job that version 1 of the store called `without_folder`, if no run has claimed it yet.
    pub async fn claim(&self, name: &str, without_folder: &str) -> Result<()> {
        let claim =
            "UPDATE evenkeel_batch_jobs SET name = $1, lacks_folder = 0 WHERE name = $2 AND lacks_folder = 1
                     AND NOT EXISTS (SELECT 1 FROM evenkeel_batch_jobs WHERE name = $1 AND name <> $2)";
        self.execute(sql(claim).bind(name).bind(without_folder)).await.map(drop)
    }

    /// Gives `name` to a job that has been left with batches at a provider. False if a worker is looking after those,
    /// or another job has the name.
    pub async fn take_over(&self, job: &Job, name: &str) -> Result<bool> {
        let rename = format!(
            "UPDATE evenkeel_batch_jobs SET name = $1 WHERE name = $2
                 AND NOT EXISTS (SELECT 1 FROM evenkeel_batch_jobs WHERE name = $1)
                 AND NOT EXISTS (SELECT 1 FROM evenkeel_batch_deadlines WHERE job = $3 AND due > {})",
            self.dialect.now()
        );
        let mut transaction = self.write().await?;
        let rename = sql(rename).bind(name).bind(&job.name).bind(job.id.0);
        if rename.execute(transaction.connection()).await?.rows_affected() == 0 {
            return Ok(false);
        }
        let holds = sql("UPDATE evenkeel_batch_holds SET name = $1 WHERE name = $2");
        holds.bind(name).bind(&job.name).execute(transaction.connection()).await?;
        transaction.commit().await?;
        Ok(true)
    }

    /// The job of this name, which is made with no rows if it is new.
    pub async fn ensure_job(&self, name: &str) -> Result<Job> {
        let mut transaction = self.write().await?;
        let job = self.ensure_job_in(&mut transaction, name, "").await?;
        transaction.commit().await?;
        Ok(job)
    }

    pub(super) async fn ensure_job_in(
        &self,
        transaction: &mut Transaction,
        name: &str,
        digest: &str,
    ) -> Result<Job> {
        let create = "INSERT INTO evenkeel_batch_jobs (name, digest, lines) VALUES ($1, $2, 0) ON CONFLICT (name) DO NOTHING";
        sql(create).bind(name).bind(digest).execute(transaction.connection()).await?;
        self.job_in(transaction, name).await
    }

    pub(super) async fn insert_lines(
        &self,
        transaction: &mut Transaction,
        job: JobId,
        lines: Vec<(i64, Line)>,
    ) -> Result<()> {
        let mut lines = lines.into_iter();
        while lines.len() > 0 {
            let values = self.dialect.values(lines.len().min(ROWS_PER_INSERT), 9, "");
            let mut insert = sql(format!(
                "INSERT INTO evenkeel_batch_lines (job, line, custom_id, url, headers, owner, client, sender, body)
                 VALUES {values}"
            ));
            for (number, line) in lines.by_ref().take(ROWS_PER_INSERT) {
                insert = insert.bind(job.0).bind(number).bind(line.custom_id).bind(line.url);
                insert = insert.bind(line.headers).bind(line.owner).bind(line.client);
                insert = insert.bind(line.sender.cast_signed()).bind(Vec::from(line.body));
            }
            insert.execute(transaction.connection()).await?;
        }
        Ok(())
    }
}

/// The `line` of each row.
pub(super) fn numbers(rows: Vec<AnyRow>) -> Result<Vec<i64>> {
    rows.iter().map(|row| Ok(row.try_get("line")?)).collect()
}
