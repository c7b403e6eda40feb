//! The usage object of every API.

use serde::Deserialize;
use serde_json::value::RawValue;

use super::json::{Field, is, members, plain_text, read};
use evenkeel_core::Usage;
use evenkeel_core::usage::{Extra, Extras, Tier};

/// Far above any real call, and low enough that no sum can overflow.
const MOST_TOKENS: f64 = 1e12;

/// What a number in a usage object counts.
#[derive(Clone, Copy)]
enum Count {
    Sum(Sum),
    Extra(Extra),
}

#[derive(Clone, Copy)]
enum Sum {
    /// All input, cached or not.
    Prompt,
    /// The same, but for any `ReadApart` and `WrittenApart`.
    Input,
    /// What hosted tools added to the prompt.
    ToolInput,
    Read,
    ReadApart,
    Written,
    WrittenApart,
    Output,
    /// Reasoning that `Output` leaves out.
    Thoughts,
    Total,
}

/// The objects and lists of details that a usage object may hold.
#[derive(Clone, Copy, PartialEq)]
enum Group {
    Top,
    Input,
    Cached,
    Output,
    Other,
}

fn group(name: &str) -> Option<Group> {
    Some(match name {
        "prompt_tokens_details"
        | "input_tokens_details"
        | "input_token_details"
        | "promptTokensDetails"
        | "input_tokens_by_modality" => Group::Input,
        "cacheTokensDetails" | "cached_tokens_by_modality" => Group::Cached,
        "completion_tokens_details"
        | "output_tokens_details"
        | "candidatesTokensDetails"
        | "output_tokens_by_modality" => Group::Output,
        "cache_creation" | "server_tool_use" | "grounding_tool_count" | "billed_units" => Group::Other,
        _ => return None,
    })
}

/// The table of usage fields. An entry of a list, such as `{"modality":"AUDIO",…}`, is named by its modality.
fn count(group: Group, name: &str) -> Option<Count> {
    use Count::{Extra as E, Sum as S};
    use Group::{Cached, Input, Other, Output, Top};
    Some(match (group, name) {
        (Top, "prompt_tokens" | "promptTokenCount" | "total_input_tokens") => S(Sum::Prompt),
        (Top | Other, "input_tokens" | "inputTokens" | "inputTokenCount") => S(Sum::Input),
        (Top, "toolUsePromptTokenCount" | "total_tool_use_tokens") => S(Sum::ToolInput),
        (Top, "prompt_cache_hit_tokens" | "cachedContentTokenCount" | "total_cached_tokens") => S(Sum::Read),
        (Top | Input, "cached_tokens") => S(Sum::Read),
        (Top, "cache_read_input_tokens" | "cacheReadInputTokens" | "cacheReadInputTokenCount") => {
            S(Sum::ReadApart)
        }
        (Input, "cache_write_tokens") => S(Sum::Written),
        (Top, "cache_creation_input_tokens" | "cacheWriteInputTokens" | "cacheWriteInputTokenCount") => {
            S(Sum::WrittenApart)
        }
        (Top, "completion_tokens" | "candidatesTokenCount" | "total_output_tokens") => S(Sum::Output),
        (Top | Other, "output_tokens" | "outputTokens" | "outputTokenCount") => S(Sum::Output),
        (Top, "thoughtsTokenCount" | "total_thought_tokens") => S(Sum::Thoughts),
        (Top, "total_tokens" | "totalTokenCount" | "totalTokens") => S(Sum::Total),

        (Other, "ephemeral_1h_input_tokens") => E(Extra::LongCacheWrite),
        (Input, "audio_tokens" | "AUDIO" | "audio") => E(Extra::InputAudio),
        (Input, "image_tokens" | "IMAGE" | "image") => E(Extra::InputImage),
        (Input, "video_tokens" | "VIDEO" | "video") => E(Extra::InputVideo),
        (Cached, "AUDIO" | "audio") => E(Extra::CachedAudio),
        (Cached, "IMAGE" | "image") => E(Extra::CachedImage),
        (Output, "audio_tokens" | "AUDIO" | "audio") => E(Extra::OutputAudio),
        (Output, "image_tokens" | "IMAGE" | "image") => E(Extra::OutputImage),
        (Output, "video_tokens" | "VIDEO" | "video") => E(Extra::OutputVideo),
        (Top, "reasoning_tokens") => E(Extra::Reasoning),
        (Top, "citation_tokens") => E(Extra::Citations),
        (Other, "web_search_requests" | "google_search") | (Top, "num_search_queries") => {
            E(Extra::WebSearches)
        }
        (Top, "seconds" | "prompt_audio_seconds") => E(Extra::AudioSeconds),
        (Top, "pages_processed") => E(Extra::Pages),
        _ => return None,
    })
}

