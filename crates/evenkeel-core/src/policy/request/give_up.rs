//! Chooses which failure the caller hears of when no deployment has answered.

use std::cmp::Reverse;
use std::time::Duration;

use tokio::time::Instant;

use super::failure::is_rejection;
use super::{Action, Machine, Route};
use crate::error::Recovery;
use crate::policy::health::Access;
use crate::time::Short;
use crate::{Error, ErrorKind};

impl Machine {
    pub(super) fn give_up(&mut self, route: &impl Route, now: Instant) -> Action {
        for place in (0..route.len()).filter(|_| self.final_at.is_none()).collect::<Vec<_>>() {
            let visit = &self.visits[place];
            let has_waited = visit.error.is_none() || visit.not_before.is_some_and(|at| at < now);
            if !self.has_attempts_left(place, route) {
                continue;
            }
            if route.standing(place, now).access >= Access::Down {
                self.note_refusal(place, route.refusal(place, now));
            } else if has_waited && now >= self.terms.deadline(route.settings(place)) {
                let message =
                    format!("the call reached its deadline after {} in the queue", Short(self.waited(now)));
                self.note_refusal(place, Error::new(ErrorKind::Timeout, message));
            }
        }

        let errors = || {
            self.visits.iter().enumerate().filter_map(|(place, visit)| Some((place, visit.error.as_ref()?)))
        };
        // Among equals: what a provider said, the earliest on the route first, and then the refusal that ends soonest.
        let preference = |&(place, error): &(usize, &Error)| {
            let was_called = self.visits[place].made > 0;
            let wait = if was_called { Duration::ZERO } else { error.retry_after().unwrap_or(Duration::MAX) };
            (
                self.final_at == Some(place),
                usefulness(error, route.has_callers_key(place)),
                was_called,
                Reverse((wait, place)),
            )
        };
        let Some((place, error)) = errors().max_by_key(preference) else {
            return Action::Fail(0, Error::other("internal error: a request has ended with no cause"));
        };
        let mut error = error.clone().with_attempts(self.visits.iter().map(|visit| visit.made).sum());
        if errors().count() > 1 {
            let each: Vec<_> =
                errors().map(|(place, error)| format!("{}={}", route.name(place), error.kind())).collect();
            error = error.with_failures(each.join(", "));
        }
        Action::Fail(place, error)
    }
}

/// What the caller can put right comes first, then what will pass, and last what only the operator can mend.
fn usefulness(error: &Error, has_callers_key: bool) -> u8 {
    match Recovery::of(error.kind()) {
        // A provider has refused a request that we wrote, or else we could not write one.
        _ if error.skips_deployment() => matches!(error.status(), Some(400 | 422)).into(),
        // Nothing has confirmed it, or it would have been final.
        _ if is_rejection(error) => 1,
        Recovery::Never | Recovery::WhenBudgetResets => 3,
        Recovery::WhenReconfigured if has_callers_key && error.kind() == ErrorKind::Auth => 3,
        Recovery::NextAttempt | Recovery::WhenThereIsRoom => 2,
        Recovery::WhenReconfigured | Recovery::WhenQuotaResets => 0,
    }
}
