//! A look at the top level of a request's JSON. The prompt is checked as JSON and skipped, never built.

use std::ops::Range;
use std::sync::LazyLock;

use memchr::memmem::Finder;
use serde::Deserialize;

use super::estimate::input_tokens;
pub use super::framing::multipart::{Form, peek_form};
use super::json::{Field, is, is_set, items, object, read, span};
use crate::json::abridge::{Abridged, KEPT};
use evenkeel_core::policy::class::Effort;
use evenkeel_core::usage::{Extra, Extras};

pub(super) const LONGEST_MODEL: usize = 1024;
/// Starts each id and signature that translation makes. The start of a string is never abridged.
pub const MARK: &str = "evenkeelMk01";
static MARK_FINDER: LazyLock<Finder<'_>> = LazyLock::new(|| Finder::new(MARK));
static CACHE_CONTROL_FINDER: LazyLock<Finder<'_>> = LazyLock::new(|| Finder::new("\"cache_control\""));

/// What the engine needs to know of a request's body.
#[derive(Debug, Default, PartialEq)]
pub struct RequestFields {
    pub format: Format,
    pub model: Option<String>,
    /// Where the model's name stands, with any quotes.
    pub model_at: Option<Range<usize>>,
    pub streams: bool,
    pub input_tokens: u64,
    pub output_cap: Option<u64>,
    /// It has the provider run remote tools, or append to a stored conversation.
    pub has_side_effects: bool,
    pub has_tools: bool,
    pub effort: Effort,
    /// It asks for the cheaper tier that a provider serves only with capacity to spare.
    pub is_flex: bool,
    /// It is answered with a job to poll.
    pub is_background: bool,
    /// It asks the provider to keep an answer that it otherwise would not.
    pub stores: bool,
    /// It asks the provider not to keep an answer that it otherwise would.
    pub declines_storage: bool,
    /// It may hold a mark that a translated reply left.
    pub may_have_marks: bool,
    /// It marks a part of its prompt for the provider to cache.
    pub has_cache_control: bool,
    /// How many answers it asks for at once.
    pub choices: u32,
    /// The seconds of audio or the characters that it may be billed by, if the reply does not say.
    pub extras: Extras,
}

#[derive(Debug, Default, PartialEq)]
pub enum Format {
    #[default]
    Unread,
    Json,
    Form(Form),
}

#[derive(Deserialize)]
struct TopLevel<'a> {
    #[serde(borrow)]
    model: Field<'a>,
    stream: Field<'a>,
    n: Field<'a>,
    prompt: Field<'a>,
    max_tokens: Field<'a>,
    max_completion_tokens: Field<'a>,
    max_output_tokens: Field<'a>,
    #[serde(alias = "generationConfig", alias = "inferenceConfig")]
    generation_config: Field<'a>,
    tools: Field<'a>,
    mcp_servers: Field<'a>,
    background: Field<'a>,
    conversation: Field<'a>,
    store: Field<'a>,
    thread: Field<'a>,
    agent: Field<'a>,
    reasoning_effort: Field<'a>,
    reasoning: Field<'a>,
    output_config: Field<'a>,
    thinking: Field<'a>,
    #[serde(alias = "serviceTier")]
    service_tier: Field<'a>,
}

#[derive(Deserialize)]
struct GenerationConfig {
    #[serde(alias = "maxOutputTokens", alias = "maxTokens")]
    max_output_tokens: Option<f64>,
}

#[derive(Deserialize)]
struct Tool<'a> {
    #[serde(borrow)]
    r#type: Field<'a>,
    #[serde(alias = "mcpServers")]
    mcp_servers: Field<'a>,
}

/// Reads `body`, or says why it cannot be a model call. The message never quotes the body.
pub fn peek(body: &[u8]) -> Result<RequestFields, String> {
    let is_whole = |peek: &RequestFields| peek.model_at.as_ref().is_none_or(|at| at.len() < KEPT);
    // Only the original can give a long name in full, or the place of an error.
    let quick = read_top_level(&Abridged::new(body)).ok().filter(is_whole);
    let peek = quick.map_or_else(|| read_top_level(&Abridged::whole(body)), Ok)?;
    Ok(RequestFields { input_tokens: input_tokens(body), ..peek })
}

fn read_top_level(body: &Abridged<'_>) -> Result<RequestFields, String> {
    let top: TopLevel<'_> = object(&body.json)
        .map_err(|cause| format!("the request's body is not a valid JSON object: {cause}"))?;
    let model = match top.model {
        Some(raw) if raw.get().len() > LONGEST_MODEL => {
            return Err(format!("`model` is over {LONGEST_MODEL} bytes"));
        }
        Some(_) => Some(read::<String>(top.model).ok_or("`model` must be a string")?),
        None => None,
    };
    let model_at =
        top.model.map(|raw| span(&body.json, raw)).map(|at| body.original(at.start)..body.original(at.end));
    let cap = read(top.max_completion_tokens.or(top.max_output_tokens).or(top.max_tokens))
        .or_else(|| read::<GenerationConfig>(top.generation_config)?.max_output_tokens);
    let choices = read::<f64>(top.n).unwrap_or(1.0).max(1.0);
    Ok(RequestFields {
        format: Format::Json,
        model,
        model_at,
        streams: top.stream.is_some_and(|raw| raw.get() == "true"),
        input_tokens: 0,
        output_cap: cap.filter(|&cap| cap >= 0.0).map(|cap| (cap * choices).min(1e12) as u64),
        has_side_effects: is_set(top.mcp_servers)
            || is_set(top.conversation)
            || is_set(top.agent)
            || has_remote_tool(top.tools),
        has_tools: is_set(top.tools),
        effort: effort(&top),
        is_flex: is(top.service_tier, "flex"),
        is_background: is_set(top.background),
        declines_storage: top.store.is_some_and(|raw| raw.get() == "false"),
        stores: is_set(top.store) || is_set(top.thread),
        may_have_marks: MARK_FINDER.find(&body.json).is_some(),
        has_cache_control: CACHE_CONTROL_FINDER.find(&body.json).is_some(),
        choices: (choices as u32).saturating_mul(prompts(top.prompt)),
        extras: Extras::default(),
    })
}

