//! Takes in what each attempt shows. A failure counts only against what it is evidence against.

use std::time::Duration;

use tokio::time::Instant;

use super::harm::{CRAWLS_IN_A_ROW, Harm};
use super::outage::{STRIKES, Symptom, Trouble};
use super::times::SHORTEST_LATE;
use super::{Change, ClassHealth, Health, Purpose, Results, Ticket};
use crate::ErrorKind;
use crate::policy::BRIEF_WAIT;
use crate::policy::observation::{Blame, Fault, Observation, Output};
use crate::policy::settings::Settings;
use crate::time::after;

/// A call that is dropped sooner than this says nothing about its deployment.
const SHORTEST_SILENCE: Duration = Duration::from_millis(500);
/// The seconds that one failure counts for at most.
const MOST_WASTE: f32 = 4.0;
const FAILURE_HALF_LIFE: Duration = Duration::from_secs(5);
/// A request that is refused more often than this may be refused for its content, so it only lowers a limit that binds.
const STUBBORN: u32 = 4;

impl ClassHealth {
    /// One failure, however slow, is not enough to move traffic.
    #[inline]
    pub(super) fn waste_time(&mut self, time: Duration, now: Instant) {
        self.waste = (self.waste + (time.as_secs_f32().min(MOST_WASTE) - self.waste) / 5.0).max(1e-6);
        if self.waste < 0.5 {
            self.costly = None;
        } else if self.waste > 1.0 {
            self.costly.get_or_insert_with(|| Trouble::new(Symptom::Costly, Duration::ZERO, now)).last_news =
                now;
        }
    }

    pub(super) fn wastes_most_calls(&self) -> bool {
        self.waste > 0.6 * MOST_WASTE
    }

    /// A call that has outlasted its caller's patience has wasted all that there was.
    fn miss_caller(&mut self, now: Instant) {
        self.waste_time(Duration::MAX, now);
        self.costly.iter_mut().for_each(|costly| costly.symptom = Symptom::TooSlow);
    }
}

impl Health {
    /// Records a stream's first token, or a plain call's answer.
    #[inline]
    pub(crate) fn begin(&mut self, ticket: &mut Ticket, now: Instant) {
        if ticket.first_token.is_some() {
            return;
        }
        ticket.first_token = Some(now);
        self.awaited -= 1;
        self.last_answer = Some(now);
        self.newest_answered = self.newest_answered.max(Some(ticket.sent));
        self.silent_since = None;
        self.unanswered = 0;
        self.longest_silence = Duration::ZERO;
        self.usual_load += (self.busy as f32 - self.usual_load) / self.sent.min(32) as f32;
        // The answer of a late call shows that the alarm was false.
        self.wariness = if ticket.late_at.is_some() { 0 } else { self.wariness.saturating_sub(1) };

        let own = &mut self.classes[ticket.slot];
        if self.wariness == 0 {
            own.callers_patience = None;
        }
        let wait = now - ticket.sent;
        own.waits.note(wait);
        own.suspects = 0;
        own.limit.answer(own.running + own.promised, self.usual_load, now);
        if ticket.late_at.is_some() {
            // Races that were lost to it show that it was slow, if it turns out to crawl.
            own.crawls += own.record.streak.requests;
        }
        let is_too_slow = own.costly.is_some_and(|costly| costly.symptom == Symptom::TooSlow);
        // Nobody gives up on a copy, so it is held to the wait at which the last caller did.
        let is_in_vain = is_too_slow
            && ticket.purpose != Purpose::Answer
            && own.missed_after.is_some_and(|missed| wait > missed);
        if wait > ticket.patience || is_in_vain {
            own.miss_caller(now);
        } else {
            if ticket.late_at.is_some() && !is_too_slow {
                own.waste = 0.0;
            }
            own.waste_time(Duration::ZERO, now);
            own.costly.iter_mut().for_each(|costly| costly.next_probe = now);
        }
        own.record.streak.answer();
        self.whole.streak.answer();
        if self.whole.outage.is_some() || own.record.outage.is_some() {
            self.recover(ticket, now);
        }
        self.results.at(now)[0].answered += 1;
    }

