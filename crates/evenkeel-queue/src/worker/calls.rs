//! Starts calls for the rows that are ready, and decides what each ended call means for its rows.

use evenkeel::{Error, ErrorKind};
use tokio::time::Instant;

use super::call::{self, Reply};
use super::redelivery::{Delivery, Verdict};
use super::task::Reading;
use super::trial::{TRIAL_ROWS, Trial};
use super::{Ending, Worker, release};
use crate::sources::Sources;
use crate::store::{Disposition, Lease, Outcome, Spent};

/// Rows share a call up to this size, which is well below what providers take.
const BYTES_PER_CALL: usize = 128 << 10;
/// No call starts while the attachments of those that are open take this much.
const ATTACHED_BYTES: usize = 64 << 20;

pub(super) struct EndedCall {
    attached_bytes: usize,
    delivery: Delivery,
    rows: Vec<Lease>,
    reply: Reply<Vec<Reading>>,
    spent: Spent,
}

impl Worker {
    /// A call keeps its place until its result is committed, so a kill repeats no more than one width of calls.
    pub(super) fn start_calls(&mut self) {
        while self.calls.len() + self.unsaved.calls + self.saving.calls < self.places()
            && !self.ready.is_empty()
            && self.attached_bytes < ATTACHED_BYTES
        {
            let count = self.rows_for_next_call();
            let stored: Vec<_> = self.ready.range(..count).map(|lease| &lease.line).collect();
            let stored_bytes = stored.iter().map(|line| line.body.len()).sum();
            let line = match self.task.request(&stored) {
                Ok(line) => line,
                Err(dead_letter) => {
                    let failed = self
                        .ready
                        .drain(..count)
                        .map(|row| (row.number, Disposition::Settled(*dead_letter.clone())));
                    self.ended.extend(failed);
                    continue;
                }
            };
            // The router refuses a row that has no route, and says why.
            let sources = Sources::of(&self.router, &line).unwrap_or_default();
            if self.ready.range(..count).any(|row| !row.is_started) && sources.has_side_effects() {
                // The rows come back to `ready` once the store knows, so that a kill cannot have them sent twice.
                self.ended
                    .extend(self.ready.drain(..count).map(|row| (row.number, Disposition::Starting(row))));
                self.unsaved.calls += 1;
                continue;
            }
            let rows: Vec<_> = self.ready.drain(..count).collect();
            let (delivery, task) = (self.redelivery.start(rows[0].number, rows[0].record), self.task.clone());
            let attached_bytes = line.body.len().saturating_sub(stored_bytes);
            self.attached_bytes += attached_bytes;
            let calling = call::call(
                self.router.clone(),
                line,
                sources,
                self.cost.limit.clone(),
                self.policy.longest_wait(),
                self.recall.subscribe(),
            );
            self.calls.spawn(async move {
                let call::Called { reply, spent } = calling.await;
                let reply = reply.read_with(|answer| task.read(&rows, answer, spent));
                EndedCall { attached_bytes, delivery, rows, reply, spent }
            });
        }
    }

    /// A trial pays for no more rows than it needs.
    fn places(&self) -> usize {
        let left =
            self.trial.as_ref().map_or(usize::MAX, |trial| TRIAL_ROWS.saturating_sub(trial.failed.len()));
        self.policy.width().min(left)
    }

    /// Rows share a call only if they have failed equally often, so that they can share its verdict.
    fn rows_for_next_call(&self) -> usize {
        let Some(first) = self.ready.front() else { return 0 };
        let mut bytes = 0;
        let fits = |lease: &&Lease| {
            bytes += lease.line.body.len();
            bytes <= BYTES_PER_CALL && (lease.record, lease.most_rows) == (first.record, first.most_rows)
        };
        self.ready.iter().take(self.task.rows_per_call().min(first.most_rows)).take_while(fits).count().max(1)
    }

