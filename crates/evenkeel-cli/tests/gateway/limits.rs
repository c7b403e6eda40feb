use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::process::{Gateway, until};
use crate::provider::{ANSWER, Provider};
use crate::wire::{connect, send};

/// Writes all of `request` before reading anything, as many clients do.
async fn exchange(port: u16, request: &[u8]) -> String {
    let (mut socket, mut reply) = (connect(port).await, String::new());
    socket.write_all(request).await.unwrap();
    socket.read_to_string(&mut reply).await.unwrap();
    reply
}

#[tokio::test]
async fn a_large_body_or_header_is_refused_where_the_caller_can_read_it() {
    let provider = Provider::start(&[ANSWER]).await;
    let gateway =
        Gateway::start(&format!("server.max_body = '1MiB'\n{}", provider.deployment("main")), &[]).await;
    let (start, filler) = ("POST /v1/messages HTTP/1.1\r\nhost: localhost\r\n", "x".repeat(8 << 20));

    for (rest, status) in [
        (format!("content-length: {}\r\n\r\n{filler}", filler.len()), "413"),
        (format!("transfer-encoding: chunked\r\n\r\n{:x}\r\n{filler}", filler.len()), "413"),
        ("content-length: 99999999999\r\nexpect: 100-continue\r\n\r\n".into(), "413"),
        (format!("x-long: {filler}"), "431"),
        ("x-many: 1\r\n".repeat(1000), "431"),
    ] {
        let reply = exchange(gateway.port, format!("{start}{rest}").as_bytes()).await;
        assert!(reply.starts_with(&format!("HTTP/1.1 {status}")), "{}: {reply}", &rest[..30]);
        assert!(
            status == "431" || reply.contains(r#""type":"error""#) && reply.contains("max_body"),
            "{reply}"
        );
    }
    assert_eq!((gateway.chat(&[]).await.status, provider.calls().len()), (200, 1));
}

#[tokio::test]
async fn a_body_in_many_pieces_arrives_whole() {
    let provider = Provider::start(&[ANSWER]).await;
    let gateway = Gateway::start(&provider.deployment("main"), &[]).await;
    let body = format!(r#"{{"model":"m","input":"{}"}}"#, "é ".repeat(1 << 20));
    assert_eq!(
        send(gateway.port, "POST", "/v1/responses", &[], &body).await.header("x-evenkeel-attempts"),
        "1"
    );
    assert!(provider.calls()[0].body() == &body);
}

#[tokio::test]
async fn past_the_connection_limit_calls_are_refused_and_probes_answered() {
    let provider = Provider::start(&[ANSWER]).await;
    let gateway =
        Gateway::start(&format!("server.max_connections = 2\n{}", provider.deployment("main")), &[]).await;
    let held = (connect(gateway.port).await, connect(gateway.port).await);

    let refused = gateway.chat(&[]).await;
    assert!(refused.status == 503 && refused.body.contains("max_connections"), "{refused:?}");
    assert_eq!(gateway.get("/healthz", &[]).await.status, 200);
    drop(held);
    until("room", async || (gateway.chat(&[]).await.status == 200).then_some(())).await;
}

#[tokio::test]
async fn a_reply_larger_than_max_buffered_still_arrives_whole() {
    let answer: &str = ANSWER.1.replace("Hello", &"x".repeat(3 << 20)).leak();
    let provider = Provider::start(&[(200, answer)]).await;
    let limits = "server = { max_body = '1MiB', max_buffered = '1MiB' }";
    let gateway = Gateway::start(&format!("{limits}\n{}", provider.deployment("main")), &[]).await;
    let replies = futures_util::future::join_all((0..3).map(|_| gateway.chat(&[]))).await;
    assert!(replies.iter().all(|reply| reply.body == answer));
}