    /// Records that a stream has been silent for too long since its first token.
    pub(crate) fn stall(&mut self, ticket: &mut Ticket, settings: &Settings, now: Instant) {
        if !self.classes[ticket.slot].class.is_stream || std::mem::replace(&mut ticket.has_stalled, true) {
            return;
        }
        self.end_probe(ticket);
        let own = &mut self.classes[ticket.slot];
        let is_own = own.record.harm.cut(ticket.slot, now);
        let is_whole = self.whole.harm.cut(ticket.slot, now) && self.whole.harm.classes.count_ones() > 1;
        if is_own || is_whole {
            self.distrust(ticket.slot, Symptom::CutStreams, is_whole, settings, now);
        }
    }

    fn distrust(&mut self, slot: usize, symptom: Symptom, is_whole: bool, settings: &Settings, now: Instant) {
        if !settings.avoids_harm() {
            return;
        }
        let class = Some(self.classes[slot].class).filter(|_| !is_whole && self.classes.len() > 1);
        let harm = if class.is_some() { &mut self.classes[slot].record.harm } else { &mut self.whole.harm };
        if harm.trouble.is_none() {
            self.changes.push(Change::Troubled { symptom, class, first_probe: Duration::ZERO });
        }
        harm.distrust(symptom, now);
    }

    /// Records how a call ended.
    #[inline]
    pub(crate) fn end(
        &mut self,
        ticket: &mut Ticket,
        observation: Observation,
        settings: &Settings,
        now: Instant,
    ) {
        if let Observation::Answered(_) = observation {
            self.begin(ticket, now);
        }
        self.end_probe(ticket);
        self.busy -= u32::from(ticket.late_at.is_none());
        self.awaited -= u32::from(!ticket.has_begun());
        if self.awaited == 0 {
            self.silent_since = None;
        }
        let own = &mut self.classes[ticket.slot];
        own.running -= 1;
        if ticket.is_witness {
            own.has_witness = false;
            own.witnesses_lost = if ticket.has_begun() { 0 } else { own.witnesses_lost + 1 };
        }
        match observation {
            Observation::Answered(output) => self.finish(ticket, output, settings, now),
            Observation::Failed(fault) => self.fail(ticket, fault, settings, now),
            Observation::Abandoned(output) if ticket.has_begun() => {
                // Few tokens, or none, cannot show a pace.
                if output.tokens > 4
                    && own.pace.crawls(pace(ticket, output, now))
                    && now - ticket.sent > SHORTEST_LATE
                {
                    self.crawl(ticket, settings, now);
                }
            }
            Observation::Abandoned(_) => self.go_unanswered(ticket, true, settings, now),
            Observation::Outrun if ticket.has_begun() => {}
            Observation::Outrun => self.go_unanswered(ticket, false, settings, now),
        }
    }

    #[inline]
    fn finish(&mut self, ticket: &Ticket, output: Output, settings: &Settings, now: Instant) {
        let own = &mut self.classes[ticket.slot];
        let class = own.class;
        if class.is_stream {
            own.gaps.note(output.longest_gap);
        }
        if ticket.has_stalled {
            own.record.harm.withdraw_cut();
            self.whole.harm.withdraw_cut();
        }
        if output.tokens > 0 {
            let pace = pace(ticket, output, now);
            let crawls = now - ticket.sent > SHORTEST_LATE && own.pace.crawls(pace);
            // In time, a new pace is normal.
            if !crawls || own.record.harm.trouble.or(self.whole.harm.trouble).is_some() {
                own.pace.note(pace);
            }
            if crawls {
                return self.crawl(ticket, settings, now);
            }
        }
        own.crawls = 0;
        self.newest_clean = self.newest_clean.max(Some(ticket.sent));
        if own.record.harm.serve_well(class.is_stream, now) {
            self.changes.push(Change::Recovered(Some(class)));
        }
        if self.whole.harm.serve_well(class.is_stream, now) {
            self.classes.iter_mut().for_each(|own| own.record.harm = Harm::default());
            self.changes.push(Change::Recovered(None));
        }
    }

