//! Makes a table's job ask what the table now needs.
//!
//! Such a job has a line for each different request that it has ever been given. A line that the table no longer needs
//! leaves the queue, and an answer is never removed. The job's totals count only the lines of the latest table.

use std::collections::BTreeMap;

use anyhow::{Context, Result};

use super::requests::{Key, LineSet, Standing};
use super::{Job, JobId, Line, Store, Totals, Transaction, WorkerId, sql};
use crate::sources::Sources;

/// How the digest of a table's job starts.
pub const TABLE_DIGEST: &str = "table:";
const LINES_PER_DELETE: usize = 10_000;

/// One row's request.
pub struct Wanted {
    pub key: Key,
    /// `None` if this run is not to ask it.
    pub line: Option<Line>,
}

pub struct Terms {
    /// A request that has no answer yet is a new one if this has changed.
    pub token_limit: i64,
    /// Only their results count.
    pub sources: Sources,
    /// Whether to use the answers that other jobs got.
    pub borrows: bool,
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
    /// The lines that any row has, and those of them that are to be asked.
    present: LineSet,
    to_ask: LineSet,
    totals: Totals,
    has_changed: bool,
    pub redriven: i64,
}

#[derive(Default)]
struct Known {
    own: Option<(i64, Standing)>,
    lender: Option<(JobId, i64)>,
    other_source: Option<String>,
}

impl Store {
    pub async fn revise(&self, name: &str, terms: Terms) -> Result<Revision<'_>> {
        let mut transaction = self.begin_change(name).await?;
        let create = "INSERT INTO evenkeel_batch_jobs (name, digest, lines) VALUES ($1, $2, 0) ON CONFLICT (name) DO NOTHING";
        sql(create).bind(name).bind(TABLE_DIGEST).execute(transaction.connection()).await?;
        let job = self.job_in(&mut transaction, name).await?;
        anyhow::ensure!(
            job.is_of_table(),
            "its job {name:?} belongs to `batch run`. Give --job another name"
        );
        self.fail_interrupted(&mut transaction, job.id, WorkerId::NOBODY).await?;
        let last = sql("SELECT coalesce(max(line), -1) AS line FROM evenkeel_batch_lines WHERE job = $1")
            .bind(job.id.0);
        let last = super::jobs::numbers(last.fetch_all(transaction.connection()).await?)?;
        let first_line = last.first().context("it cannot count the job's rows")? + 1;
        Ok(Revision {
            store: self,
            transaction,
            job,
            terms,
            first_line,
            next_line: first_line,
            present: LineSet::default(),
            to_ask: LineSet::default(),
            totals: Totals::default(),
            has_changed: false,
            redriven: 0,
        })
    }
}

