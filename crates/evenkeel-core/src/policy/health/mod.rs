//! The health of one model at one deployment. It is given what each attempt shows, and everything else asks it.
//!
//! `learn.rs` takes in observations, `breaker.rs` begins and ends outages, `late.rs` says when a call is late,
//! `standing.rs` says whether a call may go, and `verdict.rs` names the state for people.

mod breaker;
mod harm;
mod headroom;
mod late;
mod learn;
mod limit;
mod outage;
mod standing;
#[cfg(test)]
mod tests;
mod times;
pub mod verdict;

use std::time::Duration;

use tokio::time::Instant;

pub(crate) use headroom::LearnedHeadroom;
pub(crate) use late::{Lateness, Patience};
pub(crate) use outage::{Symptom, most_probes};
pub(crate) use standing::{Access, Grant, Severity, Standing, Troubled};
pub(crate) use times::SHORTEST_LATE;

use super::class::Class;
use super::observation::Fault;
use super::settings::Settings;
use super::window::Window;
use harm::{Harm, Pace};
use limit::Limit;
use outage::{Streak, Trouble};
use times::Times;

/// The most classes that are told apart at once. Each has a bit in a `u32`.
const MOST_CLASSES: usize = 24;
/// The time over which the share of failures is reported, unless the breaker has a window of its own.
const LATELY: Duration = Duration::from_secs(30);

/// All that is known of one deployment, model and key. Its size does not grow with the calls that it has seen.
#[derive(Debug)]
pub(crate) struct Health {
    whole: Record,
    classes: Vec<ClassHealth>,
    /// Calls are numbered from 1 as they are sent.
    sent: u64,
    /// Calls that have neither ended nor begun to answer.
    awaited: u32,
    /// Calls that are running, or have been promised a place, and are not late.
    busy: u32,
    /// How many calls have lately been running at each answer.
    usual_load: f32,
    last_answer: Option<Instant>,
    /// When the newest call to be answered was sent.
    newest_answered: Option<Instant>,
    /// When the oldest running call was sent that no answer has followed.
    silent_since: Option<Instant>,
    /// The calls that were given up on since the last answer, and the longest wait among them.
    unanswered: u32,
    longest_silence: Duration,
    /// For so many more answers, hangs are known to happen here.
    wariness: u32,
    recovery: Option<Recovery>,
    has_copy_out: bool,
    results: Window<Results>,
    last_fault: Option<(Fault, Instant)>,
    /// A count of failures that fades, and when it was taken.
    recent_failures: Option<(f32, Instant)>,
    /// How many waits it has lately named with answers between them, and when the last of those was.
    pauses: Option<(u32, Instant)>,
    /// When the newest call was sent whose answer came at the usual pace.
    newest_clean: Option<Instant>,
    changes: Vec<Change>,
}

/// What is kept both for the whole deployment and for each class.
#[derive(Clone, Copy, Debug, Default)]
struct Record {
    streak: Streak,
    outage: Option<Trouble>,
    harm: Harm,
}

#[derive(Debug, Default)]
struct ClassHealth {
    class: Class,
    record: Record,
    limit: Limit,
    running: u32,
    /// Places that the queue has promised to calls which have not been sent yet.
    promised: u32,
    last_sent: u64,
    /// To the answer, or to a stream's first token.
    waits: Times,
    /// The longest in each stream.
    gaps: Times,
    pace: Pace,
    crawls: u32,
    /// The calls that have been silent for a suspicious time, with no later call answered.
    suspects: u32,
    next_scout: Option<Instant>,
    /// The time after which callers have lately hung up on a silent call.
    callers_patience: Option<Duration>,
    /// How long the last caller had waited who gave up, whether or not its call had hung.
    missed_after: Option<Duration>,
    has_witness: bool,
    /// How many late calls in a row were left to finish and never did.
    witnesses_lost: u32,
    /// The seconds that failures have lately wasted, for each call.
    waste: f32,
    costly: Option<Trouble>,
}

/// The end of an outage, from which the calls that waited for it are let in gradually.
#[derive(Clone, Copy, Debug)]
struct Recovery {
    at: Instant,
    calls: f32,
}

#[derive(Clone, Copy, Debug, Default)]
struct Results {
    answered: u32,
    failed: u32,
}

/// Something that operators and the fleet should hear of.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Change {
    /// `class` is `None` for the whole deployment.
    Troubled {
        symptom: Symptom,
        class: Option<Class>,
        first_probe: Duration,
    },
    /// The whole deployment is certainly down, and is next probed then.
    StillDown(Instant),
    Recovered(Option<Class>),
    Limited {
        class: Class,
        calls: u32,
    },
}

/// Why a call is sent.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Purpose {
    #[default]
    Answer,
    /// For its caller, and to see whether trouble is over.
    Probe,
    /// Only to see whether trouble is over, while another deployment serves the caller.
    Copy,
}

