//! The stream translators: how a stream is split changes no verdict, and a failure is never silent.
#![no_main]

use bytes::Bytes;
use evenkeel::router::Commit;
use evenkeel_fuzz::{APIS, MODEL_CALLS, exchange};
use http::{Request, Response};

const REQUESTS: [&str; 4] = [
    r#"{"model":"m","stream":true,"messages":[{"role":"user","content":"hi"}]}"#,
    r#"{"model":"m","stream":true,"input":"hi"}"#,
    r#"{"model":"m","stream":true,"max_tokens":9,"messages":[{"role":"user","content":"hi"}]}"#,
    r#"{"contents":[{"parts":[{"text":"hi"}]}]}"#,
];

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let [choice, stream @ ..] = data else { return };
    let to = usize::from(choice % 4);
    let (from, size) = ((to + 1 + usize::from(choice / 4 % 3)) % 4, usize::from(choice / 12) + 1);
    let play = |size: usize, commit| {
        let request = Request::post(MODEL_CALLS[from]).body(Bytes::from(REQUESTS[from])).unwrap();
        let chunks = stream.chunks(size).map(Bytes::copy_from_slice).collect();
        let reply = Response::builder().header("content-type", "text/event-stream").body(chunks).unwrap();
        exchange(request, 1, reply, |deployment| deployment.translate_to(APIS[to]).commit(commit)).got
    };

    let (whole, split) = (play(usize::MAX, Commit::End), play(size, Commit::End));
    let has_failed = whole.headers().contains_key("x-evenkeel-error");
    assert_eq!(has_failed, split.headers().contains_key("x-evenkeel-error"));
    let flowing = play(size, Commit::Headers).into_body().unwrap();
    if has_failed {
        assert!(flowing.windows(5).any(|word| word == b"error" || word == b"Feedb"));
        return;
    }
    for data in str::from_utf8(&flowing).unwrap().split('\n').filter_map(|line| line.strip_prefix("data: ")) {
        assert!(data == "[DONE]" || serde_json::from_str::<serde::de::IgnoredAny>(data).is_ok(), "{data}");
    }
});
