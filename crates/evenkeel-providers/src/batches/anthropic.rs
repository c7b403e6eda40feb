//! Anthropic's Message Batches.

use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;

use super::{Batch, BatchApi, Envelope, FileApi, RowOutcome, RowResult, read_id, read_status};

pub(super) struct MessageBatches;

#[derive(Deserialize)]
struct ResultLine<'a> {
    custom_id: String,
    #[serde(borrow)]
    result: Outcome<'a>,
}

#[derive(Deserialize)]
struct Outcome<'a> {
    r#type: String,
    #[serde(borrow)]
    message: Option<&'a RawValue>,
    error: Option<&'a RawValue>,
}

impl BatchApi for MessageBatches {
    fn path(&self) -> &'static str {
        "/v1/messages/batches"
    }

    fn page_parameter(&self) -> &'static str {
        "after_id"
    }

    fn most_rows(&self) -> u64 {
        100_000
    }

    fn most_bytes(&self) -> u64 {
        256_000_000
    }

    fn envelope(&self, _: &str) -> Envelope {
        Envelope {
            content_type: "application/json".into(),
            opening: r#"{"requests":["#.into(),
            separator: ",",
            closing: "]}".into(),
        }
    }

    fn row_opening(&self, id: &str, _: &str) -> String {
        format!(r#"{{"custom_id":"{id}","params":"#)
    }

    fn files(&self) -> Option<&'static dyn FileApi> {
        None
    }

    fn read_batch(&self, batch: &Value) -> Option<Batch> {
        let (id, status) = (read_id(&batch["id"])?, read_status(&batch["processing_status"])?);
        let counts = batch["request_counts"].as_object()?;
        let created = batch["created_at"].as_str().and_then(|time| time.parse::<jiff::Timestamp>().ok());
        Some(Batch {
            id: id.into(),
            created: created.map_or(0, |time| time.as_second()),
            label: None,
            has_ended: status == "ended",
            is_cancelling: status == "canceling",
            rows: counts.values().filter_map(Value::as_u64).fold(0, u64::saturating_add),
            succeeded: counts.get("succeeded")?.as_u64()?,
            refusal: None,
            // `results_url` can name another host, which must not be sent the key.
            results: vec![format!("{}/{id}/results", self.path())],
            leftovers: vec![format!("{}/{id}", self.path())],
            status,
        })
    }

    fn read_result<'a>(&self, line: &'a [u8]) -> Option<RowResult<'a>> {
        let ResultLine { custom_id, result } = serde_json::from_slice(line).ok()?;
        let reply = |status, body: &'a RawValue| RowOutcome::Reply {
            status,
            request_id: String::new(),
            body: body.get(),
        };
        let outcome = match &*result.r#type {
            "succeeded" => reply(200, result.message?),
            "errored" => reply(status_of(result.error?), result.error?),
            "canceled" | "expired" => RowOutcome::NotRun,
            _ => return None,
        };
        Some(RowResult { id: custom_id, outcome })
    }
}

/// The status that an ordinary call would have had.
fn status_of(body: &RawValue) -> u16 {
    let body: Value = serde_json::from_str(body.get()).unwrap_or_default();
    match body["error"]["type"].as_str().unwrap_or_default() {
        "invalid_request_error" => 400,
        "authentication_error" => 401,
        "billing_error" => 402,
        "permission_error" => 403,
        "not_found_error" => 404,
        "request_too_large" => 413,
        "rate_limit_error" => 429,
        "timeout_error" => 504,
        "overloaded_error" => 529,
        _ => 500,
    }
}
