//! One chat call through each client, reduced to a common form.

use std::future::ready;

use async_openai::config::OpenAIConfig;
use async_openai::error::OpenAIError;
use evenkeel::ErrorKind;
use evenkeel_adapters::async_openai_0_43::OpenAiService;
use evenkeel_adapters::{Adapter, find_error};
use futures_util::stream::{self, BoxStream};
use futures_util::{StreamExt, TryStreamExt};
use http_body_util::BodyExt;
use hyper_util::rt::TokioExecutor;
use reqwest_middleware::ClientBuilder;
use serde_json::{Value, json};
use tower::{Layer, ServiceExt};

/// The status and kind of a failure, or else the reply's documents as they arrive: one, or one for each event.
pub type Outcome = Result<BoxStream<'static, Result<Value, ErrorKind>>, (u16, ErrorKind)>;

#[derive(Clone, Copy, Debug)]
pub enum Client {
    Tower,
    Middleware,
    OpenAi,
}

pub fn reqwest() -> reqwest::Client {
    reqwest::Client::builder().no_proxy().build().unwrap()
}

impl Client {
    pub async fn chat(self, adapter: Adapter, base_url: String, streams: bool) -> Outcome {
        let body = json!({"model": "m", "messages": [{"role": "user", "content": "Hi"}], "stream": streams});
        let url = format!("{base_url}/chat/completions");
        match self {
            Self::Tower => {
                let client = hyper_util::client::legacy::Client::builder(TokioExecutor::new()).build_http();
                let request = http::Request::post(url).header("authorization", "Bearer sk-1");
                let response = adapter.layer(client).oneshot(request.body(body.to_string()).unwrap()).await;
                read(response.unwrap())
            }
            Self::Middleware => {
                let client = ClientBuilder::new(reqwest()).with(adapter).build();
                let response =
                    client.post(&url).bearer_auth("sk-1").body(body.to_string()).send().await.unwrap();
                assert_eq!(response.url().as_str(), url);
                read(response.into())
            }
            Self::OpenAi => {
                let config = OpenAIConfig::new().with_api_base(base_url).with_api_key("sk-1");
                let service = OpenAiService::with_client(adapter, reqwest());
                let client = async_openai::Client::with_config(config).with_http_service(service);
                let request = serde_json::from_value(body).unwrap();
                let status = |error| match &error {
                    OpenAIError::ApiError(reply) => (reply.status_code.as_u16(), kind(&error)),
                    error => panic!("{error}"),
                };
                if streams {
                    let chunks = client.chat().create_stream(request).await.map_err(status)?;
                    return Ok(chunks.map_ok(|chunk| json!(chunk)).map_err(|error| kind(&error)).boxed());
                }
                let answer = client.chat().create(request).await.map_err(status)?;
                Ok(stream::once(ready(Ok(json!(answer)))).boxed())
            }
        }
    }
}

fn kind(error: &(dyn std::error::Error + 'static)) -> ErrorKind {
    find_error(error).unwrap().kind()
}

/// The router sends whole events in each frame.
fn read<B>(response: http::Response<B>) -> Outcome
where
    B: http_body::Body<Data = bytes::Bytes, Error: std::error::Error> + Send + 'static,
{
    if !response.status().is_success() {
        let error: &evenkeel::Error = response.extensions().get().unwrap();
        return Err((response.status().as_u16(), error.kind()));
    }
    let documents = response.into_body().into_data_stream().flat_map(|frame| {
        let frame = match frame {
            Ok(frame) => String::from_utf8(frame.into()).unwrap(),
            Err(error) => return stream::iter(vec![Err(kind(&error))]),
        };
        let lines =
            frame.lines().map(|line| line.trim_start_matches("data: ")).filter(|line| line.starts_with('{'));
        let documents = lines.map(|line| Ok(serde_json::from_str::<Value>(line).unwrap()));
        stream::iter(documents.collect::<Vec<_>>())
    });
    Ok(documents.boxed())
}

/// The text that arrived, with the kind of each error.
pub async fn text(outcome: Outcome) -> String {
    let piece = |document: Result<Value, ErrorKind>| {
        let document = match document {
            Ok(document) => document,
            Err(kind) => return format!("[{kind}]"),
        };
        let content = ["message", "delta"].map(|part| document["choices"][0][part]["content"].as_str());
        content.into_iter().flatten().collect()
    };
    outcome.unwrap().map(piece).collect().await
}
