//! A local copy of the fleet's pauses, parking and open breakers, both received and published.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use super::Fleet;
use super::protocol::{Command, to_ms};
use evenkeel_core::fleet::{Gate, GateSubscription};
use evenkeel_core::lru::Lru;

const MOST_NOTICES: usize = 32_768;
/// Updates take time to arrive, so the same end time can seem later by this much when it is received again.
const DUPLICATE_MARGIN: Duration = Duration::from_millis(20);

#[derive(Default)]
pub(super) struct GateCache {
    notices: Mutex<Lru<u128, Notice, MOST_NOTICES>>,
    /// The generation of the newest notice, so that a scope can see without a lock that nothing has changed.
    generation: AtomicU64,
}

#[derive(Clone, Copy)]
struct Notice {
    key: u128,
    until: Option<Instant>,
    /// The end time that was cancelled, which a call still in flight must not publish again.
    lifted: Option<Instant>,
    is_own: bool,
    generation: u64,
}

impl Notice {
    fn step(&self, now: Instant) -> Command {
        Command::Gate {
            gate: format!("{:032x}", self.key),
            left_ms: self.until.map(|until| to_ms(until - now)),
        }
    }
}

impl GateCache {
    pub(super) fn hear(&self, gate: &str, until: Option<Instant>) {
        if let Ok(key) = u128::from_str_radix(gate, 16) {
            self.pin(key, until, false);
        }
    }

    /// Stores the notice, and returns it if it changed anything. The longest wait wins.
    fn pin(&self, key: u128, until: Option<Instant>, is_own: bool) -> Option<Notice> {
        let mut notices = self.notices.lock();
        let (old, lifted) = notices.get(key).map_or((None, None), |old| (old.until, old.lifted));
        let is_news = match until {
            Some(_) if is_own => until > old && until != lifted,
            Some(_) => until > old.map(|old| old + DUPLICATE_MARGIN),
            None => old.is_some(),
        };
        is_news.then(|| {
            let (generation, lifted) =
                (self.generation.fetch_add(1, Relaxed) + 1, old.filter(|_| until.is_none()));
            let notice = Notice { key, until, lifted, is_own, generation };
            notices.insert(key, notice);
            notice
        })
    }

    /// The notices that this member has published and that still apply.
    pub(super) fn own_steps(&self, now: Instant) -> Vec<Command> {
        let notices = self.notices.lock();
        let current = notices.values().filter(|notice| notice.is_own && notice.until > Some(now));
        current.map(|notice| notice.step(now)).collect()
    }
}

/// One scope's view of the [`GateCache`].
#[derive(Debug)]
pub(super) struct Subscription {
    fleet: Fleet,
    keys: [u128; 4],
    read_up_to: AtomicU64,
}

impl Subscription {
    /// Only hashes of the names are sent.
    pub(super) fn new(fleet: &Fleet, account: &[&[u8]], scope: &[&[u8]]) -> Self {
        let keys =
            [key("pause", account), key("parking", account), key("breaker", scope), key("headroom", account)];
        Self { fleet: fleet.clone(), keys, read_up_to: AtomicU64::new(0) }
    }
}

impl GateSubscription for Subscription {
    fn updates(&self) -> Vec<(Gate, Option<Instant>)> {
        self.fleet.start();
        let gate_cache = &self.fleet.member.gate_cache;
        if gate_cache.generation.load(Relaxed) == self.read_up_to.load(Relaxed) {
            return Vec::new();
        }
        let mut notices = gate_cache.notices.lock();
        let read = self.read_up_to.swap(gate_cache.generation.load(Relaxed), Relaxed);
        let unread = |gate: Gate| {
            let notice = notices.get(self.keys[gate as usize]).filter(|notice| notice.generation > read)?;
            Some((gate, notice.until))
        };
        Gate::ALL.into_iter().filter_map(unread).collect()
    }

    fn announce(&self, gate: Gate, until: Option<Instant>, now: Instant) {
        let member = &self.fleet.member;
        if let Some(notice) = member.gate_cache.pin(self.keys[gate as usize], until, true) {
            member.local.lock().send(notice.step(now));
        }
    }
}

fn key(gate: &str, parts: &[&[u8]]) -> u128 {
    let mut hasher = blake3::Hasher::new();
    for part in [gate.as_bytes()].iter().chain(parts) {
        hasher.update(&(part.len() as u64).to_le_bytes()).update(part);
    }
    let mut key = [0; 16];
    hasher.finalize_xof().fill(&mut key);
    u128::from_be_bytes(key)
}
