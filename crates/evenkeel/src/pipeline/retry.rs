use std::time::Duration;

use tokio::time::Instant;

use super::call::may_repeat;
use super::{Call, Event, Scope};
use crate::error::Culprit;
use crate::time::{Short, after};
use crate::{Error, ErrorKind};

/// With a fallback at hand, this many failures in a row say that it is the better bet.
const FAILURES_BEFORE_SPILL: u32 = 3;

/// The wait before the next attempt, or else the error to give up with.
pub(super) fn next_wait(
    scope: &Scope,
    call: &Call<'_>,
    made: u32,
    sent_at: Instant,
    error: Error,
) -> Result<Duration, Error> {
    let (target, now) = (&scope.target, Instant::now());
    let settings = &target.settings;
    let has_attempts_left = made < settings.max_attempts && !call.tries_once;
    if !(has_attempts_left && error.is_retryable() && may_repeat(call.is_replayable, &error)) {
        return Err(error);
    }
    if error.culprit() == Culprit::StaleConnection {
        return Ok(Duration::ZERO);
    }
    // A host that never answers a connect has timed out, whatever the transport calls it.
    let hung_connecting = error.is_unsent() && call.spill.is_some_and(|spill| now - sent_at > spill.after);
    let looks_down = error.kind() == ErrorKind::Timeout
        || hung_connecting
        || scope.failures_in_a_row() >= FAILURES_BEFORE_SPILL;
    if looks_down && call.can_spill() {
        return Err(error);
    }

    let patience = call.gives_up_at(now) - now;
    let named = error.named_wait();
    let wait = match named {
        Some(named) if named > settings.max_delay || named >= patience => return Err(error),
        Some(named) => target.env.spread(named, patience),
        None => settings.backoff.wait(made, settings.max_delay, target.env.draw()),
    };
    if wait > patience || after(now, wait) >= call.deadline {
        return Err(error);
    }
    scope.check_gates(now).map_err(|refusal| refused(refusal, Some(error.clone())))?;

    // Neither adds to the provider's load: it asked for this retry, or never saw the attempt.
    let is_free = named.is_some() || error.is_unsent();
    if !is_free && !scope.take_retry(call.size, now) {
        tracing::warn!(deployment = &*target.name, kind = %error.kind(), "not retrying: the retry budget is spent");
        return Err(error);
    }

    tracing::warn!(
        deployment = &*target.name,
        model = &*scope.model,
        "attempt {made} of {} failed: {} ({}); retrying in {}",
        settings.max_attempts,
        error.kind(),
        error.summary().escape_debug(),
        Short(wait),
    );
    let (deployment, model) = (&*target.name, &*scope.model);
    target.env.emit(|| Event::Retry { deployment, model, attempt: made, error: &error, delay: wait });
    Ok(wait)
}

/// A refusal to make an attempt. It is unsent unless the `failure` before it may have been processed.
pub(super) fn refused(refusal: Error, failure: Option<Error>) -> Error {
    match failure {
        None => refusal.unsent(),
        Some(failure) if may_repeat(false, &failure) => refusal.unsent().with_source(failure),
        Some(failure) => refusal.with_source(failure),
    }
}
