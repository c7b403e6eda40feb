use std::collections::{BTreeSet, HashMap};

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde::Deserialize;
use serde_json::json;

use super::*;
use crate::ErrorKind::*;

/// Sun, 06 Nov 1994 08:49:37 GMT.
const NOW: Duration = Duration::from_secs(784_111_777);

fn read(status: u16, headers: &[(&str, &str)], body: impl AsRef<[u8]>) -> Classification {
    let headers = headers.iter().map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap()));
    let status = StatusCode::from_u16(status).unwrap();
    classify(status, &headers.collect(), body.as_ref(), SystemTime::UNIX_EPOCH + NOW)
}

fn saying(message: &str) -> String {
    json!({"error": {"message": message}}).to_string()
}

fn coded(code: &str) -> String {
    json!({"type": "error", "error": {"type": code, "message": "No."}}).to_string()
}

fn wait_ms(verdict: &Classification) -> Option<u64> {
    verdict.wait.map(|wait| (wait.as_secs_f64() * 1000.0).round() as u64)
}

#[derive(Deserialize)]
struct Recorded {
    id: String,
    status: u16,
    headers: HashMap<String, String>,
    body: String,
    stream: bool,
    kind: String,
    wait_ms: Option<u64>,
}

impl Recorded {
    fn failures() -> impl Iterator<Item = Self> {
        let lines = include_str!("../../fixtures/provider-replies.jsonl").lines();
        lines.map(|line| serde_json::from_str::<Self>(line).unwrap()).filter(|reply| reply.kind != "ok")
    }

    /// Of a stream, the classifier is given the event that failed, which is the last.
    fn verdict(&self) -> Classification {
        let mut events = self.body.lines().filter_map(|line| line.strip_prefix("data: "));
        let body = if self.stream { events.rfind(|data| *data != "[DONE]").unwrap() } else { &self.body };
        let headers: Vec<_> = self.headers.iter().map(|(name, value)| (&**name, &**value)).collect();
        read(self.status, &headers, body)
    }
}

/// Made-up replies for what no recorded one shows, each with the row that must decide it.
fn examples() -> Vec<(&'static str, ErrorKind, Classification)> {
    let plain = |status, body: String| read(status, &[], body);
    let in_flight = json!({"error": {"metadata": {"limit_source": "openrouter_in_flight_budget"}}});
    let long_id = json!({"error": {"code": "string_above_max_length",
        "message": "Invalid 'messages[1].tool_calls[0].id': string too long."}});
    vec![
        ("redirect", InvalidRequest, plain(307, saying("Rate limit exceeded"))),
        ("in-flight-budget", RateLimited, plain(402, in_flight.to_string())),
        ("bad-link", InvalidRequest, plain(400, saying("Failed to download image: 429 Too Many Requests"))),
        ("bad-schema", InvalidRequest, plain(400, saying("Invalid schema for function 'no_credits'"))),
        ("field-too-long", InvalidRequest, plain(400, long_id.to_string())),
        ("shut-out", Auth, plain(403, saying("Your account was suspended under our usage policies."))),
        ("quota-with-wait", RateLimited, plain(403, saying("Quota exceeded. Try again in 20 seconds."))),
        ("limit-with-wait", RateLimited, plain(429, saying("You used your capacity. It resets after 2s."))),
        ("long-wait", QuotaExhausted, read(429, &[("retry-after", "3600")], "")),
        ("slow-down", RateLimited, plain(429, saying("Rate limit exceeded. Top up today for more."))),
        ("timed-out", Timeout, plain(200, coded("timeout_error"))),
        ("permission-code", Auth, plain(200, coded("access_denied"))),
        ("unavailable-code", Overloaded, plain(200, coded("service_unavailable_error"))),
        ("request-code", InvalidRequest, plain(200, coded("BadRequestError"))),
        ("broad-code", InvalidRequest, plain(500, coded("invalid_request_error"))),
        ("anything-else", ServerError, plain(200, coded("oops"))),
        ("about-funds", QuotaExhausted, plain(400, saying("There is an outstanding invoice."))),
        ("about-key", Auth, plain(400, saying("This API key was reported as leaked."))),
        ("about-length", ContextLength, plain(500, saying("9000 tokens of history do not fit."))),
        ("about-content", ContentFiltered, plain(500, saying("The prompt goes against our guidelines."))),
        ("about-setting", InvalidRequest, plain(500, saying("Conversation roles must alternate."))),
        ("anything-else", ServerError, plain(500, saying("Image generation failed: unknown error"))),
        ("status-overloaded", Overloaded, plain(503, saying("The model is not running."))),
        ("try-later", ServerError, plain(400, saying("Something went wrong. Please try again later."))),
        ("status-auth", Auth, plain(500, saying("Upstream answered with status code: 403"))),
        ("status-4xx", InvalidRequest, plain(400, saying("`top_k` is deprecated for this model."))),
        ("status-413", RequestTooLarge, plain(413, "<html>nginx</html>".into())),
        ("status-429", RateLimited, plain(429, String::new())),
        ("status-transient", ServerError, plain(409, String::new())),
        ("told-to-retry", ServerError, read(400, &[("x-should-retry", "true")], "")),
    ]
}

