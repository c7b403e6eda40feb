//! Traces, read back with OpenTelemetry's own protobuf types, and the log.

use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest;
use opentelemetry_proto::tonic::common::v1::KeyValue;
use opentelemetry_proto::tonic::common::v1::any_value::Value as Any;
use opentelemetry_proto::tonic::trace::v1::span::SpanKind;
use opentelemetry_proto::tonic::trace::v1::status::StatusCode;
use opentelemetry_proto::tonic::trace::v1::{ResourceSpans, Span};
use prost::Message;
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

use crate::process::{Gateway, until};
use crate::provider::{ANSWER, Provider, SERVER_ERROR};
use crate::wire::{connect, send};

const ENDPOINT: &str = "OTEL_EXPORTER_OTLP_ENDPOINT";
const TRACE: &str = "4bf92f3577b34da6a3ce929d0e0e4736";
const PARENT: &str = "00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01";
const ACCEPTED: (u16, &str) = (200, "");

fn exports(collector: &Provider) -> Vec<ResourceSpans> {
    let decode = |call: http::Request<bytes::Bytes>| {
        assert_eq!(call.uri().path(), "/v1/traces");
        ExportTraceServiceRequest::decode(call.into_body()).unwrap().resource_spans
    };
    collector.calls().into_iter().flat_map(decode).collect()
}

/// Stops the gateway, and gives all that it exported, in the order of starting.
async fn spans_at_exit(mut gateway: Gateway, collector: &Provider) -> Vec<Span> {
    gateway.signal("TERM");
    assert_eq!(gateway.exit_code().await, Some(0));
    let scopes = exports(collector).into_iter().flat_map(|export| export.scope_spans);
    let mut spans: Vec<_> = scopes.flat_map(|scope| scope.spans).collect();
    spans.sort_by_key(|span| span.start_time_unix_nano);
    spans
}

fn object(attributes: &[KeyValue]) -> Value {
    let plain = |pair: &KeyValue| match pair.value.clone().unwrap().value.unwrap() {
        Any::StringValue(text) => json!(text),
        Any::IntValue(number) => json!(number),
        Any::DoubleValue(number) => json!(number),
        Any::BoolValue(flag) => json!(flag),
        other => panic!("{other:?}"),
    };
    attributes.iter().map(|pair| (pair.key.clone(), plain(pair))).collect()
}

fn hex(id: &[u8]) -> String {
    id.iter().map(|byte| format!("{byte:02x}")).collect()
}

async fn read_until(socket: &mut TcpStream, words: &str) {
    let mut seen = Vec::new();
    while !String::from_utf8_lossy(&seen).contains(words) {
        assert!(socket.read_buf(&mut seen).await.unwrap() > 0, "no {words}");
    }
}

