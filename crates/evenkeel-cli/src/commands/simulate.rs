//! `evenkeel simulate`: runs a config against a simulated incident, and prints the report.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, ensure};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use evenkeel_config::Api;
use evenkeel_sim::{RANDOM, Scenario, Search, catalogue};

use super::print_result;
use crate::logging;

const EXAMPLES: &str = "\
Examples:
  evenkeel simulate --config evenkeel.toml --scenario brownout
  evenkeel simulate --config evenkeel.toml --scenario incident.toml --report incident.html
  evenkeel simulate --config evenkeel.toml --scenario squeeze --model gpt-6-luna --seed 7 --json
  evenkeel simulate --config evenkeel.toml --scenario random --runs 1000
  evenkeel simulate --scenario random --seed 7

Time is simulated, so you do not wait for the incident. It reads no API key and calls no provider.
The scenario `random` is drawn from the seed and judged by four rules. The exit code is 1 if it breaks one.";

const DEFAULT_SEED: u64 = 1;
const DEFAULT_FOLDER: &str = "incidents";

/// Simulate an incident, and compare a config with no retries and with a stock SDK's retries
#[derive(clap::Args)]
#[command(after_help = format!("{EXAMPLES}{}", catalogue()))]
pub struct Args {
    /// The config file [default: a random scenario draws its own deployments]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// One of the scenarios listed below, `random`, or a scenario file
    #[arg(long, value_name = "NAME|FILE")]
    scenario: String,
    /// The random seed; the same seed always gives the same result [default: the scenario's, or 1]
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
    /// Play this many random incidents, from --seed on, and list the worst
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..=10_000_000), conflicts_with = "report")]
    runs: Option<u64>,
    /// Write the random incidents that are listed into this folder [default with --runs: incidents]
    #[arg(long, value_name = "FOLDER")]
    save: Option<PathBuf>,
    /// The model that requests ask for, which picks the route [default: the first route's, or gpt-4o for "*"]
    #[arg(long, value_name = "NAME")]
    model: Option<String>,
    /// The API that requests call [default: the first one that the route's first deployment serves]
    #[arg(long, value_parser = api_parser(Api::ALL))]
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
        let is_random = self.scenario == RANDOM;
        ensure!(
            is_random || (self.runs.is_none() && self.save.is_none()),
            "--runs and --save need --scenario {RANDOM}"
        );
        self.spare_the_inputs()?;
        let search = Search::new(self.config.as_deref(), self.model.clone(), self.api)?;
        let seed = self.seed.unwrap_or(DEFAULT_SEED);
        if let Some(runs) = self.runs {
            let mut findings = search.run(seed, runs)?;
            let folder = self.save.as_deref().unwrap_or(Path::new(DEFAULT_FOLDER));
            // A long search is printed even if its files cannot be written.
            let saved = findings.worst.iter_mut().try_for_each(|trial| trial.save(folder));
            print_result(&findings, self.json)?;
            return saved.map(|()| exit_code(findings.hold == runs));
        }

        let scenario = if is_random {
            Scenario::parse(RANDOM, &search.draw(seed)?)?
        } else {
            Scenario::load(&self.scenario)?
        };
        let seed = self.seed.or(scenario.seed).unwrap_or(DEFAULT_SEED);
        if !scenario.judge && scenario.outlasts_its_load() {
            eprintln!(
                "warning: {}: a phase begins after the last request; raise `load.duration`",
                scenario.name
            );
        }
        let mut holds = true;
        if scenario.judge {
            let mut trial = if is_random { search.play(seed)? } else { search.judge(&scenario, seed)? };
            self.save.as_deref().map(|folder| trial.save(folder)).transpose()?;
            print_result(&trial, self.json)?;
            holds = trial.holds;
        }
        if !scenario.judge || self.report.is_some() {
            let report = search.simulation(&search.config_for(&scenario)?, &scenario, seed)?.run()?;
            let printed = (!scenario.judge).then(|| print_result(&report, self.json));
            if let Some(path) = &self.report {
                std::fs::write(path, report.page().to_string())
                    .with_context(|| format!("cannot write {}", path.display()))?;
            }
            printed.transpose()?;
        }
        Ok(exit_code(holds))
    }

    fn spare_the_inputs(&self) -> anyhow::Result<()> {
        let Some(page) = self.report.as_ref().and_then(|path| path.canonicalize().ok()) else {
            return Ok(());
        };
        let mut inputs = self.config.as_deref().into_iter().chain([Path::new(&self.scenario)]);
        let is_input = inputs.any(|input| input.canonicalize().is_ok_and(|input| input == page));
        ensure!(!is_input, "--report would overwrite {}; name another file", page.display());
        Ok(())
    }
}

fn exit_code(rules_hold: bool) -> ExitCode {
    if rules_hold { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

/// Reads `--api`, which must be one of `apis`.
pub fn api_parser(apis: &[Api]) -> impl TypedValueParser<Value = Api> + use<> {
    let names = PossibleValuesParser::new(apis.iter().map(|api| api.as_str()));
    names.try_map(|name| Api::from_name(&name).ok_or("it is no API"))
}
