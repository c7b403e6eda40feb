//! Examples and seeded properties of the outage rules.

use proptest::prelude::*;

use super::*;
use crate::Preset;

const SECOND: Duration = Duration::from_secs(1);
const ERROR: FailedCall = FailedCall {
    symptom: Symptom::Errors,
    is_repeat: false,
    is_overtaken: false,
    has_fallback: false,
    pause: Duration::ZERO,
};

fn healthy() -> Outage {
    Outage::new(Preset::Patient.settings().breaker)
}

fn down_with(symptom: Symptom, now: Instant) -> Outage {
    let mut outage = healthy();
    (0..5).for_each(|_| _ = outage.fail(FailedCall { symptom, ..ERROR }, now));
    outage
}

fn fresh(now: Instant) -> ProbeCandidate {
    ProbeCandidate { rank: Some((0, Reverse(now))), can_move: false }
}

#[test]
fn it_takes_three_different_requests_with_a_fallback_and_five_without() {
    for (has_fallback, needed) in [(true, 3), (false, 5)] {
        let (mut outage, now) = (healthy(), Instant::now());
        assert!(!(0..50).any(|_| outage.fail(FailedCall { is_repeat: true, has_fallback, ..ERROR }, now)));
        assert_eq!((1..50).find(|_| outage.fail(FailedCall { has_fallback, ..ERROR }, now)), Some(needed));
    }
}

#[test]
fn the_failure_ratio_moves_only_calls_that_have_a_fallback() {
    for (has_fallback, starts_at) in [(true, Some(10)), (false, None)] {
        let (mut outage, now) = (healthy(), Instant::now());
        let started = (1..100).find(|_| {
            outage.answer(true, now);
            outage.fail(FailedCall { has_fallback, ..ERROR }, now)
        });
        assert_eq!(started, starts_at);
    }
}

#[test]
fn after_cut_streams_only_a_whole_answer_ends_it() {
    let now = Instant::now();
    assert!(down_with(Symptom::Errors, now).answer(false, now));
    let mut cutting = down_with(Symptom::CutStreams, now);
    assert_eq!([cutting.answer(false, now), cutting.answer(true, now)], [false, true]);
}

#[test]
fn the_probe_is_the_newest_of_those_that_failed_least() {
    let now = Instant::now();
    let (mut outage, later) = (down_with(Symptom::Errors, now), now + SECOND);
    let ranks = [(1, Reverse(later)), (0, Reverse(now)), (0, Reverse(later))];
    ranks.into_iter().for_each(|rank| outage.start_waiting(rank));
    let probes = |outage: &Outage| {
        ranks.map(|rank| {
            outage.verdict(ProbeCandidate { rank: Some(rank), can_move: false }, later)
                == OutageDecision::Probe
        })
    };
    assert_eq!(probes(&outage), [false, false, true]);
    outage.stop_waiting(ranks[2]);
    assert_eq!(probes(&outage), [false, true, true]);
}

#[test]
fn a_call_with_side_effects_goes_only_once_the_outage_is_old_news() {
    let now = Instant::now();
    let outage = down_with(Symptom::Errors, now);
    let goes = |can_move, age| {
        outage.verdict(ProbeCandidate { rank: None, can_move }, now + age * SECOND) == OutageDecision::Go
    };
    assert_eq!(
        [goes(false, 29), goes(false, 30), goes(true, 299), goes(true, 300)],
        [false, true, false, true]
    );
}

#[test]
fn a_slow_deployment_is_still_called_when_there_is_no_other() {
    let now = Instant::now();
    let outage = down_with(Symptom::Slow, now);
    assert_eq!(outage.verdict(fresh(now), now), OutageDecision::Go);
    let with_fallback = ProbeCandidate { can_move: true, ..fresh(now) };
    assert_eq!(outage.verdict(with_fallback, now), OutageDecision::StayAway(SHORTEST_PROBE_GAP));
}

proptest! {
    #![proptest_config(crate::policy::seeded())]

    #[test]
    fn probes_keep_to_their_schedule_whatever_the_traffic(gaps in prop::collection::vec(1..3000u64, 1..400)) {
        let start = Instant::now();
        let (mut outage, mut now, mut last, mut probes) = (down_with(Symptom::Errors, start), start, start, 0);
        for millis in gaps {
            now += Duration::from_millis(millis);
            let is_due = now - last >= probe_gap(last - start);
            prop_assert_eq!(outage.admit(fresh(now), now) == OutageDecision::Probe, is_due);
            if is_due {
                (last, probes) = (now, probes + 1);
            }
            prop_assert!(probes <= most_probes(now - start));
        }
    }

    #[test]
    fn an_answer_always_ends_an_outage_and_never_starts_one(steps in prop::collection::vec(any::<(bool, bool)>(), 1..400)) {
        let (mut outage, now) = (healthy(), Instant::now());
        for (is_answer, has_fallback) in steps {
            let was_down = outage.down().is_some();
            if is_answer {
                prop_assert_eq!(outage.answer(true, now), was_down);
                prop_assert_eq!(outage.verdict(fresh(now), now), OutageDecision::Go);
            } else {
                prop_assert_eq!(outage.fail(FailedCall { has_fallback, ..ERROR }, now), !was_down && outage.down().is_some());
            }
        }
    }
}
