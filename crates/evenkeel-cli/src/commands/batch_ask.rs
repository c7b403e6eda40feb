//! `evenkeel batch ask`: adds a model's answers to a table.

use std::process::ExitCode;

use evenkeel_batch::ask::{self, JobOptions, QuestionOptions};

use super::batch_queue::QueueArgs;

const EXAMPLES: &str = "\
Examples:
  evenkeel batch ask reviews.csv --output labelled.csv --demo --model gpt-4o-mini \\
      --prompt 'Rate this review of {{product}}: {{text}}' \\
      --field 'sentiment:positive|neutral|negative' --field score:integer
  evenkeel batch ask tickets.xlsx --output sorted.xlsx --model gpt-4o-mini --prompt-file prompt.txt \\
      --schema ticket.json --upstream https://api.openai.com/v1 --api-key-env OPENAI_API_KEY --max-cost 5

The same command resumes a job. After you change the table, it asks only for what is new.
Exit codes: 0 all answered, 1 some rows failed, 2 bad input or config, 3 paused, 130 stopped.";

/// Ask a model about each row of a table, and write the table with checked, typed answers
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(flatten)]
    query: QuestionOptions,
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
