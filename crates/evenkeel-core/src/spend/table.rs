//! Prices from the table bundled with the `genai-prices` crate, which is loaded on first use.

use std::time::{Duration, SystemTime};

use genai_prices::{PriceCalculation, PriceRequest, UsageKey};

use super::{Nanos, Price};
use crate::Usage;
use crate::usage::{Extra, Tier};

/// Some models charge more for each token of a long prompt. No such step is below this.
pub(crate) const FLAT_UP_TO: u64 = 32_000;
/// Makers of models that the table does not know by name alone, such as `text-embedding-3-small`.
const MAKERS: [&str; 2] = ["openai", "aws"];

/// The cost of `usage`, at the provider that `base_url` belongs to or else at the model's maker.
pub(crate) fn nanos(model: &str, base_url: Option<&str>, usage: Usage, now: SystemTime) -> Option<Nanos> {
    // The table refuses details that do not add up.
    let plain = Usage { extras: Default::default(), ..usage };
    look_up(model, base_url, usage, now).or_else(|| look_up(model, base_url, plain, now)).map(in_nanos)
}

/// What `usage` costs where `listed` gives its price, which may know nothing of its tier or its region. A dearer tier
/// that `listed` prices like the standard one is counted at the most that any provider is known to charge for it.
pub(crate) fn with_surcharges(model: &str, usage: Usage, listed: impl Fn(Usage) -> Nanos) -> Nanos {
    let cost = listed(usage);
    let mut factor = match usage.extras.tier {
        // Anthropic's priority tier is paid for in advance.
        Some(Tier::Priority) if model.contains("claude") => 1.0,
        Some(Tier::Priority | Tier::Fast) => 2.5,
        Some(Tier::Ultrafast) => 6.0,
        Some(Tier::Flex) | None => 1.0,
    };
    let mut standard = usage;
    standard.extras.tier = None;
    if factor > 1.0 && listed(standard) < cost {
        factor = 1.0;
    }
    if usage.extras.is_regional {
        factor *= 1.1;
    }
    if factor > 1.0 { (cost as f64 * factor).round() as Nanos } else { cost }
}

/// The model's price for plain tokens in prompts up to [`FLAT_UP_TO`], so that most calls need no look-up.
pub(crate) fn price(model: &str, base_url: Option<&str>, now: SystemTime) -> Option<Price> {
    let provider = look_up(model, base_url, Usage::new(1000, 0), now)?.provider_id;
    let cost = |usage, at| cost_at(model, &provider, usage, at);
    let price = token_price(model, &provider, now)?;

    // A fee for each request, a price by the second or the page, or one that changes with the hour or the date.
    let mut units = Usage::default();
    for unit in [Extra::AudioSeconds, Extra::Characters, Extra::Pages] {
        units.extras.add(unit, 1000);
    }
    let mixed = Usage::new(7000, 1100).with_cache_read(1300).with_cache_write(1700);
    let hours = (0..24).chain((1..=12).chain([120]).map(|months| months * 720));
    let mut times = hours.map(|hours| now + Duration::from_secs(hours * 3600));
    let is_flat = cost(units, now) == Some(0)
        && times.all(|at| cost(mixed, at).is_some_and(|cost| cost.abs_diff(price.nanos(mixed)) <= 10));
    Some(if is_flat { price } else { price.varying() })
}

/// What `provider` charges for the plain tokens of a short prompt.
pub(super) fn token_price(model: &str, provider: &str, now: SystemTime) -> Option<Price> {
    let per_million = |thousand| cost_at(model, provider, thousand, now).map(|nanos| nanos as f64 / 1e6);
    let input = Usage::new(1000, 0);
    let price = Price::new(per_million(input)?, per_million(Usage::new(0, 1000))?)
        .with_cache_read(per_million(input.with_cache_read(1000))?)
        .with_cache_write(per_million(input.with_cache_write(1000))?);
    Some(price)
}

/// The most tokens of input that the model takes.
pub(crate) fn context_window(model: &str, base_url: Option<&str>, now: SystemTime) -> Option<u64> {
    let found = look_up(model, base_url, Usage::new(1000, 0), now)?;
    let provider =
        genai_prices::Calculator::bundled().providers().find(|one| one.id() == found.provider_id)?;
    let window = provider.models().find(|one| one.id() == found.model_id)?.context_window()?;
    // The table rounds some down.
    Some(window + window / 20)
}

