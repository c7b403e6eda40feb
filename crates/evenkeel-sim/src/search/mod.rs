//! Searches for incidents that a config handles badly: draws them at random, and judges each by four rules.

mod dice;
mod draw;
mod draw_fault;
mod draw_provider;
mod excuses;
mod findings;
mod rules;
#[cfg(test)]
mod tests;
mod timeline;

use std::num::NonZeroUsize;
use std::panic::resume_unwind;
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering};

use anyhow::{Context, ensure};
use evenkeel_config::{Api, Config, toml_file};
use evenkeel_display::shell_word;
use parking_lot::Mutex;

use crate::Scenario;
use crate::call_plan::mix;
use crate::simulation::{Arm, Simulation};
pub use findings::{Findings, Trial};
use rules::{Check, Logs};

/// The name of the scenario that is drawn from the seed.
pub const RANDOM: &str = "random";
/// A shortfall within the noise is played again with other luck, until it goes, is beyond doubt, or this is reached.
const MOST_DRAWS: u64 = 5;
/// A scenario file holds its seed, and TOML's integers are signed.
const LAST_SEED: u64 = i64::MAX as u64;

/// The default draws the deployments and the API too.
#[derive(Default)]
pub struct Search {
    /// The name and the text of the config file.
    config: Option<(String, String)>,
    model: Option<String>,
    api: Option<Api>,
}

impl Search {
    pub fn new(config: Option<&Path>, model: Option<String>, api: Option<Api>) -> anyhow::Result<Self> {
        let read = |path: &Path| anyhow::Ok((path.display().to_string(), toml_file::read(path)?));
        Ok(Self { config: config.map(read).transpose()?, model, api })
    }

    /// The config that was given, or else the scenario's own.
    pub fn config_for(&self, scenario: &Scenario) -> anyhow::Result<Config> {
        if let Some((name, text)) = &self.config {
            return Config::parse(name, text.clone());
        }
        let name = &scenario.name;
        let text =
            scenario.config.clone().with_context(|| format!("the scenario {name} needs --config FILE"))?;
        Config::parse(&format!("the `config` in {name}"), text)
    }

