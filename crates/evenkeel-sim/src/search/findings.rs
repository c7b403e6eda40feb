//! What a search found: in one incident, and in many.

use std::fmt;
use std::fs::File;
use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};

use anyhow::Context;
use evenkeel_display::{harmless, shell_word};
use serde::Serialize;

use super::rules::{Check, Rule};
use super::timeline::HEADING;

const WORST_LISTED: usize = 10;

/// One incident, judged.
#[derive(Serialize)]
pub struct Trial {
    pub seed: u64,
    pub holds: bool,
    pub description: String,
    /// How often it was played, with different luck. The checks are of all these together.
    pub draws: u64,
    /// The rules that apply to it.
    pub checks: Vec<Check>,
    /// These three are for an incident that was drawn: the command that plays it again, its text, and where that is.
    pub replay: Option<String>,
    pub scenario: Option<String>,
    pub file: Option<PathBuf>,
    /// The rows of the first draw, under the name of each run.
    #[serde(skip)]
    pub(super) timelines: Vec<(&'static str, Vec<String>)>,
}

#[derive(Serialize)]
pub struct Findings {
    pub first_seed: u64,
    pub runs: u64,
    /// The incidents in which every rule holds.
    pub hold: u64,
    pub rules: [Tally; 4],
    pub broken_seeds: Vec<u64>,
    /// The worst comes first.
    pub worst: Vec<Trial>,
}

#[derive(Serialize)]
pub struct Tally {
    pub rule: Rule,
    pub applies: u64,
    pub holds: u64,
}

impl Trial {
    fn broken(&self) -> impl Iterator<Item = &Check> {
        self.checks.iter().filter(|check| check.is_broken)
    }

    fn severity(&self) -> f64 {
        self.broken().map(Check::severity).fold(0.0, f64::max)
    }

    /// Writes its scenario into `folder`. A file that has been edited is kept, and this one gets another name.
    pub fn save(&mut self, folder: &Path) -> anyhow::Result<()> {
        let Some(text) = &self.scenario else { return Ok(()) };
        let cannot =
            || format!("cannot write a scenario into {}; name another folder with --save", folder.display());
        std::fs::create_dir_all(folder).with_context(cannot)?;
        let mut path = folder.join(format!("random-{}.toml", self.seed));
        for copy in 2.. {
            match File::create_new(&path) {
                Ok(mut file) => file.write_all(text.as_bytes()).with_context(cannot)?,
                Err(error) if error.kind() != ErrorKind::AlreadyExists => {
                    return Err(error).with_context(cannot);
                }
                Err(_) => {}
            }
            if std::fs::read(&path).is_ok_and(|saved| saved == text.as_bytes()) {
                break;
            }
            path = folder.join(format!("random-{}-{copy}.toml", self.seed));
        }
        self.file = Some(path);
        Ok(())
    }

    fn write_checks<'a>(
        &self,
        f: &mut fmt::Formatter<'_>,
        checks: impl Iterator<Item = &'a Check>,
    ) -> fmt::Result {
        write!(f, "Seed {}: {}", self.seed, harmless(&self.description))?;
        let draws = if self.draws > 1 { format!(", in {} draws", self.draws) } else { String::new() };
        for check in checks {
            let verdict = if check.is_broken { "broken" } else { "holds " };
            write!(f, "\n  {verdict}  {}: {}{draws}", check.rule.words(), check.figures())?;
        }
        if let Some(file) = &self.file {
            write!(f, "\n  file    {}", shell_word(&file.to_string_lossy()))?;
        }
        Ok(())
    }
}

impl fmt::Display for Trial {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.write_checks(f, self.checks.iter())?;
        if let Some(text) = &self.scenario {
            write!(f, "\n\n{}", text.trim_end())?;
        }
        for (name, rows) in &self.timelines {
            write!(f, "\n\n{name}:\n{HEADING}\n{}", rows.join("\n"))?;
        }
        Ok(())
    }
}

impl Findings {
    pub(super) fn new(first_seed: u64) -> Self {
        let rules = Rule::ALL.map(|rule| Tally { rule, applies: 0, holds: 0 });
        Self { first_seed, runs: 0, hold: 0, rules, broken_seeds: Vec::new(), worst: Vec::new() }
    }

    /// The order in which trials are added makes no difference.
    pub(super) fn add(&mut self, trial: Trial) {
        self.runs += 1;
        self.hold += u64::from(trial.holds);
        for check in &trial.checks {
            let tally = &mut self.rules[check.rule as usize];
            tally.applies += 1;
            tally.holds += u64::from(!check.is_broken);
        }
        if !trial.holds {
            self.broken_seeds
                .insert(self.broken_seeds.partition_point(|&seed| seed < trial.seed), trial.seed);
            self.worst.push(trial);
            self.worst.sort_by(|a, b| b.severity().total_cmp(&a.severity()).then(a.seed.cmp(&b.seed)));
            self.worst.truncate(WORST_LISTED);
        }
    }
}

impl fmt::Display for Findings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { first_seed, runs, hold, .. } = self;
        writeln!(f, "The rules hold in {hold} of {runs} random incidents, from seed {first_seed}.")?;
        for Tally { rule, applies, holds } in &self.rules {
            write!(f, "\n{holds:>7} of {applies:<7}{}", rule.words())?;
        }
        if !self.worst.is_empty() {
            write!(f, "\n\nThe worst:")?;
        }
        for trial in &self.worst {
            write!(f, "\n\n")?;
            trial.write_checks(f, trial.broken())?;
            write!(f, "\n  replay  {}", trial.replay.as_deref().unwrap_or_default())?;
        }
        Ok(())
    }
}
