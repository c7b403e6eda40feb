//! Examples and seeded properties of the silence rules.

use proptest::prelude::*;

use super::*;

const SECOND: Duration = Duration::from_secs(1);
const PATIENT: Duration = Duration::from_secs(900);

fn answer(silence: &mut Silence, call: Timing, tokens: u64, now: Instant) -> bool {
    silence.answered(call, Some(now), Some(Usage::new(0, tokens)), now)
}

/// A deployment that writes 50 tokens in a second, so that its usual time is 2 s.
fn warm() -> (Silence, Instant) {
    let (mut silence, mut now) = (Silence::new(), Instant::now());
    for _ in 0..5 {
        let call = silence.send(false, now);
        now += SECOND;
        answer(&mut silence, call, 50, now);
    }
    (silence, now)
}

#[test]
fn three_late_calls_are_a_stall_and_one_is_lost_after_ten_seconds() {
    let (mut silence, now) = warm();
    let [first, _, third] = [(); 3].map(|()| silence.send(false, now));
    assert_eq!(silence.overdue(first, false, PATIENT, now + 2 * SECOND), None);
    assert_eq!(silence.overdue(first, false, PATIENT, now + 3 * SECOND), Some(Overdue::Stalled));
    answer(&mut silence, third, 50, now + SECOND);
    assert_eq!(silence.overdue(first, false, PATIENT, now + 10 * SECOND), None);
    assert_eq!(silence.overdue(first, false, PATIENT, now + 11 * SECOND), Some(Overdue::Lost));
}

#[test]
fn calls_that_were_lost_in_a_stall_stay_overdue_when_it_ends() {
    let (mut silence, now) = warm();
    let [first, ..] = [(); 3].map(|()| silence.send(false, now));
    let after_the_stall = silence.send(false, now + 4 * SECOND);
    answer(&mut silence, after_the_stall, 50, now + 5 * SECOND);
    assert_eq!(silence.overdue(first, false, PATIENT, now + 5 * SECOND), Some(Overdue::Stalled));
}

#[test]
fn with_no_history_callers_show_how_long_to_wait() {
    let (mut silence, now) = (Silence::new(), Instant::now());
    assert_eq!([None, Some(30 * SECOND)].map(|patience| silence.usual(false, patience).as_secs()), [60, 15]);
    for waited in [1, 12, 8, 10] {
        assert_eq!(silence.usual(false, None), USUAL_WHEN_NEW);
        let call = silence.send(false, now);
        assert_eq!(silence.hung_up(call, now + waited * SECOND), waited > 1);
        silence.end(call);
    }
    assert_eq!(silence.usual(false, None), 6 * SECOND);
    assert!(silence.is_stalled(now));
}

#[test]
fn a_loser_that_was_only_long_raises_the_usual_time_and_a_slow_one_does_not() {
    for (tokens, is_well, usual) in [(500, true, 20), (50, false, 2)] {
        let (mut silence, now) = warm();
        let loser = silence.send(false, now);
        assert!(silence.lose_race(true, now + 3 * SECOND));
        assert_eq!(answer(&mut silence, loser, tokens, now + 10 * SECOND), is_well);
        assert_eq!(silence.usual(false, None), usual * SECOND);
    }
}

#[test]
fn a_lasting_change_of_pace_becomes_the_new_normal() {
    let (mut silence, start) = warm();
    silence.lose_race(true, start);
    let accepted = (1..100).find(|&step| {
        let call = silence.send(false, start + (step - 1) * 10 * SECOND);
        answer(&mut silence, call, 50, start + step * 10 * SECOND)
    });
    assert_eq!((accepted, silence.usual(false, None)), (Some(30), 20 * SECOND));
}

#[test]
fn where_no_loser_can_finish_the_usual_time_grows() {
    let (mut silence, start) = warm();
    (0..200).for_each(|second| assert!(!silence.lose_race(false, start + second * SECOND)));
    assert_eq!(silence.usual(false, None), 16 * SECOND);
}

proptest! {
    #![proptest_config(crate::policy::seeded())]

    #[test]
    fn no_call_is_overdue_within_twice_the_slowest_answer_and_none_is_remembered_after_its_end(
        steps in prop::collection::vec((0..5000u64, any::<Option<prop::sample::Index>>(), 0..3u8), 1..200),
    ) {
        let (mut silence, mut now) = (Silence::new(), Instant::now());
        let (mut running, mut slowest) = (Vec::<Timing>::new(), SECOND);
        for (millis, ending, outcome) in steps {
            now += Duration::from_millis(millis);
            match ending.filter(|_| !running.is_empty()) {
                None => running.push(silence.send(false, now)),
                Some(index) => {
                    let call = running.swap_remove(index.index(running.len()));
                    if outcome > 0 {
                        prop_assert!(answer(&mut silence, call, 50, now), "with no lost race, every answer is good");
                        slowest = slowest.max(now - call.sent_at);
                    } else {
                        silence.hung_up(call, now);
                    }
                    silence.end(call);
                }
            }
            for &call in &running {
                let is_overdue = silence.overdue(call, true, SECOND, now).is_some();
                prop_assert!(!is_overdue || now - call.sent_at > slowest.mul_f64(1.999));
            }
            prop_assert!(silence.unanswered[0].len() <= running.len() && silence.hang_ups.len() <= QUORUM);
        }
    }
}
