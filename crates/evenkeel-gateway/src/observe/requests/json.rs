//! A request's record as JSON. The access log and `/_evenkeel/requests` give the same object.

use std::time::{Duration, SystemTime};

use evenkeel_core::pipeline::AttemptRecord;
use evenkeel_router::RequestReport;
use serde::{Serialize, Serializer};

use crate::observe::activity::time_given;
use crate::observe::status::seconds;

#[derive(Serialize)]
pub(super) struct RequestJson<'a> {
    #[serde(serialize_with = "rfc3339")]
    time: SystemTime,
    id: &'a str,
    caller_id: Option<&'a str>,
    client: Option<&'a str>,
    route: Option<&'a str>,
    model: Option<&'a str>,
    status: Option<u16>,
    error: Option<&'a str>,
    rescued: bool,
    seconds: f64,
    queued_seconds: f64,
    queued_for: Option<&'a str>,
    first_token_seconds: Option<f64>,
    input_tokens: u64,
    output_tokens: u64,
    cost: Option<f64>,
    #[serde(serialize_with = "attempts")]
    attempts: &'a RequestReport,
}

#[derive(Serialize)]
struct AttemptJson<'a> {
    deployment: &'a str,
    model: Option<&'a str>,
    /// From the request's arrival to the sending.
    start_seconds: f64,
    queued_seconds: f64,
    seconds: f64,
    status: Option<u16>,
    error: Option<&'a str>,
    provider_request_id: Option<&'a str>,
}

impl<'a> RequestJson<'a> {
    pub(super) fn of(report: &'a RequestReport) -> Self {
        Self {
            time: report.date,
            id: report.id.as_str(),
            caller_id: report.caller_id.as_deref(),
            client: report.client.as_deref(),
            route: report.route.as_deref(),
            model: report.model.as_deref(),
            status: report.status,
            error: report.error,
            rescued: report.was_rescued,
            seconds: seconds(report.elapsed),
            queued_seconds: seconds(report.queued),
            queued_for: report.queued_for.as_deref(),
            first_token_seconds: first_token(report).map(seconds),
            input_tokens: report.input_tokens,
            output_tokens: report.output_tokens,
            cost: report.cost,
            attempts: report,
        }
    }
}

fn first_token(report: &RequestReport) -> Option<Duration> {
    report.attempts.iter().filter_map(|attempt| attempt.first_token).min().map(|at| at - report.arrived)
}

fn rfc3339<S: Serializer>(time: &SystemTime, out: S) -> Result<S::Ok, S::Error> {
    out.collect_str(&humantime::format_rfc3339_millis((*time).max(SystemTime::UNIX_EPOCH)))
}

fn attempts<'a, S: Serializer>(report: &&'a RequestReport, out: S) -> Result<S::Ok, S::Error> {
    out.collect_seq(report.attempts.iter().map(|attempt: &'a AttemptRecord| AttemptJson {
        deployment: &attempt.deployment,
        model: Some(&*attempt.model).filter(|model| !model.is_empty()),
        start_seconds: seconds(attempt.sent - report.arrived),
        queued_seconds: seconds(attempt.queued),
        seconds: seconds(time_given(report, attempt)),
        status: attempt.status,
        error: attempt.error,
        provider_request_id: attempt.provider_request_id.as_deref(),
    }))
}
