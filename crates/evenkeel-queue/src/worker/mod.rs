//! Drains a job through the router. Each delivery is one call; trying again is the queue's business.
//!
//! The worker keeps a fixed number of calls open. The router decides how many of them reach the provider.

mod call;
mod calls;
mod cost_cap;
mod policy;
mod redelivery;
mod store_sync;
mod task;
mod trial;

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use evenkeel::Error;
use evenkeel::router::Router;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until};

use crate::store::{
    Backlog, DeliveryCounts, Disposition, Exchange, Job, Lease, Spent, Store, Totals, WorkerId,
};
pub use call::request;
use calls::EndedCall;
use cost_cap::JobCost;
pub use policy::Policy;
use redelivery::RedeliveryPolicy;
pub(crate) use redelivery::is_account_fault;
pub use redelivery::{LONGEST_DEFERRAL, LONGEST_WAIT};
use store_sync::SyncResult;
pub(crate) use store_sync::persist;
pub use task::{Reading, Task, Verbatim};
pub(crate) use trial::TRIAL_ROWS;
pub use trial::{CommonFailure, Trial};

/// How often progress is reported, and an empty queue is looked at again.
const TICK: Duration = Duration::from_millis(200);
/// How long the store is given to take the leases back when the user will not wait.
const RELEASE_TIMEOUT: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stop {
    No,
    /// Start nothing more, and keep the answers of calls in flight.
    Gently,
    Now,
}

pub enum Ending {
    /// Every row is settled, by this worker or another.
    Drained,
    Paused(Error),
    /// The next call, which may cost `next` nanodollars, would pass the job's cap.
    Capped {
        next: u64,
    },
    /// The first rows all failed in the same way.
    Hopeless(CommonFailure),
    /// The rows that go through a Batch API cannot be finished, for this reason.
    Unfinished(String),
    Stopped,
}

impl Ending {
    pub fn no_batch_api(deployment: &str, cause: &str) -> Self {
        Self::Unfinished(format!(
            "`{deployment}` has no Batch API that evenkeel speaks ({}). --within needs OpenAI's or Anthropic's. To make \
             ordinary calls, leave it out",
            evenkeel_display::harmless(cause)
        ))
    }
}

/// What a worker knows at one moment.
#[derive(Default)]
pub struct View {
    /// Set while the run waits for a Batch API.
    pub batches: Option<crate::within::BatchView>,
    pub totals: Totals,
    pub open_calls: usize,
    /// Known while nothing can be leased.
    pub backlog: Option<Backlog>,
    /// What calls are being refused with.
    pub refusal: Option<Error>,
    /// How long the present exchange with the store has taken.
    pub store_wait: Duration,
    pub is_stopping: bool,
}

/// Calls that have ended and are not committed yet.
#[derive(Default)]
struct Uncommitted {
    calls: usize,
    spent: Spent,
}

pub struct Worker {
    store: Arc<Store>,
    router: Router,
    policy: Policy,
    id: WorkerId,
    job: Job,
    redelivery: RedeliveryPolicy,
    task: Arc<dyn Task>,
    cost: JobCost,
    trial: Option<Trial>,
    /// Why the cap or the trial has ended the run.
    halted: Option<Ending>,

    /// The size of every row that this worker has leased. Each is ready, in a call, held back by the trial, ended
    /// or on its way to the store.
    held: HashMap<i64, usize>,
    ready: VecDeque<Lease>,
    calls: JoinSet<EndedCall>,
    /// What the requests of those calls take beyond their rows, as attachments do.
    attached_bytes: usize,
    ended: Vec<(i64, Disposition)>,
    unsaved: Uncommitted,
    /// Those in the exchange that is under way.
    saving: Uncommitted,
    /// At most one exchange with the store, so whatever ends meanwhile shares the next commit.
    sync: JoinSet<Result<SyncResult>>,
    sync_began: Instant,
    /// Tells calls that still wait inside the router not to go out.
    recall: watch::Sender<bool>,

    /// The queue is swept from the first row to the last and round again, so a row that failed waits its turn.
    cursor: i64,
    /// What was left when the sweep began.
    backlog: Option<Backlog>,
    /// The same, while none of it can be leased.
    unleasable: Option<Backlog>,
    look_at: Instant,
    renew_at: Instant,
}

