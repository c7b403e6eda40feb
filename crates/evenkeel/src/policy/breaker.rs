//! The classic circuit breaker, which opens on a failure ratio or on failures in a row.

use std::time::Duration;

use tokio::time::Instant;

use super::gate::{Change, Gate, Pass};
use super::window::Window;
use crate::time::after;

/// When a breaker opens, and for how long.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct BreakerSettings {
    pub enabled: bool,
    pub failure_ratio: f64,
    pub min_throughput: u32,
    pub window: Duration,
    pub break_duration: Duration,
}

/// What one call says about the provider.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Health {
    Good,
    Bad,
    /// A stream that was counted as good at its first token has been cut.
    TurnedBad,
    /// A caller's mistake, a named wait or an early hang-up.
    Unknown,
}

/// Trips its gate when too many calls fail.
#[derive(Debug)]
pub(crate) struct Breaker {
    pub(crate) gate: Gate,
    settings: BreakerSettings,
    window: Window<Outcomes>,
    failures_in_a_row: u32,
    /// Calls are numbered from 1 as they are sent.
    last_sent: u64,
    last_failed: u64,
    /// The calls whose outcome is not known yet.
    awaited: u64,
}

/// A call's way through a breaker.
#[derive(Debug)]
pub(crate) struct Entry {
    pass: Pass,
    number: u64,
    is_awaited: bool,
}

impl Entry {
    pub(crate) fn is_probe(&self) -> bool {
        self.pass.is_probe
    }
}

#[derive(Clone, Copy, Debug, Default)]
struct Outcomes {
    good: u32,
    bad: u32,
}

impl Breaker {
    pub(crate) fn new(settings: BreakerSettings) -> Self {
        Self {
            gate: Gate::default(),
            settings,
            window: Window::new(settings.window),
            failures_in_a_row: 0,
            last_sent: 0,
            last_failed: 0,
            awaited: 0,
        }
    }

    /// Changes the rules, and keeps an open gate open unless they turn the breaker off.
    #[cfg(feature = "router")]
    pub(crate) fn configure(&mut self, settings: BreakerSettings) {
        if settings.window != self.settings.window {
            self.window = Window::new(settings.window);
        }
        if !settings.enabled {
            self.gate.reset();
        }
        self.settings = settings;
    }

    /// Lets a call in, or says how long it must stay away.
    pub(crate) fn enter(&mut self, now: Instant) -> Result<Entry, Duration> {
        let pass = self.gate.enter(now)?;
        self.last_sent += 1;
        self.awaited += 1;
        Ok(Entry { pass, number: self.last_sent, is_awaited: true })
    }

    /// Every call is recorded once, and a stream again if it is cut.
    pub(crate) fn record(&mut self, entry: &mut Entry, health: Health, now: Instant) -> Option<Change> {
        self.awaited -= u64::from(std::mem::take(&mut entry.is_awaited));
        let pass = entry.pass;
        if !self.gate.leave(pass) || health == Health::Unknown {
            return None;
        }
        let failed = health != Health::Good;
        self.failures_in_a_row = if failed { self.failures_in_a_row.saturating_add(1) } else { 0 };
        if failed {
            self.last_failed = self.last_failed.max(entry.number);
        }
        if pass.is_probe && !failed {
            self.reset();
            return Some(Change::Reset);
        }
        if pass.is_probe || (self.settings.enabled && self.is_failing(health, now)) {
            self.gate.trip(after(now, self.settings.break_duration));
            return Some(Change::Tripped(self.settings.break_duration));
        }
        None
    }

    pub(crate) fn reset(&mut self) {
        self.gate.reset();
        self.window.clear();
        self.failures_in_a_row = 0;
    }

    pub(crate) fn failures_in_a_row(&self) -> u32 {
        self.failures_in_a_row
    }

    /// Counts one more outcome, and says whether that is too many failures.
    fn is_failing(&mut self, health: Health, now: Instant) -> bool {
        let slices = self.window.at(now);
        if health == Health::TurnedBad
            && let Some(slice) = slices.iter_mut().find(|slice| slice.good > 0)
        {
            slice.good -= 1;
        }
        let count = if health == Health::Good { &mut slices[0].good } else { &mut slices[0].bad };
        *count = count.saturating_add(1);

        let bad: u64 = slices.iter().map(|slice| u64::from(slice.bad)).sum();
        if bad == 0 {
            return false;
        }
        let good: u64 = slices.iter().map(|slice| u64::from(slice.good)).sum();
        let (enough, outlasting) = (u64::from(self.settings.min_throughput), self.outlasting());
        let ratio = bad as f64 / (bad + good + outlasting) as f64;
        u64::from(self.failures_in_a_row) >= enough.max(outlasting)
            || (bad + good >= enough && ratio >= self.settings.failure_ratio)
    }

    /// The fewest calls that can have been sent before a failed one, and be running still. A model fails sooner
    /// than it answers, so without them the first outcomes of any burst would look like an outage.
    fn outlasting(&self) -> u64 {
        self.awaited.saturating_sub(self.last_sent - self.last_failed)
    }
}

#[cfg(test)]
mod tests {
    use super::Health::*;
    use super::*;
    use proptest::prelude::*;

