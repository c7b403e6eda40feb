//! Where a job stands, for `status` and for the end of a run.

use std::collections::BTreeMap;
use std::fmt;

use anyhow::{Result, bail};
use evenkeel_display::{count, counted, harmless, money};
use evenkeel_queue::store::{Backlog, Job, ProblemCount, Store};
use serde_json::{Value, json};

pub struct Report {
    pub job: Job,
    pub backlog: Backlog,
    problems: Vec<ProblemCount>,
}

impl Report {
    pub async fn read(store: &Store, job: &Job) -> Result<Self> {
        let reading = async {
            let (problems, backlog) = (store.problems(job.id).await?, store.backlog(job.id).await?);
            let job = store.job(&job.name).await?.unwrap_or_else(|| job.clone());
            Ok(Self { job, backlog, problems })
        };
        reading.await.map_err(|error| store.blame(error))
    }

    /// The rows that have no result, whether they are queued or `--limit` has left them out.
    pub fn pending(&self) -> i64 {
        self.job.totals.lines - self.job.totals.answered - self.job.totals.dead
    }

    /// The tokens and the cost, in words.
    pub fn spent(&self) -> String {
        let spent = self.job.totals.spent;
        let cost =
            if spent.nanodollars > 0 { format!(", {}", money(spent.dollars())) } else { String::new() };
        format!("{} in, {} out{cost}", counted(spent.input_tokens, "token"), count(spent.output_tokens))
    }

    pub fn json(&self) -> Value {
        let counts = |is_dead| -> BTreeMap<_, _> {
            let problems = self.problems.iter().filter(|problem| problem.is_dead == is_dead);
            problems.map(|problem| (&problem.name, problem.count)).collect()
        };
        let spent = self.job.totals.spent;
        json!({
            "job": self.job.name,
            "total": self.job.totals.lines,
            "done": self.job.totals.answered,
            "dead": self.job.totals.dead,
            "pending": self.pending(),
            "submitted": self.backlog.submitted,
            "leased": self.backlog.leased,
            "delayed": self.backlog.delayed,
            "dead_by_kind": counts(true),
            "done_by_flaw": counts(false),
            "input_tokens": spent.input_tokens,
            "output_tokens": spent.output_tokens,
            "cost": spent.dollars(),
        })
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (name, left) = (harmless(&self.job.name), self.backlog);
        write!(
            f,
            "{name}: {} of {} done, {} dead",
            count(self.job.totals.answered),
            count(self.job.totals.lines),
            count(self.job.totals.dead)
        )?;
        if self.pending() > 0 {
            write!(f, ", {} to go", count(self.pending()))?;
        }
        let parts = [
            (left.submitted, "submitted to a Batch API"),
            (left.leased, "leased to a worker"),
            (left.delayed, "waiting to be tried again"),
        ];
        let parts = parts.iter().filter(|(lines, _)| *lines > 0);
        let parts: Vec<_> = parts.map(|(lines, state)| format!("{} {state}", count(*lines))).collect();
        if !parts.is_empty() {
            write!(f, " ({})", parts.join(", "))?;
        }
        write!(f, "\n  {}", self.spent())?;
        for problem in &self.problems {
            let what = match (problem.is_dead, &*problem.name) {
                (true, kind) => format!("dead: {kind}"),
                (false, "cut") => "done, but cut short".to_owned(),
                (false, flaw) => format!("done, but {flaw}"),
            };
            write!(f, "\n  {} {what} (first: {})", count(problem.count), harmless(&problem.example))?;
        }
        Ok(())
    }
}

pub(crate) fn by_fallback(name: &str, rows: i64) -> String {
    format!("  {} answered by the fallback {}", count(rows), harmless(name))
}

/// The job of this name, or those of this name in any folder, or every job. There is at least one.
pub async fn find_jobs(store: &Store, name: Option<&str>) -> Result<Vec<Job>> {
    let all = store.jobs().await.map_err(|error| store.blame(error))?;
    let named = |name: &str| all.iter().find(|job| job.name == name).cloned();
    let found = match name {
        Some(name) => match named(name).or_else(|| named(&format!("table/{name}"))) {
            Some(job) => vec![job],
            None => all.iter().filter(|job| job.name.ends_with(&format!("/{name}"))).cloned().collect(),
        },
        None => all.clone(),
    };
    match name {
        _ if !found.is_empty() => Ok(found),
        Some(name) if !all.is_empty() => {
            bail!("the store has no job named {name:?}. Give --job one of these: {}", names(&all))
        }
        _ => bail!("the store has no jobs yet. Start one with `evenkeel batch run`"),
    }
}

pub fn names(jobs: &[Job]) -> String {
    jobs.iter().map(|job| format!("{:?}", job.name)).collect::<Vec<_>>().join(", ")
}