    pub(super) fn called(&mut self, EndedCall { attached_bytes, delivery, rows, reply, spent }: EndedCall) {
        self.attached_bytes -= attached_bytes;
        // The dollars come from `self.cost`, which also knows of attempts that outlast their call.
        self.unsaved.spent.add(Spent { nanodollars: 0, ..spent });
        let has_acted = rows[0].is_started && matches!(reply, Reply::CutByLimit { .. });
        let reply = match self.cost.ending(&reply) {
            Some(ending) => {
                self.halt(ending);
                Reply::Recalled
            }
            None => reply,
        };
        let ended_before = self.ended.len();
        match reply {
            _ if has_acted => {
                let message = "a spend limit cut the answer short, and the call has side effects".into();
                let cut = Outcome { kind: "cut".into(), message, ..Outcome::default() };
                self.ended.extend(rows.iter().map(|row| (row.number, Disposition::Settled(cut.clone()))));
            }
            Reply::Recalled | Reply::CutByLimit { .. } => {
                self.ended.extend(rows.iter().map(|row| (row.number, release(row.record))))
            }
            Reply::Answer(readings) => {
                self.redelivery.answered(delivery);
                for (mut row, reading) in rows.into_iter().zip(readings) {
                    match reading {
                        Reading::Settled(outcome) => self.settle(&row, outcome),
                        Reading::Repair(body) => {
                            row.line.body = body;
                            row.repairs += 1;
                            self.ended.push((row.number, Disposition::Repaired(row)));
                        }
                    }
                }
            }
            Reply::Failure { error, dead_letter, may_repeat } => {
                self.failed(delivery, rows, &error, dead_letter, may_repeat)
            }
        }
        self.unsaved.calls += usize::from(self.ended.len() > ended_before);
    }

    fn failed(
        &mut self,
        delivery: Delivery,
        rows: Vec<Lease>,
        error: &Error,
        dead_letter: Outcome,
        may_repeat: bool,
    ) {
        match self.redelivery.failed(delivery, error, self.backlog, Instant::now()) {
            Verdict::Again { wait, record } if may_repeat => {
                self.ended
                    .extend(rows.iter().map(|row| (row.number, Disposition::Deferred { wait, record })));
            }
            // One bad row fails its whole call, so each half is tried by itself.
            _ if rows.len() > 1 && error.kind() != ErrorKind::ModelNotFound => {
                let most_rows = rows.len().div_ceil(2);
                rows.into_iter().rev().for_each(|row| self.ready.push_front(Lease { most_rows, ..row }));
            }
            _ => {
                // A row whose side effects may have happened must not go back to the queue.
                if !may_repeat && error.is_retryable() {
                    self.end_trial();
                }
                rows.iter().for_each(|row| self.settle(row, dead_letter.clone()));
            }
        }
    }

    fn settle(&mut self, row: &Lease, outcome: Outcome) {
        let Some(trial) = self.trial.as_mut().filter(|trial| trial.continues_with(&outcome)) else {
            self.end_trial();
            return self.ended.push((row.number, Disposition::Settled(outcome)));
        };
        trial.failed.push((row.number, row.record, outcome));
        if let Some(failure) = trial.common_failure().filter(|failure| failure.rows >= TRIAL_ROWS) {
            self.halt(Ending::Hopeless(failure));
        }
    }

    /// A few rows that fail alike may each be at fault, but no row is to blame for an unknown model.
    pub(super) fn end_short_trial(&mut self) {
        match self.trial.as_ref().and_then(Trial::common_failure) {
            Some(failure) if failure.kind == ErrorKind::ModelNotFound.as_str() => {
                self.halt(Ending::Hopeless(failure));
                self.wind_down();
            }
            _ => self.end_trial(),
        }
    }

    /// The job can work, so the rows that were held back have failed for faults of their own.
    pub(super) fn end_trial(&mut self) {
        let failed = self.trial.take().into_iter().flat_map(|trial| trial.failed);
        self.ended.extend(failed.map(|(line, _, outcome)| (line, Disposition::Settled(outcome))));
    }

    fn halt(&mut self, ending: Ending) {
        self.halted.get_or_insert(ending);
    }
}
