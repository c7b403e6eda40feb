//! The one way in which a job is run: source, keyed requests, queue, sink.
//!
//! A [`Source`] gives a request for each row. `load` finds those that have a result already and queues the others, a
//! worker drains the queue, and `save` hands each row's result to a [`Sink`]. No stage holds all the rows.

mod drain;
mod load;
pub(crate) mod overwrite;
mod row_map;
mod runner;
mod save;
mod unchanged;

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use evenkeel_display::{counted, harmless};
use evenkeel_queue::store::{
    Identity, Job, JobId, Line, Location, Reuse, Revision, Store, Terms, Totals, Wanted,
};
use evenkeel_queue::worker::{Ending, Policy, Task};
use evenkeel_tables::WholeFile;

use crate::exit;
use crate::forecast::{Forecast, Lengths};
use crate::report::Report;
use load::Loaded;
pub(crate) use row_map::{RowMap, Slot};
pub(crate) use runner::JobName;
pub use runner::{Console, Runner};
pub(crate) use save::{Results, Tally, save};

/// How many of the latest answers a dry run measures.
const MEASURED_ANSWERS: i64 = 500;

/// An input that has been checked.
pub(crate) trait Source: Send + Sync {
    /// Hands over the request of each row of the output, or `None` for a row that has nothing to ask.
    fn for_each(&self, each: &mut dyn FnMut(Option<Wanted>) -> Result<()>) -> Result<()>;

    /// What a dry run should expect. The totals and the latest answers are the job's, unless its digest has changed.
    fn lengths(&self, totals: Totals, answers: &[Vec<u8>]) -> Result<Option<Lengths>>;

    /// For a job whose lines were stored without their keys.
    fn identify(&self, _: &Line) -> Option<Identity> {
        None
    }
}

pub(crate) trait Sink: Send {
    /// The files that it may write, the main one first.
    fn paths(&self) -> Vec<&Path>;

    /// Whether a file that opens with these bytes is of the kind that it writes.
    fn recognises(&self, _opening: &[u8]) -> bool {
        false
    }

    /// Of all that its one file depends on but the results, if it is not to write the same file again.
    fn digest(&self) -> Result<Option<blake3::Hasher>> {
        Ok(None)
    }

    /// Takes every row. The files are put in their places afterwards.
    fn write(&mut self, results: &mut Results) -> Result<Drafts>;

    /// What was written, in lines for people.
    fn describe(&self, tally: &Tally, report: &Report) -> Vec<String>;
}

pub(crate) struct Drafts {
    pub files: Vec<WholeFile>,
    pub warnings: Vec<String>,
}

/// How a job is run.
pub(crate) struct Plan {
    pub name: JobName,
    /// The name is made from the input, so an earlier version of that had another.
    pub is_anonymous: bool,
    /// Stands for a file of requests, or for what is asked of a table.
    pub digest: String,
    pub reuse: Reuse,
    pub stores_vectors: bool,
    /// Whether the job may go on if its digest or its model has changed.
    pub may_change: bool,
    /// No row is selected, and the queue is left as it is.
    pub only_writes: bool,
    /// The job pauses if its first rows all fail alike.
    pub has_trial: bool,
    /// What has been paid for is written even if the job pauses.
    pub writes_when_paused: bool,
    /// The option that leaves rows out.
    pub limit_option: &'static str,
    /// Follows the words "resume with".
    pub resume: String,
    pub task: Arc<dyn Task>,
    pub policy: Policy,
}

struct Pipeline<'a> {
    runner: &'a Runner,
    plan: Plan,
    store: Arc<Store>,
}

/// Gives the exit code. An error means that nothing was called.
pub(crate) async fn run(
    runner: &Runner,
    plan: Plan,
    source: Arc<dyn Source>,
    sink: Box<dyn Sink>,
) -> Result<u8> {
    let (store, _scratch) = open_store(runner, &plan, &*sink).await?;
    let pipeline = Pipeline { runner, plan, store: Arc::new(store) };
    let code = pipeline.run(source, sink).await;
    pipeline.store.close().await;
    code
}

