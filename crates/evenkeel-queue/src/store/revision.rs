//! Makes a job ask what its input now needs.
//!
//! A job has a line for each different request that it has ever been given. A line that the input no longer needs
//! leaves the queue, and an answer is never removed. The job's totals count only the lines of the latest input.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use bit_set::BitSet;

use super::dialect::QueueSql;
use super::jobs::numbers;
use super::requests::{Identity, Match, Registrations, Standing};
use super::{Job, JobId, Line, Store, Transaction, WorkerId, sql};
use crate::sources::Sources;

/// How the digest of a table's job starts.
pub const TABLE_DIGEST: &str = "table:";
const LINES_PER_DELETE: usize = 10_000;

/// One row's request.
pub struct Wanted {
    pub identity: Identity,
    /// Only their results count.
    pub sources: Arc<Sources>,
    /// It may be left out if the row is not selected.
    pub line: Option<Line>,
    /// Whether this run is to ask it.
    pub is_selected: bool,
}

/// Whose results a row may be given.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Reuse {
    OwnAnswers,
    AnyJobsAnswers,
    /// For a file of requests. Each row has a line of its own, whose place is stored. A row that is new to the file
    /// takes over the result of the same request in an earlier version of it, even a failure.
    EarlierVersions,
}

pub struct Terms {
    /// Stands for the input, or for what is asked of a table.
    pub digest: String,
    pub reuse: Reuse,
    pub redrive: bool,
}

/// What became of one row's request.
pub struct Placed {
    pub line: Option<i64>,
    pub standing: Standing,
    /// It will be asked, and no row above it has the same request.
    pub is_to_ask: bool,
    /// The source of an earlier answer that no longer counts.
    pub other_source: Option<String>,
    /// Another job that has this request in a provider's batch, so that asking it would pay twice.
    pub submitted_by: Option<JobId>,
}

/// Dropped before it is committed, it changes nothing.
pub struct Revision<'a> {
    store: &'a Store,
    transaction: Transaction,
    /// As it was before.
    pub job: Job,
    terms: Terms,
    /// The first line that this revision adds, and the next.
    first_line: i64,
    next_line: i64,
    rows: i64,
    /// The lines that any row has, and those of them that are to be asked.
    present: BitSet,
    to_ask: BitSet,
    pub redriven: i64,
}

/// What the store has for one request.
#[derive(Default)]
struct Known {
    own: Option<(i64, Standing)>,
    lender: Option<((JobId, i64), Standing)>,
    other_source: Option<String>,
    submitted_by: Option<JobId>,
}

/// What a group of rows adds to the store.
#[derive(Default)]
struct Changes {
    lines: Vec<(i64, Line)>,
    keys: Registrations,
    copies: Vec<(i64, (JobId, i64))>,
    queued: Vec<i64>,
    redriven: Vec<i64>,
    moved: Vec<(i64, i64)>,
}

impl Store {
    pub async fn revise(&self, name: &str, terms: Terms) -> Result<Revision<'_>> {
        let mut transaction = self.begin_change(name).await?;
        let job = self.ensure_job_in(&mut transaction, name, &terms.digest).await?;
        let owner = if job.is_of_table() { "ask" } else { "run" };
        ensure!(
            job.is_of_table() == terms.digest.starts_with(TABLE_DIGEST),
            "its job {name:?} belongs to `batch {owner}`. Give --job another name"
        );
        self.fail_interrupted(&mut transaction, job.id, WorkerId::NOBODY).await?;
        sql("DELETE FROM evenkeel_batch_places WHERE job = $1")
            .bind(job.id.0)
            .execute(transaction.connection())
            .await?;
        let last = sql("SELECT coalesce(max(line), -1) AS line FROM evenkeel_batch_lines WHERE job = $1")
            .bind(job.id.0);
        let last = numbers(last.fetch_all(transaction.connection()).await?)?;
        let first_line = last.first().context("it cannot count the job's rows")? + 1;
        Ok(Revision {
            store: self,
            transaction,
            job,
            terms,
            first_line,
            next_line: first_line,
            rows: 0,
            present: BitSet::new(),
            to_ask: BitSet::new(),
            redriven: 0,
        })
    }
}

