//! Anthropic's Messages API.

use std::time::SystemTime;

use http::HeaderMap;
use serde_json::json;

use super::{Dialect, MockAnswer, NOT_FOUND, Problem, set, typed_event, whole_seconds};
use crate::call_plan::CallPlan;

const REQUEST_HEADERS: [&str; 3] = [
    "anthropic-ratelimit-requests-limit",
    "anthropic-ratelimit-requests-remaining",
    "anthropic-ratelimit-requests-reset",
];
const TOKEN_HEADERS: [&str; 3] = [
    "anthropic-ratelimit-tokens-limit",
    "anthropic-ratelimit-tokens-remaining",
    "anthropic-ratelimit-tokens-reset",
];

pub struct Messages;

impl Dialect for Messages {
    fn whole(&self, answer: &MockAnswer<'_>) -> String {
        let content = format!(r#"{{"type":"text","text":"{}"}}"#, answer.text());
        message(answer, &content, stop_reason(answer), answer.plan.output_tokens)
    }

    fn preamble(&self, answer: &MockAnswer<'_>) -> String {
        let block = format_args!(r#","index":0,"content_block":{{"type":"text","text":""}}"#);
        typed_event("message_start", format_args!(r#","message":{}"#, message(answer, "", "null", 1)))
            + &typed_event("content_block_start", block)
    }

    fn delta(&self, _: &MockAnswer<'_>, _: u32, text: &str) -> String {
        let fields = format_args!(r#","index":0,"delta":{{"type":"text_delta","text":"{text}"}}"#);
        typed_event("content_block_delta", fields)
    }

    fn end(&self, answer: &MockAnswer<'_>, _: u32) -> String {
        let (reason, output) = (stop_reason(answer), answer.plan.output_tokens);
        let stop = format_args!(
            r#","delta":{{"stop_reason":{reason},"stop_sequence":null}},"usage":{{"output_tokens":{output}}}"#
        );
        typed_event("content_block_stop", format_args!(r#","index":0"#))
            + &typed_event("message_delta", stop)
            + &typed_event("message_stop", format_args!(""))
    }

    fn error_event(&self, _: &MockAnswer<'_>) -> String {
        format!("event: error\ndata: {}\n\n", self.error(Problem::ServerError).1)
    }

    fn ping(&self) -> &'static str {
        "event: ping\ndata: {\"type\":\"ping\"}\n\n"
    }

    fn error(&self, problem: Problem<'_>) -> (u16, String) {
        let (status, kind, message) = match problem {
            Problem::RateLimited(_) | Problem::Throttled => {
                (429, "rate_limit_error", "This request would exceed your organization's rate limit.")
            }
            Problem::BadKey => (401, "authentication_error", "invalid x-api-key"),
            Problem::GatewayTimeout => (504, "timeout_error", "Request timed out."),
            Problem::NoCredit => {
                (400, "invalid_request_error", "Your credit balance is too low to access the Anthropic API.")
            }
            Problem::TooLarge { .. } => (413, "request_too_large", "Request exceeds the maximum size."),
            Problem::Overloaded => (529, "overloaded_error", "Overloaded"),
            Problem::ServerError => (500, "api_error", "Internal server error"),
            Problem::BadRequest(message) => (400, "invalid_request_error", message),
            Problem::NoModel => (404, "not_found_error", "model: simulated"),
            Problem::NotFound => (404, "not_found_error", NOT_FOUND),
        };
        (status, json!({"type": "error", "error": {"type": kind, "message": message}}).to_string())
    }

    fn describe_quota(&self, plan: &CallPlan, start: SystemTime, headers: &mut HeaderMap) {
        let meter = plan.meter;
        for (bucket, [limit, remaining, reset]) in
            [(meter.requests, REQUEST_HEADERS), (meter.tokens, TOKEN_HEADERS)]
        {
            let Some(bucket) = bucket else { continue };
            let full_at = start + meter.at + bucket.time_until(bucket.limit);
            set(headers, limit, bucket.limit as u64);
            set(headers, remaining, bucket.level as u64);
            set(headers, reset, humantime::format_rfc3339_seconds(full_at).to_string());
        }
        if let Some(wait) = plan.retry_after {
            set(headers, "retry-after", whole_seconds(wait));
        }
    }

    fn models(&self) -> String {
        let model = json!({
            "type": "model", "id": "simulated", "display_name": "Simulated", "created_at": "2026-01-01T00:00:00Z",
            "lifecycle": "active",
        });
        json!({"data": [model], "has_more": false, "first_id": "simulated", "last_id": "simulated"})
            .to_string()
    }
}

fn message(answer: &MockAnswer<'_>, content: &str, stop_reason: &str, output: u32) -> String {
    let (id, model, input) = (&answer.id, &answer.mock_request.model, answer.mock_request.input_tokens);
    let head = format_args!(r#""id":"msg_{id}","type":"message","role":"assistant","model":{model}"#);
    let usage = format_args!(r#""usage":{{"input_tokens":{input},"output_tokens":{output}}}"#);
    format!(r#"{{{head},"content":[{content}],"stop_reason":{stop_reason},"stop_sequence":null,{usage}}}"#)
}

fn stop_reason(answer: &MockAnswer<'_>) -> &'static str {
    if answer.plan.capped { r#""max_tokens""# } else { r#""end_turn""# }
}
