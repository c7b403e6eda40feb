//! `batch ask` and `batch embed`: a table in, and the same table out with answers.
//!
//! The table is read three times, and never held: to check it (`survey`), to queue what has no answer yet (`load`),
//! and to write it out (`save`).

mod embed;
mod fields;
mod load;
mod query;
mod question;
mod save;
mod schema_size;
mod survey;

use std::collections::HashSet;
use std::fs::File;
use std::io::Write;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Result, ensure};
use evenkeel_display::{count, counted, harmless};
use evenkeel_queue::store::{Job, Location, Store, TABLE_DIGEST, Terms};
use evenkeel_queue::worker::{Ending, Policy, Trial, Worker};
use evenkeel_tables::{Column, Format, Kind, Table, TableOptions};
use evenkeel_tables::{WholeFile, ensure_distinct};

use crate::exit;
use crate::forecast::{Forecast, Lengths};
use crate::progress::say;
use crate::report::{Report, by_fallback};
use crate::runner::{JobName, Runner, paused, stopped};
pub use embed::Embed;
pub use fields::{Field, Shape};
use load::Counts;
pub use query::Query;
use query::Stored;
pub use question::Question;
use save::{Output, Saved};

/// The command is not repeated, because it holds the prompt.
const RESUME: &str = " the same command.";
/// How many of the latest answers a dry run measures.
const MEASURED_ANSWERS: i64 = 500;
/// About what a vector takes while its reply is read.
const LONG_ANSWER_BYTES: u64 = 128 << 10;
/// Room for hundreds of ordinary prompts, and for a dozen that fill a model's whole context.
const BYTES_IN_HAND: usize = 16 << 20;

pub struct JobOptions {
    pub table: TableOptions,
    pub output: PathBuf,
    pub error_column: String,
    /// Only the first rows are asked.
    pub limit: Option<i64>,
    /// Only this many rows are asked, picked by their hash.
    pub sample: Option<u32>,
    /// The job goes on even if its first rows all fail alike.
    pub keep_going: bool,
    pub job: Option<String>,
    /// The output's folder is no part of the job's name.
    pub temporary_output: bool,
}

/// A table that has been checked and queued.
struct Ready<'a> {
    runner: &'a Runner,
    options: &'a JobOptions,
    job: Job,
    policy: Policy,
    counts: Counts,
}

/// Gives the exit code. An error means that nothing was called.
pub async fn run(runner: &Runner, options: &JobOptions, query: impl Query) -> Result<u8> {
    let (query, output): (Arc<dyn Query>, _) = (Arc::new(query), &options.output);
    let format = Format::of(output)?;
    ensure!(
        format != Format::Xlsx || !query.has_long_answers(),
        "a vector does not fit in a worksheet's cell. End --output in .parquet or .jsonl"
    );
    ensure_distinct(&[
        ("the table", Some(&options.table.table)),
        ("the store", runner.store.file()),
        ("--output", Some(output)),
    ])?;
    let folder = WholeFile::create(output)?.folder().to_owned();
    let mut new = query.columns();
    new.push(Column::new(&options.error_column, Kind::Text));
    ensure_different(new.iter().map(|column| &*column.name))?;

    let table =
        Arc::new(Table::open(&options.table, Format::of(&options.table.table)?, &query.inputs(), &folder)?);
    let survey = survey::survey(&table, &*query, options, format, new)?;
    let mut route = Forecast::new(&runner.router, i64::MAX);
    route.add(&survey.first)?;
    runner.check_prices(&route)?;
    let row_bytes = survey.request_bytes + if query.has_long_answers() { LONG_ANSWER_BYTES } else { 0 };
    let mut policy =
        Policy::new(&runner.config, &route.deployments(), row_bytes * query.rows_per_call() as u64)?;
    policy.bytes_in_hand = BYTES_IN_HAND;
    survey.layout.warnings.iter().for_each(say);

    let (store, _scratch) = open_store(runner, options).await?;
    let (sources, blame) = (runner.sources(&survey.first)?, |error| store.blame(error));
    let JobName { full: name, short } = job_name(runner, options, &*query)?;
    store.claim(&name, &short).await.map_err(blame)?;
    let mut forecast = Forecast::new(&runner.router, i64::MAX).sharing_calls(query.rows_per_call());
    let identity = format!("{TABLE_DIGEST}{:032x}:", u128::from_be_bytes(query.identity().bytes()));
    if runner.dry_run {
        forecast.expect(lengths(&store, (&name, &identity), &*query).await.map_err(blame)?);
    } else {
        store.release_dead_workers().await.map_err(blame)?;
    }
    let terms = Terms {
        token_limit: query.token_limit(),
        sources: sources.clone(),
        borrows: options.job.is_none(),
        redrive: runner.redrive,
    };
    let mut revision = store.revise(&name, terms).await.map_err(blame)?;
    let loading = load::load(
        (&store, &mut revision),
        (&table, &query),
        survey.selection,
        &folder,
        runner.dry_run.then_some(&mut forecast),
    );
    let loaded = loading.await?;

    if !revision.job.digest.starts_with(&identity)
        && revision.job.totals.answered > 0
        && loaded.counts.to_ask > 0
    {
        let rows = counted(loaded.counts.to_ask, "row");
        say(format_args!(
            "The prompt, the model or a setting has changed, so {rows} will be asked again. The earlier answers stay in the store."
        ));
    }
    if runner.redrive && !runner.dry_run {
        say(format_args!("Queued {} again.", counted(revision.redriven, "failed row")));
    }
    if !loaded.other_sources.is_empty() {
        say(format_args!(
            "This job has answers from {}, and is now set to ask {}, so those rows will be asked again. The earlier \
             answers stay in the store.",
            harmless(&loaded.other_sources.join(" and ")),
            harmless(&sources.to_string())
        ));
    }
    if runner.dry_run {
        drop(revision);
        store.close().await;
        writeln!(
            std::io::stdout(),
            "{}{}",
            loaded.counts.skipped().map(|rows| format!("Not counted: {rows}.\n")).unwrap_or_default(),
            forecast.describe(&policy)
        )?;
        return Ok(0);
    }
    let job = match options.limit {
        Some(0) => revision.commit_borrowed().await,
        _ => revision.commit(&(identity + &loaded.digest)).await,
    };
    let ready = Ready { runner, options, job: job.map_err(blame)?, policy, counts: loaded.counts };
    let code = ready.work(&store, Output { table, layout: survey.layout, query }, loaded.row_map).await;
    store.close().await;
    Ok(code.unwrap_or_else(|error| paused(&error, RESUME)))
}