impl Worker {
    pub fn new(store: Arc<Store>, router: Router, policy: Policy, job: Job, id: WorkerId) -> Self {
        let now = Instant::now();
        Self {
            store,
            router,
            policy,
            id,
            job,
            redelivery: RedeliveryPolicy::new(policy),
            task: Arc::new(Verbatim),
            cost: JobCost::uncapped(),
            trial: None,
            halted: None,
            held: HashMap::new(),
            ready: VecDeque::new(),
            calls: JoinSet::new(),
            attached_bytes: 0,
            ended: Vec::new(),
            unsaved: Uncommitted::default(),
            saving: Uncommitted::default(),
            sync: JoinSet::new(),
            sync_began: now,
            recall: watch::Sender::new(false),
            cursor: 0,
            backlog: None,
            unleasable: None,
            look_at: now,
            renew_at: now + policy.visibility_timeout / 3,
        }
    }

    pub fn with_task(self, task: Arc<dyn Task>) -> Self {
        Self { task, ..self }
    }

    pub fn with_cost_cap(self, dollars: f64) -> Self {
        Self { cost: JobCost::capped(dollars, self.store.ledger(&self.job, self.id)), ..self }
    }

    pub fn with_trial(self, trial: Trial) -> Self {
        Self { trial: Some(trial), ..self }
    }

    /// An error is the store's. Nothing is lost by it: the leases run out, and the job resumes.
    pub async fn run(
        mut self,
        mut stop: watch::Receiver<Stop>,
        mut report: impl FnMut(View),
    ) -> Result<Ending> {
        let mut report_at = Instant::now();
        loop {
            let (now, asked) = (Instant::now(), *stop.borrow_and_update());
            if asked == Stop::Now {
                let _ = tokio::time::timeout(RELEASE_TIMEOUT, self.abandon()).await;
                return Ok(Ending::Stopped);
            }
            let is_paused = asked == Stop::Gently || self.redelivery.pause.is_some();
            if !is_paused && self.halted.is_none() {
                self.start_calls();
            }
            if is_paused || self.halted.is_some() {
                self.wind_down();
            } else if self.has_run_out_of_rows_to_try() {
                self.end_short_trial();
            }
            let is_drained = self.backlog.is_some_and(|backlog| backlog.lines == 0);
            if (is_drained || self.is_stopping()) && self.held.is_empty() && self.sync.is_empty() {
                self.cost.flush().await;
                let unfinished =
                    self.halted.or(self.redelivery.pause.map(Ending::Paused)).unwrap_or(Ending::Stopped);
                return Ok(if is_drained { Ending::Drained } else { unfinished });
            }
            self.sync_with_store(now);
            if now >= report_at {
                report(self.view());
                report_at = now + TICK;
            }

            let timers = [self.look_at, self.renew_at];
            let wake = timers.into_iter().filter(|&at| at > now).fold(report_at, Instant::min);
            tokio::select! {
                biased;
                Ok(()) = stop.changed() => {}
                Some(sync) = self.sync.join_next() => self.returned(sync??),
                Some(called) = self.calls.join_next() => self.called(called?),
                () = sleep_until(wake) => {}
            }
            while let Some(called) = self.calls.try_join_next() {
                self.called(called?);
            }
        }
    }

    fn is_stopping(&self) -> bool {
        *self.recall.borrow()
    }

    /// Whether the trial has held back all that this worker has, and no other row is left for it.
    fn has_run_out_of_rows_to_try(&self) -> bool {
        self.trial
            .as_ref()
            .is_some_and(|trial| !trial.failed.is_empty() && trial.failed.len() == self.held.len())
            && self.unleasable.is_some_and(|left| left.lines == left.leased)
    }

