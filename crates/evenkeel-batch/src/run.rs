//! One run of a job at the terminal: load it, drain it, write it out and say what to do next.

use std::sync::Arc;

use anyhow::{Result, ensure};
use evenkeel::router::Router;
use evenkeel::{Error, ErrorKind};
use evenkeel_display::{counted, harmless, money, shell_word, span};
use tokio::sync::watch;

use crate::exit;
use crate::input::Input;
use crate::output::Output;
use crate::progress::{Progress, say};
use crate::report::Report;
use crate::store::{Job, Location, Store};
use crate::worker::{Ending, LONGEST_WAIT, Policy, Stop, Worker};

const SPEND_IS_RENEWED: &str =
    "The spend limit starts from zero with each run. Set `[spend] file` to keep one total over all runs.";

pub struct Run {
    pub router: Router,
    pub policy: Policy,
    pub input: Input,
    pub output: Output,
    pub store: Location,
    pub name: String,
    /// The rows from this one on are left for a later run.
    pub end: i64,
    pub redrive: bool,
    /// The models and addresses that rows go to first.
    pub source: String,
    /// Whether there is a spend limit whose total is forgotten when the run ends.
    pub renews_spend_limit: bool,
}

impl Run {
    /// Gives the exit code. An error means that nothing was called.
    pub async fn go(self) -> Result<u8> {
        let store = Arc::new(Store::create(&self.store).await?);
        let start = self.prepare(&store).await?;
        let code = self.work(&store, start).await.unwrap_or_else(|error| {
            say(format_args!(
                "Paused: {error:#}\nThe results that were saved are safe. Fix the problem, and resume with:\n  {}",
                command()
            ));
            exit::PAUSED
        });
        store.close().await;
        Ok(code)
    }

    async fn prepare(&self, store: &Store) -> Result<Report> {
        let job = store.load(&self.name, &self.input.digest, self.input.read()?).await;
        let job = job.map_err(|error| store.blame(error))?;
        ensure!(
            job.digest == self.input.digest,
            "the store {} has a job named {:?} with different requests in it. To resume that job, restore its \
             input file. To start a new job, give it another name with --job",
            self.store,
            self.name
        );
        if self.redrive {
            let dead = store.redrive(job.id, self.end).await.map_err(|error| store.blame(error))?;
            say(format_args!("Queued {} again.", counted(dead, "failed row")));
        }
        let start = Report::read(store, &job, self.end).await?;
        let (name, left) = (harmless(&self.name), counted(start.backlog.lines, "row"));
        say(format_args!("{name}: {left} to run. Progress is saved in {}", self.store));
        self.warn_of_earlier_runs(store, &start).await?;
        Ok(start)
    }

    async fn warn_of_earlier_runs(&self, store: &Store, start: &Report) -> Result<()> {
        let others =
            store.change_source(&start.job, &self.source).await.map_err(|error| store.blame(error))?;
        if !others.is_empty() {
            say(format_args!(
                "warning: this job has answers that were asked of {}, and it is now set to ask {}. Those answers \
                 are kept. To send every row again, give --job a new name.",
                harmless(&others.join(" and ")),
                harmless(&self.source)
            ));
        }
        let spent = start.job.totals.spent;
        if self.renews_spend_limit && spent.nanodollars > 0 && start.backlog.lines > 0 {
            say(format_args!(
                "warning: this job has already cost {}. {SPEND_IS_RENEWED}",
                money(spent.dollars())
            ));
        }
        Ok(())
    }

    async fn work(&self, store: &Arc<Store>, start: Report) -> Result<u8> {
        let (job, mut stop) = (&start.job, signals()?);
        let goal = job.totals.answered + job.totals.dead + start.backlog.lines;
        let mut progress = Progress::new(self.router.clone(), goal);
        let worker = Worker::new(store.clone(), self.router.clone(), self.policy, job.clone(), self.end);
        let ending = worker.run(stop.clone(), move |view| progress.show(&view)).await?;

        stop.mark_unchanged();
        tokio::select! {
            code = self.conclude(store, job, ending) => code,
            Ok(()) = stop.changed() => Ok(stopped()),
        }
    }

    async fn conclude(&self, store: &Store, job: &Job, ending: Ending) -> Result<u8> {
        let report = Report::read(store, job, self.end).await?;
        say(&report);
        match ending {
            Ending::Stopped => return Ok(stopped()),
            Ending::Paused(error) => {
                // Not the provider's own words, which can quote the key or a prompt.
                let (kind, cause) = (error.kind(), harmless(&error.summary()));
                let wait = error.retry_after().filter(|&wait| wait > LONGEST_WAIT);
                let wait = wait
                    .map(|wait| format!(" The provider asks for a wait of {}.", span(wait)))
                    .unwrap_or_default();
                // A row with side effects fails instead of waiting.
                let reassurance =
                    if report.job.totals.dead == 0 { "No rows were marked as failed. " } else { "" };
                say(format_args!(
                    "Paused by {kind}: {cause}.{wait}\n{reassurance}{}:\n  {}",
                    remedy(&error),
                    command()
                ));
                if kind == ErrorKind::BudgetExceeded && self.renews_spend_limit {
                    say(format_args!("warning: resuming may spend as much again. {SPEND_IS_RENEWED}"));
                }
                return Ok(exit::PAUSED);
            }
            Ending::Drained => {}
        }
        let written = self.output.write(store, job).await?;
        say(self.output.describe(&written));
        let left = job.totals.lines - written.answers - written.dead;
        if left > 0 {
            say(format_args!(
                "--limit left out {}. To do the rest, run the command again without --limit.",
                counted(left, "row")
            ));
        }
        if report.dead() == 0 {
            return Ok(0);
        }
        say(format_args!("To send the failed rows again:\n  {} --redrive", command()));
        Ok(exit::DEAD_LETTERS)
    }
}

fn stopped() -> u8 {
    say(format_args!("Stopped. Resume with:\n  {}", command()));
    exit::INTERRUPTED
}

fn remedy(error: &Error) -> &'static str {
    match error.kind() {
        ErrorKind::Auth => "Check the API key, and resume with",
        ErrorKind::QuotaExhausted => "Add credit or wait for the quota, and resume with",
        ErrorKind::BudgetExceeded => "Change `[spend]` or wait for its next period, and resume with",
        _ => "When the provider is back, resume with",
    }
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

/// The first Ctrl-C or SIGTERM stops the run gently, and the next at once.
fn signals() -> Result<watch::Receiver<Stop>> {
    #[cfg(unix)]
    let mut signals = {
        use tokio::signal::unix::{SignalKind, signal};
        (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?)
    };
    #[cfg(windows)]
    let mut signals = (tokio::signal::windows::ctrl_c()?, tokio::signal::windows::ctrl_break()?);

    let (sender, receiver) = watch::channel(Stop::No);
    tokio::spawn(async move {
        for stop in std::iter::once(Stop::Gently).chain(std::iter::repeat(Stop::Now)) {
            tokio::select! {
                _ = signals.0.recv() => {}
                _ = signals.1.recv() => {}
            }
            sender.send_replace(stop);
        }
    });
    Ok(receiver)
}