/// A completion's `prompt` may be a list of prompts. A list of numbers is one prompt's tokens.
fn prompts(prompt: Field<'_>) -> u32 {
    let mut count = 0_u32;
    if let Some(list) = prompt.filter(|prompt| prompt.get().starts_with('[')) {
        items(list, |item| count = count.saturating_add(item.get().starts_with(['"', '[']).into()));
    }
    count.max(1)
}

/// How much reasoning it asks for, by a level or by a budget of tokens, in any of the APIs.
fn effort(top: &TopLevel<'_>) -> Effort {
    #[derive(Deserialize)]
    struct Reasoning<'a> {
        #[serde(borrow, alias = "thinkingLevel", alias = "thinking_level")]
        effort: Field<'a>,
        #[serde(alias = "thinkingBudget", alias = "thinking_budget")]
        budget_tokens: Option<f64>,
        #[serde(alias = "thinkingConfig")]
        thinking_config: Field<'a>,
    }
    let named = |level: Field<'_>| {
        Some(match &*super::json::plain_text(level)?.to_ascii_lowercase() {
            "none" | "minimal" | "low" => Effort::Low,
            "medium" => Effort::Medium,
            _ => Effort::High,
        })
    };
    let budgeted = |tokens: f64| match tokens {
        0.0..2048.0 => Effort::Low,
        8192.0.. => Effort::High,
        _ => Effort::Medium,
    };
    let gemini = read::<Reasoning<'_>>(top.generation_config).and_then(|config| config.thinking_config);
    let mut stated = [top.reasoning, top.output_config, top.thinking, gemini]
        .into_iter()
        .filter_map(read::<Reasoning<'_>>);
    named(top.reasoning_effort)
        .or_else(|| stated.find_map(|stated| named(stated.effort).or(stated.budget_tokens.map(budgeted))))
        .unwrap_or_default()
}

fn has_remote_tool(tools: Field<'_>) -> bool {
    let is_remote = |tool: &Tool<'_>| {
        ["mcp", "mcp_toolset", "mcp_server"].iter().any(|name| is(tool.r#type, name))
            || is_set(tool.mcp_servers)
    };
    // Tools that mention MCP and cannot be read are taken to be remote, which is the safe mistake.
    let Some(tools) = tools.filter(|raw| raw.get().contains("mcp")) else { return false };
    let mut has_any = !tools.get().starts_with('[');
    items(tools, |tool| has_any |= read(Some(tool)).as_ref().is_none_or(is_remote));
    has_any
}

/// The characters that a request for speech is billed by.
pub fn spoken(body: &[u8]) -> Extras {
    #[derive(Deserialize)]
    struct Speech {
        input: String,
    }
    let mut extras = Extras::default();
    extras
        .add(Extra::Characters, object(body).map_or(0, |speech: Speech| speech.input.chars().count() as u64));
    extras
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_top_level_model_counts() {
        let body = r#"{"metadata":{"model":"no"}, "mod\u0065l" : "a\u0062", "max_tokens":10, "n":3}"#;
        let seen = peek(body.as_bytes()).unwrap();
        assert_eq!((seen.model.as_deref(), seen.output_cap), (Some("ab"), Some(30)));
        assert_eq!(&body[seen.model_at.unwrap()], r#""a\u0062""#);
    }

    #[test]
    fn long_strings_hide_nothing() {
        let (prompt, id) = ("word ".repeat(1000), "x".repeat(1000));
        for model in ["m", &id, &r"\/".repeat(500)] {
            let body = format!(r#"{{"input":"{prompt}","model":"{model}","more":"{prompt}"}}"#);
            let seen = peek(body.as_bytes()).unwrap();
            assert_eq!(seen.model.unwrap(), model.replace('\\', ""));
            assert_eq!(body[seen.model_at.unwrap()], format!("\"{model}\""));
        }
    }

    #[test]
    fn a_body_that_cannot_be_routed_is_refused_without_quoting_it() {
        for body in [
            r#"{"model":"a","model":"secret"}"#,
            r#"["secret"]"#,
            r#"{"model":["secret"]}"#,
            r#""secret""#,
            "{} secret",
            "",
        ] {
            assert!(!peek(body.as_bytes()).unwrap_err().contains("secret"), "{body}");
        }
    }

    #[test]
    fn side_effects_are_seen_in_structure_and_not_in_words() {
        let has = |body: &str| peek(body.as_bytes()).unwrap().has_side_effects;
        assert!(has(r#"{"tools":[{"type":"function"},{"type":"mcp"}]}"#));
        assert!(has(r#"{"mcp_servers":[{"url":"x"}]}"#));
        assert!(has(r#"{"conversation":{"id":"conv_1"}}"#));
        assert!(!has(
            r#"{"tools":[{"type":"function","name":"mcp"}],"mcp_servers":[ ],"conversation":null}"#
        ));
    }
}
