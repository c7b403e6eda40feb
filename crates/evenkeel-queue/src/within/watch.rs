//! Takes each submission one stage further: finds its batch, polls it, cancels it, and clears up after it.

use std::collections::BTreeSet;

use anyhow::Result;
use evenkeel::{Error, ErrorKind, Usage};
use evenkeel_display::harmless;
use evenkeel_providers::batches::{Batch, LONGEST_RESULT, Refusal, ResultsReader, RowResult};
use tokio::time::Instant;

use super::Batcher;
use super::remote::{Remote, is_lasting};
use crate::store::{Stage, Submission};
use crate::worker::Ending;

/// How often results that are incomplete are read, a batch that has gone is polled, and a deletion is tried.
const MOST_TRIES: u32 = 5;

/// What this run has seen of a submission.
#[derive(Default)]
pub(super) struct Watched {
    pub succeeded: u64,
    /// Why it cannot be finished without a person.
    pub stuck: Option<String>,
    failures: u32,
    /// When this run began to look for its batch.
    sought_since: Option<Instant>,
    /// Batches that have proved not to be it.
    strangers: BTreeSet<String>,
}

enum Search {
    Found(String),
    /// A batch that may be ours has not ended, or ours may not be listed yet.
    Undecided,
    NeverMade,
}

impl Batcher<'_> {
    pub(super) async fn watch_all(&mut self, open: Vec<Submission>) -> Result<()> {
        let wanted = if open.is_empty() { Vec::new() } else { self.submissions.wanted().await? };
        let running = |submission: &Submission| match &submission.stage {
            Stage::Running { batch } => Some(batch.clone()),
            _ => None,
        };
        let known: BTreeSet<_> = open.iter().filter_map(running).collect();
        for mut submission in open {
            if self.pause.is_some() || self.is_stopping() || self.seen(&submission).stuck.is_some() {
                continue;
            }
            let Some(remote) = self.remote(&submission.target) else {
                let address = harmless(&submission.target.base_url);
                self.seen(&submission).stuck = Some(format!(
                    "this job has a batch at {address}, which is no longer one of its deployments. Put that back to collect the batch"
                ));
                continue;
            };
            match &submission.stage {
                Stage::Uploading => self.close(&remote, &mut submission, Vec::new(), 0).await?,
                Stage::Creating { .. } => self.find(&remote, &mut submission, &known).await?,
                Stage::Running { batch } => match remote.poll(batch).await {
                    Ok(batch) if batch.has_ended => self.conclude(&remote, &mut submission, batch).await?,
                    Ok(batch) => {
                        self.follow(&remote, &submission, batch, wanted.contains(&submission.id)).await
                    }
                    Err(error) => self.cannot_read(&remote, &mut submission, error, Vec::new()).await?,
                },
                Stage::Closing { .. } => self.clear_up(&remote, &submission).await?,
            }
        }
        Ok(())
    }

    fn seen(&mut self, submission: &Submission) -> &mut Watched {
        self.watched.entry(submission.id).or_default()
    }

    async fn follow(&mut self, remote: &Remote, submission: &Submission, batch: Batch, is_wanted: bool) {
        self.seen(submission).succeeded = batch.succeeded;
        self.set_status(&batch.status);
        if (self.has_given_up || !is_wanted) && !batch.is_cancelling {
            match remote.cancel(&batch.id).await {
                Ok(()) => {}
                // A batch that is just ending cannot be cancelled.
                Err(error) if matches!(error.status(), Some(400 | 409)) => {}
                Err(error) => self.note_trouble(&error),
            }
        }
    }

    async fn find(
        &mut self,
        remote: &Remote,
        submission: &mut Submission,
        known: &BTreeSet<String>,
    ) -> Result<()> {
        self.set_status("being looked for");
        match self.search(remote, submission, known).await {
            Ok(Search::Found(batch)) => {
                submission.stage = Stage::Running { batch };
                self.submissions.save(submission).await?;
            }
            Ok(Search::NeverMade) => self.close(remote, submission, Vec::new(), 0).await?,
            Ok(Search::Undecided) => {}
            Err(error) => self.cannot_read(remote, submission, error, Vec::new()).await?,
        }
        Ok(())
    }

    async fn search(
        &mut self,
        remote: &Remote,
        submission: &Submission,
        known: &BTreeSet<String>,
    ) -> Result<Search, Error> {
        let Stage::Creating { newest_before } = &submission.stage else { return Ok(Search::Undecided) };
        let (label, listing_delay) = (submission.label(), self.schedule.listing_delay());
        let watched = self.seen(submission);
        let mut is_decided = watched.sought_since.get_or_insert_with(Instant::now).elapsed() >= listing_delay;
        for batch in remote.made_after(newest_before.as_ref()).await? {
            let may_be_ours = match &batch.label {
                Some(its) if *its == label => return Ok(Search::Found(batch.id)),
                Some(_) => false,
                None => {
                    batch.rows == submission.rows
                        && !known.contains(&batch.id)
                        && !watched.strangers.contains(&batch.id)
                }
            };
            if may_be_ours && !batch.has_ended {
                is_decided = false;
            } else if may_be_ours && has_rows_labelled(remote, &batch, &label).await? {
                return Ok(Search::Found(batch.id));
            } else if may_be_ours {
                watched.strangers.insert(batch.id);
            }
        }
        Ok(if is_decided { Search::NeverMade } else { Search::Undecided })
    }

    async fn conclude(&mut self, remote: &Remote, submission: &mut Submission, batch: Batch) -> Result<()> {
        self.set_status("being collected");
        if let Err(error) = self.collect(remote, submission, &batch).await? {
            return self.cannot_read(remote, submission, error, batch.leftovers).await;
        }
        let mut batches_used = 0;
        match batch.refusal {
            Some(Refusal::QueueFull { tokens }) => {
                self.shrink_room(submission, tokens).await?;
                self.hold_back(None);
            }
            Some(Refusal::Lasting(cause)) => {
                self.refused(&submission.target, Error::new(ErrorKind::InvalidRequest, cause))
            }
            Some(Refusal::Passing) | None => {
                batches_used = self.pause.is_none().into();
                self.failed_submits = 0;
                if let Some(room) = self.rooms.get_mut(&submission.target) {
                    room.grow();
                }
            }
        }
        self.polls = 0;
        self.close(remote, submission, batch.leftovers, batches_used).await
    }

    /// A batch whose results cannot be had may have been paid for, so only the user can have its rows asked again.
    async fn cannot_read(
        &mut self,
        remote: &Remote,
        submission: &mut Submission,
        error: Error,
        leftovers: Vec<String>,
    ) -> Result<()> {
        self.note_trouble(&error);
        if error.kind() == ErrorKind::Auth {
            self.pause = Some(Ending::Paused(error));
            return Ok(());
        }
        let watched = self.seen(submission);
        watched.failures += u32::from(is_lasting(&error) || error.kind() == ErrorKind::InvalidResponse);
        if watched.failures < MOST_TRIES {
            return Ok(());
        }
        if self.run.asks_lost_rows {
            let succeeded = self.seen(submission).succeeded;
            self.charge_for_lost_rows(submission, succeeded).await?;
            self.close(remote, submission, leftovers, 0).await?;
        } else {
            let batch = if let Stage::Running { batch } = &submission.stage {
                batch.clone()
            } else {
                submission.label()
            };
            self.seen(submission).stuck = Some(format!(
                "some results of the provider's batch {batch} cannot be read ({}), and may have been paid for. To ask those \
                 rows again, add --redrive",
                harmless(&error.summary())
            ));
        }
        Ok(())
    }

    /// Gives back the rows that it still has, each with `batches_used` more of its batches used up.
    pub(super) async fn close(
        &mut self,
        remote: &Remote,
        submission: &mut Submission,
        leftovers: Vec<String>,
        batches_used: i64,
    ) -> Result<()> {
        submission.stage = Stage::Closing { leftovers };
        self.submissions.release(submission, batches_used).await?;
        *self.seen(submission) = Watched::default();
        self.clear_up(remote, submission).await
    }

    async fn clear_up(&mut self, remote: &Remote, submission: &Submission) -> Result<()> {
        let collected = submission.collected;
        let usage = Usage::new(collected.input_tokens, collected.output_tokens)
            .with_cache_read(collected.cached_tokens);
        let settled = remote
            .account
            .settle(submission.ledger_key(), collected.answers, usage, collected.nanodollars)
            .await;
        if let Err(cause) = settled {
            self.pause = Some(Ending::Unfinished(format!("the cost of a batch cannot be recorded: {cause}")));
            return Ok(());
        }
        if let Err(error) = delete_leftovers(remote, submission).await {
            let watched = self.seen(submission);
            watched.failures += 1;
            if watched.failures < MOST_TRIES && !is_lasting(&error) && !self.schedule.pauses_in().is_zero() {
                return Ok(());
            }
            (self.say)(&format!(
                "warning: the provider still has the rows or results of {}, which could not be deleted ({}).",
                submission.label(),
                harmless(&error.summary())
            ));
        }
        self.submissions.forget(submission).await
    }
}

