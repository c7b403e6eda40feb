//! What a request asks for, read from its path and body.

use std::borrow::Cow;

pub use evenkeel::router::Api;
use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;

/// The start of a prompt seeds its random draws. Prompts that share this many bytes get the same draws.
const IDENTIFYING_BYTES: usize = 256;

/// Only the end of the path counts, so any base URL will do.
pub fn api_of(path: &str) -> Option<Api> {
    const ENDINGS: [(&str, Api); 6] = [
        ("/completions", Api::Chat),
        ("/embeddings", Api::Embeddings),
        ("/responses", Api::Responses),
        ("/messages", Api::Messages),
        (":generateContent", Api::Gemini),
        (":streamGenerateContent", Api::Gemini),
    ];
    ENDINGS.iter().find(|(ending, _)| path.ends_with(ending)).map(|&(_, api)| api)
}

pub struct MockRequest {
    pub api: Api,
    /// It is for `/completions`, which came before Chat.
    pub is_legacy: bool,
    /// As a JSON string, quotes included.
    pub model: Cow<'static, str>,
    pub stream: bool,
    pub wants_stream_usage: bool,
    pub input_tokens: u32,
    pub max_tokens: Option<u32>,
    /// How many texts to embed.
    pub inputs: usize,
    pub prompt_hash: u64,
    /// By position among the load's classes. Only the simulator knows it.
    pub class: Option<usize>,
    /// The whole answer, if the request has a JSON Schema for it and is not a stream.
    pub structured: Option<Box<str>>,
}

#[derive(Deserialize)]
#[serde(expecting = "a JSON object")]
struct Fields<'a> {
    #[serde(borrow)]
    model: Option<Cow<'a, str>>,
    #[serde(borrow, alias = "input", alias = "contents")]
    messages: Option<&'a RawValue>,
    #[serde(borrow)]
    prompt: Option<&'a RawValue>,
    #[serde(borrow, alias = "instructions", alias = "systemInstruction")]
    system: Option<&'a RawValue>,
    stream: Option<bool>,
    stream_options: Option<Options>,
    max_tokens: Option<u32>,
    #[serde(alias = "max_output_tokens")]
    max_completion_tokens: Option<u32>,
    #[serde(rename = "generationConfig")]
    generation_config: Option<Options>,
    #[serde(default)]
    response_format: Value,
    #[serde(default)]
    text: Value,
    #[serde(default)]
    output_config: Value,
}

#[derive(Deserialize)]
struct Options {
    include_usage: Option<bool>,
    #[serde(rename = "maxOutputTokens")]
    max_output_tokens: Option<u32>,
}

impl MockRequest {
    /// The error is the message for a 400.
    pub fn read(api: Api, path: &str, body: &[u8]) -> Result<Self, String> {
        let fields: Fields<'_> = serde_json::from_slice(body)
            .map_err(|error| format!("The body is not a valid request: {error}"))?;
        let prompt = fields
            .messages
            .or(fields.prompt)
            .ok_or("The body has no messages, input, prompt or contents.")?
            .get();
        let in_path = path.rsplit_once("/models/").and_then(|(_, rest)| rest.split(':').next());
        let model = fields.model.as_deref().or(in_path).unwrap_or("simulated");
        let bytes = billed_bytes(prompt) + fields.system.map_or(0, |system| system.get().len());
        let prompt_hash = hash_prompt(prompt.bytes());
        let formats =
            [&fields.response_format["json_schema"], &fields.text["format"], &fields.output_config["format"]];
        let schema = formats.into_iter().find_map(|format| format.get("schema"));
        Ok(Self {
            api,
            is_legacy: api == Api::Chat && !path.ends_with("/chat/completions"),
            model: Value::from(model).to_string().into(),
            stream: match api {
                Api::Gemini => path.ends_with(":streamGenerateContent"),
                Api::Embeddings => false,
                _ => fields.stream == Some(true),
            },
            wants_stream_usage: fields.stream_options.and_then(|options| options.include_usage) == Some(true),
            input_tokens: u32::try_from(bytes / 4).unwrap_or(u32::MAX).max(1),
            max_tokens: (fields.max_tokens.or(fields.max_completion_tokens))
                .or(fields.generation_config.and_then(|config| config.max_output_tokens)),
            inputs: if api == Api::Embeddings { count_inputs(prompt)? } else { 1 },
            prompt_hash,
            class: None,
            structured: (schema.filter(|_| fields.stream != Some(true)))
                .map(|schema| crate::structured::answer(schema, prompt_hash).into()),
        })
    }
}

/// Providers bill an image by its pixels and not by its base64, so each file counts as a thousand tokens at most.
fn billed_bytes(prompt: &str) -> usize {
    const FILE_BYTES: usize = 4000;
    if prompt.len() <= FILE_BYTES || !prompt.contains("base64") {
        return prompt.len();
    }
    let files = prompt.split('"').filter(|piece| !piece.contains(' '));
    prompt.len() - files.map(|file| file.len().saturating_sub(FILE_BYTES)).sum::<usize>()
}

/// A list of numbers is one tokenised text; any other list is several texts.
fn count_inputs(input: &str) -> Result<usize, &'static str> {
    let items: Vec<&RawValue> = serde_json::from_str(input).unwrap_or_default();
    match items.first() {
        Some(first) if !first.get().starts_with(|c: char| c.is_ascii_digit()) => {
            Some(items.len()).filter(|&count| count <= 2048).ok_or("'input' must have at most 2048 items.")
        }
        _ => Ok(1),
    }
}

/// FNV-1a: the standard library's hash may change between releases, and a seed must keep its result.
pub fn hash_prompt(json: impl Iterator<Item = u8>) -> u64 {
    let bytes = json.take(IDENTIFYING_BYTES);
    bytes.fold(0xcbf2_9ce4_8422_2325, |hash, byte| (hash ^ u64::from(byte)).wrapping_mul(0x0100_0000_01b3))
}
