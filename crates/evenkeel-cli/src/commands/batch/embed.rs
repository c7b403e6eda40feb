//! `evenkeel batch embed`: adds a vector to each row of a table.

use std::process::ExitCode;

use clap::builder::NonEmptyStringValueParser;
use evenkeel_batch::ask::{self, Embed};
use evenkeel_batch::recipe::Setting;

use super::queue::QueueArgs;
use super::table::JobArgs;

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
    /// The column whose text is embedded
    #[arg(long, value_name = "NAME", value_parser = NonEmptyStringValueParser::new())]
    column: String,
    /// The model that each request names
    #[arg(long, value_name = "NAME", value_parser = NonEmptyStringValueParser::new())]
    model: String,
    /// Any other field of the request, such as dimensions=256; can be repeated
    #[arg(long = "set", value_name = "KEY=JSON", value_parser = Setting::parse)]
    settings: Vec<Setting>,
    /// The most rows in one call
    #[arg(long, value_name = "N", default_value = "64", value_parser = clap::value_parser!(u16).range(1..=2048))]
    rows_per_call: u16,
    #[command(flatten)]
    job: JobArgs,
    #[command(flatten)]
    queue: QueueArgs,
}

impl Args {
    pub async fn run(self) -> anyhow::Result<ExitCode> {
        let query = Embed::new(&self.column, &self.model, &self.settings, self.rows_per_call.into())?;
        let job = self.job.options();
        self.queue.run(&job.output, async |runner| ask::run(runner, &job, query).await).await
    }
}
