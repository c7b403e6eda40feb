//! Finds the limit that a provider does not state, as a number of calls at once, and keeps testing that it helps.

use std::time::Duration;

use tokio::time::Instant;

use crate::time::after;

/// How far refusals, or timeouts, must get ahead of answers before they are taken for a limit.
const EVIDENCE: u32 = 5;
/// A limit doubles in this time by itself, and is forgotten when it is far above the load.
const EASING: Duration = Duration::from_secs(10);
/// After a halving it grows only slowly for this long, since timeouts are slow to show and dear.
const CAUTION: Duration = Duration::from_secs(60);
/// Halvings in a row that are given the chance to end the timeouts.
const MOST_HALVINGS: u32 = 3;
/// Calls that are sent above the limit in the first round of a trial, and the rounds that disprove the limit. Each
/// round sends twice as many as the last.
const TRIAL_CALLS: u32 = 4;
const TRIAL_ROUNDS: u32 = 3;
/// A refusal comes at least this quickly, and no hold is shorter.
const MOMENT: Duration = Duration::from_millis(250);
const LONGEST_HOLD: Duration = Duration::from_secs(4);

/// `calls`, doubled for each [`EASING`] that has passed `since`.
pub(super) fn eased(calls: f32, since: Instant, now: Instant) -> f32 {
    calls * ((now - since).div_duration_f32(EASING)).min(30.0).exp2()
}

/// A limit on one class's calls at once. There is none until the provider shows a need for it.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Limit {
    learned: Option<Learned>,
    refusals: u32,
    timeouts: u32,
    /// The share of about the last thirty calls that were refused.
    refused_share: f32,
    /// Refusals have been seen not to depend on the load, so they lower no limit.
    is_lottery: bool,
    /// How many rounds of trials have been won in a row.
    rounds_won: u32,
    /// How many calls the provider took in the last of them.
    last_taken: u32,
    halvings: u32,
    time_to_refuse: Duration,
}

#[derive(Clone, Copy, Debug)]
struct Learned {
    calls: f32,
    grows_from: Instant,
    halved_at: Option<Instant>,
    /// No call goes before this. Below one call at once, a rate can only be met by waiting.
    held_until: Instant,
    /// When it was set, or last gave an answer.
    dry_since: Instant,
    /// How long the last hold that led to an answer had lasted.
    gap: Duration,
    trial: Option<Trial>,
    next_trial: Instant,
    waiting_at_last_trial: u32,
}

#[derive(Clone, Copy, Debug)]
struct Trial {
    began: Instant,
    sent: u32,
    refused: u32,
}

impl Learned {
    fn new(calls: f32, now: Instant) -> Self {
        Self {
            calls: calls.max(1.0),
            grows_from: now,
            halved_at: None,
            held_until: now,
            dry_since: now,
            gap: Duration::ZERO,
            trial: None,
            next_trial: after(now, Duration::from_secs(1)),
            waiting_at_last_trial: 0,
        }
    }
}

impl Limit {
    #[inline]
    pub(super) fn exists(&self) -> bool {
        self.learned.is_some()
    }

    pub(super) fn calls(&self, now: Instant) -> Option<u32> {
        self.learned.map(|learned| eased(learned.calls, learned.grows_from, now) as u32)
    }

    /// The limit, if the `running` calls are near it.
    pub(super) fn binding(&self, running: u32, now: Instant) -> Option<u32> {
        self.calls(now).filter(|&calls| calls <= 2 * running + 8)
    }

    pub(super) fn has_room(&self, taken: u32, now: Instant) -> bool {
        self.learned.is_none_or(|learned| now >= learned.held_until && Some(taken) < self.calls(now))
    }

    #[inline]
    pub(super) fn send(&mut self) {
        self.refused_share = (self.refused_share * (31.0 / 32.0)).max(1e-6);
    }

    #[inline]
    pub(super) fn answer(&mut self, taken: u32, usual_load: f32, now: Instant) {
        self.refusals = self.refusals.saturating_sub(1);
        self.timeouts = self.timeouts.saturating_sub(1);
        let Some(learned) = &mut self.learned else { return };
        if learned.held_until > learned.dry_since {
            learned.gap = (learned.held_until - learned.dry_since).min(LONGEST_HOLD);
        }
        // So long with no answer was an outage more than a limit.
        if now - learned.dry_since > EASING && learned.halved_at.is_none() {
            learned.calls = learned.calls.max(usual_load);
        }
        learned.dry_since = now;
        learned.calls += if now < learned.grows_from { 0.1 / learned.calls } else { 0.5 };
        // The calls that were refused a moment ago are no load now, but they are about to come back.
        let is_calm = now - learned.grows_from > LONGEST_HOLD || learned.halved_at.is_some();
        if is_calm && eased(learned.calls, learned.grows_from, now) > 4.0 * (taken + 8) as f32 {
            self.learned = None;
            self.halvings = 0;
        }
    }