    fn sync_with_store(&mut self, now: Instant) {
        if !self.sync.is_empty() {
            return;
        }
        let rows = self.policy.width().saturating_mul(self.task.rows_per_call());
        let room = self.policy.bytes_in_hand.saturating_sub(self.held.values().sum());
        let is_short = !self.is_stopping() && self.ready.len() < rows && room > 0;
        let wants_lines = is_short && (now >= self.look_at || !self.ended.is_empty());
        let must_renew = now >= self.renew_at;
        if !wants_lines && !must_renew && self.ended.is_empty() {
            return;
        }
        let mut exchange = self.exchange();
        if wants_lines {
            exchange.want = rows.saturating_mul(2) - self.ready.len();
            exchange.want_bytes = room;
        }
        if must_renew {
            exchange.renew = self.held.keys().copied().collect();
            self.renew_at = now + self.policy.visibility_timeout / 3;
        }
        self.sync_began = now;
        self.sync.spawn(store_sync::sync(self.store.clone(), exchange));
    }

    fn exchange(&mut self) -> Exchange {
        self.saving = std::mem::take(&mut self.unsaved);
        self.saving.spent.nanodollars = self.cost.take_unsaved();
        Exchange {
            job: self.job.id,
            worker: self.id,
            visibility_timeout: self.policy.visibility_timeout,
            ended: std::mem::take(&mut self.ended),
            spent: self.saving.spent,
            renew: Vec::new(),
            want: 0,
            want_bytes: 0,
            first_line: self.cursor,
        }
    }

    fn returned(&mut self, SyncResult { sent, got, backlog }: SyncResult) {
        // Another worker's answer shows that the job can work.
        if got.totals.answered > self.job.totals.answered {
            self.end_trial();
        }
        (self.job.totals, self.saving) = (got.totals, Uncommitted::default());
        for (line, disposition) in sent.ended {
            match disposition {
                Disposition::Repaired(lease) => self.ready.push_front(lease),
                Disposition::Starting(lease) if got.started.contains(&line) => {
                    self.ready.push_front(Lease { is_started: true, ..lease });
                }
                _ => _ = self.held.remove(&line),
            }
        }
        if sent.want > 0 {
            let bytes: usize = got.leases.iter().map(|lease| lease.line.body.len()).sum();
            let last =
                got.leases.last().filter(|_| got.leases.len() == sent.want || bytes >= sent.want_bytes);
            self.cursor = last.map_or(0, |lease| lease.number + 1);
            self.backlog = backlog.or(self.backlog);
            self.unleasable = backlog.filter(|_| last.is_none());
            let wait = self.unleasable.map_or(Duration::ZERO, |left| left.next_in.clamp(TICK / 20, TICK));
            self.look_at = Instant::now() + wait;
        }
        // After the machine has slept, a lease that ran out can come back while its call is still open.
        let is_new = |lease: &Lease| self.held.insert(lease.number, lease.line.body.len()).is_none();
        self.ready.extend(got.leases.into_iter().filter(is_new));
    }

    fn wind_down(&mut self) {
        self.recall.send_if_modified(|is_recalled| !std::mem::replace(is_recalled, true));
        self.ended.extend(self.ready.drain(..).map(|lease| (lease.number, release(lease.record))));
        let held_back = self.trial.iter_mut().flat_map(|trial| trial.failed.drain(..));
        self.ended.extend(held_back.map(|(line, record, _)| (line, release(record))));
    }

    /// Hangs up, saves what has ended and lets the other leases run out now, so the next run need not wait.
    async fn abandon(&mut self) -> Result<()> {
        self.calls.shutdown().await;
        self.cost.flush().await;
        if let Some(sync) = self.sync.join_next().await {
            self.returned(sync??);
        }
        let renew = self.held.drain().map(|(line, _)| line).collect();
        let exchange = Exchange { renew, visibility_timeout: Duration::ZERO, ..self.exchange() };
        self.store.exchange(&exchange).await.map(drop)
    }

    fn view(&self) -> View {
        View {
            batches: None,
            totals: self.job.totals,
            open_calls: self.calls.len(),
            backlog: self.unleasable,
            refusal: self.redelivery.refusal(),
            store_wait: if self.sync.is_empty() { Duration::ZERO } else { self.sync_began.elapsed() },
            is_stopping: self.is_stopping(),
        }
    }
}

fn release(record: DeliveryCounts) -> Disposition {
    Disposition::Deferred { wait: Duration::ZERO, record }
}
