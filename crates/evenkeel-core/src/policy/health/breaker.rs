//! Begins an outage when failures call for it, and ends it at an answer.

use std::time::Duration;

use tokio::time::Instant;

use super::outage::{STRIKES, Streak, Symptom, Trouble};
use super::standing::RATE_PERIOD;
use super::{Change, Health, Purpose, Record, Recovery, Results, Ticket};
use crate::policy::LONGEST_PAUSE;
use crate::policy::class::Class;
use crate::policy::settings::{Settings, Thresholds};
use crate::time::after;

/// An outage that comes this soon after a recovery is a relapse.
const RELAPSE: Duration = Duration::from_secs(30);
/// A class that went down this shortly before the whole deployment did was the first sign of that.
const SAME_OUTAGE: Duration = Duration::from_secs(10);
/// How much more of a backlog is let in when the provider has said when to come back.
const NAMED_RETURN: f32 = 4.0;
/// How many pauses in a row are taken on trust.
const PAUSES_HEEDED: u32 = 2;

impl Health {
    /// Records that it has called a request invalid, and that no other deployment has agreed.
    pub(crate) fn rebut(&mut self, class: Class, settings: &Settings, now: Instant) {
        let entry = super::Entry {
            class,
            arrived: now,
            purpose: Purpose::Answer,
            failures: 0,
            refused_at: None,
            patience: None,
            is_backup: false,
            has_pool: false,
        };
        let slot = self.slot(class);
        self.recent_failures = Some((self.recent_failures(now) + 1.0, now));
        self.strike(&Ticket::new(self.sent, slot, &entry, now), Symptom::Rejects, None, settings, now);
    }

    /// Counts a failure toward an outage: of its class, and of the whole deployment unless all are of one class.
    pub(super) fn strike(
        &mut self,
        ticket: &Ticket,
        symptom: Symptom,
        named: Option<Duration>,
        settings: &Settings,
        now: Instant,
    ) {
        let is_repeat = ticket.is_repeat
            || (ticket.late_at.is_some_and(|at| at < now) && self.classes[ticket.slot].waits.is_known());
        self.whole.streak.fail(ticket.number, ticket.slot, is_repeat);
        self.classes[ticket.slot].record.streak.fail(ticket.number, ticket.slot, is_repeat);
        let breaker = settings.breaker;
        let has_own_rule = breaker.thresholds.is_some() && symptom != Symptom::Paused;
        if has_own_rule || (!breaker.enabled && symptom != Symptom::Paused) {
            return;
        }

        let is_broad = self.whole.streak.classes.count_ones() as usize >= self.classes.len().min(2);
        let is_whole = self.whole.outage.is_some() || (is_broad && self.whole.streak.requests >= STRIKES);
        let waits_for = if symptom == Symptom::NoCredit { Duration::ZERO } else { breaker.wait_out }
            .saturating_add(match symptom {
                Symptom::Paused => named.filter(|&wait| wait <= settings.max_delay).unwrap_or_default(),
                Symptom::RateLimited if self.is_serving(now) && !breaker.wait_out.is_zero() => RATE_PERIOD,
                _ => Duration::ZERO,
            });
        let (awaited, sent) = (self.awaited, self.sent);
        let own = &mut self.classes[ticket.slot];
        let update = |record: &mut Record, may_begin: bool, awaited: u32| {
            let is_unbroken = symptom == Symptom::Stalled || record.streak.is_unbroken(awaited, sent);
            let is_new =
                may_begin && is_unbroken && record.outage.is_none() && record.streak.requests >= STRIKES;
            if is_new {
                record.outage = Some(Trouble::new(symptom, waits_for, now));
            }
            if let Some(outage) =
                record.outage.as_mut().filter(|outage| outage.symptom != Symptom::BreakerOpen)
            {
                outage.symptom = symptom;
                outage.is_certain |= record.streak.is_beyond_chance(symptom);
                outage.named_until = named.map(|wait| after(now, wait.min(LONGEST_PAUSE)));
                outage.fail(ticket.sent, now);
            }
            record.outage.filter(|_| is_new).map(|outage| outage.next_probe - now)
        };
        if let Some(first_probe) = update(&mut own.record, !is_whole, own.running) {
            self.changes.push(Change::Troubled { symptom, class: Some(own.class), first_probe });
        }
        if let Some(first_probe) = update(&mut self.whole, is_whole, awaited) {
            self.changes.push(Change::Troubled { symptom, class: None, first_probe });
            for own in &mut self.classes {
                own.record.outage.take_if(|outage| now - outage.since < SAME_OUTAGE);
            }
        }
        // Other members cannot tell what kind of outage is published, and their own keys may be valid.
        let is_shared = matches!(symptom, Symptom::Errors | Symptom::Paused | Symptom::RateLimited);
        if let Some(outage) = self.whole.outage.filter(|outage| outage.is_certain && is_shared) {
            self.changes.push(Change::StillDown(outage.next_probe));
        }
    }

    /// Whether a brief wait that the provider has just named should hold back every call. Pauses that keep coming
    /// while other calls are being served do not help, so they then bind only the requests that got them.
    pub(crate) fn heeds_pause(&mut self, now: Instant) -> bool {
        let count = match self.pauses.filter(|&(_, at)| now - at < RELAPSE) {
            Some((count, at)) if self.newest_answered <= Some(at) => count,
            earlier => self.pauses.insert((earlier.map_or(1, |(count, _)| count + 1), now)).0,
        };
        count <= PAUSES_HEEDED || self.busy <= 1
    }

