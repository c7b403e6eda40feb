//! The retry loop for one deployment, which runs the stages in order.

use std::sync::Arc;

use tokio::time::{Instant, sleep};
use tracing::Instrument;

use super::admission::admit;
use super::{AttemptGuard, Call, Scope, Sent, retry, timeout};
use crate::Error;

/// Calls one deployment until it answers or must be given up on: retry, admission, breaker, attempt timeout.
///
/// On success the [`AttemptGuard`] is left in `slot`, where it holds the call's permits until the answer has been
/// read. The guard is large, and returning it from future to future would cost more than all the stages do.
pub(crate) async fn drive<T, Fut>(
    scope: &Arc<Scope>,
    call: &Call<'_>,
    mut now: Instant,
    slot: &mut Option<AttemptGuard>,
    mut attempt: impl FnMut(Sent) -> Fut,
) -> Result<T, Error>
where
    Fut: Future<Output = Result<T, Error>>,
{
    let (mut made, mut failure) = (0, None);
    let error = loop {
        let admitted = admit(scope, call, now).await;
        let attempt_guard =
            match admitted.and_then(|admission| AttemptGuard::issue(slot, admission, call, made + 1)) {
                Ok(attempt_guard) => attempt_guard,
                Err(refusal) => {
                    retry::note_refusal(scope, call, &refusal, now);
                    break retry::refused(refusal, failure);
                }
            };
        made += 1;

        let progress_guard = attempt_guard.listen(call);
        let (sent, span) = (progress_guard.sent(), progress_guard.span());
        let running = span.in_scope(|| attempt(*sent)).instrument(span);
        let error = match timeout::bound(running, sent, call).await {
            Ok(answer) => return Ok(answer),
            Err(error) => error,
        };
        let sent_at = sent.at;
        drop(progress_guard);
        if let Some(attempt_guard) = slot.take() {
            attempt_guard.failed(&error);
        }

        failure = Some(error.clone());
        match retry::next_wait(scope, call, made, sent_at, error) {
            // Even a wait of zero would let the calls behind this one take its place in the queue.
            Ok(wait) if wait.is_zero() && scope.adaptive_state.is_some() => {}
            Ok(wait) => sleep(wait).await,
            Err(error) => break error,
        }
        now = Instant::now();
    };
    Err(error.with_attempts(made))
}
