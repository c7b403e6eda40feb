//! Waits until a call is within the stated limits: after any pause, within the quota and the set rates, with a permit
//! and the money for it.

mod concurrency_limiter;
mod limits;
mod rate_limiter;
mod waiter;

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use tokio::time::Instant;

use super::billing::{self, Funds, check_spend};
use super::{Call, Scope, Size};
use crate::policy::quota::Mark;
use crate::{Error, ErrorKind};
use concurrency_limiter::ConcurrencyLimiter;
pub use limits::Limiters;
pub(super) use limits::{Grant, Limits};
pub(super) use rate_limiter::RateLimiter;
pub(super) use waiter::Waiter;
pub(super) use waiter::too_long;

/// Waits for the turn of a call that has been waiting `since`, or refuses it as soon as that is known to come too late.
pub(super) async fn admit(
    scope: &Arc<Scope>,
    call: &Call<'_>,
    since: Instant,
    now: Instant,
) -> Result<Admission, Error> {
    let (target, account) = (&scope.target, &scope.account);
    let mut waiter = Waiter { call, scope, room: target.settings.queue, since, now };
    let mut funds = None;
    loop {
        // Check first, so that a call does not queue only to be refused at the end.
        target.limits.check_size(call.size)?;
        check_spend(scope, call)?;
        waiter.check_deadline()?;
        if let Some(pause) = account.pause_left_for(call.class, waiter.now) {
            // Each wait is boxed, to keep the future of a call that does not wait small.
            Box::pin(waiter.wait_for_pause(pause)).await?;
            continue;
        }

        let cost = call.size.quota_cost();
        let mut admission = Admission::new(scope.clone(), call, since);
        match account.learned.reserve(cost, &mut waiter, "the provider's quota").await {
            // Headers can be wrong, and a refusal is free, so a call that would fail here is tried all the same.
            Err(error)
                if error.kind() == ErrorKind::RateLimited
                    && call.is_last_chance
                    && target.settings.avoids_harm() =>
            {
                account.learned.change(|quota| quota.reserve(cost));
            }
            reserved => reserved?,
        }
        admission.has_quota = true;
        target.limits.acquire(&mut admission.grant, cost, &mut waiter).await?;
        if funds.is_none() && billing::is_metered(scope, call) {
            funds = Box::pin(billing::try_reserve(&mut waiter)).await?;
            // A call that waits for money holds nothing that other clients' calls could use.
            if funds.is_none() {
                drop(admission);
                call.waits_for_money.store(true, Relaxed);
                let reserved = Box::pin(billing::reserve(&mut waiter)).await;
                call.waits_for_money.store(false, Relaxed);
                funds = Some(reserved?);
                continue;
            }
        }

        // If a pause began meanwhile, the call waits for it without the permit, which other scopes may need.
        if waiter.now > since {
            if account.pause_left_for(call.class, waiter.now).is_some() {
                continue;
            }
            waiter.check_time_left()?;
        }
        admission.granted = waiter.now;
        admission.funds = funds;
        return Ok(admission);
    }
}

/// All that a call has been granted. Dropping it gives back the permit, and whatever was never sent.
#[derive(Debug)]
pub(super) struct Admission {
    pub(super) scope: Arc<Scope>,
    pub(super) arrived: Instant,
    pub(super) granted: Instant,
    pub(super) deadline: Instant,
    pub(super) size: Size,
    has_quota: bool,
    pub(super) funds: Option<Box<Funds>>,
    grant: Grant,
}

impl Admission {
    #[inline]
    fn new(scope: Arc<Scope>, call: &Call<'_>, since: Instant) -> Self {
        Self {
            scope,
            arrived: since,
            granted: since,
            deadline: call.deadline,
            size: call.size,
            has_quota: false,
            funds: None,
            grant: Grant::default(),
        }
    }

    /// Spends the reservations.
    #[inline]
    pub(super) fn send(&mut self) -> Mark {
        let cost = self.size.quota_cost();
        self.has_quota = false;
        self.scope.target.limits.send(&mut self.grant, cost, self.granted);
        self.scope.account.learned.send(cost, self.granted)
    }

    /// Corrects the set limits by what was really used. The learned quota hears that from the provider.
    #[inline]
    pub(super) fn settle(&mut self, tokens: u64, now: Instant) {
        self.scope.target.limits.settle(&mut self.grant, self.size.quota_cost(), tokens, now);
    }
}

impl Drop for Admission {
    #[inline]
    fn drop(&mut self) {
        let cost = self.size.quota_cost();
        if self.has_quota {
            self.scope.account.learned.change(|quota| quota.refund(cost));
        }
        self.scope.target.limits.release(&self.grant, cost);
    }
}
