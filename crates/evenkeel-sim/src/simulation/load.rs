//! The requests that a scenario offers. Every policy gets the same ones at the same times.

use std::iter::repeat_n;
use std::num::NonZeroU32;
use std::time::Duration;

use bytes::Bytes;
use evenkeel_config::Api;
use evenkeel_router::CallOptions;
use fastrand::Rng;
use http::{Method, Request, Uri};

use crate::request::{MockRequest, hash_prompt};
use crate::scenario::{Arrivals, Class, Load, Sdk};

/// Fills a prompt up to its size.
const PADDED_TOKEN: &str = "~~~~";
const PADDING: u8 = PADDED_TOKEN.as_bytes()[0];

/// Every request of a run. A request's number is its place in `arrivals`, and stands in its prompt.
pub struct Requests {
    pub api: Api,
    pub arrivals: Vec<Arrival>,
    /// One for each class.
    templates: Vec<Template>,
}

/// What the requests of one class have in common.
pub struct Template {
    pub stream: bool,
    pub patience: Duration,
    pub sdk: Option<Sdk>,
    max_tokens: u32,
    uri: Uri,
    /// The JSON before and after the prompt.
    opening: String,
    rest: String,
}

/// A run may have ten million, so it is small.
#[derive(Clone, Copy)]
pub struct Arrival {
    /// When it is due, or its session is. The engine's clock ticks in milliseconds.
    millis: u32,
    input_tokens: u32,
    pub class: u8,
    /// By position among the load's clients, if it names any.
    pub client: Option<u8>,
}

/// The JSON of `request 7~~~`, in its parts.
struct Prompt<'a> {
    open: &'static str,
    number: &'a str,
    padding: usize,
    close: &'static str,
}

pub fn arrivals(load: &Load, seed: u64) -> Vec<Arrival> {
    let (mut rng, mut seconds, mut arrivals) = (Rng::with_seed(seed), 0.0, Vec::new());
    let (rate, turns) = (load.requests_per_second.0, u32::from(load.turns.get()));
    let together = load.burst.get() as usize * turns as usize;
    loop {
        let number = arrivals.len();
        seconds = match load.arrivals {
            _ if number % together > 0 => seconds,
            Arrivals::Random if number > 0 => seconds - (1.0 - rng.f64()).ln() * together as f64 / rate,
            _ => number as f64 / rate,
        };
        let millis = (seconds * 1000.0).round() as u32;
        if Duration::from_millis(millis.into()) >= load.duration.0 {
            return arrivals;
        }
        let class = match load.classes.len() {
            1 => 0,
            _ => draw(load.classes.iter().map(|class| class.weight), &mut rng).unwrap_or_default(),
        };
        let first = load.classes[usize::from(class)].input_tokens.unwrap_or(load.input_tokens).draw(&mut rng);
        let client = draw(load.clients.values().copied(), &mut rng);
        // Each turn adds to the conversation.
        let session = (0..turns).map(|turn| first + first / 4 * turn);
        arrivals.extend(session.map(|input_tokens| Arrival { millis, input_tokens, class, client }));
    }
}

/// A position among `weights`, if there are any.
fn draw(weights: impl Iterator<Item = NonZeroU32> + Clone, rng: &mut Rng) -> Option<u8> {
    let mut weights = weights.map(|weight| u64::from(weight.get()));
    let total: u64 = weights.clone().sum();
    let (draw, mut sum) = ((total > 0).then(|| rng.u64(..total))?, 0);
    let position = weights.position(|weight| {
        sum += weight;
        draw < sum
    });
    position.map(|position| position as u8)
}

impl Arrival {
    pub fn at(self) -> Duration {
        Duration::from_millis(self.millis.into())
    }
}

