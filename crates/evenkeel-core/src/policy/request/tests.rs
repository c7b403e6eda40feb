//! The machine's invariants, against random settings, health and results.

use std::cell::RefCell;
use std::time::Duration;

use fastrand::Rng;
use tokio::time::Instant;

use super::{Action, Event, Hedging, Machine, Order, Route, Terms};
use crate::policy::health::{Access, Purpose, Severity, Standing, Symptom, Troubled};
use crate::policy::settings::{MOST_FREE_REFUSALS, Settings};
use crate::{Backoff, Error, ErrorKind, Pipeline};

const SEEDS: u64 = 3000;
const TOTAL: Duration = Duration::from_secs(120);

/// Deployments whose health changes at random.
struct World {
    settings: Vec<Settings>,
    standings: Vec<Standing>,
    rng: RefCell<Rng>,
}

impl Route for World {
    fn len(&self) -> usize {
        self.settings.len()
    }
    fn settings(&self, place: usize) -> &Settings {
        &self.settings[place]
    }
    fn standing(&self, place: usize, _: Instant) -> Standing {
        self.standings[place]
    }
    fn refusal(&self, _: usize, _: Instant) -> Error {
        Error::new(ErrorKind::CircuitOpen, "down")
    }
    fn is_busy(&self, _: usize) -> bool {
        self.rng.borrow_mut().u8(..10) == 0
    }
    fn late_after(&self, _: usize) -> Option<Duration> {
        Some(Duration::from_secs(3))
    }
    fn is_free(&self, _: usize) -> bool {
        false
    }
    fn has_callers_key(&self, _: usize) -> bool {
        false
    }
    fn name(&self, _: usize) -> &str {
        "deployment"
    }
    fn take_retry(&self, _: usize, _: Instant) -> bool {
        self.rng.borrow_mut().u8(..10) > 0
    }
    fn draw(&self) -> f64 {
        self.rng.borrow_mut().f64()
    }
}

fn millis(rng: &mut Rng, most: u64) -> Duration {
    Duration::from_millis(rng.u64(1..=most))
}

fn settings(rng: &mut Rng) -> Settings {
    let mut builder = Pipeline::builder("test").total_timeout(TOTAL).adaptive(rng.u8(..5) > 0);
    if rng.bool() {
        builder = builder.max_attempts(rng.u32(1..5));
    }
    if rng.u8(..4) == 0 {
        builder = builder.backoff(Backoff::constant(millis(rng, 2000)));
    }
    builder.settings().unwrap()
}

fn standing(rng: &mut Rng, now: Instant) -> Standing {
    let access =
        [Access::Open, Access::Open, Access::Open, Access::Full, Access::Down, Access::Shut][rng.usize(..6)];
    let trouble = (access >= Access::Down || rng.u8(..4) == 0).then(|| Troubled {
        symptom: [Symptom::Errors, Symptom::Stalled, Symptom::TooSlow, Symptom::Costly][rng.usize(..4)],
        severity: [Severity::Mild, Severity::Most, Severity::All][rng.usize(..3)],
        next_probe: Some(now + millis(rng, 500) - Duration::from_millis(400)),
        has_copy_out: rng.bool(),
        delays_probes: rng.bool(),
        is_misconfigured: rng.bool(),
        spares_others: rng.bool(),
        last_news: now,
        retry_after: Duration::from_secs(1),
    });
    Standing {
        access,
        trouble,
        is_shaky: rng.bool(),
        is_limited: rng.bool(),
        is_serving: rng.bool(),
        is_idle: rng.bool(),
        last_answer: rng.bool().then_some(now),
        last_refusal: rng.bool().then_some(now),
        usual_wait: Some(millis(rng, 9000)),
    }
}

fn failure(rng: &mut Rng) -> Error {
    use ErrorKind::*;
    match rng.u8(..12) {
        0 => Error::new(RateLimited, "wait").with_status(429).with_retry_after(millis(rng, 70_000)),
        1 | 2 => Error::new(RateLimited, "full").with_status(429),
        3 => Error::new(Network, "refused").unsent(),
        4 => Error::new([InvalidRequest, Auth, ContextLength, ContentFiltered][rng.usize(..4)], "no"),
        5 => Error::new(Overloaded, "busy").with_status(503),
        _ => Error::new(ServerError, "broken").with_status(500),
    }
}

/// What the providers have seen of one request.
#[derive(Clone, Default)]
struct Seen {
    calls: u32,
    billed: u32,
    told_until: Option<Instant>,
    is_ruled_out: bool,
}

