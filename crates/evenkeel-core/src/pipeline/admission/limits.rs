//! The concurrency and rates that the operator has set on a deployment or a named client, kept in this process or
//! shared with a fleet.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::time::Instant;

use super::{ConcurrencyLimiter, RateLimiter, Waiter};
use crate::fleet::Membership;
use crate::pipeline::Size;
use crate::pipeline::fleet::{Claims, FleetLimits};
use crate::policy::priority::Priority;
use crate::policy::quota::{Cost, Quota, Unit};
use crate::policy::settings::LimitSettings;
use crate::{Error, ErrorKind, SpendLimit};

/// A router's limiters by name. They outlast its configs, so a reload keeps the permits and allowances in use.
#[derive(Debug, Default)]
pub struct Limiters {
    slots: Mutex<BTreeMap<String, Arc<ConcurrencyLimiter>>>,
    rates: Mutex<BTreeMap<String, Arc<RateLimiter>>>,
}

#[derive(Debug)]
pub(in crate::pipeline) struct Limits {
    pub(in crate::pipeline) settings: LimitSettings,
    pub(in crate::pipeline) slots: Option<Arc<ConcurrencyLimiter>>,
    pub(in crate::pipeline) rates: Option<Arc<RateLimiter>>,
    /// In place of `slots` and `rates`.
    pub(in crate::pipeline) fleet: Option<Box<FleetLimits>>,
}

/// What one call holds of them.
#[derive(Debug, Default)]
pub(in crate::pipeline) struct Grant {
    has_rate: bool,
    has_slot: bool,
    claims: Claims,
}

impl Limits {
    /// The permits are kept under `name`, and the rates under the name of any `quota`. Nothing is limited until
    /// [`activate`](Self::activate).
    pub(in crate::pipeline) fn new(
        name: &str,
        quota: Option<&str>,
        settings: LimitSettings,
        fleet: Option<&Arc<dyn Membership>>,
        limiters: Option<&Limiters>,
    ) -> Self {
        if let Some(fleet) = fleet {
            let fleet = Some(Box::new(FleetLimits::new(fleet, name, quota, &settings)));
            return Self { settings, slots: None, rates: None, fleet };
        }
        // A router counts calls even if there is no limit, so that a reload can bring one.
        let counts_calls = limiters.is_some() || settings.concurrency.is_some();
        let own = Limiters::default();
        let Limiters { slots, rates } = limiters.unwrap_or(&own);
        Self {
            settings,
            slots: counts_calls.then(|| slots.lock().entry(name.into()).or_default().clone()),
            rates: settings
                .has_rates()
                .then(|| rates.lock().entry(quota.unwrap_or(name).into()).or_default().clone()),
            fleet: None,
        }
    }

    /// Puts the settings into force, once the whole config is known to be valid. In a fleet, the `spend` limit of
    /// the same owner becomes the whole fleet's.
    pub(in crate::pipeline) fn activate(&self, spend: Option<&SpendLimit>) {
        if let (Some(spend), Some(shared)) = (spend, &self.fleet) {
            spend.keep_in(shared.fleet.ledger());
        }
        let (settings, now) = (&self.settings, Instant::now());
        if let Some(slots) = &self.slots {
            slots.set_limit(settings.concurrency.unwrap_or(u32::MAX));
        }
        if let Some(rates) = &self.rates {
            let limits =
                [(Unit::Requests, settings.requests_per_minute), (Unit::Tokens, settings.tokens_per_minute)];
            let limits = limits.into_iter().filter_map(|(unit, limit)| Some((unit, limit?)));
            rates.change(|quota| quota.replace_limits(Quota::fixed(limits, settings.burst, now), now));
        }
    }

    /// Refuses a call that no wait would make room for.
    #[inline]
    pub(in crate::pipeline) fn check_size(&self, size: Size) -> Result<(), Error> {
        let Some(limit) =
            self.settings.tokens_per_minute.filter(|&limit| size.input > limit && !size.may_be_cached)
        else {
            return Ok(());
        };
        let message = format!(
            "the input, about {} tokens, is above `tokens_per_minute` ({limit}); shorten it, or raise that limit",
            size.input
        );
        Err(Error::new(ErrorKind::RequestTooLarge, message))
    }

    pub(in crate::pipeline) async fn acquire(
        &self,
        grant: &mut Grant,
        cost: Cost,
        waiter: &mut Waiter<'_>,
    ) -> Result<(), Error> {
        // Each wait is boxed, to keep the future of a call that does not wait small.
        if let Some(fleet) = &self.fleet {
            return Box::pin(fleet.acquire(&mut grant.claims, waiter)).await;
        }
        if let Some(rates) = &self.rates {
            rates.reserve(cost, waiter, "the configured rate").await?;
            grant.has_rate = true;
        }
        if let Some(slots) = &self.slots {
            if !slots.try_acquire(waiter.call.turn.priority, waiter.now) {
                Box::pin(slots.acquire(waiter)).await?;
            }
            grant.has_slot = true;
        }
        Ok(())
    }

    /// Spends the reservation of the rates.
    #[inline]
    pub(in crate::pipeline) fn send(&self, grant: &mut Grant, cost: Cost, now: Instant) {
        grant.has_rate = false;
        if let Some(rates) = &self.rates {
            rates.send(cost, now);
        }
    }

    /// Replaces the `estimate` with the tokens that the call really used.
    #[inline]
    pub(in crate::pipeline) fn settle(&self, grant: &mut Grant, estimate: Cost, tokens: u64, now: Instant) {
        if let Some(rates) = &self.rates {
            rates.change(|quota| quota.settle(estimate, tokens, now));
        }
        grant.claims.settle(tokens);
    }

    /// Gives back the permit, and any reservation that was never sent. A fleet's claims do so when dropped.
    #[inline]
    pub(in crate::pipeline) fn release(&self, grant: &Grant, cost: Cost) {
        if let (true, Some(rates)) = (grant.has_rate, &self.rates) {
            rates.change(|quota| quota.refund(cost));
        }
        if let (true, Some(slots)) = (grant.has_slot, &self.slots) {
            slots.release();
        }
    }

    /// Whether all permits for a call of `priority` are known to be taken.
    pub(in crate::pipeline) fn is_full(&self, priority: Priority) -> bool {
        self.slots.as_ref().is_some_and(|slots| slots.is_full(priority))
    }

    /// The calls that wait for a permit, and for a rate.
    pub(in crate::pipeline) fn waiting(&self, down_to: Priority) -> (u32, u32) {
        if let Some(fleet) = &self.fleet {
            return fleet.waiting(down_to);
        }
        let for_permit = self.slots.as_ref().map_or(0, |slots| slots.waiting(down_to));
        (for_permit, self.rates.as_ref().map_or(0, |rates| rates.state.lock().waiting(down_to)))
    }

    /// Each rate's unit, what is left of it and its size.
    pub(in crate::pipeline) fn levels(&self, now: Instant) -> Vec<(Unit, f64, f64)> {
        let local = || self.rates.as_ref().map(|rates| rates.state.lock().quota.levels(now).collect());
        self.fleet.as_ref().map(|fleet| fleet.levels(now)).or_else(local).unwrap_or_default()
    }
}
