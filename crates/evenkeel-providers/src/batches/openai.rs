//! OpenAI's files and batches.

use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::{Batch, BatchApi, Envelope, FileApi, Refusal, RowOutcome, RowResult, read_id, read_status};

pub(super) struct Batches;

struct Files;

#[derive(Deserialize)]
struct ResultLine<'a> {
    custom_id: String,
    #[serde(borrow)]
    response: Option<Response<'a>>,
    error: Option<&'a RawValue>,
}

#[derive(Deserialize)]
struct Response<'a> {
    status_code: u16,
    request_id: Option<String>,
    #[serde(borrow)]
    body: &'a RawValue,
}

impl BatchApi for Batches {
    fn path(&self) -> &'static str {
        "/v1/batches"
    }

    fn page_parameter(&self) -> &'static str {
        "after"
    }

    fn most_rows(&self) -> u64 {
        50_000
    }

    fn most_bytes(&self) -> u64 {
        200_000_000
    }

    fn envelope(&self, label: &str) -> Envelope {
        let (part, name) =
            (format!("--{label}-part\r\ncontent-disposition: form-data; name="), Files.name(label));
        Envelope {
            content_type: format!("multipart/form-data; boundary={label}-part"),
            opening: format!(
                "{part}\"purpose\"\r\n\r\nbatch\r\n{part}\"file\"; filename=\"{name}\"\r\ncontent-type: application/jsonl\r\n\r\n"
            ),
            separator: "\n",
            closing: format!("\n\r\n--{label}-part--\r\n"),
        }
    }

    fn row_opening(&self, id: &str, url: &str) -> String {
        format!(r#"{{"custom_id":"{id}","method":"POST","url":"{url}","body":"#)
    }

    fn files(&self) -> Option<&'static dyn FileApi> {
        Some(&Files)
    }

    fn read_batch(&self, batch: &Value) -> Option<Batch> {
        let status = read_status(&batch["status"])?;
        let files = ["output_file_id", "error_file_id"].iter().filter_map(|key| read_id(&batch[key]));
        let files: Vec<_> = files.map(|id| format!("{}/{id}", Files.path())).collect();
        let count = |key| batch["request_counts"][key].as_u64().unwrap_or(0);
        Some(Batch {
            id: read_id(&batch["id"])?.into(),
            created: batch["created_at"].as_i64().unwrap_or(0),
            label: Some(batch["metadata"]["evenkeel"].as_str().unwrap_or_default().into()),
            has_ended: matches!(&*status, "completed" | "failed" | "expired" | "cancelled"),
            is_cancelling: status == "cancelling",
            rows: count("total"),
            succeeded: count("completed"),
            refusal: (status == "failed").then(|| refusal(&batch["errors"]["data"][0])),
            results: files.iter().map(|file| format!("{file}/content")).collect(),
            leftovers: files,
            status,
        })
    }

    fn read_result<'a>(&self, line: &'a [u8]) -> Option<RowResult<'a>> {
        let ResultLine { custom_id, response, error } = serde_json::from_slice(line).ok()?;
        let outcome = match (response, error) {
            (Some(Response { status_code, request_id, body }), _) => RowOutcome::Reply {
                status: status_code,
                request_id: request_id.unwrap_or_default(),
                body: body.get(),
            },
            (None, Some(_)) => RowOutcome::NotRun,
            (None, None) => return None,
        };
        Some(RowResult { id: custom_id, outcome })
    }
}

impl FileApi for Files {
    fn path(&self) -> &'static str {
        "/v1/files"
    }

    fn name(&self, label: &str) -> String {
        format!("{label}.jsonl")
    }

    fn create(&self, file: &str, url: &str, label: &str) -> String {
        json!({"input_file_id": file, "endpoint": url, "completion_window": "24h", "metadata": {"evenkeel": label}}).to_string()
    }
}

fn refusal(error: &Value) -> Refusal {
    let message = error["message"].as_str().unwrap_or_default();
    match error["code"].as_str().unwrap_or_default() {
        "token_limit_exceeded" => {
            let figure = message.split_once("Limit: ").and_then(|(_, rest)| rest.split(' ').next());
            Refusal::QueueFull { tokens: figure.and_then(|figure| figure.replace(',', "").parse().ok()) }
        }
        "" | "server_error" | "internal_error" | "timeout" => Refusal::Passing,
        code => Refusal::Lasting(format!("{code}: {message}").chars().take(500).collect()),
    }
}
