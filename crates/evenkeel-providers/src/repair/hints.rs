//! The only fields that a repair may touch. Without one of them, an answer is still an answer to the same request.

use crate::json::edit::Object;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    /// It goes if it is refused.
    Plain,
    /// It goes if the model takes no such setting, and not if its value is merely out of range.
    Sampling,
    /// A level of reasoning.
    Effort,
    /// Reasoning, in tokens.
    Budget,
    /// It is lowered or renamed, and never removed.
    Cap,
    /// We cut the text ourselves.
    Stop,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Hint {
    pub(super) kind: Kind,
    /// Where it stands, with spaces between the paths. They all end in the same key.
    paths: &'static str,
    /// What else an error may call it, in lower case and with no gaps.
    pub(super) aliases: &'static str,
    only_if: Condition,
}

#[derive(Debug, PartialEq, Eq)]
enum Condition {
    Always,
    /// It has this value, which is its default.
    Is(&'static str),
    /// Nothing is at this path, which would carry meaning.
    Lacks(&'static str),
}

const fn hint(kind: Kind, paths: &'static str, aliases: &'static str) -> Hint {
    Hint { kind, paths, aliases, only_if: Condition::Always }
}

const fn plain(paths: &'static str) -> Hint {
    hint(Kind::Plain, paths, "")
}

const fn plain_if(paths: &'static str, only_if: Condition) -> Hint {
    Hint { only_if, ..plain(paths) }
}

const CAP: &str = "maxtokens maxcompletiontokens maxoutputtokens maxnewtokens maximumtokens maximumoutputtokens \
                   maxtokenstosample maxgenlen numpredict outputtokens completiontokens";
const STOP: &str = "stop stopsequences stopsequence stopseqs stopwords stopstrings";
const EFFORT: &str = "reasoningeffort effort thinkinglevel reasoninglevel think thinking reasoning";

/// Of two that cannot be sent together, the later one goes.
#[rustfmt::skip]
pub(super) const HINTS: &[Hint] = {
    use Condition::{Is, Lacks};
    use Kind::{Budget, Cap, Effort, Plain, Sampling, Stop};
    &[
        hint(Cap, "max_completion_tokens", CAP), hint(Cap, "max_tokens", CAP), hint(Cap, "max_output_tokens", CAP),
        hint(Cap, "generationConfig.maxOutputTokens", CAP),
        hint(Stop, "stop", STOP), hint(Stop, "stop_sequences", STOP), hint(Stop, "generationConfig.stopSequences", STOP),

        hint(Effort, "reasoning_effort", EFFORT), hint(Effort, "reasoning.effort", EFFORT),
        hint(Effort, "output_config.effort", "reasoningeffort"),
        hint(Effort, "generationConfig.thinkingConfig.thinkingLevel", "reasoningeffort effort"),
        hint(Budget, "generationConfig.thinkingConfig.thinkingBudget", "budget"),
        hint(Budget, "thinking.budget_tokens", "budget thinkingbudget"),
        plain("thinking"), plain("thinking.display"), plain("thinking.block_binding"), plain("output_config.task_budget"),
        plain("reasoning"), hint(Plain, "reasoning.summary", "summaries"), plain("reasoning.context"),
        hint(Plain, "generationConfig.thinkingConfig", "thinking"), plain("generationConfig.thinkingConfig.includeThoughts"),
        plain("enable_thinking"), plain("include_reasoning"), plain("reasoning_format"), plain("verbosity"), plain("text.verbosity"),
        plain_if("output_config", Lacks("output_config.format")), plain_if("text", Lacks("text.format")),
        Hint { aliases: "encryptedcontent", ..plain_if("include", Is(r#"["reasoning.encrypted_content"]"#)) },

        hint(Sampling, "temperature generationConfig.temperature", "sampling"),
        hint(Sampling, "top_p generationConfig.topP", "sampling"), hint(Sampling, "top_k generationConfig.topK", "sampling"),
        hint(Sampling, "frequency_penalty generationConfig.frequencyPenalty", "penalty penalties"),
        hint(Sampling, "presence_penalty generationConfig.presencePenalty", "penalty penalties"),
        hint(Sampling, "repetition_penalty", ""), hint(Sampling, "repeat_penalty", ""), hint(Sampling, "min_p", ""),
        hint(Sampling, "typical_p", ""), hint(Sampling, "top_a", ""),
        hint(Plain, "seed generationConfig.seed", "randomseed"), hint(Plain, "random_seed", "seed"),

        // Price, speed and the provider's records.
        hint(Plain, "service_tier serviceTier", "tier flex ultrafast"), plain("speed"), plain("priority"), plain("prediction"), plain("store"),
        plain("user"), plain("safety_identifier"), plain("metadata"), plain("client_metadata"), plain("labels"), plain("usage"),
        plain("diagnostics"), hint(Plain, "stream_options", "includeusage"), plain("stream_options.include_obfuscation"),
        // Without these, a history that is too long is refused and not cut.
        plain("context_management"), plain("truncation"),

        // Caching.
        plain("prompt_cache_key"), plain("prompt_cache_retention"), plain("prompt_cache_options"), plain("cache_prompt"),
        hint(Plain, "cache_control", "promptcaching"),
        hint(Plain, "system.*.cache_control tools.*.cache_control messages.*.cache_control messages.*.content.*.cache_control \
                     messages.*.content.*.content.*.cache_control", "promptcaching"),
        plain("system.*.cache_control.scope tools.*.cache_control.scope messages.*.content.*.cache_control.scope"),
        plain("system.*.cache_control.ttl tools.*.cache_control.ttl messages.*.content.*.cache_control.ttl"),

        // Notes on a tool or on an earlier answer.
        plain("tools.*.defer_loading"), plain("tools.*.eager_input_streaming"), plain("tools.*.input_examples"),
        plain("messages.*.reasoning_content"), plain("messages.*.reasoning"), plain("messages.*.reasoning_details"),
        plain("messages.*.tool_calls.*.extra_content"), plain("input.*.phase"),

        plain_if("parallel_tool_calls", Is("true")), plain_if("n", Is("1")), plain_if("logprobs", Is("false")),
        plain_if("tool_choice", Is(r#""auto""#)),
    ]
};

/// Names for one thing. A request may move from any of a group to another that the error names.
pub(super) const SYNONYMS: &[&[&str]] = &[
    &["max_tokens", "max_completion_tokens", "max_output_tokens"],
    &["seed", "random_seed"],
    &["reasoning_effort", "reasoning.effort"],
];

impl Hint {
    /// The row that has this path.
    pub(super) fn at(path: &str) -> Option<&'static Self> {
        HINTS.iter().find(|hint| hint.paths().any(|own| own == path))
    }

    pub(super) fn paths(&self) -> impl Iterator<Item = &'static str> + use<> {
        self.paths.split_whitespace()
    }

    /// Its own key.
    pub(super) fn name(&self) -> &'static str {
        self.paths().next().and_then(|path| path.rsplit('.').next()).unwrap_or_default()
    }

    /// Its first path and its JSON in `body`, unless it carries meaning there.
    pub(super) fn find<'b>(&self, body: &'b Object<'_>) -> Option<(&'static str, &'b str)> {
        let (path, json) = self.paths().find_map(|path| Some((path, body.get(path)?)))?;
        let is_hint = match self.only_if {
            Condition::Always => true,
            Condition::Is(default) => json.split_whitespace().collect::<String>() == default,
            Condition::Lacks(meaning) => json.starts_with('{') && body.get(meaning).is_none(),
        };
        is_hint.then_some((path, json))
    }
}