/// Reads a `service_tier`, or one of its other names.
pub(super) fn tier(field: Field<'_>) -> Option<Tier> {
    match plain_text(field)? {
        "flex" | "ON_DEMAND_FLEX" => Some(Tier::Flex),
        "priority" | "ON_DEMAND_PRIORITY" => Some(Tier::Priority),
        "fast" => Some(Tier::Fast),
        "ultrafast" => Some(Tier::Ultrafast),
        _ => None,
    }
}

/// Whether an `inference_geo` names a place.
pub fn is_regional(field: Field<'_>) -> bool {
    plain_text(field).is_some_and(|place| !matches!(place, "" | "global" | "not_available"))
}

/// The numbers of a usage object, as they were stated.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Stated {
    sums: [Option<u64>; Sum::Total as usize + 1],
    extras: Extras,
    /// Anthropic's compaction and advisor steps, which its other numbers leave out.
    side_steps: Usage,
}

#[derive(Deserialize)]
struct Entry<'a> {
    #[serde(borrow, alias = "type")]
    modality: Field<'a>,
    #[serde(alias = "tokenCount", alias = "count")]
    tokens: Field<'a>,
}

impl Stated {
    pub(super) fn read(object: &RawValue) -> Self {
        let mut stated = Self::default();
        members(object, |name, value| match name {
            "service_tier" | "serviceTier" | "trafficType" | "speed" => {
                stated.extras.tier = stated.extras.tier.max(tier(Some(value)));
            }
            "inference_geo" => stated.extras.is_regional = is_regional(Some(value)),
            "iterations" => stated.add_side_steps(value),
            _ => stated.note(name, value),
        });
        stated
    }

    fn note(&mut self, name: &str, value: &RawValue) {
        match (group(name), value.get().starts_with('[')) {
            (None, _) => self.set(count(Group::Top, name), value),
            (Some(group), false) => members(value, |name, value| self.set(count(group, name), value)),
            (Some(group), true) => {
                for entry in read::<Vec<Entry<'_>>>(Some(value)).unwrap_or_default() {
                    if let Some((name, value)) = plain_text(entry.modality).zip(entry.tokens) {
                        self.set(count(group, name), value);
                    }
                }
            }
        }
    }

    fn set(&mut self, count: Option<Count>, value: &RawValue) {
        match count.and_then(|count| Some((count, whole(value)?))) {
            Some((Count::Sum(sum), number)) => {
                self.sums[sum as usize] = self.sums[sum as usize].max(Some(number))
            }
            Some((Count::Extra(extra), number)) => self.extras.add(extra, number),
            None => {}
        }
    }

    fn add_side_steps(&mut self, list: &RawValue) {
        for step in read::<Vec<&RawValue>>(Some(list)).unwrap_or_default() {
            let (mut own, mut is_counted) = (Self::default(), false);
            members(step, |name, value| {
                is_counted |=
                    name == "type" && (is(Some(value), "message") || is(Some(value), "fallback_message"));
                own.note(name, value);
            });
            if let Some(usage) = own.usage().filter(|_| !is_counted) {
                add(&mut self.side_steps, usage);
            }
        }
    }

    /// Takes in a later event of a stream, which may repeat only some of the numbers.
    pub(super) fn update(&mut self, later: Self) {
        // Some servers write zeros for the input that they have already stated.
        let has_input = later.usage().is_some_and(|usage| usage.input > 0);
        for (known, later) in self.sums.iter_mut().zip(later.sums) {
            *known = later.filter(|&number| has_input || number > 0).or(*known);
        }
        for extra in [Extra::LongCacheWrite, Extra::WebSearches] {
            self.extras.add(extra, later.extras.get(extra).saturating_sub(self.extras.get(extra)));
        }
        self.extras.tier = later.extras.tier.or(self.extras.tier);
        self.extras.is_regional |= later.extras.is_regional;
        if later.side_steps != Usage::default() {
            self.side_steps = later.side_steps;
        }
    }

    /// Numbers that count nothing are as good as missing.
    pub(super) fn usage(&self) -> Option<Usage> {
        let get = |sum: Sum| self.sums[sum as usize].unwrap_or(0);
        // Perplexity counts these apart from the answer.
        let apart = self.extras.get(Extra::Citations);
        let output = get(Sum::Output) + get(Sum::Thoughts) + apart;
        let input = match (self.sums[Sum::Prompt as usize], self.sums[Sum::Input as usize]) {
            (Some(all), _) => all + get(Sum::ToolInput),
            (None, Some(fresh)) => fresh + get(Sum::ReadApart) + get(Sum::WrittenApart),
            (None, None) => get(Sum::Total).saturating_sub(output),
        };
        let reasoning = self.extras.get(Extra::Reasoning);
        // Some compatible APIs count reasoning only in the total.
        let output = if apart > 0 { output + reasoning } else { output };
        let mut usage = Usage::new(input, output.max(get(Sum::Total).saturating_sub(input)))
            .with_cache_read(get(Sum::Read).max(get(Sum::ReadApart)))
            .with_cache_write(get(Sum::Written).max(get(Sum::WrittenApart)))
            .with_extras(self.extras);
        add(&mut usage, self.side_steps);
        let has_units = [Extra::AudioSeconds, Extra::Pages].iter().any(|&unit| usage.extras.get(unit) > 0);
        (usage.input + usage.output > 0 || has_units).then_some(usage)
    }
}

