//! The requests that a scenario offers. Every policy gets the same ones at the same times.

use std::time::Duration;

use bytes::Bytes;
use fastrand::Rng;
use http::Request;
use http::header::CONTENT_TYPE;

use crate::config::Api;
use crate::sim::ask::{self, Ask, hash_prompt};
use crate::sim::scenario::{Arrivals, Load};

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
        let (prompt, cap, stream) = (self.prompt(target.api), load.output_tokens.most, load.stream);
        let (path, prompt_key, rest) = match target.api {
            Api::Chat => {
                let usage = if stream { r#","stream_options":{"include_usage":true}"# } else { "" };
                (
                    "/v1/chat/completions",
                    "messages",
                    format!(r#","max_tokens":{cap},"stream":{stream}{usage}"#),
                )
            }
            Api::Responses => {
                ("/v1/responses", "input", format!(r#","max_output_tokens":{cap},"stream":{stream}"#))
            }
            Api::Messages => {
                ("/v1/messages", "messages", format!(r#","max_tokens":{cap},"stream":{stream}"#))
            }
            Api::Embeddings => ("/v1/embeddings", "input", String::new()),
            Api::Gemini => {
                let method = if stream { "streamGenerateContent?alt=sse" } else { "generateContent" };
                let body =
                    format!(r#"{{"contents":{prompt},"generationConfig":{{"maxOutputTokens":{cap}}}}}"#);
                return post(&format!("/v1beta/models/{}:{method}", target.model), body);
            }
        };
        let model = serde_json::Value::from(&*target.model).to_string();
        post(path, [r#"{"model":"#, &model, r#",""#, prompt_key, r#"":"#, &prompt, &rest, "}"].concat())
    }

    /// What a provider would read in [`request`](Self::request).
    pub fn ask(self, load: &Load, target: &Target) -> Ask {
        let prompt = self.prompt(target.api);
        Ask {
            api: match target.api {
                Api::Chat => ask::Api::Chat,
                Api::Responses => ask::Api::Responses,
                Api::Messages => ask::Api::Messages,
                Api::Gemini => ask::Api::Gemini,
                Api::Embeddings => ask::Api::Embeddings,
            },
            model: String::new(),
            stream: load.stream && target.api != Api::Embeddings,
            wants_stream_usage: true,
            input_tokens: (prompt.len() / 4) as u32,
            max_tokens: Some(load.output_tokens.most),
            inputs: 1,
            prompt_hash: hash_prompt(&prompt),
        }
    }

    /// `request 7`, padded with dots to four bytes for each token.
    fn prompt(self, api: Api) -> String {
        let (open, close) = match api {
            Api::Embeddings => ("\"", "\""),
            Api::Gemini => (r#"[{"parts":[{"text":""#, r#""}]}]"#),
            _ => (r#"[{"role":"user","content":""#, r#""}]"#),
        };
        let start = format!("{open}request {}", self.number);
        let padding = (self.input_tokens as usize * 4).saturating_sub(start.len() + close.len());
        [&start, &".".repeat(padding), close].concat()
    }
}

fn post(path: &str, body: String) -> http::Result<Request<Bytes>> {
    Request::post(path)
        .header(CONTENT_TYPE, http::HeaderValue::from_static("application/json"))
        .body(body.into())
}