/// A dry run makes no store. Where there is none, it counts the different requests in a temporary one.
async fn open_store(
    runner: &Runner,
    options: &JobOptions,
) -> Result<(Arc<Store>, Option<tempfile::TempDir>)> {
    let found = Store::existing(&runner.store).await?;
    let replaceable = save::ensure_replaceable(&options.output, found.as_ref()).await;
    if let Some(store) = &found {
        store.close().await;
    }
    replaceable?;
    Ok(match found {
        None if runner.dry_run => {
            let scratch = tempfile::tempdir()?;
            (Arc::new(Store::create(&Location::File(scratch.path().join("queue.db"))).await?), Some(scratch))
        }
        _ => (Arc::new(Store::create(&runner.store).await?), None),
    })
}

/// Not the input's name, which may change.
fn job_name(runner: &Runner, options: &JobOptions, query: &dyn Query) -> Result<JobName> {
    let output = options.output.file_stem().unwrap_or_default().to_string_lossy();
    // `ask` and `embed` on one table often differ only in their outputs' endings.
    let output = if query.has_long_answers() { output + "/embeddings" } else { output };
    let path = (options.job.is_none() && !options.temporary_output).then_some(&*options.output);
    runner.job_name("table/", options.job.as_deref().unwrap_or(&output), path)
}

/// Answers to an earlier prompt tell nothing of this one's.
async fn lengths(store: &Store, (name, identity): (&str, &str), query: &dyn Query) -> Result<Lengths> {
    let bodies = match store.job(name).await?.filter(|job| job.digest.starts_with(identity)) {
        Some(job) => store.latest_answers(job.id, MEASURED_ANSWERS).await?,
        None => Vec::new(),
    };
    let answers = bodies.iter().map(|body| Stored::read(body)).collect::<Result<Vec<_>>>()?;
    // A provider that reports no usage tells nothing.
    let answers: Vec<_> =
        answers.into_iter().filter(|answer| answer.input_tokens + answer.output_tokens > 0).collect();
    let sum = |part: fn(&Stored<'_>) -> u64| answers.iter().map(part).sum::<u64>() as f64;
    Ok(match answers.len() {
        0 => {
            Lengths { answer: query.likely_answer_tokens(), tokens_per_byte: Some(0.25), is_measured: false }
        }
        count => Lengths {
            answer: sum(|answer| answer.output_tokens) / count as f64,
            tokens_per_byte: Some(
                sum(|answer| answer.input_tokens) / sum(|answer| answer.request_bytes).max(1.0),
            ),
            is_measured: true,
        },
    })
}

fn ensure_different<'a>(names: impl Iterator<Item = &'a str>) -> Result<()> {
    let mut seen = HashSet::new();
    for name in names {
        ensure!(
            seen.insert(name.trim().to_lowercase()),
            "two new columns would be named {name:?}. Rename one of them (--error-column renames `error`)"
        );
    }
    Ok(())
}