#[tokio::test]
async fn a_request_and_its_attempts_are_spans_in_the_callers_trace() {
    let echo = (500, r#"{"error":{"message":"a private prompt broke sk-stored"}}"#);
    let (provider, collector) = (Provider::start(&[echo, ANSWER]).await, Provider::start(&[ACCEPTED]).await);
    let config = provider.deployment("main")
        + "api_key_env = 'KEY'\nmodel = 'large'\nprice = { input = 2, output = 10 }";
    let env =
        [(ENDPOINT, &*collector.url), ("OTEL_EXPORTER_OTLP_HEADERS", "x-team=search"), ("KEY", "sk-stored")];
    let gateway = Gateway::start(&config, &env).await;
    let reply = gateway.chat(&[("traceparent", PARENT), ("tracestate", "shop=7")]).await;
    assert_eq!(reply.status, 200);
    gateway.get("/metrics", &[]).await;

    let spans = spans_at_exit(gateway, &collector).await;
    let [request, failed, answered] = &spans[..] else { panic!("{spans:?}") };
    assert!(spans.iter().all(|span| hex(&span.trace_id) == TRACE && span.kind() == SpanKind::Client));
    assert_eq!((&*request.name, &*hex(&request.parent_span_id)), ("chat gpt-4o", "00f067aa0ba902b7"));
    for (attempt, call) in [failed, answered].into_iter().zip(provider.calls()) {
        assert_eq!((&*attempt.name, &attempt.parent_span_id), ("attempt main", &request.span_id));
        assert_eq!(call.headers()["traceparent"], format!("00-{TRACE}-{}-01", hex(&attempt.span_id)));
        assert_eq!(call.headers()["tracestate"], "shop=7");
    }

    let (mut whole, waste) = (object(&request.attributes), object(&failed.attributes));
    let cost = whole.as_object_mut().unwrap().remove("evenkeel.cost").unwrap().as_f64().unwrap();
    assert!((cost - 0.003 - waste["evenkeel.cost"].as_f64().unwrap()).abs() < 1e-9);
    let expected = json!({
        "gen_ai.operation.name": "chat", "gen_ai.provider.name": "openai", "gen_ai.request.model": "gpt-4o",
        "gen_ai.usage.input_tokens": 1000, "gen_ai.usage.output_tokens": 100,
        "evenkeel.deployment": "main", "evenkeel.attempts": 2, "evenkeel.cache": "miss",
        "evenkeel.request_id": reply.header("x-evenkeel-request-id"),
    });
    assert_eq!(whole, expected);
    let port: u16 = provider.url.rsplit(':').next().unwrap().parse().unwrap();
    let expected = json!({
        "gen_ai.request.model": "large", "server.address": "127.0.0.1", "server.port": port,
        "evenkeel.deployment": "main", "evenkeel.attempt": 2, "evenkeel.cost": 0.003,
    });
    assert_eq!(object(&answered.attributes), expected);
    assert_eq!(
        (&waste["error.type"], &waste["http.response.status_code"]),
        (&json!("server_error"), &json!(500))
    );
    let statuses: Vec<_> = spans.iter().map(|span| span.status.clone().unwrap().code()).collect();
    assert_eq!(statuses, [StatusCode::Unset, StatusCode::Error, StatusCode::Unset]);
    assert!(request.events[0].name.contains("retrying in"));

    let everything = format!("{:?}", exports(&collector));
    assert!(!everything.contains("private") && !everything.contains("sk-stored"));
    assert_eq!(collector.calls()[0].headers()["x-team"], "search");
    assert_eq!(
        object(&exports(&collector)[0].resource.clone().unwrap().attributes)["service.name"],
        "evenkeel"
    );
}

#[tokio::test]
async fn a_streams_spans_last_as_long_as_it_does() {
    let (listener, collector) =
        (TcpListener::bind("127.0.0.1:0").await.unwrap(), Provider::start(&[ACCEPTED]).await);
    let config = format!("[deployments.main]\nbase_url = 'http://{}/v1'", listener.local_addr().unwrap());
    let gateway = Gateway::start(&config, &[(ENDPOINT, &collector.url)]).await;

    let (mut caller, body) = (connect(gateway.port).await, r#"{"model":"m","stream":true}"#);
    let head = "POST /v1/chat/completions HTTP/1.1\r\nhost: localhost\r\nconnection: close\r\ncontent-length";
    caller.write_all(format!("{head}: {}\r\n\r\n{body}", body.len()).as_bytes()).await.unwrap();
    let mut provider = listener.accept().await.unwrap().0;
    read_until(&mut provider, body).await;
    let start = "HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\n\r\n\
                 data: {\"choices\":[{\"delta\":{\"content\":\"Hello\"}}]}\n\n";
    provider.write_all(start.as_bytes()).await.unwrap();
    read_until(&mut caller, "Hello").await;
    assert_eq!(send(gateway.port, "POST", "/v1/chat/completions", &[], "not JSON").await.status, 400);
    drop(provider);
    read_until(&mut caller, "invalid_response").await;

    let spans = spans_at_exit(gateway, &collector).await;
    let [request, attempt, meanwhile] = &spans[..] else { panic!("{spans:?}") };
    for span in [request, attempt] {
        assert!(span.end_time_unix_nano > meanwhile.end_time_unix_nano);
        assert_eq!(object(&span.attributes)["error.type"], "invalid_response");
    }
    assert_eq!(object(&request.attributes)["gen_ai.request.stream"], true);
    assert!(object(&attempt.attributes)["evenkeel.first_token_seconds"].is_f64());
}

#[tokio::test]
async fn the_callers_sampling_is_obeyed_and_a_bad_traceparent_starts_a_new_trace() {
    let (provider, collector) = (Provider::start(&[ANSWER]).await, Provider::start(&[ACCEPTED]).await);
    let env = [(ENDPOINT, &*collector.url), ("OTEL_SERVICE_NAME", "edge")];
    let gateway = Gateway::start(&provider.deployment("main"), &env).await;
    gateway.chat(&[("traceparent", &PARENT.replace("-01", "-00"))]).await;
    gateway.chat(&[("traceparent", "nonsense")]).await;

    let spans = spans_at_exit(gateway, &collector).await;
    assert_eq!((spans.len(), spans[0].parent_span_id.len()), (2, 0));
    let sent: Vec<_> = provider.calls().iter().map(|call| call.headers().clone()).collect();
    assert!(sent[0]["traceparent"].to_str().unwrap().ends_with("-00"));
    assert!(sent[1]["traceparent"].to_str().unwrap().contains(&hex(&spans[0].trace_id)));
    assert!(!sent[1].contains_key("tracestate"));
    assert_eq!(object(&exports(&collector)[0].resource.clone().unwrap().attributes)["service.name"], "edge");
}

#[tokio::test]
async fn with_traces_off_a_traceparent_passes_through() {
    let (provider, collector) = (Provider::start(&[ANSWER]).await, Provider::start(&[ACCEPTED]).await);
    let on = (ENDPOINT, &*collector.url);
    let cases: [(&[_], _); 6] = [
        (&[], ""),
        (&[on, ("OTEL_SDK_DISABLED", "true")], ""),
        (&[on, ("OTEL_TRACES_EXPORTER", "none")], ""),
        (&[on, ("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc")], "only http/protobuf"),
        (&[on, ("OTEL_EXPORTER_OTLP_TIMEOUT", "5s")], "OTEL_EXPORTER_OTLP_TIMEOUT must be in milliseconds"),
        (&[(ENDPOINT, "127.0.0.1")], "OTEL_EXPORTER_OTLP_ENDPOINT must be a URL"),
    ];
    for (env, complaint) in cases {
        let gateway = Gateway::start(&provider.deployment("main"), env).await;
        gateway.chat(&[("traceparent", PARENT)]).await;
        assert_eq!(provider.calls().last().unwrap().headers()["traceparent"], PARENT);
        assert!(gateway.log().contains(complaint), "{}", gateway.log());
        assert_eq!(spans_at_exit(gateway, &collector).await, []);
    }
}

#[tokio::test]
async fn a_collector_that_hangs_holds_up_no_call_and_no_exit_and_the_queue_is_bounded() {
    let (provider, collector) = (Provider::start(&[ANSWER]).await, Provider::start(&[ACCEPTED]).await);
    let env = [
        (ENDPOINT, &*collector.url),
        ("OTEL_BSP_MAX_QUEUE_SIZE", "8"),
        ("OTEL_BSP_MAX_EXPORT_BATCH_SIZE", "4"),
        ("OTEL_EXPORTER_OTLP_TIMEOUT", "600000"),
    ];
    let hung = collector.gate.write().await;
    let gateway = Gateway::start(&provider.deployment("main"), &env).await;
    for _ in 0..30 {
        assert_eq!(gateway.chat(&[]).await.status, 200);
    }
    drop(hung);
    let kept = spans_at_exit(gateway, &collector).await.len();
    assert!((4..=14).contains(&kept), "{kept} of 60 spans");

    let _hung = collector.gate.write().await;
    let mut gateway = Gateway::start(&provider.deployment("main"), &env).await;
    gateway.chat(&[]).await;
    gateway.signal("TERM");
    assert_eq!(gateway.exit_code().await, Some(0));
    assert!(gateway.log().contains("did not reach the trace collector"));
}

#[tokio::test]
async fn a_failing_collector_is_logged_once_and_so_is_its_return() {
    let provider = Provider::start(&[ANSWER]).await;
    let collector = Provider::start(&[(401, ""), (401, ""), ACCEPTED]).await;
    let env = [(ENDPOINT, &*collector.url), ("OTEL_BSP_SCHEDULE_DELAY", "10")];
    let gateway = Gateway::start(&provider.deployment("main"), &env).await;
    until("its return", async || {
        gateway.chat(&[]).await;
        gateway.log().contains("accepts spans again").then_some(())
    })
    .await;
    assert_eq!(gateway.log().matches("to the trace collector: HTTP 401").count(), 1);
}

#[tokio::test]
async fn every_line_of_the_json_log_is_one_object() {
    let (provider, folder) = (Provider::start(&[SERVER_ERROR, ANSWER]).await, tempfile::tempdir().unwrap());
    std::fs::write(folder.path().join("c.toml"), provider.deployment("main")).unwrap();
    let gateway = Gateway::start_in(folder, &["--config", "c.toml", "--log-format", "json"], &[]).await;
    let model = "two\nlines\" {";
    send(gateway.port, "POST", "/v1/chat/completions", &[], &json!({ "model": model }).to_string()).await;

    let lines: Vec<Value> = gateway.log().lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let [_listening, retry] = &lines[..] else { panic!("{lines:?}") };
    assert_eq!(json!([retry["level"], retry["deployment"], retry["model"]]), json!(["WARN", "main", model]));
    assert!(retry["timestamp"].is_string() && retry["message"].as_str().unwrap().contains("server_error"));
}