pub(super) fn whole(number: &RawValue) -> Option<u64> {
    let any_other =
        || number.get().parse::<f64>().ok().map(|number| number.clamp(0.0, MOST_TOKENS).ceil() as u64);
    number.get().parse::<u32>().ok().map(u64::from).or_else(any_other)
}

fn add(sum: &mut Usage, step: Usage) {
    let add = |sum: u64, more: u64| (sum + more).min(8 * MOST_TOKENS as u64);
    sum.input = add(sum.input, step.input);
    sum.output = add(sum.output, step.output);
    sum.cache_read = add(sum.cache_read, step.cache_read);
    sum.cache_write = add(sum.cache_write, step.cache_write);
    sum.extras.add(Extra::LongCacheWrite, step.extras.get(Extra::LongCacheWrite));
}

/// Reads a usage object.
pub(super) fn usage(field: Field<'_>) -> Option<Usage> {
    Stated::read(field?).usage()
}

/// As [`usage`], with what OpenAI states beside it: the tier, and in a response's `output` the searches.
pub(super) fn usage_beside(field: Field<'_>, service_tier: Field<'_>, output: Field<'_>) -> Option<Usage> {
    #[derive(Deserialize)]
    struct Item<'a> {
        #[serde(borrow)]
        r#type: Field<'a>,
        action: Option<Box<Item<'a>>>,
    }
    let mut usage = usage(field)?;
    usage.extras.tier = tier(service_tier).or(usage.extras.tier);
    let output = output.filter(|output| output.get().contains("_search_call"));
    for item in read::<Vec<Item<'_>>>(output).unwrap_or_default() {
        // Opening a page and looking in it are not billed.
        let searches = item.action.is_none_or(|action| is(action.r#type, "search"));
        usage.extras.add(Extra::WebSearches, (searches && is(item.r#type, "web_search_call")).into());
        usage.extras.add(Extra::FileSearches, is(item.r#type, "file_search_call").into());
    }
    Some(usage)
}

/// The searches in a Gemini candidate's `groundingMetadata`.
pub(super) fn searches(grounding: Field<'_>) -> u64 {
    #[derive(Deserialize)]
    struct Grounding {
        #[serde(rename = "webSearchQueries")]
        queries: Vec<serde::de::IgnoredAny>,
    }
    read(grounding).map_or(0, |grounding: Grounding| grounding.queries.len() as u64)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(json: &str) -> Option<Usage> {
        usage(Some(serde_json::from_str(json).unwrap()))
    }

    #[test]
    fn every_api_gives_all_input_and_all_output() {
        let expected = Some(Usage::new(100, 30).with_cache_read(60));
        for json in [
            r#"{"prompt_tokens":100,"completion_tokens":30,"prompt_tokens_details":{"cached_tokens":60}}"#,
            r#"{"input_tokens":100,"output_tokens":30,"input_tokens_details":{"cached_tokens":60}}"#,
            r#"{"input_tokens":40,"output_tokens":30,"cache_read_input_tokens":60}"#,
            r#"{"promptTokenCount":100,"candidatesTokenCount":10,"thoughtsTokenCount":20,"cachedContentTokenCount":60}"#,
            r#"{"prompt_tokens":100,"completion_tokens":5,"total_tokens":130,"prompt_cache_hit_tokens":60}"#,
        ] {
            assert_eq!(parse(json), expected, "{json}");
        }
    }

    #[test]
    fn nonsense_is_missing_usage() {
        for json in ["{}", r#"{"prompt_tokens":0,"completion_tokens":0}"#, r#"{"prompt_tokens":-5}"#, "7"] {
            assert_eq!(parse(json), None, "{json}");
        }
    }
}
