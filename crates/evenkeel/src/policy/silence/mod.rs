//! Notices when a deployment's calls have been silent for too long, so that another attempt can race them.

use std::collections::VecDeque;
use std::time::Duration;

use tokio::time::Instant;

use super::baseline::{Baseline, SHORTEST_USUAL};
use super::budget::RetryBudget;
use crate::Usage;
use crate::time::after;

/// The usual time of a deployment that has no history, unless callers show that they wait less.
pub(crate) const USUAL_WHEN_NEW: Duration = Duration::from_secs(60);
/// A call that is late alone is given at least this long.
const SHORTEST_LOST: Duration = Duration::from_secs(10);
/// This many overdue calls, or callers who gave up, are no coincidence.
const QUORUM: usize = 3;
/// The most losers of races that are left to finish at once.
const MOST_KEPT_LOSERS: u32 = 2;
/// A deployment that has been slow for this long has a new normal pace.
const SLOWNESS_FADES: Duration = Duration::from_secs(300);
/// While no loser can be left to finish, the usual time doubles this often.
const STRETCH_EVERY: Duration = Duration::from_secs(60);
/// The share of calls that may be raced for being late alone, beyond ten in ten seconds.
const LOST_SHARE: f64 = 0.05;
/// Reading a prompt is about this many times quicker, for each token, than writing an answer.
const READING_SPEED: u64 = 32;

/// One call, as far as silence is concerned.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Timing {
    /// Calls are numbered from 1 as they are sent.
    number: u64,
    pub(crate) sent_at: Instant,
    is_stream: bool,
}

/// Why a call is overdue.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Overdue {
    /// The whole deployment has gone quiet.
    Stalled,
    /// This call alone seems to be lost.
    Lost,
}

/// A deployment's normal answer times, and the calls that it has yet to answer.
#[derive(Debug)]
pub(crate) struct Silence {
    /// Of plain calls, and of streams.
    baselines: [Baseline; 2],
    /// The running calls of each kind that were sent after the newest answered one, oldest first.
    unanswered: [VecDeque<Timing>; 2],
    last_sent: u64,
    newest_answered: u64,
    /// The call whose answer ended the last stall. Those sent before it were lost in the stall.
    stall_ended_by: u64,
    /// The shortest waits after which callers have given up since the last answer, in order.
    hang_ups: Vec<Duration>,
    /// When it first lost a race since its last answer at a normal pace.
    outrun_since: Option<Instant>,
    /// How many times the usual time has doubled because no loser of a race has finished.
    stretches: u32,
    kept_losers: u32,
    lost_races: RetryBudget,
}

impl Silence {
    pub(crate) fn new() -> Self {
        Self {
            baselines: Default::default(),
            unanswered: Default::default(),
            last_sent: 0,
            newest_answered: 0,
            stall_ended_by: 0,
            hang_ups: Vec::new(),
            outrun_since: None,
            stretches: 0,
            kept_losers: 0,
            lost_races: RetryBudget::new(LOST_SHARE),
        }
    }

    pub(crate) fn send(&mut self, is_stream: bool, now: Instant) -> Timing {
        self.last_sent += 1;
        let call = Timing { number: self.last_sent, sent_at: now, is_stream };
        self.unanswered[usize::from(is_stream)].push_back(call);
        self.lost_races.deposit(0, now);
        call
    }

    /// The call is no longer waited for, however it ended.
    pub(crate) fn end(&mut self, call: Timing) {
        let unanswered = &mut self.unanswered[usize::from(call.is_stream)];
        if let Ok(index) = unanswered.binary_search_by_key(&call.number, |other| other.number) {
            unanswered.remove(index);
        }
    }

    /// Records a stream's first token. False if only the whole answer can show whether the deployment is healthy.
    pub(crate) fn first_token(&mut self, call: Timing, at: Instant) -> bool {
        let is_in_doubt = self.outrun_since.is_some() && at - call.sent_at > self.usual(call.is_stream, None);
        if is_in_doubt {
            self.end(call);
        } else {
            self.accept(call, at);
        }
        !is_in_doubt
    }

    /// Records a whole answer, whose first token came at `began` unless that was accepted already. False if it was
    /// slow: it lost a race, or would have, and not because it is long.
    pub(crate) fn answered(
        &mut self,
        call: Timing,
        began: Option<Instant>,
        usage: Option<Usage>,
        now: Instant,
    ) -> bool {
        let (took, baseline) = (now - call.sent_at, &mut self.baselines[usize::from(call.is_stream)]);
        let tokens = usage.map(|usage| usage.output.saturating_add(usage.input / READING_SPEED).max(1));
        let pace = tokens.map(|tokens| took.as_secs_f32() / tokens as f32);
        if let Some(since) = self.outrun_since
            && took > SHORTEST_USUAL
            && pace.is_some_and(|pace| baseline.is_slow(pace))
        {
            if now - since < SLOWNESS_FADES {
                self.end(call);
                return false;
            }
            baseline.forget_pace();
        }
        pace.inspect(|&pace| baseline.note_pace(pace));
        began.inspect(|&began| self.accept(call, began));
        true
    }

    fn accept(&mut self, call: Timing, at: Instant) {
        self.baselines[usize::from(call.is_stream)].note_time(at - call.sent_at);
        if self.longest_silence(at) > Some(SHORTEST_USUAL) && self.late_calls(None, at) >= QUORUM {
            self.stall_ended_by = self.stall_ended_by.max(call.number);
        }
        self.newest_answered = self.newest_answered.max(call.number);
        for unanswered in &mut self.unanswered {
            while unanswered.pop_front_if(|other| other.number <= call.number).is_some() {}
        }
        self.hang_ups.clear();
        (self.outrun_since, self.stretches) = (None, 0);
    }