pub(super) fn models_of(provider: &str) -> impl Iterator<Item = &'static str> {
    let listed = genai_prices::Calculator::bundled().providers().find(|listed| listed.id() == provider);
    listed.into_iter().flat_map(|listed| listed.models()).map(|model| model.id())
}

fn cost_at(model: &str, provider: &str, usage: Usage, at: SystemTime) -> Option<Nanos> {
    let counts = counts(model, usage);
    let request = PriceRequest::new(model, &counts).with_timestamp(at).with_provider_id(provider);
    genai_prices::calculate(&request).ok().map(in_nanos)
}

fn look_up(model: &str, base_url: Option<&str>, usage: Usage, now: SystemTime) -> Option<PriceCalculation> {
    let counts = counts(model, usage);
    let mut request = PriceRequest::new(model, &counts).with_timestamp(now);
    if let Some(tier) = usage.extras.tier {
        let name = match tier {
            Tier::Flex => "flex",
            Tier::Priority => "priority",
            Tier::Fast => "fast",
            Tier::Ultrafast => "ultrafast",
        };
        request = request.with_price_context("service_tier", name);
    }
    let at_address = base_url.map(|url| request.clone().with_provider_api_url(url));
    let at_makers = MAKERS.iter().map(|maker| request.clone().with_provider_id(maker));
    let mut requests = at_address.into_iter().chain([request.clone()]).chain(at_makers);
    requests.find_map(|request| genai_prices::calculate(&request).ok())
}

/// `usage` in the table's units.
fn counts(model: &str, usage: Usage) -> genai_prices::Usage {
    let get = |extra| usage.extras.get(extra);
    // Gemini 2 bills a prompt that searched, however many queries it made.
    let most_searches = if model.contains("gemini-2") { 1 } else { u64::MAX };
    let counts = [
        (UsageKey::INPUT_TOKENS, usage.input),
        (UsageKey::OUTPUT_TOKENS, usage.output),
        (UsageKey::CACHE_READ_TOKENS, usage.cache_read),
        (UsageKey::CACHE_WRITE_TOKENS, usage.cache_write),
        (UsageKey::CACHE_WRITE_1H_TOKENS, get(Extra::LongCacheWrite)),
        (UsageKey::INPUT_AUDIO_TOKENS, get(Extra::InputAudio)),
        (UsageKey::INPUT_IMAGE_TOKENS, get(Extra::InputImage)),
        (UsageKey::INPUT_VIDEO_TOKENS, get(Extra::InputVideo)),
        (UsageKey::CACHE_AUDIO_READ_TOKENS, cached(usage, Extra::CachedAudio, Extra::InputAudio)),
        (UsageKey::CACHE_IMAGE_READ_TOKENS, cached(usage, Extra::CachedImage, Extra::InputImage)),
        (UsageKey::CACHE_VIDEO_READ_TOKENS, 0),
        (UsageKey::OUTPUT_AUDIO_TOKENS, get(Extra::OutputAudio)),
        (UsageKey::OUTPUT_IMAGE_TOKENS, get(Extra::OutputImage)),
        (UsageKey::OUTPUT_VIDEO_TOKENS, get(Extra::OutputVideo)),
        (UsageKey::OUTPUT_REASONING_TOKENS, get(Extra::Reasoning)),
        (UsageKey::OUTPUT_CITATION_TOKENS, get(Extra::Citations)),
        (UsageKey::WEB_SEARCHES, get(Extra::WebSearches).min(most_searches)),
        (UsageKey::STORAGE_SEARCHES, get(Extra::FileSearches)),
        (UsageKey::AUDIO_SECONDS, get(Extra::AudioSeconds)),
        (UsageKey::INPUT_AUDIO_SECONDS, get(Extra::AudioSeconds)),
        (UsageKey::INPUT_CHARACTERS, get(Extra::Characters)),
        (UsageKey::INPUT_DOCUMENT_PAGES, get(Extra::Pages)),
    ];
    counts.map(|(key, count)| (key, count as f64)).into()
}

/// OpenAI does not say what kind of input was cached, so it is taken to be text as far as there was text.
fn cached(usage: Usage, stated: Extra, kind: Extra) -> u64 {
    let others = usage.input.saturating_sub(usage.extras.get(kind));
    usage.extras.get(stated).max(usage.cache_read.saturating_sub(others))
}

fn in_nanos(found: PriceCalculation) -> Nanos {
    (found.total_price * 1e9).round() as Nanos
}