/// A call that is about to be sent.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Entry {
    pub(crate) class: Class,
    pub(crate) arrived: Instant,
    pub(crate) purpose: Purpose,
    /// How often its request has failed here, or been late, already.
    pub(crate) failures: u32,
    /// When that last happened, if it was only refused.
    pub(crate) refused_at: Option<Instant>,
    /// How long its caller waits for one try.
    pub(crate) patience: Option<Duration>,
    /// The deployment is not one of its route's first choices.
    pub(crate) is_backup: bool,
    /// Those first choices are a pool.
    pub(crate) has_pool: bool,
}

/// One running call, as the model follows it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Ticket {
    number: u64,
    slot: usize,
    sent: Instant,
    purpose: Purpose,
    failures: u32,
    arrived: Instant,
    patience: Duration,
    /// With no gateway, its caller might never have come to this deployment.
    was_our_choice: bool,
    is_repeat: bool,
    is_trial: bool,
    /// The deployment cuts streams, so this one should be held back until it is whole.
    pub(crate) should_hold: bool,
    /// The silence after which its stream has stalled.
    pub(crate) stall_after: Duration,
    first_token: Option<Instant>,
    /// When the queue ahead of it last moved.
    moved_up: Instant,
    is_suspect: bool,
    late_at: Option<Instant>,
    has_stalled: bool,
    is_witness: bool,
}

impl Ticket {
    #[inline]
    fn new(number: u64, slot: usize, entry: &Entry, now: Instant) -> Self {
        Self {
            number,
            slot,
            sent: now,
            purpose: entry.purpose,
            failures: entry.failures,
            patience: entry.patience.unwrap_or(Duration::MAX),
            arrived: entry.arrived,
            was_our_choice: entry.is_backup || entry.has_pool,
            is_repeat: false,
            is_trial: false,
            should_hold: false,
            stall_after: Duration::MAX,
            first_token: None,
            moved_up: now,
            is_suspect: false,
            late_at: None,
            has_stalled: false,
            is_witness: false,
        }
    }
}

impl Health {
    pub(crate) fn new(settings: &Settings) -> Self {
        Self {
            whole: Record::default(),
            classes: Vec::new(),
            sent: 0,
            awaited: 0,
            busy: 0,
            usual_load: 0.0,
            last_answer: None,
            newest_answered: None,
            silent_since: None,
            unanswered: 0,
            longest_silence: Duration::ZERO,
            wariness: 0,
            recovery: None,
            has_copy_out: false,
            results: Window::new(window(settings)),
            last_fault: None,
            recent_failures: None,
            pauses: None,
            newest_clean: None,
            changes: Vec::new(),
        }
    }

    /// Forgets what new `settings` no longer call for.
    pub(crate) fn reconfigure(&mut self, old: &Settings, settings: &Settings) {
        if window(old) != window(settings) {
            self.results = Window::new(window(settings));
        }
        let has_thresholds = |settings: &Settings| settings.breaker.thresholds.is_some();
        if !settings.breaker.enabled || has_thresholds(old) != has_thresholds(settings) {
            self.forget_trouble();
        }
        if !settings.finds_limit {
            self.forget_limits();
        }
    }

    pub(crate) fn forget_trouble(&mut self) {
        self.whole = Record::default();
        self.results.clear();
        self.recovery = None;
        for class in &mut self.classes {
            class.record = Record::default();
            class.costly = None;
            class.waste = 0.0;
        }
    }

    pub(crate) fn forget_limits(&mut self) {
        self.classes.iter_mut().for_each(|class| class.limit = Limit::default());
    }

    /// Whether any call might be kept out, or sent elsewhere.
    #[inline]
    pub(crate) fn has_trouble(&self) -> bool {
        let is_troubled = |record: &Record| record.outage.is_some() || record.harm.trouble.is_some();
        is_troubled(&self.whole)
            || self
                .classes
                .iter()
                .any(|class| is_troubled(&class.record) || class.costly.is_some() || class.limit.exists())
    }

    /// What has happened since this was last called.
    #[inline]
    pub(crate) fn take_changes(&mut self) -> Vec<Change> {
        std::mem::take(&mut self.changes)
    }

    #[inline]
    fn find(&self, class: Class) -> Option<&ClassHealth> {
        self.classes.iter().find(|known| known.class == class)
    }

    /// The class's place. When all are taken, it replaces the one that has been idle for longest, or else shares the last.
    #[inline]
    fn slot(&mut self, class: Class) -> usize {
        if let Some(slot) = self.classes.iter().position(|known| known.class == class) {
            return slot;
        }
        let new = ClassHealth { class, ..ClassHealth::default() };
        if self.classes.len() < MOST_CLASSES {
            self.classes.reserve_exact(1);
            self.classes.push(new);
            return self.classes.len() - 1;
        }
        let idle = self.classes.iter().enumerate().filter(|(_, known)| known.running + known.promised == 0);
        let Some((slot, _)) = idle.min_by_key(|(_, known)| known.last_sent) else { return MOST_CLASSES - 1 };
        self.classes[slot] = new;
        slot
    }
}

fn window(settings: &Settings) -> Duration {
    settings.breaker.thresholds.map_or(LATELY, |thresholds| thresholds.window)
}