impl Template {
    fn new(api: Api, model: &str, load: &Load, class: &Class) -> http::Result<Self> {
        let (model, cap) = (class.model.as_deref().unwrap_or(model), load.max_tokens(class));
        let stream = class.stream.unwrap_or(load.stream) && api != Api::Embeddings;
        let effort = |field: &'static str| if class.high_effort { field } else { "" };
        let tools = |tool: &str| if class.tools { format!(r#","tools":[{tool}]"#) } else { String::new() };
        let opening = |key| format!(r#"{{"model":{},"{key}":"#, serde_json::Value::from(model));
        let (path, opening, rest): (String, _, _) = match api {
            Api::Responses => {
                let tools = tools(r#"{"type":"function","name":"write"}"#);
                let effort = effort(r#","reasoning":{"effort":"high"}"#);
                let rest = format!(r#","max_output_tokens":{cap},"stream":{stream}{tools}{effort}}}"#);
                ("/v1/responses".into(), opening("input"), rest)
            }
            Api::Messages => {
                let tools = tools(r#"{"name":"write","input_schema":{"type":"object"}}"#);
                let effort = effort(r#","output_config":{"effort":"high"}"#);
                let rest = format!(r#","max_tokens":{cap},"stream":{stream}{tools}{effort}}}"#);
                ("/v1/messages".into(), opening("messages"), rest)
            }
            Api::Embeddings => ("/v1/embeddings".into(), opening("input"), "}".into()),
            Api::Gemini => {
                let method = if stream { "streamGenerateContent?alt=sse" } else { "generateContent" };
                let tools = tools(r#"{"functionDeclarations":[{"name":"write"}]}"#);
                let effort = effort(r#","thinkingConfig":{"thinkingLevel":"high"}"#);
                let rest = format!(r#","generationConfig":{{"maxOutputTokens":{cap}{effort}}}{tools}}}"#);
                (format!("/v1beta/models/{model}:{method}"), r#"{"contents":"#.into(), rest)
            }
            _ => {
                let usage = if stream { r#","stream_options":{"include_usage":true}"# } else { "" };
                let tools = tools(r#"{"type":"function","function":{"name":"write"}}"#);
                let effort = effort(r#","reasoning_effort":"high""#);
                let rest = format!(r#","max_tokens":{cap},"stream":{stream}{usage}{tools}{effort}}}"#);
                ("/v1/chat/completions".into(), opening("messages"), rest)
            }
        };
        let (patience, sdk) = (class.patience.unwrap_or(load.patience).0, class.sdk.or(load.sdk));
        Ok(Self { stream, patience, sdk, max_tokens: cap, uri: path.try_into()?, opening, rest })
    }
}

impl Requests {
    /// Fails if a model cannot stand in the API's path.
    pub fn new(api: Api, model: &str, load: &Load, seed: u64) -> http::Result<Self> {
        let templates = load.classes.iter().map(|class| Template::new(api, model, load, class));
        Ok(Self { api, templates: templates.collect::<Result<_, _>>()?, arrivals: arrivals(load, seed) })
    }

    pub fn template(&self, number: usize) -> &Template {
        &self.templates[usize::from(self.arrivals[number].class)]
    }

    /// The request as an SDK would send it, except that the router is told the padding's size and does not read it.
    pub fn request(&self, number: usize) -> Request<Bytes> {
        let (template, client) = (self.template(number), self.arrivals[number].client);
        let mut digits = itoa::Buffer::new();
        let Prompt { open, number, padding, close } = self.prompt(number, &mut digits);
        let odd_padding = &PADDED_TOKEN[..padding % PADDED_TOKEN.len()];
        let body = [&template.opening, open, number, odd_padding, close, &template.rest].concat();
        let mut request = Request::new(body.into());
        *request.method_mut() = Method::POST;
        *request.uri_mut() = template.uri.clone();
        let options = CallOptions::of(request.extensions_mut());
        options.omitted_tokens = (padding / PADDED_TOKEN.len()) as u64;
        options.client = client.map_or(0, |client| u64::from(client) + 1);
        request
    }

    /// Which request a body was made from, even if it has been translated.
    pub fn number_in(&self, body: &[u8]) -> Option<usize> {
        let (_, rest) = str::from_utf8(body).ok()?.rsplit_once("\"request ")?;
        let digits = rest.split(|c: char| !c.is_ascii_digit()).next()?;
        digits.parse().ok().filter(|&number| number < self.arrivals.len())
    }

    /// What a provider would read in [`request`](Self::request), with its padding written out.
    pub fn mock_request(&self, number: usize) -> MockRequest {
        let (template, class) = (self.template(number), self.arrivals[number].class);
        let mut digits = itoa::Buffer::new();
        let Prompt { open, number, padding, close } = self.prompt(number, &mut digits);
        let text = open.bytes().chain(number.bytes()).chain(repeat_n(PADDING, padding)).chain(close.bytes());
        MockRequest {
            api: self.api,
            is_legacy: false,
            model: r#""simulated""#.into(),
            stream: template.stream,
            wants_stream_usage: true,
            input_tokens: ((open.len() + number.len() + padding + close.len()) / PADDED_TOKEN.len()) as u32,
            max_tokens: Some(template.max_tokens),
            inputs: 1,
            prompt_hash: hash_prompt(text),
            class: Some(class.into()),
            structured: None,
        }
    }

    fn prompt<'a>(&self, number: usize, digits: &'a mut itoa::Buffer) -> Prompt<'a> {
        let (open, close) = match self.api {
            Api::Embeddings => ("\"request ", "\""),
            Api::Gemini => (r#"[{"parts":[{"text":"request "#, r#""}]}]"#),
            _ => (r#"[{"role":"user","content":"request "#, r#""}]"#),
        };
        let (input_tokens, number) = (self.arrivals[number].input_tokens, digits.format(number));
        let written = open.len() + number.len() + close.len();
        let padding = (input_tokens as usize * PADDED_TOKEN.len()).saturating_sub(written);
        Prompt { open, number, padding, close }
    }
}
