//! `batch run`: checks a file of requests, loads it as a job, drains it and writes it out.

use std::io::Write;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Result, ensure};
use evenkeel_display::{counted, harmless, shell_word};

use crate::exit;
use crate::forecast::{Forecast, Lengths};
use crate::input::Input;
use crate::output::Output;
use crate::progress::say;
use crate::report::Report;
use crate::runner::{Runner, paused, stopped, warn_of_other_sources};
use crate::store::{Job, Location, Standing, Store};
use crate::worker::{Ending, Policy, Worker};

pub struct Run<'a> {
    pub runner: &'a Runner,
    pub input: &'a Path,
    pub output: Output,
    pub name: String,
    /// The rows from this one on are left for a later run.
    pub end: i64,
    /// Whether a changed input takes the place of the job's.
    pub update: bool,
}

impl Run<'_> {
    /// Gives the exit code. An error means that nothing was called.
    pub async fn go(mut self) -> Result<u8> {
        let runner = self.runner;
        self.name = runner.job_name(&self.name);
        let mut forecast = Forecast::new(&runner.router, self.end);
        let input = Input::check(self.input, |line| forecast.add(line))?;
        let policy = Policy::new(
            &runner.config,
            &forecast.deployments(),
            input.body_bytes / input.lines.unsigned_abs(),
        )?;
        runner.check_prices(&forecast)?;
        if runner.dry_run {
            let rest = self.forecast_rest(&input).await?;
            writeln!(std::io::stdout(), "{}", rest.unwrap_or(forecast).describe(&policy))?;
            return Ok(0);
        }
        let store = Arc::new(Store::create(&runner.store).await?);
        let start = self.prepare(&store, &input, &forecast.source(&runner.config)).await?;
        let code = self.work(&store, start, policy).await.unwrap_or_else(|error| paused(&error, &resume()));
        store.close().await;
        Ok(code)
    }

    /// The forecast for the rows that are still to ask, if the job has been run before.
    async fn forecast_rest(&self, input: &Input) -> Result<Option<Forecast<'_>>> {
        let store = match Store::existing(&self.runner.store).await {
            Ok(Some(store)) => store,
            Ok(None) => return Ok(None),
            Err(error) => {
                say(format_args!("warning: every row is counted, answered or not: {error:#}"));
                return Ok(None);
            }
        };
        let blame = |error| store.blame(error);
        let job = store.job(&self.name).await.map_err(blame)?;
        let Some(job) = job.filter(|job| job.digest == input.digest || self.update) else {
            store.close().await;
            return Ok(None);
        };
        let mut forecast = Forecast::new(&self.runner.router, i64::MAX);
        if job.totals.answered > 0 && job.totals.spent.output_tokens > 0 {
            let answer = job.totals.spent.output_tokens as f64 / job.totals.answered as f64;
            forecast.expect(Lengths { answer, tokens_per_byte: None, is_measured: true });
        }
        if job.digest == input.digest {
            let left = store.unanswered(job.id, self.runner.redrive).await.map_err(blame)?;
            for (number, line) in (0..self.end).zip(input.read()?) {
                if left.contains(number) {
                    forecast.add(&line?)?;
                }
            }
        } else {
            let count = |number, line: &_, standing| {
                if number < self.end
                    && (standing == Standing::Queued || (standing == Standing::Dead && self.runner.redrive))
                {
                    // The check has passed every row.
                    let _ = forecast.add(line);
                }
            };
            store.migrate().await?;
            // It is never committed.
            store.update(&self.name, &input.digest, input.read()?, count).await.map_err(blame)?;
        }
        store.close().await;
        Ok(Some(forecast))
    }

    async fn prepare(&self, store: &Store, input: &Input, source: &str) -> Result<Report> {
        let blame = |error| store.blame(error);
        let mut job = store.load(&self.name, &input.digest, input.read()?).await.map_err(blame)?;
        if self.update && job.digest != input.digest {
            let update =
                store.update(&self.name, &input.digest, input.read()?, |_, _, _| {}).await.map_err(blame)?;
            update.commit().await.map_err(blame)?;
            job = store.job(&self.name).await.map_err(blame)?.unwrap_or(job);
            say(format_args!(
                "The input has changed. {} kept from before.",
                counted(job.totals.answered, "answer")
            ));
        }
        ensure!(
            job.digest == input.digest,
            "the store {} has a job named {:?} with different requests in it. To keep its answers and send only \
             what is new, add --update. To start a new job, give it another name with --job",
            self.runner.store,
            self.name
        );
        if self.runner.redrive {
            let dead = store.redrive(job.id, self.end).await.map_err(blame)?;
            say(format_args!("Queued {} again.", counted(dead, "failed row")));
        }
        let start = Report::read(store, &job, self.end).await?;
        let (name, left) = (harmless(&self.name), counted(start.backlog.lines, "row"));
        say(format_args!("{name}: {left} to run. Progress is saved in {}", self.runner.store));
        warn_of_other_sources(&store.change_source(&start.job, source).await.map_err(blame)?, source);
        Ok(start)
    }

    async fn work(&self, store: &Arc<Store>, start: Report, policy: Policy) -> Result<u8> {
        let worker =
            Worker::new(store.clone(), self.runner.router.clone(), policy, start.job.clone(), self.end);
        let (ending, mut stop) = self.runner.drain(store, &start, worker).await?;
        tokio::select! {
            code = self.conclude(store, &start.job, ending) => code,
            Ok(()) = stop.changed() => Ok(stopped(&resume())),
        }
    }

    async fn conclude(&self, store: &Store, job: &Job, ending: Ending) -> Result<u8> {
        let report = Report::read(store, job, self.end).await?;
        say(&report);
        if let Some(code) = self.runner.explain(&ending, &report, &resume()) {
            return Ok(code);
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

fn resume() -> String {
    format!(":\n  {}", command())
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
