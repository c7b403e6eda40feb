//! `evenkeel batch run`: checks the input, and runs or resumes its job.

use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Context;
use clap::builder::NonEmptyStringValueParser;
use evenkeel_batch::jsonl::{self, Output, RunOptions};
use evenkeel_display::shell_word;
use evenkeel_queue::store::Location;
use tempfile::NamedTempFile;

use super::queue::QueueArgs;

const SAMPLE: &str = include_str!("../../../samples/reviews.jsonl");

const EXAMPLES: &str = "\
Examples:
  evenkeel batch run --demo --output answers.jsonl
  evenkeel batch run in.jsonl --config evenkeel.toml --output answers.csv --dry-run
  evenkeel batch run in.jsonl --upstream https://api.openai.com/v1 --api-key-env OPENAI_API_KEY \\
      --output answers.jsonl

The same command resumes a job that was stopped, paused or killed.
Exit codes: 0 all answered, 1 some rows failed or were cut, 2 bad input or config, 3 paused, 130 stopped.";

/// Send each request in a file, and write the answers in the same order
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// Requests in OpenAI's Batch JSONL; --demo has a sample of its own
    #[arg(required_unless_present = "demo")]
    input: Option<PathBuf>,
    /// Where to write the answers: a sheet of ids and answers if it ends in .csv or .tsv, else Batch JSONL
    #[arg(long, value_name = "FILE")]
    output: PathBuf,
    /// Where to write the rows that failed [default: beside the output, as .errors.jsonl]
    #[arg(long, value_name = "FILE")]
    errors: Option<PathBuf>,
    /// The job's name in the store [default: the output's folder and the input's name]
    #[arg(long, value_name = "NAME", value_parser = NonEmptyStringValueParser::new())]
    job: Option<String>,
    /// If the input or the model has changed, keep the answers that still apply and send only what is new
    #[arg(long)]
    update: bool,
    /// Run only the first N rows; a later run does the rest
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(i64).range(1..))]
    limit: Option<i64>,
    #[command(flatten)]
    queue: QueueArgs,
}

impl Args {
    pub async fn run(self) -> anyhow::Result<ExitCode> {
        let mut sample = None;
        let input = match &self.input {
            Some(path) => path,
            None => {
                sample.insert(save_sample().context("cannot save the sample to a temporary file")?).path()
            }
        };
        let file = self.input.as_deref().and_then(|path| path.file_name());
        let is_named = self.job.is_some();
        let name = self
            .job
            .unwrap_or_else(|| file.map_or("reviews.jsonl".into(), |name| name.to_string_lossy()).into());
        let (limit, update) = (self.limit.unwrap_or(i64::MAX), self.update);
        self.queue
            .run(&self.output, async |runner| {
                let output =
                    Output::new(self.output.clone(), self.errors, self.input.as_deref(), &runner.store)?;
                let options = RunOptions {
                    input: input.into(),
                    output,
                    name,
                    is_named,
                    limit,
                    update,
                    command: command(),
                };
                jsonl::run(runner, options).await
            })
            .await
    }
}

fn save_sample() -> std::io::Result<NamedTempFile> {
    let mut file = NamedTempFile::new()?;
    file.write_all(SAMPLE.as_bytes())?;
    Ok(file)
}

/// The command that was typed, without `--redrive` or a password.
fn command() -> String {
    let words = std::env::args_os().map(|word| word.to_string_lossy().into_owned());
    let shown = words.filter(|word| word != "--redrive").map(|word| {
        let may_be_secret = word.contains('@') || word.contains("password=");
        shell_word(&if may_be_secret { Location::File(word.into()).to_string() } else { word })
    });
    shown.collect::<Vec<_>>().join(" ")
}
