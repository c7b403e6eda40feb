use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::process::{Gateway, evenkeel, evenkeel_under};
use crate::provider::{ANSWER, NO_CREDIT, Provider, endless_stream};
use crate::wire::{CHAT, STREAM, begin, connect};

/// The connection of a call that has reached the provider.
async fn call_and_wait(gateway: &Gateway, provider: &Provider) -> TcpStream {
    let caller = begin(gateway.port, CHAT, 0).await;
    provider.is_called(1).await;
    caller
}

#[tokio::test]
async fn the_demo_answers_every_call_and_says_how_to_use_it() {
    let gateway = Gateway::start_in(tempfile::tempdir().unwrap(), &["--demo"], &[]).await;
    let replies = futures_util::future::join_all((0..15).map(|_| gateway.chat(&[]))).await;
    assert!(replies.iter().all(|reply| reply.json()["choices"][0]["message"]["content"].is_string()));
    assert!(gateway.log().contains(&format!("base_url=\"http://127.0.0.1:{}/v1\"", gateway.port)));
}

#[tokio::test]
async fn upstream_forwards_the_callers_key_and_bytes() {
    let provider = Provider::start(&[ANSWER]).await;
    let url = format!("{}/api/v1", provider.url);
    let gateway = Gateway::start_in(tempfile::tempdir().unwrap(), &["--upstream", &url], &[]).await;
    assert_eq!(gateway.chat(&[("authorization", "Bearer sk-own")]).await.body, ANSWER.1);
    let call = &provider.calls()[0];
    assert_eq!((call.uri().path(), &call.body()[..]), ("/api/v1/chat/completions", CHAT.as_bytes()));
    assert_eq!(call.headers()["authorization"], "Bearer sk-own");
}

#[test]
fn a_port_in_use_is_named_with_the_fix() {
    let taken = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let address = taken.local_addr().unwrap().to_string();
    let output = evenkeel(&[]).args(["serve", "--demo", "--listen", &address]).output().unwrap();
    let message = String::from_utf8(output.stderr).unwrap();
    assert_eq!(output.status.code(), Some(2));
    assert!(message.contains(&address) && message.contains("--listen"), "{message}");
}

#[tokio::test]
async fn sigterm_fails_readiness_and_lets_calls_finish() {
    let provider = Provider::start(&[ANSWER]).await;
    let mut gateway = Gateway::start(&provider.deployment("main"), &[]).await;
    let (_idle, gate) = (connect(gateway.port).await, provider.gate.write().await);
    let (running, ()) = tokio::join!(gateway.chat(&[]), async {
        provider.is_called(1).await;
        gateway.signal("TERM");
        gateway.logs("shutting down").await;
        let probes = (gateway.get("/readyz", &[]).await, gateway.get("/healthz", &[]).await);
        assert_eq!((probes.0.status, probes.1.status, gateway.chat(&[]).await.status), (503, 200, 503));
        drop(gate);
    });
    assert_eq!((running.status, gateway.exit_code().await), (200, Some(0)));
}

#[tokio::test]
async fn a_call_that_outlasts_the_drain_gets_a_503() {
    let provider = Provider::start(&[ANSWER]).await;
    let config = format!("server.drain_timeout = '10ms'\n{}", provider.deployment("main"));
    let mut gateway = Gateway::start(&config, &[]).await;
    let _gate = provider.gate.write().await;
    let (mut caller, mut reply) = (call_and_wait(&gateway, &provider).await, String::new());
    gateway.signal("TERM");
    caller.read_to_string(&mut reply).await.unwrap();
    assert!(reply.starts_with("HTTP/1.1 503") && reply.contains("drain_timeout"), "{reply}");
    assert_eq!(gateway.exit_code().await, Some(0));
    assert!(gateway.log().contains("`drain_timeout` has passed"));
}

