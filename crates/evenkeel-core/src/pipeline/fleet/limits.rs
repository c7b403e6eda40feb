//! Waits for the permit and rates that a fleet shares.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, timeout_at};

use crate::fleet::{Ask, Claim, ClaimStatus, FleetLimiter, Membership};
use crate::pipeline::Call;
use crate::pipeline::admission::{Waiter, too_long};
use crate::policy::quota::Unit;
use crate::policy::settings::LimitSettings;
use crate::{Error, Priority};

/// A deployment's concurrency and rates, as the whole fleet shares them.
#[derive(Debug)]
pub(in crate::pipeline) struct FleetLimits {
    pub(in crate::pipeline) fleet: Arc<dyn Membership>,
    own: Arc<dyn FleetLimiter>,
    /// The rates, if other deployments on its quota share them.
    shared_rates: Option<Arc<dyn FleetLimiter>>,
    has_concurrency: bool,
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
        }
    }

    pub(in crate::pipeline) async fn acquire(
        &self,
        claims: &mut Claims,
        waiter: &mut Waiter<'_>,
    ) -> Result<(), Error> {
        if let Some(limiter) = &self.shared_rates {
            claims.shared_rates = claim(limiter, waiter).await?;
        }
        claims.own = claim(&self.own, waiter).await?;
        waiter.scope.sync_from_fleet(waiter.now);
        Ok(())
    }

    /// The calls that wait for a permit, and for a rate. One queue serves for both, unless the rates are shared.
    pub(in crate::pipeline) fn waiting(&self, down_to: Priority) -> (u32, u32) {
        let own = self.own.queued(down_to);
        let shared = self.shared_rates.as_ref().map_or(0, |limiter| limiter.queued(down_to));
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
    let Call { turn, arrived, gives_up_at, .. } = *call;
    let ask = Ask { cost: call.size.quota_cost(), turn, arrived, gives_up_at, room: waiter.room };
    let (claim, mut statuses) = limiter.clone().claim(ask, waiter.now);
    // The round trip is not time in a queue, so it does not send the call to a fallback.
    let _ = timeout_at(call.deadline, statuses.changed()).await;
    waiter.woke();
    loop {
        let status = *statuses.borrow_and_update();
        match status {
            ClaimStatus::Granted => return Ok(Some(claim)),
            ClaimStatus::Asked | ClaimStatus::Queued(_) => {}
            ClaimStatus::Shed(Duration::ZERO) => return Err(waiter.queue_is_full()),
            ClaimStatus::Shed(wait) => return Err(waiter.queue_is_full().with_retry_after(wait)),
            ClaimStatus::Late(wait) => return Err(too_long(wait, "the rate that the fleet shares")),
        }
        waiter.queue(statuses.changed()).await?.map_err(Error::other)?;
    }
}