    const BREAK: Duration = Duration::from_secs(5);
    const SETTINGS: BreakerSettings = BreakerSettings {
        enabled: true,
        failure_ratio: 0.5,
        min_throughput: 4,
        window: Duration::from_secs(30),
        break_duration: BREAK,
    };
    const OPENED: Option<Change> = Some(Change::Tripped(BREAK));

    fn play(breaker: &mut Breaker, outcomes: &[Health], now: Instant) -> Option<Change> {
        outcomes.iter().fold(None, |_, &health| {
            let mut entry = breaker.enter(now).unwrap();
            breaker.record(&mut entry, health, now)
        })
    }

    /// Sends 40 calls at once and fails these, in order. Gives how many of them it took to open the breaker.
    fn failures_to_open(failing: impl IntoIterator<Item = usize>) -> Option<usize> {
        let (mut breaker, now) = (Breaker::new(SETTINGS), Instant::now());
        let mut burst: Vec<_> = (0..40).map(|_| breaker.enter(now).unwrap()).collect();
        failing
            .into_iter()
            .position(|call| breaker.record(&mut burst[call], Bad, now) == OPENED)
            .map(|at| at + 1)
    }

    #[test]
    fn quick_failures_are_weighed_against_earlier_calls_that_still_run() {
        assert_eq!(failures_to_open((0..40).step_by(3)), None);
        assert_eq!(failures_to_open((0..40).rev()), Some(20));
    }

    #[test]
    fn calls_that_time_out_in_turn_are_not_outweighed_by_later_ones() {
        assert_eq!(failures_to_open(0..40), Some(4));
    }

    #[test]
    fn a_call_is_awaited_until_its_first_outcome_of_any_kind() {
        let (mut breaker, now) = (Breaker::new(SETTINGS), Instant::now());
        let [mut cut, mut dropped, _running] = [(); 3].map(|()| breaker.enter(now).unwrap());
        breaker.record(&mut cut, Good, now);
        breaker.record(&mut cut, TurnedBad, now);
        breaker.record(&mut dropped, Unknown, now);
        assert_eq!(breaker.awaited, 1);
    }

    #[test]
    fn it_opens_at_the_ratio_but_not_below_the_throughput() {
        let (mut breaker, now) = (Breaker::new(SETTINGS), Instant::now());
        assert_eq!(play(&mut breaker, &[Good, Bad, Unknown, Good], now), None);
        assert_eq!(play(&mut breaker, &[Bad], now), OPENED);
        assert_eq!(breaker.gate.refusal(now), Some(BREAK));
    }

    #[test]
    fn earlier_health_cannot_hide_an_outage() {
        let (mut breaker, now) = (Breaker::new(SETTINGS), Instant::now());
        play(&mut breaker, &[Good; 1000], now);
        assert_eq!(play(&mut breaker, &[Bad; 4], now), OPENED);
    }

    #[test]
    fn failures_older_than_the_window_are_forgotten() {
        let (mut breaker, now) = (Breaker::new(SETTINGS), Instant::now());
        play(&mut breaker, &[Bad, Bad, Good], now);
        assert_eq!(play(&mut breaker, &[Bad, Good, Good, Good], now + SETTINGS.window), None);
    }

    #[test]
    fn a_cut_stream_counts_once_and_as_a_failure() {
        let (mut breaker, now) = (Breaker::new(SETTINGS), Instant::now());
        assert_eq!(play(&mut breaker, &[Good, TurnedBad, Good, TurnedBad, Good], now), None);
        assert_eq!(play(&mut breaker, &[Good], now), OPENED);
    }

    #[test]
    fn a_probe_that_says_nothing_frees_the_slot() {
        let (mut breaker, start) = (Breaker::new(SETTINGS), Instant::now());
        play(&mut breaker, &[Bad; 4], start);
        assert_eq!(play(&mut breaker, &[Unknown, Bad], start + BREAK), OPENED);
        assert_eq!(play(&mut breaker, &[Good], start + 2 * BREAK), Some(Change::Reset));
    }

    proptest! {
        #![proptest_config(crate::policy::seeded())]

        #[test]
        fn while_open_only_one_probe_passes_and_only_it_can_close(
            steps in prop::collection::vec((0..2000u64, any::<Option<prop::sample::Index>>(), 0..3usize), 1..400),
        ) {
            let (mut breaker, mut now) = (Breaker::new(SETTINGS), Instant::now());
            let (mut running, mut open_until) = (Vec::<Entry>::new(), None);
            for (millis, ending, health) in steps {
                now += Duration::from_millis(millis);
                match ending.filter(|_| !running.is_empty()) {
                    Some(index) => {
                        let mut entry = running.swap_remove(index.index(running.len()));
                        match breaker.record(&mut entry, [Good, Bad, Unknown][health], now) {
                            Some(Change::Tripped(wait)) => open_until = Some(now + wait),
                            Some(Change::Reset) => {
                                prop_assert!(entry.pass.is_probe);
                                open_until = None;
                            }
                            None => {}
                        }
                    }
                    None => {
                        let probing = running.iter().any(|entry| entry.pass.is_probe);
                        let admitted = breaker.enter(now).ok();
                        prop_assert_eq!(admitted.is_some(), open_until.is_none_or(|until| now >= until && !probing));
                        running.extend(admitted);
                    }
                }
            }
        }
    }
}
