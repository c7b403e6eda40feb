//! The client against real sockets on loopback.

mod plain;
mod secure;

use std::time::Duration;

use evenkeel::Error;
use evenkeel::router::{Payload, Transport};
use http::Request;
use http_body_util::BodyExt;
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio::net::TcpListener;

use crate::{Client, Proxies};

const OK: &[u8] = b"HTTP/1.1 200 OK\r\ncontent-length: 2\r\n\r\nok";

fn direct() -> Client {
    Client::with_proxies(None, Proxies::default()).unwrap()
}

fn proxies(variables: &[(&str, &str)]) -> Proxies {
    Proxies::new(|name| variables.iter().find(|pair| pair.0 == name).map(|pair| pair.1.to_owned()))
}

async fn pass(time: Duration) {
    tokio::time::pause();
    tokio::time::advance(time).await;
    tokio::time::resume();
}

async fn listen() -> (TcpListener, u16) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let port = listener.local_addr().unwrap().port();
    (listener, port)
}

fn post(url: &str, replayable: bool) -> Request<Payload> {
    Request::post(url).body(Payload::new("{}".into(), replayable)).unwrap()
}

async fn fetch(client: &Client, request: Request<Payload>) -> Result<String, Error> {
    let body = client.send(request).await?.into_body().collect().await?.to_bytes();
    Ok(String::from_utf8(body.to_vec()).unwrap())
}

async fn read_through(socket: &mut (impl AsyncRead + Unpin), ending: &str) -> String {
    let mut text = String::new();
    while !text.ends_with(ending) {
        text.push(socket.read_u8().await.unwrap().into());
    }
    text
}
