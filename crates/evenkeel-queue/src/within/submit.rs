//! Puts waiting rows in batches, as far as the provider's limits and the money allow.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::time::Duration;

use anyhow::{Context, Result};
use evenkeel::router::Payload;
use evenkeel::{Error, ErrorKind};
use evenkeel_display::{counted, harmless};
use evenkeel_router::BatchRow;
use tokio::time::Instant;

use super::Batcher;
use super::draft::Draft;
use super::remote::{Remote, is_lasting};
use crate::store::{BatchTarget, Lease, Stage, Submission};
use crate::worker::{Ending, request};

const ROWS_AT_ONCE: i64 = 1000;
/// After this many rows in a row for which the provider's queue has no room, the rest wait too.
const MOST_PASSED_OVER: u32 = 64;
/// After such a row, the lease and the progress line get their turn.
const LARGE_ROW: usize = 64 << 10;
/// Each has a file open.
const MOST_DRAFTS: usize = 32;
/// An upload may be as slow as this, in bytes a second.
const SLOWEST_UPLOAD: u64 = 100_000;

/// How many input tokens of ours a provider's queue is thought to take.
#[derive(Clone, Copy)]
pub(super) struct QueueRoom {
    tokens: u64,
    /// A little below the limit that the provider has stated, since our count is an estimate.
    stated: u64,
}

impl QueueRoom {
    pub const UNKNOWN: Self = Self { tokens: u64::MAX, stated: u64::MAX };

    /// A batch of `refused` tokens did not fit beside our `others`.
    pub fn shrink(&mut self, refused: u64, others: u64, limit: Option<u64>) {
        self.stated = limit.map_or(self.stated, |limit| limit / 5 * 4);
        self.tokens = self.tokens.min(self.stated);
        // It should have fitted, so other people's batches are in the way, or the estimate is low.
        if refused + others <= self.tokens {
            self.tokens = others + refused / 2;
        }
    }

    pub fn grow(&mut self) {
        self.tokens = self.tokens.saturating_mul(2).max(1).min(self.stated);
    }
}

/// One sweep through the waiting rows.
struct Sweep {
    drafts: BTreeMap<(BatchTarget, bool), Draft>,
    /// The tokens that each target has of ours, drafts included.
    queued: BTreeMap<BatchTarget, u64>,
    /// In nanodollars.
    free_under_cap: u64,
    free_under_limit: Option<u64>,
    unbatchable: Vec<i64>,
    passed_over: u32,
    /// What the first row may cost that the money did not cover.
    too_dear: Option<u64>,
}

