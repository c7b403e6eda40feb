//! The requests that a scenario offers. Every policy gets the same ones at the same times.

use std::iter::repeat_n;
use std::time::Duration;

use bytes::Bytes;
use evenkeel::internal::CallOptions;
use evenkeel_config::Api;
use fastrand::Rng;
use http::{Method, Request, Uri};

use crate::request::{self, MockRequest, hash_prompt};
use crate::scenario::{Arrivals, Load};

/// Fills a prompt up to its size.
const PADDED_TOKEN: &str = "~~~~";
const PADDING: u8 = PADDED_TOKEN.as_bytes()[0];

/// What each request calls.
#[derive(Clone)]
pub struct Target {
    pub api: Api,
    pub model: String,
    uri: Uri,
    /// The JSON before and after the prompt.
    opening: String,
    rest: String,
}

#[derive(Clone, Copy)]
pub struct Arrival {
    pub at: Duration,
    number: u64,
    input_tokens: u32,
    /// By position among the load's clients, if it names any.
    pub client: Option<usize>,
}

/// The JSON of `request 7~~~`, in its parts.
struct Prompt<'a> {
    open: &'static str,
    number: &'a str,
    padding: usize,
    close: &'static str,
}

pub fn arrivals(load: &Load, seed: u64) -> impl Iterator<Item = Arrival> {
    let (mut rng, mut seconds) = (Rng::with_seed(seed), 0.0);
    let (rate, burst) = (load.requests_per_second.0, u64::from(load.burst.get()));
    let all = (0..).map(move |number| {
        seconds = match load.arrivals {
            _ if number % burst > 0 => seconds,
            Arrivals::Random if number > 0 => seconds - (1.0 - rng.f64()).ln() * burst as f64 / rate,
            _ => number as f64 / rate,
        };
        // The engine's clock ticks in milliseconds.
        let at = Duration::from_millis((seconds * 1000.0).round() as u64);
        Arrival {
            at,
            number,
            input_tokens: load.input_tokens.draw(&mut rng),
            client: draw_client(load, &mut rng),
        }
    });
    all.take_while(|arrival| arrival.number == 0 || arrival.at < load.duration.0)
}

fn draw_client(load: &Load, rng: &mut Rng) -> Option<usize> {
    let mut weights = load.clients.values().map(|weight| u64::from(weight.get()));
    let total: u64 = weights.clone().sum();
    let (draw, mut sum) = ((total > 0).then(|| rng.u64(..total))?, 0);
    weights.position(|weight| {
        sum += weight;
        draw < sum
    })
}

impl Target {
    /// Fails if `model` cannot stand in the API's path.
    pub fn new(api: Api, model: &str, load: &Load) -> http::Result<Self> {
        let (cap, stream) = (load.max_tokens(), load.stream);
        let opening = |key| format!(r#"{{"model":{},"{key}":"#, serde_json::Value::from(model));
        let (path, opening, rest): (String, _, _) = match api {
            Api::Chat => {
                let usage = if stream { r#","stream_options":{"include_usage":true}"# } else { "" };
                let rest = format!(r#","max_tokens":{cap},"stream":{stream}{usage}}}"#);
                ("/v1/chat/completions".into(), opening("messages"), rest)
            }
            Api::Responses => {
                let rest = format!(r#","max_output_tokens":{cap},"stream":{stream}}}"#);
                ("/v1/responses".into(), opening("input"), rest)
            }
            Api::Messages => {
                let rest = format!(r#","max_tokens":{cap},"stream":{stream}}}"#);
                ("/v1/messages".into(), opening("messages"), rest)
            }
            Api::Embeddings => ("/v1/embeddings".into(), opening("input"), "}".into()),
            Api::Gemini => {
                let method = if stream { "streamGenerateContent?alt=sse" } else { "generateContent" };
                let rest = format!(r#","generationConfig":{{"maxOutputTokens":{cap}}}}}"#);
                (format!("/v1beta/models/{model}:{method}"), r#"{"contents":"#.into(), rest)
            }
        };
        Ok(Self { api, model: model.to_owned(), uri: path.try_into()?, opening, rest })
    }
}

impl Arrival {
    /// The request as an SDK would send it, except that the router is told the padding's size and does not read it.
    pub fn request(self, target: &Target) -> Request<Bytes> {
        let mut digits = itoa::Buffer::new();
        let Prompt { open, number, padding, close } = self.prompt(target.api, &mut digits);
        let odd_padding = &PADDED_TOKEN[..padding % PADDED_TOKEN.len()];
        let body = [&target.opening, open, number, odd_padding, close, &target.rest].concat();
        let mut request = Request::new(body.into());
        (*request.method_mut(), *request.uri_mut()) = (Method::POST, target.uri.clone());
        let options = CallOptions::of(request.extensions_mut());
        options.omitted_tokens = (padding / PADDED_TOKEN.len()) as u64;
        options.client = self.client.map_or(0, |client| client as u64 + 1);
        request
    }

    /// What a provider would read in [`request`](Self::request), with its padding written out.
    pub fn mock_request(self, load: &Load, target: &Target) -> MockRequest {
        let mut digits = itoa::Buffer::new();
        let Prompt { open, number, padding, close } = self.prompt(target.api, &mut digits);
        let text = open.bytes().chain(number.bytes()).chain(repeat_n(PADDING, padding)).chain(close.bytes());
        MockRequest {
            api: match target.api {
                Api::Chat => request::Api::Chat,
                Api::Responses => request::Api::Responses,
                Api::Messages => request::Api::Messages,
                Api::Gemini => request::Api::Gemini,
                Api::Embeddings => request::Api::Embeddings,
            },
            model: r#""simulated""#.into(),
            stream: load.stream && target.api != Api::Embeddings,
            wants_stream_usage: true,
            input_tokens: ((open.len() + number.len() + padding + close.len()) / PADDED_TOKEN.len()) as u32,
            max_tokens: Some(load.max_tokens()),
            inputs: 1,
            prompt_hash: hash_prompt(text),
            structured: None,
        }
    }

    fn prompt(self, api: Api, digits: &mut itoa::Buffer) -> Prompt<'_> {
        let (open, close) = match api {
            Api::Embeddings => ("\"request ", "\""),
            Api::Gemini => (r#"[{"parts":[{"text":"request "#, r#""}]}]"#),
            _ => (r#"[{"role":"user","content":"request "#, r#""}]"#),
        };
        let number = digits.format(self.number);
        let written = open.len() + number.len() + close.len();
        let padding = (self.input_tokens as usize * PADDED_TOKEN.len()).saturating_sub(written);
        Prompt { open, number, padding, close }
    }
}
