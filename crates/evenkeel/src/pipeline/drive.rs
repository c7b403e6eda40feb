use std::sync::Arc;

use tokio::time::{Instant, sleep};
use tracing::Instrument;

use super::admission::admit;
use super::{Call, Scope, Sent, Ticket, retry, timeout};
use crate::Error;

/// Calls one deployment until it answers or must be given up on: retry, admission, breaker, attempt timeout.
///
/// An answer comes with its ticket, which holds the call's permits until the answer has been read.
pub(crate) async fn drive<T, Fut>(
    scope: &Arc<Scope>,
    call: &Call<'_>,
    mut now: Instant,
    mut attempt: impl FnMut(Sent) -> Fut,
) -> Result<(T, Ticket), Error>
where
    Fut: Future<Output = Result<T, Error>>,
{
    let (mut made, mut failure) = (0, None);
    let error = loop {
        let admitted = admit(scope, call, now).await;
        let mut ticket = match admitted.and_then(|admission| Ticket::issue(admission, call, made + 1)) {
            Ok(ticket) => ticket,
            Err(refusal) => break retry::refused(refusal, failure),
        };
        made += 1;

        let (sent, span) = (ticket.sent(), ticket.span());
        let running = span.in_scope(|| attempt(sent)).instrument(span);
        let listening = ticket.listen(call.progress);
        let result = timeout::bound(running, sent, call).await;
        drop(listening);
        let error = match result {
            Ok(answer) => return Ok((answer, ticket)),
            Err(error) => error,
        };
        ticket.failed(&error);

        failure = Some(error.clone());
        match retry::next_wait(scope, call, made, error) {
            Ok(wait) => sleep(wait).await,
            Err(error) => break error,
        }
        now = Instant::now();
    };
    Err(error.with_attempts(made))
}
