//! `prefer: respond-async` at the gateway.

use std::time::Duration;

use bytes::Bytes;
use http::{Request, Response};
use http_body_util::BodyExt;
use hyper_util::rt::TokioIo;
use sqlx::Connection;
use sqlx::sqlite::{SqliteConnectOptions, SqliteConnection};
use tokio::net::TcpStream;
use tokio::process::Child;

use crate::bench::{Bench, hears, in_time};
use crate::provider::{Provider, echo, failure};

const SETTINGS: &str = "batch.store = 'later.db'\nretry.max_attempts = 1\nserver.client_keys_env = 'KEYS'";
const CHAT: &str = r#"{"model":"m","messages":[{"role":"user","content":"later"}]}"#;
const ANN: (&str, &str) = ("x-evenkeel-key", "anns-key");
const ASYNC: (&str, &str) = ("prefer", "wait=5, Respond-Async");

struct Gateway {
    process: Child,
    address: String,
}

impl Gateway {
    async fn start(bench: &Bench) -> Self {
        let serve = "serve --config evenkeel.toml --listen 127.0.0.1:0";
        let mut process = bench.spawn_after("export KEYS=anns-key,bobs-key", serve);
        let greeting = hears(&mut process, "listening on").await;
        Self { process, address: greeting.rsplit("://").next().unwrap().to_owned() }
    }

    async fn send(&self, path: &str, headers: &[(&str, &str)], body: &str) -> Response<Bytes> {
        let socket = TokioIo::new(TcpStream::connect(&self.address).await.unwrap());
        let (mut sender, connection) = hyper::client::conn::http1::handshake(socket).await.unwrap();
        tokio::spawn(connection);
        let request = Request::builder().method(if body.is_empty() { "GET" } else { "POST" }).uri(path);
        let request = headers.iter().fold(request, |request, (name, value)| request.header(*name, *value));
        let (head, body) =
            sender.send_request(request.body(body.to_owned()).unwrap()).await.unwrap().into_parts();
        Response::from_parts(head, body.collect().await.unwrap().to_bytes())
    }

    async fn queue(&self, path: &str, headers: &[(&str, &str)]) -> String {
        let accepted = self.send(path, headers, CHAT).await;
        assert_eq!(accepted.status(), 202);
        accepted.headers()["location"].to_str().unwrap().to_owned()
    }

    async fn reply(&self, location: &str) -> Response<Bytes> {
        loop {
            match self.send(location, &[ANN], "").await {
                waiting if waiting.status() == 202 => tokio::time::sleep(Duration::from_millis(50)).await,
                reply => return reply,
            }
        }
    }
}

#[tokio::test]
async fn a_failed_call_outlives_a_kill_and_is_read_only_by_its_caller() {
    let provider = Provider::start(|_| failure(503, "overloaded")).await;
    let bench = Bench::new(&provider, 0, SETTINGS);
    let mut first = Gateway::start(&bench).await;
    let headers = [("x-api-key", "anns-key"), ASYNC, ("anthropic-beta", "b1"), ("x-token", "anns-key")];
    let location = first.queue("/v1/messages?key=anns-key&beta=true", &headers).await;
    assert_eq!(first.send(&location, &[ANN], "").await.status(), 202);
    first.process.kill().await.unwrap();
    for file in ["later.db", "later.db-wal"] {
        assert!(!String::from_utf8_lossy(&std::fs::read(bench.path(file)).unwrap()).contains("anns-key"));
    }

    provider.switch(echo);
    let second = Gateway::start(&bench).await;
    let reply = in_time(second.reply(&location)).await;
    assert!(reply.status() == 200 && String::from_utf8_lossy(reply.body()).contains("re: later"));
    assert_eq!(provider.calls().pop().unwrap().headers["anthropic-beta"], "b1");
    assert_eq!(second.send(&location, &[("x-evenkeel-key", "bobs-key")], "").await.status(), 404);
    assert_eq!(second.send(&location, &[], "").await.status(), 401);
    assert_eq!(second.send("/_evenkeel/jobs/0-0", &[ANN], "").await.status(), 404);
}

#[tokio::test]
async fn a_call_that_version_1_queued_is_made_and_read_by_its_caller() {
    let provider = Provider::start(echo).await;
    let bench = Bench::new(&provider, 0, SETTINGS);
    let file = SqliteConnectOptions::new().filename(bench.path("later.db")).create_if_missing(true);
    let mut store = SqliteConnection::connect_with(&file).await.unwrap();
    let rows = concat!(
        include_str!("../fixtures/batch/store-v1.sqlite.sql"),
        include_str!("../fixtures/batch/later-v1.sqlite.sql")
    );
    sqlx::raw_sql(rows).execute(&mut store).await.unwrap();
    store.close().await.unwrap();

    let gateway = Gateway::start(&bench).await;
    let reply = in_time(gateway.reply("/_evenkeel/jobs/0-fab3e79cc6c8f640c82208b08a2a45be")).await;
    assert!(reply.status() == 200 && String::from_utf8_lossy(reply.body()).contains("re: later"));
    assert_eq!(provider.calls().pop().unwrap().headers["anthropic-beta"], "b1");
}

