//! `evenkeel explain`, run as a user runs it.

#![expect(clippy::unwrap_used, reason = "a test's helpers fail by panicking")]

use std::io::{Seek, Write};
use std::process::{Command, Output};

use serde_json::{Value, json};

const THROTTLED: &str = "HTTP/2 429 \nRetry-After: 7\n\n{\"error\":{\"message\":\"Slow down\"}}\n";

fn run(args: &[&str], input: impl AsRef<[u8]>) -> Output {
    let mut stdin = tempfile::tempfile().unwrap();
    stdin.write_all(input.as_ref()).unwrap();
    stdin.rewind().unwrap();
    Command::new(env!("CARGO_BIN_EXE_evenkeel")).arg("explain").args(args).stdin(stdin).output().unwrap()
}

fn printed(args: &[&str], input: &str) -> String {
    let output = run(args, input);
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

fn verdict(input: &str) -> Value {
    serde_json::from_str(&printed(&["--json"], input)).unwrap()
}

fn refusal(args: &[&str], input: impl AsRef<[u8]>) -> String {
    let output = run(args, input);
    assert_eq!((output.status.code(), &output.stdout[..]), (Some(2), &b""[..]));
    String::from_utf8(output.stderr).unwrap()
}

#[test]
fn a_failure_is_explained_in_json_and_in_words() {
    assert_eq!(
        verdict(THROTTLED),
        json!({"status": 429, "path": "/v1/chat/completions", "healthy": false, "kind": "rate_limited", "retryable": true, "fallback": true,
            "wait_ms": 7000, "rule": "limit-with-wait", "message": "Slow down"})
    );
    let words = printed(&[], THROTTLED);
    for part in ["rate_limited (HTTP 429)", "Slow down", "limit-with-wait", "Retry:     yes", "at least 7s"] {
        assert!(words.contains(part), "{words}");
    }
}

#[test]
fn a_file_reads_like_standard_input() {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, THROTTLED).unwrap();
    assert_eq!(printed(&[file.path().to_str().unwrap()], ""), printed(&["-"], THROTTLED));
}

#[test]
fn line_endings_a_bom_and_earlier_replies_change_nothing() {
    for input in [
        THROTTLED.replace('\n', "\r\n"),
        THROTTLED.replace("HTTP/2 429 ", "HTTP/1.1 429 Too Many Requests"),
        format!("\u{feff}\n\n{THROTTLED}\n\n"),
        format!("HTTP/1.1 100 Continue\r\n\r\n{THROTTLED}"),
        format!("HTTP/1.1 200 Connection established\r\n\r\nHTTP/2 307\r\nretry-after: 1\r\n\r\n{THROTTLED}"),
    ] {
        assert_eq!(verdict(&input), verdict(THROTTLED), "{input:?}");
    }
}

#[test]
fn a_bad_paste_is_refused_with_its_place_and_cause() {
    let too_many_headers = format!("HTTP/2 429\n{}", "a: b\n".repeat(1001));
    let cases: [(&[u8], &str); 8] = [
        (b"HTTP/2 200\ra: b\r\r{}", "line 1: lines end in a bare carriage return"),
        (b" \n", "standard input: it is empty"),
        (b"\n{\"error\":{}}", "line 2: expected a status line"),
        (b"HTTP/1.1 Too Many", "line 1: expected a three-digit status"),
        (b"HTTP/2 429\na: b\n{\"error\":{}}", "line 3: expected `name: value`, or a blank line"),
        (b"HTTP/1.1 100 Continue\n\n", "line 2: the input ends after an interim 100"),
        (b"HTTP/2 429\ncontent-encoding: gzip\n\n\x1f\x8b\x08", "line 4: the body is compressed"),
        (too_many_headers.as_bytes(), "line 1002: more than 1000 headers"),
    ];
    for (input, cause) in cases {
        let message = refusal(&[], input);
        assert!(message.contains(cause), "{message}");
    }
    assert!(refusal(&[], vec![b' '; (64 << 20) + 1]).contains("larger than 64 MiB"));
    assert!(refusal(&["no-such-file"], "").contains("cannot open no-such-file"));
}

