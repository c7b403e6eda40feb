//! Leasing and settling rows. A worker does all of it in one transaction at a time, so the faster calls end,
//! the more of them share a commit.

use std::collections::{BTreeMap, HashSet};
use std::time::Duration;

use anyhow::Result;
use futures_util::TryStreamExt;
use sqlx::Row;

use super::dialect::QueueSql;
use super::jobs::{TOTALS, numbers};
use super::results::RESULT;
use super::{JobId, Line, Outcome, ROWS_PER_INSERT, Spent, Store, Totals, Transaction, millis, sql};

const OUTCOME_UNKNOWN: &str = "outcome unknown: the job was killed while this call was running, and it has side effects. \
                               Find out whether they happened before you send it again";

/// Marks a worker's leases. Every write checks it, so a worker that has lost a lease changes nothing.
#[derive(Clone, Copy, Debug)]
pub struct WorkerId(pub(super) i64);

impl WorkerId {
    /// No worker has this id.
    pub(super) const NOBODY: Self = Self(-1);

    pub fn random() -> Self {
        Self(fastrand::i64(1..))
    }
}

/// How often a row has failed so far.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct DeliveryCounts {
    /// Deliveries that it has used up.
    pub deliveries: i64,
    /// Times that it was refused while others were answered. The column is named `strikes`.
    pub row_refusals: i64,
}

pub struct Lease {
    pub number: i64,
    pub record: DeliveryCounts,
    pub line: Line,
    /// How many of its answers have been refused. The line's body then holds them too.
    pub repairs: i64,
    /// The most rows that it may share a call with, itself included. This is not stored.
    pub most_rows: usize,
    /// Whether its call has side effects, and the store has noted that it is about to be sent.
    pub is_started: bool,
}

/// How a lease ends.
pub enum Disposition {
    Settled(Outcome),
    /// Back to the queue, out of sight for `wait`.
    Deferred {
        wait: Duration,
        record: DeliveryCounts,
    },
    /// It stays leased, and has a new body.
    Repaired(Lease),
    /// It stays leased, and is about to be sent. It has side effects, so no other worker may send it after this.
    Starting(Lease),
}

/// All that a worker has for the store and wants from it.
pub struct Exchange {
    pub job: JobId,
    pub worker: WorkerId,
    pub visibility_timeout: Duration,
    pub ended: Vec<(i64, Disposition)>,
    pub spent: Spent,
    pub renew: Vec<i64>,
    /// How many rows to lease, the lowest from `first_line` on.
    pub want: usize,
    /// No more are leased once their bodies add up to this.
    pub want_bytes: usize,
    pub first_line: i64,
}

pub struct Exchanged {
    pub leases: Vec<Lease>,
    /// Those of the starting rows that the worker still had.
    pub started: HashSet<i64>,
    pub totals: Totals,
}

/// The rows that are not settled.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Backlog {
    /// Without those that are `submitted`.
    pub lines: i64,
    /// Those that a provider's Batch API has.
    pub submitted: i64,
    pub leased: i64,
    /// Those that wait for a later delivery.
    pub delayed: i64,
    /// Those that were refused while other rows were answered.
    pub with_row_refusals: i64,
    /// How long until the first can be leased.
    pub next_in: Duration,
}

impl Exchange {
    /// Tells this exchange from the worker's one before it.
    fn digest(&self) -> String {
        let mut digest = blake3::Hasher::new();
        let Spent { input_tokens, output_tokens, nanodollars } = self.spent;
        let dispositions = self.ended.iter().flat_map(|(line, disposition)| match disposition {
            Disposition::Settled(_) => [*line, -1, 0, 0],
            Disposition::Repaired(lease) => [*line, -2, lease.repairs, 0],
            Disposition::Starting(_) => [*line, -3, 0, 0],
            Disposition::Deferred { wait, record } => {
                [*line, millis(*wait), record.deliveries, record.row_refusals]
            }
        });
        for number in dispositions.chain([input_tokens, output_tokens, nanodollars]) {
            digest.update(&number.to_le_bytes());
        }
        digest.finalize().to_string()
    }
}

impl Store {
    /// It is safe to repeat after an error, even if the first was committed: what that settled is no longer
    /// leased, and its cost has a receipt.
    pub async fn exchange(&self, exchange: &Exchange) -> Result<Exchanged> {
        let mut transaction = self.write().await?;
        let exchanged = self.exchange_in(&mut transaction, exchange).await?;
        transaction.commit().await?;
        Ok(exchanged)
    }