    /// A breaker with thresholds counts every attempt, opens when they are passed, and stays open for a fixed time.
    pub(super) fn apply_thresholds(
        &mut self,
        ticket: &Ticket,
        thresholds: Thresholds,
        settings: &Settings,
        now: Instant,
    ) {
        self.whole.streak.fail(ticket.number, ticket.slot, ticket.is_repeat);
        self.whole.streak.counted = self.whole.streak.counted.saturating_add(1);
        let Results { answered, failed } = self.results(now);
        let outlasting = self.whole.streak.outlasting(self.awaited, self.sent);
        let ratio = f64::from(failed) / (f64::from(failed + answered) + outlasting as f64);
        let is_failing = u64::from(self.whole.streak.counted)
            >= outlasting.max(thresholds.min_throughput.into())
            || (failed + answered >= thresholds.min_throughput && ratio >= thresholds.failure_ratio);
        let opens = match self.whole.outage {
            Some(_) => ticket.purpose != Purpose::Answer,
            None => is_failing && settings.breaker.enabled,
        };
        if opens {
            let until = after(now, thresholds.break_duration);
            self.open_until(until, settings, now);
            self.whole.outage.iter_mut().for_each(|outage| outage.fail(ticket.sent, now));
            self.changes.push(Change::Troubled {
                symptom: Symptom::BreakerOpen,
                class: None,
                first_probe: until - now,
            });
            self.changes.push(Change::StillDown(until));
        }
    }

    /// Treats the whole deployment as down, with no probe before `until`.
    fn open_until(&mut self, until: Instant, settings: &Settings, now: Instant) {
        let symptom =
            if settings.breaker.thresholds.is_some() { Symptom::BreakerOpen } else { Symptom::Errors };
        let outage =
            self.whole.outage.get_or_insert_with(|| Trouble::new(symptom, settings.breaker.wait_out, now));
        if symptom == Symptom::BreakerOpen {
            outage.symptom = symptom;
        }
        outage.is_certain = true;
        outage.next_probe =
            if symptom == Symptom::BreakerOpen { until } else { outage.next_probe.max(until) };
        outage.last_news = now;
    }

    /// Takes in that another member of the fleet has found it down until its next probe, or with `None` well again.
    pub(crate) fn hear(
        &mut self,
        until: Option<Instant>,
        settings: &Settings,
        now: Instant,
    ) -> Option<Change> {
        let Some(until) = until else {
            self.whole.outage.take()?;
            self.forget_trouble();
            self.forget_limits();
            self.recovery = settings.breaker.thresholds.is_none().then(|| self.recovery_at(now));
            return Some(Change::Recovered(None));
        };
        let old = self.whole.outage;
        if !settings.breaker.enabled
            || until <= now
            || old.is_some_and(|old| old.is_certain && old.next_probe >= until)
        {
            return None;
        }
        // A member with thresholds may name a far longer break than this one would take.
        let longest =
            if settings.breaker.thresholds.is_some() { LONGEST_PAUSE } else { crate::policy::BRIEF_WAIT };
        self.open_until(until.min(after(now, longest)), settings, now);
        let symptom = self.whole.outage?.symptom;
        old.is_none().then_some(Change::Troubled { symptom, class: None, first_probe: until - now })
    }

    /// Any answer ends an outage. Only a probe's closes a breaker that has thresholds.
    pub(super) fn recover(&mut self, ticket: &Ticket, now: Instant) {
        let is_over = |outage: &mut Trouble| {
            outage.symptom != Symptom::BreakerOpen || ticket.purpose != Purpose::Answer
        };
        let class = self.classes[ticket.slot].class;
        let own =
            self.classes[ticket.slot].record.outage.take_if(is_over).map(|outage| (outage, Some(class)));
        let whole = self.whole.outage.take_if(is_over).map(|outage| (outage, None));
        for (outage, class) in own.into_iter().chain(whole) {
            self.changes.push(Change::Recovered(class));
            let reopened = outage.reopened(now).filter(|_| outage.is_certain);
            let mut recovery = self.recovery_at(reopened.unwrap_or(now));
            // A provider that has named the time expects everyone back then.
            if outage.named_until.is_some() {
                recovery.calls *= NAMED_RETURN;
            }
            // The answer of a call from before the failures is no recovery, so their return is no relapse.
            if ticket.sent >= outage.since || reopened.is_some() {
                self.recovery = Some(recovery);
            }
            if outage.symptom == Symptom::BreakerOpen {
                self.results.clear();
                self.recovery = None;
            }
            // A call that found room after the failures began shows that they were an outage, and no limit.
            if ticket.sent >= outage.since && outage.symptom != Symptom::RateLimited {
                let concerned =
                    self.classes.iter_mut().filter(|own| class.is_none_or(|class| class == own.class));
                for own in concerned {
                    own.limit.forget_refusals();
                    own.waste = 0.0;
                    own.costly = None;
                    own.record.streak = Streak::default();
                }
            }
        }
    }

    pub(super) fn recovery_at(&self, at: Instant) -> Recovery {
        let is_relapse = self.recovery.is_some_and(|last| at < after(last.at, RELAPSE));
        Recovery { at, calls: (self.usual_load * if is_relapse { 1.0 } else { 1.75 }).max(3.0) }
    }
}