    /// A refusal is cheap, so the limit is found one call at a time. `running` leaves out the refused call.
    pub(super) fn refuse(&mut self, running: u32, is_trial: bool, took: Duration, now: Instant) {
        self.time_to_refuse = took;
        self.refused_share += 1.0 / 32.0;
        self.is_lottery &= self.refused_share < 0.9;
        if is_trial {
            let trial = self.learned.as_mut().and_then(|learned| learned.trial.as_mut());
            trial.into_iter().for_each(|trial| trial.refused += 1);
        }
        if is_trial || self.is_lottery {
            return;
        }
        self.refusals = (self.refusals + 1).min(EVIDENCE);
        if self.learned.is_none() && self.refusals < EVIDENCE {
            return;
        }
        let learned = self.learned.get_or_insert_with(|| Learned::new(f32::MAX, now));
        learned.calls = (eased(learned.calls, learned.grows_from, now) - 1.0).min(running as f32).max(1.0);
        learned.grows_from = now;
        if running == 0 {
            // A little less than was enough last time, so that a higher rate is noticed.
            let dry_for = now - learned.dry_since;
            let hold = (dry_for / 2).max(learned.gap.mul_f32(0.95).saturating_sub(dry_for));
            learned.held_until = after(now, hold.clamp(MOMENT / 2, LONGEST_HOLD));
        }
    }

    /// Halves the limit, once for each round of calls. If that does not end the timeouts, the load is not their cause.
    pub(super) fn time_out(&mut self, running: u32, sent: Instant, now: Instant) {
        if self.learned.is_some_and(|learned| learned.halved_at >= Some(sent)) {
            return;
        }
        self.timeouts += 1;
        if self.timeouts < EVIDENCE {
            return;
        }
        self.timeouts = 0;
        self.halvings += 1;
        let halved = Learned::new(running as f32 / 2.0, now);
        let halved = Learned { halved_at: Some(now), grows_from: after(now, CAUTION), ..halved };
        self.learned = (self.halvings <= MOST_HALVINGS).then_some(halved);
    }

    /// Whether one of the `waiting` calls goes above the limit now, to test it, as BBR probes for bandwidth. That is
    /// done when the queue has grown by a quarter, and otherwise now and then.
    pub(super) fn take_trial_call(&mut self, waiting: u32, running: u32, now: Instant) -> bool {
        let Some(learned) = &mut self.learned else { return false };
        let round = MOMENT.max(2 * self.time_to_refuse);
        if let Some(trial) = learned.trial.take_if(|trial| now - trial.began >= round) {
            // A rate takes a few calls of each round too, but it does not take more when more are sent.
            let (taken, was_full) =
                (trial.sent.saturating_sub(trial.refused), trial.sent == TRIAL_CALLS << self.rounds_won);
            let is_won = taken > if was_full && self.rounds_won > 0 { self.last_taken } else { 0 };
            self.last_taken = taken;
            self.rounds_won = if is_won { self.rounds_won + 1 } else { 0 };
            learned.next_trial = if is_won { now } else { after(now, Duration::from_secs(1)) };
            self.is_lottery |= self.rounds_won >= TRIAL_ROUNDS;
        }
        if self.is_lottery {
            self.rounds_won = 0;
            // By steps, so that a mistake shows before the whole queue has been sent.
            if now - learned.grows_from >= round {
                *learned = Learned::new((2.0 * learned.calls).max(2.0 * running as f32), now);
            }
            return false;
        }
        let has_grown = 4 * waiting > 5 * learned.waiting_at_last_trial;
        let is_wanted = self.rounds_won > 0 || has_grown || now > after(learned.next_trial, 2 * EASING);
        if learned.trial.is_none()
            && is_wanted
            && waiting >= TRIAL_CALLS
            && now >= learned.next_trial.max(learned.grows_from)
        {
            learned.waiting_at_last_trial = waiting;
            learned.trial = Some(Trial { began: now, sent: 0, refused: 0 });
        }
        let Some(trial) = learned.trial.as_mut().filter(|trial| trial.sent < TRIAL_CALLS << self.rounds_won)
        else {
            return false;
        };
        trial.sent += 1;
        true
    }

    /// A limit that timeouts have set stays, since it may be what has ended them.
    pub(super) fn forget_refusals(&mut self) {
        if self.learned.is_none_or(|learned| learned.halved_at.is_none()) {
            *self = Self::default();
        }
    }

    /// Keeps trials out of a pause that the provider has named, since a call that is held there is not refused.
    pub(super) fn postpone_trial(&mut self, until: Instant) {
        let Some(learned) = &mut self.learned else { return };
        learned.next_trial = learned.next_trial.max(until);
        learned.trial = None;
        self.rounds_won = 0;
    }
}
