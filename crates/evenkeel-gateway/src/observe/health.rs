//! Names a deployment's state, and says why in a sentence.
//!
//! What the router has detected comes first. It needs several calls to be sure, so the call log is used for a
//! deployment that has had too few calls, or whose breaker is off.

use std::time::Duration;

use evenkeel::BreakerState::{Closed, Parked};
use evenkeel::ErrorKind::{Overloaded, RateLimited};
use evenkeel::internal::{ScopeStatus, Symptom};

use super::calls::Calls;
use super::condition::Condition;

/// The time over which the share of failures is taken.
pub(super) const LATELY: Duration = Duration::from_secs(30);
/// An answer within this time shows that a troubled scope is not the whole deployment.
pub(super) const JUST_NOW: Duration = Duration::from_secs(6);
/// A wait is worth a warning once it is this long, and twice as long as the slowest answer.
const LONG_SILENCE: Duration = Duration::from_secs(10);
/// Fewer failures than this are chance.
const FEWEST_FAILURES: u64 = 3;
const DEGRADED_SHARE: f64 = 0.05;

/// docs/reference/monitoring.md says what each means.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum State {
    Idle,
    Pending,
    Healthy,
    Limited,
    Degraded,
    Slow,
    Silent,
    Stalled,
    Down,
    Held,
}

use State::*;

impl State {
    pub(super) const ALL: [Self; 10] =
        [Idle, Pending, Healthy, Limited, Degraded, Slow, Silent, Stalled, Down, Held];

    pub(super) fn as_str(self) -> &'static str {
        match self {
            Idle => "idle",
            Pending => "pending",
            Healthy => "healthy",
            Limited => "limited",
            Degraded => "degraded",
            Slow => "slow",
            Silent => "silent",
            Stalled => "stalled",
            Down => "down",
            Held => "held",
        }
    }

    /// The coarser word under the status's `health`, which takes no new values.
    pub(super) fn health(self) -> &'static str {
        match self {
            Pending => Idle,
            Limited | Slow | Silent => Degraded,
            Stalled => Down,
            same => same,
        }
        .as_str()
    }

    /// Whether it gives no answers.
    pub(super) fn is_out(self) -> bool {
        matches!(self, Stalled | Down | Held)
    }
}

pub(super) struct Assessment {
    pub(super) state: State,
    pub(super) reason: Option<String>,
    /// The time until calls, or a probe, go through again.
    pub(super) wait: Option<Duration>,
}

fn because(state: State, reason: impl Into<String>) -> Assessment {
    Assessment { state, reason: Some(reason.into()), wait: None }
}

pub(super) fn verdict(one: &Condition) -> Assessment {
    if one.status.is_held {
        return because(Held, "An operator has held it out of service.");
    }
    match (by_scopes(one), by_streak(one)) {
        (Some(partial), Some(whole)) if partial.state == Degraded && whole.state.is_out() => whole,
        (found, shown) => found.or(shown).unwrap_or_else(|| by_recent_calls(one)),
    }
}

/// The state of a scope that is troubled.
pub(super) fn scope_state(scope: &ScopeStatus) -> State {
    match (scope.state, symptom(scope)) {
        (Parked, _) => Down,
        (_, Some(Symptom::Stalled)) => Stalled,
        (_, Some(Symptom::Slow)) => Slow,
        (Closed, None) | (_, Some(Symptom::MostlyFailing)) => Degraded,
        _ => Down,
    }
}

fn symptom(scope: &ScopeStatus) -> Option<Symptom> {
    let found = scope.learned.outage.map(|(symptom, _)| symptom);
    found.or(scope.learned.is_stalled.then_some(Symptom::Stalled))
}

/// What the router has found.
fn by_scopes(one: &Condition) -> Option<Assessment> {
    let streak = one.log.streak(one.choices);
    let is_clean = streak.failed + streak.unanswered == 0;
    let has_answered_since = |scope: &ScopeStatus| {
        let silence = scope.learned.silent_for.filter(|_| scope.learned.is_stalled);
        let age = scope.learned.outage.map(|(_, age)| age).or(silence);
        let age = age.unwrap_or(one.now.saturating_sub(one.log.last_trip));
        is_clean && one.since_answer().is_some_and(|since| since <= age)
    };
    let is_callers_own = |scope: &ScopeStatus| {
        let is_about_key = match symptom(scope) {
            _ if scope.state == Parked => true,
            Some(symptom) => symptom == Symptom::RateLimited,
            None => is_clean,
        };
        scope.has_forwarded_key && is_about_key
    };
    // Only an answer clears a scope's trouble. Without this check, a model or key that is no longer used would be
    // reported for ever.
    let lately = one.log.last(LATELY, one.choices);
    let is_abandoned = |scope: &ScopeStatus| {
        let is_unused = scope.wait.or(scope.pause).or(scope.learned.silent_for).is_none();
        let is_past = if is_callers_own(scope) {
            one.log.refused_for_key(LATELY) == 0
        } else {
            lately.failed + lately.unanswered == 0 && has_answered_since(scope)
        };
        is_unused && is_past
    };

    let worst =
        one.troubled().filter(|scope| !is_abandoned(scope)).min_by_key(|scope| is_callers_own(scope))?;
    let answers_others = one.troubled().count() < one.status.scopes.len()
        && (one.answered_within(JUST_NOW) || has_answered_since(worst));
    let reason = describe(worst, one);
    let verdict = if is_callers_own(worst) {
        because(Degraded, format!("This concerns only a caller's own key. {reason}"))
    } else if answers_others {
        because(Degraded, format!("This concerns only some models or keys. {reason}"))
    } else {
        because(scope_state(worst), reason)
    };
    Some(Assessment { wait: worst.wait.max(worst.pause), ..verdict })
}

