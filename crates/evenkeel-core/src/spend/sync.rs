//! A ledger's thread. It has one exchange with the store under way at a time, so the busier the process is, the more
//! calls share each.

use std::collections::BTreeMap;
use std::mem::take;
use std::pin::pin;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::{Condvar, Mutex};
use tokio::sync::{Notify, oneshot, watch};
use tokio::time::{Instant, sleep_until, timeout, timeout_at};

use super::Store;
use super::account::Account;
use super::ledger::MOST_QUEUED;
use super::store::{Batch, Note, Reply, UsageKey, UsageSums};

/// How often holds are renewed, totals are read again, and a store that is down is tried.
const HEARTBEAT: Duration = Duration::from_millis(250);
/// How many idle accounts are read at each heartbeat. They are only shown: a call always reads its own.
const IDLE_AT_A_BEAT: usize = 16;

/// What calls and the thread share.
pub(super) struct Shared {
    pub(super) id: u64,
    patience: Duration,
    pub(super) queue: Mutex<Queue>,
    pub(super) has_work: Notify,
    /// Whoever is opening the store reports a failure, so it is not logged.
    pub(super) is_opening: AtomicBool,
    pub(super) progress: watch::Sender<Progress>,
    /// Follows `progress`, for those who wait outside a runtime.
    has_progressed: Condvar,
}

#[derive(Default)]
pub(super) struct Progress {
    /// The number of the last batch that has ended, well or not.
    pub(super) done: u64,
    /// Why the store is down, if it is.
    pub(super) trouble: Option<Arc<str>>,
}

#[derive(Default)]
pub(super) struct Queue {
    pub(super) accounts: Vec<Weak<Account>>,
    changed: Vec<Arc<Account>>,
    pub(super) usage: BTreeMap<UsageKey, UsageSums>,
    pub(super) notes: Vec<Note>,
    pub(super) lookups: Vec<Lookup>,
    /// The number of the last batch that has been taken from here.
    pub(super) begun: u64,
    wants_everything: bool,
    is_closing: bool,
    next_idle: usize,
}

pub(super) struct Lookup {
    pub(super) keys: Vec<u128>,
    pub(super) answer: oneshot::Sender<Vec<Option<String>>>,
}

impl Queue {
    pub(super) fn push(&mut self, account: &Arc<Account>) {
        if !account.is_queued.swap(true, Relaxed) {
            self.changed.push(account.clone());
        }
    }

    /// Gives the number of a batch that leaves nothing for the next heartbeat.
    pub(super) fn ask_for_everything(&mut self) -> u64 {
        self.wants_everything = true;
        self.begun + 1
    }

    fn beat(&mut self) {
        self.accounts.retain(|account| account.strong_count() > 0);
        let idle = self.next_idle..self.next_idle + IDLE_AT_A_BEAT;
        self.next_idle = if idle.end < self.accounts.len() { idle.end } else { 0 };
        for place in 0..self.accounts.len() {
            // The first is the overall limit, if there is one.
            let is_due = |account: &Arc<Account>| {
                place == 0 || idle.contains(&place) || account.totals.lock().is_active()
            };
            if let Some(account) = self.accounts[place].upgrade().filter(is_due) {
                self.push(&account);
            }
        }
    }
}

impl Shared {
    pub(super) fn new(id: u64, patience: Duration) -> Self {
        Self {
            id,
            patience,
            queue: Mutex::default(),
            has_work: Notify::new(),
            is_opening: false.into(),
            progress: watch::Sender::default(),
            has_progressed: Condvar::new(),
        }
    }

    pub(super) fn start(self: &Arc<Self>, mut store: Box<dyn Store>) {
        let shared = self.clone();
        let run = move || match tokio::runtime::Builder::new_current_thread().enable_all().build() {
            Ok(runtime) => runtime.block_on(shared.run(&mut *store)),
            Err(cause) => shared.give_up(&cause),
        };
        if let Err(cause) = std::thread::Builder::new().name("evenkeel-ledger".into()).spawn(run) {
            self.give_up(&cause);
        }
    }

    fn give_up(&self, cause: &std::io::Error) {
        self.publish(Some(u64::MAX), Some(format!("the ledger's thread cannot be started: {cause}")));
    }

    pub(super) fn block_until(&self, number: u64, limit: Duration) -> Result<(), String> {
        let is_due = |_: &mut Queue| self.progress.borrow().done < number;
        if self.has_progressed.wait_while_for(&mut self.queue.lock(), is_due, limit).timed_out() {
            return Err(format!("the ledger did not answer in {} s", limit.as_secs()));
        }
        self.check()
    }

    /// Fails with the cause while the store is down.
    pub(super) fn check(&self) -> Result<(), String> {
        self.progress.borrow().trouble.as_deref().map_or(Ok(()), |cause| Err(cause.into()))
    }

