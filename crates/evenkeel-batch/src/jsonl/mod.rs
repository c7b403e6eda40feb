//! `batch run` and `batch export`: OpenAI's Batch JSONL as a source, and as a sink.

mod format;
mod identity;
pub mod input;
mod result_line;
mod sink;

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Result, ensure};
use evenkeel::router::Router;
use evenkeel_display::counted;
use evenkeel_queue::sources::Sources;
use evenkeel_queue::store::{Identity, Job, Line, Reuse, Store, Totals, Wanted};
use evenkeel_queue::worker::{Policy, Verbatim};

use crate::forecast::{Forecast, Lengths};
use crate::pipeline::{self, Plan, RowMap, Runner, Slot, Source, overwrite};
use crate::report::Report;
pub(crate) use format::Format;
use input::Input;
pub use sink::Output;
use sink::ResultFiles;

const PLACES_AT_ONCE: i64 = 10_000;

pub struct RunOptions {
    pub input: PathBuf,
    pub output: Output,
    pub name: String,
    /// Whether the user chose that name.
    pub is_named: bool,
    /// Only this many rows are asked.
    pub limit: i64,
    /// Whether to go on with a job whose input or model has changed.
    pub update: bool,
    /// The command that resumes the job.
    pub command: String,
}

struct Requests {
    input: Input,
    limit: i64,
    /// The job's name without its folder, which is a part of each key.
    name: String,
    router: Router,
    unrenamed: Vec<String>,
}

/// Gives the exit code. An error means that nothing was called.
pub async fn run(runner: &Runner, options: RunOptions) -> Result<u8> {
    let name = runner.job_name("", &options.name, (!options.is_named).then_some(&options.output.answers))?;
    let mut routes = Forecast::new(&runner.router, options.limit);
    let input = Input::check(&options.input, |line| routes.add(line))?;
    runner.check_prices(&routes)?;
    let policy =
        Policy::new(&runner.config, &routes.deployments(), input.body_bytes / input.lines.unsigned_abs())?;
    let digest = input.digest.clone();
    let source = Requests {
        input,
        limit: options.limit,
        name: name.short.clone(),
        router: runner.router.clone(),
        unrenamed: Sources::unrenamed(&runner.config),
    };
    let plan = Plan {
        name,
        is_anonymous: false,
        digest: digest.clone(),
        reuse: Reuse::EarlierVersions,
        stores_vectors: false,
        may_change: options.update,
        only_writes: false,
        has_trial: false,
        writes_when_paused: false,
        limit_option: "--limit",
        resume: format!(":\n  {}", options.command),
        task: Arc::new(Verbatim),
        policy,
    };
    let sink = ResultFiles { output: options.output, digest, command: Some(options.command) };
    pipeline::run(runner, plan, Arc::new(source), Box::new(sink)).await
}

/// Writes the results that a job has so far, and gives lines for people about that.
pub async fn export(store: &Store, job: &Job, output: Output) -> Result<Vec<String>> {
    ensure!(
        !job.is_of_table(),
        "the job {:?} is a table's. To write its answers so far, run its `batch ask` or `batch embed` command with --limit 0",
        job.name
    );
    let mut row_map = RowMap::beside(&output.answers)?;
    let sink = ResultFiles { output, digest: job.digest.clone(), command: None };
    overwrite::ensure_replaceable(&sink, Some(store)).await?;
    for first in (0..job.totals.lines).step_by(PLACES_AT_ONCE as usize) {
        let places = first..job.totals.lines.min(first + PLACES_AT_ONCE);
        for number in store.lines_at(job.id, places).await.map_err(|error| store.blame(error))? {
            row_map.push(Slot::Line { number, is_selected: true })?;
        }
    }
    let report = Report::read(store, job).await?;
    let (tally, mut lines) = pipeline::save(store, &report, row_map, Box::new(sink), false).await?;
    if tally.waiting > 0 {
        lines.push(format!("The job is not finished: {} to go.", counted(tally.waiting, "row")));
    }
    Ok(lines)
}

impl Source for Requests {
    fn for_each(&self, each: &mut dyn FnMut(Option<Wanted>) -> Result<()>) -> Result<()> {
        for (place, line) in (0..).zip(self.input.read()?) {
            let line = line?;
            each(Some(Wanted {
                identity: identity::of(&self.name, &line),
                sources: Arc::new(Sources::of(&self.router, &line)?.with_old_names(&self.unrenamed)),
                line: Some(line),
                is_selected: place < self.limit,
            }))?;
        }
        Ok(())
    }

    fn lengths(&self, totals: Totals, _: &[Vec<u8>]) -> Result<Option<Lengths>> {
        let answer = totals.spent.output_tokens as f64 / totals.answered as f64;
        Ok(answer.is_normal().then_some(Lengths { answer, tokens_per_byte: None, is_measured: true }))
    }

    fn identify(&self, line: &Line) -> Option<Identity> {
        Some(identity::of(&self.name, line))
    }
}
