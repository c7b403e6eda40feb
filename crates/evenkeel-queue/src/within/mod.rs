//! `--within`: sends a job's rows through a provider's Batch API, and makes ordinary calls for what is late.
//!
//! Each batch is a [`Submission`] in the store, whose stage is saved before each step that costs money. So after a kill
//! the same steps go on from there: `submit` makes batches, `watch` follows them, and `collect` saves their results.
//! A row goes back to the queue only when it is known that no batch has been paid for it.

mod collect;
mod draft;
mod remote;
mod schedule;
mod submit;
mod watch;

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow};
use evenkeel::router::Router;
use tokio::sync::watch::{Receiver, Sender};
use tokio::time::{Instant, sleep};

use crate::store::{BatchTarget, Job, Store, Submission, Submissions, Totals, WorkerId};
use crate::worker::{Ending, Policy, Stop, Task, View, Worker};
use remote::Remote;
use schedule::Schedule;
use submit::QueueRoom;
use watch::Watched;

const TICK: Duration = Duration::from_millis(200);

/// A job that has a deadline in the store.
pub struct BatchRun {
    pub store: Arc<Store>,
    pub router: Router,
    pub policy: Policy,
    pub job: Job,
    pub worker: WorkerId,
    pub task: Arc<dyn Task>,
    /// Where new batches will go. With none, it only collects those that there are.
    pub targets: BTreeSet<BatchTarget>,
    /// On the job's cost, in nanodollars.
    pub cap: Option<u64>,
    /// The job pauses if all of a batch fails alike before any row is answered.
    pub has_trial: bool,
    /// Rows whose results the provider has lost are asked again.
    pub asks_lost_rows: bool,
    /// Where a batch is written before it is uploaded.
    pub folder: PathBuf,
}

/// What is going on at the provider.
#[derive(Clone, Default)]
pub struct BatchView {
    pub submitted: u64,
    /// Those of them that the provider says it has answered.
    pub answered: u64,
    /// What it is doing, mostly in its own word.
    pub status: String,
    pub gives_up_in: Duration,
    /// Why the last call to it failed.
    pub trouble: Option<String>,
}

/// What the worker for ordinary calls is to do.
#[derive(Clone, Copy, PartialEq)]
enum Calls {
    Wait,
    /// Drain the queue. More rows may come back to it.
    Drain,
    DrainAndEnd,
    End,
}

/// What the three loops of a run tell each other.
struct Shared {
    calls: Sender<Calls>,
    is_calling: Cell<bool>,
    /// The ordinary calls have paused or stopped the job.
    has_halted: Sender<bool>,
    view: RefCell<(Totals, BatchView)>,
}

/// The part of a run that talks to the Batch APIs.
struct Batcher<'a> {
    run: &'a BatchRun,
    shared: &'a Shared,
    submissions: Submissions<'a>,
    schedule: Schedule,
    /// How many of the job's rows will be settled in the end.
    goal: i64,
    stop: Receiver<Stop>,
    say: &'a dyn Fn(&str),
    watched: BTreeMap<i64, Watched>,
    rooms: BTreeMap<BatchTarget, QueueRoom>,
    /// Nothing is submitted before this, after a failure.
    submits_at: Instant,
    failed_submits: u32,
    /// Polls since a batch last began or ended.
    polls: u32,
    has_given_up: bool,
    has_warned_of_money: bool,
    /// Why the job cannot go on.
    pause: Option<Ending>,
}

impl BatchRun {
    /// `new_worker` makes the ordinary calls. An error is the store's.
    pub async fn run(
        &self,
        new_worker: impl Fn() -> Worker,
        stop: Receiver<Stop>,
        report: impl FnMut(View),
        say: &dyn Fn(&str),
    ) -> Result<Ending> {
        let blame = |error| self.store.blame(error);
        let Some(deadline) = self.store.deadline(self.job.id).await.map_err(blame)? else {
            return new_worker().run(stop, report).await;
        };
        let shared = Shared {
            calls: Sender::new(Calls::Wait),
            is_calling: Cell::new(false),
            has_halted: Sender::new(false),
            view: RefCell::new((self.job.totals, BatchView::default())),
        };
        let backlog = self.store.backlog(self.job.id).await.map_err(blame)?;
        let left = backlog.lines + backlog.submitted;
        let mut batcher = Batcher {
            run: self,
            shared: &shared,
            submissions: self.submissions(),
            schedule: Schedule::new(deadline, left.unsigned_abs()),
            goal: self.job.totals.answered + self.job.totals.dead + left,
            stop: stop.clone(),
            say,
            watched: BTreeMap::new(),
            rooms: BTreeMap::new(),
            submits_at: Instant::now(),
            failed_submits: 0,
            polls: 0,
            has_given_up: false,
            has_warned_of_money: false,
            pause: None,
        };
        let report = RefCell::new(report);
        let report = |view| report.borrow_mut()(view);
        let mut impatience = stop.clone();
        let batches = async {
            let ending = tokio::select! {
                ending = batcher.run() => ending.map_err(blame),
                error = self.keep_charge() => Err(error),
                Ok(_) = impatience.wait_for(|stop| *stop == Stop::Now) => Ok(Ending::Stopped),
            };
            let is_calling = *shared.calls.borrow() != Calls::Wait || matches!(ending, Ok(Ending::Drained));
            shared.calls.send_replace(if is_calling { Calls::DrainAndEnd } else { Calls::End });
            ending
        };
        let (batches, calls) = tokio::select! {
            endings = async { tokio::join!(batches, make_calls(&shared, new_worker, &stop, &report)) } => endings,
            never = show_progress(&shared, &stop, &report) => never,
        };
        let _ = tokio::time::timeout(TICK * 5, self.submissions().renew(Duration::ZERO)).await;
        Ok(match (batches?, calls?) {
            (ending, Ending::Drained) | (_, ending) => ending,
        })
    }

