//! The classifier, waits, quota headers and usage. The input is a status, header lines, a blank line and a body.
#![no_main]

use std::time::Duration;

use bytes::Bytes;
use evenkeel::Error;
use evenkeel::router::Commit;
use evenkeel_fuzz::{MODEL_CALLS, exchange};
use http::{HeaderName, HeaderValue, Request, Response, StatusCode};

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let Some((status, rest)) = data.split_at_checked(3) else { return };
    let Ok(status) = StatusCode::from_bytes(status) else { return };
    let blank = rest.windows(2).position(|pair| pair == b"\n\n");
    let (lines, body) = blank.map_or((&[][..], rest), |at| (&rest[..at], &rest[at + 2..]));
    let mut reply = Response::new(vec![Bytes::copy_from_slice(body)]);
    *reply.status_mut() = status;
    reply.headers_mut().extend(lines.split(|&byte| byte == b'\n').filter_map(|line| {
        let (name, value) = line.split_at(line.iter().position(|&byte| byte == b':')?);
        HeaderName::from_bytes(name).ok().zip(HeaderValue::from_bytes(value[1..].trim_ascii()).ok())
    }));

    let is_packed = reply.headers().contains_key("content-encoding");

    // The second call is paced by whatever the first one learned.
    let request = Request::post(MODEL_CALLS[body.len() % 3]).body(Bytes::from("{}")).unwrap();
    let got = exchange(request, 2, reply, |deployment| deployment.commit(Commit::End)).got;
    match got.extensions().get::<Error>() {
        Some(error) => {
            assert!(!got.status().is_success());
            assert!(error.retry_after().is_none_or(|wait| wait < Duration::from_secs(36 * 86_400)));
        }
        None => assert!(status.is_success() && (is_packed || got.body().as_deref() == Some(body))),
    }
});
