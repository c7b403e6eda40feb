//! The binary's side of the packages. `.ci/packages` tests the two sides together.

use std::io::{BufRead, BufReader, Read, Write};
use std::path::Path;
use std::process::{Child, Stdio};

use serde_json::{Value, json};

use crate::process::{evenkeel, until};
use crate::provider::{ANSWER, Provider};
use crate::wire::{CHAT, begin};

fn spawn(folder: &Path, mut request: Value) -> Child {
    request["parent"] = std::process::id().into();
    let mut command = evenkeel(&[]);
    command.arg("--from-package").current_dir(folder);
    let child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    writeln!(child.stdin.as_ref().unwrap(), "{request}").unwrap();
    child
}

fn reply(child: &mut Child) -> Value {
    let line = BufReader::new(child.stdout.take().unwrap()).lines().next().unwrap().unwrap();
    serde_json::from_str(&line).unwrap()
}

async fn exit_code(child: &mut Child) -> Option<i32> {
    until("it to exit", async || child.try_wait().unwrap()).await.code()
}

#[tokio::test]
async fn a_call_that_hangs_does_not_keep_the_gateway_for_its_drain_timeout() {
    let (provider, folder) = (Provider::start(&[ANSWER]).await, tempfile::tempdir().unwrap());
    let config =
        json!({ "server": { "drain_timeout": "1h" }, "deployments": { "a": { "base_url": provider.url } } });
    let mut child = spawn(folder.path(), json!({ "config": config }));
    let port = reply(&mut child)["url"].as_str().unwrap().rsplit_once(':').unwrap().1.parse().unwrap();
    let _gate = provider.gate.write().await;
    let _caller = begin(port, CHAT, 0).await;
    provider.is_called(1).await;
    drop(child.stdin.take());
    assert_eq!(exit_code(&mut child).await, Some(0));
}

#[tokio::test]
async fn wrong_options_are_named() {
    let folder = tempfile::tempdir().unwrap();
    for (request, cause) in [
        (json!({}), "exactly one of"),
        (json!({ "demo": true, "upstream": "http://127.0.0.1:1" }), "exactly one of"),
        (json!({ "demo": "yes" }), "`demo` must be"),
        (json!({ "upstream": 5 }), "`upstream` must be"),
        (json!({ "config": [] }), "`config` must be"),
        (json!({ "config": "absent.toml" }), "cannot read absent.toml"),
        (json!({ "config": {} }), "config: `deployments` is missing"),
    ] {
        let mut child = spawn(folder.path(), request);
        let reply = reply(&mut child);
        assert!(reply["error"].as_str().unwrap().contains(cause), "{reply}");
        assert_eq!(exit_code(&mut child).await, Some(2));
    }
}

#[tokio::test]
async fn a_batch_takes_a_config_object_with_relative_paths_and_leaves_no_copy_of_it() {
    let (provider, folder) = (Provider::start(&[ANSWER]).await, tempfile::tempdir().unwrap());
    let row = format!(r#"{{"custom_id":"a","method":"POST","url":"/v1/chat/completions","body":{CHAT}}}"#);
    std::fs::write(folder.path().join("in.jsonl"), row).unwrap();
    std::fs::write(folder.path().join("key"), "sk-file").unwrap();
    let config = json!({ "deployments": { "a": { "base_url": provider.url, "api_key_file": "key" } } });
    let batch = json!({ "arguments": ["run", "in.jsonl", "--output=out.jsonl"], "is_watched": true });
    let mut child = spawn(folder.path(), json!({ "config": config, "batch": batch }));
    let (code, mut said) = (exit_code(&mut child).await, String::new());
    child.stderr.take().unwrap().read_to_string(&mut said).unwrap();
    assert_eq!(code, Some(0), "{said}");
    assert_eq!(provider.calls()[0].headers()["authorization"], "Bearer sk-file");
    let mut names = std::fs::read_dir(&folder).unwrap().map(|entry| entry.unwrap().file_name());
    assert!(names.all(|name| !name.to_string_lossy().starts_with(".evenkeel")));
}
