use evenkeel_core::Error;
use http::{HeaderMap, StatusCode};
use serde_json::{Value, json};

use super::*;
use crate::api::Api;

fn error(said: &str) -> Error {
    let body = if said.starts_with(['{', '[']) {
        said.to_owned()
    } else {
        json!({"error": {"message": said}}).to_string()
    };
    Error::from_response(StatusCode::BAD_REQUEST, &HeaderMap::new(), body)
}

fn request(fields: &str) -> Value {
    let mut body: Value = serde_json::from_str(&format!("{{{fields}}}")).unwrap();
    body.as_object_mut().unwrap().entry("messages").or_insert(json!([]));
    body
}

/// Gives what `change` makes of a request with these fields.
fn changed<T>(api: Api, fields: &str, change: impl FnOnce(&mut Draft<'_>) -> T) -> (Value, T) {
    let body = request(fields).to_string();
    let mut draft = Draft::new(Some(api), body.as_bytes(), &HeaderMap::new()).unwrap();
    let result = change(&mut draft);
    (serde_json::from_str(&draft.body.finish()).unwrap(), result)
}

#[test]
fn each_recorded_refusal_gets_its_repair() {
    let mut wrong = Vec::new();
    for line in include_str!("../../fixtures/refusals.tsv").lines().filter(|line| line.contains('\t')) {
        let [api, sent, said, wanted] = line.split('\t').collect::<Vec<_>>()[..] else { panic!("{line}") };
        let (after, lessons) =
            changed(Api::from_name(api).unwrap(), sent, |draft| diagnose(&error(said), draft));
        let cuts = lessons.iter().any(|lesson| lesson.repair == Repair::CutAtStops);
        if after != request(if matches!(wanted, "same" | "cut") { sent } else { wanted })
            || cuts != (wanted == "cut")
        {
            wrong.push(format!("{said}\n  gave {after}"));
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

#[test]
fn a_lesson_holds_only_for_requests_that_would_be_refused_too() {
    let long = |cap: u32, bytes| format!(r#""max_tokens":{cap},"system":"{}""#, "x".repeat(bytes));
    for (refused, said, alike, unlike) in [
        (&*long(9000, 50_000), "max_tokens must be at most 312", &*long(500, 60_000), &*long(9000, 9000)),
        (
            r#""temperature":0,"top_p":0.9"#,
            "top_p must be 1 when using greedy sampling",
            r#""temperature":0,"top_p":0.9"#,
            r#""temperature":0.7,"top_p":0.9"#,
        ),
        (r#""top_p":5"#, "Invalid parameter: top_p", r#""top_p":5"#, r#""top_p":0.5"#),
        (r#""top_k":-3.0"#, "A top_k of -3 is not allowed", r#""top_k":-3.0"#, r#""top_k":3"#),
        (r#""stop":["a","b"]"#, "len(stop) > 1 is not supported", r#""stop":["a","b"]"#, r#""stop":["a"]"#),
        (
            r#""service_tier":"flex""#,
            "service_tier `flex` is not available",
            r#""service_tier":"flex","n":1"#,
            r#""service_tier":"priority""#,
        ),
        (
            r#""temperature":1,"top_p":0.5"#,
            "temperature and top_p cannot both be set",
            r#""top_p":1,"temperature":0"#,
            r#""top_p":0.5"#,
        ),
        (
            r#""temperature":0,"reasoning_effort":"high""#,
            "Unsupported parameter: 'temperature'",
            r#""temperature":1,"reasoning_effort":"low""#,
            r#""temperature":0,"reasoning_effort":"none""#,
        ),
        (
            r#""anthropic_beta":["good","bad"]"#,
            "invalid beta flag",
            r#""anthropic_beta":["good","bad"]"#,
            r#""anthropic_beta":["good"]"#,
        ),
        (
            r#""context_management":{}"#,
            "context_management: Extra inputs are not permitted",
            r#""context_management":{"a":1}"#,
            r#""context_management":{},"anthropic_beta":["its-own"]"#,
        ),
        (
            r#""max_tokens":9000"#,
            "Requests with max_tokens > 4096 must have `stream`=true, when that long",
            r#""max_tokens":5000"#,
            r#""max_tokens":9000,"stream":true"#,
        ),
        (
            r#""thinking":{"type":"adaptive"}"#,
            "adaptive thinking is not supported",
            r#""thinking":{"type":"adaptive"}"#,
            r#""thinking":{"type":"enabled"}"#,
        ),
        (
            r#""stream_options":{"x":1}"#,
            "Unknown parameter: 'stream_options.x'",
            r#""stream_options":{"x":1}"#,
            r#""stream_options":{"include_usage":true}"#,
        ),
    ] {
        let (_, lessons) = changed(Api::Chat, refused, |draft| diagnose(&error(said), draft));
        let holds = |fields| changed(Api::Chat, fields, |draft| lessons[0].holds_for(draft)).1;
        assert_eq!((lessons.len(), holds(alike), holds(unlike)), (1, true, false), "{said}");
    }
}

#[test]
fn an_error_that_quotes_the_callers_words_teaches_nothing() {
    for words in ["Unknown parameter: temperature", "field temperature"] {
        let fields = format!(r#""temperature":0.5,"service_tier":"{words}""#);
        let said = format!("Unsupported: {words} (parameter service_tier)");
        let (_, lessons) = changed(Api::Chat, &fields, |draft| diagnose(&error(&said), draft));
        assert!(!lessons.is_empty() && !lessons[0].is_trusted, "{lessons:?}");
    }
}

#[test]
fn a_huge_list_of_betas_is_repaired_and_not_kept() {
    let fields = format!(r#""anthropic_beta":["{}"]"#, "b".repeat(3000));
    let (after, lessons) =
        changed(Api::Messages, &fields, |draft| diagnose(&error("invalid beta flag"), draft));
    assert_eq!((after, lessons[0].is_trusted), (request(""), false));
}

#[test]
fn refused_reasoning_is_told_from_a_refused_setting() {
    for (said, is_about_history) in [
        (r#"{"error":{"message":"No.","code":"invalid_encrypted_content"}}"#, true),
        ("messages.1.content.0: Invalid `signature` in `thinking` block", true),
        (
            "`thinking` or `redacted_thinking` blocks in the latest assistant message cannot be modified.",
            true,
        ),
        ("Unable to submit request because Thought signature is not valid.", true),
        ("Item with id 'rs_01' not found. Items are not persisted when `store` is set to false.", true),
        ("Corrupted thought signature.", true),
        ("The encrypted content VPy0...8OA= could not be verified.", true),
        ("reasoning `encrypted_content` was not issued to this caller", true),
        ("adaptive thinking is not supported on this model", false),
        ("The request signature we calculated does not match", false),
    ] {
        assert_eq!(refuses_reasoning(&error(said)), is_about_history, "{said}");
    }
}

#[test]
fn a_model_of_another_kind_gets_its_own_fields() {
    let in_tool_loop = r#""max_tokens":9000,"messages":[{"role":"assistant","content":[{"type":"tool_use"}]},
        {"role":"user","content":[{"type":"tool_result"}]}]"#;
    for (api, asked, model, sent, wanted) in [
        (
            Api::Chat,
            "qwen3",
            "gpt-6.2-sol",
            r#""max_tokens":9,"top_p":1,"reasoning_effort":"none""#,
            r#""max_completion_tokens":9,"reasoning_effort":"low""#,
        ),
        (
            Api::Chat,
            "gpt-6-sol",
            "mistral-large-latest",
            r#""max_completion_tokens":9,"store":true,"seed":1"#,
            r#""max_tokens":9,"random_seed":1"#,
        ),
        (
            Api::Chat,
            "fast",
            "deepseek-flash",
            r#""tool_choice":"required""#,
            r#""tool_choice":"required","thinking":{"type":"disabled"}"#,
        ),
        (
            Api::Chat,
            "gpt-6-sol",
            "house-model",
            r#""max_tokens":999999,"top_p":1"#,
            r#""max_tokens":999999,"top_p":1"#,
        ),
        (Api::Chat, "gpt-6.2-sol", "gpt-6.1-sol", r#""max_tokens":9"#, r#""max_tokens":9"#),
        (
            Api::Messages,
            "claude-opus-5-5",
            "claude-haiku-4-5",
            r#""max_tokens":128000,"thinking":{"type":"adaptive"},"output_config":{"effort":"low"}"#,
            r#""max_tokens":64000,"thinking":{"type":"enabled","budget_tokens":2048},"output_config":{}"#,
        ),
        (
            Api::Messages,
            "claude-opus-5-5",
            "claude-haiku-4-5",
            r#""max_tokens":1000,"thinking":{"type":"adaptive"}"#,
            r#""max_tokens":1000"#,
        ),
        (
            Api::Messages,
            "claude-opus-5-5",
            "claude-haiku-4-5",
            &*format!(r#"{in_tool_loop},"thinking":{{"type":"adaptive"}}"#),
            in_tool_loop,
        ),
        (
            Api::Messages,
            "claude-haiku-4-5",
            "claude-opus-5-6",
            r#""thinking":{"type":"disabled"},"top_k":1"#,
            r#""output_config":{"effort":"low"}"#,
        ),
    ] {
        let repairs = first_guess(api, asked, model, request(sent).to_string().as_bytes()).unwrap();
        let (after, _) = changed(api, sent, |draft| repairs.iter().all(|repair| draft.apply(repair)));
        assert_eq!(after, request(wanted), "{model}");
    }
}
