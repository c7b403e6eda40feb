//! Finds the limit that a provider does not state, as a number of calls at once.

use std::time::Duration;

use tokio::time::Instant;

use crate::time::after;

/// How far refusals, or timeouts, must get ahead of answers before they are taken for a limit.
const REFUSALS_AHEAD: u32 = 5;
const TIMEOUTS_AHEAD: u32 = 3;
/// A limit that no call has come near for this long is forgotten. It also grows slowly for this long after a halving.
const MEMORY: Duration = Duration::from_secs(60);
const SHORTEST_HOLD: Duration = Duration::from_millis(100);
const LONGEST_HOLD: Duration = Duration::from_secs(5);

/// How a call ended, as far as load is concerned.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Load {
    Answered,
    /// A 429.
    RateLimited,
    /// A 503 or 529, which may mean full or may mean down.
    Overloaded,
    TimedOut,
    Unknown,
}

/// A limit on calls at once, which does not exist until the provider shows a need for it.
#[derive(Debug, Default)]
pub(crate) struct Limit {
    learned: Option<Learned>,
    running: u32,
    running_probes: u32,
    refusals: u32,
    timeouts: u32,
    last_answer: Option<Instant>,
    was_overloaded: bool,
}

#[derive(Clone, Copy, Debug)]
struct Learned {
    calls: f64,
    answers_since_refusal: u32,
    halved_at: Option<Instant>,
    /// No call goes before this. Below one call at once, a rate can only be met by waiting.
    held_until: Option<Instant>,
    /// How long after an answer the last hold ended that was followed by another answer.
    gap: Duration,
    set_at: Instant,
    used_at: Instant,
    changed_at: Instant,
}

impl Learned {
    fn new(calls: f64, now: Instant) -> Self {
        let calls = calls.max(1.0);
        let (halved_at, held_until) = (None, None);
        Self {
            calls,
            answers_since_refusal: 0,
            halved_at,
            held_until,
            gap: Duration::ZERO,
            set_at: now,
            used_at: now,
            changed_at: now,
        }
    }
}

impl Limit {
    /// The limit, if there is one.
    pub(crate) fn calls(&self) -> Option<u32> {
        self.learned.map(|learned| learned.calls as u32)
    }

    /// How many calls may run now.
    pub(crate) fn allowed(&self, now: Instant) -> u32 {
        match self.learned {
            None => u32::MAX,
            Some(learned) if learned.held_until > Some(now) => 0,
            Some(learned) => learned.calls as u32,
        }
    }

    /// Whether the last refusal was a 503, so that a place in the queue may never come.
    pub(crate) fn may_be_an_outage(&self) -> bool {
        self.was_overloaded
    }

    pub(crate) fn is_idle(&self) -> bool {
        self.running == 0
    }

    /// Whether a refusal now means "not so many" rather than "none at all". Rates are often by the minute.
    pub(crate) fn is_serving(&self, now: Instant) -> bool {
        self.running > 0 || self.last_answer.is_some_and(|at| now - at < MEMORY)
    }

    pub(crate) fn last_answer(&self) -> Option<Instant> {
        self.last_answer
    }

    pub(crate) fn send(&mut self, is_probe: bool, now: Instant) {
        self.running += 1;
        self.running_probes += u32::from(is_probe);
        self.use_or_forget(now);
    }

    /// Lets time pass. Calls that hang must not hold every place, so one is added for each `usual` time of silence.
    pub(crate) fn advance(&mut self, usual: Duration, now: Instant) {
        self.use_or_forget(now);
        if let Some(learned) = self.learned.as_mut().filter(|learned| now - learned.changed_at > usual)
            && f64::from(self.running + 1) > learned.calls
        {
            (learned.calls, learned.changed_at) = (learned.calls + 1.0, now);
        }
    }

    fn use_or_forget(&mut self, now: Instant) {
        let Some(learned) = &mut self.learned else { return };
        if f64::from(self.running) >= learned.calls / 2.0 && now - learned.changed_at < MEMORY {
            learned.used_at = now;
        }
        if now - learned.used_at > MEMORY && f64::from(self.running) < learned.calls.max(2.0) {
            self.forget();
        }
    }

    pub(crate) fn forget(&mut self) {
        (self.learned, self.refusals, self.timeouts) = (None, 0, 0);
    }

    /// Records the end of a call.
    pub(crate) fn end(&mut self, load: Load, is_probe: bool, sent_at: Instant, now: Instant) {
        self.running = self.running.saturating_sub(1);
        self.running_probes = self.running_probes.saturating_sub(is_probe.into());
        match load {
            Load::Answered => self.grow(now),
            // With nothing else running it cannot be full, so it is down, and no limit is called for.
            Load::Overloaded | Load::TimedOut if is_probe && self.running == self.running_probes => {
                self.forget()
            }
            Load::Overloaded | Load::TimedOut if is_probe => {}
            Load::RateLimited | Load::Overloaded => self.lower(load, now),
            Load::TimedOut => self.halve(sent_at, now),
            Load::Unknown => {}
        }
    }

    fn grow(&mut self, now: Instant) {
        let previous = self.last_answer.replace(now);
        (self.refusals, self.timeouts) = (self.refusals.saturating_sub(1), self.timeouts.saturating_sub(1));
        let Some(learned) = &mut self.learned else { return };
        if let Some((until, previous)) = learned.held_until.take_if(|until| *until <= now).zip(previous) {
            learned.gap = (until - previous).min(LONGEST_HOLD);
        }
        learned.answers_since_refusal = learned.answers_since_refusal.saturating_add(1);
        learned.changed_at = now;
        if f64::from(self.running + 1) < learned.calls / 2.0 {
            return;
        }
        learned.used_at = now;
        learned.calls += match learned.halved_at {
            Some(at) if now - at < MEMORY => 1.0 / learned.calls,
            // A whole round with no refusal: the limit has been raised, or never was one.
            _ if f64::from(learned.answers_since_refusal) > learned.calls + 4.0 => 1.0,
            _ => 0.5,
        };
    }

