//! When a call is late. Late is a failure that keeps running: nothing is cut for it.

use std::time::Duration;

use tokio::time::Instant;

use super::outage::Symptom;
use super::times::SHORTEST_LATE;
use super::{Health, Purpose, Ticket};
use crate::policy::class::{Class, Effort};
use crate::time::after;

/// A call has been overtaken when one that was sent at least this much later is answered.
const SAME_TIME: Duration = Duration::from_millis(250);
/// For so many answers after a hang, others are believed sooner.
const WARINESS: u32 = 100;
/// A late call that is left to finish is given this many times as long again.
const WITNESS_PATIENCE: u32 = 16;

/// What is known of a request's wait, besides the deployment's own history.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Patience {
    /// How long its caller waits for one try.
    pub(crate) caller: Option<Duration>,
    /// When a call of its class would be late at the other deployments of its route.
    pub(crate) elsewhere: Option<Duration>,
    /// It cannot be left to finish if it loses a race.
    pub(crate) cannot_outlive: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Lateness {
    /// It is worth asking again at that time.
    NotYet(Instant),
    Late,
    /// It is late only by a guess, since too little is known of its class.
    Guessed,
}

impl Ticket {
    pub(crate) fn is_late(&self) -> bool {
        self.late_at.is_some() || self.has_stalled
    }

    pub(crate) fn has_stalled(&self) -> bool {
        self.has_stalled
    }

    #[inline]
    pub(crate) fn has_begun(&self) -> bool {
        self.first_token.is_some()
    }
}

fn guess(class: Class) -> Duration {
    Duration::from_secs(match class {
        Class { effort: Effort::High, .. } => 240,
        Class { is_stream: true, .. } => 30,
        _ => 60,
    })
}

impl super::ClassHealth {
    /// The silence after which a stream that has begun has stalled.
    pub(super) fn stall_after(&self) -> Duration {
        let guess = 2 * guess(self.class);
        self.gaps.late(1).filter(|&late| self.gaps.is_known() || late > guess).unwrap_or(guess)
    }
}

impl Health {
    /// When one call of `class` would be late here, if that is known.
    pub(crate) fn late_after(&self, class: Class) -> Option<Duration> {
        self.find(class).filter(|own| own.waits.is_known())?.waits.late(1)
    }

    pub(super) fn is_overtaken(&self, ticket: &Ticket) -> bool {
        self.newest_answered > Some(after(ticket.sent, SAME_TIME))
    }

    /// Whether no call has been answered that was sent at the same time as this one, or later.
    fn is_in_silence(&self, ticket: &Ticket) -> bool {
        self.newest_answered.is_none_or(|sent| after(sent, SAME_TIME) < ticket.sent)
    }

