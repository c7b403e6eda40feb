//! `evenkeel check`: validates a config, and prints its worst cases and warnings.

use std::path::PathBuf;
use std::process::ExitCode;

use evenkeel::Usage;
use evenkeel_config::Config;
use evenkeel_queue::store::{Location, Store};

use super::print_result;
use crate::lint::Lint;

const EXAMPLES: &str = "\
Examples:
  evenkeel check --config evenkeel.toml
  evenkeel check --config evenkeel.toml --model gpt-4o --input-tokens 20000 --json

It calls no provider, so it is safe while a gateway is running. The exit code is 2 for a config that
`serve` would refuse, and otherwise 0, with or without warnings.";

/// Check a config, show each route's worst-case time and cost, and warn about settings that conflict
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// The config file
    #[arg(long, value_name = "FILE")]
    config: PathBuf,
    /// The model whose price is used for the route "*"
    #[arg(long, value_name = "NAME")]
    model: Option<String>,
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
        if let Some(location) = Location::configured(&config) {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
            runtime.block_on(Store::check(&location))?;
        }
        let size = Usage::new(self.input_tokens.into(), self.output_tokens.into());
        print_result(&Lint::of(&config, self.model.as_deref(), size)?, self.json)
    }
}