    fn crawl(&mut self, ticket: &Ticket, settings: &Settings, now: Instant) {
        // Of calls that are sent together the slowest end last, which makes no run.
        if self.newest_clean >= Some(ticket.sent) {
            return;
        }
        let slot = ticket.slot;
        self.classes[slot].crawls += 1;
        let crawling = self.classes.iter().filter(|own| own.crawls > 0);
        let is_whole = crawling.clone().count() > 1;
        if crawling.map(|own| own.crawls).sum::<u32>() >= CRAWLS_IN_A_ROW {
            self.distrust(slot, Symptom::Slow, is_whole, settings, now);
        }
    }

    /// A hang-up counts as a failure only if the call had taken longer than answers do.
    fn go_unanswered(&mut self, ticket: &Ticket, has_caller_left: bool, settings: &Settings, now: Instant) {
        let silence = now - ticket.sent;
        if silence >= SHORTEST_SILENCE && self.last_answer < Some(ticket.sent) {
            self.unanswered += 1;
            self.longest_silence = self.longest_silence.max(silence);
        }
        let own = &mut self.classes[ticket.slot];
        let is_known = own.waits.is_known();
        // A caller who leaves before most answers come may only have changed its mind, unless all of them do.
        let is_in_a_run = self.unanswered >= STRIKES;
        let least = if ticket.was_our_choice { SHORTEST_LATE / 2 } else { SHORTEST_LATE };
        let has_waited_enough = silence
            >= ticket.patience.saturating_sub(SHORTEST_SILENCE).max(SHORTEST_SILENCE)
            || (is_known && silence > own.waits.above_usual(0.5).max(least))
            || (is_in_a_run && own.waits.typical().is_some_and(|usual| silence > least.max(usual / 2)))
            || (!is_known && ticket.was_our_choice && silence > least);
        let had_its_chance = ticket.sent - ticket.arrived < silence / 2;
        if has_caller_left && had_its_chance && has_waited_enough && settings.avoids_harm() {
            own.missed_after = Some(silence);
            own.miss_caller(now);
        }
        // Where callers often give up, the slowest answer that is seen is just short of their patience.
        let longest_normal = if is_known {
            (own.waits.slowest() * 5 / 4).max(SHORTEST_LATE)
        } else {
            2 * own.waits.slowest().max(SHORTEST_LATE)
        };
        if !has_caller_left || silence <= longest_normal {
            return;
        }
        own.callers_patience = Some(own.callers_patience.map_or(silence, |least| least.min(silence)));
        if is_known {
            self.confirm_hang();
        }
        if !self.is_overtaken(ticket) && (ticket.late_at.is_none() || !is_known) {
            self.strike(ticket, Symptom::Stalled, None, settings, now);
        }
    }

