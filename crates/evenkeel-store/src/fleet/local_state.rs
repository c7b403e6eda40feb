//! This member's own state: everything that it has claimed, and the steps that have not been sent to the server
//! yet.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use tokio::sync::{Notify, watch};
use tokio::time::Instant;

use super::pool::{LimiterState, Waiting};
use super::protocol::{Command, SharedLimits, Update, from_ms};
use evenkeel_core::fleet::ClaimStatus;
use evenkeel_core::time::after;

/// Keeps each run of the script short, since the server does nothing else meanwhile.
const MOST_STEPS: usize = 256;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Mode {
    /// Claims wait for the first connection.
    Starting,
    /// The server decides, but has not answered yet.
    Joining,
    Joined,
    /// The last steps are on their way, and claims wait to be served alone.
    Leaving,
    /// This member decides, within its share.
    Alone,
}

pub(super) struct LocalState {
    pub(super) mode: Mode,
    pub(super) members: u32,
    pub(super) pools: BTreeMap<String, LimiterState>,
    outbox: VecDeque<Command>,
    last_number: u64,
    pub(super) has_steps: Arc<Notify>,
    pub(super) timers_changed: Arc<Notify>,
    /// False when alone.
    pub(super) is_sharing: watch::Sender<bool>,
}

impl Default for LocalState {
    fn default() -> Self {
        Self {
            mode: Mode::Alone,
            members: 1,
            pools: BTreeMap::new(),
            outbox: VecDeque::new(),
            last_number: 0,
            has_steps: Arc::default(),
            timers_changed: Arc::default(),
            is_sharing: watch::Sender::new(false),
        }
    }
}

impl LocalState {
    /// A number for a claim or a session, above every earlier one.
    pub(super) fn next_number(&mut self) -> u64 {
        self.last_number += 1;
        self.last_number
    }

    pub(super) fn set_mode(&mut self, mode: Mode) {
        self.mode = mode;
        self.is_sharing.send_replace(mode != Mode::Alone);
    }

    /// Without a connection the step is dropped, because joining again sends the whole state.
    pub(super) fn send(&mut self, step: Command) {
        if matches!(self.mode, Mode::Joining | Mode::Joined) {
            self.outbox.push_back(step);
            self.has_steps.notify_one();
        }
    }

    pub(super) fn next_batch(&mut self) -> Option<Vec<Command>> {
        let size = self.outbox.len().min(MOST_STEPS);
        (size > 0).then(|| self.outbox.drain(..size).collect())
    }

    pub(super) fn pool(&mut self, terms: &SharedLimits, now: Instant) -> &mut LimiterState {
        let pool = self.pools.entry(terms.line.clone()).or_insert_with(|| LimiterState::new(terms, now));
        pool.follow(terms, now);
        pool
    }

    pub(super) fn ask(&mut self, waiting: Waiting, now: Instant) {
        let (line, id) = (waiting.want.terms.line.clone(), waiting.want.id);
        self.send(waiting.step(now));
        self.pool(&waiting.want.terms, now).enqueue(waiting, now);
        if let (Mode::Alone, Some(pool)) = (self.mode, self.pools.get_mut(&line)) {
            pool.place_alone(id, self.members, now);
            self.timers_changed.notify_one();
        }
    }

    /// Ends a claim, whatever became of it. `used` is the tokens of a call that was sent.
    pub(super) fn release(&mut self, line: &str, id: u64, used: Option<u64>, now: Instant) {
        let Some(pool) = self.pools.get_mut(line) else { return };
        let Some((want, was_running)) = pool.remove(id) else { return };
        let unused = used.map_or(want.cost, |tokens| [0.0, want.cost[1] - tokens as f64]);
        if self.mode == Mode::Alone {
            if was_running {
                pool.give_alone(unused, self.members, now);
            }
            pool.serve_alone(self.members, now);
            self.timers_changed.notify_one();
        }
        self.send(Command::Release { id, unused });
    }

    pub(super) fn hear(&mut self, update: Update, now: Instant) {
        let (line, id, status) = match update {
            Update::Granted { line, id } => (line, id, ClaimStatus::Granted),
            Update::Queued { line, id, wait_ms } => (line, id, ClaimStatus::Queued(from_ms(wait_ms))),
            Update::Late { line, id, wait_ms } => (line, id, ClaimStatus::Late(from_ms(wait_ms))),
            Update::Wake { line, in_ms } => {
                self.pools.entry(line).and_modify(|pool| pool.wake_at = Some(after(now, from_ms(in_ms))));
                return self.timers_changed.notify_one();
            }
            Update::Levels { line, levels } => {
                self.pools.entry(line).and_modify(|pool| pool.set_levels(levels, now));
                return;
            }
            Update::Members { count } => return self.members = count.max(1),
            Update::Gate { .. } | Update::Forgotten | Update::Unknown => return,
        };
        if let Some(pool) = self.pools.get_mut(&line) {
            pool.decide(id, status);
        }
    }

    /// Serves the queues that are due, and returns when the next one is.
    pub(super) fn serve_due(&mut self, now: Instant) -> Option<Instant> {
        let mut steps = Vec::new();
        for pool in self.pools.values_mut() {
            match pool.wake_at.take_if(|due| *due <= now) {
                Some(_) if self.mode == Mode::Alone => pool.serve_alone(self.members, now),
                Some(_) => steps.extend(pool.renew(false)),
                None => {}
            }
        }
        steps.into_iter().for_each(|step| self.send(step));
        self.pools.values().filter_map(|pool| pool.wake_at).min()
    }

    pub(super) fn beat(&mut self, renews: bool) {
        self.outbox.push_back(Command::Beat);
        self.outbox.extend(self.pools.values().filter_map(|pool| pool.renew(renews)));
    }

    /// Sends the server the whole state, which it may have lost: `gates`, running calls, then waiting calls.
    pub(super) fn join(&mut self, gates: Vec<Command>, now: Instant) {
        self.set_mode(Mode::Joining);
        self.outbox.push_back(Command::Join { members: self.members });
        self.outbox.extend(gates);
        self.outbox.extend(self.pools.values_mut().flat_map(|pool| pool.restate(now)));
        self.outbox.extend(self.pools.values().flat_map(|pool| pool.ask_again(now)));
    }

    pub(super) fn leave(&mut self) {
        self.set_mode(Mode::Leaving);
        self.outbox.push_back(Command::Leave);
    }

    pub(super) fn go_alone(&mut self, now: Instant) {
        if self.mode != Mode::Alone {
            self.set_mode(Mode::Alone);
            self.outbox.clear();
            self.pools.values_mut().for_each(|pool| pool.go_alone(self.members, now));
            self.timers_changed.notify_one();
        }
    }
}
