//! `batch ask` and `batch embed`: a table in, and the same table out with answers.
//!
//! The table is read three times, and never held: to check it (`survey`), to queue what has no answer yet (`source`),
//! and to write it out (`sink`).

mod embed;
mod fields;
mod query;
mod question;
mod schema_size;
mod sink;
mod source;
mod survey;

use std::collections::HashSet;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Result, ensure};
use evenkeel_queue::store::{Reuse, TABLE_DIGEST};
use evenkeel_queue::worker::Policy;
use evenkeel_tables::{Column, Format, Kind, Table, TableOptions, WholeFile, ensure_distinct};

use crate::forecast::Forecast;
use crate::pipeline::{self, JobName, Plan, Runner};
pub use embed::Embed;
pub use fields::{Field, Shape};
pub use query::Query;
use query::Stored;
pub use question::Question;
use sink::TableSink;
use source::TableSource;

/// The command is not repeated, because it holds the prompt.
const RESUME: &str = " the same command.";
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
    survey.layout.warnings.iter().for_each(|warning| runner.say(warning));

    let plan = Plan {
        name: job_name(runner, options, &*query)?,
        digest: format!("{TABLE_DIGEST}{:032x}:", u128::from_be_bytes(query.identity().bytes())),
        reuse: if options.job.is_none() { Reuse::AnyJobsAnswers } else { Reuse::OwnAnswers },
        may_change: true,
        only_writes: options.limit == Some(0),
        has_trial: !options.keep_going,
        writes_when_paused: true,
        limit_option: if options.sample.is_some() { "--sample" } else { "--limit" },
        resume: RESUME.into(),
        task: query.clone(),
        policy,
    };
    let sources = Arc::new(runner.sources(&survey.first)?);
    let source =
        TableSource { table: table.clone(), query: query.clone(), selection: survey.selection, sources };
    let sink = TableSink {
        path: output.clone(),
        table,
        layout: survey.layout,
        query,
        error_column: options.error_column.clone(),
    };
    pipeline::run(runner, plan, Arc::new(source), Box::new(sink)).await
}

/// Not the input's name, which may change.
fn job_name(runner: &Runner, options: &JobOptions, query: &dyn Query) -> Result<JobName> {
    let output = options.output.file_stem().unwrap_or_default().to_string_lossy();
    // `ask` and `embed` on one table often differ only in their outputs' endings.
    let output = if query.has_long_answers() { output + "/embeddings" } else { output };
    let path = (options.job.is_none() && !options.temporary_output).then_some(&*options.output);
    runner.job_name("table/", options.job.as_deref().unwrap_or(&output), path)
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
