//! A provider that follows a script.

use std::convert::Infallible;
use std::sync::Arc;

use bytes::Bytes;
use http::{Request, Response};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpListener;
use tokio::sync::RwLock;

use crate::process::until;

pub const ANSWER: (u16, &str) = (
    200,
    r#"{"choices":[{"message":{"content":"Hello"},"finish_reason":"stop"}],"usage":{"prompt_tokens":1000,"completion_tokens":100}}"#,
);
pub const SERVER_ERROR: (u16, &str) = (500, r#"{"error":{"message":"The server had an error"}}"#);
pub const NO_CREDIT: (u16, &str) = (402, r#"{"error":{"message":"Insufficient balance"}}"#);

#[derive(Clone)]
pub struct Provider {
    /// Without a path.
    pub url: String,
    /// While a test holds this for writing, calls get no reply.
    pub gate: Arc<RwLock<()>>,
    calls: Arc<Mutex<Vec<Request<Bytes>>>>,
    script: Arc<[(u16, &'static str)]>,
}

impl Provider {
    /// Gives each status and body in turn, and the last for ever.
    pub async fn start(script: &[(u16, &'static str)]) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let provider = Self { url, gate: Arc::default(), calls: Arc::default(), script: script.into() };
        let serving = provider.clone();
        tokio::spawn(async move {
            while let Ok((socket, _)) = listener.accept().await {
                let serving = serving.clone();
                let service = service_fn(move |request| serving.clone().answer(request));
                tokio::spawn(
                    hyper::server::conn::http1::Builder::new()
                        .serve_connection(TokioIo::new(socket), service),
                );
            }
        });
        provider
    }

    /// The table for a deployment of this provider, to which more keys can be appended.
    pub fn deployment(&self, name: &str) -> String {
        format!("[deployments.{name}]\nbase_url = '{}/v1'\nretry.delay = '1ms'\n", self.url)
    }

    pub fn calls(&self) -> Vec<Request<Bytes>> {
        self.calls.lock().clone()
    }

    pub async fn is_called(&self, times: usize) {
        until("a call", async || (self.calls.lock().len() >= times).then_some(())).await;
    }

    async fn answer(self, request: Request<Incoming>) -> Result<Response<Full<Bytes>>, Infallible> {
        let (head, body) = request.into_parts();
        let call = Request::from_parts(head, body.collect().await.unwrap().to_bytes());
        let (status, body) = {
            let mut calls = self.calls.lock();
            calls.push(call);
            self.script[calls.len().min(self.script.len()) - 1]
        };
        drop(self.gate.read().await);
        let kind = if body.starts_with("data:") { "text/event-stream" } else { "application/json" };
        Ok(Response::builder().status(status).header("content-type", kind).body(body.into()).unwrap())
    }
}

/// The base URL of a provider whose streams never end. After one event they are silent, unless it `floods`.
pub async fn endless_stream(floods: bool) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}/v1", listener.local_addr().unwrap());
    tokio::spawn(async move {
        while let Ok((mut socket, _)) = listener.accept().await {
            tokio::spawn(async move {
                let event =
                    format!(r#"data: {{"choices":[{{"delta":{{"content":"{}"}}}}]}}"#, "x".repeat(9999))
                        + "\n\n";
                socket.read_u8().await?;
                socket.write_all(b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\n\r\n").await?;
                while socket.write_all(event.as_bytes()).await.is_ok() && floods {}
                socket.read_to_end(&mut Vec::new()).await
            });
        }
    });
    url
}
