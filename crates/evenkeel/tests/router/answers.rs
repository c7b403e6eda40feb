//! What counts as a whole answer, in every format, on default settings.

use std::io::Write;
use std::sync::Arc;

use bytes::Bytes;
use evenkeel::router::{Cache, Router, RouterBuilder};
use evenkeel::{Event, Outcome};
use flate2::Compression;
use flate2::write::{GzEncoder, ZlibEncoder};
use http::Request;
use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::clouds::{chunk, exception, frame};
use crate::grammar::{ALL, CHAT, ends_in_error};
use crate::script::*;
use crate::support::*;

const DONE: &str = "data: [DONE]\n\n";
const NEVER: Piece = Piece::Wait(1 << 40);

fn untuned(count: usize) -> RouterBuilder {
    over(["a", "b"][..count].iter().copied().map(at))
}

/// A router with a cache, and whether each of its requests counted as answered.
fn watched(scripts: &[&[Step]]) -> (Router, Providers, Arc<Mutex<Vec<bool>>>) {
    let outcomes = Arc::new(Mutex::new(Vec::new()));
    let noted = outcomes.clone();
    let builder = untuned(scripts.len()).cache(Cache::new(secs(600))).on_event(move |event| {
        if let Event::Request { outcome, .. } = event {
            noted.lock().push(matches!(outcome, Outcome::Answered));
        }
    });
    let (router, providers) = scripted(builder, scripts);
    (router, providers, outcomes)
}

fn question(path: &str, streams: bool) -> Request<Bytes> {
    let history = [json!({"role": "user", "content": "Hi"})];
    post(path, json!({"model": "m", "stream": streams, "messages": history}).to_string())
}

fn data(event: &Value) -> String {
    format!("data: {event}\n\n")
}

fn bytes(piece: &[u8]) -> Piece {
    Piece::Text(Bytes::copy_from_slice(piece))
}

/// A stream in a format that has no error event of ours. Each whole one uses 1,000 tokens of input and 100 of output.
pub struct Format {
    pub path: &'static str,
    label: &'static str,
    start: Vec<u8>,
    end: Vec<u8>,
    failure: Vec<u8>,
}

impl Format {
    fn step(&self, rest: impl IntoIterator<Item = Piece>) -> Step {
        let start = self.start.chunks(7).map(bytes);
        ok().header("content-type", self.label).body(start.chain([Piece::Wait(100)]).chain(rest))
    }

    pub fn whole(&self) -> Step {
        self.step([bytes(&self.end)])
    }
}

pub fn formats() -> Vec<Format> {
    let converse = |name, event| frame([(":message-type", "event"), (":event-type", name)], &event);
    let framed = |path, start, end| Format {
        path,
        label: "application/vnd.amazon.eventstream",
        start,
        end,
        failure: exception("throttlingException", "Too many requests"),
    };
    let invoked = |start: Value, mut end: Value| {
        end["amazon-bedrock-invocationMetrics"] = json!({"inputTokenCount": 1000, "outputTokenCount": 100});
        framed("/model/m/invoke-with-response-stream", chunk(&start.to_string()), chunk(&end.to_string()))
    };
    let textual = |path, label, wrap: fn(&Value) -> String, start: Value, end: Value| Format {
        path,
        label,
        start: wrap(&start).into(),
        end: wrap(&end).into(),
        failure: wrap(&json!({"error": "Too many requests"})).into(),
    };
    let (line, tokens) =
        (|event: &Value| format!("{event}\n"), json!({"input_tokens": 1000, "output_tokens": 100}));
    vec![
        framed(
            "/model/m/converse-stream",
            converse("contentBlockDelta", json!({"delta": {"text": "Hi"}})),
            [
                converse("messageStop", json!({"stopReason": "end_turn"})),
                converse("metadata", json!({"usage": {"inputTokens": 1000, "outputTokens": 100}})),
            ]
            .concat(),
        ),
        invoked(
            json!({"type": "content_block_delta", "delta": {"text": "Hi"}}),
            json!({"type": "message_stop"}),
        ),
        invoked(json!({"generation": "Hi", "stop_reason": null}), json!({"stop_reason": "stop"})),
        invoked(json!({"outputs": [{"text": "Hi"}]}), json!({"outputs": [{"stop_reason": "stop"}]})),
        Format {
            path: "/v1beta/models/m:streamGenerateContent",
            label: "application/json",
            start: br#"[{"candidates":[{"content":{"parts":[{"text":"\"}]"}]}}]}"#.into(),
            end: br#",{"candidates":[{"finishReason":"STOP"}],
                "usageMetadata":{"promptTokenCount":1000,"totalTokenCount":1100}}]"#
                .into(),
            failure: br#",{"error":{"code":429,"message":"Too many requests"}}"#.into(),
        },
        textual(
            "/api/chat",
            "application/x-ndjson",
            line,
            json!({"message": {"tool_calls": [{"function": {"arguments": {"done": true}}}]}, "done": false}),
            json!({"done": true, "prompt_eval_count": 1000, "eval_count": 100}),
        ),
        textual(
            "/v1/chat",
            "application/stream+json",
            line,
            json!({"is_finished": false, "text": "Hi"}),
            json!({"is_finished": true, "response": {"meta": {"billed_units": tokens}}}),
        ),
        textual(
            "/v2/chat",
            "text/event-stream",
            data,
            json!({"type": "content-delta", "delta": {"message": {"content": {"text": "Hi"}}}}),
            json!({"type": "message-end", "delta": {"finish_reason": "COMPLETE", "usage": {"billed_units": tokens}}}),
        ),
        textual(
            "/v1/complete",
            "text/event-stream",
            data,
            json!({"type": "completion", "completion": "Hi", "stop_reason": null}),
            json!({"type": "completion", "stop_reason": "stop_sequence", "usage": tokens}),
        ),
        textual(
            "/v1/projects/p/locations/l/publishers/mistralai/models/m:streamRawPredict",
            "text/event-stream",
            data,
            json!({"choices": [{"delta": {"content": "Hi"}}]}),
            json!({"choices": [{"finish_reason": "stop"}], "usage": tokens}),
        ),
    ]
}