    /// Has the thread write what is left and end, and waits for that unless the store is down.
    pub(super) fn close(&self) {
        self.queue.lock().is_closing = true;
        self.has_work.notify_one();
        if self.progress.borrow().trouble.is_none() {
            let _ = self.block_until(u64::MAX, self.patience);
        }
    }

    async fn run(&self, store: &mut dyn Store) {
        let (mut batch, mut next_beat) = (Batch::default(), Instant::now() + HEARTBEAT);
        loop {
            let is_beat = Instant::now() >= next_beat;
            if is_beat {
                next_beat = Instant::now() + HEARTBEAT;
            }
            let (accounts, lookups, is_last) = self.fill(&mut batch, is_beat);
            let is_up = self.exchange(store, &mut batch, accounts, lookups).await;
            if is_last {
                store.close().await;
                return self.publish(Some(u64::MAX), None);
            }
            match is_up {
                true => drop(timeout_at(next_beat, self.has_work.notified()).await),
                false => sleep_until(next_beat).await,
            }
        }
    }

    /// Adds what is queued to what `batch` still has from a failure.
    fn fill(&self, batch: &mut Batch, is_beat: bool) -> (Vec<Arc<Account>>, Vec<Lookup>, bool) {
        let mut queue = self.queue.lock();
        let takes_all = take(&mut queue.wants_everything) || is_beat || queue.is_closing;
        if takes_all {
            queue.beat();
        }
        queue.begun += 1;
        batch.number = queue.begun;
        if batch.usage.is_empty() {
            batch.usage = take(&mut queue.usage);
            batch.usage_number = batch.number;
        }
        if batch.notes.len() < MOST_QUEUED {
            batch.notes.append(&mut queue.notes);
        }
        let (mut accounts, lookups) = (take(&mut queue.changed), take(&mut queue.lookups));
        accounts.iter().for_each(|account| account.is_queued.store(false, Relaxed));
        let is_last = queue.is_closing;
        drop(queue);

        batch.lookups = lookups.iter().flat_map(|lookup| &lookup.keys).copied().collect();
        batch.reports.clear();
        accounts.retain(|account| {
            account.totals.lock().report(self.id).map(|report| batch.reports.push(report)).is_some()
        });
        (accounts, lookups, is_last)
    }

    /// False if the store failed.
    async fn exchange(
        &self,
        store: &mut dyn Store,
        batch: &mut Batch,
        accounts: Vec<Arc<Account>>,
        lookups: Vec<Lookup>,
    ) -> bool {
        let is_empty =
            accounts.is_empty() && lookups.is_empty() && batch.usage.is_empty() && batch.notes.is_empty();
        if is_empty && self.progress.borrow().trouble.is_none() {
            self.publish(Some(batch.number), None);
            return true;
        }
        let name = store.name();
        let result = {
            let mut exchanging = pin!(store.exchange(batch));
            match timeout(self.patience, &mut exchanging).await {
                Ok(result) => result,
                // It may still be applied, so it is seen through.
                Err(_) => {
                    self.publish(None, Some(format!("{name} does not answer")));
                    exchanging.await
                }
            }
        };
        let Reply { standings, notes } = match result {
            Ok(reply) => reply,
            Err(cause) => {
                let mut queue = self.queue.lock();
                accounts.iter().for_each(|account| queue.push(account));
                drop(queue);
                self.publish(Some(batch.number), Some(format!("{name} {cause}")));
                return false;
            }
        };
        for ((account, report), standing) in accounts.iter().zip(&batch.reports).zip(standings) {
            account.totals.lock().hear(self.id, report, standing);
            account.freed.notify_one();
        }
        if self.progress.borrow().trouble.is_some() {
            tracing::info!("{name} works again");
        }
        self.publish(Some(batch.number), None);
        let mut notes = notes.into_iter();
        for Lookup { keys, answer } in lookups {
            let _ = answer.send(notes.by_ref().take(keys.len()).collect());
        }
        batch.usage.clear();
        batch.notes.clear();
        true
    }

    fn publish(&self, done: Option<u64>, trouble: Option<String>) {
        let is_news = self.progress.borrow().trouble.is_none() && !self.is_opening.load(Relaxed);
        if let Some(cause) = trouble.as_ref().filter(|_| is_news) {
            tracing::warn!("the ledger is not being kept: {cause}");
        }
        self.progress.send_modify(|progress| {
            *progress = Progress { done: done.unwrap_or(progress.done), trouble: trouble.map(Into::into) };
        });
        // Taking the lock first means that no waiter is between its check and its sleep.
        drop(self.queue.lock());
        self.has_progressed.notify_all();
    }
}
