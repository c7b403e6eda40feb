//! `evenkeel batch embed`: adds a vector to each row of a table.

use std::process::ExitCode;

use evenkeel_batch::ask::{self, EmbedOptions, JobOptions};

use super::batch_queue::QueueArgs;

const EXAMPLES: &str = "\
Examples:
  evenkeel batch embed pages.csv --column body --model text-embedding-3-small --output pages.parquet \\
      --upstream https://api.openai.com/v1 --api-key-env OPENAI_API_KEY

The same command resumes a job. After you change the table, it asks only for what is new.
Exit codes: 0 all answered, 1 some rows failed, 2 bad input or config, 3 paused, 130 stopped.";

/// Embed one column of a table, and write the table with a vector in each row
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(flatten)]
    query: EmbedOptions,
    #[command(flatten)]
    job: JobOptions,
    #[command(flatten)]
    queue: QueueArgs,
}

impl Args {
    pub async fn run(self) -> anyhow::Result<ExitCode> {
        let query = self.query.read()?;
        self.queue.run(&self.job.output, async |runner| ask::run(runner, &self.job, query).await).await
    }
}