    fn lower(&mut self, load: Load, now: Instant) {
        self.was_overloaded = load == Load::Overloaded;
        self.refusals = (self.refusals + 1).min(REFUSALS_AHEAD);
        let learned = match &mut self.learned {
            Some(learned) => {
                learned.calls = (learned.calls - 1.0).max(1.0);
                learned
            }
            None if self.refusals < REFUSALS_AHEAD => return,
            None => self.learned.insert(Learned::new(self.running.into(), now)),
        };
        (learned.answers_since_refusal, learned.used_at, learned.changed_at) = (0, now, now);
        if self.running == 0 && load == Load::RateLimited {
            let dry_for = now - self.last_answer.unwrap_or(learned.set_at);
            // A little less than was enough last time, so that a higher rate is noticed.
            let hold = (dry_for / 2).max(learned.gap.mul_f64(0.95).saturating_sub(dry_for));
            learned.held_until = Some(after(now, hold.clamp(SHORTEST_HOLD, LONGEST_HOLD)));
        }
    }

    /// Calls that were sent before the last halving met the old load, and say nothing about the new.
    fn halve(&mut self, sent_at: Instant, now: Instant) {
        if self.learned.is_some_and(|learned| learned.halved_at >= Some(sent_at)) {
            return;
        }
        self.timeouts += 1;
        if self.timeouts >= TIMEOUTS_AHEAD && self.running > 0 {
            let calls = f64::from(self.running + self.timeouts).min(self.calls().map_or(f64::MAX, f64::from));
            self.learned = Some(Learned { halved_at: Some(now), ..Learned::new(calls / 2.0, now) });
            self.timeouts = 0;
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::VecDeque;

    use proptest::prelude::*;

    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    /// Offers `demand` calls at once for 3,000 answers, and gives how many ran at once over the last third.
    /// `refuses` is told how many are running already.
    fn settle(limit: &mut Limit, demand: u32, mut refuses: impl FnMut(u32) -> bool) -> (usize, usize) {
        let (mut now, mut running, mut widths) = (Instant::now(), VecDeque::new(), Vec::new());
        while widths.len() < 3000 {
            now += Duration::from_millis(10);
            while limit.running < limit.allowed(now).min(demand) {
                limit.send(false, now);
                match refuses(running.len() as u32) {
                    true => limit.end(Load::RateLimited, false, now, now),
                    false => running.push_back(now),
                }
            }
            if let Some(sent_at) = running.pop_front() {
                widths.push(running.len() + 1);
                limit.end(Load::Answered, false, sent_at, now);
            }
        }
        running.into_iter().for_each(|sent_at| limit.end(Load::Unknown, false, sent_at, now));
        (*widths[2000..].iter().min().unwrap(), *widths[2000..].iter().max().unwrap())
    }

    fn ended(running: u32, load: Load, count: u32) -> (Limit, Instant) {
        let (mut limit, now) = (Limit::default(), Instant::now());
        (0..running).for_each(|_| limit.send(false, now));
        (0..count).for_each(|_| limit.end(load, false, now, now));
        (limit, now)
    }

    #[test]
    fn the_fifth_refusal_sets_it_to_the_number_still_running() {
        assert_eq!(
            [4, 5, 8].map(|count| ended(30, Load::RateLimited, count).0.calls()),
            [None, Some(25), Some(22)]
        );
    }

    #[test]
    fn one_round_of_timeouts_halves_it_once() {
        assert_eq!(
            [2, 3, 30].map(|count| ended(40, Load::TimedOut, count).0.calls()),
            [None, Some(20), Some(20)]
        );
    }

    #[test]
    fn a_probe_that_fails_alone_shows_an_outage_and_no_limit() {
        let (mut limit, now) = ended(6, Load::Overloaded, 6);
        assert_eq!(limit.calls(), Some(1));
        limit.send(true, now);
        limit.end(Load::Overloaded, true, now, now);
        assert_eq!(limit.calls(), None);
    }

    #[test]
    fn a_call_that_hangs_does_not_hold_the_only_place() {
        let (mut limit, now) = ended(6, Load::Overloaded, 5);
        limit.advance(2 * SECOND, now + 3 * SECOND);
        assert_eq!(limit.allowed(now + 3 * SECOND), 2);
    }

    #[test]
    fn an_unused_limit_is_forgotten() {
        let (mut limit, now) = ended(6, Load::RateLimited, 6);
        limit.send(false, now + 2 * MEMORY);
        assert_eq!(limit.calls(), None);
    }

    proptest! {
        #![proptest_config(proptest::test_runner::Config { cases: 40, ..crate::policy::seeded() })]

        #[test]
        fn it_settles_at_a_hidden_limit_and_follows_a_change(first in 1..200u32, second in 1..200u32) {
            let mut limit = Limit::default();
            for hidden in [first, second] {
                let (least, most) = settle(&mut limit, 500, |running| running >= hidden);
                prop_assert!(least + 1 >= hidden as usize && most == hidden as usize, "{least} to {most}");
            }
        }

        #[test]
        fn refusals_at_random_do_not_collapse_it(seed: u64, odds in 0.0..0.2, demand in 20..100u32) {
            let mut rng = fastrand::Rng::with_seed(seed);
            let (least, _) = settle(&mut Limit::default(), demand, |_| rng.f64() < odds);
            prop_assert!(least as u32 >= demand * 3 / 4, "{least} of {demand}");
        }
    }
}
