//! `evenkeel batch status`: shows how far each job has come.

use std::io::Write;
use std::process::ExitCode;

use evenkeel_batch::report::{Report, find_jobs};
use evenkeel_queue::store::{Location, Store};

const EXAMPLES: &str = "\
Examples:
  evenkeel batch status --store answers.queue.db
  evenkeel batch status --store postgres://batch@db/jobs --job reviews --json";

/// Show how far each job in a store has come, even while it runs
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// The queue: a SQLite file or a postgres:// URL
    #[arg(long, value_name = "FILE|URL")]
    store: Location,
    /// Show only this job
    #[arg(long, value_name = "NAME")]
    job: Option<String>,
    /// Print one JSON object for each job, on a line of its own
    #[arg(long)]
    json: bool,
}

impl Args {
    pub async fn run(self) -> anyhow::Result<ExitCode> {
        let store = Store::open(&self.store).await?;
        for job in find_jobs(&store, self.job.as_deref()).await? {
            let report = Report::read(&store, &job).await?;
            let text = if self.json { report.json().to_string() } else { report.to_string() };
            writeln!(std::io::stdout(), "{text}")?;
        }
        store.close().await;
        Ok(ExitCode::SUCCESS)
    }
}
