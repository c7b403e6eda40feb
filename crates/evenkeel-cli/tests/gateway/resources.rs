//! The gateway's own descriptors, memory, permits and log. The rules for stalls are tested on the paused clock, beside
//! their code; these tests show that the parts are joined.

use std::io::{BufRead, BufReader};
use std::process::Stdio;
use std::time::Duration;

use futures_util::future::join_all;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::sleep;

use crate::process::{Gateway, evenkeel, evenkeel_under, until};
use crate::provider::{ANSWER, Provider, endless_stream};
use crate::wire::{CHAT, STREAM, begin, connect, send};

#[tokio::test]
async fn stalled_callers_give_way_to_those_who_need_their_permit_memory_or_connection() {
    let reader = async {
        let config =
            format!("[deployments.main]\nbase_url = '{}'\nconcurrency = 1", endless_stream(true).await);
        let gateway = Gateway::start(&config, &[]).await;
        let mut stalled = begin(gateway.port, STREAM, 0).await;
        stalled.read_u8().await.unwrap();
        let mut next = begin(gateway.port, STREAM, 0).await;
        let mut seen = Vec::new();
        while !String::from_utf8_lossy(&seen).contains("delta") {
            assert!(next.read_buf(&mut seen).await.unwrap() > 0);
        }
        gateway.logs("had read nothing for 10 s").await;
    };
    let uploader = async {
        let provider = Provider::start(&[ANSWER]).await;
        let limits = "server = { max_body = '1MiB', max_buffered = '1MiB' }";
        let gateway = Gateway::start(&format!("{limits}\n{}", provider.deployment("main")), &[]).await;
        let (mut stalled, mut told) = (begin(gateway.port, &" ".repeat(900_000), 10).await, String::new());
        let large = CHAT.replace("private", &"x".repeat(200_000));
        let asking = async {
            sleep(Duration::from_secs(10)).await;
            loop {
                send(gateway.port, "POST", "/v1/chat/completions", &[], &large).await;
                sleep(Duration::from_millis(500)).await;
            }
        };
        tokio::select! { _ = stalled.read_to_string(&mut told) => {}, () = asking => {} }
        assert!(told.starts_with("HTTP/1.1 408") && told.contains("stalled for 10 s"), "{told}");
        assert_eq!(send(gateway.port, "POST", "/v1/chat/completions", &[], &large).await.status, 200);
    };
    let idlers = async {
        let provider = Provider::start(&[ANSWER]).await;
        let gateway = Gateway::start_under("ulimit -n 128", &provider.deployment("main")).await;
        let _idle = join_all((0..140).map(|_| connect(gateway.port))).await;
        assert_eq!(gateway.get("/healthz", &[]).await.status, 200);
        until("room", async || (gateway.chat(&[]).await.status == 200).then_some(())).await;
    };
    tokio::join!(reader, uploader, idlers);
}

#[tokio::test]
async fn calls_past_the_descriptors_are_shed_and_no_provider_is_blamed() {
    let provider = Provider::start(&[ANSWER]).await;
    let config = format!("{}retry.max_attempts = 1", provider.deployment("main"));
    let gateway = Gateway::start_under("ulimit -n 128", &config).await;
    let gate = provider.gate.write().await;
    let (replies, ()) = tokio::join!(join_all((0..70).map(|_| gateway.chat(&[]))), async {
        gateway.logs("no file descriptor left").await;
        assert_eq!(gateway.get("/healthz", &[]).await.status, 200);
        drop(gate);
    });
    assert!(replies.iter().any(|reply| reply.status == 200));
    for reply in replies.iter().filter(|reply| reply.status != 200) {
        assert!(reply.status == 503 && reply.body.contains("ulimit -n"), "{reply:?}");
    }
    assert_eq!(gateway.chat(&[]).await.status, 200);
}

