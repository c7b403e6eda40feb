//! `batch run`: checks a file of requests, loads it as a job, drains it and writes it out.

use std::collections::BTreeSet;
use std::io::Write;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use evenkeel_display::{counted, harmless, shell_word};
use evenkeel_queue::store::{Change, Job, Line, Location, Origin, Standing, Store, Update};
use evenkeel_queue::worker::{Ending, Policy, Worker};

use crate::exit;
use crate::forecast::{Forecast, Lengths};
use crate::input::Input;
use crate::output::Output;
use crate::progress::say;
use crate::report::Report;
use crate::runner::{JobName, Runner, paused, stopped};

pub struct Run<'a> {
    pub runner: &'a Runner,
    pub input: &'a Path,
    pub output: Output,
    pub name: String,
    /// Whether the user chose that name.
    pub is_named: bool,
    /// The rows from this one on are left for a later run.
    pub end: i64,
    /// Whether to go on with a job whose input or model has changed.
    pub update: bool,
}

impl Run<'_> {
    /// Gives the exit code. An error means that nothing was called.
    pub async fn go(self) -> Result<u8> {
        let runner = self.runner;
        let name = runner.job_name("", &self.name, (!self.is_named).then_some(&self.output.answers))?;
        let mut forecast = Forecast::new(&runner.router, self.end);
        let input = Input::check(self.input, |line| forecast.add(line))?;
        let policy = Policy::new(
            &runner.config,
            &forecast.deployments(),
            input.body_bytes / input.lines.unsigned_abs(),
        )?;
        runner.check_prices(&forecast)?;
        if runner.dry_run {
            let rest = self.forecast_rest(&name, &input).await?;
            writeln!(std::io::stdout(), "{}", rest.unwrap_or(forecast).describe(&policy))?;
            return Ok(0);
        }
        let store = Arc::new(Store::create(&runner.store).await?);
        let start = self.prepare(&store, &name, &input).await?;
        let code = self.work(&store, start, policy).await.unwrap_or_else(|error| paused(&error, &resume()));
        store.close().await;
        Ok(code)
    }

    /// The forecast for the rows that are still to ask, if the job has been run before.
    async fn forecast_rest(&self, name: &JobName, input: &Input) -> Result<Option<Forecast<'_>>> {
        let store = match Store::existing(&self.runner.store).await {
            Ok(Some(store)) => store,
            Ok(None) => return Ok(None),
            Err(error) => {
                say(format_args!("warning: every row is counted, answered or not: {error:#}"));
                return Ok(None);
            }
        };
        let blame = |error| store.blame(error);
        store.claim(&name.full, &name.short).await.map_err(blame)?;
        let job = store.job(&name.full).await.map_err(blame)?;
        let Some(job) = job.filter(|job| job.digest == input.digest || self.update) else {
            store.close().await;
            return Ok(None);
        };
        let mut forecast = Forecast::new(&self.runner.router, i64::MAX);
        if job.totals.answered > 0 && job.totals.spent.output_tokens > 0 {
            let answer = job.totals.spent.output_tokens as f64 / job.totals.answered as f64;
            forecast.expect(Lengths { answer, tokens_per_byte: None, is_measured: true });
        }
        if job.digest == input.digest && self.other_sources(&store, &job, input).await?.is_empty() {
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
            // It is never committed.
            self.change(&store, &job, name, input, count).await?;
        }
        store.close().await;
        Ok(Some(forecast))
    }

    /// The sources of those answers of the job that its rows would no longer be asked of.
    async fn other_sources(&self, store: &Store, job: &Job, input: &Input) -> Result<BTreeSet<String>> {
        let (mut lines, mut others) = ((0..).zip(input.read()?), BTreeSet::new());
        let compare = |answered, origin: Origin| {
            let (_, line) =
                lines.find(|(number, _)| *number == answered).context("it has an answer to no row")?;
            if !self.runner.sources(&line?)?.accepts(&origin) {
                others.insert(origin.source);
            }
            Ok(())
        };
        store.origins(job.id, compare).await.map_err(|error| store.blame(error))?;
        Ok(others)
    }

    async fn change<'s>(
        &self,
        store: &'s Store,
        job: &Job,
        name: &JobName,
        input: &Input,
        each: impl FnMut(i64, &Line, Standing),
    ) -> Result<Update<'s>> {
        let accepts =
            |line: &_, origin: &_| self.runner.sources(line).is_ok_and(|sources| sources.accepts(origin));
        let change = Change {
            name: &name.full,
            keys: &|line| crate::request_keys::keys(&name.short, line),
            digest: &input.digest,
            accepts: &accepts,
        };
        store.update(job.id, change, input.read()?, each).await.map_err(|error| store.blame(error))
    }

    async fn prepare(&self, store: &Store, name: &JobName, input: &Input) -> Result<Report> {
        let blame = |error| store.blame(error);
        store.claim(&name.full, &name.short).await.map_err(blame)?;
        store.release_dead_workers().await.map_err(blame)?;
        let mut job = store.load(&name.full, &input.digest, input.read()?).await.map_err(blame)?;
        let is_same_input = job.digest == input.digest;
        ensure!(
            is_same_input || self.update,
            "the store {} has a job named {:?} with different requests in it. To keep its answers and send only \
             what is new, add --update. To start a new job, give it another name with --job",
            self.runner.store,
            job.name
        );
        let others =
            if is_same_input { self.other_sources(store, &job, input).await? } else { BTreeSet::new() };
        if !others.is_empty() && !self.update {
            bail!(
                "the job {:?} has answers from {}, and is now set to ask another model or address. To ask those rows \
                 again, add --update. The earlier answers stay in the store",
                job.name,
                harmless(&Vec::from_iter(others).join(" and "))
            );
        }
        if !is_same_input || !others.is_empty() {
            self.change(store, &job, name, input, |_, _, _| {}).await?.commit().await.map_err(blame)?;
            job = store.job(&name.full).await.map_err(blame)?.unwrap_or(job);
            let what = if is_same_input { "model or the address" } else { "input" };
            say(format_args!(
                "The {what} has changed. {} kept from before.",
                counted(job.totals.answered, "answer")
            ));
        }
        if self.runner.redrive {
            let dead = store.redrive(job.id, self.end).await.map_err(blame)?;
            say(format_args!("Queued {} again.", counted(dead, "failed row")));
        }
        let start = Report::read(store, &job, self.end).await?;
        let (name, left) = (harmless(&job.name), counted(start.backlog.lines, "row"));
        say(format_args!("{name}: {left} to run. Progress is saved in {}", self.runner.store));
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
        if report.cut() > 0 {
            say(
                "The answers that were cut short are in the output as they came. To ask for whole ones, raise the token \
                 limit in those requests, and add --update.",
            );
        }
        if report.dead() > 0 {
            say(format_args!("To send the failed rows again:\n  {} --redrive", command()));
        }
        Ok(if report.dead() + report.cut() > 0 { exit::DEAD_LETTERS } else { 0 })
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
