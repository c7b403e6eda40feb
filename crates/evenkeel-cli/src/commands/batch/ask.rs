//! `evenkeel batch ask`: adds a model's answers to a table.

use std::path::PathBuf;
use std::process::ExitCode;

use clap::builder::NonEmptyStringValueParser;
use evenkeel_batch::ask::{self, Field, JobOptions, Question, QuestionOptions, Shape};
use evenkeel_batch::recipe::Api;

use super::queue::QueueArgs;
use super::recipe::RecipeArgs;
use super::table::JobArgs;
use crate::commands::simulate::api_parser;

const EXAMPLES: &str = "\
Examples:
  evenkeel batch ask reviews.csv --output labelled.csv --demo --model gpt-6-luna \\
      --prompt 'Rate this review of {{product}}: {{text}}' \\
      --field 'sentiment:positive|neutral|negative' --field score:1..5
  evenkeel batch ask scans/ --output totals.csv --demo --model gpt-6-luna \\
      --prompt 'Read this receipt.' --field total:number
  evenkeel batch ask tickets.xlsx --output sorted.xlsx --model gpt-6-luna --prompt-file prompt.txt \\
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
    /// A new column: text, integer, number, boolean, a range as in score:1..5, or choices as in 'mood:glad|sad'; can be repeated [default: one of text, named answer]
    #[arg(long = "field", value_name = "NAME:TYPE", value_parser = Field::parse)]
    fields: Vec<Field>,
    /// A JSON Schema for an object, whose properties become the new columns
    #[arg(long, value_name = "FILE", conflicts_with = "fields")]
    schema: Option<PathBuf>,
    /// Send this column's cell as an image or a PDF: a path from the table's folder, a URL or bytes; can be repeated
    #[arg(long, value_name = "COLUMN", value_parser = NonEmptyStringValueParser::new())]
    attach: Vec<String>,
    /// Another folder that the paths of attachments may lead into
    #[arg(long, value_name = "DIR")]
    attach_root: Option<PathBuf>,
    /// The column that holds a conversation, as a list of role and content; it goes before the prompt
    #[arg(long, value_name = "COLUMN", value_parser = NonEmptyStringValueParser::new())]
    messages: Option<String>,
    /// Ask every row N times; raising it later asks only the new ones
    #[arg(long, value_name = "N", default_value = "1", value_parser = clap::value_parser!(u32).range(1..=10_000))]
    samples: u32,
    #[command(flatten)]
    job: JobArgs,
    #[command(flatten)]
    queue: QueueArgs,
}

impl Args {
    pub async fn run(self) -> anyhow::Result<ExitCode> {
        let has_question = self.recipe.has_prompt() || self.messages.is_some();
        anyhow::ensure!(has_question, "give --prompt, or a column of conversations with --messages");
        let recipes = self.recipe.read(self.api)?;
        let shape = match &self.schema {
            Some(path) => Some(Shape::of_file(path)?),
            None if self.fields.is_empty() => None,
            None => Some(Shape::of_fields(&self.fields)?),
        };
        let job = JobOptions { samples: self.samples, ..self.job.options() };
        let question = QuestionOptions {
            recipes,
            shape,
            messages: self.messages,
            attach: self.attach,
            attach_root: self.attach_root,
        };
        let query = Question::new(question, &job)?;
        self.queue.run(&job.output, async |runner| ask::run(runner, &job, query).await).await
    }
}