/// A dry run makes no store. Where there is none, it counts the different requests in a temporary one.
async fn open_store(
    runner: &Runner,
    plan: &Plan,
    sink: &dyn Sink,
) -> Result<(Store, Option<tempfile::TempDir>)> {
    let found = Store::existing(&runner.store).await?;
    let replaceable = overwrite::ensure_replaceable(sink, found.as_ref()).await;
    if let Some(store) = &found {
        store.close().await;
    }
    replaceable?;
    if found.is_none() && !runner.dry_run && plan.stores_vectors {
        return Ok((Store::create_for_vectors(&runner.store).await?, None));
    }
    if found.is_some() || !runner.dry_run {
        return Ok((Store::create(&runner.store).await?, None));
    }
    let scratch = tempfile::tempdir()?;
    let store = Store::create(&Location::File(scratch.path().join("queue.db"))).await?;
    Ok((store, Some(scratch)))
}

impl Pipeline<'_> {
    async fn run(&self, source: Arc<dyn Source>, sink: Box<dyn Sink>) -> Result<u8> {
        let Self { runner, plan, store } = self;
        let blame = |error| store.blame(error);
        let (forecast, revision, loaded) = loop {
            let mut forecast = self.forecast(&*source).await.map_err(blame)?;
            let mut revision = self.revise(&*source).await.map_err(blame)?;
            let row_map = RowMap::beside(sink.paths()[0])?;
            let loaded = self.load(&mut revision, source.clone(), row_map, forecast.as_mut()).await?;
            match loaded.submitted_by.filter(|_| !runner.dry_run) {
                // A job with batches of its own goes on, or two jobs could each wait for the other.
                Some(other) if !revision.has_submitted().await.map_err(blame)? => {
                    drop(revision);
                    self.take_over(other).await?;
                }
                _ => break (forecast, revision, loaded),
            }
        };
        self.tell_changes(&revision, &loaded)?;
        if let Some(forecast) = forecast.as_ref().filter(|_| runner.dry_run) {
            if let Some(deployment) = &loaded.lacks_batch_api {
                runner.say(format!(
                    "warning: `{deployment}` has no Batch API for these rows, so --within would stop the job."
                ));
            }
            let skipped =
                loaded.counts.skipped().map(|rows| format!("\nNot counted: {rows}.")).unwrap_or_default();
            runner.console.print(&(forecast.describe(&plan.policy, runner.within) + &skipped))?;
            return Ok(0);
        }
        let job = if plan.only_writes { revision.commit_borrowed().await } else { revision.commit().await };
        let job = job.map_err(blame)?;
        let time_per_row = forecast.map(|forecast| forecast.time_per_row(&plan.policy)).unwrap_or_default();
        Ok(self
            .work(&job, loaded, time_per_row, sink)
            .await
            .unwrap_or_else(|error| runner.paused(&error, &plan.resume)))
    }

    /// Goes on as the job that has some of this one's rows in a provider's batch, or refuses to pay for those again.
    async fn take_over(&self, other: JobId) -> Result<()> {
        let Self { plan, store, .. } = self;
        let jobs = store.jobs().await.map_err(|error| store.blame(error))?;
        let other = jobs.iter().find(|job| job.id == other).context("a job was deleted from the store")?;
        let is_taken = plan.is_anonymous
            && store.take_over(other, &plan.name.full).await.map_err(|error| store.blame(error))?;
        ensure!(
            is_taken,
            "the job {:?} has some of these rows in a provider's batch. Finish that job first, and its answers will be \
             used here. To pay for the rows again, give --job a new name",
            other.name
        );
        Ok(())
    }

    /// An empty forecast, for a dry run or a job with a deadline.
    async fn forecast(&self, source: &dyn Source) -> Result<Option<Forecast<'_>>> {
        let Self { runner, plan, store } = self;
        store.claim(&plan.name.full, &plan.name.short).await?;
        if !runner.dry_run && runner.within.is_none() {
            return Ok(None);
        }
        // Answers to an earlier prompt tell nothing of this one's.
        let job = store.job(&plan.name.full).await?.filter(|job| job.digest.starts_with(&plan.digest));
        let answers = match &job {
            Some(job) => store.latest_answers(job.id, MEASURED_ANSWERS).await?,
            None => Vec::new(),
        };
        let mut forecast = Forecast::new(&runner.router, i64::MAX).sharing_calls(plan.task.rows_per_call());
        forecast.expect(source.lengths(job.map(|job| job.totals).unwrap_or_default(), &answers)?);
        Ok(Some(forecast))
    }

    async fn revise(&self, source: &dyn Source) -> Result<Revision<'_>> {
        let Self { runner, plan, store } = self;
        store.add_missing_keys(&plan.name.full, |line| source.identify(line)).await?;
        if !runner.dry_run {
            store.release_dead_workers().await?;
        }
        store
            .revise(
                &plan.name.full,
                Terms { digest: plan.digest.clone(), reuse: plan.reuse, redrive: runner.redrive },
            )
            .await
    }

    /// Says why rows are asked again, or refuses to ask them.
    fn tell_changes(&self, revision: &Revision<'_>, loaded: &Loaded) -> Result<()> {
        let Self { runner, plan, .. } = self;
        let (job, counts) = (&revision.job, &loaded.counts);
        let is_refused = !plan.may_change && !runner.dry_run;
        if !job.digest.starts_with(&plan.digest) {
            ensure!(
                !is_refused,
                "the store {} has a job named {:?} with different requests in it. To keep its answers and send only \
                 what is new, add --update. To start a new job, give it another name with --job",
                runner.store,
                job.name
            );
            if job.totals.answered > 0 && counts.to_ask > 0 {
                let what = if job.is_of_table() { "The prompt, the model or a setting" } else { "The input" };
                let rows = counted(counts.to_ask, "row");
                runner.say(format!("{what} has changed, so {rows} will be asked again. The earlier answers stay in the store."));
            }
        }
        if let Some((earlier, now)) = &loaded.other_source {
            let (earlier, now) = (harmless(earlier), harmless(now));
            if is_refused {
                bail!(
                    "the job {:?} has answers from {earlier}, and is now set to ask another model or address. To ask those \
                     rows again, add --update. The earlier answers stay in the store",
                    job.name
                );
            }
            runner.say(format!(
                "This job has answers from {earlier}, and is now set to ask {now}, so those rows will be asked again. The \
                 earlier answers stay in the store."
            ));
        }
        if runner.redrive && !runner.dry_run {
            runner.say(format!("Queued {} again.", counted(revision.redriven, "failed row")));
        }
        Ok(())
    }

    async fn work(
        &self,
        job: &Job,
        loaded: Loaded,
        time_per_row: Duration,
        sink: Box<dyn Sink>,
    ) -> Result<u8> {
        let Self { runner, plan, .. } = self;
        let counts = &loaded.counts;
        let skipped = counts.skipped().map(|rows| format!(" ({rows})")).unwrap_or_default();
        runner.say(format!(
            "{} to ask{skipped}. Progress is saved in {}",
            counted(counts.to_ask, "row"),
            runner.store
        ));
        if plan.only_writes {
            return self.conclude(job, Ending::Drained, loaded.row_map, sink).await;
        }
        let folder = WholeFile::create(sink.paths()[0])?.folder().to_owned();
        let mut stop = runner.console.stop_requests()?;
        let ending = self.drain(job, &loaded, time_per_row, &folder, stop.clone()).await?;
        stop.mark_unchanged();
        tokio::select! {
            code = self.conclude(job, ending, loaded.row_map, sink) => code,
            Ok(()) = stop.changed() => Ok(runner.stopped(&plan.resume)),
        }
    }

    async fn conclude(&self, job: &Job, ending: Ending, row_map: RowMap, sink: Box<dyn Sink>) -> Result<u8> {
        let Self { runner, plan, store } = self;
        let report = Report::read(store, job).await?;
        let is_written = match ending {
            Ending::Drained => true,
            Ending::Stopped | Ending::Hopeless(_) => false,
            _ => plan.writes_when_paused && report.job.totals.answered > 0,
        };
        if !is_written {
            runner.say(&report);
            return Ok(runner.explain(&ending, &report, &plan.resume).unwrap_or(exit::PAUSED));
        }
        let (tally, lines) = save(store, &report, row_map, sink, runner.config.is_demo).await?;
        lines.iter().for_each(|line| runner.say(line));
        if let Some(code) = runner.explain(&ending, &report, &plan.resume) {
            return Ok(code);
        }
        ensure!(
            tally.waiting == 0,
            "another run has given this job a different input. Let that end, or give --job another name"
        );
        if tally.left_out > 0 {
            let rows = counted(tally.left_out, "row");
            runner.say(format!(
                "{} left out {rows}. To do the rest, run the command again without it.",
                plan.limit_option
            ));
        }
        Ok(if tally.failed.is_empty() && tally.cut == 0 { 0 } else { exit::DEAD_LETTERS })
    }
}
