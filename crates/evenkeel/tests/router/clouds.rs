//! What Bedrock, Vertex and Azure are sent, and how Bedrock's streams and errors come back.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use bytes::Bytes;
use evenkeel::router::{Api, Deployment, Router};
use evenkeel_providers::framing::eventstream::EventStreamDecoder;
use evenkeel_router::{Cloud, SignIn};
use http::Request;
use serde_json::{Value, json};

use crate::script::{Call, Piece, Providers, Step, ok, reply};
use crate::support::{ask, at, chat, over, policy, post, scripted, with_header};

const PLACE: &str = "/v1/projects/p/locations/l";
const MESSAGE: &str = r#"{"type":"message","id":"msg_1","role":"assistant","model":"m","stop_reason":"end_turn",
    "content":[{"type":"text","text":"Paris."}],"usage":{"input_tokens":1,"output_tokens":1}}"#;

fn on(cloud: Cloud, path: &str) -> Deployment {
    Deployment::new(format!("http://a{path}"), policy("a")).cloud(cloud)
}

fn bedrock(steps: &[Step]) -> (Router, Providers) {
    scripted(over([on(Cloud::Bedrock, "")]), &[steps])
}

/// A Messages call with more top-level `fields`, each after a comma.
fn messages(fields: &str) -> Request<Bytes> {
    post("/v1/messages?beta=true", format!(r#"{{"model":"m","messages":[]{fields}}}"#))
}

async fn sent(deployment: Deployment, request: Request<Bytes>) -> Call {
    let (router, providers) = scripted(over([deployment]), &[&[reply(200, MESSAGE)]]);
    let got = ask(&router, request).await;
    providers.calls().into_iter().next().unwrap_or_else(|| panic!("nothing was sent: {got:?}"))
}

fn body(call: &Call) -> Value {
    serde_json::from_str(call.text()).unwrap()
}

fn with_checksum(mut bytes: Vec<u8>) -> Vec<u8> {
    let mut crc = flate2::Crc::new();
    crc.update(&bytes);
    bytes.extend(crc.sum().to_be_bytes());
    bytes
}

fn prelude(length: usize, headers: usize) -> Vec<u8> {
    with_checksum([length, headers].map(|size| u32::try_from(size).unwrap().to_be_bytes()).concat())
}

pub fn frame(headers: [(&str, &str); 2], payload: &Value) -> Vec<u8> {
    // An integer comes first, which must be stepped over.
    let mut head = b"\x01n\x04\0\0\0\x07".to_vec();
    for (name, value) in headers {
        head.extend(
            [&[name.len() as u8], name.as_bytes(), &[7, 0, value.len() as u8], value.as_bytes()].concat(),
        );
    }
    let payload = payload.to_string().into_bytes();
    with_checksum([prelude(16 + head.len() + payload.len(), head.len()), head, payload].concat())
}

pub fn chunk(event: &str) -> Vec<u8> {
    frame([(":message-type", "event"), (":event-type", "chunk")], &json!({"bytes": STANDARD.encode(event)}))
}

pub fn exception(name: &str, message: &str) -> Vec<u8> {
    frame([(":message-type", "exception"), (":exception-type", name)], &json!({"message": message}))
}

fn token(text: &str) -> Vec<u8> {
    chunk(&format!(
        r#"{{"type":"content_block_delta","index":0,"delta":{{"type":"text_delta","text":"{text}"}}}}"#
    ))
}

fn framed(frames: &[Vec<u8>]) -> Step {
    let pieces = frames.iter().flat_map(|frame| [Piece::Text(frame.clone().into()), Piece::Wait(10)]);
    ok().body(pieces).header("content-type", "application/vnd.amazon.eventstream")
}

#[tokio::test(start_paused = true)]
async fn bedrock_has_the_model_in_its_path_and_the_version_in_its_body() {
    let deployment = || on(Cloud::Bedrock, "").model("arn:aws:profile/x");
    let call = sent(deployment(), messages(r#","stream":false,"max_tokens":5"#)).await;
    assert_eq!(call.request.uri(), "http://a/model/arn:aws:profile%2Fx/invoke");
    assert_eq!(call.text(), r#"{"messages":[],"max_tokens":5,"anthropic_version":"bedrock-2023-05-31"}"#);
    assert_eq!(call.request.extensions().get(), Some(&SignIn { cloud: Cloud::Bedrock, region: None }));

    let later = || with_header(messages(r#","stream":true"#), "anthropic-version", "2026-10-21");
    let call = sent(deployment(), later()).await;
    assert!(call.request.uri().path().ends_with("/invoke-with-response-stream"));
    assert_eq!(body(&call), json!({"messages": [], "anthropic_version": "2026-10-21"}));
    let call = sent(deployment().model("us.anthropic.claude-sonnet-4-5-20250929-v1:0"), later()).await;
    assert_eq!(body(&call)["anthropic_version"], "bedrock-2023-05-31");
}

#[tokio::test(start_paused = true)]
async fn betas_that_bedrock_lacks_are_dropped_with_their_fields_and_named() {
    let fields = r#","speed":"fast","context_management":{},
        "system":[{"text":"scope"},{"cache_control":{"type":"ephemeral","scope":"global"}}]"#;
    let betas = "fast-mode-2026-02-01, context-management-2025-06-27,prompt-caching-scope-2026-01-05";
    let (router, providers) = bedrock(&[reply(200, MESSAGE)]);
    let got = ask(&router, with_header(messages(fields), "anthropic-beta", betas)).await;
    let call = &providers.calls()[0];
    let expected = json!({
        "messages": [],
        "context_management": {},
        "system": [{"text": "scope"}, {"cache_control": {"type": "ephemeral"}}],
        "anthropic_version": "bedrock-2023-05-31",
        "anthropic_beta": ["context-management-2025-06-27"],
    });
    assert_eq!((body(call), call.request.headers().get("anthropic-beta")), (expected, None));
    assert_eq!(
        got.header("x-evenkeel-dropped"),
        "system.*.cache_control.scope,speed,fast-mode-2026-02-01,prompt-caching-scope-2026-01-05"
    );

    let call = sent(on(Cloud::Bedrock, "").header("anthropic-beta", "brand-new"), messages("")).await;
    assert_eq!(body(&call)["anthropic_beta"], json!(["brand-new"]));
}

#[tokio::test(start_paused = true)]
async fn a_request_that_bedrock_cannot_take_goes_to_the_next_deployment_or_is_refused() {
    let climbing = |model: &str| post("/v1/messages", json!({"model": model}).to_string());
    for (request, cause) in [
        (messages(r#","mcp_servers":[{}]"#), "mcp_servers"),
        (messages(&r#","a":1"#.repeat(1024)), "at most 1,024 fields"),
        (climbing(".."), "cannot be put in a URL"),
        (climbing("x/../../guardrails"), "cannot be put in a URL"),
        (chat(), "serves this API"),
    ] {
        let (router, providers) = bedrock(&[ok()]);
        let got = ask(&router, request.clone()).await;
        assert!(got.body.contains(cause) && providers.calls().is_empty(), "{got:?}");
        let (router, providers) = scripted(over([on(Cloud::Bedrock, ""), at("b")]), &[&[ok()], &[ok()]]);
        ask(&router, request).await;
        assert!(providers.hosts().starts_with('b'));
    }
}

#[tokio::test(start_paused = true)]
async fn a_cloud_combines_with_translation_and_bedrocks_counts_are_estimated() {
    let turns = r#"{"model":"m","messages":[{"role":"user","content":"Capital of France?"}]}"#;
    let deployment = on(Cloud::Bedrock, "").translate_to(Api::Messages);
    let (router, providers) = scripted(over([deployment]), &[&[reply(200, MESSAGE)]]);
    let got = ask(&router, post("/v1/chat/completions", turns)).await;
    assert!(got.body.contains("choices") && got.body.contains("Paris."), "{got:?}");
    assert_eq!(providers.calls()[0].request.uri(), "http://a/model/m/invoke");

    let (router, providers) = bedrock(&[ok()]);
    let got = ask(&router, post("/v1/messages/count_tokens", turns)).await;
    assert!(
        got.status == 200 && got.body.contains("input_tokens") && providers.calls().is_empty(),
        "{got:?}"
    );
}

#[tokio::test(start_paused = true)]
async fn vertex_has_each_makers_models_below_its_location() {
    let vertex = || on(Cloud::Vertex, PLACE).model("x@1");
    let gemini = "/v1beta/models/m:streamGenerateContent?alt=sse&key=k";
    let version = "vertex-2023-10-16";
    for (request, path, expected) in [
        (
            messages(""),
            "anthropic/models/x@1:rawPredict",
            json!({"messages": [], "anthropic_version": version}),
        ),
        (
            messages(r#","stream":true"#),
            "anthropic/models/x@1:streamRawPredict",
            json!({"messages": [], "stream": true, "anthropic_version": version}),
        ),
        (
            post("/v1/messages/count_tokens", r#"{"model":"m"}"#),
            "anthropic/models/count-tokens:rawPredict",
            json!({"model": "x@1", "anthropic_version": version}),
        ),
        (post(gemini, "{}"), "google/models/x@1:streamGenerateContent?alt=sse", json!({})),
    ] {
        let call = sent(vertex(), request).await;
        assert_eq!(call.request.uri().to_string(), format!("http://a{PLACE}/publishers/{path}"));
        assert_eq!(body(&call), expected);
    }
}

#[tokio::test(start_paused = true)]
async fn a_configured_key_takes_the_place_of_signing_in() {
    for (cloud, path, request, header, value) in [
        (Cloud::Bedrock, "", messages(""), "authorization", "Bearer k"),
        (Cloud::Bedrock, "/anthropic", messages(""), "authorization", "Bearer k"),
        (Cloud::Vertex, PLACE, messages(""), "authorization", "Bearer k"),
        (Cloud::Vertex, PLACE, post("/v1/models/m:generateContent", "{}"), "x-goog-api-key", "k"),
        (Cloud::Azure, "/openai/deployments/d", chat(), "api-key", "k"),
    ] {
        let keyless =
            sent(on(cloud, path), with_header(request.clone(), header, "the caller's")).await.request;
        assert!(keyless.extensions().get::<SignIn>().is_some() && !keyless.headers().contains_key(header));
        let keyed = sent(on(cloud, path).api_key("k"), request).await.request;
        assert!(
            keyed.extensions().get::<SignIn>().is_none() && keyed.headers()[header] == value,
            "{keyed:?}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn cloud_credentials_are_lent_only_to_model_calls() {
    for (cloud, path) in [(Cloud::Bedrock, ""), (Cloud::Vertex, PLACE), (Cloud::Azure, "/openai/v1")] {
        let (router, providers) = scripted(over([on(cloud, path)]), &[&[ok()]]);
        assert_eq!((ask(&router, post("/v1/files", "{}")).await.status, providers.calls().len()), (403, 0));
        sent(on(cloud, path).allow_path("/v1/files"), post("/v1/files", "{}")).await;
    }
    let call = sent(on(Cloud::Bedrock, ""), post("/model/nova/converse", "{}")).await;
    assert_eq!((call.request.uri().path(), call.text()), ("/model/nova/converse", "{}"));
}

#[test]
fn settings_that_a_cloud_cannot_honour_are_refused() {
    let in_region = |cloud, region: &str| at("a").cloud(cloud).region(region);
    for (deployment, setting) in [
        (in_region(Cloud::Bedrock, "US East"), "region"),
        (in_region(Cloud::Vertex, "us-east5"), "region"),
        (on(Cloud::Bedrock, "").apis([Api::Chat]), "apis"),
    ] {
        assert_eq!(over([deployment]).build(Providers::scripted(&[])).unwrap_err().setting(), setting);
    }
}

#[tokio::test(start_paused = true)]
async fn an_exception_before_the_first_token_is_classified_by_its_name() {
    for (name, message, kind) in [
        ("throttlingException", "Too many tokens, please wait before trying again.", "rate_limited"),
        ("validationException", "No.", "invalid_request"),
        ("validationException", "Input is too long for requested model.", "context_length"),
        ("serviceUnavailableException", "No.", "overloaded"),
        ("modelTimeoutException", "No.", "timeout"),
        ("modelStreamErrorException", "No.", "server_error"),
        ("internalServerException", "No.", "server_error"),
        ("brandNewException", "No.", "server_error"),
    ] {
        let (router, _) = bedrock(&[framed(&[exception(name, message)])]);
        let got = ask(&router, messages(r#","stream":true"#)).await;
        assert!(got.kind() == kind && got.body.contains(message), "{name}: {got:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_stream_becomes_events_and_any_cut_in_it_is_visible() {
    let stop = chunk(r#"{"type":"message_stop"}"#);
    let mut flipped = token("evil");
    *flipped.last_mut().unwrap() ^= 1;
    for (rest, is_whole) in [
        (stop.clone(), true),
        (vec![], false),
        (stop[..20].to_vec(), false),
        ([flipped, stop].concat(), false),
        (exception("throttlingException", "No."), false),
    ] {
        let (router, providers) = bedrock(&[framed(&[token("one"), [token("two"), rest].concat()])]);
        let got = ask(&router, messages(r#","stream":true"#)).await;
        assert_eq!((got.header("content-type"), providers.calls().len()), ("text/event-stream", 1));
        assert!(got.body.starts_with("event: content_block_delta\ndata: {"), "{got:?}");
        assert!(got.body.contains(r#""two""#) && !got.body.contains("evil"), "{got:?}");
        assert_eq!(got.body.contains("event: error"), !is_whole, "{got:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn bedrocks_errors_get_anthropics_envelope_and_never_quote_the_session_token() {
    let quoting = "The signature does not match.\n\nThe Canonical String was 'x-amz-security-token:SESSION'";
    for path in ["", "/anthropic"] {
        let refusal = reply(403, &json!({"message": quoting}).to_string());
        let (router, _) = scripted(over([on(Cloud::Bedrock, path)]), &[&[refusal]]);
        let got = ask(&router, messages("")).await;
        let error = &serde_json::from_str::<Value>(&got.body).unwrap()["error"];
        assert_eq!((got.status, got.kind()), (403, "auth"));
        assert_eq!(error["message"], "The signature does not match.");
    }
}

#[test]
fn frames_decode_alike_however_they_are_split() {
    let unknown = frame([(":message-type", "event"), (":event-type", "new")], &json!({}));
    let stream = [chunk("{\n\"type\":\"ping\"}"), unknown, chunk(r#"{"type":"message_stop"}"#)].concat();
    for size in 1..=stream.len() {
        let (mut decoder, mut events) = (EventStreamDecoder::default(), Vec::new());
        stream.chunks(size).for_each(|piece| decoder.push(piece, &mut events).unwrap());
        decoder.finish().unwrap();
        assert_eq!(
            String::from_utf8(events).unwrap(),
            "event: ping\ndata: { \"type\":\"ping\"}\n\nevent: message_stop\ndata: {\"type\":\"message_stop\"}\n\n"
        );
    }
}

#[test]
fn a_damaged_or_oversized_frame_is_refused_at_once() {
    let good = token("x");
    let flipped = (0..good.len()).map(|at| {
        let mut frame = good.clone();
        frame[at] ^= 0x10;
        frame
    });
    let cut_header = with_checksum([prelude(18, 2), vec![9, b'n']].concat());
    let odd = [prelude(26 << 20, 0), prelude(3, 0), prelude(20, 5), cut_header, chunk(r#"{"type":"a\nb"}"#)];
    for frame in flipped.chain(odd) {
        let mut events = Vec::new();
        assert!(EventStreamDecoder::default().push(&frame, &mut events).is_err() && events.is_empty());
    }
}
