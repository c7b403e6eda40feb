//! Names a deployment's state and says why, from the snapshots of its scopes. The status page, the metrics and the
//! batch runner show this, and judge nothing for themselves.

use std::time::Duration;

use tokio::time::Instant;

use super::outage::{STRIKES, Symptom};
use super::{Health, LATELY, Results};
use crate::ErrorKind;
use crate::policy::class::Class;
use crate::policy::observation::{Blame, Fault};

/// An answer within this time shows that a troubled scope is not the whole deployment.
const JUST_NOW: Duration = Duration::from_secs(6);
/// A wait is worth a warning once it is this long, and twice as long as the slowest answer.
const LONG_SILENCE: Duration = Duration::from_secs(10);
const DEGRADED_SHARE: f64 = 0.05;

/// A deployment's state. The manual's page on monitoring says what each means.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[expect(missing_docs, reason = "the manual describes them")]
pub enum HealthState {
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

use HealthState::*;

impl HealthState {
    /// From the best to the worst.
    pub const ALL: [Self; 10] =
        [Idle, Pending, Healthy, Limited, Degraded, Slow, Silent, Stalled, Down, Held];

    /// The name used in the status and the metrics.
    pub fn as_str(self) -> &'static str {
        ["idle", "pending", "healthy", "limited", "degraded", "slow", "silent", "stalled", "down", "held"]
            [self as usize]
    }

    /// Whether it gives no answers.
    pub fn is_out(self) -> bool {
        self >= Stalled
    }
}

/// A state, and why.
#[derive(Clone, Debug)]
pub struct Verdict {
    /// What it is called.
    pub state: HealthState,
    /// The cause, in full sentences.
    pub reason: Option<String>,
    /// The requests that it concerns, unless it concerns all.
    pub class: Option<String>,
    /// The time until calls, or a probe, go through again.
    pub wait: Option<Duration>,
}

impl Verdict {
    pub(crate) fn new(state: HealthState, reason: impl Into<String>) -> Self {
        Self { state, reason: Some(reason.into()), class: None, wait: None }
    }
}

/// What one scope's health shows at one moment.
#[derive(Clone, Debug, Default)]
pub(crate) struct Snapshot {
    /// The worst first.
    pub(crate) troubles: Vec<Verdict>,
    last_news: Option<Instant>,
    pub(crate) last_answer: Option<Instant>,
    last_fault: Option<(Fault, Instant)>,
    pub(crate) failures_in_a_row: u32,
    unanswered: u32,
    longest_silence: Duration,
    /// The age of the oldest running call that no answer has followed.
    pub(crate) silent_for: Option<Duration>,
    slowest: Duration,
    results: Results,
    awaited: u32,
    /// Calls that run, or have been promised a place.
    pub(crate) taken: u32,
    pub(crate) limit: Option<(u32, Class)>,
    /// Its failures are of a key or a model that a caller chose.
    is_callers_own: bool,
}

