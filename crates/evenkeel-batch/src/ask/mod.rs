//! `batch ask` and `batch embed`: a table in, and the same table out with answers.
//!
//! The table is read three times, and never held: to check it (`survey`), to queue what has no answer yet (`source`),
//! and to write it out (`sink`).

mod asking;
mod attachment;
mod columns;
mod draft;
mod embed;
mod extras;
mod fields;
mod files;
mod query;
mod question;
mod schema_size;
mod sink;
mod source;
mod stored;
mod survey;

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Result, ensure};
use evenkeel_queue::store::{Reuse, TABLE_DIGEST};
use evenkeel_queue::worker::Policy;
use evenkeel_tables::{
    Additions, Format, Table, TableOptions, WholeFile, ensure_distinct, ensure_known_format,
};

use crate::forecast::Forecast;
use crate::pipeline::{self, JobName, Plan, Runner};
use columns::{NewColumns, ensure_different};
pub use embed::Embed;
pub use fields::{Field, Shape};
pub use query::Query;
pub use question::{Question, QuestionOptions};
use sink::TableSink;
use source::TableSource;
use stored::Stored;

/// The command is not repeated, because it holds the prompt.
const RESUME: &str = " the same command.";
/// About what a vector takes while its reply is read.
const LONG_ANSWER_BYTES: u64 = 128 << 10;
/// Room for hundreds of ordinary prompts, and for a dozen that fill a model's whole context.
const BYTES_IN_HAND: usize = 16 << 20;

pub struct JobOptions {
    pub table: TableOptions,
    pub output: PathBuf,
    /// How many times each model is asked about each row.
    pub samples: u32,
    /// Goes before the name of each new column.
    pub prefix: String,
    /// Each answer's model, tokens and cost get columns.
    pub details: bool,
    pub error_column: String,
    /// The most calls at once.
    pub concurrency: Option<usize>,
    /// Only the first rows are asked.
    pub limit: Option<i64>,
    /// Only this many rows are asked, picked by their hash.
    pub sample: Option<u32>,
    /// The job goes on even if its first rows all fail alike.
    pub keep_going: bool,
    pub job: Option<String>,
    /// The table and the output are temporary files. So their folder is no part of the job's name, and paths in the
    /// table start at the working folder.
    pub is_temporary: bool,
}

/// Gives the exit code. An error means that nothing was called.
pub async fn run(runner: &Runner, options: &JobOptions, query: impl Query) -> Result<u8> {
    let (query, output): (Arc<dyn Query>, _) = (Arc::new(query), &options.output);
    let format = Format::of_output(output)?;
    ensure!(
        !format.is_workbook() || !query.gives_vectors(),
        "a vector does not fit in a worksheet's cell. End --output in .parquet or .jsonl"
    );
    ensure_distinct(&[
        ("the table", Some(&options.table.table)),
        ("the store", runner.store.file()),
        ("--output", Some(output)),
    ])?;
    let folder = WholeFile::create(output)?.folder().to_owned();
    let (models, examples): (Vec<_>, Vec<_>) = query.models().into_iter().unzip();
    let new = NewColumns::new(options, models, query.columns())?;

    ensure_known_format(&options.table.table)?;
    let table = Arc::new(Table::open(&options.table, &query.inputs(), &folder)?);
    table.ensure_outside(output)?;
    let additions = Additions {
        format,
        columns: new.all(),
        repeats: new.repeats(),
        inspects_whole_rows: options.sample.is_some(),
    };
    let survey = survey::survey(&table, &*query, options, additions)?;
    let mut route = Forecast::new(&runner.router, i64::MAX);
    examples.iter().try_for_each(|example| route.add(example))?;
    runner.check_prices(&route)?;
    let row_bytes = examples[0].body.len() as u64
        + survey.row_bytes
        + if query.gives_vectors() { LONG_ANSWER_BYTES } else { 0 };
    let mut policy =
        Policy::new(&runner.config, &route.deployments(), row_bytes * query.rows_per_call() as u64)?;
    policy.bytes_in_hand = BYTES_IN_HAND;
    if let Some(calls) = options.concurrency {
        policy.narrow_to(calls);
    }
    survey.layout.warnings.iter().for_each(|warning| runner.say(warning));

    let plan = Plan {
        name: job_name(runner, options, &*query)?,
        is_anonymous: options.is_temporary,
        digest: format!("{TABLE_DIGEST}{:032x}:", u128::from_be_bytes(query.identity().bytes())),
        reuse: if options.job.is_none() { Reuse::AnyJobsAnswers } else { Reuse::OwnAnswers },
        stores_vectors: query.gives_vectors(),
        may_change: true,
        only_writes: options.limit == Some(0),
        has_trial: !options.keep_going,
        writes_when_paused: true,
        limit_option: if options.sample.is_some() { "--sample" } else { "--limit" },
        resume: RESUME.into(),
        task: query.clone(),
        policy,
    };
    let source = TableSource {
        table: table.clone(),
        query: query.clone(),
        selection: survey.selection,
        sources: examples
            .iter()
            .map(|example| Ok(Arc::new(runner.sources(example)?)))
            .collect::<Result<_>>()?,
        samples: options.samples,
        has_attachments: table.input_names().count() > query.inputs().text.len(),
    };
    let sink = TableSink { path: output.clone(), table, layout: survey.layout, query, new };
    pipeline::run(runner, plan, Arc::new(source), Box::new(sink)).await
}

/// Not the input's name, which may change.
fn job_name(runner: &Runner, options: &JobOptions, query: &dyn Query) -> Result<JobName> {
    let output = options.output.file_stem().unwrap_or_default().to_string_lossy();
    // `ask` and `embed` on one table often differ only in their outputs' endings.
    let output = if query.gives_vectors() { output + "/embeddings" } else { output };
    let path = (options.job.is_none() && !options.is_temporary).then_some(&*options.output);
    runner.job_name("table/", options.job.as_deref().unwrap_or(&output), path)
}
