//! Whether a call may go to the deployment now, and on what terms.

use std::time::Duration;

use tokio::time::Instant;

use super::outage::{STRIKES, Symptom, Trouble};
use super::{ClassHealth, Entry, Health, Purpose, Ticket};
use crate::policy::class::Class;

/// Rates are often by the minute, so a refusal this soon after an answer means "not so many" and not "none at all".
pub(super) const RATE_PERIOD: Duration = Duration::from_secs(60);
/// The room for an outage's backlog doubles in this time.
const RECOVERY_DOUBLES: Duration = Duration::from_secs(7);
/// What callers are told to wait while a probe is out, whose end cannot be known.
const WHILE_PROBING: Duration = Duration::from_secs(1);

/// What a call would meet.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Access {
    #[default]
    Open,
    /// It must queue, under a learned limit or behind the backlog of an outage.
    Full,
    /// It can only wait for an outage to end, or be the probe.
    Down,
    /// Waiting is of no use.
    Shut,
}

/// How a deployment stands for one request.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Standing {
    pub(crate) access: Access,
    /// Set if any other deployment is the better choice.
    pub(crate) trouble: Option<Troubled>,
    /// Several calls in a row have failed, so another attempt here is a poor bet.
    pub(crate) is_shaky: bool,
    pub(crate) is_limited: bool,
    /// It is running calls, or has answered one within the period of a rate.
    pub(crate) is_serving: bool,
    pub(crate) is_idle: bool,
    pub(crate) last_answer: Option<Instant>,
    /// When it last turned a call away for lack of room.
    pub(crate) last_refusal: Option<Instant>,
    /// How long the request's class usually waits there.
    pub(crate) usual_wait: Option<Duration>,
}

impl Standing {
    /// Whether it is well, or at least has trouble that is not an outage.
    pub(crate) fn still_answers(&self) -> bool {
        self.trouble.is_none_or(|trouble| trouble.severity < Severity::All)
    }
}

/// How many of its calls a troubled deployment fails.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Severity {
    Mild,
    Most,
    All,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Troubled {
    pub(crate) symptom: Symptom,
    pub(crate) severity: Severity,
    /// `None` while its one probe is out.
    pub(crate) next_probe: Option<Instant>,
    pub(crate) has_copy_out: bool,
    /// A caller who is sent as the probe could be kept waiting.
    pub(crate) delays_probes: bool,
    /// It turns every call away for a reason that only the operator can mend.
    pub(crate) is_misconfigured: bool,
    /// Other classes have been answered since it began.
    pub(crate) spares_others: bool,
    pub(crate) last_news: Instant,
    /// When a caller who is turned away should come back.
    pub(crate) retry_after: Duration,
}

/// A place that the queue has promised to a call.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Grant {
    slot: usize,
    is_trial: bool,
}

impl Health {
    pub(crate) fn standing(&self, class: Class, arrived: Instant, now: Instant) -> Standing {
        let own = self.find(class);
        let troubled = |trouble: &Trouble| {
            let is_waiting_for_probe = trouble.symptom == Symptom::BreakerOpen && trouble.has_probe_out();
            let retry_after = match trouble.symptom {
                _ if is_waiting_for_probe => WHILE_PROBING,
                Symptom::BreakerOpen => trouble.next_probe - now,
                _ => (trouble.next_probe.max(trouble.named_until.unwrap_or(now)) - now).max(WHILE_PROBING),
            };
            let severity = match trouble.symptom {
                Symptom::Costly | Symptom::TooSlow if own.is_some_and(|own| own.wastes_most_calls()) => {
                    Severity::Most
                }
                Symptom::Costly | Symptom::TooSlow | Symptom::CutStreams | Symptom::Slow => Severity::Mild,
                _ => Severity::All,
            };
            Troubled {
                symptom: trouble.symptom,
                severity,
                next_probe: (!is_waiting_for_probe).then_some(trouble.next_probe),
                has_copy_out: self.has_copy_out,
                delays_probes: trouble.symptom.delays_probes() || trouble.time_to_fail > super::SHORTEST_LATE,
                is_misconfigured: trouble.is_certain && trouble.symptom.is_misconfiguration(),
                spares_others: self.last_answer > Some(trouble.since),
                last_news: trouble.last_news,
                retry_after,
            }
        };
        Standing {
            access: self.access(own, arrived, now),
            trouble: self.trouble(own, class).map(troubled),
            is_shaky: self.whole.streak.attempts >= STRIKES,
            is_limited: own.is_some_and(|own| own.limit.exists()),
            is_serving: self.is_serving(now),
            is_idle: self.busy == 0,
            last_answer: self.last_answer,
            last_refusal: self.last_fault.filter(|(fault, _)| fault.is_refusal()).map(|(_, at)| at),
            usual_wait: own.and_then(|own| own.waits.typical()),
        }
    }