impl Health {
    /// `is_callers` says whether a caller, and not the config, chose what a failure is blamed on.
    pub(crate) fn snapshot(&mut self, is_callers: impl Fn(Blame) -> bool, now: Instant) -> Snapshot {
        let whole = [self.whole.outage, self.whole.harm.trouble].map(|trouble| (trouble, None));
        let own = self.classes.iter().flat_map(|own| {
            // With one class in use, its trouble is the deployment's.
            let class = Some(own.class).filter(|_| self.classes.len() > 1);
            [own.record.outage, own.record.harm.trouble, own.costly].map(|trouble| (trouble, class))
        });
        let troubles: Vec<_> =
            whole.into_iter().chain(own).filter_map(|(trouble, class)| Some((trouble?, class))).collect();
        let verdicts = troubles.iter().map(|&(trouble, class)| {
            let state = match trouble.symptom {
                _ if class.is_some() => Degraded,
                Symptom::Stalled => Stalled,
                Symptom::Slow => Slow,
                Symptom::CutStreams | Symptom::Costly | Symptom::TooSlow => Degraded,
                _ => Down,
            };
            let wait = Some(trouble.next_probe.max(trouble.named_until.unwrap_or(now)) - now)
                .filter(|wait| !wait.is_zero());
            let is_about_errors = matches!(
                trouble.symptom,
                Symptom::Errors | Symptom::BreakerOpen | Symptom::Costly | Symptom::TooSlow
            );
            let cause = cause(self.last_fault.filter(|_| is_about_errors));
            let reason = match class {
                Some(class) => format!("For {class}, it {}{cause}.", trouble.symptom.describe()),
                None if trouble.symptom == Symptom::BreakerOpen && wait.is_some() => {
                    format!("Breaker open: too many calls failed{cause}.")
                }
                None if trouble.symptom == Symptom::BreakerOpen => {
                    format!("Too many calls failed{cause}. The next call goes through as a probe.")
                }
                None => format!("It {}{cause}.", trouble.symptom.describe()),
            };
            Verdict { class: class.map(|class| class.to_string()), wait, ..Verdict::new(state, reason) }
        });
        let mut verdicts: Vec<_> = verdicts.collect();
        verdicts.sort_by_key(|verdict| std::cmp::Reverse(verdict.state));
        let is_down = self.whole.outage.is_some();
        Snapshot {
            troubles: verdicts,
            last_news: troubles.iter().map(|(trouble, _)| trouble.last_news).max(),
            last_answer: self.last_answer,
            last_fault: self.last_fault,
            failures_in_a_row: self.whole.streak.attempts,
            unanswered: self.unanswered,
            longest_silence: self.longest_silence,
            silent_for: self.silent_since.map(|since| now - since),
            slowest: self.classes.iter().map(|own| own.waits.slowest()).max().unwrap_or_default(),
            awaited: self.awaited,
            taken: self.classes.iter().map(|own| own.running + own.promised).sum(),
            limit: self
                .classes
                .iter()
                .filter_map(|own| Some((own.limit.binding(own.running, now)?, own.class)))
                .min()
                .filter(|_| !is_down),
            is_callers_own: self.last_fault.is_some_and(|(fault, _)| is_callers(fault.blame)),
            results: self.results(now),
        }
    }
}

impl Snapshot {
    /// Adds trouble that concerns the scope's account, and so its key.
    pub(crate) fn add_trouble(&mut self, verdict: Verdict, is_callers_key: bool, now: Instant) {
        self.troubles.push(verdict);
        self.troubles.sort_by_key(|verdict| std::cmp::Reverse(verdict.state));
        self.last_news = Some(now);
        self.is_callers_own |= is_callers_key;
    }
}

fn cause(fault: Option<(Fault, Instant)>) -> String {
    fault.map(|(fault, _)| format!(" ({})", fault.kind)).unwrap_or_default()
}

/// The state of a deployment that has these scopes, one for each model and key.
pub(crate) fn verdict(scopes: &[Snapshot], is_running_calls: bool, now: Instant) -> Verdict {
    let last_answer = scopes.iter().filter_map(|scope| scope.last_answer).max();
    let (found, shown) = (by_troubles(scopes, last_answer, now), by_streak(scopes, last_answer, now));
    match (found, shown) {
        (Some(partial), Some(whole)) if partial.state == Degraded && whole.state.is_out() => whole,
        (found, shown) => found.or(shown).unwrap_or_else(|| by_recent_calls(scopes, is_running_calls, now)),
    }
}

/// What changes where calls go.
fn by_troubles(scopes: &[Snapshot], last_answer: Option<Instant>, now: Instant) -> Option<Verdict> {
    let is_another_answering = |scope: &Snapshot| {
        last_answer > scope.last_answer
            && (last_answer >= scope.last_news || last_answer.is_some_and(|at| now - at < JUST_NOW))
    };
    // Only an answer ends trouble, so that of a model or a key which is no longer used would be reported for ever.
    // A caller's wrong key or misspelt model is no trouble of the deployment's.
    let is_current = |scope: &&Snapshot| {
        let is_in_use = scope.awaited > 0 || scope.last_news.is_some_and(|at| now - at < LATELY);
        let is_mistake = scope
            .last_fault
            .is_some_and(|(fault, _)| matches!(fault.kind, ErrorKind::Auth | ErrorKind::ModelNotFound));
        if scope.is_callers_own {
            is_in_use && !is_mistake
        } else {
            is_in_use || !is_another_answering(scope)
        }
    };
    let troubled =
        scopes.iter().filter(is_current).filter_map(|scope| Some((scope, scope.troubles.first()?)));
    let (scope, worst) = troubled.max_by_key(|(scope, worst)| (!scope.is_callers_own, worst.state))?;
    let concerns = match () {
        _ if scope.is_callers_own => "a caller's own key",
        _ if is_another_answering(scope) => "some models or keys",
        _ => return Some(worst.clone()),
    };
    let reason = format!("This concerns only {concerns}. {}", worst.reason.as_deref().unwrap_or_default());
    Some(Verdict { state: Degraded, reason: Some(reason), ..worst.clone() })
}

