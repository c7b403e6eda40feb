//! Failures that are easy to take for something else.

use crate::grammar::{CHAT, ends_in_error};
use crate::script::*;
use crate::support::*;

const FLAT_ERRORS: [&str; 4] = [
    r#"{"code":500,"message":"Internal error"}"#,
    r#"{"type":"error","message":"Internal error"}"#,
    r#"{"detail":"Internal error"}"#,
    r#"{"base_resp":{"status_code":1013,"status_msg":"internal error"}}"#,
];

#[tokio::test(start_paused = true)]
async fn a_chat_answer_that_the_server_gave_up_on_is_not_whole() {
    let cuts = ["abort", "insufficient_system_resource", "network_error"]
        .map(|reason| format!(r#"{{"choices":[{{"index":0,"finish_reason":"{reason}"}}]}}"#));
    for failure in cuts.iter().map(String::as_str).chain(FLAT_ERRORS) {
        assert_eq!(ask(&alone(&[reply(200, failure), ok()]).0, chat()).await.body, ANSWER);

        let stream = events([text(CHAT.token), text(format!("data: {failure}\n\ndata: [DONE]\n\n"))]);
        let got = ask(&alone(&[stream]).0, CHAT.request()).await;
        assert!(ends_in_error(&got.body) && !got.body.contains("[DONE]"), "{got:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn an_error_with_no_error_field_is_not_an_embedding() {
    for answer in [
        r#"{"code":20000,"message":"done","data":[{"embedding":[1]}]}"#,
        r#"{"vectors":[[1]],"base_resp":{"status_code":0,"status_msg":"success"}}"#,
    ] {
        for failure in FLAT_ERRORS {
            let (router, _) = alone(&[reply(200, failure), reply(200, answer)]);
            let got = ask(&router, post("/v1/embeddings", r#"{"model":"m"}"#)).await;
            assert_eq!((got.status, got.body.as_str()), (200, answer), "{failure}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn an_http_error_keeps_its_status_and_wait_when_its_body_breaks() {
    for (end, lost) in [(Piece::Reset, 0), (Piece::Wait(60_000), 5000)] {
        let broken = |step: Step| step.body([text("{"), end.clone()]);
        let (router, providers) = alone(&[broken(rate_limited(20_000)), ok()]);
        assert_eq!(ask(&router, chat()).await.status, 200);
        assert!((20_000..21_000).contains(&(providers.times()[1] - lost)), "{:?}", providers.times());

        let got = ask(&alone(&[broken(reply(401, ""))]).0, chat()).await;
        assert_eq!((got.status, got.kind(), got.header("x-evenkeel-attempts")), (401, "auth", "1"));
    }
}

#[tokio::test(start_paused = true)]
async fn a_switch_of_protocols_is_not_passed_on() {
    let got = ask(&alone(&[reply(101, "")]).0, chat()).await;
    assert_eq!((got.status, got.kind()), (502, "invalid_response"));
}

#[tokio::test(start_paused = true)]
async fn a_body_that_is_not_compressed_is_read_however_that_is_said() {
    for coding in ["identity", "Identity", ""] {
        let failure = reply(200, r#"{"error":{"message":"Overloaded"}}"#).header("content-encoding", coding);
        assert_eq!(ask(&alone(&[failure, ok()]).0, chat()).await.body, ANSWER);
    }
}