impl Revision<'_> {
    /// Takes the next rows of the input.
    pub async fn place(&mut self, rows: Vec<Wanted>) -> Result<Vec<Placed>> {
        let (store, job) = (self.store, self.job.id);
        let keys = rows.iter().flat_map(|row| row.identity.aliases.iter().chain([&row.identity.key]));
        let mut matches = BTreeMap::<_, Vec<_>>::new();
        for found in store.matches(&mut self.transaction, keys.copied()).await? {
            matches.entry(found.key).or_default().push(found);
        }
        let mut known = BTreeMap::new();
        let mut changes = Changes::default();
        let mut placed = Vec::with_capacity(rows.len());
        for row in rows {
            let known = known.entry(row.identity.key).or_insert_with(|| self.look_up(&row, &matches));
            placed.push(self.place_row(row, known, &mut changes));
        }
        self.redriven += changes.redriven.len() as i64;

        let transaction = &mut self.transaction;
        store.insert_lines(transaction, job, changes.lines).await?;
        store.register(transaction, job, self.first_line, changes.keys).await?;
        store.copy_results(transaction, job, &changes.copies).await?;
        store.delete(transaction, "results", job, &changes.redriven).await?;
        store.delete(transaction, "repairs", job, &changes.redriven).await?;
        store.enqueue(transaction, job, changes.queued).await?;
        store.save_places(transaction, job, &changes.moved).await?;
        Ok(placed)
    }

    fn look_up(&self, row: &Wanted, matches: &BTreeMap<super::Key, Vec<Match>>) -> Known {
        let Identity { key, aliases, variant } = &row.identity;
        let mut known = Known::default();
        // From the worst match to the best, so that the best is the one that stays.
        for found in aliases.iter().rev().chain([key]).filter_map(|key| matches.get(key)).flatten() {
            let is_own = found.job == self.job.id;
            let is_answered = found.standing == Standing::Answered;
            if !row.sources.accepts(&found.origin) {
                if is_own && (is_answered || found.is_submitted) {
                    known.other_source = Some(found.origin.source.clone());
                }
            } else if !is_answered && !found.is_submitted && found.variant != *variant {
                continue;
            } else if is_own && found.key == *key {
                if is_answered || !matches!(known.own, Some((_, Standing::Answered))) {
                    known.own = Some((found.line, found.standing));
                }
            } else if self.may_borrow(found) {
                known.lender = Some(((found.job, found.line), found.standing));
            } else if found.is_submitted && !is_own && self.terms.reuse == Reuse::AnyJobsAnswers {
                known.submitted_by = Some(found.job);
            }
        }
        let keeps_own = match known.own {
            Some((_, standing)) => {
                standing == Standing::Answered || self.terms.reuse == Reuse::EarlierVersions
            }
            None => false,
        };
        known.lender.take_if(|_| keeps_own);
        known
    }

    fn may_borrow(&self, found: &Match) -> bool {
        let is_own = found.job == self.job.id;
        match (self.terms.reuse, found.standing) {
            (Reuse::OwnAnswers, Standing::Answered) => is_own,
            (Reuse::AnyJobsAnswers, Standing::Answered) => true,
            (Reuse::EarlierVersions, Standing::Answered | Standing::Dead) => {
                is_own || (found.is_orphan && self.first_line > 0)
            }
            _ => false,
        }
    }

    fn place_row(&mut self, row: Wanted, known: &mut Known, changes: &mut Changes) -> Placed {
        let is_file = self.terms.reuse == Reuse::EarlierVersions;
        let lender = known.lender.take();
        let mut other_source = None;
        if lender.is_some() || (known.own.is_none() && row.line.is_some()) {
            let number = self.next_line;
            self.next_line += 1;
            let line = row.line.filter(|_| lender.is_none() || is_file);
            changes.lines.push((number, line.unwrap_or_default()));
            row.identity.register(number, &mut changes.keys);
            match lender {
                Some((from, _)) => changes.copies.push((number, from)),
                None => other_source = known.other_source.take(),
            }
            known.own = Some((number, lender.map_or(Standing::Unasked, |(_, standing)| standing)));
        }
        let Some((number, standing)) = &mut known.own else {
            let (standing, submitted_by) = (Standing::Unasked, None);
            return Placed { line: None, standing, is_to_ask: false, other_source, submitted_by };
        };
        if row.is_selected && self.terms.redrive && *standing == Standing::Dead {
            changes.redriven.push(*number);
            *standing = Standing::Unasked;
        }
        if row.is_selected && *standing == Standing::Unasked {
            changes.queued.push(*number);
            *standing = Standing::Queued;
        }
        if is_file && *number != self.rows {
            changes.moved.push((self.rows, *number));
        }
        self.rows += 1;
        self.present.insert(*number as usize);
        let is_to_ask =
            row.is_selected && *standing == Standing::Queued && self.to_ask.insert(*number as usize);
        let submitted_by = known.submitted_by.filter(|_| is_to_ask);
        Placed { line: Some(*number), standing: *standing, is_to_ask, other_source, submitted_by }
    }

    /// Whether the job has rows in a provider's batch.
    pub async fn has_submitted(&mut self) -> Result<bool> {
        Ok(!self.lines_in("queue", "AND worker < 0").await?.is_empty())
    }

    /// Keeps the answers that were borrowed, and leaves the queue as it is, for a run that may be working on it.
    pub async fn commit_borrowed(self) -> Result<Job> {
        self.store.commit_change(self.transaction).await?;
        Ok(self.job)
    }

    pub async fn commit(mut self) -> Result<Job> {
        // A new job has nothing to take out.
        if self.first_line > 0 {
            self.remove_unwanted().await?;
        }
        self.count().await?;
        let job = self.store.job_in(&mut self.transaction, &self.job.name).await?;
        self.store.commit_change(self.transaction).await?;
        Ok(job)
    }

    async fn remove_unwanted(&mut self) -> Result<()> {
        let (store, job) = (self.store, self.job.id);
        let now = store.dialect.now();
        let is_batching =
            format!("EXISTS (SELECT 1 FROM evenkeel_batch_deadlines d WHERE d.job = $1 AND d.due > {now})");
        let is_leased = format!("AND ((worker > 0 AND due > {now}) OR (unwanted = 0 AND {is_batching}))");
        // Their answers would be paid for and thrown away.
        ensure!(
            self.lines_in("queue", &is_leased).await?.is_subset(&self.to_ask),
            "another run is asking other rows of its job {:?}. Let that run end, or give --job another name",
            self.job.name
        );
        let queued = self.lines_in("queue", "AND worker >= 0").await?;
        let dead = self.lines_in("results", "AND kind <> ''").await?;
        for (table, all, kept) in [("queue", queued, &self.to_ask), ("results", dead, &self.present)] {
            let mut unwanted = all.difference(kept).map(|line| line as i64).peekable();
            while unwanted.peek().is_some() {
                let lines: Vec<_> = unwanted.by_ref().take(LINES_PER_DELETE).collect();
                store.delete(&mut self.transaction, table, job, &lines).await?;
                store.delete(&mut self.transaction, "repairs", job, &lines).await?;
            }
        }
        // A submitted row stays until its batch has ended, since it may be paid for.
        let submitted = self.lines_in("queue", "AND worker < 0").await?;
        let unwanted = store.dialect.list(submitted.difference(&self.to_ask).map(|line| line as i64));
        let is_unwanted = format!("CASE WHEN {} THEN 1 ELSE 0 END", store.dialect.line_is_listed());
        let mark = format!(
            "UPDATE evenkeel_batch_queue SET unwanted = {is_unwanted} WHERE job = $1 AND worker < 0 AND unwanted <> {is_unwanted}"
        );
        sql(mark).bind(job.0).bind(unwanted).execute(self.transaction.connection()).await?;
        Ok(())
    }

    async fn count(&mut self) -> Result<()> {
        // This locks the job's row, so other workers add what they settle after it has been counted.
        let mark = sql("UPDATE evenkeel_batch_jobs SET digest = $2 WHERE job = $1");
        mark.bind(self.job.id.0).bind(&self.terms.digest).execute(self.transaction.connection()).await?;
        let mut settled = self.lines_in("results", "").await?;
        settled.intersect_with(&self.present);
        let dead = self.lines_in("results", "AND kind <> ''").await?.intersection(&settled).count();
        let lines = match self.terms.reuse {
            Reuse::EarlierVersions => self.present.len(),
            _ => settled.union(&self.to_ask).count(),
        };
        let save = sql("UPDATE evenkeel_batch_jobs SET lines = $2, answered = $3, dead = $4 WHERE job = $1");
        let save =
            save.bind(self.job.id.0).bind(lines as i64).bind((settled.len() - dead) as i64).bind(dead as i64);
        save.execute(self.transaction.connection()).await?;
        Ok(())
    }

    async fn lines_in(&mut self, table: &'static str, condition: &str) -> Result<BitSet> {
        self.store.lines_in(&mut self.transaction, table, self.job.id, condition).await
    }
}