/// What the calls since the last answer show, though they may be too few to act on.
fn by_streak(scopes: &[Snapshot], last_answer: Option<Instant>, now: Instant) -> Option<Verdict> {
    let is_quiet_for = |span| last_answer.is_none_or(|at| now - at >= span);
    let is_since = |scope: &&Snapshot| {
        scope.last_answer == last_answer
            || scope.last_fault.map(|(_, at)| at) > last_answer
            || scope.awaited > 0
    };
    let since = scopes.iter().filter(is_since).filter(|_| is_quiet_for(JUST_NOW));
    let failing = since
        .clone()
        .filter(|scope| !scope.is_callers_own && scope.last_fault.is_some() && scope.failures_in_a_row > 0);
    let failed: u32 = failing.clone().map(|scope| scope.failures_in_a_row).sum();
    let fault = failing.filter_map(|scope| scope.last_fault).max_by_key(|&(_, at)| at);
    let unanswered: u32 = since.clone().map(|scope| scope.unanswered).sum();
    let silence = since.map(|scope| scope.longest_silence.max(scope.silent_for.unwrap_or_default())).max()?;
    let slowest = scopes.iter().map(|scope| scope.slowest).max()?;
    Some(match failed {
        1.. if fault.is_some_and(|(fault, _)| fault.kind == ErrorKind::Network && fault.is_unsent) => {
            Verdict::new(Down, "No connection to it could be made.")
        }
        STRIKES.. if is_quiet_for(LATELY) => {
            Verdict::new(Down, format!("Its last {failed} calls failed{}.", cause(fault)))
        }
        _ if unanswered >= STRIKES => {
            Verdict::new(Stalled, format!("It accepted its last {unanswered} calls but did not answer them."))
        }
        _ if silence >= LONG_SILENCE.max(2 * slowest) => {
            Verdict::new(Silent, format!("It has left a call unanswered for {} s.", silence.as_secs()))
        }
        1.. if is_quiet_for(LATELY) => {
            Verdict::new(Degraded, format!("Its last call failed{}.", cause(fault)))
        }
        _ => return None,
    })
}

/// What the last half minute shows of a deployment that is not known to be out.
fn by_recent_calls(scopes: &[Snapshot], is_running_calls: bool, now: Instant) -> Verdict {
    let ours = scopes.iter().filter(|scope| !scope.is_callers_own);
    let answered: u32 = scopes.iter().map(|scope| scope.results.answered).sum();
    let failed: u32 = ours.clone().map(|scope| scope.results.failed).sum();
    let fault = ours.filter_map(|scope| scope.last_fault).max_by_key(|&(_, at)| at);
    let share = f64::from(failed) / f64::from(answered + failed);
    let is_failing = failed >= STRIKES && share >= DEGRADED_SHARE;
    let is_full = answered > 0 && (!is_failing || fault.is_some_and(|(fault, _)| fault.is_refusal()));
    if let Some((limit, class)) = scopes.iter().filter_map(|scope| scope.limit).min().filter(|_| is_full) {
        let reason = format!(
            "It is overloaded, so calls are limited to {limit} at once for now. This concerns {class}."
        );
        return Verdict { class: Some(class.to_string()), ..Verdict::new(Limited, reason) };
    }
    if is_failing {
        let reason = format!(
            "{:.0}% of calls failed in the last {} s{}.",
            share * 100.0,
            LATELY.as_secs(),
            cause(fault)
        );
        return Verdict::new(Degraded, reason);
    }
    if answered == 0 && scopes.iter().any(|scope| scope.awaited > 0) {
        return Verdict::new(Pending, "Calls are running, but it has not answered one yet.");
    }
    let has_refused_a_caller = |scope: &Snapshot| {
        scope.is_callers_own
            && scope.last_fault.is_some_and(|(fault, at)| fault.blame == Blame::Key && now - at < LATELY)
    };
    let reason = scopes
        .iter()
        .any(has_refused_a_caller)
        .then(|| "It refused a caller's own key, or that key's account is over a limit.".into());
    Verdict {
        state: if answered > 0 || is_running_calls { Healthy } else { Idle },
        reason,
        class: None,
        wait: None,
    }
}
