//! Tests of the waits that a `RetryState` calculates.

use std::sync::Arc;

use parking_lot::Mutex;
use proptest::prelude::*;
use serde_json::Value;

use super::*;
use crate::ErrorKind;

const SECOND: Duration = Duration::from_secs(1);

fn start() -> Instant {
    tokio::time::Instant::now().into_std()
}

/// A `Duration` cannot be negative, so a negative preset argument stands for zero.
fn millis(value: &Value) -> Duration {
    Duration::from_millis(value.as_i64().unwrap().try_into().unwrap_or(0))
}

fn spelled_out(config: &Value) -> RetryState {
    let builder = RetryState::builder()
        .normal(millis(&config["normal_initial_ms"]), millis(&config["normal_ceiling_ms"]))
        .extended(millis(&config["extended_initial_ms"]), millis(&config["extended_ceiling_ms"]))
        .cadence(millis(&config["cadence_ms"]));
    let reset = &config["reset"];
    match reset["count"].as_u64() {
        Some(count) => builder.reset_after_successes(count.try_into().unwrap()),
        None => builder.reset_after_healthy(millis(&reset["ms"])),
    }
    .build()
    .unwrap()
}

fn play(vector: &Value, mut state: RetryState) {
    let check = |state: &RetryState, expected: &Value, step: usize| {
        let actual = state.next_delay().as_secs_f64() * 1e3;
        let error = (actual - expected.as_f64().unwrap()).abs();
        assert!(error <= 0.001, "{} step {step}: {actual} ms, not {expected}", vector["name"]);
    };
    check(&state, &vector["initial_delay_ms"], 0);
    let mut now = start();
    for (number, step) in (1..).zip(vector["steps"].as_array().unwrap()) {
        let (ms, draw) = (&step["ms"], step["random"].as_f64());
        for _ in 0..step["repeat"].as_u64().unwrap_or(1) {
            match step["op"].as_str().unwrap() {
                "failure" => state.record_failure_with(Failure::Normal, now, draw.unwrap()),
                "unexpected_failure" => state.record_failure_with(Failure::Unexpected, now, draw.unwrap()),
                "success" => state.record_success(now),
                "advance_clock" => now += millis(ms),
                "server_time" => {
                    let ms = ms.as_f64().unwrap_or_else(|| ms.as_str().unwrap().parse().unwrap());
                    state.apply_server_delay_secs(ms / 1e3);
                }
                other => panic!("unknown step {other}"),
            }
        }
        check(&state, &step["next_delay_ms"], number);
    }
}

#[test]
fn every_worked_scenario_holds_through_the_builder_and_its_preset() {
    let file = include_str!("../../../fixtures/retry-state-vectors.json");
    let file: Value = serde_json::from_str(file).unwrap();
    let vectors = file["vectors"].as_array().unwrap();
    assert_eq!(vectors.len(), 39);
    for vector in vectors {
        let config = &vector["config"];
        play(vector, spelled_out(config));
        match config["preset"].as_str().unwrap() {
            "streaming" => play(vector, RetryState::streaming(millis(&config["preset_arg_ms"]))),
            "polling" => play(vector, RetryState::polling(millis(&config["preset_arg_ms"]))),
            other => assert_eq!(other, "custom"),
        }
    }
}

#[test]
fn parking_doubles_to_five_minutes_and_resets_on_one_success() {
    let mut state = RetryState::parking();
    let fail = |state: &mut RetryState| {
        state.record_failure_with(Failure::Normal, start(), 0.0);
        state.next_delay().as_secs()
    };
    assert_eq!([(); 6].map(|()| fail(&mut state)), [30, 60, 120, 240, 300, 300]);
    state.record_success(start());
    assert_eq!(fail(&mut state), 30);
}