    /// Records a caller who gave up. True if that was after a silence that counts against the deployment.
    pub(crate) fn hung_up(&mut self, call: Timing, now: Instant) -> bool {
        let (waited, baseline) = (now - call.sent_at, &self.baselines[usize::from(call.is_stream)]);
        let least = if baseline.is_known() { baseline.usual() } else { 2 * SHORTEST_USUAL };
        let is_telling = waited > least && !self.is_overtaken(call);
        if is_telling {
            self.hang_ups.insert(self.hang_ups.partition_point(|&other| other < waited), waited);
            self.hang_ups.truncate(QUORUM);
        }
        is_telling
    }

    /// Whether a call that was sent after this one has been answered.
    pub(crate) fn is_overtaken(&self, call: Timing) -> bool {
        self.newest_answered > call.number
    }

    /// Half of what callers are known to wait: this one by its deadline, or others by giving up.
    fn half_patience(&self, patience: Option<Duration>) -> Duration {
        let shown = self.hang_ups.get(QUORUM - 1).copied();
        patience.into_iter().chain(shown).min().map_or(Duration::MAX, |patience| patience / 2)
    }

    /// The longest that an answer normally takes, with room to spare. `patience` is the caller's deadline.
    pub(crate) fn usual(&self, is_stream: bool, patience: Option<Duration>) -> Duration {
        let baseline = &self.baselines[usize::from(is_stream)];
        let guess = if baseline.is_known() { baseline.usual() } else { USUAL_WHEN_NEW };
        let stretched = guess.saturating_mul(1 << self.stretches.min(16));
        stretched.min(self.half_patience(patience)).max(baseline.usual())
    }

    /// The earliest time at which `call` could be overdue, or `None` while the usual time is a guess that may drop.
    pub(crate) fn quiet_until(&self, call: Timing) -> Option<Instant> {
        let baseline = &self.baselines[usize::from(call.is_stream)];
        baseline.is_known().then(|| after(call.sent_at, baseline.usual()))
    }

    /// `is_suspect` says that the deployment is already known to be unwell.
    pub(crate) fn overdue(
        &self,
        call: Timing,
        is_suspect: bool,
        patience: Duration,
        now: Instant,
    ) -> Option<Overdue> {
        let (age, usual) = (now - call.sent_at, self.usual(call.is_stream, Some(patience)));
        if age <= usual {
            return None;
        }
        let is_in_a_stall = || !self.is_overtaken(call) && self.late_calls(Some(patience), now) >= QUORUM;
        if is_suspect || call.number < self.stall_ended_by || is_in_a_stall() {
            return Some(Overdue::Stalled);
        }
        let lost_after = usual.saturating_mul(2).max(SHORTEST_LOST).min(self.half_patience(Some(patience)));
        (age > lost_after).then_some(Overdue::Lost)
    }

    /// Pays for a race of a call that is late alone. A burst of unusually long answers must not all be sent twice.
    pub(crate) fn allow_lost_race(&mut self, now: Instant) -> bool {
        self.lost_races.withdraw(0, now)
    }

    /// How many calls are past the usual time, with nothing answered that was sent after them.
    pub(crate) fn late_calls(&self, patience: Option<Duration>, now: Instant) -> usize {
        let late = |is_stream: bool| {
            let usual = self.usual(is_stream, patience);
            self.unanswered[usize::from(is_stream)].partition_point(|call| now - call.sent_at > usual)
        };
        late(false) + late(true)
    }

    /// Whether the deployment has gone quiet, as shown by running calls and callers who gave up.
    pub(crate) fn is_stalled(&self, now: Instant) -> bool {
        self.late_calls(None, now) + self.hang_ups.len() >= QUORUM
    }

    /// The age of the oldest call that has been followed by no answer.
    pub(crate) fn longest_silence(&self, now: Instant) -> Option<Duration> {
        self.unanswered.iter().filter_map(VecDeque::front).map(|call| now - call.sent_at).max()
    }

    /// Whether a call that was sent before `limit` is still running and may yet be answered in the usual time.
    pub(crate) fn expects_answer(&self, limit: Instant, now: Instant) -> bool {
        self.unanswered.iter().any(|calls| {
            let newest = calls.partition_point(|call| call.sent_at < limit).checked_sub(1);
            newest.is_some_and(|index| now - calls[index].sent_at < self.usual(calls[index].is_stream, None))
        })
    }

    /// Records a lost race. True if the loser should be kept running: until its answer arrives, a long answer looks
    /// the same as a slow deployment.
    pub(crate) fn lose_race(&mut self, can_be_left: bool, now: Instant) -> bool {
        self.outrun_since.get_or_insert(now);
        let is_kept = can_be_left && self.kept_losers < MOST_KEPT_LOSERS;
        self.kept_losers += u32::from(is_kept);
        if !can_be_left {
            self.stretch(now);
        }
        is_kept
    }

    /// A kept loser has ended. If it `was_dropped`, it has shown nothing.
    pub(crate) fn release_kept_loser(&mut self, was_dropped: bool, now: Instant) {
        self.kept_losers = self.kept_losers.saturating_sub(1);
        if was_dropped {
            self.stretch(now);
        }
    }

    /// Gives calls ever longer, so that traffic does not settle on a backup only because answers have grown.
    fn stretch(&mut self, now: Instant) {
        let outrun_for = self.outrun_since.map_or(Duration::ZERO, |since| now - since);
        self.stretches += u32::from(outrun_for > STRETCH_EVERY.saturating_mul(self.stretches + 1));
    }
}

#[cfg(test)]
mod tests;
