//! `batch run --update`: puts a changed input in a job's place, and carries over the results that still apply.

use std::collections::BTreeMap;

use anyhow::Result;
use sqlx::Row;

use super::jobs::{BYTES_PER_INSERT, numbers};
use super::requests::{Key, LineSet, Standing};
use super::{Job, JobId, Line, Origin, ROWS_PER_INSERT, Store, Transaction, WorkerId, sql};

/// Dropped before it is committed, it changes nothing.
pub struct Update<'a>(&'a Store, Transaction);

impl Update<'_> {
    pub async fn commit(self) -> Result<()> {
        self.0.commit_change(self.1).await
    }
}

/// What a job is to become.
pub struct Change<'a> {
    pub name: &'a str,
    /// The hashes under which a row's result is looked for. It is kept under the first two.
    pub keys: &'a (dyn Fn(&Line) -> Vec<Key> + Sync),
    pub digest: &'a str,
    /// Whether a result of this origin counts for this row.
    pub accepts: &'a (dyn Fn(&Line, &Origin) -> bool + Sync),
}

impl Store {
    /// `each` is shown every row, with its number and what it has been given.
    pub async fn update(
        &self,
        old: JobId,
        Change { name, keys, digest, accepts }: Change<'_>,
        lines: impl Iterator<Item = Result<Line>>,
        mut each: impl FnMut(i64, &Line, Standing),
    ) -> Result<Update<'_>> {
        let mut transaction = self.begin_change(name).await?;
        let (expected, old) = (old, self.job_in(&mut transaction, name).await?);
        anyhow::ensure!(
            !old.is_of_table(),
            "its job {name:?} belongs to `batch ask`. Give --job another name"
        );
        // Another worker may have had the lock first.
        if old.id != expected && old.digest == digest {
            return Ok(Update(self, transaction));
        }
        self.fail_interrupted(&mut transaction, old.id, WorkerId::NOBODY).await?;
        let job = self.retire(&mut transaction, &old, keys, digest).await?;

        let (mut lines, mut taken) = ((0..).zip(lines).peekable(), LineSet::default());
        let (mut count, mut answered, mut dead) = (0_i64, 0_i64, 0_i64);
        while lines.peek().is_some() {
            let (mut group, mut bytes) = (Vec::new(), 0);
            while group.len() < ROWS_PER_INSERT * 8
                && bytes < BYTES_PER_INSERT
                && let Some((number, line)) = lines.next()
            {
                let line = line?;
                bytes += line.body.len();
                group.push((number, line));
            }
            let keys: Vec<_> = group.iter().map(|(_, line)| keys(line)).collect();
            let mut found = BTreeMap::<_, Vec<_>>::new();
            for one in self.matches(&mut transaction, keys.iter().flatten().copied()).await? {
                if matches!(one.standing, Standing::Answered | Standing::Dead) {
                    found.entry(one.key).or_default().push(one);
                }
            }
            let (mut copies, mut queued) = (Vec::new(), Vec::new());
            for ((number, line), keys) in group.iter().zip(keys) {
                let mut latest_first =
                    keys.iter().filter_map(|key| found.get(key)).flat_map(|all| all.iter().rev());
                let earlier = latest_first.find(|earlier| accepts(line, &earlier.origin));
                match earlier {
                    Some(earlier) => copies.push((*number, (earlier.job, earlier.line))),
                    None => queued.push(*number),
                }
                if let Some(earlier) = earlier.filter(|earlier| earlier.job == old.id) {
                    taken.insert(earlier.line);
                }
                let standing = earlier.map_or(Standing::Queued, |earlier| earlier.standing);
                count += 1;
                answered += i64::from(standing == Standing::Answered);
                dead += i64::from(standing == Standing::Dead);
                each(*number, line, standing);
            }
            self.insert_lines(&mut transaction, job, group).await?;
            self.copy_results(&mut transaction, job, &copies).await?;
            self.enqueue(&mut transaction, job, queued).await?;
        }
        let mut taken = taken.iter().peekable();
        while taken.peek().is_some() {
            self.delete(&mut transaction, "results", old.id, &Vec::from_iter(taken.by_ref().take(10_000)))
                .await?;
        }
        let totals = sql(
            "UPDATE evenkeel_batch_jobs SET name = $2, lines = $3, answered = $4, dead = $5 WHERE job = $1",
        );
        totals
            .bind(job.0)
            .bind(name)
            .bind(count)
            .bind(answered)
            .bind(dead)
            .execute(transaction.connection())
            .await?;
        Ok(Update(self, transaction))
    }

    /// Leaves nothing of the old job but its results, which can be found by hash. Gives its empty successor, which
    /// has a new id so that a worker that still runs the old one changes nothing.
    async fn retire(
        &self,
        transaction: &mut Transaction,
        old: &Job,
        keys: &(dyn Fn(&Line) -> Vec<Key> + Sync),
        digest: &str,
    ) -> Result<JobId> {
        let mut next = Some(0_i64);
        while let Some(first) = next.take() {
            let select = "SELECT line, custom_id, url, l.body FROM evenkeel_batch_lines l JOIN evenkeel_batch_results USING (job, line)
                          WHERE job = $1 AND line >= $2 ORDER BY line LIMIT 32";
            let mut lines = BTreeMap::new();
            for row in sql(select).bind(old.id.0).bind(first).fetch_all(transaction.connection()).await? {
                let (number, body) =
                    (row.try_get::<i64, _>("line")?, row.try_get::<Vec<u8>, _>("body")?.into());
                let line = Line {
                    custom_id: row.try_get("custom_id")?,
                    url: row.try_get("url")?,
                    body,
                    ..Line::default()
                };
                lines.extend(keys(&line).into_iter().take(2).map(|key| (key, number)));
                next = Some(number + 1);
            }
            self.register(transaction, old.id, 0, 0, &Vec::from_iter(lines)).await?;
        }
        let succeed = "INSERT INTO evenkeel_batch_jobs (name, digest, lines, input_tokens, output_tokens, nanodollars)
                       SELECT name || '/' || $2, $2, 0, input_tokens, output_tokens, nanodollars FROM evenkeel_batch_jobs
                       WHERE job = $1 RETURNING job AS line";
        let job =
            numbers(sql(succeed).bind(old.id.0).bind(digest).fetch_all(transaction.connection()).await?)?;
        let job = JobId(
            *job.first().ok_or_else(|| anyhow::anyhow!("the job was deleted while it was being updated"))?,
        );
        for table in ["queue", "lines", "receipts", "jobs"] {
            let delete = sql(format!("DELETE FROM evenkeel_batch_{table} WHERE job = $1"));
            delete.bind(old.id.0).execute(transaction.connection()).await?;
        }
        Ok(job)
    }
}