    pub(super) async fn exchange_in(
        &self,
        transaction: &mut Transaction,
        exchange: &Exchange,
    ) -> Result<Exchanged> {
        let spent = self.uncounted(transaction, exchange).await?;
        let (answered, dead) = self.settle(transaction, exchange).await?;
        self.repair(transaction, exchange).await?;
        self.defer(transaction, exchange).await?;
        self.renew(transaction, exchange).await?;
        let started = self.start(transaction, exchange).await?;
        let leases = self.lease(transaction, exchange).await?;
        if exchange.want > 0 && exchange.first_line == 0 {
            self.fail_interrupted(transaction, exchange.job, exchange.worker).await?;
        }

        // Last, because every worker of the job needs this row.
        let count = format!(
            "UPDATE evenkeel_batch_jobs SET answered = answered + $2, dead = dead + $3,
                 input_tokens = input_tokens + $4, output_tokens = output_tokens + $5, nanodollars = nanodollars + $6
             WHERE job = $1 RETURNING {TOTALS}"
        );
        let Spent { input_tokens, output_tokens, nanodollars } = spent;
        let count = sql(count).bind(exchange.job.0).bind(answered).bind(dead);
        let count = count.bind(input_tokens).bind(output_tokens).bind(nanodollars);
        let rows = count.fetch_all(transaction.connection()).await?;
        let totals = Totals::read(
            rows.first()
                .ok_or_else(|| anyhow::anyhow!("the job was deleted from it while it was running"))?,
        )?;
        Ok(Exchanged { leases, started, totals })
    }

    /// What the exchange spent, or nothing if that has been counted. A lost lease was still paid for, so the
    /// leases cannot tell.
    async fn uncounted(&self, transaction: &mut Transaction, exchange: &Exchange) -> Result<Spent> {
        if exchange.spent == Spent::default() {
            return Ok(exchange.spent);
        }
        let receipt = format!(
            "INSERT INTO evenkeel_batch_receipts (job, worker, digest, saved) VALUES ($1, $2, $3, {})
             ON CONFLICT (job, worker) DO UPDATE SET digest = excluded.digest, saved = excluded.saved
             WHERE evenkeel_batch_receipts.digest <> excluded.digest",
            self.dialect.now()
        );
        let receipt = sql(receipt).bind(exchange.job.0).bind(exchange.worker.0).bind(exchange.digest());
        let is_new = receipt.execute(transaction.connection()).await?.rows_affected() > 0;
        Ok(if is_new { exchange.spent } else { Spent::default() })
    }

    pub(super) async fn settle(
        &self,
        transaction: &mut Transaction,
        exchange: &Exchange,
    ) -> Result<(i64, i64)> {
        let mut outcomes: Vec<_> = (exchange.ended.iter())
            .filter_map(|(number, disposition)| match disposition {
                Disposition::Settled(outcome) => Some((*number, outcome)),
                _ => None,
            })
            .collect();
        if outcomes.is_empty() {
            return Ok((0, 0));
        }
        let delete = format!("DELETE FROM evenkeel_batch_queue WHERE {} RETURNING line", self.still_leased());
        let list = self.dialect.list(outcomes.iter().map(|(number, _)| *number));
        let delete = sql(delete).bind(exchange.job.0).bind(list).bind(exchange.worker.0);
        let held: HashSet<_> =
            numbers(delete.fetch_all(transaction.connection()).await?)?.into_iter().collect();
        outcomes.retain(|(number, _)| held.contains(number));

        let now = format!(",{}", self.dialect.now());
        for group in outcomes.chunks(ROWS_PER_INSERT) {
            let values = self.dialect.values(group.len(), 12, &now);
            let mut insert =
                sql(format!("INSERT INTO evenkeel_batch_results (job, line, {RESULT}) VALUES {values}"));
            for (number, outcome) in group {
                insert = insert.bind(exchange.job.0).bind(number).bind(&outcome.kind).bind(&outcome.flaw);
                insert = insert.bind(i64::from(outcome.status)).bind(&outcome.request_id);
                // PostgreSQL's text cannot hold a NUL, and a provider's message may.
                insert = insert.bind(&outcome.content_type).bind(outcome.message.replace('\0', " "));
                insert = insert.bind(&outcome.body[..]).bind(&outcome.origin.source);
                insert = insert.bind(&outcome.origin.in_place_of).bind(&outcome.origin.answered_by);
            }
            insert.execute(transaction.connection()).await?;
        }
        let answered = outcomes.iter().filter(|(_, outcome)| outcome.is_answer()).count();
        Ok((answered as i64, (outcomes.len() - answered) as i64))
    }

