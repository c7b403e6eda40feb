//! Waits for the permit and rates that a fleet shares.

use std::sync::Arc;

use tokio::time::{Instant, timeout_at};

use crate::Error;
use crate::fleet::{Claim, ClaimStatus, FleetLimiter, Membership};
use crate::pipeline::admission::{ConcurrencyLimiter, Permit, Waiter, too_long};
use crate::policy::quota::Unit;
use crate::policy::settings::LimitSettings;

/// The fleet's queue is first come, first served. So this member's clients take turns for this many places in it.
const PLACES: u32 = 8;

/// A deployment's concurrency and rates, as the whole fleet shares them.
#[derive(Debug)]
pub(in crate::pipeline) struct FleetLimits {
    pub(in crate::pipeline) fleet: Arc<dyn Membership>,
    own: Arc<dyn FleetLimiter>,
    /// The rates, if other deployments on its quota share them.
    shared_rates: Option<Arc<dyn FleetLimiter>>,
    has_concurrency: bool,
    places: ConcurrencyLimiter,
}

/// What the fleet has granted to one call.
#[derive(Debug, Default)]
pub(in crate::pipeline) struct Claims {
    own: Option<Box<dyn Claim>>,
    shared_rates: Option<Box<dyn Claim>>,
}

impl Claims {
    /// Notes what the call used, which the fleet is told when its claims are dropped.
    #[inline]
    pub(in crate::pipeline) fn settle(&mut self, tokens: u64) {
        for claim in [&mut self.own, &mut self.shared_rates].into_iter().flatten() {
            claim.settle(tokens);
        }
    }
}

impl FleetLimits {
    pub(in crate::pipeline) fn new(
        fleet: &Arc<dyn Membership>,
        name: &str,
        quota: Option<&str>,
        settings: &LimitSettings,
    ) -> Self {
        let rates = [settings.requests_per_minute, settings.tokens_per_minute];
        let own_rates = if quota.is_some() { [None; 2] } else { rates };
        Self {
            fleet: fleet.clone(),
            own: fleet.limiter(name, settings.concurrency, own_rates, settings.burst),
            shared_rates: quota.map(|quota| fleet.limiter(quota, None, rates, settings.burst)),
            has_concurrency: settings.concurrency.is_some(),
            places: ConcurrencyLimiter::new(PLACES),
        }
    }

    pub(in crate::pipeline) async fn acquire(
        &self,
        claims: &mut Claims,
        waiter: &mut Waiter<'_>,
    ) -> Result<(), Error> {
        let queued = self.own.queued() + self.shared_rates.as_ref().map_or(0, |limiter| limiter.queued());
        let mut _place = None;
        if queued > 0 && waiter.turn().0 != 0 {
            self.places.acquire(waiter, waiter.room.saturating_sub(queued)).await?;
            _place = Some(Permit(&self.places));
        }
        if let Some(limiter) = &self.shared_rates {
            claims.shared_rates = claim(limiter, waiter).await?;
        }
        claims.own = claim(&self.own, waiter).await?;
        waiter.scope.sync_from_fleet(waiter.now);
        Ok(())
    }

    /// The calls that wait for a permit, and for a rate. One queue serves for both, unless the rates are shared.
    pub(in crate::pipeline) fn waiting(&self) -> (u32, u32) {
        let (own, shared) =
            (self.own.queued(), self.shared_rates.as_ref().map_or(0, |limiter| limiter.queued()));
        let own = own + self.places.waiting();
        if self.has_concurrency { (own, shared) } else { (0, own + shared) }
    }

    pub(in crate::pipeline) fn levels(&self, now: Instant) -> Vec<(Unit, f64, f64)> {
        self.shared_rates.as_ref().unwrap_or(&self.own).levels(now)
    }
}

/// What the fleet has granted, or `None` if nothing that it shares limits this call.
async fn claim(
    limiter: &Arc<dyn FleetLimiter>,
    waiter: &mut Waiter<'_>,
) -> Result<Option<Box<dyn Claim>>, Error> {
    let call = waiter.call;
    if !limiter.limits_traffic() {
        return Ok(None);
    }
    if let queued @ 1.. = limiter.queued() {
        check_room(waiter, queued)?;
    }

    let (claim, mut statuses) = limiter.clone().claim(call.size.quota_cost(), call.gives_up_at, waiter.now);
    // The round trip is not time in a queue, so it does not send the call to a fallback.
    let _ = timeout_at(call.deadline, statuses.changed()).await;
    waiter.woke();
    loop {
        let status = *statuses.borrow_and_update();
        match status {
            ClaimStatus::Granted => return Ok(Some(claim)),
            ClaimStatus::Asked => {}
            ClaimStatus::Queued { wait, ahead } => check_room(waiter, ahead)
                .map_err(|full| if wait.is_zero() { full } else { full.with_retry_after(wait) })?,
            ClaimStatus::Late(wait) => return Err(too_long(wait, "the rate that the fleet shares")),
        }
        waiter.queue(statuses.changed()).await?.map_err(Error::other)?;
    }
}

fn check_room(waiter: &Waiter<'_>, ahead: u32) -> Result<(), Error> {
    if ahead < waiter.room { Ok(()) } else { Err(waiter.queue_is_full()) }
}
