//! A price for a model that is newer than the table: the dearest of its maker's current models of that size.

use std::time::SystemTime;

use super::{Price, table};

/// Those who sell their own models, by their names in the table.
const MAKERS: [&str; 11] = [
    "openai",
    "anthropic",
    "google",
    "mistral",
    "x-ai",
    "deepseek",
    "cohere",
    "moonshotai",
    "zhipuai",
    "minimax",
    "voyageai",
];

/// The words that tell a model's size or kind, and so its price.
const SIZES: [&str; 28] = [
    "nano",
    "mini",
    "lite",
    "flash",
    "small",
    "medium",
    "large",
    "pro",
    "haiku",
    "sonnet",
    "opus",
    "fable",
    "luna",
    "terra",
    "sol",
    "astra",
    "cyber",
    "research",
    "embedding",
    "embed",
    "rerank",
    "image",
    "audio",
    "realtime",
    "live",
    "tts",
    "transcribe",
    "oss",
];

/// What a name says of its model.
struct Name {
    /// The first word, such as `gpt` or `claude`.
    family: String,
    /// The first number.
    generation: Option<u32>,
    sizes: Vec<&'static str>,
}

impl Name {
    fn read(model: &str) -> Self {
        let name = model.rsplit('/').next().unwrap_or(model).to_ascii_lowercase();
        // Bedrock puts a region and the maker first.
        let name = MAKERS
            .iter()
            .find_map(|maker| name.split_once(&format!("{maker}.")))
            .map_or(&*name, |(_, rest)| rest);
        let words = || name.split(|c: char| !c.is_ascii_alphabetic());
        let number = name.split(|c: char| !c.is_ascii_digit()).find(|digits| !digits.is_empty());
        Self {
            family: words().next().unwrap_or_default().to_owned(),
            // A longer one is a date or a count of parameters.
            generation: number.map(|digits| digits.parse().ok().filter(|&number| number < 20).unwrap_or(0)),
            sizes: SIZES.into_iter().filter(|size| words().any(|word| word == *size)).collect(),
        }
    }
}

/// `None` unless the name is like those of one maker's models, and has a version.
pub(crate) fn price(model: &str, now: SystemTime) -> Option<Price> {
    let wanted = Some(Name::read(model)).filter(|name| name.generation.is_some())?;
    let (maker, mut relatives) = MAKERS.into_iter().find_map(|maker| {
        let names = table::models_of(maker).map(|id| (id, Name::read(id)));
        let relatives: Vec<_> = names.filter(|(_, name)| name.family == wanted.family).collect();
        (!relatives.is_empty()).then_some((maker, relatives))
    })?;
    let newest =
        |models: &[(_, Name)]| models.iter().filter_map(|(_, name)| name.generation).max().unwrap_or(0);
    // The table marks few models as retired, so the last two generations stand for what is current.
    let oldest_current = newest(&relatives).saturating_sub(1);
    if relatives.iter().any(|(_, name)| name.sizes == wanted.sizes) {
        relatives.retain(|(_, name)| name.sizes == wanted.sizes);
    }
    let oldest = oldest_current.min(newest(&relatives));
    let current = relatives.iter().filter(|(_, name)| name.generation.unwrap_or(0) >= oldest);
    let dearest = current.filter_map(|(id, _)| table::token_price(id, maker, now)).reduce(Price::max);
    dearest.filter(|price| !price.is_free())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Usage;

    #[test]
    fn a_new_model_costs_no_less_than_its_elder_and_less_than_a_larger_one() {
        let now = crate::time::wall_clock();
        let cost = |price: Option<Price>| price.unwrap().cost(Usage::new(1000, 1000));
        for (new, elder, larger) in [
            ("gpt-9", "gpt-5.5", "gpt-5.5-pro"),
            ("openai/gpt-9-mini", "gpt-5.4-mini", "gpt-5"),
            ("o9-mini", "o4-mini", "o3"),
            ("claude-sonnet-9", "claude-sonnet-4-5", "claude-opus-4-5"),
            ("us.anthropic.claude-haiku-9-v1:0", "claude-haiku-4-5", "claude-sonnet-4-5"),
            ("gemini-9-flash-lite", "gemini-2.5-flash-lite", "gemini-2.5-pro"),
        ] {
            let range = cost(table::price(elder, None, now))..cost(table::price(larger, None, now));
            assert!(range.contains(&cost(price(new, now))), "{new}");
        }
        for model in ["house-model", "house-model-2", "claude", "7b", ""] {
            assert_eq!(price(model, now), None, "{model}");
        }
    }
}