/// Plays one request that nobody answers, and checks every action. Returns how many attempts ran beside another.
fn play(seed: u64) -> u32 {
    let (mut rng, start) = (Rng::with_seed(seed), Instant::now() + TOTAL);
    let places = rng.usize(1..=4);
    let terms = Terms {
        pool_size: rng.usize(1..=places),
        hedging: [Hedging::WhenLate, Hedging::WhenLate, Hedging::Off, Hedging::After(millis(&mut rng, 3000))]
            [rng.usize(..4)],
        is_replayable: rng.u8(..4) > 0,
        can_outlive: rng.bool(),
        tries_once: rng.u8(..8) == 0,
        fails_fast: rng.u8(..8) == 0,
        ..Terms::new(start)
    };
    let mut world = World {
        settings: (0..places).map(|_| settings(&mut rng)).collect(),
        standings: vec![Standing::default(); places],
        rng: rng.fork().into(),
    };
    let (mut machine, mut now) = (Machine::new(terms, places), start);
    let mut running: Vec<Order> = Vec::new();
    let (mut seen, mut may_have_had_effect, mut races) = (vec![Seen::default(); places], false, 0);
    for _ in 0..100_000 {
        match machine.poll(&world, now) {
            Action::Start(order) => {
                let (place, settings) = (&mut seen[order.place], &world.settings[order.place]);
                assert!(now < start + TOTAL, "an attempt started after the deadline");
                assert!(Some(now) >= place.told_until, "a named wait was undercut");
                assert!(!place.is_ruled_out, "a failure that will not pass was repeated");
                assert!(
                    order.purpose != Purpose::Answer || world.standings[order.place].access == Access::Open
                );
                assert!(
                    order.purpose != Purpose::Copy || terms.can_outlive,
                    "a copy cannot be left to finish"
                );
                let is_alone = running.is_empty() && order.purpose != Purpose::Copy;
                assert!(
                    is_alone || (terms.is_replayable && terms.hedging != Hedging::Off),
                    "it was raced or copied"
                );
                assert!(terms.is_replayable || !may_have_had_effect, "a side effect was repeated");
                races += u32::from(!is_alone);

                place.calls += 1;
                let twin = u32::from(places == 1 && matches!(terms.hedging, Hedging::After(_)));
                let free = if settings.caps_attempts { 0 } else { MOST_FREE_REFUSALS };
                assert!(place.calls <= settings.most_billed_calls() + free + twin, "too many calls");
                assert!(
                    place.billed < settings.most_billed_calls() + twin,
                    "`check` has understated the bill"
                );
                machine.handle(order.id, Event::Sent(now), &world, now);
                running.push(order);
            }
            Action::Cancel(id) => running.retain(|order| order.id != id),
            Action::Fail(place, error) => {
                assert!(place < places && error.kind() != ErrorKind::Other, "{error}");
                assert_eq!(error.attempts(), seen.iter().map(|place| place.calls).sum::<u32>());
                return races;
            }
            Action::Wait { until, .. } => {
                assert!(until > now, "it would spin");
                assert!(!running.is_empty() || until <= start + TOTAL, "it would wait past its deadline");
                now = until.min(now + millis(&mut rng, 2000));
                if rng.u8(..3) == 0 {
                    world.standings[rng.usize(..places)] = standing(&mut rng, now);
                }
                let Some(index) = rng.choice(0..running.len()) else { continue };
                if rng.u8(..3) == 0 {
                    machine.handle(running[index].id, Event::Late { is_guess: rng.bool() }, &world, now);
                    continue;
                }
                let (order, error) = (running.remove(index), failure(&mut rng));
                let place = &mut seen[order.place];
                place.told_until = place.told_until.max(error.retry_after().map(|wait| now + wait));
                place.is_ruled_out |= !error.is_retryable();
                place.billed += u32::from(error.kind() == ErrorKind::ServerError);
                may_have_had_effect |= !super::may_repeat(false, &error);
                machine.handle(order.id, Event::Failed(error), &world, now);
            }
        }
    }
    panic!("the request never ended");
}

#[test]
fn every_request_ends_within_its_limits_and_repeats_no_side_effect() {
    let races: u32 = (0..SEEDS)
        .map(|seed| std::panic::catch_unwind(|| play(seed)).unwrap_or_else(|_| panic!("seed {seed}")))
        .sum();
    assert!(races > 100, "the seeds hardly reach races and copies");
}
