//! Waits for the permit, rates and money that a fleet shares.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::timeout_at;

use super::slots::Permit;
use super::waiter::{Waiter, too_long};
use crate::fleet::{Claim, Seat, Verdict};
use crate::pipeline::billing::priced;
use crate::pipeline::{Call, Scope};
use crate::{Error, ErrorKind};

/// What the fleet has granted, or `None` if nothing that it shares limits this call. Only one of
/// a call's claims `pays`.
pub(super) async fn claim(
    seat: &Arc<Seat>,
    scope: &Scope,
    call: &Call<'_>,
    pays: bool,
    waiter: &mut Waiter<'_>,
) -> Result<Option<Box<Claim>>, Error> {
    let limit = scope.target.spend.as_ref().filter(|_| pays && !call.size.is_free);
    let price = limit.map(|_| priced(scope, call.size)).transpose()?;
    if price.is_none() && !seat.limits_traffic() {
        return Ok(None);
    }
    // The fleet's line is first come, first served. So known clients take turns here for a few places in it.
    let takes_turns = waiter.turn().0 != 0 && seat.limits_traffic();
    let _place = match takes_turns && seat.queued() > 0 {
        true => {
            let places = &scope.target.live.fleet_places;
            places.acquire(waiter, waiter.room().saturating_sub(seat.queued())).await?;
            Some(Permit(places))
        }
        false => None,
    };
    if let queued @ 1.. = seat.queued() {
        check_room(waiter, queued)?;
    }

    let (claim, mut verdicts) =
        seat.claim(call.size.quota_cost(), price, call.gives_up_at(waiter.since), waiter.now);
    // The round trip is not time in a queue, so it does not send the call to a fallback.
    let _ = timeout_at(call.deadline, verdicts.changed()).await;
    waiter.woke();
    loop {
        let verdict = *verdicts.borrow_and_update();
        match (verdict, limit.zip(price)) {
            (Verdict::Granted, _) => return Ok(Some(Box::new(claim))),
            (Verdict::Asked, _) => {}
            (Verdict::Queued { wait, ahead }, _) => check_room(waiter, ahead)
                .map_err(|full| if wait.is_zero() { full } else { full.with_retry_after(wait) })?,
            (Verdict::Late(wait), _) => return Err(too_long(wait, "the rate that the fleet shares")),
            (Verdict::Unaffordable { spent, reserved }, Some((limit, (known, _)))) => {
                return Err(limit.refusal(spent, reserved, known, scope.target.env.date()));
            }
            (Verdict::Unaffordable { .. } | Verdict::ShareIsSpent, _) => {
                let message = "the fleet's Redis is unavailable, and this member's share of what was left under \
                               the spend limit has no room for this call";
                return Err(
                    Error::new(ErrorKind::BudgetExceeded, message).with_retry_after(Duration::from_secs(1))
                );
            }
        }
        waiter.queue(verdicts.changed()).await?.map_err(Error::other)?;
    }
}

fn check_room(waiter: &Waiter<'_>, ahead: u32) -> Result<(), Error> {
    if ahead < waiter.room() { Ok(()) } else { Err(waiter.queue_is_full()) }
}
