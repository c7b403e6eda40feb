use evenkeel_testkit::Redis;
use serde_json::{Value, json};
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;

use crate::process::{Gateway, evenkeel, until};
use crate::provider::{ANSWER, NO_CREDIT, Provider};
use crate::wire::{CHAT, connect};

const JOINED: &str = "joined the fleet";

async fn replica(redis: &Redis, rest: &str) -> Gateway {
    let gateway =
        Gateway::start(&format!("fleet = {{ url = '{}', lease = '2s' }}\n{rest}", redis.url()), &[]).await;
    gateway.logs(JOINED).await;
    gateway
}

/// Waits until the status has `expected` at `pointer`.
async fn shows(gateway: &Gateway, pointer: &str, expected: Value) {
    let status = async || gateway.get("/_evenkeel/status", &[]).await.json();
    until(pointer, async || (status().await.pointer(pointer) == Some(&expected)).then_some(())).await;
}

/// A call whose reply nobody reads.
async fn start_call(gateway: &Gateway) -> TcpStream {
    let mut caller = connect(gateway.port).await;
    let head = "POST /v1/chat/completions HTTP/1.1\r\nhost: localhost\r\ncontent-length";
    caller.write_all(format!("{head}: {}\r\n\r\n{CHAT}", CHAT.len()).as_bytes()).await.unwrap();
    caller
}

#[tokio::test]
async fn a_killed_replicas_permit_comes_back_and_its_call_is_billed() {
    let (redis, provider) = (Redis::start(), Provider::start(&[ANSWER]).await);
    let limits = "concurrency = 1\nprice = { input = 0, output = 1000 }";
    let config = format!("spend = {{ limit = 100, per = 'month' }}\n{}{limits}", provider.deployment("main"));
    let (doomed, survivor) = (replica(&redis, &config).await, replica(&redis, &config).await);
    let gate = provider.gate.write().await;
    let _caller = start_call(&doomed).await;
    provider.is_called(1).await;
    let (reply, ()) = tokio::join!(survivor.chat(&[]), async {
        shows(&survivor, "/deployments/0/queued", json!(1)).await;
        drop((doomed, gate));
    });
    assert_eq!(reply.status, 200);
    // What was reserved for the model's largest answer, and the survivor's 100.
    shows(&survivor, "/spend_limit/spent", json!(16.484)).await;
    shows(&survivor, "/fleet", json!({ "connected": true, "members": 1 })).await;
}

#[tokio::test]
async fn a_reload_keeps_the_membership_and_its_permits_and_sigterm_ends_it() {
    let (redis, provider) = (Redis::start(), Provider::start(&[ANSWER]).await);
    let config = |url: &str, calls: u32| {
        format!(
            "fleet = {{ url = '{url}', lease = '1h' }}\n{}concurrency = {calls}",
            provider.deployment("main")
        )
    };
    let mut gateway = Gateway::start(&config(&redis.url(), 1), &[]).await;
    gateway.logs(JOINED).await;
    let gate = provider.gate.write().await;
    let first = start_call(&gateway).await;
    provider.is_called(1).await;

    std::fs::write(gateway.path("evenkeel.toml"), config(&(redis.url() + "/1"), 2)).unwrap();
    gateway.signal("HUP");
    gateway.logs("a reload cannot change `[fleet]`").await;
    std::fs::write(gateway.path("evenkeel.toml"), config(&redis.url(), 2)).unwrap();
    gateway.signal("HUP");
    gateway.logs("the config is reloaded").await;
    let more = (start_call(&gateway).await, start_call(&gateway).await);
    provider.is_called(2).await;
    shows(&gateway, "/deployments/0/queued", json!(1)).await;
    assert_eq!((provider.calls().len(), gateway.log().matches(JOINED).count()), (2, 1));

    drop((gate, first, more));
    gateway.signal("TERM");
    assert_eq!(gateway.exit_code().await, Some(0));
    assert_eq!(redis.command(&["KEYS", "*member*"]), "");
}

#[tokio::test]
async fn one_callers_empty_account_is_parked_everywhere_and_no_key_is_stored() {
    let (redis, provider) = (Redis::start(), Provider::start(&[NO_CREDIT, ANSWER]).await);
    // With a threshold, a parked deployment is not even the last resort.
    let config = provider.deployment("main") + "forward_key = true\nbreaker.min_throughput = 20";
    let (broke, solvent) = ([("authorization", "Bearer sk-broke")], [("authorization", "Bearer sk-solvent")]);
    let first = replica(&redis, &config).await;
    first.chat(&broke).await;
    let gates = || Some(redis.command(&["ZRANGE", "evenkeel:v1:{default}:gates", "0", "-1"]));
    let gate = until("the parking to be stored", async || gates().filter(|gate| !gate.is_empty())).await;
    let other = replica(&redis, &config).await;
    assert_eq!(other.chat(&broke).await.header("x-evenkeel-error"), "quota_exhausted");
    assert_eq!((other.chat(&solvent).await.status, provider.calls().len()), (200, 2));
    assert!(u128::from_str_radix(&gate, 16).is_ok(), "{gate}");
}

