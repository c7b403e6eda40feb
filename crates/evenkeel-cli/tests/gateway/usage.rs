//! `evenkeel usage` and `GET /_evenkeel/usage`.

use evenkeel_testkit::Redis;
use serde_json::{Value, json};

use crate::clients::{CLIENTS, ENV, key};
use crate::process::{Gateway, evenkeel};
use crate::provider::{ANSWER, Provider};
use crate::wire::send;

/// The exit code and all the output. It is given no key.
fn usage(gateway: &Gateway, flags: &[&str]) -> (i32, String) {
    let mut command = evenkeel(&[]);
    command.env("XDG_STATE_HOME", gateway.path("state")).args(["usage", "--config"]);
    let output = command.arg(gateway.path("evenkeel.toml")).args(flags).output().unwrap();
    (output.status.code().unwrap(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
}

#[tokio::test]
async fn every_form_of_the_report_agrees_and_a_client_sees_only_its_own() {
    let (provider, redis) = (Provider::start(&[ANSWER]).await, Redis::start());
    for fleet in [String::new(), format!("fleet.url = '{}'\n", redis.url())] {
        let price = "price = { input = 0, output = 1000 }";
        let config = format!(
            "{CLIENTS}{fleet}server.client_keys_env = 'PLAIN'\n{}{price}",
            provider.deployment("main")
        );
        let mut gateway = Gateway::start(&config, &ENV).await;
        for (with, model) in [("ck-ann", "big"), ("ck-ann", "big"), ("ck-bob", "=1+1,x"), ("ck-plain", "big")]
        {
            let body = json!({ "model": model }).to_string();
            assert_eq!(
                send(gateway.port, "POST", "/v1/chat/completions", &key(with), &body).await.status,
                200
            );
        }
        let read =
            async |with, query: &str| gateway.get(&format!("/_evenkeel/usage?{query}"), &key(with)).await;
        let all = read("ak-one", "").await.json();
        let rows = all["rows"].as_array().unwrap().iter();
        let rows =
            Value::from_iter(rows.map(|row| json!([row["client"], row["calls"], row["used_dollars"]])));
        assert_eq!(rows, json!([[null, 1, 0.1], ["ann", 2, 0.2], ["bob", 1, 0.1]]));
        for (with, calls) in [("ak-one", 4), ("ck-ann", 2), ("ck-plain", 1)] {
            for by in ["by=day", "by=deployment%2Cmodel&from=2020-01-01"] {
                assert_eq!(read(with, by).await.json()["total"]["calls"], calls, "{with} {by}");
            }
        }
        for (with, query, status) in
            [("", "", 401), ("ak-one", "by=team", 400), ("ck-ann", "client=bob", 400)]
        {
            assert_eq!(read(with, query).await.status, status, "{query}");
        }
        let requests = gateway.get("/_evenkeel/requests", &key("ck-ann")).await.json();
        assert_eq!(requests["requests"][0]["attempts"][0]["model"], "big");

        assert_eq!(usage(&gateway, &["--json"]).1.parse::<Value>().unwrap(), all);
        gateway.signal("TERM");
        gateway.exit_code().await;
        let csv = usage(&gateway, &["--csv"]).1;
        assert!(csv.starts_with("client,model,calls,") && csv.contains("\nbob,\"'=1+1,x\",1,"), "{csv}");
        let table = usage(&gateway, &["--by", "client"]).1;
        assert!(
            table.lines().last().is_some_and(|line| line.starts_with("total") && line.contains("$0.4")),
            "{table}"
        );
        assert!(usage(&gateway, &["--month", "2020-01"]).1.starts_with("No usage"));
        assert_eq!(usage(&gateway, &["--month", "2027-13"]).0, 2);
    }
}

#[tokio::test]
async fn usage_in_redis_expires_and_no_caller_can_make_it_grow_without_end() {
    let (provider, redis) = (Provider::start(&[ANSWER]).await, Redis::start());
    let config = format!("{CLIENTS}fleet.url = '{}'\n{}", redis.url(), provider.deployment("main"));
    let gateway = Gateway::start(&config, &ENV).await;
    let call_and_report = async |model: &str| {
        let body = json!({ "model": model }).to_string();
        send(gateway.port, "POST", "/v1/chat/completions", &key("ck-ann"), &body).await;
        gateway.get("/_evenkeel/usage", &key("ck-ann")).await.json()
    };
    call_and_report("first").await;
    let hashes = redis.command(&["KEYS", "*:usage:*"]);
    assert_eq!(hashes.lines().count(), 2, "a day and a month");
    for hash in hashes.lines() {
        let days = redis.command(&["TTL", hash]).parse::<u64>().unwrap() / 86_400;
        assert!((400..=431).contains(&days), "{hash} lasts for {days} days");
        let fill =
            "for n = 1, 20000 do redis.call('HSET', KEYS[1], cjson.encode({'bob', 'main', 'm' .. n}), 1) end";
        redis.command(&["EVAL", fill, "1", hash]);
    }
    call_and_report("second").await;
    call_and_report("third").await;
    let report = call_and_report("first").await;
    let rows = report["rows"].as_array().unwrap().iter().map(|row| json!([row["model"], row["calls"]]));
    assert_eq!(Value::from_iter(rows), json!([["(other)", 2], ["first", 2]]));
}

#[tokio::test]
async fn a_config_that_keeps_no_usage_says_how_to() {
    let gateway = Gateway::start("deployments.a.base_url = 'http://127.0.0.1:1'", &[]).await;
    let ((code, message), reply) = (usage(&gateway, &[]), gateway.get("/_evenkeel/usage", &[]).await);
    assert_eq!((code, reply.status), (2, 404));
    assert!(message.contains("[spend]") && reply.body.contains("[spend]"));
}

#[tokio::test]
async fn with_no_usable_state_folder_a_client_cannot_name_what_may_be_anothers() {
    let (provider, folder) = (Provider::start(&[ANSWER]).await, tempfile::tempdir().unwrap());
    let config =
        format!("server.client_keys_env = 'PLAIN'\n{}api_key_env = 'ANN'", provider.deployment("main"));
    std::fs::write(folder.path().join("evenkeel.toml"), config).unwrap();
    std::fs::write(folder.path().join("state"), "not a folder").unwrap();
    let gateway = Gateway::start_in(folder, &["--config", "evenkeel.toml"], &ENV).await;
    let body = r#"{"model":"m","previous_response_id":"resp_from_before_the_restart"}"#;
    let refused = send(gateway.port, "POST", "/v1/responses", &key("ck-plain"), body).await;
    assert!(refused.status == 503 && refused.body.contains("`file` under [spend]"), "{}", refused.body);
    assert_eq!(gateway.chat(&key("ck-plain")).await.status, 200);
}