#[tokio::test]
async fn a_stream_that_outlasts_the_drain_ends_with_an_error_event() {
    let url = endless_stream(false).await;
    let config = format!("server.drain_timeout = '10ms'\ndeployments.main.base_url = '{url}'");
    let gateway = Gateway::start(&config, &[]).await;
    let (mut caller, mut reply) = (begin(gateway.port, STREAM, 0).await, String::new());
    caller.read_u8().await.unwrap();
    gateway.signal("TERM");
    caller.read_to_string(&mut reply).await.unwrap();
    let last_event = reply.rsplit_once("data: ").unwrap().1;
    assert!(last_event.starts_with(r#"{"error":"#) && last_event.contains("drain_timeout"), "{last_event}");
    assert!(reply.ends_with("\n\n\r\n0\r\n\r\n"));
}

#[tokio::test]
async fn a_reload_keeps_parking_and_spend_and_survives_a_bad_file() {
    let (broke, spare) = (Provider::start(&[NO_CREDIT]).await, Provider::start(&[ANSWER]).await);
    let config = |limit: f64| {
        let spend = format!("spend = {{ limit = {limit}, per = 'month', file = 'spend.json' }}\n");
        let price = "price = { input = 1000, output = 0 }\n";
        format!("{spend}{}{price}{}{price}", broke.deployment("main"), spare.deployment("spare"))
    };
    let gateway = Gateway::start(&config(100.0), &[]).await;
    assert_eq!(gateway.chat(&[]).await.header("x-evenkeel-cost"), "1");

    std::fs::write(gateway.path("evenkeel.toml"), config(0.5) + "concurrency = 0").unwrap();
    gateway.signal("HUP");
    gateway.logs("`deployments.spare.concurrency` is 0").await;
    assert_eq!(gateway.chat(&[]).await.status, 200);

    std::fs::write(gateway.path("evenkeel.toml"), config(2.5)).unwrap();
    gateway.signal("HUP");
    gateway.logs("the config is reloaded").await;
    assert_eq!(gateway.chat(&[]).await.status, 200);
    assert_eq!(gateway.chat(&[]).await.header("x-evenkeel-error"), "budget_exceeded");
    assert_eq!(broke.calls().len(), 1);
}

#[tokio::test]
async fn watch_outlives_a_bad_file_and_follows_a_swapped_link() {
    let (old, new) = (Provider::start(&[ANSWER]).await, Provider::start(&[ANSWER]).await);
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("evenkeel.toml"), old.deployment("main")).unwrap();
    let gateway = Gateway::start_in(folder, &["--config", "evenkeel.toml", "--watch"], &[]).await;

    std::fs::write(gateway.path("evenkeel.toml"), "[retry").unwrap();
    gateway.logs("the old config stays").await;
    gateway.chat(&[]).await;

    std::fs::write(gateway.path("second"), new.deployment("main")).unwrap();
    std::os::unix::fs::symlink("second", gateway.path("link")).unwrap();
    std::fs::rename(gateway.path("link"), gateway.path("evenkeel.toml")).unwrap();
    gateway.logs("the config is reloaded").await;
    gateway.chat(&[]).await;
    assert_eq!((old.calls().len(), new.calls().len()), (1, 1));
}

#[tokio::test]
async fn a_killed_gateway_has_spent_what_was_in_flight() {
    let (provider, folder) = (Provider::start(&[ANSWER]).await, tempfile::tempdir().unwrap());
    let spend =
        format!("spend = {{ limit = 1, per = 'month', file = {:?} }}\n", folder.path().join("spend.json"));
    let config = format!("{spend}{}price = {{ input = 0, output = 1000 }}", provider.deployment("main"));
    let (first, gate) = (Gateway::start(&config, &[]).await, provider.gate.write().await);
    let _caller = call_and_wait(&first, &provider).await;
    drop((first, gate));
    assert_eq!(
        Gateway::start(&config, &[]).await.chat(&[]).await.header("x-evenkeel-error"),
        "budget_exceeded"
    );
}

#[cfg(target_os = "linux")]
#[test]
fn a_full_disk_under_standard_error_changes_no_exit_code() {
    for (command, code) in [("/bin/true", 0), ("/no/such/command", 127)] {
        let status = evenkeel_under("exec 2>/dev/full").args(["run", "--demo", command]).status().unwrap();
        assert_eq!(status.code(), Some(code));
    }
}

#[tokio::test]
async fn half_sent_requests_do_not_hold_a_shutdown() {
    let config = "server.drain_timeout = '1h'\ndeployments.a.base_url = 'http://127.0.0.1:1'";
    let mut gateway = Gateway::start(config, &[]).await;
    let (_half_a_body, mut half_a_head) = (begin(gateway.port, "{", 1000).await, connect(gateway.port).await);
    half_a_head.write_all(b"POST /v1/chat/completions HTTP/1.1\r\n").await.unwrap();
    assert_eq!(gateway.get("/healthz", &[]).await.status, 200);
    gateway.signal("TERM");
    assert_eq!(gateway.exit_code().await, Some(0));
}
