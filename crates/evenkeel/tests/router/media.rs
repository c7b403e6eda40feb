//! Model calls that are not chat: forms, compressed bodies and the clouds' paths.

use std::io::Write;

use bytes::Bytes;
use evenkeel::Price;
use evenkeel::router::{Deployment, Payload, Route, Sending, Transport};
use flate2::write::{GzEncoder, ZlibEncoder};
use http::Request;
use ruzstd::encoding::{CompressionLevel, compress_to_vec};

use crate::script::*;
use crate::support::*;

const UPLOAD: &str = "--cut\r\nContent-Disposition: form-data; name=\"file\"; filename=\"model\"\r\n\r\n\
                      name=\"model\"\r\n\r\n--cu\r\n";
const NEWER_CALLS: [&str; 12] = [
    "/v1/images/generations",
    "/v1/images/edits",
    "/v1/audio/speech",
    "/v1/audio/translations",
    "/v1/decisions",
    "/v1/ocr",
    "/openai/deployments/m/audio/transcriptions",
    "/model/m/invoke",
    "/model/m/count-tokens",
    "/v1beta/interactions",
    "/v1beta/models/m:predict",
    "/v1/projects/p/locations/l/endpoints/openapi/chat/completions",
];

fn field(name: &str, value: &str) -> String {
    format!("--cut\r\ncontent-disposition: form-data; name=\"{name}\"\r\n\r\n{value}\r\n")
}

fn form(path: &str, parts: &[&str]) -> Request<Bytes> {
    with_header(
        post(path, parts.concat() + "--cut--\r\n"),
        "content-type",
        "multipart/form-data; boundary=\"cut\"",
    )
}

fn packed(coding: &str, body: Vec<u8>) -> Request<Bytes> {
    with_header(chat().map(|_| body.into()), "content-encoding", coding)
}

fn zstd(plain: &[u8]) -> Vec<u8> {
    compress_to_vec(plain, CompressionLevel::Fastest)
}

