//! A provider whose replies the test decides, and which remembers each call.

use std::convert::Infallible;
use std::sync::Arc;

use bytes::Bytes;
use http::{HeaderMap, Request, Response};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio::sync::watch;

#[derive(Clone)]
pub struct Call {
    /// How many calls came before.
    pub number: usize,
    pub prompt: String,
    pub path: String,
    pub headers: HeaderMap,
    pub body: Value,
}

type Script = Box<dyn FnMut(&Call) -> Response<String> + Send>;

#[derive(Clone)]
pub struct Provider {
    pub url: String,
    calls: watch::Sender<Vec<Call>>,
    script: Arc<Mutex<Script>>,
    is_frozen: watch::Sender<bool>,
}

impl Provider {
    pub async fn start(script: impl FnMut(&Call) -> Response<String> + Send + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let provider = Self {
            url: format!("http://{}/v1", listener.local_addr().unwrap()),
            calls: watch::Sender::default(),
            script: Arc::new(Mutex::new(Box::new(script))),
            is_frozen: watch::Sender::default(),
        };
        let serving = provider.clone();
        tokio::spawn(async move {
            while let Ok((socket, _)) = listener.accept().await {
                let serving = serving.clone();
                let service = hyper::service::service_fn(move |request| serving.clone().answer(request));
                tokio::spawn(
                    hyper::server::conn::http1::Builder::new()
                        .serve_connection(TokioIo::new(socket), service),
                );
            }
        });
        provider
    }

    async fn answer(self, request: Request<Incoming>) -> Result<Response<String>, Infallible> {
        let (head, body) = request.into_parts();
        let body: Bytes = body.collect().await.map(|body| body.to_bytes()).unwrap_or_default();
        // A kill can cut a request short.
        let Ok(body) = serde_json::from_slice::<Value>(&body) else { return Ok(failure(400, "cut short")) };
        let prompts = [&body["messages"][0]["content"], &body["input"], &body["input"][0]["content"]];
        let prompt = prompts.into_iter().find_map(Value::as_str).unwrap_or_default().to_owned();
        let call = Call {
            number: self.count(),
            prompt,
            path: head.uri.path().to_owned(),
            headers: head.headers,
            body,
        };
        let response = self.script.lock()(&call);
        self.calls.send_modify(|calls| calls.push(call));
        self.is_frozen.subscribe().wait_for(|is_frozen| !is_frozen).await.unwrap();
        Ok(response)
    }

    pub fn switch(&self, script: impl FnMut(&Call) -> Response<String> + Send + 'static) {
        *self.script.lock() = Box::new(script);
    }

    /// While frozen, calls arrive and are not answered.
    pub fn freeze(&self, is_frozen: bool) {
        self.is_frozen.send_replace(is_frozen);
    }

    pub fn calls(&self) -> Vec<Call> {
        self.calls.borrow().clone()
    }

    pub fn count(&self) -> usize {
        self.calls.borrow().len()
    }

    pub fn count_of(&self, prompt: &str) -> usize {
        self.calls.borrow().iter().filter(|call| call.prompt == prompt).count()
    }

    pub async fn has_had(&self, count: usize) {
        let mut calls = self.calls.subscribe();
        crate::bench::in_time(calls.wait_for(|calls| calls.len() >= count)).await.unwrap();
    }
}

pub fn reply(status: u16, body: &Value) -> Response<String> {
    let response = Response::builder().status(status).header("content-type", "application/json");
    response.header("x-request-id", "req_1").body(format!("{body:#}")).unwrap()
}

pub fn echo(call: &Call) -> Response<String> {
    answer(call, &format!("re: {}", call.prompt))
}

/// In the API of the call.
pub fn answer(call: &Call, text: &str) -> Response<String> {
    let usage = json!({"prompt_tokens": 10, "completion_tokens": 5, "input_tokens": 10, "output_tokens": 5});
    let mut body = match &*call.path {
        "/v1/embeddings" => json!({"data": [{"embedding": [0.5, -1.0]}]}),
        "/v1/messages" => json!({"type": "message", "content": [{"type": "text", "text": text}]}),
        "/v1/responses" => {
            json!({"status": "completed", "output": [{"type": "message", "content": [{"text": text}]}]})
        }
        _ => json!({"choices": [{"message": {"content": text}, "finish_reason": "stop"}]}),
    };
    body["usage"] = usage;
    reply(200, &body)
}

pub fn failure(status: u16, code: &str) -> Response<String> {
    reply(status, &json!({"error": {"message": code, "code": code}}))
}