#[tokio::test]
async fn it_says_when_it_is_on_its_own_and_never_says_the_password() {
    let (mut redis, provider) =
        (Redis::start_with_tls(&["--requirepass", "hunter2"]), Provider::start(&[ANSWER]).await);
    let ca_file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&ca_file, format!("\u{feff}{}", redis.ca_pem().replace('\n', "\r\n"))).unwrap();
    let fleet = format!("fleet = {{ url_env = 'REDIS_URL', ca_file = {:?} }}\n", ca_file.path());
    let config = fleet + &provider.deployment("main") + "concurrency = 2";
    let start = async |password: &str| {
        let url = format!("rediss://:{password}@{}", redis.address());
        Gateway::start(&config, &[("REDIS_URL", &url), ("RUST_LOG", "trace")]).await
    };
    let (right, wrong) = (start("hunter2").await, start("hunter22").await);
    wrong.logs("it refused the user or password").await;
    right.logs(JOINED).await;
    assert!(right.get("/metrics", &[]).await.body.contains("\nevenkeel_fleet_connected 1"));

    redis.stop();
    for gateway in [right, wrong] {
        gateway.logs("uses 1/1 of each shared limit").await;
        assert_eq!(gateway.chat(&[]).await.status, 200);
        let (metrics, status) =
            (gateway.get("/metrics", &[]).await, gateway.get("/_evenkeel/status", &[]).await);
        assert!(metrics.body.contains("\nevenkeel_fleet_connected 0"));
        assert!(!(gateway.log() + &metrics.body + &status.body).contains("hunter2"));
    }
}

#[tokio::test]
async fn batch_workers_count_against_the_fleet_and_wait_until_they_can() {
    let (mut redis, provider) = (Redis::start(), Provider::start(&[ANSWER]).await);
    let shared = format!("fleet.url = '{}'\nspend = {{ limit = 100, per = 'month' }}\n", redis.url());
    let config = shared + &provider.deployment("main") + "price = { input = 1000, output = 0 }";
    let run = async || {
        let folder = tempfile::tempdir().unwrap();
        let line =
            format!(r#"{{"custom_id":"a","method":"POST","url":"/v1/chat/completions","body":{CHAT}}}"#);
        std::fs::write(folder.path().join("in.jsonl"), line).unwrap();
        std::fs::write(folder.path().join("evenkeel.toml"), &config).unwrap();
        let mut command = tokio::process::Command::from(evenkeel(&[]));
        command.args(["batch", "run", "in.jsonl", "--config", "evenkeel.toml", "--output", "out.jsonl"]);
        let output = command.current_dir(&folder).output().await.unwrap();
        assert!(output.status.success(), "{output:?}");
        String::from_utf8(output.stderr).unwrap()
    };
    tokio::join!(run(), run());
    assert_eq!(redis.command(&["HGET", "evenkeel:v1:{default}:spend:month", "spent"]), "2000000000");
    redis.stop();
    let (log, ()) = tokio::join!(run(), async {
        tokio::time::sleep(std::time::Duration::from_secs(3)).await;
        assert_eq!(provider.calls().len(), 2);
        redis.restart();
    });
    assert!(log.contains("is unavailable"), "{log}");
}

#[test]
fn check_names_a_wrong_key_and_connects_to_nothing() {
    let (redis, file) = (Redis::start(), tempfile::NamedTempFile::new().unwrap());
    let check = |fleet: &str| {
        let config = format!("[fleet]\n{fleet}\n[deployments.main]\nbase_url = 'http://127.0.0.1:1/v1'");
        std::fs::write(&file, config).unwrap();
        let mut command = evenkeel(&[("BAD", "hunter2")]);
        let output = command.args(["check", "--config"]).arg(file.path()).output().unwrap();
        (output.status.code(), String::from_utf8(output.stderr).unwrap())
    };
    let url = format!("url = '{}'", redis.url());
    for (fleet, expected) in [
        ("", "line 1: `fleet.url` is missing"),
        ("url = 'redis:/:hunter2@host'", "line 2: `fleet.url` must be like"),
        ("url_env = 'BAD'", "line 2: `fleet.url_env` names BAD, whose value must be like"),
        ("url_env = 'UNSET'", "names UNSET, which is not set"),
        ("url_env = 'redis://:hunter2@host'", "must be the name of an environment variable"),
        (&format!("{url}\nurl_env = 'BAD'"), "only one of `url` and `url_env`"),
        (&format!("{url}\nlease = '10ms'"), "line 3: `fleet.lease` is 10ms"),
        (&format!("{url}\nnamespace = 'a b'"), "line 3: `fleet.namespace` must be"),
        (&format!("{url}\nca_file = 'missing.pem'"), "line 3: `fleet.ca_file` cannot be used"),
    ] {
        let (code, message) = check(fleet);
        assert!(code == Some(2) && message.contains(expected) && !message.contains("hunter2"), "{message}");
    }
    assert_eq!(check(&url).0, Some(0));
    assert!(redis.command(&["INFO", "stats"]).contains("total_connections_received:1\r"));
}
