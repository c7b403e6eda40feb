//! Finding a request: its id, the access log, and the record in memory.

use serde_json::{Value, json};

use crate::clients::{CLIENTS, ENV, key};
use crate::process::{Gateway, until};
use crate::provider::{ANSWER, Provider, SERVER_ERROR};

const ID: &str = "x-evenkeel-request-id";

async fn logged(gateway: &Gateway, file: &str, count: usize) -> Vec<Value> {
    let read = || {
        std::fs::read_to_string(gateway.path(file)).ok().filter(|text| text.matches('\n').count() >= count)
    };
    until("the access log", async || read())
        .await
        .lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect()
}

#[tokio::test]
async fn a_rescued_request_is_logged_whole_and_found_only_by_its_client_or_an_admin() {
    let provider = Provider::start(&[SERVER_ERROR, ANSWER]).await;
    let gateway = Gateway::start(
        &format!("{CLIENTS}server.access_log = 'access'\n{}", provider.deployment("main")),
        &ENV,
    )
    .await;
    let odd_id = r#"order "17" \ <b>"#;
    let reply = gateway.chat(&[("x-api-key", "ck-ann"), ("x-request-id", odd_id)]).await;
    let refused = gateway.chat(&[]).await;
    assert!(refused.body.contains(refused.header(ID)) && refused.header(ID) != reply.header(ID));
    gateway.logs(reply.header(ID)).await;

    let [line, refusal] = &logged(&gateway, "access", 2).await[..] else { panic!("more than two lines") };
    let fields =
        ["id", "caller_id", "client", "route", "model", "status", "error", "input_tokens", "output_tokens"];
    let expected = json!([reply.header(ID), odd_id, "ann", "*", "gpt-4o", 200, null, 1000, 100]);
    assert_eq!(Value::from_iter(fields.map(|name| line[name].clone())), expected);
    let attempts = line["attempts"]
        .as_array()
        .unwrap()
        .iter()
        .map(|one| json!([one["deployment"], one["status"], one["error"]]));
    assert_eq!(Value::from_iter(attempts), json!([["main", 500, "server_error"], ["main", 200, null]]));
    assert_eq!((&refusal["status"], &refusal["attempts"]), (&json!(401), &json!([])));
    assert!(!line.to_string().contains("private") && !line.to_string().contains("ck-ann"));

    let find = async |id: &str, with| gateway.get(&format!("/_evenkeel/requests/{id}"), &key(with)).await;
    assert_eq!(&find(reply.header(ID), "ck-ann").await.json(), line);
    assert_eq!(&find("order%20%2217%22%20%5C%20%3Cb%3E", "ak-one").await.json(), line);
    assert_eq!(find(reply.header(ID), "ck-bob").await.status, 404);
    for (with, count) in [("ak-one", 2), ("ck-ann", 1), ("ck-bob", 0)] {
        let listed = gateway.get("/_evenkeel/requests", &key(with)).await.json();
        assert_eq!(listed["requests"].as_array().unwrap().len(), count, "{with}");
    }
}

#[tokio::test]
async fn sighup_reopens_the_access_log_even_if_the_new_config_is_bad() {
    let provider = Provider::start(&[ANSWER]).await;
    let gateway =
        Gateway::start(&format!("server.access_log = 'access'\n{}", provider.deployment("main")), &[]).await;
    gateway.chat(&[]).await;
    logged(&gateway, "access", 1).await;
    std::fs::rename(gateway.path("access"), gateway.path("access.1")).unwrap();
    std::fs::write(gateway.path("evenkeel.toml"), "not a config").unwrap();
    gateway.signal("HUP");
    gateway.logs("the old config stays").await;
    let after = gateway.chat(&[]).await;
    assert_eq!(logged(&gateway, "access", 1).await[0]["id"], after.header(ID));
}

#[tokio::test]
async fn a_full_disk_costs_counted_lines_and_no_call() {
    let provider = Provider::start(&[ANSWER]).await;
    let gateway =
        Gateway::start(&format!("server.access_log = '/dev/full'\n{}", provider.deployment("main")), &[])
            .await;
    assert_eq!(gateway.chat(&[]).await.status, 200);
    gateway.logs("lines of the access log are being dropped").await;
    assert!(gateway.get("/metrics", &[]).await.body.contains("evenkeel_access_log_dropped_lines_total 1"));
}

#[tokio::test]
async fn a_websocket_is_refused_with_426_and_is_no_failure() {
    let provider = Provider::start(&[ANSWER]).await;
    let gateway = Gateway::start(&provider.deployment("main"), &[]).await;
    let upgrade = |to| [("connection", "Upgrade"), ("upgrade", to)];
    assert_eq!(gateway.get("/v1/responses", &upgrade("WebSocket")).await.status, 426);
    assert_eq!(gateway.get("/_evenkeel/status", &[]).await.json()["failures"], json!([]));
    assert_eq!(gateway.chat(&upgrade("h2c")).await.status, 200);
    assert_eq!(provider.calls().len(), 1);
}
