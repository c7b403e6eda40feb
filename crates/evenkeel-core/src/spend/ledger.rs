//! The ledger keeps what must outlast a process: the limits' totals, each day's usage, and notes on what providers
//! store. Calls only leave things in its queue. A thread of its own takes them to the store.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::oneshot;

use super::account::Account;
use super::store::{NOTE_DAYS, Note, OTHER_MODELS, UsageKey, UsageSums};
use super::sync::{Lookup, Shared};
use super::{Payer, Period, Store};

/// The most notes, and rows of usage, that wait for a store that is down.
pub(super) const MOST_QUEUED: usize = 100_000;
/// Callers choose the names of models, and a store's size must not be up to them.
const LONGEST_MODEL: usize = 200;
/// How long a request waits for a note to be read or written.
const NOTE_TIMEOUT: Duration = Duration::from_secs(2);
/// How long a start waits for the store, which may have a large file to check.
const OPEN_TIMEOUT: Duration = Duration::from_secs(60);

/// Where something that a provider stores was made, and for which named client.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Origin {
    pub deployment: Arc<str>,
    pub owner: Option<Arc<str>>,
}

/// How the store is.
pub(super) enum Link {
    Up,
    /// It is down, and each process may spend its share of what was left.
    Shared {
        among: u32,
        cause: Arc<str>,
    },
    Down(Arc<str>),
}

/// Clones are one ledger, and dropping the last waits until all is written. The default one keeps nothing.
#[derive(Clone, Default)]
pub struct Ledger(Option<Arc<Handle>>);

struct Handle {
    shared: Arc<Shared>,
    /// Until the thread is started, which is when there is first something to do.
    store: Mutex<Option<Box<dyn Store>>>,
    sharers: Option<Box<dyn Fn() -> u32 + Send + Sync>>,
    /// How many accounts each payer has had.
    serials: Mutex<BTreeMap<Payer, usize>>,
}

impl Ledger {
    /// Nothing is opened until it is needed.
    pub fn new(store: impl Store) -> Self {
        static LAST_ID: AtomicU64 = AtomicU64::new(0);
        Self(Some(Arc::new(Handle {
            shared: Arc::new(Shared::new(LAST_ID.fetch_add(1, Relaxed), store.patience())),
            sharers: store.sharers(),
            store: Mutex::new(Some(Box::new(store))),
            serials: Mutex::default(),
        })))
    }

    #[inline]
    pub fn keeps_anything(&self) -> bool {
        self.0.is_some()
    }

    pub(super) fn is(&self, other: &Self) -> bool {
        self.0.as_ref().map(Arc::as_ptr) == other.0.as_ref().map(Arc::as_ptr)
    }

    pub fn is_shared_by_fleet(&self) -> bool {
        self.0.as_ref().is_some_and(|handle| handle.sharers.is_some())
    }

    pub(super) fn link(&self) -> Link {
        let Some(handle) = &self.0 else { return Link::Up };
        let trouble = handle.shared.progress.borrow().trouble.clone();
        match (trouble, &handle.sharers) {
            (None, _) => Link::Up,
            (Some(cause), Some(sharers)) => Link::Shared { among: sharers(), cause },
            (Some(cause), None) => Link::Down(cause),
        }
    }

    /// Keeps `account` from now on.
    pub(super) fn add(&self, account: &Arc<Account>) {
        let Some(handle) = &self.0 else { return };
        let (mut totals, mut serials) = (account.totals.lock(), handle.serials.lock());
        let serial = serials.entry(totals.payer.clone()).or_default();
        totals.move_to(handle.shared.id, *serial);
        *serial += 1;
        drop((totals, serials));
        handle.shared.queue.lock().accounts.push(Arc::downgrade(account));
        account.is_queued.store(false, Relaxed);
        self.enqueue(account);
        self.wake();
    }

    /// Has the next batch report `account`, and gives that batch's number.
    pub(super) fn enqueue(&self, account: &Arc<Account>) -> u64 {
        let Some(handle) = &self.0 else { return 0 };
        let mut queue = handle.shared.queue.lock();
        queue.push(account);
        queue.begun + 1
    }

    /// Has what is queued sent now, and not at the next heartbeat.
    pub(super) fn wake(&self) {
        let Some(handle) = &self.0 else { return };
        if let Some(store) = handle.store.lock().take() {
            handle.shared.start(store);
        }
        handle.shared.has_work.notify_one();
    }