#[test]
fn a_users_policy_is_asked_before_a_failure_and_after_a_success() {
    struct Spy(Arc<Mutex<Vec<&'static str>>>);
    impl ResetPolicy for Spy {
        fn record_success(&mut self, _: Instant) {
            self.0.lock().push("success");
        }
        fn record_failure(&mut self, _: Instant) {
            self.0.lock().push("failure");
        }
        fn is_met(&self, _: Instant) -> bool {
            self.0.lock().push("asked");
            true
        }
    }
    let calls = Arc::default();
    let mut state =
        RetryState::builder().reset_policy(Spy(Arc::clone(&calls))).random(|| 0.5).build().unwrap();
    state.record_failure(Failure::Unexpected, start());
    state.record_failure(Failure::Normal, start());
    assert_eq!(state.next_delay(), Duration::from_millis(750));
    state.record_success(start());
    assert_eq!(*calls.lock(), ["asked", "failure", "asked", "failure", "success", "asked"]);
}

#[test]
fn settings_that_would_never_back_off_are_refused_by_name() {
    let refused = |builder: RetryStateBuilder| builder.build().unwrap_err().setting().to_owned();
    assert_eq!(refused(RetryState::builder().normal(Duration::ZERO, SECOND)), "normal");
    assert_eq!(refused(RetryState::builder().normal(SECOND, Duration::ZERO)), "normal");
    assert_eq!(refused(RetryState::builder().extended(Duration::ZERO, SECOND)), "extended");
    assert_eq!(refused(RetryState::builder().reset_after_successes(0)), "reset_after_successes");
}

#[test]
fn only_failures_that_need_a_person_are_unexpected() {
    for status in [0, 200, 399, 400, 408, 429, 500, 529] {
        assert_eq!(Failure::from_status(status), Failure::Normal, "{status}");
    }
    for status in [401, 403, 404, 409, 499] {
        assert_eq!(Failure::from_status(status), Failure::Unexpected, "{status}");
    }
    for kind in [ErrorKind::Auth, ErrorKind::QuotaExhausted, ErrorKind::ModelNotFound] {
        assert_eq!(Failure::from(&crate::Error::new(kind, "")), Failure::Unexpected);
    }
    for kind in [ErrorKind::Network, ErrorKind::RateLimited, ErrorKind::InvalidRequest] {
        assert_eq!(Failure::from(kind), Failure::Normal);
    }
}

#[test]
fn it_can_be_shared_between_threads() {
    let state = RetryState::polling(SECOND);
    assert_eq!(std::thread::scope(|scope| scope.spawn(|| state.next_delay()).join().unwrap()), SECOND);
}

#[derive(Clone, Debug)]
enum Step {
    Fail(Failure, f64),
    Succeed,
    Server(f64),
    Wait(u16),
}

fn steps() -> impl Strategy<Value = Vec<Step>> {
    let float = || prop_oneof![0.0..1.0, prop::num::f64::ANY];
    let step = prop_oneof![
        4 => float().prop_map(|draw| Step::Fail(Failure::Normal, draw)),
        1 => float().prop_map(|draw| Step::Fail(Failure::Unexpected, draw)),
        2 => Just(Step::Succeed),
        1 => float().prop_map(Step::Server),
        1 => any::<u16>().prop_map(Step::Wait),
    ];
    prop::collection::vec(step, 0..100)
}

fn delay() -> impl Strategy<Value = Duration> {
    prop_oneof![(1..100_000u64).prop_map(Duration::from_millis), Just(Duration::MAX)]
}

proptest! {
    #![proptest_config(evenkeel_testkit::seeded())]

    #[test]
    fn every_wait_lies_between_the_cadence_and_the_ceiling(
        delays in [delay(), delay(), delay(), delay(), delay()],
        steps in steps(),
    ) {
        let [initial, ceiling, slow_initial, slow_ceiling, cadence] = delays;
        let builder = RetryState::builder().normal(initial, ceiling).extended(slow_initial, slow_ceiling);
        let mut state = builder.cadence(cadence).build().unwrap();
        let (mut now, mut highest) = (start(), ceiling.max(cadence));
        for step in steps {
            match step {
                Step::Fail(failure, draw) => {
                    if failure == Failure::Unexpected {
                        highest = highest.max(slow_initial).max(slow_ceiling);
                    }
                    state.record_failure_with(failure, now, draw);
                }
                Step::Succeed => {
                    state.record_success(now);
                    prop_assert_eq!(state.next_delay(), cadence);
                }
                Step::Server(seconds) => state.apply_server_delay_secs(seconds),
                Step::Wait(seconds) => now += SECOND * seconds.into(),
            }
            prop_assert!((cadence..=highest).contains(&state.next_delay()));
        }
    }

    #[test]
    fn jitter_takes_off_at_most_half(millis in 1..60_000u64, failures in 1..20u32, draw in 0.0..1.0) {
        let initial = Duration::from_millis(millis);
        let mut state = RetryState::streaming(initial);
        for _ in 0..failures {
            state.record_failure_with(Failure::Normal, start(), draw);
        }
        let target = (initial * 2u32.pow(failures - 1)).min(30 * SECOND);
        prop_assert!((target / 2..=target).contains(&state.next_delay()));
    }
}
