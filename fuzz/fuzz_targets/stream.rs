//! The stream guard: how a stream is split into chunks changes nothing, and a failure is never silent.
#![no_main]

use bytes::Bytes;
use evenkeel::router::Commit;
use evenkeel_fuzz::{MODEL_CALLS, exchange};
use evenkeel_fuzz_checks::is_passed_whole;
use http::{Request, Response};

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let [choice, stream @ ..] = data else { return };
    let (path, size) = (MODEL_CALLS[usize::from(choice % 4)], usize::from(choice / 4) + 1);
    let play = |size: usize, commit| {
        let request = Request::post(path).body(Bytes::from(r#"{"model":"m","stream":true}"#)).unwrap();
        let chunks = stream.chunks(size).map(Bytes::copy_from_slice).collect();
        let reply = Response::builder().header("content-type", "text/event-stream").body(chunks).unwrap();
        exchange(request, 1, reply, |deployment| deployment.commit(commit)).got
    };

    let (whole, split) = (play(usize::MAX, Commit::End), play(size, Commit::End));
    let kind = whole.headers().get("x-evenkeel-error");
    assert_eq!(kind, split.headers().get("x-evenkeel-error"));
    let flowing = play(size, Commit::Headers).into_body().unwrap();
    if kind.is_none() {
        for passed in [whole.into_body().unwrap(), split.into_body().unwrap(), flowing] {
            assert!(is_passed_whole(stream, &passed));
        }
    } else {
        assert!(flowing.windows(5).any(|word| word == b"error") && flowing.trim_ascii_end() != flowing);
    }
});
