//! Finishing a stream that is cut after its first token.

use bytes::Bytes;
use evenkeel::router::Deployment;
use evenkeel_router::ResumeWith;
use http::Request;
use serde_json::{Value, json};

use crate::grammar::{ALL, CHAT, Grammar, ends_in_error};
use crate::script::*;
use crate::support::*;

fn able(name: &str) -> Deployment {
    at(name).resume_with(ResumeWith::Prefix)
}

fn request(grammar: &Grammar) -> Request<Bytes> {
    let (message, content) =
        (json!([{"role": "user", "content": "Hello"}]), json!([{"parts": [{"text": "Hello"}]}]));
    let body = match grammar.path {
        "/v1/responses" => json!({"model": "m", "stream": true, "input": message}),
        "/v1/messages" | "/v1/chat/completions" => {
            json!({"model": "m", "stream": true, "messages": message, "max_tokens": 50})
        }
        _ => json!({"contents": content}),
    };
    post(grammar.path, body.to_string())
}

fn saying(grammar: &Grammar, words: &str) -> String {
    let token = grammar
        .token
        .replace("Hi", words)
        .replace(r#""delta":{"text""#, r#""delta":{"type":"text_delta","text""#);
    [grammar.preamble, &token].concat()
}

fn finishing(grammar: &Grammar, words: &str) -> Step {
    events([text(saying(grammar, words)), Piece::Wait(10), text(grammar.end)])
}

fn cut(grammar: &Grammar, words: &str, how: Piece) -> Step {
    events([text(saying(grammar, words)), Piece::Wait(10), how])
}

#[tokio::test(start_paused = true)]
async fn any_cut_in_any_api_is_finished_by_the_deployment_that_can() {
    for grammar in &ALL {
        for how in [Piece::Reset, Piece::Wait(60_000), text(grammar.failure), text("data: {\"half")] {
            let scripts: [&[Step]; 3] =
                [&[cut(grammar, "One", how)], &[ok()], &[finishing(grammar, "One two")]];
            let (router, providers) = scripted(over([at("a"), at("b"), able("c")]), &scripts);
            let got = ask(&router, request(grammar)).await;
            assert!(!got.body.contains("Overloaded") && !ends_in_error(&got.body), "{}", got.body);
            assert_eq!(
                (got.body.matches(r#""One""#).count(), got.body.matches(r#"" two""#).count()),
                (1, 1),
                "{}",
                got.body
            );
            assert_eq!((providers.hosts(), providers.open()), ("ac".into(), 0));
            assert!(providers.calls()[1].text().contains(r#""prefix":true"#));
        }
    }
}

#[cfg(feature = "translate")]
#[tokio::test(start_paused = true)]
async fn a_server_that_speaks_another_api_can_finish_it() {
    for grammar in &ALL[1..] {
        let other =
            at("b").resume_with(ResumeWith::ContinueFinalMessage).translate_to(evenkeel::router::Api::Chat);
        let (router, providers) = scripted(
            over([at("a"), other]),
            &[&[cut(grammar, "One", Piece::Reset)], &[finishing(&CHAT, " two")]],
        );
        let got = ask(&router, request(grammar)).await;
        assert!(got.body.contains(r#"" two""#) && !ends_in_error(&got.body), "{}", got.body);
        let sent: Value = serde_json::from_str(providers.calls()[1].text()).unwrap();
        assert_eq!(
            (&sent["messages"][1]["content"], &sent["continue_final_message"]),
            (&json!("One"), &json!(true))
        );
    }
}

#[tokio::test(start_paused = true)]
async fn the_rest_is_asked_for_twice_and_elsewhere_first() {
    let scripts: [&[Step]; 2] = [
        &[cut(&CHAT, "One", Piece::Reset), cut(&CHAT, " three", Piece::Reset)],
        &[cut(&CHAT, " two", Piece::Reset)],
    ];
    let (router, providers) = scripted(over([able("a"), able("b")]), &scripts);
    assert!(ends_in_error(&ask(&router, request(&CHAT)).await.body));
    assert_eq!(providers.hosts(), "aba");
    let last: Value = serde_json::from_str(providers.calls()[2].text()).unwrap();
    assert_eq!((&last["messages"][1]["content"], &last["max_tokens"]), (&json!("One two"), &json!(48)));
}

#[tokio::test(start_paused = true)]
async fn a_slow_resumption_sends_keep_alives_and_a_refused_one_leaves_the_first_error() {
    let refusal = reply(400, r#"{"error":{"message":"No prefill"}}"#).after(9000);
    let second = able("b").keep_alive(Some(secs(2)));
    let (router, _) = scripted(over([at("a"), second]), &[&[cut(&CHAT, "One", Piece::Reset)], &[refusal]]);
    let got = ask(&router, request(&CHAT)).await;
    assert_eq!(got.body.matches(": keep-alive").count(), 4);
    assert!(ends_in_error(&got.body) && got.body.contains("network"), "{}", got.body);
}

#[tokio::test(start_paused = true)]
async fn the_last_cut_is_blamed_on_the_deployment_that_made_it() {
    let scripts: [&[Step]; 2] = [&[cut(&CHAT, "One", Piece::Reset)], &[cut(&CHAT, " two", Piece::Reset)]];
    let (router, _) = scripted(over([at("a"), able("b")]), &scripts);
    let got = ask(&router, request(&CHAT)).await;
    assert!(ends_in_error(&got.body) && got.body.contains("deployment `b`"), "{}", got.body);
}
