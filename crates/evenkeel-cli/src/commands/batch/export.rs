//! `evenkeel batch export`: writes a job's results so far.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::bail;
use evenkeel_batch::jsonl::{Output, export};
use evenkeel_batch::report::{find_jobs, names};
use evenkeel_queue::store::{Location, Store};

const EXAMPLES: &str = "\
Examples:
  evenkeel batch export --store answers.queue.db --output answers.csv
  evenkeel batch export --store postgres://batch@db/jobs --job reviews --output so-far.jsonl";

/// Write the results that a job has so far, even while it runs
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// The queue: a SQLite file or a postgres:// URL
    #[arg(long, value_name = "FILE|URL")]
    store: Location,
    /// The job, if the store has several
    #[arg(long, value_name = "NAME")]
    job: Option<String>,
    /// Where to write the answers: a sheet of ids and answers if it ends in .csv or .tsv, else Batch JSONL
    #[arg(long, value_name = "FILE")]
    output: PathBuf,
    /// Where to write the rows that failed [default: beside the output, as .errors.jsonl]
    #[arg(long, value_name = "FILE")]
    errors: Option<PathBuf>,
}

impl Args {
    pub async fn run(self) -> anyhow::Result<ExitCode> {
        let output = Output::new(self.output, self.errors, None, &self.store)?;
        let store = Store::open(&self.store).await?;
        let jobs = find_jobs(&store, self.job.as_deref()).await?;
        let [job] = &jobs[..] else {
            bail!("the store has several jobs. Give --job one of these: {}", names(&jobs))
        };
        let lines = export(&store, job, output).await;
        store.close().await;
        lines?.iter().for_each(|line| eprintln!("{line}"));
        Ok(ExitCode::SUCCESS)
    }
}