    async fn defer(&self, transaction: &mut Transaction, exchange: &Exchange) -> Result<()> {
        let mut alike = BTreeMap::<_, Vec<i64>>::new();
        for (number, disposition) in &exchange.ended {
            if let Disposition::Deferred { wait, record } = disposition {
                alike.entry((millis(*wait), *record)).or_default().push(*number);
            }
        }
        for ((wait, record), lines) in alike {
            let update = format!(
                "UPDATE evenkeel_batch_queue SET worker = 0, started = 0, due = {} + $4, deliveries = $5, strikes = $6
                 WHERE {}",
                self.dialect.now(),
                self.still_leased()
            );
            let update =
                sql(update).bind(exchange.job.0).bind(self.dialect.list(lines)).bind(exchange.worker.0);
            update
                .bind(wait)
                .bind(record.deliveries)
                .bind(record.row_refusals)
                .execute(transaction.connection())
                .await?;
        }
        Ok(())
    }

    async fn repair(&self, transaction: &mut Transaction, exchange: &Exchange) -> Result<()> {
        for (number, disposition) in &exchange.ended {
            let Disposition::Repaired(lease) = disposition else { continue };
            let save = "INSERT INTO evenkeel_batch_repairs (job, line, repairs, body)
                        SELECT job, line, $4, $5 FROM evenkeel_batch_queue WHERE job = $1 AND line = $2 AND worker = $3
                        ON CONFLICT (job, line) DO UPDATE SET repairs = excluded.repairs, body = excluded.body";
            let save = sql(save).bind(exchange.job.0).bind(number).bind(exchange.worker.0);
            save.bind(lease.repairs).bind(&lease.line.body[..]).execute(transaction.connection()).await?;
        }
        Ok(())
    }

    async fn start(&self, transaction: &mut Transaction, exchange: &Exchange) -> Result<HashSet<i64>> {
        let starting = exchange.ended.iter().filter(|(_, how)| matches!(how, Disposition::Starting(_)));
        let lines: Vec<_> = starting.map(|(line, _)| *line).collect();
        if lines.is_empty() {
            return Ok(HashSet::new());
        }
        let mark = format!(
            "UPDATE evenkeel_batch_queue SET started = 1 WHERE {} RETURNING line",
            self.still_leased()
        );
        let mark = sql(mark).bind(exchange.job.0).bind(self.dialect.list(lines)).bind(exchange.worker.0);
        Ok(numbers(mark.fetch_all(transaction.connection()).await?)?.into_iter().collect())
    }

    /// Fails the rows with side effects whose worker went away while they ran. `caller` is known to be alive.
    pub(super) async fn fail_interrupted(
        &self,
        transaction: &mut Transaction,
        job: JobId,
        caller: WorkerId,
    ) -> Result<()> {
        let now = self.dialect.now();
        let take = format!(
            "DELETE FROM evenkeel_batch_queue WHERE job = $1 AND started = 1 AND due <= {now} AND worker <> $2
             RETURNING line"
        );
        let lines = numbers(sql(take).bind(job.0).bind(caller.0).fetch_all(transaction.connection()).await?)?;
        for line in &lines {
            let fail = format!(
                "INSERT INTO evenkeel_batch_results (job, line, {RESULT})
                 VALUES ($1, $2, 'outcome_unknown', '', 0, '', '', $3, $4, '', '', '', {now})"
            );
            let fail = sql(fail).bind(job.0).bind(line).bind(OUTCOME_UNKNOWN).bind(&b""[..]);
            fail.execute(transaction.connection()).await?;
            let count = sql("UPDATE evenkeel_batch_jobs SET dead = dead + 1 WHERE job = $1");
            count.bind(job.0).execute(transaction.connection()).await?;
        }
        Ok(())
    }

    async fn renew(&self, transaction: &mut Transaction, exchange: &Exchange) -> Result<()> {
        if exchange.renew.is_empty() {
            return Ok(());
        }
        let update = format!(
            "UPDATE evenkeel_batch_queue SET due = {} + $4 WHERE {}",
            self.dialect.now(),
            self.still_leased()
        );
        let list = self.dialect.list(exchange.renew.iter().copied());
        let update = sql(update).bind(exchange.job.0).bind(list).bind(exchange.worker.0);
        update.bind(millis(exchange.visibility_timeout)).execute(transaction.connection()).await?;
        Ok(())
    }