    /// Looks at a call that has not begun to answer, and counts it as failed if it is late.
    pub(crate) fn check(
        &mut self,
        ticket: &mut Ticket,
        patience: Patience,
        settings: &super::Settings,
        now: Instant,
    ) -> Lateness {
        // A call that is waiting its turn is not late, so each answer restarts its clock until a later call passes it.
        if !self.is_overtaken(ticket) {
            ticket.moved_up = ticket.moved_up.max(self.last_answer.unwrap_or(ticket.sent));
        }
        let silence = now - ticket.moved_up;
        let waits = self.classes[ticket.slot].waits;
        let suspicious =
            if waits.is_known() { waits.above_usual(0.5).max(SHORTEST_LATE) } else { SHORTEST_LATE };
        if silence < suspicious {
            return Lateness::NotYet(after(ticket.moved_up, suspicious));
        }

        let is_in_silence = self.is_in_silence(ticket);
        let outage = self.classes[ticket.slot].record.outage.or(self.whole.outage);
        let is_down = outage.is_some();
        let stalled_since =
            outage.filter(|outage| outage.symptom == Symptom::Stalled).map(|outage| outage.since);
        let is_wary = self.wariness > 0;
        let own = &mut self.classes[ticket.slot];
        if is_in_silence && !ticket.is_suspect {
            ticket.is_suspect = true;
            own.suspects += 1;
        }
        let in_a_row = if is_in_silence { own.suspects.max(1) } else { 1 } + u32::from(is_wary);
        let callers = patience.caller.into_iter().chain(own.callers_patience).min();
        let allowed = if waits.is_known() {
            // A second attempt is of use only while the caller still has time for it.
            let normal =
                if is_wary { waits.above_usual(1.0).max(waits.lately()) } else { waits.slowest() * 5 / 4 };
            let in_time = callers.map(|wait| (wait / 2).max(normal));
            waits.late(in_a_row).into_iter().chain(in_time).min().unwrap_or_default()
        } else {
            let borrowed =
                patience.elsewhere.into_iter().chain(waits.late(1)).fold(guess(own.class), Duration::min);
            let borrowed = callers.map_or(borrowed, |wait| borrowed.min(wait / 2));
            borrowed.max(2 * waits.slowest())
        };
        // With no loser left to finish, only a longer wait can show that answers have become longer.
        let minutes =
            stalled_since.filter(|_| patience.cannot_outlive).map_or(0, |since| (now - since).as_secs() / 60);
        let allowed = allowed * (1 << minutes.min(6));
        // Until a race has shown that calls do hang, they are called late one by one, since all may just be long.
        let may_be_first = is_wary || is_down || own.next_scout.is_none_or(|at| now >= at);
        // Alone, the SDK would send it again now. That is in vain only where most answers take as long.
        let has_outlasted_try = patience.caller.is_some_and(|wait| {
            let is_unusual = waits.typical().is_some_and(|typical| typical < wait * 2 / 3);
            is_unusual && now - ticket.sent >= wait && silence > wait / 2
        });
        if (silence < allowed || !may_be_first) && !has_outlasted_try {
            let soon = after(now, (silence / 32).max(Duration::from_millis(200)));
            let due = after(ticket.moved_up, allowed);
            return Lateness::NotYet(if due > now { due.min(soon) } else { soon });
        }
        own.next_scout = Some(after(now, silence / if waits.is_known() { 8 } else { 2 }));
        if settings.avoids_harm() {
            own.waste_time(silence, now);
        }
        self.become_late(ticket, now);
        if (waits.is_known() || is_wary || is_down) && !self.is_overtaken(ticket) {
            self.strike(ticket, Symptom::Stalled, None, settings, now);
        }
        if waits.is_known() { Lateness::Late } else { Lateness::Guessed }
    }

    fn become_late(&mut self, ticket: &mut Ticket, now: Instant) {
        ticket.late_at = Some(now);
        self.busy -= 1;
        self.end_probe(ticket);
    }

    pub(super) fn end_probe(&mut self, ticket: &mut Ticket) {
        if ticket.purpose == Purpose::Answer {
            return;
        }
        if ticket.purpose == Purpose::Copy {
            self.has_copy_out = false;
            ticket.purpose = Purpose::Probe;
        }
        let outages = self.whole.outage.iter_mut().chain(&mut self.classes[ticket.slot].record.outage);
        outages.for_each(|outage| outage.end_call(ticket.number));
    }

    /// Records that a late call has lost a race, or has been waited for in vain.
    pub(crate) fn confirm_hang(&mut self) {
        self.wariness = WARINESS;
    }

    /// Until when a late call that nobody waits for may go on. Only its answer can tell a long answer from a hang,
    /// so one of each class is kept.
    pub(crate) fn keep_witness(&mut self, ticket: &mut Ticket, is_crowded: bool) -> Option<Instant> {
        // It may be taking up a place at the provider.
        let is_crowded =
            is_crowded || self.last_fault.is_some_and(|(fault, at)| fault.is_refusal() && at > ticket.sent);
        let own = &mut self.classes[ticket.slot];
        if !ticket.is_witness && std::mem::replace(&mut own.has_witness, true) {
            return None;
        }
        ticket.is_witness = true;
        let times = if is_crowded { 4 } else { WITNESS_PATIENCE << own.witnesses_lost.min(8) };
        Some(after(ticket.sent, (ticket.late_at? - ticket.sent).saturating_mul(times)))
    }
}