    fn submissions(&self) -> Submissions<'_> {
        Submissions {
            store: &self.store,
            job: self.job.id,
            worker: self.worker,
            lease: self.policy.visibility_timeout,
        }
    }

    /// Keeps other workers from taking over during a long upload or wait.
    async fn keep_charge(&self) -> anyhow::Error {
        let submissions = self.submissions();
        loop {
            sleep(submissions.lease / 3).await;
            if let Err(error) =
                crate::worker::persist(&self.store, || submissions.renew(submissions.lease)).await
            {
                return error;
            }
        }
    }
}

async fn make_calls(
    shared: &Shared,
    new_worker: impl Fn() -> Worker,
    stop: &Receiver<Stop>,
    report: &impl Fn(View),
) -> Result<Ending> {
    let mut calls = shared.calls.subscribe();
    calls.mark_changed();
    loop {
        calls.changed().await?;
        let asked = *calls.borrow_and_update();
        if matches!(asked, Calls::Drain | Calls::DrainAndEnd) {
            shared.is_calling.set(true);
            let ending = new_worker().run(stop.clone(), report).await;
            shared.is_calling.set(false);
            if !matches!(ending, Ok(Ending::Drained)) {
                shared.has_halted.send_replace(true);
                return ending;
            }
        }
        if matches!(asked, Calls::DrainAndEnd | Calls::End) {
            return Ok(Ending::Drained);
        }
    }
}

async fn show_progress<T>(shared: &Shared, stop: &Receiver<Stop>, report: &impl Fn(View)) -> T {
    loop {
        sleep(TICK).await;
        if !shared.is_calling.get() {
            let (totals, batches) = shared.view.borrow().clone();
            report(View {
                totals,
                batches: Some(batches),
                is_stopping: *stop.borrow() != Stop::No,
                ..View::default()
            });
        }
    }
}