    pub fn simulation<'a>(
        &self,
        config: &'a Config,
        scenario: &'a Scenario,
        seed: u64,
    ) -> anyhow::Result<Simulation<'a>> {
        Simulation::new(config, scenario, self.model.as_deref(), self.api, seed)
    }

    /// The scenario file for `seed`.
    pub fn draw(&self, seed: u64) -> anyhow::Result<String> {
        ensure!(seed <= LAST_SEED, "the seed of a random incident must be at most {LAST_SEED}");
        draw::draw(seed, self.route()?)
    }

    /// Draws one incident, and judges it.
    pub fn play(&self, seed: u64) -> anyhow::Result<Trial> {
        let text = self.draw(seed)?;
        let trial = self.judge(&Scenario::parse(RANDOM, &text)?, seed)?;
        Ok(Trial { replay: Some(self.command(seed)), scenario: Some(text), ..trial })
    }

    /// Plays `runs` seeds, on all cores.
    pub fn run(&self, first_seed: u64, runs: u64) -> anyhow::Result<Findings> {
        // A mistake in the config or the flags is not one seed's.
        self.draw(first_seed.saturating_add(runs.saturating_sub(1)))?;
        let (next, findings) = (AtomicU64::new(0), Mutex::new(Findings::new(first_seed)));
        let work = || {
            let offsets = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed));
            for seed in offsets.take_while(|&offset| offset < runs).map(|offset| first_seed + offset) {
                let trial = self.play(seed).inspect_err(|_| next.store(runs, Ordering::Relaxed));
                let trial = trial.with_context(|| format!("seed {seed}"))?;
                findings.lock().add(trial);
            }
            anyhow::Ok(())
        };
        std::thread::scope(|scope| {
            let cores = std::thread::available_parallelism().map_or(1, NonZeroUsize::get);
            let threads: Vec<_> = (0..cores).map(|_| scope.spawn(work)).collect();
            threads
                .into_iter()
                .try_for_each(|thread| thread.join().unwrap_or_else(|panic| resume_unwind(panic)))
        })?;
        Ok(findings.into_inner())
    }

    pub fn judge(&self, scenario: &Scenario, seed: u64) -> anyhow::Result<Trial> {
        ensure!(scenario.judge, "{} does not have `judge = true`", scenario.name);
        let config = self.config_for(scenario)?;
        let first = self.simulation(&config, scenario, seed)?;
        let has_backups = first.stops.len() > first.first_choices();
        let alone = has_backups
            .then(|| self.config_for(scenario))
            .transpose()?
            .map(|config| without_backups(config, &first));
        let play = |simulation: &Simulation<'_>| {
            let log = |arm| simulation.play(arm).map(|played| played.log);
            anyhow::Ok(Logs {
                config: log(Arm::Through(&config))?,
                sdk_alone: log(Arm::SdkAlone)?,
                without_backups: alone.as_ref().map(Arm::Through).map(log).transpose()?,
            })
        };

        let logs = play(&first)?;
        let (mut checks, mut draws) = (rules::check(&first, &logs), 1);
        while draws < MOST_DRAWS && is_in_doubt(&checks) {
            // The requests stay the same, since the faults were timed for them.
            let again = first.with_luck(mix(seed, draws));
            for more in rules::check(&again, &play(&again)?) {
                checks.iter_mut().filter(|check| check.rule == more.rule).for_each(|check| check.add(&more));
            }
            draws += 1;
        }

        let runs = [
            ("This config", Some(&logs.config)),
            ("The SDK alone", Some(&logs.sdk_alone)),
            ("Without the backups", logs.without_backups.as_ref()),
        ];
        let starts = timeline::row_starts(&first);
        let timelines = runs
            .into_iter()
            .filter_map(|(name, log)| Some((name, timeline::timeline(&first, &starts, log?))));
        Ok(Trial {
            seed,
            holds: !checks.iter().any(|check| check.is_broken),
            description: scenario.description.clone(),
            draws,
            checks,
            replay: None,
            scenario: None,
            file: None,
            timelines: timelines.collect(),
        })
    }

    /// The route of the config that was given.
    fn route(&self) -> anyhow::Result<Option<draw::Route>> {
        if self.config.is_none() {
            return Ok(None);
        }
        let scenario = Scenario::default();
        let config = self.config_for(&scenario)?;
        let simulation = self.simulation(&config, &scenario, 0)?;
        let Simulation { stops, model, .. } = &simulation;
        Ok(Some(draw::Route {
            deployments: stops.len(),
            first_choices: simulation.first_choices(),
            takes_any_model: config.routes().all(|(name, _)| name == "*")
                && config.deployments().all(|(_, deployment)| deployment.model.is_none())
                && stops.iter().all(|stop| stop.model.as_ref() == Some(model)),
        }))
    }

    fn command(&self, seed: u64) -> String {
        let flags = [
            ("config", self.config.as_ref().map(|(name, _)| name.as_str())),
            ("model", self.model.as_deref()),
            ("api", self.api.map(Api::as_str)),
        ];
        let flags =
            flags.into_iter().filter_map(|(flag, value)| Some(format!(" --{flag} {}", shell_word(value?))));
        format!("evenkeel simulate{} --scenario {RANDOM} --seed {seed}", flags.collect::<String>())
    }
}

fn is_in_doubt(checks: &[Check]) -> bool {
    !checks.iter().any(|check| check.is_broken) && checks.iter().any(|check| check.shortfall() > 0.0)
}

/// Ends the simulated route after its first step.
fn without_backups(mut config: Config, simulation: &Simulation<'_>) -> Config {
    let first = &*simulation.stops[0].name;
    match config.file.routes.get_mut(&simulation.route) {
        Some(route) => {
            let mut steps = route.deployments.iter();
            let position = steps.position(|step| step.0.iter().any(|member| member.name == first));
            route.deployments.truncate(position.unwrap_or_default() + 1);
        }
        None => config.file.deployments.retain(|name, _| name == first),
    }
    config
}
