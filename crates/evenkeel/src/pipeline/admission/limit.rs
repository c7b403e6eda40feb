//! Waits for a place under the limit that was learned from the provider's refusals.

use std::time::Duration;

use tokio::time::timeout_at;

use super::Waiter;
use crate::pipeline::adaptive::AdaptiveState;
use crate::time::after;
use crate::{Error, ErrorKind};

/// Time alone can raise the limit, and only the calls that wait for it are there to notice.
const POLL_INTERVAL: Duration = Duration::from_secs(1);
const POLL_INTERVAL_WHILE_HELD: Duration = Duration::from_millis(50);

/// True with a permit, which the caller must release. False if the deployment has gone down meanwhile.
pub(super) async fn wait(adaptive_state: &AdaptiveState, waiter: &mut Waiter<'_>) -> Result<bool, Error> {
    let call = waiter.call;
    if adaptive_state.state.lock().limit.may_be_an_outage() && call.can_fall_back() {
        return Err(Error::new(
            ErrorKind::QueueFull,
            "the deployment is overloaded, and has no room for another call; try again shortly",
        ));
    }
    let mut place = adaptive_state.limiter.join(waiter, waiter.room());
    loop {
        let is_held = adaptive_state.advance_limit(call.is_stream, waiter.now) == 0;
        let look_at = after(waiter.now, if is_held { POLL_INTERVAL_WHILE_HELD } else { POLL_INTERVAL });
        let turn = timeout_at(look_at.min(call.gives_up_at(waiter.since)), &mut place).await;
        waiter.woke();
        match turn {
            Ok(true) => return Ok(true),
            Ok(false) => return Err(waiter.queue_is_full()),
            Err(_) => waiter.check_deadline()?,
        }
        if waiter.now >= call.gives_up_at(waiter.since) {
            return Err(waiter.still_queued());
        }
        if adaptive_state.stops_calls() {
            return Ok(false);
        }
    }
}
