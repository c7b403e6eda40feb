//! Decides when a call may go: after any pause or outage, within the learned limits and the set rates, with a permit.

mod concurrency_limiter;
mod configured;
mod limit;
mod outage;
mod rate_limiter;
mod waiter;

use std::sync::Arc;

use tokio::time::Instant;

use super::adaptive::rank;
use super::billing::{self, Funds, check_spend};
use super::{Call, Scope};
use crate::policy::outage::{OutageDecision, ProbeCandidate};
use crate::policy::quota::{Cost, Mark};
use crate::{Error, ErrorKind};
pub(super) use concurrency_limiter::ConcurrencyLimiter;
use configured::Grant;
pub(super) use configured::Limits;
pub(super) use rate_limiter::RateLimiter;
pub(super) use waiter::Waiter;
#[cfg_attr(not(feature = "fleet"), expect(unused_imports))]
pub(super) use {concurrency_limiter::Permit, waiter::too_long};

/// Waits for the call's turn, or refuses it as soon as that is known to come too late.
pub(super) async fn admit(scope: &Arc<Scope>, call: &Call<'_>, now: Instant) -> Result<Admission, Error> {
    let (target, account) = (&scope.target, &scope.account);
    let mut waiter = Waiter::new(call, scope, now);
    let mut funds = None;
    loop {
        // Check first, so that a call does not queue only to be refused at the end.
        scope.check_gates(waiter.now)?;
        check_limits(scope, call)?;
        waiter.check_deadline()?;

        let cost = call.size.quota_cost();
        let mut admission = Admission::new(scope.clone(), cost, now);
        if let Some(pause) = account.pause_left(waiter.now) {
            waiter.wait_for_pause(pause).await?;
            continue;
        }
        if let Some(adaptive_state) = &scope.adaptive_state {
            // Both are boxed, to keep the future of a call that does not wait small.
            admission.is_probe =
                adaptive_state.is_down() && Box::pin(outage::pass(adaptive_state, &mut waiter)).await?;
            if !admission.is_probe {
                admission.has_learned_slot = adaptive_state.limiter.try_acquire()
                    || Box::pin(limit::wait(adaptive_state, &mut waiter)).await?;
                if !admission.has_learned_slot {
                    continue;
                }
            }
        }
        account.learned.reserve(cost, &mut waiter, "the provider's quota").await?;
        admission.has_quota = true;
        target.limits.acquire(&mut admission.grant, cost, &mut waiter).await?;
        if funds.is_none() && billing::is_metered(scope, call) {
            funds = Box::pin(billing::try_reserve(&mut waiter)).await?;
            // A call that waits for money holds nothing that other clients' calls could use.
            if funds.is_none() {
                drop(admission);
                funds = Some(Box::pin(billing::reserve(&mut waiter)).await?);
                continue;
            }
        }

        // If a pause or an outage began meanwhile, the call waits for it without the permit, which other scopes may
        // need.
        if waiter.has_waited {
            if account.pause_left(waiter.now).is_some() || admission.is_outdated(call, waiter.now) {
                continue;
            }
            waiter.check_time_left()?;
            admission.granted = waiter.now;
        }
        admission.funds = funds;
        return Ok(admission);
    }
}

#[inline]
fn check_limits(scope: &Scope, call: &Call<'_>) -> Result<(), Error> {
    let (target, size) = (&scope.target, call.size);
    if let Some(limit) = target.settings.tokens_per_minute
        && size.input > limit
    {
        let message = format!(
            "the input, about {} tokens, is above `tokens_per_minute` ({limit}); shorten it, \
                 or raise that limit",
            size.input
        );
        return Err(Error::new(ErrorKind::RequestTooLarge, message));
    }
    check_spend(scope, call)
}

/// All that a call has been granted. Dropping it gives back the permit, and whatever was never sent.
#[derive(Debug)]
pub(super) struct Admission {
    pub(super) scope: Arc<Scope>,
    pub(super) arrived: Instant,
    pub(super) granted: Instant,
    cost: Cost,
    has_quota: bool,
    pub(super) funds: Option<Box<Funds>>,
    grant: Grant,
    has_learned_slot: bool,
    pub(super) is_probe: bool,
}

impl Admission {
    #[inline]
    fn new(scope: Arc<Scope>, cost: Cost, now: Instant) -> Self {
        Self {
            scope,
            arrived: now,
            granted: now,
            cost,
            has_quota: false,
            funds: None,
            grant: Grant::default(),
            has_learned_slot: false,
            is_probe: false,
        }
    }

    /// Whether the deployment has gone down, or its learned limit has dropped, while the call waited for the rest.
    fn is_outdated(&self, call: &Call<'_>, now: Instant) -> bool {
        self.scope.adaptive_state.as_ref().filter(|_| !self.is_probe).is_some_and(|adaptive_state| {
            let candidate = || ProbeCandidate {
                rank: rank(call.is_replayable, call.history, call.arrived),
                can_move: call.can_fall_back(),
            };
            adaptive_state.limiter.is_overdrawn()
                || (adaptive_state.is_down()
                    && adaptive_state.verdict(candidate(), now) != OutageDecision::Go)
        })
    }

    /// Spends the reservations.
    #[inline]
    pub(super) fn send(&mut self) -> Mark {
        self.has_quota = false;
        self.scope.target.limits.send(&mut self.grant, self.cost, self.granted);
        self.scope.account.learned.send(self.cost, self.granted)
    }

    /// Corrects the set limits by what was really used. The learned quota hears that from the provider.
    #[inline]
    pub(super) fn settle(&mut self, tokens: u64, now: Instant) {
        self.scope.target.limits.settle(&mut self.grant, self.cost, tokens, now);
    }
}

impl Drop for Admission {
    fn drop(&mut self) {
        if self.has_quota {
            self.scope.account.learned.change(|quota| quota.refund(self.cost));
        }
        self.scope.target.limits.release(&self.grant, self.cost);
        if let (true, Some(adaptive_state)) = (self.has_learned_slot, &self.scope.adaptive_state) {
            adaptive_state.limiter.release();
        }
    }
}
