//! Which member of a pool takes a call: the conversation's own, unless that is much busier than another.

use std::time::Duration;

/// A member is much busier if it has over this many times the calls of the least busy, and `SLACK` more.
const MOST_IMBALANCE: f64 = 1.25;
const SLACK: f64 = 2.0;
/// A failure counts as this many running calls, or a member that fails at once would always look idle.
const CALLS_FOR_A_FAILURE: f64 = 2.0;
/// Answers differ in length, so members whose times are within this factor count as equally quick.
const TIME_TOLERANCE: f64 = 2.0;

/// How busy one member is.
#[derive(Clone, Copy, Debug)]
pub struct Load {
    calls: f64,
    seconds: Option<f64>,
    /// A new call would have to wait for a permit.
    pub is_full: bool,
    pub weight: f64,
}

impl Load {
    /// The load of a member that has `calls` running or waiting, and takes the `usual` time for one.
    pub(crate) fn new(calls: u32, recent_failures: f32, usual: Option<Duration>, is_full: bool) -> Self {
        let calls = f64::from(calls) + CALLS_FOR_A_FAILURE * f64::from(recent_failures);
        Self { calls, seconds: usual.map(|usual| usual.as_secs_f64()), is_full, weight: 1.0 }
    }
}

/// Puts healthy `members`, which come in the conversation's order of preference, in the order to try them: the first
/// that is not much busier than another, and then the rest from the least busy.
pub fn order<T>(members: &mut [(T, Load)]) {
    let quickest = members.iter().filter_map(|(_, load)| load.seconds).fold(f64::INFINITY, f64::min);
    let has_room = members.iter().any(|(_, load)| !load.is_full);
    let is_open = |load: &Load| !(load.is_full && has_room);
    // With the new call, and counted as many times over as the member is slower.
    let work = |load: &Load| {
        (load.calls + 1.0)
            * load.seconds.map_or(1.0, |seconds| (seconds / quickest / TIME_TOLERANCE).max(1.0))
    };
    let share = |load: &Load| if is_open(load) { work(load) / load.weight } else { f64::INFINITY };
    let least = members.iter().map(|(_, load)| share(load)).fold(f64::INFINITY, f64::min);
    let fits = |load: &Load| is_open(load) && work(load) <= MOST_IMBALANCE * least * load.weight + SLACK;
    if let Some(chosen) = members.iter().position(|(_, load)| fits(load)) {
        members[..=chosen].rotate_right(1);
        members[1..].sort_by(|(_, a), (_, b)| share(a).total_cmp(&share(b)));
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn busy(calls: u32) -> Load {
        Load::new(calls, 0.0, None, false)
    }

    fn ordered(loads: &[Load]) -> Vec<usize> {
        let mut members: Vec<_> = loads.iter().copied().enumerate().collect();
        order(&mut members);
        members.into_iter().map(|(place, _)| place).collect()
    }

    #[test]
    fn a_conversation_stays_unless_its_member_is_much_busier_or_full() {
        assert_eq!(ordered(&[busy(2), busy(1), busy(0)]), [0, 2, 1]);
        assert_eq!(ordered(&[busy(50), busy(40)]), [0, 1]);
        assert_eq!(ordered(&[busy(3), busy(1), busy(0)]), [1, 2, 0]);
        let full = Load { is_full: true, ..busy(1) };
        assert_eq!((ordered(&[full, busy(1)]), ordered(&[full, full])), (vec![1, 0], vec![0, 1]));
    }

    #[test]
    fn failures_and_slowness_count_as_load() {
        let idle = |failures, seconds| Load::new(0, failures, Some(Duration::from_secs(seconds)), false);
        for (first, chosen) in [(idle(4.0, 1), 1), (idle(0.0, 10), 1), (idle(0.5, 2), 0)] {
            assert_eq!(ordered(&[first, idle(0.0, 1)])[0], chosen);
        }
    }

    proptest! {
        #![proptest_config(evenkeel_testkit::seeded())]

        #[test]
        fn even_one_conversation_is_shared_by_weight(weights in prop::collection::vec(1..10_u32, 2..8)) {
            let mut calls = vec![0; weights.len()];
            for _ in 0..500 {
                let load = |(&calls, &weight): (&u32, &u32)| Load { weight: weight.into(), ..busy(calls) };
                let first = ordered(&calls.iter().zip(&weights).map(load).collect::<Vec<_>>())[0];
                calls[first] += 1;
            }
            let each = 500.0 / f64::from(weights.iter().sum::<u32>());
            for (&calls, &weight) in calls.iter().zip(&weights) {
                prop_assert!(f64::from(calls) <= MOST_IMBALANCE * (each + 1.0) * f64::from(weight) + SLACK);
            }
        }
    }
}