#[tokio::test(start_paused = true)]
async fn a_stream_in_any_format_that_lacks_its_last_event_ends_in_an_error() {
    for format in formats() {
        let half = &format.end[..20];
        for rest in [vec![], vec![bytes(half)], vec![bytes(b"]")], vec![bytes(&format.failure)]] {
            let (router, providers, outcomes) = watched(&[&[format.step(rest)]]);
            let got = ask(&router, question(format.path, true)).await;
            assert!(
                got.is_broken && got.body.starts_with(&*String::from_utf8_lossy(&format.start)),
                "{got:?}"
            );
            assert!(got.body.contains("evenkeel: ") || got.body.starts_with('['), "{got:?}");
            assert_eq!((providers.calls().len(), &outcomes.lock()[..]), (1, &[false][..]), "{}", format.path);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_stream_in_any_format_is_retried_until_its_first_token_and_ends_at_its_last_event() {
    for format in formats() {
        let failure = if format.start[0] == b'[' {
            [b"[", &format.failure[1..]].concat()
        } else {
            format.failure.clone()
        };
        let whole = format.step([bytes(&format.end), NEVER]).after(1);
        let (router, providers, _) = watched(&[&[whole.clone().body([bytes(&failure)]), whole]]);
        let got = ask(&router, question(format.path, true)).await;
        assert_eq!(got.body, String::from_utf8_lossy(&[format.start, format.end].concat()));
        assert!(!got.is_broken && got.took - got.until_headers < secs(2) && providers.open() == 0, "{got:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_stream_in_an_unknown_format_is_whole_only_if_its_body_ends_well() {
    for (end, is_broken) in [(Piece::Wait(9000), false), (Piece::Reset, true)] {
        let (router, ..) = watched(&[&[events([text("data: {\"words\":\"Hi\"}\n\n"), Piece::Wait(1), end])]]);
        let got =
            ask(&router, question("/v1/projects/p/locations/l/endpoints/e:streamRawPredict", true)).await;
        assert_eq!((got.status, got.is_broken), (200, is_broken));
    }
}

#[tokio::test(start_paused = true)]
async fn a_finished_stream_does_not_wait_on_its_open_connection_unless_a_choice_is_due() {
    for grammar in &ALL {
        let whole = grammar.whole().replace(DONE, "");
        let got = ask(&watched(&[&[events([text(&whole), NEVER])]]).0, grammar.request()).await;
        assert_eq!((got.body, got.is_broken, got.took), (whole, false, secs(1)));
    }
    let first = CHAT.whole().replace(DONE, "");
    let second = CHAT.whole().replace(r#""index":0"#, r#""index":1"#);
    for (rest, is_broken) in [(&*second, false), ("", true)] {
        let (router, ..) = watched(&[&[events([text(&first), Piece::Wait(30_000), text(rest)])]]);
        let got = ask(&router, chat_with(r#","stream":true,"n":2"#)).await;
        assert!(got.is_broken == is_broken && got.body.contains(rest), "{got:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_server_that_puts_a_finish_on_every_chunk_is_not_hurried() {
    let chunk = || {
        text(data(&json!({"candidates": [{"content": {"parts": [{"text": "Hi"}]}, "finishReason": "STOP"}]})))
    };
    let (router, ..) = watched(&[&[events([chunk(), chunk(), Piece::Wait(30_000), chunk()])]]);
    assert_eq!(ask(&router, ALL[3].request()).await.body.matches("Hi").count(), 3);
}

fn arguments(piece: &str) -> String {
    data(&json!({"choices": [{"delta": {"tool_calls": [{"index": 0, "function": {"arguments": piece}}]}}]}))
}

#[tokio::test(start_paused = true)]
async fn done_alone_does_not_finish_half_a_tool_call() {
    for (pieces, is_whole) in
        [([r#"{"a":"}"#, r#""}"#], true), ([r#"{"a":"\"#, r#""}"#], false), (["", ""], false)]
    {
        let stream = pieces.map(arguments).concat() + DONE;
        let got = ask(&watched(&[&[events([text(&stream)])]]).0, CHAT.request()).await;
        assert_eq!((got.body == stream, ends_in_error(&got.body)), (is_whole, !is_whole), "{got:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn blank_tool_arguments_are_not_progress() {
    let pieces: [fn(&str) -> String; 3] = [
        arguments,
        |piece| data(&json!({"type": "response.function_call_arguments.delta", "delta": piece})),
        |piece| data(&json!({"type": "content_block_delta", "delta": {"partial_json": piece}})),
    ];
    for (grammar, piece) in ALL.iter().zip(pieces) {
        for blank in ["", " \t\n"] {
            let start = [text(piece("{")), Piece::Wait(4000), text(piece(r#""a":"#))];
            let stream = events(start.into_iter().chain([Piece::Forever(piece(blank).into(), 700)]));
            let got = ask(&fixed_alone(&[stream]).0, grammar.request()).await;
            assert!(ends_in_error(&got.body) && got.took == secs(9), "{got:?}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn only_a_whole_answer_is_cached_and_an_unfinished_one_counts_as_failed() {
    for (reason, is_cached, is_answered) in [
        ("stop", true, true),
        ("length", false, true),
        ("content_filter", false, true),
        ("model_length", false, false),
        ("server_timeout", false, false),
        ("schema_enforcement_failed", false, false),
    ] {
        let document =
            json!({"choices": [{"message": {"content": "Hi"}, "finish_reason": reason}]}).to_string();
        let stream = CHAT.whole().replace("stop", reason);
        let flowing = events([text(CHAT.token), Piece::Wait(10), text(&stream)]);
        for (step, streams) in [(reply(200, &document), false), (flowing, true)] {
            let (router, providers, outcomes) = watched(&[&[step]]);
            let mut calls = Vec::new();
            for _ in 0..2 {
                let got = ask(&router, question(CHAT.path, streams)).await;
                assert!(got.body.contains(reason), "{reason}: {got:?}");
                calls.push(providers.calls().len());
            }
            // An answer that its provider voids is also asked for again, unless it has begun to flow.
            let is_retried = reason == "schema_enforcement_failed" && !streams;
            assert_eq!((calls[0] > 1, calls[1] == calls[0]), (is_retried, is_cached), "{reason}");
            assert_eq!(*outcomes.lock(), [is_answered; 2], "{reason}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_cut_stream_is_not_cached_after_a_useless_resumption() {
    use evenkeel_router::ResumeWith;
    let cut = events([text(CHAT.token), text(CHAT.token), Piece::Wait(10), Piece::Reset]);
    let builder =
        over([at("a"), at("b").resume_with(ResumeWith::AssistantMessage)]).cache(Cache::new(secs(60)));
    let (router, providers) = scripted(builder, &[&[cut], &[ok()]]);
    for _ in 0..2 {
        assert!(ends_in_error(&ask(&router, question(CHAT.path, true)).await.body));
    }
    assert_eq!(providers.hosts(), "abab");
}

/// Each API's path, and an empty answer whose usage says so.
fn empty_answers() -> Vec<(&'static str, bool, String)> {
    let chat = json!({"choices": [{"message": {"content": ""}, "finish_reason": "stop"}], "usage": {"total_tokens": 0}});
    let gemini = json!({"candidates": [{"finishReason": "STOP"}], "usageMetadata": {"promptTokenCount": 9}});
    let ollama = json!({"message": {"content": ""}, "done": true, "prompt_eval_count": 9});
    let documents = [
        (CHAT.path, chat),
        ("/v1beta/models/m:generateContent", gemini),
        ("/api/chat", ollama),
        ("/v1/embeddings", json!({"object": "list", "data": []})),
        ("/v1beta/models/m:batchEmbedContents", json!({"embeddings": []})),
    ];
    let streams = ALL.iter().map(|grammar| (grammar.path, true, [grammar.preamble, grammar.end].concat()));
    let streams = streams.map(|(path, streams, body)| (path, streams, body.replace(":100}", ":0}")));
    documents.map(|(path, body)| (path, false, body.to_string())).into_iter().chain(streams).collect()
}

fn slowly(body: &str, streams: bool) -> Step {
    let pieces = body.split_inclusive('\n').flat_map(|line| [text(line), Piece::Wait(5)]);
    if streams { events(pieces) } else { reply(200, body) }
}

#[tokio::test(start_paused = true)]
async fn an_empty_answer_is_asked_for_twice_more_and_then_passed_on_uncached() {
    for (path, streams, empty) in empty_answers() {
        let script = [slowly(&empty, streams)];
        for scripts in [&[&script[..]][..], &[&script, &script]] {
            let (router, providers, _) = watched(scripts);
            // However many there are, they mark no deployment as down.
            for round in 1..=20 {
                let got = ask(&router, question(path, streams)).await;
                assert_eq!((got.status, &got.body, got.is_broken), (200, &empty, false));
                assert!(got.took < secs(10), "{got:?}");
                assert!((round + 1..=3 * round).contains(&providers.calls().len()), "{path}");
            }
        }
    }
}

#[tokio::test(start_paused = true)]
async fn an_empty_answer_gives_way_to_a_real_one_and_not_to_a_failure() {
    for (path, streams, empty) in empty_answers() {
        let real = ALL
            .iter()
            .find(|grammar| streams && grammar.path == path)
            .map_or(ANSWER.into(), |one| one.whole());
        for (next, wanted) in [(slowly(&real, streams), &real), (no_credit(), &empty)] {
            let (router, providers, outcomes) = watched(&[&[slowly(&empty, streams), next]]);
            let got = ask(&router, question(path, streams)).await;
            assert_eq!(
                (got.status, got.body.trim_end(), providers.calls().len()),
                (200, wanted.trim_end(), 2)
            );
            assert_eq!(*outcomes.lock(), [*wanted == real]);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn an_empty_answer_does_not_win_a_race() {
    let (path, _, empty) = empty_answers().remove(0);
    let (router, providers, _) = watched(&[&[ok().after(100_000), reply(200, &empty)]]);
    let got = ask(&router, question(path, false)).await;
    assert_eq!((got.status, got.body.as_str()), (200, ANSWER));
    assert_eq!(providers.calls().len(), 4);
}

#[tokio::test(start_paused = true)]
async fn an_answer_with_a_reason_to_be_empty_is_passed_on_at_once() {
    for (role, reason, tokens) in [("tool", "stop", 0), ("user", "length", 0), ("user", "stop", 200)] {
        let usage = json!({"prompt_tokens": 9, "completion_tokens": tokens});
        let answer =
            json!({"choices": [{"message": {"content": ""}, "finish_reason": reason}], "usage": usage});
        let (router, providers, _) = watched(&[&[reply(200, &answer.to_string())]]);
        let request = json!({"model": "m", "messages": [{"role": role, "content": "Hi"}]});
        assert_eq!(ask(&router, post(CHAT.path, request.to_string())).await.status, 200);
        assert_eq!(providers.calls().len(), 1);
    }
}

fn gzip(plain: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(plain).unwrap();
    encoder.finish().unwrap()
}

#[tokio::test(start_paused = true)]
async fn a_reply_that_is_compressed_unasked_is_unpacked_and_checked() {
    let packed = |step: Step, coding, body: &[u8]| {
        step.header("content-encoding", coding).body(body.chunks(9).map(bytes))
    };
    let mut deflate = ZlibEncoder::new(Vec::new(), Compression::fast());
    deflate.write_all(ANSWER.as_bytes()).unwrap();
    let (whole, stream) = (gzip(ANSWER.as_bytes()), CHAT.whole());
    for (step, wanted) in [
        (packed(ok(), "gzip", &whole), ANSWER),
        (packed(ok(), "deflate", &deflate.finish().unwrap()), ANSWER),
        (packed(events([]), "GZIP", &gzip(stream.as_bytes())), &stream),
    ] {
        let got = ask(&alone(&[step]).0, question(CHAT.path, true)).await;
        assert_eq!((&*got.body, got.header("content-encoding")), (wanted, ""));
    }
    let no_credit = gzip(br#"{"error":{"message":"Insufficient balance"}}"#);
    let bomb = Piece::Forever(gzip(&vec![b' '; 1 << 20]).into(), 0);
    for (step, kind) in [
        (packed(ok(), "gzip", &no_credit), "quota_exhausted"),
        (packed(reply(400, ""), "gzip", &no_credit), "quota_exhausted"),
        (packed(ok(), "gzip", &whole[..whole.len() - 4]), "invalid_response"),
        (packed(ok(), "br", &whole), "invalid_response"),
        (packed(ok(), "gzip", b"").body([bomb]), "invalid_response"),
    ] {
        let (router, _) = scripted(over([tuned("a", |policy| policy.max_attempts(1))]), &[&[step]]);
        assert_eq!(ask(&router, chat()).await.kind(), kind);
    }
}