fn describe(scope: &ScopeStatus, one: &Condition) -> String {
    let fault = fault(one);
    match (scope.state, symptom(scope)) {
        (Parked, _) => "Parked: the account has no credit or quota left.".into(),
        (_, Some(Symptom::Errors)) => format!("Several requests in a row failed{fault}."),
        (_, Some(Symptom::CutStreams)) => "Several streams in a row were cut short.".into(),
        (_, Some(Symptom::Stalled)) => "It accepts calls but does not answer them.".into(),
        (_, Some(Symptom::Slow)) => "It answers much more slowly than usual.".into(),
        (_, Some(Symptom::RateLimited)) => "It refuses every call with a rate-limit error.".into(),
        (_, Some(Symptom::BadKey)) => "It rejects the gateway's API key.".into(),
        (_, Some(Symptom::MostlyFailing)) => format!("It fails most of its calls{fault}."),
        (Closed, None) => "Paused: the provider asked for a wait.".into(),
        _ if scope.wait.is_some() => format!("Breaker open: too many calls failed{fault}."),
        _ => format!("Too many calls failed{fault}. The next call goes through as a probe."),
    }
}

/// What the calls since its last answer show.
fn by_streak(one: &Condition) -> Option<Assessment> {
    if one.answered_within(JUST_NOW) {
        return None;
    }
    let Calls { failed, unanswered, .. } = one.log.streak(one.choices);
    let silence = one.log.longest_silence.max(one.silent_for().unwrap_or_default());
    let is_unreachable = one.log.last_fault(one.choices).is_some_and(|fault| fault.could_not_connect);
    let (is_quiet, fault) = (!one.answered_within(LATELY), fault(one));
    Some(match failed {
        1.. if is_unreachable => because(Down, "No connection to it could be made."),
        FEWEST_FAILURES.. if is_quiet => because(Down, format!("Its last {failed} calls failed{fault}.")),
        _ if unanswered >= FEWEST_FAILURES => {
            because(Stalled, format!("It accepted its last {unanswered} calls but did not answer them."))
        }
        _ if silence >= LONG_SILENCE.max(one.log.slowest_answer.saturating_mul(2)) => {
            because(Silent, format!("It has left a call unanswered for {} s.", silence.as_secs()))
        }
        1.. if is_quiet => because(Degraded, format!("Its last call failed{fault}.")),
        _ => return None,
    })
}

/// What the last half minute shows of a deployment that is not known to be out.
fn by_recent_calls(one: &Condition) -> Assessment {
    let Calls { answered, failed, .. } = one.log.last(LATELY, one.choices);
    let share = failed as f64 / (answered + failed) as f64;
    let is_failing = failed >= FEWEST_FAILURES && share >= DEGRADED_SHARE;
    let was_refused =
        one.log.last_fault(one.choices).is_some_and(|fault| matches!(fault.kind, RateLimited | Overloaded));
    if let Some(limit) = one.limited_to().filter(|_| answered > 0 && (was_refused || !is_failing)) {
        return because(
            Limited,
            format!("It is overloaded, so calls are limited to {limit} at once for now."),
        );
    }
    if is_failing {
        let (percent, seconds) = (share * 100.0, LATELY.as_secs());
        return because(
            Degraded,
            format!("{percent:.0}% of calls failed in the last {seconds} s{}.", fault(one)),
        );
    }
    // A stream is logged at its end, but the router knows of its first token.
    let is_streaming = one.status.settings.adaptive.is_some() && one.silent_for().is_none();
    let state = match (answered, one.status.in_flight) {
        (0, 0) => Idle,
        (0, _) if !is_streaming => {
            return because(Pending, "Calls are running, but it has not answered one yet.");
        }
        _ => Healthy,
    };
    let reason = (one.choices.key && one.log.refused_for_key(LATELY) > 0)
        .then(|| "It refused a caller's own key, or that key's account is over a limit.".into());
    Assessment { state, reason, wait: None }
}

fn fault(one: &Condition) -> String {
    one.log.last_fault(one.choices).map(|fault| format!(" ({})", fault.kind)).unwrap_or_default()
}
