//! `evenkeel simulate`: runs a config against a simulated incident, and prints the report.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Context;
use evenkeel_config::{Api, Config};
use evenkeel_sim::{Scenario, Simulation, catalogue};

use super::print_result;
use crate::logging;

const EXAMPLES: &str = "\
Examples:
  evenkeel simulate --config evenkeel.toml --scenario brownout
  evenkeel simulate --config evenkeel.toml --scenario incident.toml --report incident.html
  evenkeel simulate --config evenkeel.toml --scenario squeeze --model gpt-4o-mini --seed 7 --json

Time is simulated, so you do not wait for the incident. It reads no API key and calls no provider.";

/// Simulate an incident, and compare a config with no retries and with a stock SDK's retries
#[derive(clap::Args)]
#[command(after_help = format!("{EXAMPLES}{}", catalogue()))]
pub struct Args {
    /// The config file
    #[arg(long, value_name = "FILE")]
    config: PathBuf,
    /// One of the scenarios listed below, or a scenario file
    #[arg(long, value_name = "NAME|FILE")]
    scenario: String,
    /// The random seed; the same seed always gives the same result
    #[arg(long, value_name = "N", default_value_t = 1)]
    seed: u64,
    /// The model that requests ask for, which picks the route [default: the first route's, or gpt-4o for "*"]
    #[arg(long, value_name = "NAME")]
    model: Option<String>,
    /// The API that requests call [default: the first one that the route's first deployment serves]
    #[arg(long, value_enum)]
    api: Option<Api>,
    /// Print the result as one JSON object
    #[arg(long)]
    json: bool,
    /// Also write the report, with charts, to this HTML file
    #[arg(long, value_name = "FILE.html")]
    report: Option<PathBuf>,
}

impl Args {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        logging::start_silently();
        let (config, scenario) = (Config::load(&self.config)?, Scenario::load(&self.scenario)?);
        if let Some(page) = self.report.as_ref().and_then(|path| path.canonicalize().ok()) {
            let inputs = [self.config.clone(), self.scenario.clone().into()];
            let is_input = inputs.iter().any(|input| input.canonicalize().is_ok_and(|input| input == page));
            anyhow::ensure!(!is_input, "--report would overwrite {}; name another file", page.display());
        }
        if scenario.outlasts_its_load() {
            eprintln!(
                "warning: {}: a phase begins after the last request; raise `load.duration`",
                scenario.name
            );
        }
        let report =
            Simulation::new(&config, &scenario, self.model.as_deref(), self.api, self.seed)?.run()?;
        let printed = print_result(&report, self.json);
        if let Some(path) = &self.report {
            std::fs::write(path, report.page().to_string())
                .with_context(|| format!("cannot write {}", path.display()))?;
        }
        printed
    }
}