    async fn lease(&self, transaction: &mut Transaction, exchange: &Exchange) -> Result<Vec<Lease>> {
        if exchange.want == 0 {
            return Ok(Vec::new());
        }
        let (now, skip_locked) = (self.dialect.now(), self.dialect.skip_locked());
        // As an array, PostgreSQL runs the subquery exactly once, whatever its statistics say.
        let (open, close) = (self.dialect.pick("IN (", "= ANY(ARRAY("), self.dialect.pick(")", "))"));
        let take = format!(
            "UPDATE evenkeel_batch_queue SET worker = $2, due = {now} + $3 WHERE job = $1 AND line {open}
                 SELECT line FROM (
                     SELECT line, sum(bytes) OVER (ORDER BY line) - bytes AS bytes_above FROM (
                         SELECT line,
                             (SELECT length(body) FROM evenkeel_batch_lines l WHERE l.job = $1 AND l.line = q.line) AS bytes
                         FROM evenkeel_batch_queue q
                         WHERE job = $1 AND line >= $4 AND due <= {now} AND started = 0
                         ORDER BY line LIMIT $5 {skip_locked}) leasable) summed
                 WHERE bytes_above < $6{close}
             RETURNING line, deliveries, strikes"
        );
        let take =
            sql(take).bind(exchange.job.0).bind(exchange.worker.0).bind(millis(exchange.visibility_timeout));
        let take = take.bind(exchange.first_line).bind(exchange.want as i64);
        let take = take.bind(i64::try_from(exchange.want_bytes).unwrap_or(i64::MAX));
        let mut records = BTreeMap::<i64, _>::new();
        for row in take.fetch_all(transaction.connection()).await? {
            records.insert(
                row.try_get("line")?,
                DeliveryCounts {
                    deliveries: row.try_get("deliveries")?,
                    row_refusals: row.try_get("strikes")?,
                },
            );
        }
        self.read_leases(transaction, exchange.job, records).await
    }

    /// What is to be sent for each of these lines.
    pub(super) async fn read_leases(
        &self,
        transaction: &mut Transaction,
        job: JobId,
        records: BTreeMap<i64, DeliveryCounts>,
    ) -> Result<Vec<Lease>> {
        if records.is_empty() {
            return Ok(Vec::new());
        }

        let select = format!(
            "SELECT line, url, headers, client, sender, coalesce(r.body, l.body) AS body,
                 coalesce(r.repairs, 0) AS repairs
             FROM evenkeel_batch_lines l LEFT JOIN evenkeel_batch_repairs r USING (job, line)
             WHERE job = $1 AND {} ORDER BY line",
            self.dialect.line_is_listed()
        );
        let select = sql(select).bind(job.0).bind(self.dialect.list(records.keys().copied()));
        let mut leases = Vec::with_capacity(records.len());
        let mut rows = select.fetch(transaction.connection());
        while let Some(row) = rows.try_next().await? {
            let number = row.try_get("line")?;
            let line = Line {
                url: row.try_get("url")?,
                headers: row.try_get("headers")?,
                client: row.try_get("client")?,
                sender: row.try_get::<i64, _>("sender")?.cast_unsigned(),
                body: row.try_get::<Vec<u8>, _>("body")?.into(),
                ..Line::default()
            };
            let record = records.get(&number).copied().unwrap_or_default();
            let repairs = row.try_get("repairs")?;
            leases.push(Lease { number, record, line, repairs, most_rows: usize::MAX, is_started: false });
        }
        Ok(leases)
    }

    /// The rows of job `$1` that are listed in `$2` and that nobody has leased since worker `$3`.
    fn still_leased(&self) -> String {
        format!("job = $1 AND {} AND worker = $3", self.dialect.line_is_listed())
    }

    pub async fn backlog(&self, job: JobId) -> Result<Backlog> {
        let now = self.dialect.now();
        let select = format!(
            "SELECT count(*) FILTER (WHERE worker >= 0) AS lines, count(*) FILTER (WHERE worker < 0 AND unwanted = 0) AS submitted,
                 count(*) FILTER (WHERE worker > 0 AND due > {now}) AS leased,
                 count(*) FILTER (WHERE worker = 0 AND due > {now}) AS delayed,
                 count(*) FILTER (WHERE strikes > 0 AND worker >= 0) AS with_row_refusals,
                 coalesce(min(due) FILTER (WHERE worker >= 0), 0) - {now} AS next_in
             FROM evenkeel_batch_queue WHERE job = $1"
        );
        let mut transaction = self.read().await?;
        let row = sql(select).bind(job.0).fetch_one(transaction.connection()).await?;
        transaction.commit().await?;
        Ok(Backlog {
            lines: row.try_get("lines")?,
            submitted: row.try_get("submitted")?,
            leased: row.try_get("leased")?,
            delayed: row.try_get("delayed")?,
            with_row_refusals: row.try_get("with_row_refusals")?,
            next_in: Duration::from_millis(row.try_get::<i64, _>("next_in")?.try_into().unwrap_or(0)),
        })
    }
}
