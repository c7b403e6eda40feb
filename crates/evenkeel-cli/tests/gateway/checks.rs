//! Trying a backup before it is needed: `check --live`, and a gateway's look at its idle deployments.

use serde_json::{Value, json};

use crate::process::{Gateway, evenkeel, until};
use crate::provider::{ANSWER, Provider, SERVER_ERROR};

const KEY: (&str, &str) = ("KEY", "sk-made-up-0123456789");
const BAD_KEY: (u16, &str) =
    (401, r#"{"error":{"message":"Incorrect API key provided: sk-made-up-0123456789"}}"#);
const LIST: (u16, &str) = (200, r#"{"data":[]}"#);
const STREAM: (u16, &str) = (
    200,
    "data: {\"choices\":[{\"delta\":{\"content\":\"Hi\"},\"finish_reason\":\"stop\"}]}\n\ndata: [DONE]\n\n",
);
const CUT: (u16, &str) = (200, "data: {\"choices\":[{\"delta\":{\"content\":\"Hi\"}}]}\n\n");
const TOOL_CALL: (u16, &str) = (
    200,
    r#"{"choices":[{"finish_reason":"tool_calls","message":{"role":"assistant",
        "tool_calls":[{"id":"call_1","type":"function","function":{"name":"get_weather","arguments":"{}"}}]}}]}"#,
);

/// The exit code of `check --live`, and what it printed.
async fn live(config: &str, flags: &[&str]) -> (Option<i32>, String) {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("evenkeel.toml"), config).unwrap();
    let mut command = evenkeel(&[KEY]);
    command.args(["check", "--config", "evenkeel.toml", "--live"]).args(flags).current_dir(&folder);
    command.env("XDG_STATE_HOME", folder.path());
    let output = tokio::process::Command::from(command).output().await.unwrap();
    assert!(!String::from_utf8_lossy(&[&*output.stdout, &output.stderr].concat()).contains(KEY.1));
    (output.status.code(), String::from_utf8(output.stdout).unwrap())
}

fn marks(printed: &str, deployment: &str) -> Value {
    let report: Value = serde_json::from_str(printed).unwrap();
    let rows = report["live"].as_array().unwrap().iter().filter(|row| row["deployment"] == deployment);
    rows.map(|row| row["ok"].clone()).collect()
}

#[tokio::test]
async fn a_backup_is_tried_in_each_api_by_translation_and_gets_its_tool_result() {
    for api in ["chat", "responses", "messages", "gemini"] {
        let main = Provider::start(&[]).await;
        let backup = Provider::start(&[ANSWER, STREAM, TOOL_CALL, ANSWER]).await;
        let config = format!(
            "{}apis = ['{api}']\nforward_key = true\n{}translate_to = 'chat'\nmodel = 'small'",
            main.deployment("main"),
            backup.deployment("backup")
        );
        let (code, printed) = live(&config, &["--json"]).await;
        assert_eq!(
            (code, marks(&printed, "backup")),
            (Some(0), json!([true, true, true, true])),
            "{printed}"
        );
        assert_eq!((marks(&printed, "main"), main.calls().len()), (json!([null, null, null, null]), 0));
        let sent: Vec<Value> =
            backup.calls().iter().map(|call| serde_json::from_slice(call.body()).unwrap()).collect();
        assert_eq!((sent.len(), &sent[3]["messages"][2]["tool_call_id"]), (5, &json!("call_1")), "{api}");
        assert_eq!(sent[4]["response_format"]["type"], "json_schema", "{api}");
    }
}

#[tokio::test]
async fn no_retry_fallback_cache_or_resumption_hides_a_failure_and_a_model_is_paid_for_once() {
    let main = Provider::start(&[SERVER_ERROR, CUT, ANSWER]).await;
    let backup = Provider::start(&[BAD_KEY]).await;
    let config = format!(
        "cache = {{}}\n{}resume_with = 'prefix'\n{}api_key_env = 'KEY'\nmodel = 'small'\n\
         [routes]\n'big-*'.deployments = ['main', 'backup']\n'other-*'.deployments = ['main', 'backup']",
        main.deployment("main"),
        backup.deployment("backup")
    );
    let (code, printed) = live(&config, &["--json", "--model", "big-1"]).await;
    assert_eq!(
        marks(&printed, "main"),
        json!([false, false, true, true, null, null, null, null]),
        "{printed}"
    );
    assert_eq!((code, main.calls().len(), backup.calls().len()), (Some(1), 4, 4));

    let (_, table) = live(&config, &[]).await;
    assert_eq!(table.matches("auth (HTTP 401): Incorrect API key").count(), 1, "{table}");
    assert!(table.contains("Fix: Give it a valid key") && table.contains("8 not tested"), "{table}");
}

#[tokio::test]
async fn a_feature_is_blamed_only_where_a_plain_call_is_answered() {
    const REFUSAL: (u16, &str) = (400, r#"{"error":{"message":"No."}}"#);
    let (plain, broken) =
        (Provider::start(&[ANSWER, STREAM, REFUSAL]).await, Provider::start(&[REFUSAL]).await);
    let config = plain.deployment("plain") + &broken.deployment("broken");
    let (_, table) = live(&config, &["--model", "m"]).await;
    let said = "\n  invalid_request (HTTP 400): No.\n  Fix:";
    assert!(table.contains(&format!("plain in chat (tools, json){said} If your callers use")), "{table}");
    assert!(table.contains(&format!("broken in chat (text, stream, tools, json){said} Check")), "{table}");
}

async fn status(gateway: &Gateway, name: &str) -> Value {
    let status = gateway.get("/_evenkeel/status", &[]).await.json();
    status["deployments"].as_array().unwrap().iter().find(|one| one["name"] == name).unwrap().clone()
}

#[tokio::test]
async fn an_idle_deployment_with_a_dead_key_is_down_until_a_check_or_a_call_succeeds() {
    let (used, unused) =
        (Provider::start(&[BAD_KEY, ANSWER]).await, Provider::start(&[BAD_KEY, BAD_KEY, LIST]).await);
    let off = Provider::start(&[BAD_KEY]).await;
    let checked = |provider: &Provider, name, every| {
        format!(
            "{}apis = ['chat']\napi_key_env = 'KEY'\ncheck_every = '{every}'\n",
            provider.deployment(name)
        )
    };
    let config =
        [checked(&used, "used", "2s"), checked(&unused, "unused", "1s"), checked(&off, "off", "0s")].concat();
    let gateway = Gateway::start(&config, &[KEY]).await;
    let becomes = async |name, state| {
        until(state, async || Some(status(&gateway, name).await).filter(|status| status["state"] == state))
            .await
    };
    assert_eq!(becomes("used", "down").await["reason"], "It rejects its API key (HTTP 401).");
    assert_eq!(gateway.chat(&[]).await.status, 200);
    assert_eq!(status(&gateway, "used").await["state"], "healthy");

    gateway.logs("up again").await;
    becomes("unused", "idle").await;
    assert_eq!(gateway.log().matches("the idle deployment is down").count(), 2, "{}", gateway.log());
    assert!(off.calls().is_empty() && !gateway.log().contains(KEY.1));
}
