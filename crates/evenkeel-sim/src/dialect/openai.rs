//! What OpenAI's APIs share: errors, rate-limit headers and the model list.

use http::{HeaderMap, HeaderName};
use serde_json::json;

use super::{NOT_FOUND, Problem, set, whole_seconds};
use crate::call_plan::CallPlan;

pub const CREATED: u64 = 1_767_225_600;
pub const SERVER_ERROR: &str = "The server had an error while processing your request.";
pub const MODELS: &str = r#"{"object":"list","data":[{"id":"simulated","object":"model","created":1767225600,"owned_by":"evenkeel"}]}"#;
const REQUESTS: [HeaderName; 3] = [
    HeaderName::from_static("x-ratelimit-limit-requests"),
    HeaderName::from_static("x-ratelimit-remaining-requests"),
    HeaderName::from_static("x-ratelimit-reset-requests"),
];
const TOKENS: [HeaderName; 3] = [
    HeaderName::from_static("x-ratelimit-limit-tokens"),
    HeaderName::from_static("x-ratelimit-remaining-tokens"),
    HeaderName::from_static("x-ratelimit-reset-tokens"),
];

pub fn error(problem: Problem<'_>) -> (u16, String) {
    let (status, kind, code, message) = match problem {
        Problem::RateLimited(wait) => {
            let message = format!("Rate limit reached. Please try again in {}ms.", wait.as_millis());
            (429, "tokens", Some("rate_limit_exceeded"), message)
        }
        Problem::Throttled => (429, "requests", Some("rate_limit_exceeded"), "Too many requests.".into()),
        Problem::BadKey => {
            (401, "invalid_request_error", Some("invalid_api_key"), "Incorrect API key provided.".into())
        }
        Problem::GatewayTimeout => (504, "server_error", None, "The request timed out.".into()),
        Problem::NoCredit => {
            let message = "You exceeded your current quota, please check your plan and billing details.";
            (429, "insufficient_quota", Some("insufficient_quota"), message.into())
        }
        Problem::TooLarge { limit, requested } => {
            let message =
                format!("Request too large on tokens per min (TPM): Limit {limit}, Requested {requested}.");
            (429, "tokens", Some("rate_limit_exceeded"), message)
        }
        Problem::Overloaded => (503, "server_error", None, "The engine is currently overloaded.".into()),
        Problem::ServerError => (500, "server_error", None, SERVER_ERROR.into()),
        Problem::BadRequest(message) => (400, "invalid_request_error", None, message.into()),
        Problem::NoModel => (
            404,
            "invalid_request_error",
            Some("model_not_found"),
            "The model does not exist or you do not have access to it.".into(),
        ),
        Problem::NotFound => (404, "invalid_request_error", Some("unknown_url"), NOT_FOUND.into()),
    };
    let (message, code) = (json!(message), json!(code));
    (status, format!(r#"{{"error":{{"message":{message},"type":"{kind}","param":null,"code":{code}}}}}"#))
}

pub fn describe_quota(plan: &CallPlan, headers: &mut HeaderMap) {
    for (bucket, [limit, remaining, reset]) in [(plan.meter.requests, REQUESTS), (plan.meter.tokens, TOKENS)]
    {
        let Some(bucket) = bucket else { continue };
        set(headers, limit, bucket.limit as u64);
        set(headers, remaining, bucket.level as u64);
        set(headers, reset, format!("{}s", bucket.time_until(bucket.limit).as_millis() as f64 / 1000.0));
    }
    if let Some(wait) = plan.retry_after {
        set(headers, "retry-after", whole_seconds(wait));
        set(headers, "retry-after-ms", wait.as_millis() as u64);
    }
}
