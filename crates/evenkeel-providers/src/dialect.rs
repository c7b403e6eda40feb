//! How each family of SDKs sends its key and expects to hear of an error.

use http::HeaderName;
use http::header::AUTHORIZATION;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dialect {
    OpenAi,
    Anthropic,
    Gemini,
}

impl Dialect {
    pub fn key_header(self) -> HeaderName {
        match self {
            Self::OpenAi => AUTHORIZATION,
            Self::Anthropic => HeaderName::from_static("x-api-key"),
            Self::Gemini => HeaderName::from_static("x-goog-api-key"),
        }
    }

    /// The JSON of an error of ours. Each has a top-level `error` object, which is what makes an SDK raise.
    pub fn envelope(self, status: u16, kind: &str, message: &str) -> String {
        let message = serde_json::Value::from(message);
        match self {
            Self::OpenAi => {
                format!(r#"{{"error":{{"message":{message},"type":"{kind}","param":null,"code":"{kind}"}}}}"#)
            }
            Self::Anthropic => {
                let name = anthropic_type(status);
                format!(
                    r#"{{"type":"error","error":{{"type":"{name}","message":{message},"code":"{kind}"}}}}"#
                )
            }
            Self::Gemini => {
                let name = google_status(status);
                format!(
                    r#"{{"error":{{"code":{status},"message":{message},"status":"{name}","reason":"{kind}"}}}}"#
                )
            }
        }
    }
}

fn anthropic_type(status: u16) -> &'static str {
    match status {
        401 => "authentication_error",
        403 => "permission_error",
        404 => "not_found_error",
        413 => "request_too_large",
        429 => "rate_limit_error",
        503 => "overloaded_error",
        504 => "timeout_error",
        400..500 => "invalid_request_error",
        _ => "api_error",
    }
}

fn google_status(status: u16) -> &'static str {
    match status {
        401 => "UNAUTHENTICATED",
        403 => "PERMISSION_DENIED",
        404 => "NOT_FOUND",
        429 => "RESOURCE_EXHAUSTED",
        502 | 503 => "UNAVAILABLE",
        504 => "DEADLINE_EXCEEDED",
        400..500 => "INVALID_ARGUMENT",
        _ => "INTERNAL",
    }
}
