//! A model's price, and the cost of a call at that price.

use super::Nanos;
use crate::Usage;

/// What a model charges, in US dollars for a million tokens.
///
/// ```
/// # use evenkeel_core as evenkeel;
/// use evenkeel::{Price, Usage};
///
/// let price = Price::new(2.50, 10.00).with_cache_read(1.25);
/// assert_eq!(price.cost(Usage::new(1_000_000, 100_000).with_cache_read(400_000)), 3.0);
/// ```
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Price {
    input: f64,
    output: f64,
    cache_read: f64,
    cache_write: f64,
    /// These four do not tell a call's cost, so the table must be asked each time.
    pub(crate) varies: bool,
}

impl Price {
    /// A price at which cached tokens cost the same as other input.
    pub const fn new(input: f64, output: f64) -> Self {
        Self { input, output, cache_read: input, cache_write: input, varies: false }
    }

    /// Sets the price of input read from the provider's prompt cache.
    #[must_use]
    pub const fn with_cache_read(mut self, price: f64) -> Self {
        self.cache_read = price;
        self
    }

    /// Sets the price of input written to it.
    #[must_use]
    pub const fn with_cache_write(mut self, price: f64) -> Self {
        self.cache_write = price;
        self
    }

    /// The cost of `usage` in US dollars.
    pub fn cost(self, usage: Usage) -> f64 {
        super::dollars(self.nanos(usage))
    }

    pub(crate) fn nanos(self, usage: Usage) -> Nanos {
        let fresh = usage.input.saturating_sub(usage.cache_read).saturating_sub(usage.cache_write);
        let millionths = fresh as f64 * self.input
            + usage.cache_read as f64 * self.cache_read
            + usage.cache_write as f64 * self.cache_write
            + usage.output as f64 * self.output;
        (millionths * 1000.0).round() as Nanos
    }

    #[cfg(feature = "prices")]
    pub(super) fn varying(self) -> Self {
        Self { varies: true, ..self }
    }

    /// The higher of the two for each kind of token.
    #[cfg(feature = "prices")]
    pub(super) fn max(self, other: Self) -> Self {
        Self::new(self.input.max(other.input), self.output.max(other.output))
            .with_cache_read(self.cache_read.max(other.cache_read))
            .with_cache_write(self.cache_write.max(other.cache_write))
    }

    pub(crate) fn is_free(self) -> bool {
        self == Self::new(0.0, 0.0)
    }

    pub(crate) fn is_valid(self) -> bool {
        [self.input, self.output, self.cache_read, self.cache_write]
            .iter()
            .all(|price| (0.0..=1e6).contains(price))
    }
}