#[test]
fn every_recorded_reply_gets_its_kind_and_wait() {
    let mut wrong = Vec::new();
    for reply in Recorded::failures() {
        let verdict = reply.verdict();
        let (got, wanted) = ((verdict.kind.as_str(), wait_ms(&verdict)), (&*reply.kind, reply.wait_ms));
        if got != wanted {
            wrong.push(format!("{}: {got:?} by {}, not {wanted:?}", reply.id, verdict.rule));
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

#[test]
fn each_example_is_decided_by_its_row() {
    for (rule, kind, verdict) in examples() {
        assert_eq!((verdict.rule, verdict.kind), (rule, kind));
    }
}

/// A row that matched has run all its conditions, so this also proves that every pattern compiles.
#[test]
fn every_row_decides_some_reply() {
    let recorded = Recorded::failures().map(|reply| reply.verdict().rule);
    let used: BTreeSet<_> = recorded.chain(examples().iter().map(|(.., verdict)| verdict.rule)).collect();
    let idle: Vec<_> =
        rules::RULES.iter().map(|rule| rule.name).filter(|name| !used.contains(name)).collect();
    assert!(idle.is_empty(), "no reply reaches {idle:?}");
}

#[test]
fn an_error_is_read_in_every_dialects_event() {
    let error = json!({"code": "rate_limit_exceeded", "message": "Try again in 2s."});
    for event in [
        json!({"error": error}),
        json!([{"error": error}]),
        json!({"type": "error", "code": error["code"], "message": error["message"]}),
        json!({"type": "response.failed", "response": {"status": "failed", "error": error}}),
        json!({"choices": [{"index": 0, "message": {"content": "out of credits"}, "error": error}]}),
    ] {
        let verdict = read(200, &[], event.to_string());
        assert_eq!((verdict.kind, wait_ms(&verdict)), (RateLimited, Some(2000)), "{event}");
        assert_eq!(verdict.message, "Try again in 2s.");
    }
}

#[test]
fn every_code_of_the_sdks_has_one_kind_even_in_a_stream() {
    let mut seen = BTreeSet::new();
    for &(kind, codes) in codes::EXACT.iter().chain(codes::BROAD) {
        for code in codes.split_whitespace() {
            let error = json!({"code": code, "message": "It failed."});
            let event = json!({"type": "response.failed", "response": {"status": "failed", "error": error}});
            assert_eq!(read(200, &[], event.to_string()).kind, kind, "{code}");
            assert!(seen.insert(code), "{code} is listed twice");
        }
    }
}

#[test]
fn an_exact_code_outranks_the_status_the_type_and_the_message() {
    let error = json!({"type": "rate_limit_error", "message": "Your storage quota is exhausted.",
        "details": {"error_code": "storage_quota_exceeded"}});
    assert_eq!(read(429, &[], json!({"error": error}).to_string()).kind, InvalidRequest);
}

#[test]
fn a_provider_can_forbid_a_retry_but_not_a_fallback() {
    for (value, is_retryable) in [("false", false), ("true", true), ("", true)] {
        let headers = HeaderMap::from_iter([("x-should-retry".parse().unwrap(), value.parse().unwrap())]);
        let error = Error::from_response(StatusCode::INTERNAL_SERVER_ERROR, &headers, "");
        assert_eq!((error.kind(), error.is_retryable()), (ServerError, is_retryable));
        assert!(error.kind().allows_fallback());
    }
}

#[test]
fn echoed_input_and_model_output_do_not_sway_the_verdict() {
    let text = "insufficient balance, daily limit, retry in 5 days";
    for body in [
        json!({"error": {"message": "Bad tool call", "failed_generation": text}}),
        json!({"detail": [{"msg": "Field required", "input": {"message": text}}]}),
        json!({"error": {"message": "Invalid value: 'insufficient balance'. Use 'user'."}}),
        json!({"error": {"message": "The enum of the tool get_balance is empty."}}),
        json!({"error": {"message": "Invalid schema for function 'reset_server': 'api_key' is missing."}}),
        json!({"error": {"message": "max_tokens: Input should be greater than or equal to 1"}}),
    ] {
        let verdict = read(400, &[], body.to_string());
        assert_eq!((verdict.kind, verdict.wait), (InvalidRequest, None), "{body}");
    }
}

#[test]
fn waits_are_read_from_headers_and_junk_is_ignored() {
    let in_30s = "Sun, 06 Nov 1994 08:50:07 GMT";
    type Headers<'a> = &'a [(&'a str, &'a str)];
    let cases: &[(Headers, Option<u64>)] = &[
        (&[("retry-after", "1.5")], Some(1500)),
        (&[("retry-after-ms", "250"), ("retry-after", "1")], Some(250)),
        (&[("retry-after-ms", "0"), ("retry-after", "1")], Some(1000)),
        (&[("retry-after", in_30s)], Some(30_000)),
        (&[("retry-after", in_30s), ("date", "Sun, 06 Nov 1994 08:50:00 GMT")], Some(7000)),
        (&[("retry-after", "3024000")], Some(3_024_000_000)),
    ];
    for (headers, wanted) in cases {
        assert_eq!(wait_ms(&read(429, headers, "")), *wanted, "{headers:?}");
    }
    for junk in ["", "0", "-5", "soon", "NaN", "inf", "1e400", "3024001", "Sat, 05 Nov 1994 08:49:37 GMT"] {
        let verdict = read(429, &[("retry-after", junk)], "");
        assert_eq!((verdict.kind, verdict.wait), (RateLimited, None), "{junk}");
    }
}

#[test]
fn waits_are_read_from_the_body() {
    for (message, wanted) in [
        ("Please try again in 1m0.5s.", Some(60_500)),
        ("Retry after 1 minute and 30 seconds", Some(90_000)),
        ("Wait for 3 seconds", Some(3000)),
        ("请 20 秒后重试", Some(20_000)),
        ("Trial keys are available for 14 days", None),
        ("Try again in 99999999999999999999999 days", None),
    ] {
        assert_eq!(wait_ms(&read(429, &[], saying(message))), wanted, "{message}");
    }
    let reset = (NOW.as_millis() + 4000).to_string();
    let body = json!({"error": {"metadata": {"headers": {"X-RateLimit-Reset": reset}}}});
    assert_eq!(wait_ms(&read(429, &[], body.to_string())), Some(4000));
}

#[test]
fn huge_and_deep_bodies_fall_back_on_their_status() {
    let money = saying("Insufficient balance");
    for body in [
        format!("{money}{}", " ".repeat(4 << 20)),
        format!("{}{money}{}", r#"{"error":"#.repeat(100), "}".repeat(100)),
        format!("[{}{money}]", "{},".repeat(10_000)),
        "[".repeat(100_000),
    ] {
        assert_eq!(read(429, &[], body).rule, "status-429");
    }
}

#[test]
fn an_error_is_found_ahead_of_any_number_of_other_values() {
    let others: String = (0..10_000).map(|n| format!(r#","k{n}":0"#)).collect();
    let object = format!(r#"{{"error":"Insufficient balance"{others}}}"#);
    let array = format!("[{}{}]", saying("Insufficient balance"), ",0".repeat(10_000));
    for body in [object, array] {
        assert_eq!(read(429, &[], body).kind, QuotaExhausted);
    }
}

#[test]
fn a_long_message_is_cut_between_characters() {
    assert_eq!(read(500, &[], saying(&"错".repeat(5000))).message, "错".repeat(MAX_MESSAGE_CHARS));
}

#[test]
fn the_error_keeps_the_reply_but_does_not_print_it() {
    let body = saying("Incorrect API key provided: sk-secret");
    let error = Error::from_response(StatusCode::UNAUTHORIZED, &HeaderMap::new(), &body);
    assert_eq!((error.kind(), error.status(), error.body()), (Auth, Some(401), Some(body.as_bytes())));
    assert!(!format!("{error:?}").contains("sk-secret"));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn a_damaged_reply_still_gets_a_short_message_and_a_sane_wait(
        reply in prop::sample::select(Recorded::failures().map(|reply| reply.body).collect::<Vec<_>>()),
        at in any::<prop::sample::Index>(),
        damage in prop::collection::vec(any::<u8>(), 0..4),
        status in 200..600_u16,
    ) {
        let (head, tail) = reply.as_bytes().split_at(at.index(reply.len() + 1));
        let verdict = read(status, &[], [head, &damage, tail].concat());
        prop_assert!((1..=MAX_MESSAGE_CHARS).contains(&verdict.message.chars().count()));
        prop_assert!(verdict.wait.is_none_or(|wait| !wait.is_zero() && wait <= wait::MAX_WAIT));
    }
}
