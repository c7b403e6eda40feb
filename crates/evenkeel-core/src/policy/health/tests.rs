//! The health model's principles, and what must hold through any sequence of observations.

use std::time::Duration;

use fastrand::Rng;
use tokio::time::Instant;

use super::{Access, Entry, Health, Lateness, MOST_CLASSES, Patience, Purpose, Standing, Symptom, Ticket};
use crate::policy::class::Class;
use crate::policy::observation::{Fault, Observation, Output};
use crate::policy::settings::Settings;
use crate::{Error, ErrorKind, Pipeline};

struct Model {
    health: Health,
    settings: Settings,
    now: Instant,
    is_backup: bool,
}

fn plain() -> Class {
    Class::default()
}

fn large() -> Class {
    Class::new(false, 100_000, None)
}

fn failed(kind: ErrorKind, status: u16) -> Observation {
    Observation::Failed(Fault::of(&Error::new(kind, "scripted").with_status(status)))
}

const ANSWERED: Observation = Observation::Answered(Output { tokens: 50, longest_gap: Duration::ZERO });

impl Model {
    fn new() -> Self {
        let settings = Pipeline::builder("test").settings().unwrap();
        Self { health: Health::new(&settings), settings, now: Instant::now(), is_backup: false }
    }

    fn pass(&mut self, seconds: f64) {
        self.now += Duration::from_secs_f64(seconds);
    }

    fn send(&mut self, class: Class, purpose: Purpose, failures: u32) -> Option<Ticket> {
        self.health.enter(
            &Entry {
                class,
                arrived: self.now,
                purpose,
                failures,
                refused_at: None,
                patience: None,
                is_backup: self.is_backup,
                has_pool: false,
            },
            None,
            self.now,
        )
    }

    fn end(&mut self, mut ticket: Ticket, observation: Observation) {
        self.health.end(&mut ticket, observation, &self.settings, self.now);
    }

    fn play(&mut self, times: u32, class: Class, observation: Observation) {
        for _ in 0..times {
            let ticket = self.send(class, Purpose::Answer, 0).unwrap();
            self.pass(0.5);
            self.end(ticket, observation);
        }
    }

    fn standing(&self, class: Class) -> Standing {
        self.health.standing(class, self.now, self.now)
    }

    fn symptom(&self, class: Class) -> Option<Symptom> {
        self.standing(class).trouble.map(|trouble| trouble.symptom)
    }

    fn is_late(&mut self, ticket: &mut Ticket) -> bool {
        !matches!(
            self.health.check(ticket, Patience::default(), &self.settings, self.now),
            Lateness::NotYet(_)
        )
    }
}

#[test]
fn failures_of_one_class_rule_out_only_that_class() {
    let mut model = Model::new();
    model.play(1, plain(), ANSWERED);
    model.play(3, large(), failed(ErrorKind::ServerError, 500));
    assert_eq!((model.symptom(large()), model.symptom(plain())), (Some(Symptom::Errors), None));
    model.play(1, plain(), failed(ErrorKind::ServerError, 500));
    assert_eq!(model.symptom(plain()), Some(Symptom::Errors));
}

#[test]
fn retries_of_one_request_and_callers_mistakes_make_no_outage() {
    let mut model = Model::new();
    for failures in 0..8 {
        let ticket = model.send(plain(), Purpose::Answer, failures).unwrap();
        model.end(ticket, failed(ErrorKind::ServerError, 500));
    }
    model.play(50, plain(), failed(ErrorKind::InvalidRequest, 400));
    assert_eq!(model.symptom(plain()), None);
}

#[test]
fn the_failures_of_a_burst_come_first_and_are_no_outage() {
    let mut model = Model::new();
    let burst: Vec<_> = (0..100).map(|_| model.send(plain(), Purpose::Answer, 0).unwrap()).collect();
    burst.into_iter().step_by(5).for_each(|ticket| model.end(ticket, failed(ErrorKind::ServerError, 500)));
    assert_eq!(model.standing(plain()).access, Access::Open);
}

#[test]
fn callers_wait_for_an_outage_until_a_probe_outlasts_the_failures() {
    let mut model = Model::new();
    model.play(5, plain(), failed(ErrorKind::ServerError, 500));
    assert_eq!(model.standing(plain()).access, Access::Down);
    assert!(model.send(plain(), Purpose::Answer, 0).is_none());
    let probe = model.send(plain(), Purpose::Probe, 0).unwrap();
    model.pass(2.1);
    assert_eq!(
        (model.standing(plain()).access, model.symptom(plain())),
        (Access::Open, Some(Symptom::Errors))
    );
    model.end(probe, ANSWERED);
    assert_eq!(model.symptom(plain()), None);
}

