//! The concurrency and rates that the operator has set, kept in this process or shared with a fleet.

use std::sync::Arc;

use tokio::time::Instant;

use super::{ConcurrencyLimiter, RateLimiter, Waiter};
use crate::Error;
use crate::pipeline::fleet::{Claims, FleetLimits};
use crate::pipeline::{PipelineBuilder, Settings, rates};
use crate::policy::quota::{Cost, Unit};

#[derive(Debug)]
pub(in crate::pipeline) enum Limits {
    Local(LocalLimits),
    Fleet(Box<FleetLimits>),
}

#[derive(Debug)]
pub(in crate::pipeline) struct LocalLimits {
    pub(in crate::pipeline) slots: Option<Arc<ConcurrencyLimiter>>,
    pub(in crate::pipeline) rates: Option<Arc<RateLimiter>>,
    shares_rates: bool,
}

/// What one call holds of them.
#[derive(Debug, Default)]
pub(super) struct Grant {
    has_rate: bool,
    has_slot: bool,
    claims: Claims,
}

impl Limits {
    /// With `counts_calls`, calls are counted even if there is no limit, so that a reload can bring one.
    pub(in crate::pipeline) fn new(
        builder: &PipelineBuilder,
        settings: &Settings,
        counts_calls: bool,
    ) -> Self {
        if let Some(fleet) = FleetLimits::new(builder, settings) {
            return Self::Fleet(Box::new(fleet));
        }
        let own_rates = || rates::quota(settings).map(|quota| Arc::new(RateLimiter::new(quota)));
        let permits = settings.concurrency.or(counts_calls.then_some(u32::MAX));
        Self::Local(LocalLimits {
            slots: permits.map(|permits| Arc::new(ConcurrencyLimiter::new(permits))),
            rates: builder.shared_rates.clone().map(|shared| shared.0).or_else(own_rates),
            shares_rates: builder.shared_rates.is_some(),
        })
    }

    #[inline]
    pub(in crate::pipeline) fn local(&self) -> Option<&LocalLimits> {
        if let Self::Local(local) = self { Some(local) } else { None }
    }

    pub(in crate::pipeline) fn fleet(&self) -> Option<&FleetLimits> {
        if let Self::Fleet(fleet) = self { Some(fleet) } else { None }
    }

    #[inline]
    pub(in crate::pipeline) fn rates(&self) -> Option<&Arc<RateLimiter>> {
        self.local()?.rates.as_ref()
    }

    pub(super) async fn acquire(
        &self,
        grant: &mut Grant,
        cost: Cost,
        waiter: &mut Waiter<'_>,
    ) -> Result<(), Error> {
        // Each wait is boxed, to keep the future of a call that does not wait small.
        let LocalLimits { slots, rates, .. } = match self {
            Self::Local(local) => local,
            Self::Fleet(fleet) => return Box::pin(fleet.acquire(&mut grant.claims, waiter)).await,
        };
        if let Some(rates) = rates {
            rates.reserve(cost, waiter, "the configured rate").await?;
            grant.has_rate = true;
        }
        if let Some(slots) = slots {
            if !slots.try_acquire() {
                let room = waiter.room();
                Box::pin(slots.acquire(waiter, room)).await?;
            }
            grant.has_slot = true;
        }
        Ok(())
    }

    /// Spends the reservation of the rates.
    #[inline]
    pub(super) fn send(&self, grant: &mut Grant, cost: Cost, now: Instant) {
        grant.has_rate = false;
        self.rates().inspect(|rates| _ = rates.send(cost, now));
    }

    /// Replaces the `estimate` with the tokens that the call really used.
    #[inline]
    pub(super) fn settle(&self, grant: &mut Grant, estimate: Cost, tokens: u64, now: Instant) {
        self.rates().inspect(|rates| rates.change(|quota| quota.settle(estimate, tokens, now)));
        self.fleet().inspect(|fleet| fleet.settle(&mut grant.claims, tokens));
    }

    /// Gives back the permit, and any reservation that was never sent. A fleet's claims do so when dropped.
    #[inline]
    pub(super) fn release(&self, grant: &Grant, cost: Cost) {
        let Self::Local(LocalLimits { slots, rates, .. }) = self else { return };
        if let (true, Some(rates)) = (grant.has_rate, rates) {
            rates.change(|quota| quota.refund(cost));
        }
        if let (true, Some(slots)) = (grant.has_slot, slots) {
            slots.release();
        }
    }

    /// Whether all permits are known to be taken.
    pub(in crate::pipeline) fn is_full(&self) -> bool {
        self.local().and_then(|local| local.slots.as_ref()).is_some_and(|slots| slots.is_full())
    }

    /// The calls that wait for a permit, and for a rate.
    pub(in crate::pipeline) fn waiting(&self) -> (u32, u32) {
        match self {
            Self::Fleet(fleet) => fleet.waiting(),
            Self::Local(LocalLimits { slots, rates, .. }) => (
                slots.as_ref().map_or(0, |slots| slots.waiting()),
                rates.as_ref().map_or(0, |rates| rates.state.lock().waiting),
            ),
        }
    }

    /// Each rate's unit, what is left of it and its size.
    pub(in crate::pipeline) fn levels(&self, now: Instant) -> Vec<(Unit, f64, f64)> {
        let local = || self.rates().map(|rates| rates.state.lock().quota.levels(now).collect());
        self.fleet().map(|fleet| fleet.levels(now)).or_else(local).unwrap_or_default()
    }

    /// Takes over the permits and allowances that calls under `old` are using. A fleet keeps its own.
    pub(in crate::pipeline) fn inherit(&mut self, old: &Self) {
        let (Self::Local(new), Self::Local(old)) = (self, old) else { return };
        new.slots = old.slots.clone();
        if new.rates.is_some() && old.rates.is_some() && !new.shares_rates && !old.shares_rates {
            new.rates = old.rates.clone();
        }
    }

    /// Applies `settings` to what was inherited, once the whole router is known to be valid.
    pub(in crate::pipeline) fn activate(&self, settings: &Settings) {
        let Self::Local(LocalLimits { slots, rates, .. }) = self else { return };
        slots.iter().for_each(|slots| slots.set_limit(settings.concurrency.unwrap_or(u32::MAX)));
        if let Some((rates, limits)) = rates.as_ref().zip(rates::quota(settings)) {
            rates.change(|quota| quota.replace_limits(limits, Instant::now()));
        }
    }
}
