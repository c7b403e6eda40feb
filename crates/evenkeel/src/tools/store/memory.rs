//! The ledger in memory, for one process.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::future::ready;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use super::{CallState, RunId, Store, StoreFuture};
use crate::tools::{LedgerError, ToolCall, ToolKey, UnknownOutcome};

const MAX_ENTRIES: usize = 1_000_000;

#[derive(Default)]
pub(crate) struct Memory(Mutex<BTreeMap<ToolKey, Entry>>);

struct Entry {
    call: ToolCall,
    started: Instant,
    /// The run that holds the entry, and the end of its lease.
    holder: Option<(RunId, Instant)>,
    finished: Option<(String, Instant)>,
}

impl Entry {
    fn new(call: &ToolCall) -> Self {
        Self { call: call.clone(), started: Instant::now(), holder: None, finished: None }
    }

    fn lease_to(&mut self, run: RunId, lease: Duration) {
        self.holder = Some((run, Instant::now() + lease));
    }

    fn finish(&mut self, result: &str) {
        self.holder = None;
        self.finished.get_or_insert_with(|| (result.to_owned(), Instant::now()));
    }

    fn is_held_by(&self, run: RunId) -> bool {
        self.holder.is_some_and(|(holder, _)| holder == run)
    }

    fn is_leased(&self) -> bool {
        self.holder.is_some_and(|(_, until)| until > Instant::now())
    }

    fn is_unknown(&self) -> bool {
        self.finished.is_none() && !self.is_leased()
    }
}

fn done<'a, T: Send + 'a>(value: T) -> StoreFuture<'a, T> {
    Box::pin(ready(Ok(value)))
}

impl Memory {
    fn update(&self, key: &ToolKey, when: impl Fn(&Entry) -> bool, change: impl Fn(&mut Entry)) -> bool {
        self.0.lock().get_mut(key).filter(|entry| when(entry)).map(change).is_some()
    }

    fn remove(&self, key: &ToolKey, when: impl Fn(&Entry) -> bool) -> bool {
        let mut entries = self.0.lock();
        entries.get(key).is_some_and(when) && entries.remove(key).is_some()
    }
}

impl Store for Memory {
    fn read<'a>(&'a self, key: &'a ToolKey) -> StoreFuture<'a, Option<CallState>> {
        done(self.0.lock().get(key).map(|entry| {
            CallState::new(entry.finished.as_ref().map(|(result, _)| result.clone()), entry.is_leased())
        }))
    }

    fn start<'a>(&'a self, call: &'a ToolCall, run: RunId, lease: Duration) -> StoreFuture<'a, bool> {
        let mut entries = self.0.lock();
        if entries.contains_key(&call.key) {
            return done(false);
        }
        if entries.len() >= MAX_ENTRIES {
            let full =
                format!("it is full, with {MAX_ENTRIES} entries in memory. Call `expire` to drop old ones");
            return Box::pin(ready(Err(LedgerError::Store(full.into()))));
        }
        entries.entry(call.key.clone()).or_insert(Entry::new(call)).lease_to(run, lease);
        done(true)
    }

    fn restart<'a>(&'a self, key: &'a ToolKey, run: RunId, lease: Duration) -> StoreFuture<'a, bool> {
        done(self.update(key, Entry::is_unknown, |entry| entry.lease_to(run, lease)))
    }

    fn renew<'a>(&'a self, key: &'a ToolKey, run: RunId, lease: Duration) -> StoreFuture<'a, ()> {
        self.update(key, |entry| entry.is_held_by(run), |entry| entry.lease_to(run, lease));
        done(())
    }

    fn abandon<'a>(&'a self, key: &'a ToolKey, run: RunId) -> StoreFuture<'a, ()> {
        self.update(key, |entry| entry.is_held_by(run), |entry| entry.holder = None);
        done(())
    }

    fn release<'a>(&'a self, key: &'a ToolKey, run: RunId) -> StoreFuture<'a, ()> {
        self.remove(key, |entry| entry.is_held_by(run));
        done(())
    }

    fn finish<'a>(&'a self, call: &'a ToolCall, result: &'a str) -> StoreFuture<'a, ()> {
        self.0.lock().entry(call.key.clone()).or_insert_with(|| Entry::new(call)).finish(result);
        done(())
    }

    fn settle<'a>(&'a self, key: &'a ToolKey, result: Option<&'a str>) -> StoreFuture<'a, bool> {
        done(match result {
            Some(result) => self.update(key, Entry::is_unknown, |entry| entry.finish(result)),
            None => self.remove(key, Entry::is_unknown),
        })
    }

    fn unknown(&self, limit: u16) -> StoreFuture<'_, Vec<UnknownOutcome>> {
        let (entries, now) = (self.0.lock(), Instant::now());
        let unknown = entries.values().filter(|entry| entry.is_unknown()).map(|entry| {
            let ToolCall { key, operation, tool, subject, .. } = entry.call.clone();
            UnknownOutcome { key, operation, tool, subject, age: now - entry.started }
        });
        let mut unknown: Vec<_> = unknown.collect();
        unknown.sort_by_key(|outcome| Reverse(outcome.age));
        unknown.truncate(limit.into());
        done(unknown)
    }

    fn expire(&self, age: Duration) -> StoreFuture<'_, u64> {
        let mut entries = self.0.lock();
        let before = entries.len();
        entries.retain(|_, entry| entry.finished.as_ref().is_none_or(|(_, at)| at.elapsed() < age));
        done((before - entries.len()) as u64)
    }
}
