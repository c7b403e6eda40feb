//! Decides whether a failed attempt is followed by another at the same deployment, and when.

use std::time::Duration;

use tokio::time::Instant;

use super::call::may_repeat;
use super::history::Revisit;
use super::{Call, Event, Role, Scope};
use crate::error::Culprit;
use crate::time::{Short, after};
use crate::{Error, ErrorKind};

/// If a fallback is available, the call moves to it after this many failures in a row.
const FAILURES_BEFORE_FALLBACK: u32 = 3;

/// What the policy, fixed or adaptive, makes of a failure.
pub(super) struct Advice {
    pub(super) has_attempts_left: bool,
    /// The step of the backoff.
    pub(super) failures: u32,
    /// Takes the place of the backoff.
    pub(super) wait: Option<Duration>,
    /// A learned limit or an outage will hold the next attempt, so it needs no retry budget and no warning.
    pub(super) is_expected: bool,
    /// Another deployment is more likely to answer.
    pub(super) should_move: bool,
}

fn advise(scope: &Scope, call: &Call<'_>, made: u32, error: &Error, took: Duration, now: Instant) -> Advice {
    let settings = &scope.target.settings;
    let mut advice = match scope.adaptive_state.as_ref().zip(settings.adaptive) {
        Some((adaptive_state, adaptive)) => adaptive_state.advise(scope, adaptive, call, error, took, now),
        None => Advice {
            has_attempts_left: made < settings.max_attempts && !call.tries_once,
            failures: made,
            wait: None,
            is_expected: false,
            // A host that never answers a connect has timed out, whatever the transport calls it.
            should_move: error.is_unsent() && call.fallback.is_some_and(|fallback| took > fallback.after),
        },
    };
    advice.has_attempts_left &= call.role != Role::Twin;
    advice.should_move |= error.kind() == ErrorKind::Timeout
        || call.fallback.is_some_and(|fallback| fallback.has_equal)
        || (settings.wait_out().is_none() && scope.failures_in_a_row() >= FAILURES_BEFORE_FALLBACK);
    advice
}

/// The wait before the next attempt, or else the error to give up with.
pub(super) fn next_wait(
    scope: &Scope,
    call: &Call<'_>,
    made: u32,
    sent_at: Instant,
    error: Error,
) -> Result<Duration, Error> {
    let (target, now) = (&scope.target, Instant::now());
    let (settings, advice) = (&target.settings, advise(scope, call, made, &error, now - sent_at, now));
    if !(error.is_retryable() && may_repeat(call.is_replayable, &error)) {
        return Err(error);
    }
    // The provider never took this call, so it is sent again even if that was its last attempt.
    let is_stale = error.culprit() == Culprit::StaleConnection;
    if is_stale
        && (advice.has_attempts_left || !std::mem::replace(&mut call.history.0.lock().was_resent, true))
    {
        return Ok(Duration::ZERO);
    }
    if !advice.has_attempts_left {
        return Err(error);
    }

    let (patience, named) = (call.gives_up_at(now) - now, error.named_wait());
    let wait = match (named, advice.wait) {
        (Some(named), _) if named > settings.max_delay => return Err(error),
        (Some(named), _) => target.env.spread(named, patience),
        (None, Some(wait)) => wait,
        (None, None) => settings.backoff.wait(advice.failures, settings.max_delay, target.env.draw()),
    };
    // None of these adds to the provider's load: it asked for this retry, never saw the attempt, or is shielded.
    let is_free = named.is_some() || error.is_unsent() || advice.is_expected;
    let is_too_long = wait > patience || named >= Some(patience) || after(now, wait) >= call.deadline;
    if is_too_long || (advice.should_move && call.can_fall_back()) {
        if settings.adaptive.is_some() {
            call.allow_revisit(Revisit {
                not_before: after(now, wait),
                would_wait: true,
                owes_retry: !is_free,
            });
        }
        return Err(error);
    }
    scope.check_gates(now).map_err(|refusal| refused(refusal, Some(error.clone())))?;

    let (request, deployment, model) = (call.request_id(), &*target.name, &*scope.model);
    if !is_free && !scope.take_retry(call.size, now) {
        tracing::warn!(request, deployment, kind = %error.kind(), "not retrying: the retry budget is spent, because too many recent calls were retries");
        return Err(error);
    }
    let (kind, cause) = (error.kind(), error.summary());
    if advice.is_expected {
        tracing::debug!(
            request,
            deployment,
            model,
            "attempt {made} failed: {kind} ({}); it will be retried when the deployment can take it",
            cause.escape_debug()
        );
    } else {
        let (most, wait) = (settings.max_attempts, Short(wait));
        let (attempt, cause) = (advice.failures, cause.escape_debug());
        tracing::warn!(
            request,
            deployment,
            model,
            "attempt {attempt} of {most} failed: {kind} ({cause}); retrying in {wait}"
        );
    }
    target.env.emit(|| Event::Retry { deployment, model, attempt: made, error: &error, delay: wait });
    Ok(wait)
}

/// Counts the wait for a refusal, and lets a call that left because of a pause or a quota come back when that is over.
pub(super) fn note_refusal(scope: &Scope, call: &Call<'_>, refusal: &Error, since: Instant) {
    call.context.inspect(|context| context.totals.lock().queued += since.elapsed());
    let settings = &scope.target.settings;
    if let (Some(_), ErrorKind::RateLimited, Some(wait)) =
        (settings.adaptive, refusal.kind(), refusal.named_wait())
        && wait <= settings.max_delay
        && call.can_fall_back()
    {
        call.allow_revisit(Revisit {
            not_before: after(Instant::now(), wait),
            would_wait: true,
            owes_retry: false,
        });
    }
}

/// A refusal to make an attempt. It is unsent unless the `failure` before it may have been processed.
pub(super) fn refused(refusal: Error, failure: Option<Error>) -> Error {
    match failure {
        None => refusal.unsent(),
        Some(failure) if may_repeat(false, &failure) => refusal.unsent().with_source(failure),
        Some(failure) => refusal.with_source(failure),
    }
}
