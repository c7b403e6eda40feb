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

#[tokio::test(start_paused = true)]
async fn a_long_answer_is_kept_for_resuming_only_while_there_is_memory_for_it() {
    let start = saying(&CHAT, &"word ".repeat(20_000));
    for (max_buffered, is_finished) in [(64 << 20, true), (1 << 20, false)] {
        let pieces = (0..15).flat_map(|_| [text(start.clone()), Piece::Wait(10)]).chain([Piece::Reset]);
        let scripts: [&[Step]; 2] = [&[events(pieces)], &[finishing(&CHAT, "and the end")]];
        let (router, _) = scripted(over([at("a"), able("b")]).max_buffered(max_buffered), &scripts);
        let mut body = router.call(request(&CHAT)).await.into_body();
        let (mut most_used, mut is_whole) = (0, true);
        while let Some(frame) = http_body_util::BodyExt::frame(&mut body).await {
            most_used = most_used.max(router.memory().used() as u64);
            is_whole &= frame.is_ok();
        }
        let memory = router.memory().clone();
        drop((body, router));
        assert!((500_000..=max_buffered).contains(&most_used), "{most_used}");
        assert_eq!((is_whole, memory.used()), (is_finished, 0));
    }
}
