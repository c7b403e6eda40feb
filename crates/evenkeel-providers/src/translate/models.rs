//! How models differ within an API. To teach the translator a model, add a row.

use std::ops::RangeInclusive;

use super::ids::{IdRule, NameRule};
use super::request::Level::{self, ExtraHigh, High, Low, Max, Medium, Minimal, None as Off};
use crate::api::Api;

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Reasoning {
    Unable,
    Levels(&'static [Level]),
    Budget(RangeInclusive<u64>),
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Model {
    pub(crate) reasoning: Reasoning,
    /// The highest token cap that it takes.
    pub(crate) most_tokens: u64,
    pub(crate) takes_sampling: bool,
    /// How many stop sequences it takes. We look for any others ourselves.
    pub(crate) most_stops: usize,
    pub(crate) takes_forced_tool: bool,
    /// Whether the history may end with the assistant's turn.
    pub(crate) takes_prefill: bool,
    pub(crate) takes_media_in_results: bool,
    pub(crate) takes_user_after_tool: bool,
    pub(crate) reasons_with_tools: bool,
    /// Whether it wants `reasoning_content` back with its tool calls.
    pub(crate) wants_reasoning_back: bool,
    /// Whether it answers with images or sound, which are not translated.
    pub(crate) makes_media: bool,
    /// What Chat calls the token cap.
    pub(crate) cap_field: &'static str,
    pub(crate) ids: IdRule,
    pub(crate) names: NameRule,
}

const OPENAI: Model = Model {
    reasoning: Reasoning::Levels(&[Off, Minimal, Low, Medium, High, ExtraHigh, Max]),
    most_tokens: 128_000,
    takes_sampling: true,
    most_stops: 4,
    takes_forced_tool: true,
    takes_prefill: true,
    takes_media_in_results: true,
    takes_user_after_tool: true,
    reasons_with_tools: true,
    wants_reasoning_back: false,
    makes_media: false,
    cap_field: "max_completion_tokens",
    ids: IdRule::Any(40),
    names: NameRule { longest: 64, is_dotted: false },
};
const THREE_LEVELS: Reasoning = Reasoning::Levels(&[Low, Medium, High]);
const GPT_4: Model = Model { reasoning: Reasoning::Unable, most_tokens: 16_384, ..OPENAI };
const GPT: Model = Model { takes_sampling: false, most_stops: 0, ..OPENAI };
const UP_TO_EXTRA_HIGH: Reasoning = Reasoning::Levels(&[Off, Low, Medium, High, ExtraHigh]);
const OPEN_WEIGHTS: Model = Model { reasoning: THREE_LEVELS, cap_field: "max_tokens", ..OPENAI };

const CLAUDE: Model = Model {
    reasoning: Reasoning::Levels(&[Low, Medium, High, ExtraHigh, Max]),
    takes_sampling: false,
    most_stops: usize::MAX,
    takes_prefill: false,
    ids: IdRule::Word(64),
    names: NameRule { longest: 128, is_dotted: false },
    ..OPENAI
};
const CLAUDE_4: Model = Model {
    reasoning: Reasoning::Budget(1024..=64_000),
    most_tokens: 64_000,
    takes_sampling: true,
    takes_prefill: true,
    ..CLAUDE
};

const GEMINI: Model = Model {
    reasoning: THREE_LEVELS,
    most_tokens: 65_536,
    most_stops: 5,
    takes_prefill: false,
    ids: IdRule::Any(64),
    names: NameRule { longest: 128, is_dotted: true },
    ..OPENAI
};
const GEMINI_3: Model = Model { takes_prefill: true, ..GEMINI };
const GEMINI_2: Model = Model { takes_media_in_results: false, ..GEMINI_3 };

/// The first row with a pattern that fits the name applies.
type Table = &'static [(&'static [&'static str], Model)];

#[rustfmt::skip]
const OPENAI_MODELS: Table = &[
    (&["deepseek", "kimi", "moonshot", "glm", "minimax", "mimo"], Model { wants_reasoning_back: true, ..OPEN_WEIGHTS }),
    (&["mistral", "ministral", "magistral", "codestral", "devstral", "pixtral", "mixtral"],
        Model { reasoning: Reasoning::Unable, ids: IdRule::NineAlphanumerics, takes_user_after_tool: false, ..OPEN_WEIGHTS }),
    (&["gpt-oss", "qwen", "llama", "gemma", "gemini"], OPEN_WEIGHTS),
    (&["gpt-4-1"], Model { most_tokens: 32_768, ..GPT_4 }),
    (&["gpt-4o", "chatgpt-4o"], GPT_4),
    (&["gpt-4", "gpt-3", "gpt-35"], Model { most_tokens: 4096, ..GPT_4 }),
    (&["o1", "o3", "o4"], Model { reasoning: THREE_LEVELS, most_tokens: 100_000, ..GPT }),
    (&["gpt-5-1"], Model { reasoning: Reasoning::Levels(&[Off, Low, Medium, High]), ..GPT }),
    (&["gpt-5-2", "gpt-5-3"], Model { reasoning: UP_TO_EXTRA_HIGH, ..GPT }),
    (&["gpt-5-4", "gpt-5-5"], Model { reasoning: UP_TO_EXTRA_HIGH, reasons_with_tools: false, ..GPT }),
    (&["gpt-5$", "gpt-5-mini", "gpt-5-nano", "gpt-5-codex"], Model { reasoning: Reasoning::Levels(&[Minimal, Low, Medium, High]), ..GPT }),
    (&["gpt"], Model { reasoning: Reasoning::Levels(&[Off, Low, Medium, High, ExtraHigh, Max]), reasons_with_tools: false, ..GPT }),
];

#[rustfmt::skip]
const MESSAGES_MODELS: Table = &[
    (&["claude-3-7", "sonnet-4$", "sonnet-4-0", "sonnet-4-5", "haiku-4-5", "opus-4-5"], CLAUDE_4),
    (&["claude-3-5"], Model { reasoning: Reasoning::Unable, most_tokens: 8192, ..CLAUDE_4 }),
    (&["claude-3"], Model { reasoning: Reasoning::Unable, most_tokens: 4096, ..CLAUDE_4 }),
    (&["opus-4$", "opus-4-0", "opus-4-1"], Model { most_tokens: 32_000, ..CLAUDE_4 }),
    (&["sonnet-4-6", "opus-4-6"], Model { reasoning: Reasoning::Levels(&[Low, Medium, High, Max]), takes_sampling: true, ..CLAUDE }),
    (&["opus-4-7", "opus-4-8", "opus-5$", "sonnet-5$", "fable-5$", "mythos-5$", "haiku-5-5"], CLAUDE),
    (&["claude"], Model { takes_forced_tool: false, ..CLAUDE }),
];

#[rustfmt::skip]
const GEMINI_MODELS: Table = &[
    (&["image", "tts"], Model { makes_media: true, ..GEMINI }),
    (&["gemini-2-5-pro"], Model { reasoning: Reasoning::Budget(128..=32_768), ..GEMINI_2 }),
    (&["gemini-2-5"], Model { reasoning: Reasoning::Budget(0..=24_576), ..GEMINI_2 }),
    (&["gemini-1", "gemini-2", "gemma"], Model { reasoning: Reasoning::Unable, most_tokens: 8192, ..GEMINI_2 }),
    (&["gemini-3-pro"], Model { reasoning: Reasoning::Levels(&[Low, High]), ..GEMINI_3 }),
    (&["gemini-3-flash"], Model { reasoning: Reasoning::Levels(&[Minimal, Low, Medium, High]), ..GEMINI_3 }),
    (&["gemini-3-5-flash-lite"], GEMINI),
    (&["gemini-3-1", "gemini-3-5"], GEMINI_3),
];

impl Model {
    /// A name that no row fits is taken for one of the API's newest models.
    pub(crate) fn of(api: Api, name: &str) -> Self {
        let (table, default) = match api {
            Api::Chat | Api::Responses | Api::Embeddings => (OPENAI_MODELS, OPENAI),
            Api::Messages => (MESSAGES_MODELS, CLAUDE),
            Api::Gemini => (GEMINI_MODELS, GEMINI),
        };
        let name: String = name
            .chars()
            .map(|c| if c.is_ascii_alphanumeric() { c.to_ascii_lowercase() } else { '-' })
            .collect();
        let row = table.iter().find(|(patterns, _)| patterns.iter().any(|pattern| fits(&name, pattern)));
        let model = row.map_or(default, |(_, model)| model.clone());
        match (api, model.ids) {
            (Api::Responses, IdRule::Any(_)) => Self { ids: IdRule::Any(64), most_stops: 0, ..model },
            (Api::Responses, _) => Self { most_stops: 0, ..model },
            _ => model,
        }
    }

    /// The lowest level that the model takes at or above `wanted`, or else its highest.
    pub(crate) fn level(&self, wanted: Level) -> Option<Level> {
        let Reasoning::Levels(levels) = self.reasoning else { return None };
        levels.iter().find(|level| **level >= wanted).or(levels.last()).copied()
    }
}

/// A pattern fits from the start of any word, but not part of a number. One that ends in `$` may be followed only
/// by a date.
fn fits(name: &str, pattern: &str) -> bool {
    let stem = pattern.trim_end_matches('$');
    let is_digit = |c: char| c.is_ascii_digit();
    let mut starts = std::iter::once(0).chain(memchr::memchr_iter(b'-', name.as_bytes()).map(|at| at + 1));
    starts.any(|at| match name[at..].strip_prefix(stem) {
        Some(rest) if stem != pattern => rest.is_empty() || rest.starts_with("-202"),
        Some(rest) => !(stem.ends_with(is_digit) && rest.starts_with(is_digit)),
        None => false,
    })
}
