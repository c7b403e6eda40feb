use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use super::admission::{Line, Slots};
use super::{Env, PipelineBuilder, Settings, SharedQuota, rates};
use crate::{ConfigError, SpendLimit};

/// One deployment: its policy, and the limits that the operator set on it.
#[derive(Debug)]
pub(crate) struct Target {
    pub(crate) name: Arc<str>,
    pub(crate) settings: Settings,
    pub(crate) env: Env,
    pub(crate) live: Arc<Live>,
    pub(crate) quota: Option<SharedQuota>,
    pub(super) slots: Option<Arc<Slots>>,
    pub(super) rates: Option<Arc<Line>>,
    shares_rates: bool,
    pub(super) spend: Option<SpendLimit>,
    /// Stands in for `slots` and `rates`.
    #[cfg(feature = "fleet")]
    pub(super) seat: Option<Arc<crate::fleet::Seat>>,
    /// Stands in for `rates` if they are shared with other deployments.
    #[cfg(feature = "fleet")]
    pub(super) rate_seat: Option<Arc<crate::fleet::Seat>>,
    /// Says whose prices apply, and where a span's call went.
    pub(super) base_url: Option<String>,
}

/// What stays true of a deployment whatever its settings become.
#[derive(Debug)]
pub(crate) struct Live {
    pub(crate) is_held: AtomicBool,
    /// Only a router's status reads it.
    #[cfg(feature = "router")]
    pub(super) in_flight: std::sync::atomic::AtomicU32,
    /// The places in the fleet's line for which this member's clients take turns.
    #[cfg(feature = "fleet")]
    pub(super) fleet_places: Slots,
}

impl Default for Live {
    fn default() -> Self {
        Self {
            is_held: AtomicBool::new(false),
            #[cfg(feature = "router")]
            in_flight: 0.into(),
            #[cfg(feature = "fleet")]
            fleet_places: Slots::new(8),
        }
    }
}

impl Target {
    pub(crate) fn new(builder: PipelineBuilder, base_url: Option<String>) -> Result<Self, ConfigError> {
        let settings = builder.settings()?;
        let shares_rates = builder.shared_rates.is_some();
        let own_rates = || rates::quota(&settings).map(|quota| Arc::new(Line::new(quota)));
        let rates = builder.shared_rates.map(|shared| shared.0).or_else(own_rates);
        // A router's calls are counted even with no limit, because a reload may bring one.
        let permits = settings.concurrency.or(base_url.as_ref().map(|_| u32::MAX));
        let slots = permits.map(|permits| Arc::new(Slots::new(permits)));
        #[cfg(feature = "fleet")]
        let (seat, rate_seat) = match (builder.fleet, builder.quota.as_ref().filter(|_| shares_rates)) {
            (None, _) => (None, None),
            (Some(fleet), None) => (Some(fleet.seat(&builder.name, &settings, builder.spend.clone())), None),
            (Some(fleet), Some(quota)) => {
                let own = Settings { requests_per_minute: None, tokens_per_minute: None, ..settings };
                // No deployment's name has that dot.
                let (name, shared) =
                    (format!("quota\u{b7}{}", quota.name), Settings { concurrency: None, ..settings });
                let rate_seat = fleet.clone().seat(&name, &shared, None);
                (Some(fleet.seat(&builder.name, &own, builder.spend.clone())), Some(rate_seat))
            }
        };
        #[cfg(feature = "fleet")]
        let (slots, rates) = if seat.is_some() { (None, None) } else { (slots, rates) };
        Ok(Self {
            name: builder.name,
            settings,
            env: builder.env,
            live: Arc::default(),
            quota: builder.quota,
            slots,
            rates,
            shares_rates,
            spend: builder.spend,
            #[cfg(feature = "fleet")]
            seat,
            #[cfg(feature = "fleet")]
            rate_seat,
            base_url,
        })
    }

    /// Whether any call waits for a permit.
    pub(super) fn has_queue(&self) -> bool {
        #[cfg(feature = "fleet")]
        if let Some(seat) = &self.seat {
            return seat.queued() > 0;
        }
        self.slots.as_ref().is_some_and(|slots| slots.waiting() > 0)
    }

    /// Puts its limits in force on what it has inherited, once the whole router is known to be sound.
    #[cfg(feature = "router")]
    pub(crate) fn activate(&self) {
        self.slots.iter().for_each(|slots| slots.set_limit(self.settings.concurrency.unwrap_or(u32::MAX)));
        if let Some((line, limits)) = self.rates.as_ref().zip(rates::quota(&self.settings)) {
            line.change(|quota| quota.replace_limits(limits, tokio::time::Instant::now()));
        }
    }

    /// The host and port that calls go to, if they are known.
    pub(super) fn server(&self) -> Option<(&str, u16)> {
        let (scheme, rest) = self.base_url.as_deref()?.split_once("://")?;
        let authority = rest.split('/').next()?;
        let stated = authority.rsplit_once(':').and_then(|(host, port)| Some((host, port.parse().ok()?)));
        let (host, port) = stated.unwrap_or((authority, if scheme == "https" { 443 } else { 80 }));
        Some((host.trim_matches(['[', ']']), port))
    }

    /// Takes over the permits and allowances that calls to `old` are using.
    #[cfg(feature = "router")]
    pub(crate) fn inherit(&mut self, old: &Self) {
        self.live = old.live.clone();
        #[cfg(feature = "fleet")]
        if self.seat.is_some() || old.seat.is_some() {
            return;
        }
        self.slots = old.slots.clone();
        if self.rates.is_some() && old.rates.is_some() && !self.shares_rates && !old.shares_rates {
            self.rates = old.rates.clone();
        }
    }
}