async fn delete_leftovers(remote: &Remote, submission: &Submission) -> Result<(), Error> {
    let Stage::Closing { leftovers } = &submission.stage else { return Ok(()) };
    let uploads = match (remote.api.files(), &submission.file) {
        (Some(files), Some(file)) => vec![format!("{}/{file}", files.path())],
        _ => remote.files_labelled(&submission.label()).await?,
    };
    for path in uploads.iter().chain(leftovers) {
        remote.delete(path).await?;
    }
    Ok(())
}

/// Whether a batch that has ended is the one with this label. Of another's results, only the ids are looked at.
async fn has_rows_labelled(remote: &Remote, batch: &Batch, label: &str) -> Result<bool, Error> {
    let (mut ours, mut others) = (0, 0);
    for path in &batch.results {
        let mut download = remote.download(path).await?;
        let mut reader = ResultsReader::new(remote.api, LONGEST_RESULT);
        loop {
            let piece = remote.next_piece(&mut download).await?;
            let mut count =
                |result: RowResult<'_>| if result.id.starts_with(label) { ours += 1 } else { others += 1 };
            reader.push(piece.as_deref().unwrap_or(b"\n"), &mut count);
            if ours > 0 {
                return Ok(true);
            }
            if piece.is_none() {
                break;
            }
        }
    }
    if others < batch.rows.div_ceil(2) {
        Err(Error::new(ErrorKind::InvalidResponse, "most of a batch's results are missing"))
    } else {
        Ok(false)
    }
}
