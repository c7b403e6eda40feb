//! Drains a job through the router. Each delivery is one call; trying again is the queue's business.
//!
//! The worker keeps a fixed number of calls open. The router decides how many of them reach the provider.

mod call;
mod policy;
mod redelivery;
mod store_sync;

use std::collections::{HashSet, VecDeque};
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
pub use call::CLIENT_HEADER;
pub use call::request;
use call::{Called, Reply};
pub use policy::Policy;
use redelivery::{Delivery, RedeliveryPolicy, Verdict};
pub use redelivery::{LONGEST_DEFERRAL, LONGEST_WAIT};
use store_sync::SyncResult;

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
    Stopped,
}

/// What a worker knows at one moment.
pub struct View {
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

pub struct Worker {
    store: Arc<Store>,
    router: Router,
    policy: Policy,
    id: WorkerId,
    job: Job,
    /// The rows from this one on are left alone.
    end: i64,
    redelivery: RedeliveryPolicy,

    /// Every row that this worker has leased. Each is ready, in a call, ended or on its way to the store.
    held: HashSet<i64>,
    ready: VecDeque<Lease>,
    calls: JoinSet<(Delivery, Called)>,
    ended: Vec<(i64, Disposition)>,
    spent: Spent,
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
    pub fn new(store: Arc<Store>, router: Router, policy: Policy, job: Job, end: i64) -> Self {
        let now = Instant::now();
        Self {
            store,
            router,
            policy,
            id: WorkerId::random(),
            job,
            end,
            redelivery: RedeliveryPolicy::new(policy),
            held: HashSet::new(),
            ready: VecDeque::new(),
            calls: JoinSet::new(),
            ended: Vec::new(),
            spent: Spent::default(),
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
            if asked == Stop::Gently || self.redelivery.pause.is_some() {
                self.wind_down();
            }
            self.start_calls();
            let is_drained = self.backlog.is_some_and(|backlog| backlog.lines == 0);
            if (is_drained || self.is_stopping()) && self.held.is_empty() && self.sync.is_empty() {
                let unfinished = self.redelivery.pause.map_or(Ending::Stopped, Ending::Paused);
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

    /// A call keeps its place until its result is committed, so a kill repeats no more than one width of calls.
    fn start_calls(&mut self) {
        while self.held.len() - self.ready.len() < self.policy.width()
            && let Some(lease) = self.ready.pop_front()
        {
            let delivery = self.redelivery.start(lease.number, lease.record);
            let calling = call::call(
                self.router.clone(),
                lease.line,
                self.policy.longest_wait(),
                self.recall.subscribe(),
            );
            self.calls.spawn(async move { (delivery, calling.await) });
        }
    }

    fn called(&mut self, (delivery, called): (Delivery, Called)) {
        self.spent.add(called.spent);
        let disposition = match called.reply {
            Reply::Recalled => release(delivery.record),
            Reply::Answer(outcome) => {
                self.redelivery.answered(delivery);
                Disposition::Settled(outcome)
            }
            Reply::Failure { error, dead_letter, may_repeat } => {
                match self.redelivery.failed(delivery, &error, self.backlog, Instant::now()) {
                    Verdict::Again { wait, record } if may_repeat => Disposition::Deferred { wait, record },
                    _ => Disposition::Settled(dead_letter),
                }
            }
        };
        self.ended.push((delivery.line, disposition));
    }

    fn sync_with_store(&mut self, now: Instant) {
        if !self.sync.is_empty() {
            return;
        }
        let is_short = !self.is_stopping() && self.ready.len() < self.policy.width();
        let wants_lines = is_short && (now >= self.look_at || !self.ended.is_empty());
        let must_renew = now >= self.renew_at;
        if !wants_lines && !must_renew && self.ended.is_empty() {
            return;
        }
        let mut exchange = self.exchange();
        if wants_lines {
            exchange.want = self.policy.width().saturating_mul(2) - self.ready.len();
        }
        if must_renew {
            exchange.renew = self.held.iter().copied().collect();
            self.renew_at = now + self.policy.visibility_timeout / 3;
        }
        self.sync_began = now;
        self.sync.spawn(store_sync::sync(self.store.clone(), exchange));
    }

    fn exchange(&mut self) -> Exchange {
        Exchange {
            job: self.job.id,
            worker: self.id,
            visibility_timeout: self.policy.visibility_timeout,
            ended: std::mem::take(&mut self.ended),
            spent: std::mem::take(&mut self.spent),
            renew: Vec::new(),
            want: 0,
            among: self.cursor..self.end,
        }
    }

    fn returned(&mut self, SyncResult { sent, got, backlog }: SyncResult) {
        self.job.totals = got.totals;
        for (line, _) in &sent.ended {
            self.held.remove(line);
        }
        if sent.want > 0 {
            let last = got.leases.last().filter(|_| got.leases.len() == sent.want);
            self.cursor = last.map_or(0, |lease| lease.number + 1);
            self.backlog = backlog.or(self.backlog);
            self.unleasable = backlog.filter(|_| last.is_none());
            let wait = self.unleasable.map_or(Duration::ZERO, |left| left.next_in.clamp(TICK / 20, TICK));
            self.look_at = Instant::now() + wait;
        }
        // After the machine has slept, a lease that ran out can come back while its call is still open.
        self.ready.extend(got.leases.into_iter().filter(|lease| self.held.insert(lease.number)));
    }

    fn wind_down(&mut self) {
        self.recall.send_if_modified(|is_recalled| !std::mem::replace(is_recalled, true));
        self.ended.extend(self.ready.drain(..).map(|lease| (lease.number, release(lease.record))));
    }

    /// Hangs up, saves what has ended and lets the other leases run out now, so the next run need not wait.
    async fn abandon(&mut self) -> Result<()> {
        self.calls.abort_all();
        if let Some(sync) = self.sync.join_next().await {
            self.returned(sync??);
        }
        let renew = self.held.drain().collect();
        let exchange = Exchange { renew, visibility_timeout: Duration::ZERO, ..self.exchange() };
        self.store.exchange(&exchange).await.map(drop)
    }

    fn view(&self) -> View {
        View {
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
