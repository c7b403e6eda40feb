//! The JSON peek and splice, and paths. The input is a path, a newline and a body.
#![no_main]

use bytes::Bytes;
use evenkeel_fuzz::{MODEL_CALLS, exchange};
use http::{Request, Response};
use serde_json::{Map, Value};

/// Needs escaping in a body, and fits in a path.
const MODEL: &str = "rewritten-\"model\"";

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let newline = data.iter().position(|&byte| byte == b'\n');
    let (path, body) = newline.map_or((MODEL_CALLS[0].as_bytes(), data), |at| (&data[..at], &data[at + 1..]));
    let Ok(request) = Request::post(path).body(Bytes::copy_from_slice(body)) else { return };
    let mut exchange = exchange(request, 1, Response::default(), |deployment| deployment.model(MODEL));
    let Some(sent) = exchange.sent.pop() else { return };

    let uri = sent.uri();
    assert!(uri.host() == Some("provider") && uri.path().starts_with("/base/"), "{uri}");
    assert!(uri.path().split('/').all(|segment| segment != ".."), "{uri}");

    let Ok(mut asked) = serde_json::from_slice::<Map<String, Value>>(body) else { return };
    let mut sent: Map<String, Value> = serde_json::from_slice(&sent.into_body().into_bytes()).unwrap();
    let (_, model) = (asked.remove("model"), sent.remove("model"));
    assert_eq!(sent, asked);
    if path == MODEL_CALLS[0].as_bytes() {
        assert_eq!(model.unwrap(), MODEL);
    }
});