#[tokio::test]
async fn a_log_that_nobody_reads_holds_up_no_call() {
    let provider = Provider::start(&[(400, r#"{"error":{"message":"Bad request"}}"#)]).await;
    let mut command = evenkeel(&[]);
    command.args(["serve", "--listen", "127.0.0.1:0", "--log-format", "json", "--upstream", &provider.url]);
    let mut child =
        tokio::process::Command::from(command).stderr(Stdio::piped()).kill_on_drop(true).spawn().unwrap();
    let log = child.stderr.take().unwrap().into_owned_fd().unwrap();
    let (mut log, mut greeting) = (BufReader::new(std::fs::File::from(log)), String::new());
    log.read_line(&mut greeting).unwrap();
    let port = greeting.split_once("127.0.0.1:").unwrap().1.split_once('"').unwrap().0.parse().unwrap();
    // Each is logged, and together they are more than a pipe holds.
    for _ in 0..1000 {
        assert_eq!(send(port, "POST", "/v1/chat/completions", &[], CHAT).await.status, 400);
    }
}

#[tokio::test]
async fn each_of_the_gateways_refusals_is_logged_and_repeats_are_counted() {
    let provider = Provider::start(&[ANSWER]).await;
    let config = format!("server.client_keys_env = 'KEYS'\n{}", provider.deployment("main"));
    let mut gateway = Gateway::start(&config, &[("KEYS", "right")]).await;
    for _ in 0..50 {
        assert_eq!(gateway.chat(&[("x-evenkeel-key", "a-wrong-key")]).await.status, 401);
    }
    assert_eq!(send(gateway.port, "POST", "/_evenkeel/deployments/main/hold", &[], "").await.status, 403);
    connect(gateway.port).await.write_all(b"\x16\x03\x01 no HTTP\r\n\r\n").await.unwrap();
    gateway.logs("refused a malformed request").await;
    gateway.signal("TERM");
    gateway.exit_code().await;

    let log = gateway.log();
    let counts = log.lines().filter(|line| line.contains("refused with 401"));
    let counts: Vec<u32> =
        counts.map(|line| line.split_once("repeats=").map_or(1, |(_, n)| n.parse().unwrap())).collect();
    assert!(counts.len() < 10 && counts.iter().sum::<u32>() == 50, "{log}");
    assert!(log.contains("refused with 403") && !log.contains("a-wrong-key"), "{log}");
}

#[tokio::test]
async fn a_reload_that_stalls_on_its_file_holds_up_neither_calls_nor_the_exit() {
    let provider = Provider::start(&[ANSWER]).await;
    let mut gateway = Gateway::start(&provider.deployment("main"), &[]).await;
    let file = gateway.path("evenkeel.toml");
    std::fs::remove_file(&file).unwrap();
    assert!(std::process::Command::new("mkfifo").arg(&file).status().unwrap().success());
    gateway.signal("HUP");
    let open = || tokio::net::unix::pipe::OpenOptions::new().open_sender(&file).ok();
    let _never_written = until("the reload to open the file", async || open()).await;
    assert_eq!(gateway.chat(&[]).await.status, 200);
    gateway.signal("TERM");
    assert_eq!(gateway.exit_code().await, Some(0));
}

#[test]
fn a_state_file_that_cannot_be_written_stops_the_start() {
    let folder = tempfile::tempdir().unwrap();
    let config = "spend = { limit = 1, file = 'total' }\ndeployments.main.base_url = 'http://127.0.0.1:9/v1'";
    std::fs::write(folder.path().join("evenkeel.toml"), config).unwrap();
    let mut command = evenkeel_under("trap '' XFSZ; ulimit -f 0");
    command.args(["serve", "--listen", "127.0.0.1:0", "--config", "evenkeel.toml"]);
    let output = command.current_dir(&folder).output().unwrap();
    let message = String::from_utf8(output.stderr).unwrap();
    assert!(output.status.code() == Some(2) && message.contains("total cannot be used"), "{message}");
}