impl Batcher<'_> {
    /// `Drained` says that nothing is at the provider, and that what is left is for ordinary calls.
    async fn run(&mut self) -> Result<Ending> {
        self.warn_of_time();
        self.check_targets().await;
        let mut has_halted = self.shared.has_halted.subscribe();
        loop {
            if let Some(ending) = self.pause.take() {
                return Ok(ending);
            }
            if self.is_stopping() {
                return Ok(Ending::Stopped);
            }
            if self.round().await? {
                return Ok(Ending::Drained);
            }
            let wait = self.schedule.poll_after(self.polls);
            self.polls += 1;
            tokio::select! {
                () = sleep(wait), if self.pause.is_none() => {}
                _ = self.stop.wait_for(|stop| *stop != Stop::No), if self.pause.is_none() => {}
                _ = has_halted.wait_for(|has_halted| *has_halted), if self.pause.is_none() => {}
                else => {}
            }
        }
    }

    fn is_stopping(&self) -> bool {
        *self.stop.borrow() != Stop::No || *self.shared.has_halted.borrow()
    }

    /// Polls, collects and submits once. True if the batches are over.
    async fn round(&mut self) -> Result<bool> {
        let (store, job) = (self.submissions.store, self.submissions.job);
        store.release_dead_workers().await?;
        let is_in_charge = self.submissions.claim().await?;
        // Another worker has finished the job.
        let Some(open) = self.look().await? else { return Ok(true) };
        if !is_in_charge {
            self.watched.clear();
            self.set_status("in the hands of another worker");
            let backlog = store.backlog(job).await?;
            if self.schedule.deadline.is_calling && backlog.lines > 0 {
                self.shared.calls.send_replace(Calls::Drain);
            }
            return Ok(open.is_empty()
                && backlog.submitted == 0
                && (backlog.lines == 0 || self.schedule.deadline.is_calling));
        }

        let is_held_by_money = self.schedule.gives_up_in().is_zero()
            && !self.has_given_up
            && !self.can_pay_for_calls(&open).await?;
        self.has_given_up |= self.schedule.gives_up_in().is_zero() && !is_held_by_money;
        self.watch_all(open).await?;
        let Some(open) = self.look().await? else { return Ok(true) };
        let may_submit = !self.run.targets.is_empty()
            && !self.schedule.deadline.is_calling
            && self.schedule.has_time_for_a_batch();
        if may_submit && self.pause.is_none() && !self.is_stopping() {
            self.submit(&open).await?;
        }
        let Some(open) = self.look().await? else { return Ok(true) };
        if self.pause.is_some() || self.is_stopping() {
            return Ok(false);
        }

        let is_waiting = open
            .iter()
            .any(|submission| self.watched.get(&submission.id).is_none_or(|watched| watched.stuck.is_none()));
        let goes_on_in_batches =
            may_submit && (is_waiting || !self.submissions.batchable(0, 1).await?.is_empty());
        if !goes_on_in_batches && !is_held_by_money && store.backlog(job).await?.lines > 0 {
            self.submissions.begin_calls().await?;
            self.shared.calls.send_replace(Calls::Drain);
        }
        if !open.is_empty() && !goes_on_in_batches && (!is_waiting || self.schedule.pauses_in().is_zero()) {
            self.pause = Some(Ending::Unfinished(self.why_unfinished(&open, is_held_by_money)));
        }
        Ok(open.is_empty() && !goes_on_in_batches)
    }

    /// Reads the clock, the totals and the open submissions. `None` if the job no longer has a deadline.
    async fn look(&mut self) -> Result<Option<Vec<Submission>>> {
        let (store, job) = (self.submissions.store, self.submissions.job);
        let open = store.submissions(job).await?;
        let Some(deadline) = store.deadline(job).await? else { return Ok(None) };
        let totals = store
            .job(&self.run.job.name)
            .await?
            .ok_or_else(|| anyhow!("the job was deleted from it while it was running"))?
            .totals;
        self.watched.retain(|id, _| open.iter().any(|submission| submission.id == *id));
        let answered = self.watched.values().map(|watched| watched.succeeded).sum();
        self.schedule.deadline = deadline;
        self.schedule.rows_left =
            (self.goal - totals.answered - totals.dead).max(0).unsigned_abs().saturating_sub(answered);

        let mut view = self.shared.view.borrow_mut();
        view.0 = totals;
        view.1.submitted =
            open.iter().filter(|submission| submission.has_rows()).map(|submission| submission.rows).sum();
        view.1.answered = answered;
        view.1.gives_up_in = self.schedule.gives_up_in();
        Ok(Some(open))
    }

    /// Whether the limits would cover ordinary calls in place of the open batches.
    async fn can_pay_for_calls(&self, open: &[Submission]) -> Result<bool> {
        let committed = self.submissions.committed().await?;
        let mut free = self.run.cap.map(|cap| cap.saturating_sub(committed));
        let (mut needed, mut freed) = (0_u64, 0_u64);
        for submission in open.iter().filter(|submission| submission.has_rows()) {
            // What the provider has answered is paid for at half price, and the rest in full.
            let answered =
                self.watched.get(&submission.id).map_or(0, |watched| watched.succeeded.min(submission.rows));
            let saved = submission.ordinary_cost / submission.rows.max(1) * answered / 2;
            needed = needed.saturating_add(submission.ordinary_cost - saved);
            freed = freed.saturating_add(submission.reserved);
            if let Some(remote) = self.remote(&submission.target) {
                free = free.into_iter().chain(remote.account.free_money().await).min();
            }
        }
        Ok(free.is_none_or(|free| needed <= free.saturating_add(freed)))
    }

    fn why_unfinished(&self, open: &[Submission], is_held_by_money: bool) -> String {
        let stuck = self.watched.values().find_map(|watched| watched.stuck.clone());
        let trouble = self.shared.view.borrow().1.trouble.clone();
        match (stuck, trouble) {
            (Some(cause), _) => cause,
            _ if is_held_by_money => "the provider has not finished, and --max-cost or the spend limit would not cover ordinary calls \
                                      in its place, so its batches are left running. Wait for them, or raise the limit"
                .into(),
            (_, Some(trouble)) => format!("the provider's Batch API is failing ({trouble}), and its rows may already be paid for"),
            _ if open.iter().any(|submission| matches!(submission.stage, crate::store::Stage::Creating { .. })) => {
                "the reply to a new batch was lost, and a running batch that may be this job's cannot be read until it ends. \
                 Its rows are not sent again, so that none is paid for twice"
                    .into()
            }
            _ => "the provider has not finished cancelling a batch. Its rows are not sent again, so that none is paid for twice".into(),
        }
    }

    fn warn_of_time(&self) {
        if self.schedule.is_beyond_calls()
            && !self.run.targets.is_empty()
            && !self.schedule.gives_up_in().is_zero()
        {
            (self.say)(&format!(
                "warning: ordinary calls would take about {}, so this job is in time only if the provider's batches are.",
                evenkeel_display::span(self.schedule.calls_take())
            ));
        }
    }

    fn remote(&self, target: &BatchTarget) -> Option<Remote> {
        Remote::new(&self.run.router, target, self.schedule.patience())
    }

    fn set_status(&self, status: &str) {
        let view = &mut self.shared.view.borrow_mut().1;
        view.status = status.into();
        view.trouble = None;
    }

    /// Not the provider's own words, which can quote the key or a prompt.
    fn note_trouble(&self, error: &evenkeel::Error) {
        self.shared.view.borrow_mut().1.trouble = Some(error.summary().to_string());
    }
}
