//! How models differ within an API. It is only a first guess, which `repair` corrects. To teach it a model, add a row.

use std::ops::RangeInclusive;

use super::ids::{IdRule, NameRule};
use super::request::Level::{self, ExtraHigh, High, Low, Max, Medium, Minimal, None as Nothing};
use crate::api::Api;

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Reasoning {
    Unable,
    Levels(&'static [Level]),
    Budget(RangeInclusive<u64>),
}

/// How a model is told not to reason, where no level says that.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Off {
    ByDefault,
    /// By this `thinking.type`.
    Switch(&'static str),
    Never,
}

pub(crate) const NO_TOOLS_ON_CHAT: &str = "This deployment's model takes `tools` only in the Responses API. Set its `translate_to` to \"responses\".";

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Model {
    pub(crate) reasoning: Reasoning,
    pub(crate) off: Off,
    /// Whether its signed reasoning is good at every cloud that serves it.
    pub(crate) is_claude: bool,
    /// Whether its signed reasoning is good only with the system text and tools that it was made with.
    pub(crate) binds_reasoning: bool,
    /// Whether strict schemas may have only so many tools, optional properties and unions in all.
    pub(crate) limits_strict: bool,
    /// Whether Chat takes a `json_schema`.
    pub(crate) takes_schema: bool,
    /// Whether it goes on with the assistant's last turn in Chat if that has `prefix: true`.
    pub(crate) takes_prefix: bool,
    /// The hints that its Chat refuses.
    pub(crate) lacks: &'static [&'static str],
    pub(crate) seed_field: &'static str,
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

/// What is assumed of a name that no row fits: that it takes whatever it is sent.
const OPENAI: Model = Model {
    off: Off::ByDefault,
    is_claude: false,
    binds_reasoning: false,
    limits_strict: false,
    takes_schema: true,
    takes_prefix: false,
    lacks: &[],
    seed_field: "seed",
    reasoning: Reasoning::Levels(&[Nothing, Minimal, Low, Medium, High, ExtraHigh, Max]),
    most_tokens: u64::MAX,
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
const GPT: Model = Model { takes_sampling: false, most_stops: 0, most_tokens: 128_000, ..OPENAI };
/// From 5.4, Chat takes tools only with no reasoning.
const GPT_6: Model = Model {
    reasoning: Reasoning::Levels(&[Nothing, Low, Medium, High, ExtraHigh, Max]),
    reasons_with_tools: false,
    ..GPT
};
const UP_TO_EXTRA_HIGH: Reasoning = Reasoning::Levels(&[Nothing, Low, Medium, High, ExtraHigh]);
const OPEN_WEIGHTS: Model = Model { reasoning: THREE_LEVELS, cap_field: "max_tokens", ..OPENAI };
const KEEPS_REASONING: Model = Model { wants_reasoning_back: true, ..OPEN_WEIGHTS };
const DEEPSEEK: Model = Model {
    reasoning: Reasoning::Levels(&[Low, High, Max]),
    off: Off::Switch("disabled"),
    takes_schema: false,
    most_tokens: 393_216,
    ..KEEPS_REASONING
};
const MISTRAL: Model = Model {
    reasoning: Reasoning::Unable,
    ids: IdRule::NineAlphanumerics,
    takes_user_after_tool: false,
    takes_prefix: true,
    lacks: &["store", "user", "safety_identifier", "verbosity", "prompt_cache_retention"],
    seed_field: "random_seed",
    ..OPEN_WEIGHTS
};
const GROK: Model = Model { reasoning: THREE_LEVELS, most_stops: 0, ..OPENAI };

const MESSAGES: Model = Model {
    reasoning: Reasoning::Levels(&[Low, Medium, High, ExtraHigh, Max]),
    most_stops: usize::MAX,
    ids: IdRule::Word(64),
    names: NameRule { longest: 128, is_dotted: false },
    ..OPENAI
};
const CLAUDE: Model = Model {
    is_claude: true,
    limits_strict: true,
    most_tokens: 128_000,
    takes_sampling: false,
    takes_prefill: false,
    ..MESSAGES
};
const CLAUDE_5_5: Model =
    Model { off: Off::Never, binds_reasoning: true, takes_forced_tool: false, ..CLAUDE };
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
    (&["deepseek-flash", "deepseek-v4"], DEEPSEEK),
    (&["kimi-k3"], Model { reasoning: Reasoning::Levels(&[Low, High, Max]), takes_sampling: false, ..KEEPS_REASONING }),
    (&["deepseek", "kimi", "moonshot", "glm", "minimax", "mimo"], KEEPS_REASONING),
    (&["mistral-large"], Model { reasoning: THREE_LEVELS, ..MISTRAL }),
    (&["mistral-medium-latest", "mistral-small-latest", "magistral"], Model { reasoning: Reasoning::Levels(&[Nothing, High]), ..MISTRAL }),
    (&["mistral", "ministral", "codestral", "devstral", "pixtral", "mixtral"], MISTRAL),
    (&["grok-4-3", "grok-3", "grok-latest"], Model { reasoning: Reasoning::Levels(&[Nothing, Low, Medium, High]), ..GROK }),
    (&["grok-4-20", "grok-code", "grok-build-0"], Model { reasoning: Reasoning::Unable, ..GROK }),
    (&["grok"], GROK),
    (&["gpt-oss", "qwen", "llama", "gemma", "gemini"], OPEN_WEIGHTS),
    (&["gpt-4-1"], Model { most_tokens: 32_768, ..GPT_4 }),
    (&["gpt-4o", "chatgpt-4o"], GPT_4),
    (&["gpt-4", "gpt-3", "gpt-35"], Model { most_tokens: 4096, ..GPT_4 }),
    (&["o1", "o3", "o4"], Model { reasoning: THREE_LEVELS, most_tokens: 100_000, ..GPT }),
    (&["chat-latest"], Model { reasoning: Reasoning::Levels(&[Medium]), ..GPT }),
    (&["gpt-5-pro"], Model { reasoning: Reasoning::Levels(&[High]), ..GPT }),
    (&["gpt-5-2-pro", "gpt-5-4-pro", "gpt-5-5-pro"], Model { reasoning: Reasoning::Levels(&[Medium, High, ExtraHigh]), ..GPT }),
    (&["gpt-5-1"], Model { reasoning: Reasoning::Levels(&[Nothing, Low, Medium, High]), ..GPT }),
    (&["gpt-5-2", "gpt-5-3"], Model { reasoning: UP_TO_EXTRA_HIGH, ..GPT }),
    (&["gpt-5-4", "gpt-5-5"], Model { reasoning: UP_TO_EXTRA_HIGH, reasons_with_tools: false, ..GPT }),
    (&["gpt-5$", "gpt-5-mini", "gpt-5-nano", "gpt-5-codex"], Model { reasoning: Reasoning::Levels(&[Minimal, Low, Medium, High]), ..GPT }),
    (&["gpt-6-astra", "gpt-6-1-sol", "gpt-6-2", "gpt-6-3"], Model { reasoning: Reasoning::Levels(&[Low, Medium, High, ExtraHigh, Max]), ..GPT_6 }),
    (&["gpt"], GPT_6),
];

#[rustfmt::skip]
const MESSAGES_MODELS: Table = &[
    (&["claude-3-7", "sonnet-4$", "sonnet-4-0", "sonnet-4-5", "haiku-4-5", "opus-4-5"], CLAUDE_4),
    (&["claude-3-5"], Model { reasoning: Reasoning::Unable, most_tokens: 8192, ..CLAUDE_4 }),
    (&["claude-3"], Model { reasoning: Reasoning::Unable, most_tokens: 4096, ..CLAUDE_4 }),
    (&["opus-4$", "opus-4-0", "opus-4-1"], Model { most_tokens: 32_000, ..CLAUDE_4 }),
    (&["sonnet-4-6", "opus-4-6"], Model { reasoning: Reasoning::Levels(&[Low, Medium, High, Max]), takes_sampling: true, ..CLAUDE }),
    (&["opus-4-7", "opus-4-8"], CLAUDE),
    (&["opus-5$", "sonnet-5$"], Model { off: Off::Switch("disabled"), ..CLAUDE }),
    (&["fable-5$", "mythos-5$"], Model { off: Off::Never, ..CLAUDE }),
    (&["haiku-5-5"], Model { off: Off::Switch("disabled"), takes_forced_tool: true, ..CLAUDE_5_5 }),
    (&["sonnet-5-5"], Model { off: Off::Switch("between_tools"), ..CLAUDE_5_5 }),
    (&["opus-5-5", "fable-5-1", "mythos-5-1"], CLAUDE_5_5),
    (&["claude"], Model { limits_strict: false, ..CLAUDE_5_5 }),
];

#[rustfmt::skip]
const GEMINI_MODELS: Table = &[
    (&["image", "tts"], Model { makes_media: true, ..GEMINI }),
    (&["gemini-2-5-pro"], Model { reasoning: Reasoning::Budget(128..=32_768), ..GEMINI_2 }),
    (&["gemini-2-5"], Model { reasoning: Reasoning::Budget(0..=24_576), ..GEMINI_2 }),
    (&["gemma-4"], Model { reasoning: Reasoning::Unable, most_tokens: 32_768, ..GEMINI_2 }),
    (&["gemini-1", "gemini-2", "gemma"], Model { reasoning: Reasoning::Unable, most_tokens: 8192, ..GEMINI_2 }),
    (&["gemini-3-pro"], Model { reasoning: Reasoning::Levels(&[Low, High]), ..GEMINI_3 }),
    (&["gemini-3-flash"], Model { reasoning: Reasoning::Levels(&[Minimal, Low, Medium, High]), ..GEMINI_3 }),
    (&["gemini-3-5-flash-lite"], GEMINI),
    (&["gemini-3-1", "gemini-3-5"], GEMINI_3),
    (&["gemini-4-neon", "gemini-4-hydrogen"], Model { reasoning: Reasoning::Levels(&[Low, Medium, High, ExtraHigh]), most_tokens: 1 << 20, ..GEMINI }),
    (&["gemini-4"], Model { most_tokens: 1 << 20, ..GEMINI }),
    (&["gemini"], GEMINI),
];

impl Model {
    /// A name that no row fits may be anyone's model, so it keeps its settings until it refuses them.
    pub(crate) fn of(api: Api, name: &str) -> Self {
        Self::known(api, name).unwrap_or_else(|| match api {
            Api::Messages => MESSAGES,
            Api::Gemini => Self { most_tokens: u64::MAX, ..GEMINI },
            _ => OPENAI.in_api(api),
        })
    }

    pub(crate) fn known(api: Api, name: &str) -> Option<Self> {
        let table = match api {
            Api::Chat | Api::Responses => OPENAI_MODELS,
            Api::Messages => MESSAGES_MODELS,
            Api::Gemini => GEMINI_MODELS,
            Api::Embeddings => return None,
        };
        let name: String = name
            .chars()
            .map(|c| if c.is_ascii_alphanumeric() { c.to_ascii_lowercase() } else { '-' })
            .collect();
        let (_, model) =
            table.iter().find(|(patterns, _)| patterns.iter().any(|pattern| fits(&name, pattern)))?;
        Some(model.clone().in_api(api))
    }

    /// OpenAI's two APIs share their rows.
    fn in_api(mut self, api: Api) -> Self {
        match (api, self.reasoning.clone()) {
            (Api::Responses, _) => {
                self.most_stops = 0;
                self.takes_prefix = false;
                if matches!(self.ids, IdRule::Any(_)) {
                    self.ids = IdRule::Any(64);
                }
            }
            (Api::Chat, Reasoning::Levels([lower @ .., Max])) if !self.reasons_with_tools => {
                self.reasoning = Reasoning::Levels(lower)
            }
            _ => {}
        }
        self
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