    pub(super) fn is_serving(&self, now: Instant) -> bool {
        self.busy > 0 || self.last_answer.is_some_and(|at| now - at < RATE_PERIOD)
    }

    /// The trouble whose schedule a class's probes follow. One that is down by itself leaves the deployment's probes
    /// to the others.
    fn trouble<'a>(&'a self, own: Option<&'a ClassHealth>, class: Class) -> Option<&'a Trouble> {
        let harm = Some(&self.whole.harm).filter(|harm| harm.concerns(class.is_stream));
        own.and_then(|own| own.record.outage.as_ref())
            .or(self.whole.outage.as_ref())
            .or(harm.and_then(|harm| harm.trouble.as_ref()))
            .or(own.and_then(|own| own.record.harm.trouble.as_ref().or(own.costly.as_ref())))
    }

    /// As [`trouble`](Self::trouble), to change.
    fn trouble_mut(&mut self, slot: usize) -> Option<&mut Trouble> {
        let own = &mut self.classes[slot];
        let harm = Some(&mut self.whole.harm).filter(|harm| harm.concerns(own.class.is_stream));
        (own.record.outage.as_mut())
            .or(self.whole.outage.as_mut())
            .or(harm.and_then(|harm| harm.trouble.as_mut()))
            .or(own.record.harm.trouble.as_mut().or(own.costly.as_mut()))
    }

    fn outages<'a>(&'a self, own: Option<&'a ClassHealth>) -> impl Iterator<Item = &'a Trouble> {
        self.whole.outage.iter().chain(own.and_then(|own| own.record.outage.as_ref()))
    }

    fn access(&self, own: Option<&ClassHealth>, arrived: Instant, now: Instant) -> Access {
        let holding = self.outages(own).filter(|outage| outage.holds_calls(now));
        let down = holding
            .map(|outage| if outage.is_hopeless(arrived, now) { Access::Shut } else { Access::Down })
            .max();
        let has_room = || own.is_none_or(|own| own.limit.has_room(own.running + own.promised, now));
        down.unwrap_or_else(|| {
            if has_room() && self.admits_backlog(own, arrived, now) { Access::Open } else { Access::Full }
        })
    }

    /// Calls that waited out an outage come back under a limit that starts near the usual load. They also come back
    /// newest first, at half the pace at which they arrived, so that new calls cannot keep them out.
    fn admits_backlog(&self, own: Option<&ClassHealth>, arrived: Instant, now: Instant) -> bool {
        let reopened =
            self.outages(own).filter(|outage| outage.is_certain).find_map(|outage| outage.reopened(now));
        let recovery = reopened.map(|at| self.recovery_at(at)).or(self.recovery);
        recovery.is_none_or(|recovery| {
            arrived >= recovery.at
                || now - recovery.at >= 2 * (recovery.at - arrived)
                || (self.busy + 1) as f32
                    <= recovery.calls * ((now - recovery.at).div_duration_f32(RECOVERY_DOUBLES)).exp2()
        })
    }