impl Revision<'_> {
    /// Takes the next rows of the table.
    pub async fn place(&mut self, rows: Vec<Wanted>) -> Result<Vec<Placed>> {
        let (store, job) = (self.store, self.job.id);
        let mut known = self.look_up(&rows).await?;
        let (mut lines, mut keys, mut copies) = (Vec::new(), Vec::new(), Vec::new());
        let (mut queued, mut redriven, mut placed) = (Vec::new(), Vec::new(), Vec::with_capacity(rows.len()));
        for Wanted { key, line } in rows {
            let (known, is_selected) = (known.entry(key).or_default(), line.is_some());
            let is_answered = matches!(known.own, Some((_, Standing::Answered)));
            let lender = known.lender.filter(|_| !is_answered);
            if lender.is_some() || (known.own.is_none() && is_selected) {
                let number = self.next_line;
                self.next_line += 1;
                lines.push((number, line.filter(|_| lender.is_none()).unwrap_or_default()));
                keys.push((key, number));
                copies.extend(lender.map(|lender| (number, lender)));
                known.own =
                    Some((number, if lender.is_some() { Standing::Answered } else { Standing::Unasked }));
            }
            let Some((number, standing)) = &mut known.own else {
                placed.push(Placed {
                    line: None,
                    standing: Standing::Unasked,
                    is_to_ask: false,
                    other_source: None,
                });
                continue;
            };
            if is_selected && self.terms.redrive && *standing == Standing::Dead {
                redriven.push(*number);
                *standing = Standing::Unasked;
            }
            if is_selected && *standing == Standing::Unasked {
                queued.push(*number);
                *standing = Standing::Queued;
            }
            let is_to_ask = is_selected && *standing == Standing::Queued && self.to_ask.insert(*number);
            let is_new = self.present.insert(*number);
            self.totals.answered += i64::from(is_new && *standing == Standing::Answered);
            self.totals.dead += i64::from(is_new && *standing == Standing::Dead);
            self.totals.lines += i64::from(is_to_ask);
            let other_source = known.other_source.clone().filter(|_| is_to_ask);
            placed.push(Placed { line: Some(*number), standing: *standing, is_to_ask, other_source });
        }
        self.has_changed |= !(lines.is_empty() && queued.is_empty());
        self.redriven += redriven.len() as i64;

        let transaction = &mut self.transaction;
        store.insert_lines(transaction, job, lines).await?;
        store.register(transaction, job, self.first_line, self.terms.token_limit, &keys).await?;
        store.copy_results(transaction, job, &copies).await?;
        store.delete(transaction, "results", job, &redriven).await?;
        store.delete(transaction, "repairs", job, &redriven).await?;
        store.enqueue(transaction, job, queued).await?;
        Ok(placed)
    }

    async fn look_up(&mut self, rows: &[Wanted]) -> Result<BTreeMap<Key, Known>> {
        let mut all = BTreeMap::<Key, Known>::new();
        for found in self.store.matches(&mut self.transaction, rows.iter().map(|row| row.key)).await? {
            let (known, is_answered) =
                (all.entry(found.key).or_default(), found.standing == Standing::Answered);
            let is_own = found.job == self.job.id;
            if !self.terms.sources.accepts(&found.origin) {
                if is_own && is_answered {
                    known.other_source = Some(found.origin.source);
                }
            } else if !is_own {
                if is_answered && self.terms.borrows {
                    known.lender = Some((found.job, found.line));
                }
            } else if is_answered
                || (found.cap == self.terms.token_limit
                    && !matches!(known.own, Some((_, Standing::Answered))))
            {
                known.own = Some((found.line, found.standing));
            }
        }
        Ok(all)
    }

    /// Keeps the answers that were borrowed, and leaves the queue as it is, for a run that may be working on it.
    pub async fn commit_borrowed(self) -> Result<Job> {
        self.store.commit_change(self.transaction).await?;
        Ok(self.job)
    }

    /// `digest` stands for the rows and what is asked of them.
    pub async fn commit(mut self, digest: &str) -> Result<Job> {
        let (store, job) = (self.store, self.job.id);
        // Another worker that joins with the same table must not upset the totals.
        if self.has_changed || digest != self.job.digest {
            // A new job has nothing to take out of its queue.
            let queued = match self.first_line {
                0 => LineSet::default(),
                _ => store.lines_in(&mut self.transaction, "queue", job, "").await?,
            };
            // Their answers would be paid for and thrown away.
            let is_leased = format!("AND worker <> 0 AND due > {}", store.dialect.now());
            let leased = store.lines_in(&mut self.transaction, "queue", job, &is_leased).await?;
            anyhow::ensure!(
                leased.iter().all(|line| self.to_ask.contains(line)),
                "another run is asking other rows of its job {:?}. Let that run end, or give --job another name",
                self.job.name
            );
            let dead = store.lines_in(&mut self.transaction, "results", job, "AND kind <> ''").await?;
            for (table, all, kept) in [("queue", queued, &self.to_ask), ("results", dead, &self.present)] {
                let mut unwanted = all.iter().filter(|&line| !kept.contains(line)).peekable();
                while unwanted.peek().is_some() {
                    let lines: Vec<_> = unwanted.by_ref().take(LINES_PER_DELETE).collect();
                    store.delete(&mut self.transaction, table, job, &lines).await?;
                    store.delete(&mut self.transaction, "repairs", job, &lines).await?;
                }
            }
            let Totals { lines, answered, dead, .. } = self.totals;
            let count = sql(
                "UPDATE evenkeel_batch_jobs SET digest = $2, lines = $3, answered = $4, dead = $5 WHERE job = $1",
            );
            let count =
                count.bind(job.0).bind(digest).bind(lines + answered + dead).bind(answered).bind(dead);
            count.execute(self.transaction.connection()).await?;
        }
        let job = store.job_in(&mut self.transaction, &self.job.name).await?;
        store.commit_change(self.transaction).await?;
        Ok(job)
    }
}