#[tokio::test]
async fn a_call_that_never_succeeds_ends_with_the_providers_reply() {
    let provider = Provider::start(|_| failure(500, "server_error")).await;
    let bench = Bench::new(&provider, 0, &format!("{SETTINGS}\nbatch.max_deliveries = 2"));
    let gateway = Gateway::start(&bench).await;
    let location = gateway.queue("/v1/chat/completions", &[ANN, ASYNC]).await;
    let reply = in_time(gateway.reply(&location)).await;
    assert_eq!((reply.status().as_u16(), provider.count()), (500, 3));
    assert_eq!(reply.headers()["x-evenkeel-error"], "server_error");
}

#[tokio::test]
async fn only_a_plain_call_that_asks_and_can_be_repeated_is_queued() {
    let provider = Provider::start(|call| failure(if call.prompt == "bad" { 400 } else { 500 }, "no")).await;
    let bench = Bench::new(&provider, 0, SETTINGS);
    let gateway = Gateway::start(&bench).await;
    let (chat, asking) = ("/v1/chat/completions", &[ANN, ASYNC][..]);
    for (path, headers, body, status) in [
        (chat, &[ANN][..], CHAT, 500),
        (chat, asking, &CHAT.replace("later", "bad"), 400),
        (chat, asking, &CHAT.replace("\"model", "\"stream\":true,\"model"), 500),
        ("/v1/responses", asking, r#"{"model":"m","input":"pay","tools":[{"type":"mcp"}]}"#, 500),
    ] {
        assert_eq!(gateway.send(path, headers, body).await.status(), status, "{body}");
    }

    bench.write("evenkeel.toml", &(bench.read("evenkeel.toml") + "\nforward_key = true"));
    let forwarding = Gateway::start(&bench).await;
    let headers = [ANN, ASYNC, ("authorization", "Bearer own")];
    assert_eq!(forwarding.send(chat, &headers, CHAT).await.status(), 500);
}

#[tokio::test]
async fn a_queued_call_is_paid_from_its_clients_budget() {
    let provider = Provider::start(|_| failure(503, "overloaded")).await;
    let clients = "clients.ann = { key_env = 'KEYS', spend = { limit = 5, per = 'month' } }";
    let bench = Bench::new(&provider, 0, &SETTINGS.replace("server.client_keys_env = 'KEYS'", clients));
    let gateway = Gateway::start(&bench).await;
    let location = gateway.queue("/v1/chat/completions", &[ANN, ASYNC]).await;
    provider.switch(echo);
    assert_eq!(in_time(gateway.reply(&location)).await.status(), 200);
    let status = gateway.send("/_evenkeel/status", &[ANN], "").await.into_body();
    let ann = &serde_json::from_slice::<serde_json::Value>(&status).unwrap()["clients"]["ann"];
    assert!(
        ann["used_dollars"].as_f64() > Some(0.0) && ann["spend_limit"]["spent"].as_f64() > Some(0.0),
        "{ann}"
    );
}

#[tokio::test]
async fn a_queued_call_is_delivered_with_the_headers_that_it_was_sent_with() {
    let provider = Provider::start(|_| failure(503, "overloaded")).await;
    let bench = Bench::new(&provider, 0, SETTINGS);
    let gateway = Gateway::start(&bench).await;
    let own = [("content-type", "application/json; charset=utf-8"), ("x-region", "eu")];
    let location = gateway.queue("/v1/chat/completions", &[ANN, ASYNC, own[0], own[1]]).await;
    provider.switch(echo);
    assert_eq!(in_time(gateway.reply(&location)).await.status(), 200);
    let delivered = provider.calls().pop().unwrap().headers;
    for (name, value) in own {
        assert_eq!(Vec::from_iter(delivered.get_all(name)), [value]);
    }
}

#[tokio::test]
async fn calls_that_cannot_be_sent_hold_up_no_other_models() {
    let provider = Provider::start(|_| failure(503, "overloaded")).await;
    let bench = Bench::new(&provider, 0, SETTINGS);
    let gateway = Gateway::start(&bench).await;
    for _ in 0..50 {
        let stuck = CHAT.replace("\"m\"", "\"stuck\"");
        assert_eq!(gateway.send("/v1/chat/completions", &[ANN, ASYNC], &stuck).await.status(), 202);
    }
    let location = gateway.queue("/v1/chat/completions", &[ANN, ASYNC]).await;
    provider.switch(|call| {
        if call.body["model"] == "stuck" { failure(402, "insufficient_quota") } else { echo(call) }
    });
    assert_eq!(in_time(gateway.reply(&location)).await.status(), 200);
}
