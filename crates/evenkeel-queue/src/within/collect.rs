//! Saves the results of a batch that has ended. It can be repeated, since a saved row has left its submission.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::Result;
use bit_set::BitSet;
use bytes::Bytes;
use evenkeel::{Error, ErrorKind, Usage};
use evenkeel_providers::batches::{Batch, LONGEST_RESULT, ResultsReader, RowOutcome, RowResult};

use super::Batcher;
use super::remote::Remote;
use crate::store::{Collection, DeliveryCounts, Disposition, Lease, Outcome, Spent, Submission};
use crate::worker::{CommonFailure, Ending, Reading, TRIAL_ROWS, is_account_fault, request};

const ROWS_AT_ONCE: u64 = 1000;
const BYTES_AT_ONCE: u64 = 4 << 20;
/// Of the body of a row's failure, since those of a whole batch are held until its end.
const LONGEST_FAILURE: usize = 2000;

/// What a batch's files have shown so far.
#[derive(Default)]
struct Download {
    /// The lines that had a success, even one that is saved already.
    succeeded: BitSet,
    /// Those that are not saved yet.
    successes: BTreeMap<i64, Reply>,
    success_bytes: u64,
    /// A row may have a success further on, so these wait for the end. `None` is a row that never ran.
    failures: BTreeMap<i64, Option<Reply>>,
}

struct Reply {
    status: u16,
    request_id: String,
    body: Bytes,
}

impl Download {
    fn take(&mut self, label: &str, last_line: i64, result: RowResult<'_>) {
        let line = result.id.strip_prefix(label).and_then(|rest| rest.strip_prefix('-')?.parse().ok());
        let Some(line) = line.filter(|line| (0..=last_line).contains(line)) else { return };
        match result.outcome {
            _ if self.succeeded.contains(line as usize) => {}
            RowOutcome::Reply { status: status @ 200..300, request_id, body } => {
                self.succeeded.insert(line as usize);
                self.failures.remove(&line);
                self.success_bytes += body.len() as u64;
                self.successes.insert(line, Reply { status, request_id, body: body.to_owned().into() });
            }
            RowOutcome::Reply { status, request_id, body } => {
                let body = body[..body.floor_char_boundary(LONGEST_FAILURE)].to_owned().into();
                self.failures.insert(line, Some(Reply { status, request_id, body }));
            }
            RowOutcome::NotRun => _ = self.failures.entry(line).or_default(),
        }
    }
}

