//! Chooses which failure the caller hears of when every deployment has failed.

use std::collections::BTreeMap;
use std::time::Duration;

use super::Plan;
use crate::error::Recovery;
use crate::{Error, ErrorKind};

#[derive(Default)]
pub(super) struct Failures {
    chosen: Option<(usize, Error)>,
    attempts: u32,
    /// The latest at each deployment.
    kinds: BTreeMap<usize, ErrorKind>,
}

impl Failures {
    /// The failure that the caller would hear of now, with all attempts counted.
    pub(super) fn add(&mut self, plan: &Plan<'_>, index: usize, error: Error) -> (usize, Error) {
        self.attempts += error.attempts();
        self.kinds.insert(index, error.kind());
        let later = (index, error);
        let (index, error) = match self.chosen.take() {
            Some(earlier) if stands(plan, &earlier, &later) => earlier,
            _ => later,
        };
        let mut error = error.with_attempts(self.attempts);
        if self.kinds.len() > 1 {
            let each =
                self.kinds.iter().map(|(&index, kind)| format!("{}={kind}", plan.scopes[index].target.name));
            error = error.with_failures(each.collect::<Vec<_>>().join(", "));
        }
        self.chosen.insert((index, error)).clone()
    }
}

/// Whether the `earlier` failure is the better one to pass on.
fn stands(plan: &Plan<'_>, earlier: &(usize, Error), later: &(usize, Error)) -> bool {
    if plan.scopes[earlier.0].adaptive_state.is_some() {
        let [old, new] =
            [earlier, later].map(|(index, error)| usefulness(error, plan.scopes[*index].target.forwards_key));
        if old != new || (later.1.attempts() > 0 && earlier.1.attempts() > 0) {
            return old > new || (old == new && earlier.0 < later.0);
        }
    }
    // The last thing that a provider said, or else the refusal that ends soonest.
    let wait = |error: &Error| error.retry_after().unwrap_or(Duration::MAX);
    let is_only_a_refusal = later.1.attempts() == 0 && later.1.allows_fallback();
    is_only_a_refusal && (earlier.1.attempts() > 0 || wait(&earlier.1) <= wait(&later.1))
}

/// What the caller can put right comes first, then what will pass, and last what only the operator can mend.
fn usefulness(error: &Error, has_callers_key: bool) -> u8 {
    match Recovery::of(error.kind()) {
        _ if error.skips_deployment() => 0,
        Recovery::Never | Recovery::WhenBudgetResets => 2,
        Recovery::WhenReconfigured if has_callers_key && error.kind() == ErrorKind::Auth => 2,
        Recovery::NextAttempt | Recovery::WhenThereIsRoom => 1,
        Recovery::WhenReconfigured | Recovery::WhenQuotaResets => 0,
    }
}
