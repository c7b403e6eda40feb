//! `evenkeel batch ask`: adds a model's answers to a table.

use std::path::PathBuf;
use std::process::ExitCode;

use evenkeel_batch::ask::{self, Field, Question, Shape};
use evenkeel_batch::recipe::Api;

use super::queue::QueueArgs;
use super::recipe::RecipeArgs;
use super::table::JobArgs;
use crate::commands::simulate::api_parser;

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
    recipe: RecipeArgs,
    /// The API that the requests are written for
    #[arg(long, default_value = "chat", value_parser = api_parser(&[Api::Chat, Api::Responses, Api::Messages]))]
    api: Api,
    /// A new column: text, integer, number, boolean, or choices as in 'mood:glad|sad'; can be repeated [default: one of text, named answer]
    #[arg(long = "field", value_name = "NAME:TYPE", value_parser = Field::parse)]
    fields: Vec<Field>,
    /// A JSON Schema for an object, whose properties become the new columns
    #[arg(long, value_name = "FILE", conflicts_with = "fields")]
    schema: Option<PathBuf>,
    #[command(flatten)]
    job: JobArgs,
    #[command(flatten)]
    queue: QueueArgs,
}

impl Args {
    pub async fn run(self) -> anyhow::Result<ExitCode> {
        let recipe = self.recipe.read(self.api)?;
        let shape = match &self.schema {
            Some(path) => Some(Shape::of_file(path)?),
            None if self.fields.is_empty() => None,
            None => Some(Shape::of_fields(&self.fields)?),
        };
        let query = Question::new(recipe, shape)?;
        let job = self.job.options();
        self.queue.run(&job.output, async |runner| ask::run(runner, &job, query).await).await
    }
}
