//! One request's way through its route. It is told what happens and the time, and says what to do next.
//!
//! It owns every decision to retry, wait, move, race, probe or give up, and does no I/O. `pipeline/drive/`
//! carries out its actions.

mod candidates;
mod choice;
mod failure;
mod give_up;
#[cfg(test)]
mod tests;

use std::time::Duration;

use tokio::time::Instant;

use super::health::{Purpose, Standing};
use super::settings::Settings;
use crate::Error;
use crate::time::after;
pub(crate) use failure::is_rejection;
pub use failure::may_repeat;

/// The default for `spill_after`: a call that would wait longer than this goes to the next deployment instead.
pub const SPILL_AFTER: Duration = Duration::from_secs(3);

/// When a second attempt is started beside a slow one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Hedging {
    #[default]
    WhenLate,
    After(Duration),
    Off,
}

/// What the caller and its route ask for.
#[derive(Clone, Copy, Debug)]
pub struct Terms {
    pub arrived: Instant,
    /// The caller's own limit on the whole call.
    pub timeout: Option<Duration>,
    /// The caller's limit on one try, after which it will ask again.
    pub patience: Option<Duration>,
    /// How many of the first deployments are members of one pool.
    pub pool_size: usize,
    pub spill_after: Duration,
    pub hedging: Hedging,
    pub is_replayable: bool,
    /// Attempts can go on after the caller has its answer.
    pub can_outlive: bool,
    /// The caller redelivers on its own.
    pub tries_once: bool,
    /// The caller has something to fall back on, so it does not wait for an outage to end.
    pub fails_fast: bool,
}

impl Terms {
    #[inline]
    pub fn new(arrived: Instant) -> Self {
        Self {
            arrived,
            timeout: None,
            patience: None,
            pool_size: 1,
            spill_after: SPILL_AFTER,
            hedging: Hedging::Off,
            is_replayable: true,
            can_outlive: false,
            tries_once: false,
            fails_fast: false,
        }
    }

    #[inline]
    pub fn deadline(&self, settings: &Settings) -> Instant {
        let total = settings.stretch(settings.total, self.timeout.max(self.patience));
        after(self.arrived, self.timeout.map_or(total, |timeout| timeout.min(total)))
    }

    /// An impatient caller cannot spend all of `spill_after` in one queue.
    pub(crate) fn spills_after(&self) -> Duration {
        self.patience.map_or(self.spill_after, |patience| self.spill_after.min(patience / 4))
    }

    fn may_race(&self) -> bool {
        self.is_replayable && self.hedging != Hedging::Off
    }
}

/// The deployments that could take the request, in order of preference. A *place* is an index among them.
pub(crate) trait Route {
    fn len(&self) -> usize;
    fn settings(&self, place: usize) -> &Settings;
    fn standing(&self, place: usize, now: Instant) -> Standing;
    /// Why a deployment that is down or shut takes no call.
    fn refusal(&self, place: usize, now: Instant) -> Error;
    /// Whether a call would have to wait for a permit or a rate that the operator has set.
    fn is_busy(&self, place: usize) -> bool;
    /// When a call would be late there, if that is known.
    fn late_after(&self, place: usize) -> Option<Duration>;
    fn is_free(&self, place: usize) -> bool;
    fn has_callers_key(&self, place: usize) -> bool;
    fn name(&self, place: usize) -> &str;
    /// Pays for a retry or a race from the retry budget, if there is room.
    fn take_retry(&self, place: usize, now: Instant) -> bool;
    /// A number in `[0, 1)`.
    fn draw(&self) -> f64;
}

/// One attempt that the driver is to make.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Order {
    /// Stands for it in events.
    pub(crate) id: u32,
    pub(crate) place: usize,
    /// Which attempt at that deployment it is, from 1.
    pub(crate) number: u32,
    pub(crate) purpose: Purpose,
    /// It runs beside another.
    pub(crate) is_hedge: bool,
    /// How often the request has failed there, or been late, and when it was last refused if it has only been refused.
    pub(crate) failures: u32,
    pub(crate) refused_at: Option<Instant>,
    /// An earlier attempt there has had no reply, or a failure inside a 200, so this one needs another connection.
    pub(crate) suspects_connection: bool,
    /// Another deployment could take it, so it does not wait long for a rate or a connection.
    pub(crate) can_move: bool,
    /// Since when the request has waited for this attempt.
    pub(crate) since: Instant,
}

impl Order {
    /// The first attempt at a route's first deployment.
    #[inline]
    pub(crate) fn first(can_move: bool, now: Instant) -> Self {
        Self {
            id: 0,
            place: 0,
            number: 1,
            purpose: Purpose::Answer,
            is_hedge: false,
            failures: 0,
            refused_at: None,
            suspects_connection: false,
            can_move,
            since: now,
        }
    }
}

/// What has happened to an attempt.
#[derive(Debug)]
pub(crate) enum Event {
    Sent(Instant),
    /// Admission has turned it away.
    Refused(Error),
    /// It was not sent, because the deployment's health changed while it waited for admission.
    Outdated,
    Late {
        is_guess: bool,
    },
    /// A stream has delivered nothing, and has been silent for so long that its caller would soon give up.
    Silent,
    /// A stream that is held back has begun, or has gone on after a stall.
    Flowing,
    Failed(Error),
}

/// What the driver does next.
#[derive(Debug)]
pub(crate) enum Action {
    Start(Order),
    Cancel(u32),
    /// Waits for an event or for that time, in the queue of a deployment that has no room yet if one is given.
    Wait {
        until: Instant,
        queue: Option<usize>,
    },
    /// Gives up, with the place of the error.
    Fail(usize, Error),
}