impl Batcher<'_> {
    /// The outer error is the store's. The inner says that some of what was paid for has not been read.
    pub(super) async fn collect(
        &mut self,
        remote: &Remote,
        submission: &mut Submission,
        batch: &Batch,
    ) -> Result<Result<(), Error>> {
        let mut download = Download::default();
        let mut trouble = None;
        for path in &batch.results {
            trouble = self.read_file(remote, submission, path, &mut download).await?.err().or(trouble);
        }
        self.watched.entry(submission.id).or_default().succeeded = batch.succeeded;
        if let Some(error) = trouble {
            return Ok(Err(error));
        }
        if let Some(failure) =
            self.common_failure(remote, submission, &download).filter(|_| batch.succeeded == 0)
        {
            self.pause = Some(Ending::Hopeless(failure));
            return Ok(Ok(()));
        }
        while !download.failures.is_empty() {
            let some =
                std::iter::from_fn(|| download.failures.pop_first()).take(rows_at_once(submission) as usize);
            self.save(remote, submission, some.collect()).await?;
        }
        let (read, stated) = (download.succeeded.len() as u64, batch.succeeded.min(submission.rows));
        if read < stated {
            let message = format!("its files have {read} of its {stated} answers");
            return Ok(Err(Error::new(ErrorKind::InvalidResponse, message)));
        }
        Ok(Ok(()))
    }

    async fn read_file(
        &mut self,
        remote: &Remote,
        submission: &mut Submission,
        path: &str,
        download: &mut Download,
    ) -> Result<Result<(), Error>> {
        let mut body = match remote.download(path).await {
            Ok(body) => body,
            Err(error) => return Ok(Err(error)),
        };
        let mut reader = ResultsReader::new(remote.api, LONGEST_RESULT);
        let (label, last_line) = (submission.label(), submission.last_line);
        loop {
            let piece = remote.next_piece(&mut body).await;
            let mut take = |result: RowResult<'_>| download.take(&label, last_line, result);
            match &piece {
                Ok(Some(piece)) => reader.push(piece, &mut take),
                _ => reader.end_line(&mut take),
            }
            let is_over = !matches!(piece, Ok(Some(_)));
            let group = rows_at_once(submission) as usize;
            while !download.successes.is_empty()
                && (is_over || download.successes.len() >= group || download.success_bytes >= BYTES_AT_ONCE)
            {
                let some = std::iter::from_fn(|| download.successes.pop_first()).take(group);
                self.save(remote, submission, some.map(|(line, reply)| (line, Some(reply))).collect())
                    .await?;
                download.success_bytes = 0;
            }
            if is_over {
                return Ok(piece.map(drop));
            }
        }
    }

    /// What every row failed with, if that shows the job to be at fault.
    fn common_failure(
        &self,
        remote: &Remote,
        submission: &Submission,
        download: &Download,
    ) -> Option<CommonFailure> {
        let has_worked = self.shared.view.borrow().0.answered > 0;
        let judge = |reply: &Option<Reply>| {
            let Reply { status, body, .. } = reply.as_ref()?;
            remote.account.judge(&submission.target.url, *status, body, Usage::default()).err()
        };
        let first = judge(download.failures.values().next()?)
            .filter(|error| !error.is_retryable() && !is_account_fault(error))?;
        let rows = download.failures.len();
        let is_proof = first.kind() == ErrorKind::ModelNotFound || (rows >= TRIAL_ROWS && !has_worked);
        let is_alike = |reply| judge(reply).is_some_and(|error| error.kind() == first.kind());
        if !self.run.has_trial
            || !is_proof
            || self.falls_back(&first)
            || !download.failures.values().all(is_alike)
        {
            return None;
        }
        let messages = download
            .failures
            .values()
            .take(TRIAL_ROWS)
            .filter_map(judge)
            .map(|error| error.message().to_owned());
        Some(CommonFailure {
            rows,
            kind: first.kind().as_str().into(),
            message: CommonFailure::shared_start(first.message(), messages),
        })
    }

    fn falls_back(&self, error: &Error) -> bool {
        self.run.policy.has_fallback && error.allows_fallback()
    }

    async fn save(
        &mut self,
        remote: &Remote,
        submission: &mut Submission,
        mut replies: BTreeMap<i64, Option<Reply>>,
    ) -> Result<()> {
        let mut collection = Collection::default();
        // An answer to a table's earlier question cannot be checked against the present one.
        let can_read_spare = submission.digest == self.run.job.digest || !self.run.job.is_of_table();
        for (mut row, is_wanted) in self.submissions.rows(submission, replies.keys().copied()).await? {
            let line = row.number;
            let next = match replies.remove(&line).flatten() {
                Some(reply) => self.judge(remote, submission, &row, reply, &mut collection.spent).await,
                None => Next::AnotherBatch,
            };
            match next {
                Next::Read(Reading::Settled(outcome)) if is_wanted => {
                    collection.ended.push((line, Disposition::Settled(outcome)))
                }
                Next::Read(Reading::Settled(outcome)) if can_read_spare && outcome.is_answer() => {
                    collection.spare.push((line, Disposition::Settled(outcome)));
                }
                _ if !is_wanted => collection.dropped.push(line),
                next => {
                    match next {
                        Next::Read(Reading::Repair(body)) => {
                            row.line.body = body;
                            row.repairs += 1;
                            collection.ended.push((line, Disposition::Repaired(row)));
                        }
                        Next::OrdinaryCall => collection.unbatchable.push(line),
                        _ => collection.fruitless.push(line),
                    }
                    collection.ended.push((
                        line,
                        Disposition::Deferred { wait: Duration::ZERO, record: DeliveryCounts::default() },
                    ));
                }
            }
        }
        self.submissions.collect(submission, collection).await
    }

    /// Reads a row's reply, and adds what it cost to `total` and to the submission.
    async fn judge(
        &self,
        remote: &Remote,
        submission: &mut Submission,
        row: &Lease,
        reply: Reply,
        total: &mut Spent,
    ) -> Next {
        let Reply { status, request_id, body } = reply;
        let rows = submission.rows.max(1);
        let estimate = Usage::new(submission.input_estimate / rows, submission.output_estimate / rows);
        let verdict = remote.account.judge(&submission.target.url, status, &body, estimate);
        let origin = submission.target.origin();
        let request_id = request_id.replace('\0', "");
        let mut outcome = Outcome {
            status,
            request_id,
            content_type: "application/json".into(),
            body,
            origin,
            ..Outcome::default()
        };
        let usage = match verdict {
            Ok(usage) => usage,
            Err(error) if error.is_retryable() => return Next::AnotherBatch,
            // An ordinary call knows what to do about the account, and tries the route's other deployments.
            Err(error) if is_account_fault(&error) || self.falls_back(&error) => return Next::OrdinaryCall,
            Err(error) => {
                // This body has had any key of ours taken out.
                let body = error.body().unwrap_or_default().to_vec().into();
                let (kind, message) = (error.kind().as_str().into(), error.message().into());
                return Next::Read(Reading::Settled(Outcome { kind, message, body, ..outcome }));
            }
        };
        let spent = Spent::of(usage, remote.account.cost(usage).map(|cost| cost as f64 / 1e9));
        total.add(spent);
        let collected = &mut submission.collected;
        collected.answers += 1;
        collected.input_tokens += spent.input_tokens.unsigned_abs();
        collected.cached_tokens += usage.cache_read.min(spent.input_tokens.unsigned_abs());
        collected.output_tokens += spent.output_tokens.unsigned_abs();
        collected.nanodollars += spent.nanodollars.unsigned_abs();

        if submission.is_translated {
            let line = match self.run.task.request(&[&row.line]) {
                Ok(line) => line,
                Err(dead_letter) => return Next::Read(Reading::Settled(*dead_letter)),
            };
            let Ok(request) = request(&line) else { return Next::OrdinaryCall };
            let Ok(body) = self.run.router.translate_batch_answer(request, outcome.body).await else {
                return Next::OrdinaryCall;
            };
            outcome.body = body;
        }
        let readings = self.run.task.read(std::slice::from_ref(row), outcome, spent);
        readings.ok().and_then(|mut readings| readings.pop()).map_or(Next::AnotherBatch, Next::Read)
    }

    /// Counts the answers that the provider has stated and that could not be read, at the most that each can have cost.
    pub(super) async fn charge_for_lost_rows(
        &self,
        submission: &mut Submission,
        succeeded: u64,
    ) -> Result<()> {
        let lost = succeeded.min(submission.rows).saturating_sub(submission.collected.answers);
        let cost = submission.reserved / submission.rows.max(1) * lost;
        submission.collected.answers += lost;
        submission.collected.nanodollars += cost;
        let spent = Spent { nanodollars: cost.try_into()?, ..Spent::default() };
        self.submissions.collect(submission, Collection { spent, ..Collection::default() }).await
    }
}

#[expect(clippy::large_enum_variant, reason = "there is one at a time, and nearly all are `Read`")]
enum Next {
    Read(Reading),
    AnotherBatch,
    OrdinaryCall,
}

/// Their requests are read from the store too.
fn rows_at_once(submission: &Submission) -> u64 {
    (BYTES_AT_ONCE * submission.rows / submission.bytes.max(1)).clamp(1, ROWS_AT_ONCE)
}
