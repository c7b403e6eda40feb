//! What every command that works on a job is given, and what it says when the job cannot go on.

use std::fmt::Display;
use std::path::Path;
use std::time::Duration;

use anyhow::{Result, bail};
use evenkeel::router::Router;
use evenkeel::{Error, ErrorKind};
use evenkeel_config::Config;
use evenkeel_display::{counted, harmless, money, span};
use evenkeel_queue::sources::Sources;
use evenkeel_queue::store::{Line, Location};
use evenkeel_queue::worker::{CommonFailure, Ending, LONGEST_WAIT, Stop, View};
use tokio::sync::watch;
use tokio::time::Instant;

use crate::exit;
use crate::forecast::Forecast;
use crate::report::Report;

/// Where a job reports to people, and hears from them.
pub trait Console {
    fn say(&self, line: &str);

    /// For what the command was asked to find out.
    fn print(&self, text: &str) -> Result<()>;

    /// Shows each view of a run that is to see `goal` rows settled.
    fn progress(&self, router: &Router, goal: i64) -> Box<dyn FnMut(View)>;

    fn stop_requests(&self) -> Result<watch::Receiver<Stop>>;
}

pub struct Runner {
    pub console: Box<dyn Console>,
    pub config: Config,
    pub router: Router,
    pub store: Location,
    /// In US dollars, over all the job's runs.
    pub max_cost: Option<f64>,
    /// The time in which to be done, through a Batch API.
    pub within: Option<Duration>,
    /// When that time began, since a large input takes a while to check.
    pub started: Instant,
    pub redrive: bool,
    pub dry_run: bool,
}

pub(crate) struct JobName {
    pub full: String,
    /// Without the output's folder.
    pub short: String,
}

impl Runner {
    pub(crate) fn say(&self, line: impl Display) {
        self.console.say(&line.to_string());
    }

    /// A demo has a name of its own, so that it never takes the place of a real job. So has each folder of `output`s,
    /// which is `None` for a job that the user has named.
    pub(crate) fn job_name(&self, prefix: &str, name: &str, output: Option<&Path>) -> Result<JobName> {
        let demo = if self.config.is_demo { "demo-" } else { "" };
        let folder = match (output, self.store.file()) {
            (None, _) => String::new(),
            (Some(output), Some(store)) => relative_folder(output, store)?,
            // The same command is the same job on each machine that shares a database, wherever it is run.
            (Some(output), None) => {
                let parts = output.parent().into_iter().flatten().filter(|part| *part != ".");
                parts.map(|part| format!("{}/", part.to_string_lossy().trim_end_matches('/'))).collect()
            }
        };
        Ok(JobName { full: format!("{prefix}{folder}{demo}{name}"), short: format!("{prefix}{demo}{name}") })
    }

    pub(crate) fn sources(&self, line: &Line) -> Result<Sources> {
        Ok(Sources::of(&self.router, line)?.with_old_names(&Sources::unrenamed(&self.config)))
    }

    pub(crate) fn check_prices(&self, forecast: &Forecast<'_>) -> Result<()> {
        if let (Some(_), Some(names)) = (self.max_cost, forecast.unpriced()) {
            bail!(
                "--max-cost needs the model's price, which is not listed. In a --config file, set `price` for {names}"
            );
        }
        Ok(())
    }

    /// Says why the job has not ended, if it has not, and gives the exit code. `resume` follows the words "resume with".
    pub(crate) fn explain(&self, ending: &Ending, report: &Report, resume: &str) -> Option<u8> {
        // A row with side effects fails instead of waiting.
        let reassurance = if report.job.totals.dead == 0 { "No rows were marked as failed. " } else { "" };
        if report.backlog.submitted > 0 {
            let rows = counted(report.backlog.submitted, "row");
            self.say(format!(
                "The provider goes on with {rows} in its batches, which the next run collects."
            ));
        }
        match ending {
            Ending::Drained => return None,
            Ending::Stopped => return Some(self.stopped(resume)),
            Ending::Paused(error) => {
                // Not the provider's own words, which can quote the key or a prompt.
                let (kind, cause) = (error.kind(), harmless(&error.summary()));
                let wait = error.retry_after().filter(|&wait| wait > LONGEST_WAIT);
                let wait = wait
                    .map(|wait| format!(" The provider asks for a wait of {}.", span(wait)))
                    .unwrap_or_default();
                self.say(format!("Paused by {kind}: {cause}.{wait}\n{reassurance}{}{resume}", remedy(error)));
            }
            Ending::Capped { next } => self.say(format!(
                "Paused by --max-cost {}: the job has cost {} over all its runs, and the next call may cost {}.\n\
                 {reassurance}To go on, raise --max-cost{}.",
                money(self.max_cost.unwrap_or_default()),
                money(report.job.totals.spent.dollars()),
                money(*next as f64 / 1e9),
                if self.within.is_some() { ", or set a low token limit, since each row reserves its longest answer" } else { "" },
            )),
            Ending::Unfinished(cause) => self.say(format!("Paused, because {cause}.\n{reassurance}Resume with{resume}")),
            Ending::Hopeless(CommonFailure { rows, kind, message }) => self.say(format!(
                "Paused, because every row so far ({rows}) has failed with {kind}: {}\nNone of them was marked as \
                 failed. Fix the cause and run the command again. If only those rows are at fault, add --keep-going.",
                harmless(message)
            )),
        }
        Some(exit::PAUSED)
    }

    pub(crate) fn stopped(&self, resume: &str) -> u8 {
        self.say(format!("Stopped. Resume with{resume}"));
        exit::INTERRUPTED
    }

    /// For an error after the first call.
    pub(crate) fn paused(&self, error: &anyhow::Error, resume: &str) -> u8 {
        self.say(format!(
        "Paused: {error:#}\nThe results that were saved are safe. Fix the problem, and resume with{resume}"
    ));
        exit::PAUSED
    }
}

/// The way from the folder of `base` to that of `file`, such as `../may/`. It is empty if they are the same.
fn relative_folder(file: &Path, base: &Path) -> Result<String> {
    let folder = |path: &Path| {
        let folder = std::path::absolute(path)?.with_file_name("");
        anyhow::Ok(folder.canonicalize().unwrap_or(folder))
    };
    let (to, from) = (folder(file)?, folder(base)?);
    let shared = to.iter().zip(&from).take_while(|(a, b)| a == b).count();
    let down: String = to.iter().skip(shared).map(|part| format!("{}/", part.display())).collect();
    Ok("../".repeat(from.iter().count() - shared) + &down)
}

fn remedy(error: &Error) -> &'static str {
    match error.kind() {
        ErrorKind::Auth => "Check the API key, and resume with",
        ErrorKind::QuotaExhausted => "Add credit or wait for the quota, and resume with",
        ErrorKind::BudgetExceeded => {
            "Raise the limit (`[spend]` or --max-cost) or wait for its next period, and resume with"
        }
        _ => "When the provider is back, resume with",
    }
}