#[tokio::test(start_paused = true)]
async fn every_model_call_is_retried_moved_and_billed() {
    for path in NEWER_CALLS {
        let priced = tuned("b", |policy| policy.price(Price::new(1000.0, 10_000.0)));
        let (router, providers) = scripted(over([at("a"), priced]), &[&[server_error()], &[ok()]]);
        let got = ask(&router, post(path, r#"{"model":"m"}"#)).await;
        assert!(got.status == 200 && providers.hosts().ends_with("ab"), "{path}: {got:?}");
        assert_eq!(got.header("x-evenkeel-cost"), if path.contains("count") { "" } else { "2" }, "{path}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_stored_key_is_lent_to_them_only_when_allowed() {
    for path in NEWER_CALLS {
        let request = || post(path, r#"{"model":"m"}"#);
        let got = ask(&scripted(over([at("a").api_key("k")]), &[&[ok()]]).0, request()).await;
        let advice =
            format!("API key is not allowed for {path}. To allow it, add the path to `allow_paths`.");
        assert!(got.status == 403 && got.body.contains(&advice), "{got:?}");

        let allowed = over([at("a").api_key("k").allow_path(path)]);
        assert_eq!(ask(&scripted(allowed, &[&[ok()]]).0, request()).await.status, 200);
    }
}

#[tokio::test(start_paused = true)]
async fn a_form_takes_its_models_route_and_changes_only_in_its_model() {
    let builder = over([at("a"), at("b").model("large")])
        .route(Route::new("*", ["a"]))
        .route(Route::new("ears", ["b"]));
    let transcript = reply(200, "1\n00:00 --> 00:01\nhello").header("content-type", "text/plain");
    let (router, providers) = scripted(builder, &[&[ok()], &[transcript]]);
    let got = ask(&router, form("/v1/audio/transcriptions", &[UPLOAD, &field("model", "ears")])).await;
    assert!(got.body.ends_with("hello"), "{got:?}");
    // An Azure path names the model, which a plain server wants in the form.
    ask(&router, form("/openai/deployments/ears/audio/transcriptions", &[UPLOAD])).await;

    let (calls, large) = (providers.calls(), field("model", "large"));
    assert_eq!(providers.hosts(), "bb");
    assert_eq!(calls[0].text(), format!("{UPLOAD}{large}--cut--\r\n"));
    assert_eq!(calls[1].text(), format!("{large}{UPLOAD}--cut--\r\n"));
}

#[tokio::test(start_paused = true)]
async fn a_form_that_cannot_be_routed_is_refused() {
    let (router, providers) = alone(&[ok()]);
    let whole = || form("/v1/images/edits", &[UPLOAD, &field("model", "m")]);
    let cuts = (0..whole().body().len() - 2).map(|end| whole().map(|body| body.slice(..end)));
    for request in cuts.chain([form("/v1/images/edits", &[&field("model", "m"), &field("model", "n")])]) {
        assert_eq!(ask(&router, request).await.status, 400);
    }
    assert_eq!(providers.hosts(), "");
}

#[tokio::test(start_paused = true)]
async fn a_compressed_request_is_sent_on_plain() {
    let plain = chat().into_body();
    let mut gzip = GzEncoder::new(Vec::new(), flate2::Compression::fast());
    let mut deflate = ZlibEncoder::new(Vec::new(), flate2::Compression::fast());
    gzip.write_all(&plain).and_then(|()| deflate.write_all(&plain)).unwrap();
    let frames = [zstd(&plain[..9]), zstd(&plain[9..])].concat();
    for (coding, body) in
        [("zstd", frames), ("GZIP", gzip.finish().unwrap()), ("deflate", deflate.finish().unwrap())]
    {
        let (router, providers) = alone(&[ok()]);
        assert_eq!(ask(&router, packed(coding, body[..12].to_vec())).await.status, 400, "{coding}");
        assert_eq!(ask(&router, packed(coding, body)).await.status, 200, "{coding}");
        let sent = &providers.calls()[0].request;
        assert_eq!((sent.body(), sent.headers().get("content-encoding")), (&plain, None));
    }
    assert_eq!(ask(&alone(&[ok()]).0, packed("br", plain.into())).await.status, 415);
}

#[tokio::test(start_paused = true)]
async fn unpacked_bodies_keep_to_both_limits() {
    /// Unlike the scripted providers, it keeps no request.
    struct Forgetful;
    impl Transport for Forgetful {
        fn send(&self, _: Request<Payload>) -> Sending<'_> {
            Box::pin(async {
                tokio::time::sleep(secs(1)).await;
                Ok(http::Response::new(ANSWER.to_owned().into()))
            })
        }
    }
    let router = over([at("a")]).max_body(100_000).max_buffered(200_000).build(Forgetful).unwrap();
    let of = |size: usize| packed("zstd", zstd(chat_with(&" ".repeat(size)).body()));
    assert_eq!(ask(&router, of(100_000)).await.status, 413);
    for _ in 0..2 {
        let all = ask_together(&router, [of(90_000), of(90_000), of(90_000)]).await;
        let mut statuses: Vec<_> = all.iter().map(|got| got.status).collect();
        statuses.sort_unstable();
        assert_eq!(statuses, [200, 200, 503]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_clouds_path_arrives_as_the_deployment_needs_it() {
    let azure = "/openai/deployments/d/chat/completions";
    let count = "/v1/projects/p/locations/l/publishers/anthropic/models/count-tokens:rawPredict";
    for (base, path, expected) in [
        ("/team", azure, "/team/openai/deployments/org%2Fbig/chat/completions"),
        ("/team/openai", azure, "/team/openai/deployments/org%2Fbig/chat/completions"),
        ("/v1", azure, "/v1/chat/completions"),
        ("", "/model/m/invoke", "/model/org%2Fbig/invoke"),
        ("", count, count),
    ] {
        let deployment = Deployment::new(format!("http://a{base}"), policy("a")).model("org/big");
        let (router, providers) = scripted(over([deployment]), &[&[ok()]]);
        ask(&router, post(path, r#"{"model":"m"}"#)).await;
        let call = &providers.calls()[0];
        assert_eq!((call.request.uri().path(), call.text()), (expected, r#"{"model":"org/big"}"#));
    }
    let got = ask(&alone(&[reply(200, r#"{"input_tokens":14}"#)]).0, post(count, r#"{"model":"m"}"#)).await;
    assert_eq!(got.status, 200);
}

#[tokio::test(start_paused = true)]
async fn an_escaped_name_in_a_path_finds_its_route() {
    let (router, _) = scripted(over([at("a")]).route(Route::new("nova-v1:0", ["a"])), &[&[ok()]]);
    assert_eq!(ask(&router, post("/model/nova-v1%3A0/invoke", "raw bytes")).await.status, 200);
}

#[tokio::test(start_paused = true)]
async fn vectors_from_invoke_do_not_move_to_another_model() {
    let (router, providers) = scripted(over([at("a"), at("b").model("other")]), &[&[no_credit()], &[ok()]]);
    ask(&router, post("/model/titan-embed/invoke", "{}")).await;
    assert_eq!(providers.hosts(), "a");
}

#[tokio::test(start_paused = true)]
async fn a_batchs_results_are_fetched_through_the_callers_own_base_url() {
    let batch = |base: &str| format!(r#"{{"id":"b1", "results_url": "{base}/messages/batches/b1/results"}}"#);
    let list = |base: &str| format!(r#"{{"data":[{0},{{"results_url":null}},{0}]}}"#, batch(base));
    for (path, body) in
        [("/v1/messages/batches/b1", &batch as &dyn Fn(&str) -> String), ("/v1/messages/batches", &list)]
    {
        let (router, _) = alone(&[reply(200, &body("https://provider.example/team/v1"))]);
        assert_eq!(ask(&router, get(path)).await.body, body("/v1"));
    }
}

#[tokio::test(start_paused = true)]
async fn a_raw_answer_is_retried_if_it_is_empty_and_broken_if_it_shows_a_cut() {
    let wav = "RIFF\x28\0\0\0WAVEfmt 0123456789abcdef0123456789abcdef";
    let list = r#"[{"piece":"a"},{"piece":"b"}]"#;
    for (path, kind, whole, cut_at) in [
        ("/v1/audio/speech", "audio/wav", wav, 40),
        ("/v1/projects/p/locations/l/endpoints/7:streamRawPredict", "application/json", list, 14),
        ("/v1/projects/p/locations/l/endpoints/7:streamRawPredict", "application/octet-stream", list, 14),
    ] {
        let answer = |body| reply(200, body).header("content-type", kind);
        let (router, _) = alone(&[answer(""), answer(whole), answer(&whole[..cut_at])]);
        let got = ask(&router, post(path, r#"{"model":"m"}"#)).await;
        assert_eq!((&*got.body, got.is_broken), (whole, false));
        let got = ask(&router, post(path, r#"{"model":"m"}"#)).await;
        assert!(got.is_broken || got.status != 200, "{kind}: {got:?}");
    }
}
