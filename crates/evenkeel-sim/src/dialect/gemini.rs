//! Google's Gemini API.

use std::time::SystemTime;

use http::HeaderMap;
use serde_json::{Value, json};

use super::{Dialect, MockAnswer, NOT_FOUND, Problem, whole_seconds};
use crate::call_plan::CallPlan;

pub struct Gemini;

impl Dialect for Gemini {
    fn whole(&self, answer: &MockAnswer<'_>) -> String {
        last(answer, &answer.text())
    }

    fn preamble(&self, _: &MockAnswer<'_>) -> String {
        String::new()
    }

    fn delta(&self, answer: &MockAnswer<'_>, _: u32, text: &str) -> String {
        event(&response(answer, text, "", ""))
    }

    fn end(&self, answer: &MockAnswer<'_>, _: u32) -> String {
        event(&last(answer, ""))
    }

    fn error_event(&self, _: &MockAnswer<'_>) -> String {
        event(&self.error(Problem::ServerError).1)
    }

    /// Google's SDK reads any line that is not blank as JSON.
    fn ping(&self) -> &'static str {
        "\r\n"
    }

    fn error(&self, problem: Problem<'_>) -> (u16, String) {
        const OVER_QUOTA: &str =
            "You exceeded your current quota, please check your plan and billing details.";
        let (code, status, message) = match problem {
            Problem::RateLimited(_) | Problem::NoCredit => (429, "RESOURCE_EXHAUSTED", OVER_QUOTA),
            Problem::Throttled => {
                (429, "RESOURCE_EXHAUSTED", "Resource has been exhausted (e.g. check quota).")
            }
            Problem::BadKey => (401, "UNAUTHENTICATED", "Request had invalid authentication credentials."),
            Problem::GatewayTimeout => (504, "DEADLINE_EXCEEDED", "The request timed out."),
            Problem::TooLarge { .. } => (400, "INVALID_ARGUMENT", "Request payload size exceeds the limit."),
            Problem::Overloaded => (503, "UNAVAILABLE", "The model is overloaded. Please try again later."),
            Problem::ServerError => (500, "INTERNAL", "An internal error has occurred."),
            Problem::BadRequest(message) => (400, "INVALID_ARGUMENT", message),
            Problem::NoModel => (
                404,
                "NOT_FOUND",
                "models/simulated is not found for API version v1beta, or is not supported for generateContent.",
            ),
            Problem::NotFound => (404, "NOT_FOUND", NOT_FOUND),
        };
        let mut error = json!({"code": code, "message": message, "status": status});
        match problem {
            Problem::RateLimited(wait) => {
                let retry = json!({
                    "@type": "type.googleapis.com/google.rpc.RetryInfo",
                    "retryDelay": format!("{}s", whole_seconds(wait)),
                });
                error["details"] = json!([violation("GenerateRequestsPerMinutePerProjectPerModel"), retry]);
            }
            Problem::NoCredit => {
                error["details"] = json!([violation("GenerateRequestsPerDayPerProjectPerModel")])
            }
            _ => {}
        }
        (code, json!({"error": error}).to_string())
    }

    /// Gemini sends no rate-limit headers.
    fn describe_quota(&self, _: &CallPlan, _: SystemTime, _: &mut HeaderMap) {}

    fn models(&self) -> String {
        json!({"models": [{"name": "models/simulated", "supportedGenerationMethods": ["generateContent"]}]})
            .to_string()
    }
}

fn violation(quota: &str) -> Value {
    json!({"@type": "type.googleapis.com/google.rpc.QuotaFailure", "violations": [{"quotaId": quota}]})
}

fn last(answer: &MockAnswer<'_>, text: &str) -> String {
    let (input, output, total) = answer.usage();
    let finish =
        if answer.plan.capped { r#","finishReason":"MAX_TOKENS""# } else { r#","finishReason":"STOP""# };
    let usage = format!(
        r#","usageMetadata":{{"promptTokenCount":{input},"candidatesTokenCount":{output},"totalTokenCount":{total}}}"#
    );
    response(answer, text, finish, &usage)
}

fn response(answer: &MockAnswer<'_>, text: &str, finish: &str, usage: &str) -> String {
    let (id, model) = (&answer.id, &answer.mock_request.model);
    let candidate =
        format_args!(r#"{{"content":{{"role":"model","parts":[{{"text":"{text}"}}]}},"index":0{finish}}}"#);
    format!(r#"{{"candidates":[{candidate}]{usage},"modelVersion":{model},"responseId":"{id}"}}"#)
}

fn event(data: &str) -> String {
    format!("data: {data}\r\n\r\n")
}