    /// Promises a place to the first of the `waiting` calls of its class, if it may go now.
    pub(crate) fn grant(
        &mut self,
        class: Class,
        arrived: Instant,
        waiting: u32,
        now: Instant,
    ) -> Option<Grant> {
        let slot = self.slot(class);
        let is_trial = match self.access(Some(&self.classes[slot]), arrived, now) {
            Access::Open => false,
            Access::Full => {
                let own = &mut self.classes[slot];
                let is_at_limit = !own.limit.has_room(own.running + own.promised, now);
                (is_at_limit && own.limit.take_trial_call(waiting, own.running, now)).then_some(true)?
            }
            Access::Down | Access::Shut => return None,
        };
        self.classes[slot].promised += 1;
        self.busy += 1;
        Some(Grant { slot, is_trial })
    }

    pub(crate) fn give_back(&mut self, grant: Grant) {
        self.classes[grant.slot].promised -= 1;
        self.busy -= 1;
    }

    /// Starts to follow a call that is being sent, whose `grant` has been given back. `None` if it may no longer go.
    #[inline]
    pub(crate) fn enter(&mut self, entry: &Entry, grant: Option<Grant>, now: Instant) -> Option<Ticket> {
        let slot = self.slot(entry.class);
        let purpose = if self.has_trouble() || entry.purpose == Purpose::Copy {
            self.let_in(entry, slot, grant.is_some(), now)?
        } else {
            Purpose::Answer
        };

        self.sent += 1;
        self.awaited += 1;
        self.busy += 1;
        self.silent_since.get_or_insert(now);
        let own = &mut self.classes[slot];
        own.running += 1;
        own.last_sent = self.sent;
        own.limit.send();
        let holds =
            |record: &super::Record| record.harm.holds_stream(entry.is_backup, purpose == Purpose::Copy);
        Some(Ticket {
            purpose,
            // A refused request is refused again through no fault of its own, so it counts anew after each answer.
            is_repeat: entry.failures > 0 && entry.refused_at.is_none_or(|at| Some(at) > self.last_answer),
            is_trial: grant.is_some_and(|grant| grant.is_trial),
            should_hold: entry.class.is_stream && (holds(&self.whole) || holds(&own.record)),
            stall_after: if entry.class.is_stream { own.stall_after() } else { Duration::MAX },
            ..Ticket::new(self.sent, slot, entry, now)
        })
    }

    /// What the call goes as, if it goes. A probe takes its turn.
    fn let_in(&mut self, entry: &Entry, slot: usize, has_grant: bool, now: Instant) -> Option<Purpose> {
        let standing = self.standing(entry.class, entry.arrived, now);
        let Some(trouble) = standing.trouble.filter(|_| entry.purpose != Purpose::Answer) else {
            let may_go = standing.access == Access::Open || (has_grant && standing.access == Access::Full);
            return (may_go && entry.purpose != Purpose::Copy).then_some(Purpose::Answer);
        };
        let is_copy = entry.purpose == Purpose::Copy;
        if trouble.next_probe.is_none_or(|at| now < at) || (is_copy && self.has_copy_out) {
            return None;
        }
        self.has_copy_out |= is_copy;
        let number = self.sent + 1;
        self.trouble_mut(slot)?.send_probe(number, is_copy, now);
        Some(entry.purpose)
    }

    /// The outage of the whole deployment, and the time until it is next probed.
    pub(crate) fn outage(&self, now: Instant) -> Option<(Symptom, Duration)> {
        self.whole.outage.map(|outage| (outage.symptom, outage.next_probe - now))
    }

    /// The least time that a call needs to be worth sending.
    pub(crate) fn time_needed(&self, class: Class) -> Duration {
        self.find(class).and_then(|own| own.waits.typical()).unwrap_or_default() * 5 / 4
    }

    /// The count of recent failures, and the class's usual wait if that is up to date.
    pub(crate) fn form(&self, class: Class, now: Instant) -> (f32, Option<Duration>) {
        let is_current = self.last_answer.is_some_and(|at| now - at < super::LATELY);
        let waits = self.find(class).map(|own| &own.waits).filter(|waits| waits.is_known() && is_current);
        (self.recent_failures(now), waits.and_then(super::Times::typical))
    }
}
