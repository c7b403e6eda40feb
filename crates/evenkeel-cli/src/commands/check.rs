//! `evenkeel check`: validates a config, prints its worst cases and warnings, and with `--live` tries its routes.

use std::fmt;
use std::path::PathBuf;
use std::process::ExitCode;

use evenkeel::Usage;
use evenkeel_config::Config;
use evenkeel_queue::store::{Location, Store};
use serde::Serialize;

use super::print_result;
use crate::lint::Lint;
use crate::live;

const EXAMPLES: &str = "\
Examples:
  evenkeel check --config evenkeel.toml
  evenkeel check --config evenkeel.toml --model gpt-6.1-sol --input-tokens 20000 --json
  evenkeel check --config evenkeel.toml --live --model gpt-6.1-sol

It is safe while a gateway is running, and calls no provider without --live. The exit code is 2 for a
config that `serve` would refuse, 1 if a live test failed, and otherwise 0, with or without warnings.";

/// Check a config, show each route's worst-case time and cost, and warn about settings that conflict
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// The config file
    #[arg(long, value_name = "FILE")]
    config: PathBuf,
    /// Send a few tiny real calls, which are paid for, to every step of every route
    #[arg(long)]
    live: bool,
    /// The model to price and test on a route that is a pattern, such as "*". Repeat it to test other patterns
    #[arg(long, value_name = "NAME")]
    model: Vec<String>,
    /// The input tokens of the example request whose cost is shown
    #[arg(long, value_name = "N", default_value_t = 1000)]
    input_tokens: u32,
    /// The output tokens of that request
    #[arg(long, value_name = "N", default_value_t = 500)]
    output_tokens: u32,
    /// Print the result as one JSON object
    #[arg(long)]
    json: bool,
}

impl Args {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        let config = Config::load(&self.config)?;
        config.verify()?;
        crate::wiring::client(&config)?;
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        if let Some(location) = Location::configured(&config) {
            runtime.block_on(Store::check(&location))?;
        }
        let size = Usage::new(self.input_tokens.into(), self.output_tokens.into());
        let lint = Lint::of(&config, self.model.first().map(String::as_str), size)?;
        let live = self.live.then(|| runtime.block_on(live::check(&config, &self.model))).transpose()?;
        let has_failed = live.as_ref().is_some_and(live::Report::has_failures);
        print_result(&Findings { lint, live }, self.json)?;
        Ok(if has_failed { ExitCode::FAILURE } else { ExitCode::SUCCESS })
    }
}

#[derive(Serialize)]
struct Findings {
    #[serde(flatten)]
    lint: Lint,
    #[serde(skip_serializing_if = "Option::is_none")]
    live: Option<live::Report>,
}

impl fmt::Display for Findings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.live {
            Some(live) => write!(f, "{}\n\n{live}", self.lint),
            None => self.lint.fmt(f),
        }
    }
}
