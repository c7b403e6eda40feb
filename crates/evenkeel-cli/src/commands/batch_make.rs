//! `evenkeel batch make`: turns a table into requests.

use std::path::PathBuf;
use std::process::ExitCode;

use clap::builder::NonEmptyStringValueParser;
use evenkeel_batch::make::{Api, Recipe, make};
use evenkeel_display::{counted, shell_word};

const EXAMPLES: &str = "\
Examples:
  evenkeel batch make reviews.csv --model gpt-4o-mini --output in.jsonl \\
      --prompt 'Is this review of {{product}} happy? Answer yes or no. {{text}}'
  evenkeel batch make pages.csv --api embeddings --model text-embedding-3-small \\
      --prompt '{{body}}' --id-column url --output in.jsonl";

/// Turn each row of a CSV file into a request
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// A table with a header row, separated by commas, semicolons, tabs or bars
    #[arg(value_name = "TABLE.csv")]
    table: PathBuf,
    /// The model that each request names
    #[arg(long, value_name = "NAME", value_parser = NonEmptyStringValueParser::new())]
    model: String,
    /// The prompt, in which {{column}} stands for the row's cell
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    prompt: String,
    /// Where to write the requests, as Batch JSONL
    #[arg(long, value_name = "FILE")]
    output: PathBuf,
    /// A system prompt, which can name columns too
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    system: Option<String>,
    /// The column that identifies a row [default: row-1, row-2, ...]
    #[arg(long, value_name = "COLUMN")]
    id_column: Option<String>,
    /// Read quotes as ordinary text, for a table whose cells are never quoted
    #[arg(long)]
    no_quotes: bool,
    /// The API that the requests are written for
    #[arg(long, value_enum, default_value = "chat")]
    api: Api,
    /// The most tokens in each answer [default: no cap, or 1024 for messages]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    max_tokens: Option<u32>,
}

impl Args {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        let recipe = Recipe {
            api: self.api,
            model: &self.model,
            prompt: &self.prompt,
            system: self.system.as_deref(),
            max_tokens: self.max_tokens,
            id_column: self.id_column.as_deref(),
            has_quotes: !self.no_quotes,
        };
        let made = make(&self.table, &recipe, &self.output)?;
        made.warnings.iter().for_each(|warning| eprintln!("{warning}"));
        let requests = counted(made.requests, "request");
        let file = shell_word(&self.output.to_string_lossy());
        eprintln!("Wrote {requests} to {file}. To see what they would cost:");
        eprintln!("  evenkeel batch run {file} --upstream BASE_URL --output answers.csv --dry-run");
        Ok(ExitCode::SUCCESS)
    }
}