#[test]
fn a_deployment_that_cuts_streams_needs_twenty_clean_ones() {
    let (mut model, streams) = (Model::new(), Class::new(true, 0, None));
    for _ in 0..3 {
        let mut ticket = model.send(streams, Purpose::Answer, 0).unwrap();
        model.health.begin(&mut ticket, model.now);
        model.pass(1.0);
        model.end(ticket, failed(ErrorKind::InvalidResponse, 200));
    }
    model.play(30, plain(), ANSWERED);
    model.play(19, streams, ANSWERED);
    assert_eq!((model.symptom(streams), model.symptom(plain())), (Some(Symptom::CutStreams), None));
    let held = model.send(streams, Purpose::Answer, 0).unwrap();
    assert!(held.should_hold);
    model.end(held, ANSWERED);
    assert_eq!(model.symptom(streams), None);
}

#[test]
fn one_cut_is_enough_to_hold_a_backups_streams() {
    for is_backup in [false, true] {
        let (mut model, streams) = (Model { is_backup, ..Model::new() }, Class::new(true, 0, None));
        let mut ticket = model.send(streams, Purpose::Answer, 0).unwrap();
        assert!(!ticket.should_hold);
        model.health.begin(&mut ticket, model.now);
        model.end(ticket, failed(ErrorKind::InvalidResponse, 200));
        assert_eq!(model.send(streams, Purpose::Answer, 0).unwrap().should_hold, is_backup);
        model.play(20, streams, ANSWERED);
        assert!(!model.send(streams, Purpose::Answer, 0).unwrap().should_hold);
    }
}

#[test]
fn under_one_call_in_a_hundred_is_late_at_a_healthy_deployment_whatever_its_spread() {
    for spread in [0.1, 0.5, 1.0, 1.5] {
        let (mut rng, mut late) = (Rng::with_seed(1), 0);
        for _ in 0..20 {
            let mut model = Model::new();
            for _ in 0..200 {
                let normal = (0..12).map(|_| rng.f64()).sum::<f64>() - 6.0;
                let mut ticket = model.send(plain(), Purpose::Answer, 0).unwrap();
                model.pass(2.0 * (spread * normal).exp());
                late += u32::from(model.is_late(&mut ticket));
                model.end(ticket, ANSWERED);
            }
        }
        assert!(late < 40, "{late} of 4000 were late with a spread of {spread}");
    }
}

#[test]
fn a_call_is_not_late_while_the_queue_ahead_of_it_moves() {
    let mut model = Model::new();
    model.play(20, plain(), ANSWERED);
    let ahead: Vec<_> = (0..30).map(|_| model.send(large(), Purpose::Answer, 0).unwrap()).collect();
    let mut last = model.send(plain(), Purpose::Answer, 0).unwrap();
    for ticket in ahead {
        model.pass(1.0);
        model.end(ticket, ANSWERED);
        assert!(!model.is_late(&mut last));
    }
    model.pass(2.5);
    assert!(model.is_late(&mut last));
}

#[test]
fn nothing_leaks_or_grows_and_answers_end_every_trouble() {
    for seed in 0..300 {
        let (mut rng, mut model) = (Rng::with_seed(seed), Model::new());
        let (mut running, classes) = (Vec::new(), rng.u32(1..12));
        let class = |rng: &mut Rng| {
            Class::new(rng.bool(), 1 << rng.u32(10..10 + classes), Some(1 << rng.u32(..classes)))
        };
        for _ in 0..400 {
            model.pass(rng.f64().powi(4) * 5.0);
            let purpose = [Purpose::Answer, Purpose::Probe, Purpose::Copy][rng.usize(..3)];
            running.extend(model.send(class(&mut rng), purpose, rng.u32(..2)));
            let Some(index) = rng.choice(0..running.len()) else { continue };
            let observation = match rng.u8(..10) {
                0 => failed(ErrorKind::RateLimited, 429),
                1 => failed(ErrorKind::Overloaded, 503),
                2 => failed(ErrorKind::Timeout, 504),
                3 => Observation::Abandoned(Output::default()),
                4 => Observation::Outrun,
                5 | 6 => ANSWERED,
                7 => {
                    model.health.begin(&mut running[index], model.now);
                    continue;
                }
                _ if running[index].is_late() => {
                    model.health.keep_witness(&mut running[index], false);
                    continue;
                }
                _ => {
                    let _ = running[index].has_begun() || model.is_late(&mut running[index]);
                    continue;
                }
            };
            model.end(running.swap_remove(index), observation);
            assert!(model.health.classes.len() <= MOST_CLASSES);
        }
        running.into_iter().for_each(|ticket| model.end(ticket, Observation::Outrun));
        let health = &model.health;
        assert_eq!((health.awaited, health.busy, health.has_copy_out), (0, 0, false), "seed {seed}");
        assert!(health.classes.iter().all(|own| own.running == 0 && !own.has_witness), "seed {seed}");

        for class in health.classes.iter().map(|own| own.class).collect::<Vec<_>>() {
            model.pass(60.0);
            for _ in 0..100 {
                model.pass(5.0);
                let ticket = model.send(class, Purpose::Probe, 0).unwrap();
                model.pass(0.01);
                model.end(ticket, ANSWERED);
            }
            assert_eq!(
                (model.symptom(class), model.standing(class).access),
                (None, Access::Open),
                "seed {seed}"
            );
        }
    }
}
