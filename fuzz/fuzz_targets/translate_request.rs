//! The request readers and writers: any body is refused with a 400, or becomes valid JSON, the same each time.
#![no_main]

use bytes::Bytes;
use evenkeel_fuzz::{APIS, MODEL_CALLS, exchange};
use http::{Request, Response};

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let [choice, body @ ..] = data else { return };
    let (from, to) = (usize::from(choice % 4), usize::from(choice / 4 % 4));
    let request = Request::post(MODEL_CALLS[from]).body(Bytes::copy_from_slice(body)).unwrap();
    let reply = Response::builder().status(400).body(Vec::new()).unwrap();
    let played = exchange(request, 2, reply, |deployment| deployment.translate_to(APIS[to]));
    assert_eq!(played.got.status(), 400);

    let sent: Vec<_> = played.sent.into_iter().map(|request| request.into_body().into_bytes()).collect();
    if let ([first, second], true) = (&sent[..], from != to) {
        assert_eq!(first, second);
        serde_json::from_slice::<serde::de::IgnoredAny>(first).unwrap();
    }
});
