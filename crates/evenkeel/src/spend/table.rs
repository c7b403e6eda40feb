//! Prices from the table bundled with the `genai-prices` crate, which is loaded on first use.

use std::time::SystemTime;

use genai_prices::{PriceRequest, UsageKey};

use super::{Nanos, Price};
use crate::Usage;

/// Some models charge more for each token of a long prompt. No such step is below this.
pub(crate) const FLAT_UP_TO: u64 = 32_000;

/// The cost of `usage`, at the provider that `base_url` belongs to or else at the model's maker.
pub(crate) fn nanos(model: &str, base_url: Option<&str>, usage: Usage, now: SystemTime) -> Option<Nanos> {
    let usage = genai_prices::Usage::from([
        (UsageKey::INPUT_TOKENS, usage.input as f64),
        (UsageKey::OUTPUT_TOKENS, usage.output as f64),
        (UsageKey::CACHE_READ_TOKENS, usage.cache_read as f64),
        (UsageKey::CACHE_WRITE_TOKENS, usage.cache_write as f64),
    ]);
    let request = PriceRequest::new(model, &usage).with_timestamp(now);
    let at_provider =
        base_url.and_then(|url| genai_prices::calculate(&request.clone().with_provider_api_url(url)).ok());
    let found = at_provider.or_else(|| genai_prices::calculate(&request).ok())?;
    Some((found.total_price * 1e9).round() as Nanos)
}

/// The model's price for prompts up to [`FLAT_UP_TO`], so that most calls need no look-up.
pub(crate) fn price(model: &str, base_url: Option<&str>, now: SystemTime) -> Option<Price> {
    let per_million = |thousand| nanos(model, base_url, thousand, now).map(|nanos| nanos as f64 / 1e6);
    let input = Usage::new(1000, 0);
    let price = Price::new(per_million(input)?, per_million(Usage::new(0, 1000))?);
    Some(
        price
            .with_cache_read(per_million(input.with_cache_read(1000))?)
            .with_cache_write(per_million(input.with_cache_write(1000))?),
    )
}
