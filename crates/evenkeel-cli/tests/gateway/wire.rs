//! A caller.

use bytes::Bytes;
use http::{HeaderMap, Request};
use http_body_util::{BodyExt, Full};
use hyper_util::rt::TokioIo;
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;

pub const CHAT: &str = r#"{"model":"gpt-4o","messages":[{"role":"user","content":"a private prompt"}]}"#;
pub const STREAM: &str = r#"{"model":"gpt-4o","stream":true,"messages":[]}"#;

#[derive(Debug)]
pub struct Reply {
    pub status: u16,
    pub headers: HeaderMap,
    pub body: String,
}

impl Reply {
    pub fn header(&self, name: &str) -> &str {
        self.headers.get(name).map_or("", |value| value.to_str().unwrap())
    }

    pub fn json(&self) -> serde_json::Value {
        serde_json::from_str(&self.body).unwrap()
    }
}

pub async fn connect(port: u16) -> TcpStream {
    TcpStream::connect(("127.0.0.1", port)).await.unwrap()
}

/// Sends a chat call but for its last `unsent` bytes, and reads nothing.
pub async fn begin(port: u16, body: &str, unsent: usize) -> TcpStream {
    let mut caller = connect(port).await;
    let head = "POST /v1/chat/completions HTTP/1.1\r\nhost: localhost\r\ncontent-length";
    caller.write_all(format!("{head}: {}\r\n\r\n{body}", body.len() + unsent).as_bytes()).await.unwrap();
    caller
}

/// One request, on a connection of its own.
pub async fn send(port: u16, method: &str, path: &str, headers: &[(&str, &str)], body: &str) -> Reply {
    let mut request = Request::builder().method(method).uri(path).header("content-type", "application/json");
    if !headers.iter().any(|(name, _)| *name == "host") {
        request = request.header("host", format!("127.0.0.1:{port}"));
    }
    let request = headers.iter().fold(request, |request, &(name, value)| request.header(name, value));
    let (mut sender, connection) =
        hyper::client::conn::http1::handshake(TokioIo::new(connect(port).await)).await.unwrap();
    tokio::spawn(connection);
    let request = request.body(Full::new(Bytes::from(body.to_owned()))).unwrap();
    let (head, body) = sender.send_request(request).await.unwrap().into_parts();
    let body = String::from_utf8(body.collect().await.unwrap().to_bytes().into()).unwrap();
    Reply { status: head.status.as_u16(), headers: head.headers, body }
}
