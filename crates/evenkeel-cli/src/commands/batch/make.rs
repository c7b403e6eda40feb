//! `evenkeel batch make`: turns a table into requests.

use std::path::PathBuf;
use std::process::ExitCode;

use evenkeel_batch::make::make;
use evenkeel_batch::recipe::Api;
use evenkeel_display::{counted, shell_word};

use super::recipe::RecipeArgs;
use super::table::TableArgs;
use crate::commands::simulate::api_parser;

const EXAMPLES: &str = "\
Examples:
  evenkeel batch make reviews.csv --model gpt-6-luna --output in.jsonl \\
      --prompt 'Is this review of {{product}} happy? Answer yes or no. {{text}}'
  evenkeel batch make pages.csv --api embeddings --model text-embedding-3-small \\
      --prompt '{{body}}' --id-column url --output in.jsonl";

/// Turn each row of a table into a request
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(flatten)]
    table: TableArgs,
    #[command(flatten)]
    recipe: RecipeArgs,
    /// The API that the requests are written for
    #[arg(long, default_value = "chat", value_parser = api_parser(&[Api::Chat, Api::Responses, Api::Messages, Api::Embeddings]))]
    api: Api,
    /// Where to write the requests, as Batch JSONL
    #[arg(long, value_name = "FILE")]
    output: PathBuf,
    /// The column that identifies a row [default: row-1, row-2, ...]
    #[arg(long, value_name = "COLUMN")]
    id_column: Option<String>,
}

impl Args {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        anyhow::ensure!(self.recipe.has_prompt(), "give --prompt or --prompt-file");
        let [recipe] = &self.recipe.read(self.api)?[..] else {
            anyhow::bail!("a file of requests has one --model. To compare several, use `evenkeel batch ask`");
        };
        let made = make(&self.table.options(), recipe, self.id_column.as_deref(), &self.output)?;
        made.warnings.iter().for_each(|warning| eprintln!("{warning}"));
        let requests = counted(made.requests, "request");
        let file = shell_word(&self.output.to_string_lossy());
        eprintln!("Wrote {requests} to {file}. To see what they would cost:");
        eprintln!("  evenkeel batch run {file} --upstream BASE_URL --output answers.csv --dry-run");
        Ok(ExitCode::SUCCESS)
    }
}