#[derive(Debug)]
pub(crate) struct Machine {
    terms: Terms,
    visits: Vec<Visit>,
    /// Oldest first.
    attempts: Vec<Attempt>,
    started: u32,
    /// Since when it has wanted an attempt that it has not had.
    waiting_since: Option<Instant>,
    extra_attempts: u32,
    /// No more attempts are started, because of the error at that place.
    final_at: Option<usize>,
}

#[derive(Clone, Copy, Debug)]
struct Attempt {
    order: Order,
    sent: Option<Instant>,
    late_at: Option<Instant>,
    is_guess: bool,
    is_flowing: bool,
    is_silent: bool,
}

/// What the request has been through at one deployment.
#[derive(Clone, Debug, Default)]
struct Visit {
    made: u32,
    /// Those that used up none of `max_attempts`: refusals, calls that never left, and probes.
    excused: u32,
    probes: u32,
    failures: u32,
    refusals: u32,
    refused_at: Option<Instant>,
    first_failed: Option<Instant>,
    /// Every two of these put the deployment behind the others for one more round.
    strikes: u32,
    not_before: Option<Instant>,
    owes_retry: bool,
    suspects_connection: bool,
    /// It has left this deployment's queue for another.
    has_spilled: bool,
    /// It has had one call more than it was allowed, because a pooled connection had died.
    was_resent: bool,
    is_ruled_out: bool,
    error: Option<Error>,
}

impl Machine {
    pub(crate) fn new(terms: Terms, places: usize) -> Self {
        Self {
            terms,
            visits: vec![Visit::default(); places],
            attempts: Vec::new(),
            started: 0,
            waiting_since: None,
            extra_attempts: 0,
            final_at: None,
        }
    }

    /// Takes over a first attempt that the driver has started by itself.
    pub(crate) fn adopt(&mut self, order: Order) {
        self.started += 1;
        self.attempts.push(Attempt {
            order,
            sent: None,
            late_at: None,
            is_guess: false,
            is_flowing: false,
            is_silent: false,
        });
    }

    pub(crate) fn handle(&mut self, id: u32, event: Event, route: &impl Route, now: Instant) {
        let Some(index) = self.attempts.iter().position(|attempt| attempt.order.id == id) else { return };
        let attempt = &mut self.attempts[index];
        let visit = &mut self.visits[attempt.order.place];
        match event {
            Event::Sent(at) => {
                attempt.sent = Some(at);
                visit.made += 1;
                if attempt.order.purpose != Purpose::Copy {
                    self.waiting_since = None;
                }
            }
            Event::Late { is_guess } => {
                attempt.late_at = Some(now);
                attempt.is_guess = is_guess;
                attempt.is_flowing = false;
                visit.strikes += 2;
                visit.failures += 1;
                visit.refused_at = None;
                visit.suspects_connection = true;
            }
            Event::Silent => {
                attempt.is_silent = true;
                visit.strikes += 2;
                visit.suspects_connection = true;
            }
            Event::Flowing => {
                attempt.is_silent = false;
                attempt.late_at = None;
                attempt.is_flowing = true;
            }
            Event::Outdated => self.withdraw(index),
            Event::Refused(error) => {
                let order = attempt.order;
                self.withdraw(index);
                self.refuse(order, error, route);
            }
            Event::Failed(error) => {
                let attempt = self.attempts.remove(index);
                self.fail(attempt, error, route, now);
            }
        }
    }

    /// Forgets an attempt that was never sent.
    fn withdraw(&mut self, index: usize) {
        let order = self.attempts.remove(index).order;
        if order.purpose == Purpose::Copy {
            self.visits[order.place].probes += 1;
        } else {
            self.waiting_since = Some(order.since);
            self.extra_attempts -= u32::from(order.is_hedge);
        }
    }

    /// Records that the queue at `place` has no room for the request.
    pub(crate) fn shed(&mut self, place: usize, error: Error) {
        self.visits[place].is_ruled_out = true;
        self.note_refusal(place, error);
    }

    /// The attempts that were started for the caller's sake.
    fn serving(&self) -> impl DoubleEndedIterator<Item = &Attempt> + Clone {
        self.attempts.iter().filter(|attempt| attempt.order.purpose != Purpose::Copy)
    }

    /// Whether an attempt is left to finish when `winner` has answered, so that its deployment's health can learn from it.
    pub(crate) fn keeps(&self, id: u32, winner: u32) -> bool {
        let is_worth_it = |attempt: &Attempt| match attempt.order.purpose {
            Purpose::Copy => attempt.sent.is_some(),
            _ => attempt.late_at.is_some() && id < winner && self.terms.hedging == Hedging::WhenLate,
        };
        self.terms.can_outlive
            && self.attempts.iter().any(|attempt| attempt.order.id == id && is_worth_it(attempt))
    }

    /// The backoff that is left before the next attempt at `place`. `None` if there will be none.
    pub(crate) fn backoff_left(&self, place: usize, now: Instant) -> Option<Duration> {
        let visit = Some(&self.visits[place]).filter(|visit| !visit.is_ruled_out)?;
        Some(visit.not_before.map_or(Duration::ZERO, |at| at - now))
    }

    /// How long the request has been waiting for an attempt.
    pub(crate) fn waited(&self, now: Instant) -> Duration {
        self.waiting_since.map_or(Duration::ZERO, |since| now - since)
    }
}
