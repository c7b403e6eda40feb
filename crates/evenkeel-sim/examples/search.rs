//! `simulate --scenario random` without the rest of the binary, which is much quicker to build.
//!
//! `search FIRST_SEED RUNS` plays many incidents, `search SEED` replays one, and `search FILE` one that was edited.
//! The variable `CONFIG` may name a config file.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::bail;
use evenkeel_sim::{Scenario, Search};

fn main() -> anyhow::Result<ExitCode> {
    let search = Search::new(std::env::var_os("CONFIG").map(PathBuf::from).as_deref(), None, None)?;
    let holds = match &std::env::args().skip(1).collect::<Vec<_>>()[..] {
        [first_seed, runs] => {
            let findings = search.run(first_seed.parse()?, runs.parse()?)?;
            println!("{findings}\n\nBroken: {:?}", findings.broken_seeds);
            findings.broken_seeds.is_empty()
        }
        [seed_or_file] => {
            let trial = match seed_or_file.parse() {
                Ok(seed) => search.play(seed)?,
                Err(_) => {
                    let scenario = Scenario::load(seed_or_file)?;
                    search.judge(&scenario, scenario.seed.unwrap_or(1))?
                }
            };
            println!("{trial}");
            trial.holds
        }
        _ => bail!("usage: search FIRST_SEED RUNS | search SEED | search FILE"),
    };
    Ok(if holds { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
