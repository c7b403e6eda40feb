//! What a failed attempt means for the request's next one, given what the scope has learned.

use std::time::Duration;

use tokio::time::Instant;

use super::AdaptiveState;
use crate::pipeline::history::Race;
use crate::pipeline::retry::Advice;
use crate::pipeline::settings::{AdaptiveSettings, free_probes};
use crate::pipeline::{Call, Role, Scope};
use crate::policy::baseline::SHORTEST_USUAL;
use crate::{Backoff, Error, ErrorKind};

/// A request goes straight back to the front of the queue after this many refusals. After more, it backs off.
pub(super) const QUICK_REFUSALS: u32 = 4;
/// Any further refusal of one request uses up an attempt.
const MOST_FREE_REFUSALS: u32 = 16;
/// One failure is retried where it happened. After a second, a healthy fallback is the better bet.
const FAILURES_BEFORE_MOVING: u32 = 2;
const AFTER_REFUSAL: Backoff = Backoff::exponential(Duration::from_millis(250));
/// A call that breaks after this long moves on, even if answers may take longer.
const LONG_SILENCE: Duration = Duration::from_secs(10);

pub(super) fn is_refusal(kind: ErrorKind) -> bool {
    matches!(kind, ErrorKind::RateLimited | ErrorKind::Overloaded)
}

impl AdaptiveState {
    /// Notes the failure in the request's history, and says what follows from it.
    pub(in crate::pipeline) fn advise(
        &self,
        scope: &Scope,
        adaptive: AdaptiveSettings,
        call: &Call<'_>,
        error: &Error,
        took: Duration,
        now: Instant,
    ) -> Advice {
        let settings = &scope.target.settings;
        let (down, is_limited, is_serving, is_idle, usual) = {
            let state = self.state.lock();
            let usual = state.silence.usual(call.is_stream, None);
            (
                state.outage.down(),
                state.limit.calls().is_some(),
                state.limit.is_serving(now),
                state.limit.is_idle(),
                usual,
            )
        };
        let is_stopped = down.is_some_and(|down| down.symptom.stops_calls());
        let is_full = error.kind() == ErrorKind::Overloaded && is_limited && !is_stopped;

        let history = &mut *call.history.0.lock();
        if is_refusal(error.kind()) {
            (history.refusals, history.refused_at) = (history.refusals + 1, Some(now));
        } else {
            history.has_failed = true;
        }
        let is_excused = (error.kind() == ErrorKind::RateLimited || is_full)
            && adaptive.finds_limit
            && is_serving
            && history.refusals <= MOST_FREE_REFUSALS;
        let was_probe = call.role != Role::Twin && history.running.take().is_some_and(|last| last.is_probe);
        history.probes += u32::from(was_probe);
        let is_free_probe =
            was_probe && adaptive.wait_out.is_some_and(|age| history.probes <= free_probes(age));
        history.counted += u32::from(!is_excused && !is_free_probe);

        let used = if adaptive.caps_attempts { history.made } else { history.counted };
        let is_requeued = is_excused && is_limited && history.refusals <= QUICK_REFUSALS;
        let may_try_again = !call.tries_once || (is_requeued && !is_idle);
        let wait = match history.refusals {
            _ if adaptive.keeps_backoff => None,
            _ if is_stopped || is_requeued => Some(Duration::ZERO),
            _ if !is_excused => None,
            refusals => {
                let step = if is_limited { refusals - QUICK_REFUSALS } else { refusals };
                Some(AFTER_REFUSAL.wait(step, settings.max_delay, scope.target.env.draw()))
            }
        };
        let is_kept_too_long =
            call.fallback.zip(history.first_sent).is_some_and(|(fallback, at)| now - at > fallback.after);
        Advice {
            has_attempts_left: used < settings.max_attempts && may_try_again && history.race == Race::Open,
            failures: if is_excused { history.refusals } else { history.counted.max(1) },
            wait,
            is_expected: is_excused || is_stopped,
            should_move: down.is_some()
                || is_full
                || (is_excused && is_kept_too_long)
                || history.counted >= FAILURES_BEFORE_MOVING
                || took >= if error.is_unsent() { SHORTEST_USUAL } else { usual.min(LONG_SILENCE) },
        }
    }
}