    fn fail(&mut self, ticket: &mut Ticket, fault: Fault, settings: &Settings, now: Instant) {
        let took = now - ticket.sent;
        let own = &self.classes[ticket.slot];
        let is_at_limit =
            own.limit.exists() && own.running > 0 && self.whole.outage.or(own.record.outage).is_none();
        let symptom = match (fault.blame, fault.kind) {
            (Blame::Request | Blame::Connection | Blame::Host, _) => return,
            (Blame::Tier, _) => return self.learn_limit(ticket, fault, settings, now),
            (Blame::Model, _) => Some(Symptom::UnknownModel),
            (_, ErrorKind::Auth) => Some(Symptom::BadKey),
            (_, ErrorKind::QuotaExhausted) => Some(Symptom::NoCredit),
            _ if fault.named_wait > Some(BRIEF_WAIT) => Some(Symptom::Paused),
            // While other calls are being served, a refusal says that it is full, and not that it is failing.
            _ if fault.is_refusal() && is_at_limit => None,
            (_, ErrorKind::RateLimited) => {
                Some(Symptom::RateLimited).filter(|_| self.busy == 0 && fault.named_wait.is_none())
            }
            (_, ErrorKind::Timeout) if fault.status.is_none() && !fault.is_unsent => Some(Symptom::Stalled),
            _ => Some(Symptom::Errors),
        };
        self.last_fault = Some((fault, now));
        self.recent_failures = Some((self.recent_failures(now) + 1.0, now));
        let is_counted = fault.kind.is_retryable()
            && !(fault.kind == ErrorKind::RateLimited && fault.named_wait.is_some());
        if is_counted {
            self.count_failure(ticket, now);
        }
        if ticket.has_begun() {
            self.stall(ticket, settings, now);
        }
        if let Some(thresholds) = settings.breaker.thresholds.filter(|_| is_counted) {
            self.learn_limit(ticket, fault, settings, now);
            return self.apply_thresholds(ticket, thresholds, settings, now);
        }
        if ticket.has_begun() {
            return;
        }
        self.learn_limit(ticket, fault, settings, now);
        if ticket.late_at.is_none() && settings.avoids_harm() {
            self.classes[ticket.slot].waste_time(took, now);
        }
        // A later call's answer is newer evidence than this failure.
        if let Some(symptom) = symptom.filter(|_| !self.is_overtaken(ticket)) {
            self.strike(ticket, symptom, fault.named_wait, settings, now);
        }
    }

    fn count_failure(&mut self, ticket: &Ticket, now: Instant) {
        let slices = self.results.at(now);
        slices[0].failed += 1;
        // A stream that is cut was counted as answered at its first token.
        if let Some(slice) = slices.iter_mut().find(|slice| slice.answered > 0 && ticket.has_begun()) {
            slice.answered -= 1;
        }
    }

    pub(super) fn results(&mut self, now: Instant) -> Results {
        let add = |sum: Results, slice: &Results| Results {
            answered: sum.answered + slice.answered,
            failed: sum.failed + slice.failed,
        };
        self.results.at(now).iter().fold(Results::default(), add)
    }

    pub(super) fn recent_failures(&self, now: Instant) -> f32 {
        self.recent_failures
            .map_or(0.0, |(count, at)| count * (-(now - at).div_duration_f32(FAILURE_HALF_LIFE)).exp2())
    }

    fn learn_limit(&mut self, ticket: &Ticket, fault: Fault, settings: &Settings, now: Instant) {
        let took = now - ticket.sent;
        let own = &mut self.classes[ticket.slot];
        let had_limit = own.limit.exists();
        if !settings.finds_limit || ticket.purpose != Purpose::Answer || fault.named_wait > Some(BRIEF_WAIT) {
            return;
        }
        if fault.is_refusal()
            && (ticket.failures < STUBBORN
                || own.limit.calls(now).is_some_and(|calls| calls <= own.running + 2))
        {
            own.limit.refuse(own.running, ticket.is_trial, took, now);
            if let Some(wait) = fault.named_wait {
                own.limit.postpone_trial(after(now, wait + Duration::from_secs(1)));
            }
        }
        // Load makes answers slower before it makes them time out. A timeout out of the blue has another cause.
        let is_near_answers = own.waits.typical().is_none()
            || (took > own.waits.lately() * 9 / 10 && took < 2 * own.waits.lately());
        if fault.kind == ErrorKind::Timeout && took >= SHORTEST_LATE / 2 && is_near_answers && own.running > 1
        {
            own.limit.time_out(own.running, ticket.sent, now);
        }
        if let Some(calls) = own.limit.calls(now).filter(|_| !had_limit) {
            self.changes.push(Change::Limited { class: own.class, calls });
        }
    }
}

/// Seconds for each token.
fn pace(ticket: &Ticket, output: Output, now: Instant) -> f32 {
    (now - ticket.sent).as_secs_f32() / output.tokens as f32
}
