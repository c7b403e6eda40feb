//! Replies that are judged by their content, whatever their label or their manner.

use evenkeel::router::Cache;

use crate::grammar::{ALL, CHAT, ends_in_error};
use crate::script::*;
use crate::support::*;

const GEMINI: &str = "/v1beta/models/m:generateContent";
const GEMINI_STREAM: &str = "/v1beta/models/m:streamGenerateContent?alt=sse";
const STREAMED: &str = r#"{"model":"m","stream":true}"#;

fn data(json: &str) -> Piece {
    text(format!("data: {json}\n\n"))
}

fn cached(steps: &[Step]) -> (evenkeel::router::Router, Providers) {
    scripted(over([at("a")]).cache(Cache::new(secs(60))), &[steps])
}

#[tokio::test(start_paused = true)]
async fn an_error_line_is_a_cut_and_is_not_cached() {
    let failure = text("error: {\"code\":500,\"message\":\"context shift is disabled\"}\n\ndata: [DONE]\n\n");
    let (router, _) =
        cached(&[events([text(CHAT.token), Piece::Wait(5), failure]), events([text(CHAT.whole())])]);
    let got = ask(&router, CHAT.request()).await;
    assert!(ends_in_error(&got.body) && got.body.contains("context shift"), "{got:?}");
    assert_eq!(ask(&router, CHAT.request()).await.body, CHAT.whole());
}

#[tokio::test(start_paused = true)]
async fn interactions_images_and_audio_end_only_at_their_last_event() {
    for (path, key, token, end) in [
        ("/v1beta/interactions", "event_type", "step.delta", "interaction.completed"),
        ("/v1/images/generations", "type", "image_generation.partial_image", "image_generation.completed"),
        ("/v1/audio/transcriptions", "type", "transcript.text.delta", "transcript.text.done"),
        ("/v1/audio/speech", "type", "speech.audio.delta", "speech.audio.done"),
    ] {
        let event = |name: &str| data(&format!(r#"{{"{key}":"{name}"}}"#));
        for (pieces, is_cut) in [(vec![event(token)], true), (vec![event(token), event(end)], false)] {
            let got = ask(&alone(&[events(pieces)]).0, post(path, STREAMED)).await;
            assert_eq!((got.status, got.body.contains(r#""error":{"#)), (200, is_cut), "{path}: {got:?}");
        }
    }
    let bare = events([data(r#"{"text":"hello"}"#), data("and more")]);
    let got = ask(&alone(&[bare]).0, post("/v1/audio/transcriptions", STREAMED)).await;
    assert!(got.body.ends_with("and more\n\n"), "{got:?}");
}

#[tokio::test(start_paused = true)]
async fn a_botched_turn_is_retried_if_it_is_empty_and_is_never_cached() {
    let turn = |parts: &str, reason: &str| {
        format!(r#"{{"candidates":[{{"content":{{"parts":[{parts}]}},"finishReason":"{reason}"}}]}}"#)
    };
    let (plain, streamed) = (|json: &str| reply(200, json), |json: &str| events([data(json)]));
    for (path, step) in [(GEMINI, plain as fn(&str) -> Step), (GEMINI_STREAM, streamed)] {
        let (words, reason) = (r#"{"text":"hi"}"#, "MALFORMED_FUNCTION_CALL");
        let (router, _) =
            cached(&[turn("", reason), turn(words, reason), turn(words, "STOP")].map(|json| step(&json)));
        assert!(ask(&router, post(path, "{}")).await.body.contains(&turn(words, reason)), "{path}");
        assert!(ask(&router, post(path, "{}")).await.body.contains("STOP"), "{path}");

        let got = ask(&alone(&[step(&turn("", reason))]).0, post(path, "{}")).await;
        assert!(got.status == 502 && got.body.contains(reason), "{got:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn the_content_and_not_the_label_tells_a_stream_from_a_document() {
    for grammar in &ALL {
        let stream = events([text("\n"), text(grammar.token), Piece::Wait(2000), text(grammar.end)]);
        let got =
            ask(&alone(&[stream.header("content-type", "application/json")]).0, grammar.request()).await;
        assert_eq!(
            (got.status, got.until_headers, got.header("content-type")),
            (200, secs(0), "text/event-stream")
        );
    }
    let got = ask(&alone(&[events([text(ANSWER)])]).0, chat()).await;
    assert_eq!((got.body.as_str(), got.header("content-type")), (ANSWER, "application/json"));
}

#[tokio::test(start_paused = true)]
async fn a_hosted_tool_at_work_is_no_stall_but_a_preamble_is() {
    for (grammar, event, status) in [
        (&ALL[1], r#"{"type":"response.web_search_call.searching"}"#, 200),
        (&ALL[1], r#"{"type":"response.output_item.added","item":{"type":"code_interpreter_call"}}"#, 200),
        (&ALL[1], r#"{"type":"response.output_item.added","item":{"type":"message"}}"#, 504),
        (&ALL[1], r#"{"type":"response.in_progress"}"#, 504),
        (&ALL[2], r#"{"type":"content_block_start","content_block":{"type":"web_search_tool_result"}}"#, 200),
        (&ALL[2], r#"{"type":"ping"}"#, 504),
    ] {
        let work = (0..5).flat_map(|_| [data(event), Piece::Wait(4000)]);
        let stream = events(work.chain([text(grammar.token), text(grammar.end)]));
        let (router, _) = scripted(over([fixed("a").keep_alive(None)]), &[&[stream]]);
        let got = ask(&router, grammar.request()).await;
        assert_eq!((got.status, got.body.ends_with(grammar.end)), (status, status == 200), "{event}");
    }
}

#[tokio::test(start_paused = true)]
async fn blank_lines_keep_a_plain_call_alive_for_the_sdk() {
    let padded = |lines, end: &str| {
        ok().body((0..lines).flat_map(|_| [text("\n"), Piece::Wait(1000)]).chain([text(end)]))
    };
    let asked = || with_header(chat(), "x-stainless-read-timeout", "4");
    let failure = r#"{"error":{"code":500,"message":"The server had an error"}}"#;

    let got = ask(&fixed_alone(&[padded(8, ANSWER)]).0, asked()).await;
    assert!(got.until_headers < secs(4) && got.body.starts_with("\n\n") && !got.is_broken, "{got:?}");
    assert_eq!(got.body.trim_start(), ANSWER);

    // An early failure is still retried unseen. A late one, or the attempt's own timeout, breaks the connection.
    assert_eq!(ask(&fixed_alone(&[padded(1, failure), ok()]).0, asked()).await.body, ANSWER);
    for (step, took) in [(padded(8, failure), 8), (padded(99, ANSWER), 10)] {
        let got = ask(&fixed_alone(&[step]).0, asked()).await;
        assert_eq!((got.is_broken, got.body.trim(), got.took), (true, "", secs(took)));
    }
    let strict = with_header(asked(), "x-evenkeel-timeout", "2s");
    assert_eq!(ask(&fixed_alone(&[padded(8, ANSWER)]).0, strict).await.status, 504);
}

#[tokio::test(start_paused = true)]
async fn a_blocked_prompt_reads_the_same_after_keep_alives() {
    let blocked = r#"{"promptFeedback":{"blockReason":"SAFETY"}}"#;
    for step in [events([data(blocked)]), reply(200, blocked)] {
        let (router, _) = scripted(over([at("a").keep_alive(Some(secs(1)))]), &[&[step.after(3000)]]);
        assert_eq!(ask(&router, post(GEMINI_STREAM, "{}")).await.body.trim(), format!("data: {blocked}"));
    }
}