#[test]
fn a_providers_message_cannot_drive_the_terminal() {
    let words = printed(&[], "HTTP/2 500\n\n{\"error\":\"a\\u001b[2Jb\\nKind: ok\"}");
    assert!(words.contains("Message:   a [2Jb Kind: ok\n"), "{words}");
}

#[test]
fn a_healthy_reply_is_said_to_be_healthy() {
    let answer =
        json!({"choices": [{"message": {"content": "Rate limit exceeded"}, "finish_reason": "stop"}]});
    let input = format!("HTTP/2 200\n\n{answer}");
    assert!(printed(&[], &input).starts_with("Healthy"));
    assert_eq!(
        verdict(&input),
        json!({"status": 200, "path": "/v1/chat/completions", "healthy": true, "kind": null, "retryable": false, "fallback": false,
            "wait_ms": null, "rule": null, "message": null})
    );
}

#[test]
fn a_stream_is_judged_to_its_end() {
    let token = json!({"choices": [{"index": 0, "delta": {"content": "Hi"}}]});
    let error = json!({"error": {"message": "Overloaded"}});
    let stream = |end: &str| {
        verdict(&format!("HTTP/2 200\ncontent-type: text/event-stream\n\ndata: {token}\n\n{end}"))
    };
    assert_eq!(stream("data: [DONE]\n\n")["healthy"], true);
    assert_eq!([&stream("")["kind"], &stream("")["rule"]], ["invalid_response", "stream-guard"]);
    // A paste often loses the blank line that ends its last event.
    assert_eq!(stream(&format!("data: {error}"))["kind"], "overloaded");
}

#[test]
fn each_api_is_told_by_its_shape_or_by_the_path() {
    let events = |data: &[Value]| data.iter().map(|data| format!("data: {data}\n\n")).collect::<String>();
    let candidate = json!({"candidates": [{"content": {"parts": [{"text": "Hi"}]}, "finishReason": "STOP"}]});
    for (body, path) in [
        (events(&[json!({"type": "message_start"}), json!({"type": "message_stop"})]), "/v1/messages"),
        (events(&[json!({"type": "response.completed", "response": {}})]), "/v1/responses"),
        (events(std::slice::from_ref(&candidate)), "?alt=sse"),
        (json!([candidate]).to_string(), ":streamGenerateContent"),
        (json!({"data": [{"embedding": [0.5]}]}).to_string(), "/v1/embeddings"),
    ] {
        let got = verdict(&format!("HTTP/2 200\ncontent-encoding: gzip\n\n{body}"));
        assert!(got["healthy"] == true && got["path"].as_str().unwrap().ends_with(path), "{body}: {got}");
    }
    let scores = "HTTP/2 200\n\n[{\"index\":0,\"score\":0.9}]";
    assert_eq!(verdict(scores)["kind"], "invalid_response");
    assert!(printed(&["--path", "/v1/rerank"], scores).starts_with("Healthy"));
    assert!(refusal(&["--path", "/../x"], scores).contains("--path"));
}

/// Any other status goes straight to the classifier, whose own test reads the whole corpus.
#[test]
fn every_recorded_200_is_explained_as_labelled() {
    for line in include_str!("../../evenkeel-core/fixtures/provider-replies.jsonl").lines() {
        let reply: Value = serde_json::from_str(line).unwrap();
        if reply["status"] != 200 {
            continue;
        }
        let mut input = "HTTP/2 200\n".to_owned();
        for (name, value) in reply["headers"].as_object().unwrap() {
            input += &format!("{name}: {}\n", value.as_str().unwrap());
        }
        let got = verdict(&format!("{input}\n{}", reply["body"].as_str().unwrap()));
        assert_eq!(got["kind"].as_str().unwrap_or("ok"), reply["kind"], "{}", reply["id"]);
    }
}
