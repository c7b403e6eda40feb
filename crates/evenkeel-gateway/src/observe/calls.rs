//! Counts how a deployment's attempts ended over time, for the status page's chart.

use std::time::Duration;

use evenkeel::{ErrorKind, Outcome};
use evenkeel_core::error::Culprit;
use serde::Serialize;

use super::history::History;

/// A call that is dropped sooner than this says nothing about its deployment.
const SHORTEST_SILENCE: Duration = Duration::from_millis(500);

/// What a failure is about. A bad key or model counts against the deployment only if the config chose it.
#[derive(Clone, Copy)]
enum Subject {
    Provider,
    Key,
    Model,
}

/// Which of the things that can fail are chosen by a deployment's callers.
#[derive(Clone, Copy, Default)]
pub(super) struct CallersChoose {
    pub(super) key: bool,
    pub(super) model: bool,
}

/// Some attempts, with their failures by [`Subject`].
#[derive(Clone, Copy, Default)]
struct Counts {
    answered: u64,
    failed: [u64; 3],
    unanswered: u64,
}

/// Attempt counts, without the failures that a caller's own key or model caused. The fields are keys in the status
/// JSON.
#[derive(Clone, Copy, Default, Serialize)]
pub(super) struct Calls {
    pub(super) answered: u64,
    pub(super) failed: u64,
    /// Dropped after a silence, because the caller gave up or another attempt won.
    pub(super) unanswered: u64,
}

/// One attempt that has ended.
pub(super) struct Attempt<'a> {
    pub(super) outcome: Outcome<'a>,
    pub(super) elapsed: Duration,
    pub(super) is_hedge: bool,
    /// The provider had begun to answer.
    pub(super) had_output: bool,
}

/// All times in it are measured as the gateway's uptime.
#[derive(Clone, Default)]
pub(super) struct CallLog {
    history: History<Counts>,
    pub(super) last_answer: Option<Duration>,
}

impl Subject {
    /// `None` for a mistake in the request.
    fn of(kind: ErrorKind) -> Option<Self> {
        use ErrorKind::*;
        match kind {
            Auth | QuotaExhausted | RateLimited => Some(Self::Key),
            ModelNotFound => Some(Self::Model),
            ContextLength | RequestTooLarge => None,
            _ => kind.allows_fallback().then_some(Self::Provider),
        }
    }
}

impl CallersChoose {
    /// Keeps the failures that count against the deployment.
    fn calls(self, Counts { answered, failed: [provider, key, model], unanswered }: Counts) -> Calls {
        let failed = provider + if self.key { 0 } else { key } + if self.model { 0 } else { model };
        Calls { answered, failed, unanswered }
    }
}

impl CallLog {
    pub(super) fn add(&mut self, attempt: &Attempt<'_>, now: Duration) {
        let step = self.history.at(now);
        match attempt.outcome {
            Outcome::Answered => {
                step.answered += 1;
                self.last_answer = Some(now);
            }
            Outcome::Failed(error) if error.culprit() != Culprit::Provider => {}
            Outcome::Failed(error) => {
                Subject::of(error.kind()).into_iter().for_each(|subject| step.failed[subject as usize] += 1)
            }
            // The second attempt of a race starts late, so it loses through no fault of its own.
            _ if attempt.had_output || attempt.is_hedge || attempt.elapsed < SHORTEST_SILENCE => {}
            _ => step.unanswered += 1,
        }
    }

    pub(super) fn advance(&mut self, now: Duration) {
        self.history.at(now);
    }

    pub(super) fn steps(&self, choices: CallersChoose) -> Vec<Calls> {
        self.history.steps().iter().map(|&step| choices.calls(step)).collect()
    }
}