impl Batcher<'_> {
    /// Pauses the job, before anything is paid for, if a deployment turns out to have no Batch API.
    pub(super) async fn check_targets(&mut self) {
        for target in &self.run.targets {
            let Some(remote) = self.remote(target) else { continue };
            match remote.newest().await {
                Err(error) if is_lasting(&error) || error.kind() == ErrorKind::InvalidResponse => {
                    return self.refused(target, error);
                }
                _ => {}
            }
        }
    }

    pub(super) fn refused(&mut self, target: &BatchTarget, error: Error) {
        let name = &target.deployment;
        self.pause = Some(match error.kind() {
            ErrorKind::Auth | ErrorKind::QuotaExhausted | ErrorKind::BudgetExceeded => Ending::Paused(error),
            kind if kind == ErrorKind::InvalidResponse || matches!(error.status(), Some(404 | 405 | 501)) => {
                Ending::no_batch_api(name, &error.summary())
            }
            _ => Ending::Unfinished(format!(
                "the Batch API of `{name}` has refused a batch: {}. Fix that, or leave out --within",
                harmless(error.message())
            )),
        });
    }

    pub(super) async fn submit(&mut self, open: &[Submission]) -> Result<()> {
        if Instant::now() < self.submits_at {
            return Ok(());
        }
        let committed = self.submissions.committed().await?;
        let mut sweep = Sweep {
            drafts: BTreeMap::new(),
            queued: BTreeMap::new(),
            free_under_cap: self.run.cap.map_or(u64::MAX, |cap| cap.saturating_sub(committed)),
            free_under_limit: None,
            unbatchable: Vec::new(),
            passed_over: 0,
            too_dear: None,
        };
        for submission in open.iter().filter(|submission| submission.has_rows()) {
            *sweep.queued.entry(submission.target.clone()).or_default() += submission.input_estimate;
        }
        if let Some(remote) = self.run.targets.first().and_then(|target| self.remote(target)) {
            sweep.free_under_limit = remote.account.free_money().await;
        }
        let mut first_line = 0;
        'rows: while let rows @ [.., last] = &self.submissions.batchable(first_line, ROWS_AT_ONCE).await?[..]
        {
            first_line = last.number + 1;
            for row in rows {
                self.place(&mut sweep, row).await?;
                if sweep.too_dear.is_some() || sweep.passed_over >= MOST_PASSED_OVER || !self.may_go_on() {
                    break 'rows;
                }
            }
        }
        if !sweep.unbatchable.is_empty() {
            self.submissions.exclude(sweep.unbatchable).await?;
        }
        let submitted_rows: u64 = sweep.drafts.values().map(|draft| draft.submission.rows).sum();
        for draft in sweep.drafts.into_values() {
            if self.may_go_on() {
                self.hand_in(draft).await?;
            }
        }
        match sweep.too_dear {
            Some(next) if sweep.queued.is_empty() => self.pause_for_money(next, sweep.free_under_cap),
            Some(_) if submitted_rows > 0 && !std::mem::replace(&mut self.has_warned_of_money, true) => {
                (self.say)(&format!(
                    "The money that is left covers the longest answers to only {}, so the others wait for those. A lower \
                 token limit lets more go at once.",
                    counted(submitted_rows as i64, "row")
                ))
            }
            _ => {}
        }
        Ok(())
    }

    fn may_go_on(&self) -> bool {
        self.pause.is_none()
            && !self.is_stopping()
            && Instant::now() >= self.submits_at
            && self.schedule.has_time_for_a_batch()
    }

    /// What the row would be submitted as. `None` for one that only an ordinary call can handle, or fail.
    async fn prepare(&self, row: &Lease) -> Option<(BatchTarget, BatchRow)> {
        let line = self.run.task.request(&[&row.line]).ok()?;
        let row = self.run.router.batch_row(request(&line).ok()?).await.ok()?;
        let is_its = |target: &&BatchTarget| {
            *target.deployment == *row.deployment && target.model == row.model && target.url == row.url
        };
        let target = self.run.targets.iter().find(is_its)?.clone();
        // A batch does not always say whether a row ran, so side effects could be repeated.
        row.is_replayable.then_some((target, row))
    }

    async fn place(&mut self, sweep: &mut Sweep, lease: &Lease) -> Result<()> {
        let prepared = self.prepare(lease).await;
        if prepared.as_ref().is_some_and(|(_, row)| row.body.len() > LARGE_ROW) {
            tokio::task::yield_now().await;
        }
        let is_limited = self.run.cap.is_some() || sweep.free_under_limit.is_some();
        let Some((target, row)) = prepared.filter(|(_, row)| row.most_cost.is_some() || !is_limited) else {
            sweep.unbatchable.push(lease.number);
            return Ok(());
        };
        let room = self.rooms.get(&target).copied().unwrap_or(QueueRoom::UNKNOWN);
        let queued = sweep.queued.get(&target).copied();
        let cost = row.most_cost.unwrap_or(0);
        let key = (target, row.is_translated);
        if row.estimate.input > room.stated {
            sweep.unbatchable.push(lease.number);
            return Ok(());
        }
        let is_crowded = sweep.drafts.len() >= MOST_DRAFTS && !sweep.drafts.contains_key(&key);
        if is_crowded || queued.is_some_and(|queued| queued + row.estimate.input > room.tokens) {
            sweep.passed_over += 1;
            return Ok(());
        }
        if cost > sweep.free_under_cap.min(sweep.free_under_limit.unwrap_or(u64::MAX)) {
            sweep.too_dear = Some(cost);
            return Ok(());
        }
        if sweep.drafts.get(&key).is_some_and(|draft| !draft.has_room_for(&row))
            && let Some(full) = sweep.drafts.remove(&key)
        {
            self.hand_in(full).await?;
            self.look().await?;
        }
        let (target, folder) = (key.0.clone(), &self.run.folder);
        let cannot_write = || format!("cannot write a temporary file in {}", folder.display());
        let draft = match sweep.drafts.entry(key) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => {
                let draft = Draft::new(target.clone(), &self.run.job.digest, row.is_translated, folder)
                    .with_context(cannot_write)?;
                if !draft.has_room_for(&row) {
                    sweep.unbatchable.push(lease.number);
                    return Ok(());
                }
                self.set_status("being written");
                entry.insert(draft)
            }
        };
        draft.add(lease.number, &row).with_context(cannot_write)?;
        *sweep.queued.entry(target).or_default() += row.estimate.input;
        sweep.free_under_cap -= cost;
        sweep.free_under_limit = sweep.free_under_limit.map(|free| free - cost);
        sweep.passed_over = 0;
        Ok(())
    }

    fn pause_for_money(&mut self, next: u64, free_under_cap: u64) {
        if next > free_under_cap {
            self.pause = Some(Ending::Capped { next });
        } else {
            let message = format!(
                "the spend limit leaves no room for the next row, which may cost {}",
                evenkeel_display::money(next as f64 / 1e9)
            );
            self.pause = Some(Ending::Paused(Error::new(ErrorKind::BudgetExceeded, message)));
        }
    }

    async fn hand_in(&mut self, mut draft: Draft) -> Result<()> {
        let (mut submission, lines) = (draft.submission.clone(), std::mem::take(&mut draft.lines));
        let (content_type, body) =
            draft.finish().context("cannot write a temporary file beside the output")?;
        let remote =
            self.remote(&submission.target).context("the deployment of a new batch is not in the config")?;
        if !self.submissions.open(&submission, lines, self.run.cap).await? {
            return Ok(());
        }
        self.set_status("being uploaded");
        let error = match self.create(&remote, &mut submission, &content_type, body).await? {
            Ok(batch) => {
                submission.stage = Stage::Running { batch };
                self.polls = 0;
                self.set_status("waiting to start");
                return self.submissions.save(&submission).await;
            }
            Err(error) => error,
        };
        self.note_trouble(&error);
        self.hold_back(error.retry_after());
        let is_refused = error.is_unsent() || matches!(error.status(), Some(400..=407 | 410..=498));
        if submission.stage != Stage::Uploading && !is_refused {
            // The batch may exist, so it is looked for.
            return Ok(());
        }
        if matches!(error.status(), Some(413 | 429)) && error.kind() != ErrorKind::QuotaExhausted {
            self.shrink_room(&submission, None).await?;
        } else if is_lasting(&error) {
            self.refused(&submission.target, error);
        }
        self.close(&remote, &mut submission, Vec::new(), 0).await
    }

    /// Gives the batch's id. The outer error is the store's.
    async fn create(
        &self,
        remote: &Remote,
        submission: &mut Submission,
        content_type: &str,
        body: Payload,
    ) -> Result<Result<String, Error>> {
        let mut extra_time =
            Duration::from_secs(submission.bytes / SLOWEST_UPLOAD).min(self.schedule.gives_up_in());
        let (mut content_type, mut body) = (content_type, body);
        let preparing = async {
            remote.account.pledge(submission.ledger_key(), submission.reserved).await?;
            if let Some(files) = remote.api.files() {
                let file = remote
                    .post(files.path(), content_type, body.clone(), std::mem::take(&mut extra_time))
                    .await?;
                content_type = "application/json";
                body = Payload::new(
                    files.create(&file, &submission.target.url, &submission.label()).into(),
                    false,
                );
                submission.file = Some(file);
            }
            remote.newest().await
        };
        match preparing.await {
            Ok(newest_before) => submission.stage = Stage::Creating { newest_before },
            Err(error) => return Ok(Err(error)),
        }
        self.submissions.save(submission).await?;
        Ok(remote.post(remote.api.path(), content_type, body, extra_time).await)
    }

    /// Waits longer after each failure to submit.
    pub(super) fn hold_back(&mut self, asked: Option<Duration>) {
        let wait = self.schedule.poll_after(self.failed_submits).max(asked.unwrap_or_default());
        self.failed_submits += 1;
        self.submits_at = Instant::now() + wait.min(self.schedule.deadline.allowed);
    }

    pub(super) async fn shrink_room(&mut self, refused: &Submission, limit: Option<u64>) -> Result<()> {
        let open = self.submissions.store.submissions(self.submissions.job).await?;
        let others = open
            .iter()
            .filter(|other| other.id != refused.id && other.target == refused.target && other.has_rows());
        let room = self.rooms.entry(refused.target.clone()).or_insert(QueueRoom::UNKNOWN);
        room.shrink(refused.input_estimate, others.map(|other| other.input_estimate).sum(), limit);
        self.set_status("waiting for room in the provider's queue");
        Ok(())
    }
}
