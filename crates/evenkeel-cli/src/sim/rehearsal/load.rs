//! The requests that a scenario offers. Every policy gets the same ones at the same times.

use std::borrow::Cow;
use std::time::Duration;

use bytes::Bytes;
use fastrand::Rng;
use http::header::CONTENT_TYPE;
use http::{HeaderValue, Request};

use crate::config::Api;
use crate::sim::ask::{self, Ask, IDENTIFYING_BYTES, hash_prompt};
use crate::sim::scenario::{Arrivals, Load};

/// Fills a prompt. It can be neither base64 nor part of a number, so the router skips it as it does prose.
const PADDING: char = '~';

/// What each request calls.
#[derive(Clone)]
pub struct Target {
    pub api: Api,
    pub model: String,
}

#[derive(Clone, Copy)]
pub struct Arrival {
    pub at: Duration,
    number: u64,
    input_tokens: u32,
}

pub fn arrivals(load: &Load, seed: u64) -> impl Iterator<Item = Arrival> {
    let (mut rng, mut seconds) = (Rng::with_seed(seed), 0.0);
    let rate = load.requests_per_second.0;
    let all = (0..).map(move |number| {
        seconds = match load.arrivals {
            Arrivals::Random if number > 0 => seconds - (1.0 - rng.f64()).ln() / rate,
            _ => number as f64 / rate,
        };
        // The engine's clock ticks in milliseconds.
        let at = Duration::from_millis((seconds * 1000.0).round() as u64);
        Arrival { at, number, input_tokens: load.input_tokens.draw(&mut rng) }
    });
    all.take_while(|arrival| arrival.number == 0 || arrival.at < load.duration.0)
}

impl Arrival {
    /// The request as an SDK would send it.
    pub fn request(self, load: &Load, target: &Target) -> http::Result<Request<Bytes>> {
        let (cap, stream) = (load.output_tokens.most, load.stream);
        let opening = |key| format!(r#"{{"model":{},"{key}":"#, serde_json::Value::from(&*target.model));
        let (path, opening, rest): (Cow<'_, str>, _, _) = match target.api {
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
                (format!("/v1beta/models/{}:{method}", target.model).into(), r#"{"contents":"#.into(), rest)
            }
        };
        let (start, padding, close) = self.prompt(target.api);
        let mut body = Vec::with_capacity(opening.len() + start.len() + padding + close.len() + rest.len());
        body.extend_from_slice(opening.as_bytes());
        body.extend_from_slice(start.as_bytes());
        body.resize(body.len() + padding, PADDING as u8);
        body.extend_from_slice(close.as_bytes());
        body.extend_from_slice(rest.as_bytes());
        Request::post(&*path)
            .header(CONTENT_TYPE, HeaderValue::from_static("application/json"))
            .body(body.into())
    }

    /// What a provider would read in [`request`](Self::request).
    pub fn ask(self, load: &Load, target: &Target) -> Ask {
        let (start, padding, close) = self.prompt(target.api);
        Ask {
            api: match target.api {
                Api::Chat => ask::Api::Chat,
                Api::Responses => ask::Api::Responses,
                Api::Messages => ask::Api::Messages,
                Api::Gemini => ask::Api::Gemini,
                Api::Embeddings => ask::Api::Embeddings,
            },
            model: r#""simulated""#.into(),
            stream: load.stream && target.api != Api::Embeddings,
            wants_stream_usage: true,
            input_tokens: ((start.len() + padding + close.len()) / 4) as u32,
            max_tokens: Some(load.output_tokens.most),
            inputs: 1,
            prompt_hash: hash_prompt(
                &[&start, &PADDING.to_string().repeat(padding.min(IDENTIFYING_BYTES)), close].concat(),
            ),
        }
    }

    /// `request 7`, how much padding makes it four bytes for each token, and what closes it.
    fn prompt(self, api: Api) -> (String, usize, &'static str) {
        let (open, close) = match api {
            Api::Embeddings => ("\"", "\""),
            Api::Gemini => (r#"[{"parts":[{"text":""#, r#""}]}]"#),
            _ => (r#"[{"role":"user","content":""#, r#""}]"#),
        };
        let start = format!("{open}request {}", self.number);
        let padding = (self.input_tokens as usize * 4).saturating_sub(start.len() + close.len());
        (start, padding, close)
    }
}