    /// Returns when the batch of that number has been answered, or the store is down.
    pub(super) async fn written(&self, number: u64) {
        let Some(handle) = &self.0 else { return };
        let mut progress = handle.shared.progress.subscribe();
        let _ = progress.wait_for(|progress| progress.done >= number || progress.trouble.is_some()).await;
    }

    /// Asks for one more batch, unless the ledger has never been used.
    fn ask_for_batch(&self) -> Option<(&Shared, u64)> {
        let handle = self.0.as_ref().filter(|handle| handle.store.lock().is_none())?;
        let number = handle.shared.queue.lock().ask_for_everything();
        self.wake();
        Some((&handle.shared, number))
    }

    /// Blocks until the store is known to take a limit. The error names the store and the cause, and is not logged.
    pub fn open(&self) -> Result<(), String> {
        let Some(handle) = &self.0 else { return Ok(()) };
        if !handle.serials.lock().is_empty() {
            return handle.shared.check();
        }
        handle.shared.is_opening.store(true, Relaxed);
        let probe = Account::new(Payer::Job, None, Period::Day);
        self.add(&probe);
        let opened = self.write_now();
        handle.shared.is_opening.store(false, Relaxed);
        opened
    }

    /// Blocks until the store has what is queued. The error names the store and the cause.
    pub fn write_now(&self) -> Result<(), String> {
        self.ask_for_batch().map_or(Ok(()), |(shared, number)| shared.block_until(number, OPEN_TIMEOUT))
    }

    /// Waits until all that has been recorded is written, or until the store has failed to answer.
    pub async fn flush(&self) {
        if let Some((_, number)) = self.ask_for_batch() {
            self.written(number).await;
        }
    }

    pub(crate) fn record_usage(&self, mut key: UsageKey, sums: UsageSums) {
        let Some(handle) = &self.0 else { return };
        if key.model.len() > LONGEST_MODEL {
            key.model = key.model[..key.model.floor_char_boundary(LONGEST_MODEL)].into();
        }
        let mut queue = handle.shared.queue.lock();
        if queue.usage.len() >= MOST_QUEUED && !queue.usage.contains_key(&key) {
            key.model = OTHER_MODELS.into();
        }
        let is_first = queue.accounts.is_empty() && queue.begun == 0;
        queue.usage.entry(key).or_default().add(sums);
        drop(queue);
        // After the first, these go with a limit's batch or with the next heartbeat.
        if is_first {
            self.wake();
        }
    }

    /// Stores `text` unless the key has one, or with `None` deletes it. It does not wait.
    pub fn write_note(&self, key: u128, text: Option<String>) {
        self.queue_note(Note { key, text, days: NOTE_DAYS });
    }

    fn queue_note(&self, note: Note) {
        let Some(handle) = &self.0 else { return };
        let mut queue = handle.shared.queue.lock();
        if queue.notes.len() < MOST_QUEUED {
            queue.notes.push(note);
        }
        drop(queue);
        self.wake();
    }

    pub async fn read_notes(&self, keys: &[u128]) -> Result<Vec<Option<String>>, String> {
        let Some(handle) = self.0.as_ref().filter(|_| !keys.is_empty()) else {
            return Ok(vec![None; keys.len()]);
        };
        handle.shared.check()?;
        let (answer, answered) = oneshot::channel();
        handle.shared.queue.lock().lookups.push(Lookup { keys: keys.to_vec(), answer });
        self.wake();
        match tokio::time::timeout(NOTE_TIMEOUT, answered).await {
            Ok(Ok(notes)) => Ok(notes),
            _ => handle.shared.check().and(Err("the ledger did not answer in time".into())),
        }
    }

    /// Notes where `id` was made, without waiting. The first record of an id stands.
    pub fn record_origin(&self, id: u128, origin: Origin, days: u64) {
        if self.keeps_anything() {
            // A client's name has no line break.
            let text = format!("{}\n{}", origin.owner.as_deref().unwrap_or_default(), origin.deployment);
            self.queue_note(Note { key: id, text: Some(text), days });
        }
    }

    /// The origin of each of `ids`, in order.
    pub async fn origins(&self, ids: &[u128]) -> Result<Vec<Option<Origin>>, String> {
        let read = |note: Option<String>| {
            let (owner, deployment) = note.as_ref()?.split_once('\n')?;
            Some(Origin { deployment: deployment.into(), owner: (!owner.is_empty()).then(|| owner.into()) })
        };
        Ok(self.read_notes(ids).await?.into_iter().map(read).collect())
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        if self.store.get_mut().is_none() {
            self.shared.close();
        }
    }
}

impl fmt::Debug for Ledger {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Ledger").finish_non_exhaustive()
    }
}
