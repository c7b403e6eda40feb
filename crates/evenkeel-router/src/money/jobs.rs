//! Background jobs, whose usage is known only after the call that started them has ended. What that call reserved stays
//! set aside until a poll, through any process that shares the ledger, finds the job finished.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::upstream::Upstream;
use crate::upstream::key::digest;
use crate::{ParsedRequest, Table};
use evenkeel_core::Usage;
use evenkeel_core::lru::Lru;
use evenkeel_core::pipeline::KeyOwner;
use evenkeel_core::pipeline::billing::{Bill, JobPart};
use evenkeel_core::pipeline::{AttemptGuard, Scope, Target};
use evenkeel_core::spend::Ledger;

const MOST_JOBS: usize = 100_000;

/// The jobs that this process knows, by a hash of the id. One that has been paid for is `None`. It outlives a reload.
#[derive(Clone, Default)]
pub(crate) struct Jobs(Arc<Mutex<Lru<u128, Option<Arc<Job>>, MOST_JOBS>>>);

/// This is its note in the ledger too.
#[derive(Deserialize, Serialize)]
pub(super) struct Job {
    pub(super) model: Box<str>,
    /// The tokens that the call that started it was billed for.
    input: u64,
    output: u64,
    #[serde(skip)]
    has_stopped: AtomicBool,
}

impl Job {
    pub(super) fn new(model: &str, billed: Usage) -> Self {
        Self { model: model.into(), input: billed.input, output: billed.output, has_stopped: false.into() }
    }

    /// A job that has failed or been cancelled may never state its usage.
    pub(super) fn note_status(&self, reply: &[u8]) {
        #[derive(Deserialize)]
        struct Polled {
            status: String,
        }
        let has_stopped = |polled: Polled| matches!(&*polled.status, "cancelled" | "failed");
        self.has_stopped.fetch_or(serde_json::from_slice(reply).is_ok_and(has_stopped), Relaxed);
    }
}

fn key(id: &str) -> u128 {
    digest([b"background job", id.as_bytes()])
}

impl Jobs {
    pub(super) fn start(&self, key: u128, job: Job, ledger: &Ledger) {
        ledger.write_note(key, serde_json::to_string(&job).ok());
        self.0.lock().insert(key, Some(Arc::new(job)));
    }

    /// The job, if it is unpaid. If the ledger cannot be read, a later poll pays.
    pub(super) async fn recall(&self, key: u128, ledger: &Ledger) -> Option<Arc<Job>> {
        let known = self.0.lock().get(key);
        if matches!(known, Some(None)) || !ledger.keeps_anything() {
            return known.flatten();
        }
        let Ok(mut notes) = ledger.read_notes(&[key]).await else { return known.flatten() };
        // With no note, another process has paid.
        let stored = notes.pop().flatten().and_then(|note| serde_json::from_str(&note).ok()).map(Arc::new);
        let mut jobs = self.0.lock();
        if !matches!(jobs.get(key), Some(None)) && (stored.is_some() || known.is_some()) {
            jobs.insert(key, stored);
        }
        jobs.get(key).flatten()
    }

    /// Marks a job as paid, and gives it unless it was paid already.
    pub(super) fn end(&self, key: u128, ledger: &Ledger) -> Option<Arc<Job>> {
        let mut jobs = self.0.lock();
        let job = jobs.get(key).flatten()?;
        jobs.insert(key, None);
        drop(jobs);
        ledger.write_note(key, None);
        Some(job)
    }
}

impl Table {
    /// Where jobs are noted. If no usage is kept, they are known only in memory.
    pub(super) fn usage_ledger(&self) -> Ledger {
        if self.records_usage { self.ledger.clone() } else { Ledger::default() }
    }
}

/// The unpaid job that a request polls.
pub(super) async fn polled(table: &Table, parsed: &ParsedRequest) -> Option<Arc<Job>> {
    parsed.endpoint.grammar().filter(|_| parsed.endpoint.polls_job)?;
    let id = parsed.uri.path().trim_end_matches('/').trim_end_matches("/cancel").rsplit('/').next()?;
    table.runtime.jobs.recall(key(id), &table.usage_ledger()).await
}

/// A request's part in a background job.
pub(crate) struct Background {
    jobs: Jobs,
    ledger: Ledger,
    /// The deployment that is polled, unless the request starts the job.
    polled: Option<Arc<Target>>,
}

impl Background {
    pub(crate) fn of(table: &Table, upstream: &Upstream, parsed: &ParsedRequest) -> Option<Self> {
        let polls = parsed.endpoint.polls_job;
        (polls || (parsed.peek.is_background && parsed.endpoint.is_model_call())).then(|| Self {
            jobs: table.runtime.jobs.clone(),
            ledger: table.usage_ledger(),
            polled: polls.then(|| upstream.target.clone()),
        })
    }

    /// To be called before `attempt_guard` ends. The first reply to state a job's usage pays what is still owed.
    pub(crate) fn settle(self, id: &str, usage: Usage, is_final: bool, attempt_guard: &mut AttemptGuard) {
        let part = match &self.polled {
            Some(target) => self.end(key(id), target, is_final.then_some(usage)),
            None if is_final => None,
            None => {
                // Under a limit the reservation stands for the answer, so no guess at it is charged.
                let is_reserved = attempt_guard.funds().is_some_and(|funds| funds.is_under_limit());
                let billed = if is_reserved { Usage::new(usage.input, 0) } else { usage };
                attempt_guard.set_usage(billed);
                self.jobs.start(key(id), Job::new(&attempt_guard.scope().model, billed), &self.ledger);
                Some(JobPart::Starts(key(id)))
            }
        };
        if let Some(funds) = attempt_guard.funds() {
            funds.job = part;
        }
    }

    fn end(&self, key: u128, target: &Arc<Target>, stated: Option<Usage>) -> Option<JobPart> {
        let known = self.jobs.0.lock().get(key).flatten();
        known.filter(|job| stated.is_some() || job.has_stopped.load(Relaxed))?;
        let job = self.jobs.end(key, &self.ledger)?;
        let (scope, all) =
            (Scope::new(target.clone(), &job.model, KeyOwner::Deployment), stated.unwrap_or_default());
        let paid = scope.cost(Usage::new(job.input, job.output));
        let mut usage = all;
        usage.input = all.input.saturating_sub(job.input);
        usage.output = all.output.saturating_sub(job.output);
        let cost = scope.cost(all).zip(paid).map(|(all, paid)| all.saturating_sub(paid));
        Some(JobPart::Ends(key, Bill { model: job.model.clone(), calls: 0, usage, cost }))
    }
}
