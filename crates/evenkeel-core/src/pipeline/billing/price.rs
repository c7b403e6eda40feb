//! What tokens cost at a scope.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use crate::pipeline::Scope;
use crate::spend::Nanos;
use crate::spend::models::LARGEST_WINDOW;
use crate::{Price, Usage};

/// What billing has learned of a scope.
#[derive(Debug, Default)]
pub struct ScopeBilling {
    price: OnceLock<Option<KnownPrice>>,
    context_window: OnceLock<Option<u64>>,
    has_warned: AtomicBool,
    /// It answers a Chat stream only if that does not ask for its usage.
    pub refuses_stream_options: AtomicBool,
}

#[derive(Clone, Copy, Debug)]
struct KnownPrice {
    price: Price,
    is_guess: bool,
}

impl Scope {
    /// What `usage` costs here, if the price is known.
    pub fn cost(&self, usage: Usage) -> Option<Nanos> {
        let known = self.known_price()?;
        let price = known.price;
        #[cfg(feature = "prices")]
        if self.target.settings.price.is_none() {
            use crate::spend::table::{FLAT_UP_TO, nanos, with_surcharges};
            let is_flat = !price.varies && usage.input <= FLAT_UP_TO && usage.extras == Default::default();
            // A call that used nothing was refused, and so pays no fee either.
            if !is_flat && usage != Usage::default() {
                let (address, now) = (self.target.base_url.as_deref(), self.target.env.date());
                let listed = |usage| {
                    let exact = if known.is_guess { None } else { nanos(&self.model, address, usage, now) };
                    exact.unwrap_or(price.nanos(usage))
                };
                return Some(with_surcharges(&self.model, usage, listed));
            }
        }
        Some(price.nanos(usage))
    }

    /// Whether the model is newer than the price table, and so is counted at the price of its dearest relatives.
    pub fn has_guessed_price(&self) -> bool {
        self.known_price().is_some_and(|known| known.is_guess)
    }

    pub(super) fn is_priced_at_zero(&self) -> bool {
        self.known_price().is_some_and(|known| known.price.is_free())
    }

    pub(super) fn warn_of_guessed_price(&self) {
        if self.has_guessed_price() && !self.billing.has_warned.swap(true, Relaxed) {
            tracing::warn!(
                deployment = &*self.target.name,
                "the model {:?} is not in the price table, so it is counted at the highest price of its maker's \
                 models of that size; set `price` to count it exactly",
                self.model
            );
        }
    }

    pub(super) fn context_window(&self) -> u64 {
        #[cfg(feature = "prices")]
        self.billing.context_window.get_or_init(|| {
            crate::spend::table::context_window(
                &self.model,
                self.target.base_url.as_deref(),
                self.target.env.date(),
            )
        });
        self.billing.context_window.get().copied().flatten().unwrap_or(LARGEST_WINDOW)
    }

    fn known_price(&self) -> Option<&KnownPrice> {
        let set = || self.target.settings.price.map(|price| KnownPrice { price, is_guess: false });
        self.billing.price.get_or_init(|| set().or_else(|| self.listed_price())).as_ref()
    }

    #[cfg(feature = "prices")]
    fn listed_price(&self) -> Option<KnownPrice> {
        let now = self.target.env.date();
        match crate::spend::table::price(&self.model, self.target.base_url.as_deref(), now) {
            Some(price) => Some(KnownPrice { price, is_guess: false }),
            None => {
                crate::spend::guess::price(&self.model, now).map(|price| KnownPrice { price, is_guess: true })
            }
        }
    }

    #[cfg(not(feature = "prices"))]
    fn listed_price(&self) -> Option<KnownPrice> {
        None
    }
}