impl Counts {
    /// The rows that need no call, in words.
    fn skipped(&self) -> Option<String> {
        let parts = [
            (self.answered, "answered before"),
            (self.dead, "failed before"),
            (self.repeats, "the same as another"),
        ];
        let parts: Vec<_> = parts
            .iter()
            .filter(|(rows, _)| *rows > 0)
            .map(|(rows, what)| format!("{} {what}", count(*rows)))
            .collect();
        (!parts.is_empty()).then(|| parts.join(", "))
    }
}

impl Ready<'_> {
    async fn work(&self, store: &Arc<Store>, output: Output, row_map: File) -> Result<u8> {
        let (runner, job) = (self.runner, &self.job);
        let skipped = self.counts.skipped().map(|rows| format!(" ({rows})")).unwrap_or_default();
        say(format_args!(
            "{} to ask{skipped}. Progress is saved in {}",
            counted(self.counts.to_ask, "row"),
            runner.store
        ));
        if self.counts.to_ask == 0 {
            return self.conclude(store, Ending::Drained, output, row_map).await;
        }
        let mut worker =
            Worker::new(store.clone(), runner.router.clone(), self.policy, job.clone(), i64::MAX)
                .with_task(output.query.clone());
        // Rows that are sent again beside others that were answered are expected to fail alike.
        let has_worked = self.counts.answered > 0;
        if !(self.options.keep_going || (has_worked && runner.redrive)) {
            worker = worker.with_trial(Trial::new(has_worked));
        }
        let (ending, mut stop) =
            runner.drain(store, &Report::read(store, job, i64::MAX).await?, worker).await?;
        tokio::select! {
            code = self.conclude(store, ending, output, row_map) => code,
            Ok(()) = stop.changed() => Ok(stopped(RESUME)),
        }
    }

    async fn conclude(&self, store: &Store, ending: Ending, output: Output, row_map: File) -> Result<u8> {
        let (report, rows) = (Report::read(store, &self.job, i64::MAX).await?, output.layout.rows);
        // What has been paid for is written even if the job has paused.
        let is_written = match ending {
            Ending::Drained => true,
            Ending::Stopped | Ending::Hopeless(_) => false,
            Ending::Paused(_) | Ending::Capped { .. } => report.job.totals.answered > 0,
        };
        if !is_written {
            say(&report);
            return Ok(self.runner.explain(&ending, &report, RESUME).unwrap_or(exit::PAUSED));
        }
        let (path, is_demo) = (&self.options.output, self.runner.config.is_demo);
        let saved = save::save(store, self.job.id, output, row_map, (path, is_demo)).await?;
        self.describe(&saved, rows, &report);
        if let Some(code) = self.runner.explain(&ending, &report, RESUME) {
            return Ok(code);
        }
        ensure!(
            saved.waiting == 0,
            "another run has given this job a different table. Let that end, or give --job another name"
        );
        if saved.left_out > 0 {
            let option = if self.options.sample.is_some() { "--sample" } else { "--limit" };
            say(format_args!(
                "{option} left out {}. To do the rest, run the command again without it.",
                counted(saved.left_out, "row")
            ));
        }
        if saved.failed.is_empty() {
            return Ok(0);
        }
        say(format_args!(
            "The `{}` column says why each row failed. To ask those rows again, add --redrive.",
            self.options.error_column
        ));
        Ok(exit::DEAD_LETTERS)
    }

    fn describe(&self, saved: &Saved, rows: i64, report: &Report) {
        saved.warnings.iter().for_each(say);
        let failed: i64 = saved.failed.values().map(|(rows, _)| rows).sum();
        let unasked = rows - saved.answered - failed;
        let unasked = if unasked > 0 { format!(", {} not asked", count(unasked)) } else { String::new() };
        let (output, answered) = (self.options.output.display(), count(saved.answered));
        say(format_args!(
            "Wrote {} to {output}: {answered} answered, {} failed{unasked}",
            counted(rows, "row"),
            count(failed)
        ));
        for (kind, (rows, message)) in &saved.failed {
            // Other messages are the provider's, and can quote a prompt.
            let cause = if kind == "cut" || kind == save::TOO_LONG {
                format!(": {}", harmless(message))
            } else {
                String::new()
            };
            say(format_args!("  {} failed with {kind}{cause}", count(*rows)));
        }
        saved.fallbacks.iter().for_each(|(name, rows)| say(format_args!("  {}", by_fallback(name, *rows))));
        say(format_args!("  {} over all runs", report.spent()));
    }
}
