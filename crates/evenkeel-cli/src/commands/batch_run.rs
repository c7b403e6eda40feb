//! `evenkeel batch run`: checks the input, and runs or resumes its job.

use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Context;
use clap::builder::NonEmptyStringValueParser;
use evenkeel_batch::forecast::Forecast;
use evenkeel_batch::input::Input;
use evenkeel_batch::output::Output;
use evenkeel_batch::progress::AboveBar;
use evenkeel_batch::run::Run;
use evenkeel_batch::store::Location;
use evenkeel_batch::worker::Policy;
use evenkeel_config::{Config, NullTransport, Shared};
use tempfile::NamedTempFile;

const SAMPLE: &str = include_str!("../../samples/reviews.jsonl");

const EXAMPLES: &str = "\
Examples:
  evenkeel batch run --demo --output answers.jsonl
  evenkeel batch run in.jsonl --config evenkeel.toml --output answers.csv --dry-run
  evenkeel batch run in.jsonl --upstream https://api.openai.com/v1 --api-key-env OPENAI_API_KEY \\
      --output answers.jsonl

The same command resumes a job that was stopped, paused or killed.
Exit codes: 0 all answered, 1 some rows failed, 2 bad input or config, 3 paused, 130 stopped.";

/// Send each request in a file, and write the answers in the same order
#[derive(clap::Args)]
#[command(after_help = EXAMPLES, group = clap::ArgGroup::new("provider").required(true))]
pub struct Args {
    /// Requests in OpenAI's Batch JSONL; --demo has a sample of its own
    #[arg(required_unless_present = "demo")]
    input: Option<PathBuf>,
    /// The deployments, routes and limits, as for the gateway
    #[arg(long, value_name = "FILE", group = "provider")]
    config: Option<PathBuf>,
    /// One provider's base URL, with no config
    #[arg(long, value_name = "URL", group = "provider")]
    upstream: Option<String>,
    /// The environment variable that holds the key for --upstream
    #[arg(long, value_name = "NAME", conflicts_with_all = ["config", "demo"])]
    api_key_env: Option<String>,
    /// Use a simulated provider that fails about one call in seven
    #[arg(long, group = "provider")]
    demo: bool,
    /// Where to write the answers: a sheet of ids and answers if it ends in .csv or .tsv, else Batch JSONL
    #[arg(long, value_name = "FILE")]
    output: PathBuf,
    /// Where to write the rows that failed [default: beside the output, as .errors.jsonl]
    #[arg(long, value_name = "FILE")]
    errors: Option<PathBuf>,
    /// The queue: a SQLite file or a postgres:// URL [default: the config's, or beside the output as .queue.db]
    #[arg(long, value_name = "FILE|URL")]
    store: Option<Location>,
    /// The job's name in the store [default: the input file's name]
    #[arg(long, value_name = "NAME", value_parser = NonEmptyStringValueParser::new())]
    job: Option<String>,
    /// Send the rows that failed in an earlier run again
    #[arg(long)]
    redrive: bool,
    /// Run only the first N rows; a later run does the rest
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(i64).range(1..))]
    limit: Option<i64>,
    /// Print the rows, tokens, cost and time to expect, and call nothing
    #[arg(long)]
    dry_run: bool,
}

impl Args {
    pub async fn run(self) -> anyhow::Result<ExitCode> {
        let config = match (&self.config, &self.upstream) {
            (Some(file), _) => Config::load(file)?,
            (_, Some(url)) => Config::upstream(url, self.api_key_env.as_deref())?,
            _ => Config::demo()?,
        };
        crate::logging::start_quietly(|| AboveBar);
        let mut shared = Shared::default();
        let router = match self.dry_run {
            true => config.build(config.offline_router()?, NullTransport)?,
            false => crate::wiring::connect(&config, config.router(&mut shared)?, Default::default())?,
        };
        let store = self.store.clone().or_else(|| Location::configured(&config));
        let store = store.unwrap_or_else(|| Location::File(self.output.with_extension("queue.db")));
        let output = Output::new(self.output.clone(), self.errors.clone(), self.input.as_deref(), &store)?;

        let mut sample = None;
        let path = match &self.input {
            Some(path) => path,
            None => {
                sample.insert(save_sample().context("cannot save the sample to a temporary file")?).path()
            }
        };
        let end = self.limit.unwrap_or(i64::MAX);
        let mut forecast = Forecast::new(&router, end);
        let input = Input::check(path, |line| forecast.add(line))?;
        let bytes_a_line = input.body_bytes / input.lines.unsigned_abs();
        let policy = Policy::new(&config, &forecast.deployments(), bytes_a_line)?;
        if self.dry_run {
            writeln!(std::io::stdout(), "{}", forecast.describe(&policy))?;
            return Ok(ExitCode::SUCCESS);
        }
        // Each open call takes a descriptor, and the usual soft limit is 256 or 1024.
        let _ = rlimit::increase_nofile_limit(u64::MAX);
        let run = Run {
            source: forecast.source(&config),
            renews_spend_limit: config.file.fleet.is_none()
                && config.file.spend.as_ref().is_some_and(|spend| spend.file.is_none()),
            router,
            policy,
            input,
            output,
            store,
            name: self.job_name(),
            end,
            redrive: self.redrive,
        };
        let ending = run.go().await;
        shared.leave_fleet().await;
        Ok(ending?.into())
    }

    /// A demo has a name of its own, so that a real run never resumes from its made-up answers.
    fn job_name(&self) -> String {
        let file = self
            .input
            .as_deref()
            .and_then(|path| path.file_name())
            .map(|name| name.to_string_lossy().into_owned());
        let name = self.job.clone().or(file).unwrap_or_else(|| "reviews.jsonl".to_owned());
        if self.demo { format!("demo-{name}") } else { name }
    }
}

fn save_sample() -> std::io::Result<NamedTempFile> {
    let mut file = NamedTempFile::new()?;
    file.write_all(SAMPLE.as_bytes())?;
    Ok(file)
}
