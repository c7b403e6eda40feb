//! Adds OpenAI's and Anthropic's Batch APIs to a simulated provider. Each row is one of its ordinary calls.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use evenkeel::Error;
use evenkeel::router::{Body, Payload, Sending, Transport};
use futures_util::future::join_all;
use http::{Request, Response, StatusCode};
use http_body_util::BodyExt;
use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::Provider;

const ROWS_AT_ONCE: usize = 500;

#[derive(Clone)]
pub struct WithBatches {
    provider: Arc<Provider>,
    account: Arc<Mutex<Account>>,
}

#[derive(Default)]
struct Account {
    /// The rows of each uploaded file.
    files: BTreeMap<String, Vec<Value>>,
    batches: BTreeMap<String, Batch>,
}

#[derive(Default)]
struct Batch {
    is_anthropic: bool,
    metadata: Value,
    rows: usize,
    succeeded: usize,
    results: String,
    is_cancelled: bool,
    has_ended: bool,
}

impl WithBatches {
    pub fn new(provider: Provider) -> Self {
        Self { provider: provider.into(), account: Arc::default() }
    }

    /// `None` for what is not there.
    fn manage(&self, method: &str, path: &[&str], body: &[u8]) -> Option<String> {
        let mut account = self.account.lock();
        let new_id = format!("demo_{:016x}", fastrand::u64(..));
        let reply = match (method, path) {
            ("POST", ["files"]) => {
                let lines =
                    body.split(|&byte| byte == b'\n').filter_map(|line| serde_json::from_slice(line).ok());
                account.files.insert(new_id.clone(), lines.collect());
                json!({"id": new_id})
            }
            ("POST", ["batches"]) => {
                let mut request: Value = serde_json::from_slice(body).ok()?;
                let uploaded = request["input_file_id"].as_str().and_then(|id| account.files.remove(id));
                let is_anthropic = uploaded.is_none();
                let rows =
                    uploaded.or_else(|| serde_json::from_value(request.get_mut("requests")?.take()).ok())?;
                let batch = Batch {
                    is_anthropic,
                    metadata: request["metadata"].clone(),
                    rows: rows.len(),
                    ..Batch::default()
                };
                tokio::spawn(self.clone().work(new_id.clone(), rows));
                account.batches.entry(new_id.clone()).or_insert(batch).describe(&new_id)
            }
            ("GET", ["files"]) => json!({"data": [], "has_more": false}),
            ("GET", ["batches"]) => {
                json!({"data": Value::from_iter(account.batches.iter().map(|(id, batch)| batch.describe(id))), "has_more": false})
            }
            ("GET", ["batches", id]) => account.batches.get(*id)?.describe(id),
            ("GET", [_, id, "content" | "results"]) => {
                return Some(account.batches.get(*id)?.results.clone());
            }
            ("POST", ["batches", id, "cancel"]) => {
                let batch = account.batches.get_mut(*id)?;
                batch.is_cancelled = true;
                batch.describe(id)
            }
            ("DELETE", [_, id]) => account.batches.remove(*id).map(|_| json!({"id": id}))?,
            _ => return None,
        };
        Some(reply.to_string())
    }

    async fn work(self, id: String, rows: Vec<Value>) {
        for rows in rows.chunks(ROWS_AT_ONCE) {
            let replies = join_all(rows.iter().map(|row| self.call(row))).await;
            let mut account = self.account.lock();
            let Some(batch) = account.batches.get_mut(&id).filter(|batch| !batch.is_cancelled) else { break };
            for (row, reply) in rows.iter().zip(replies) {
                let (status, body) = reply.unwrap_or((500, Value::Null));
                batch.succeeded += usize::from(status == 200);
                let line = match (batch.is_anthropic, status) {
                    (true, 200) => {
                        json!({"custom_id": row["custom_id"], "result": {"type": "succeeded", "message": body}})
                    }
                    (true, _) => {
                        json!({"custom_id": row["custom_id"], "result": {"type": "errored", "error": body}})
                    }
                    (false, _) => {
                        json!({"custom_id": row["custom_id"], "response": {"status_code": status, "body": body}})
                    }
                };
                batch.results += &format!("{line}\n");
            }
        }
        if let Some(batch) = self.account.lock().batches.get_mut(&id) {
            batch.has_ended = true;
        }
    }

    async fn call(&self, row: &Value) -> Option<(u16, Value)> {
        let body = row.get("body").or(row.get("params"))?.to_string();
        let request = Request::post(row["url"].as_str().unwrap_or("/v1/messages"))
            .body(Payload::new(body.into(), true));
        let (head, body) = self.provider.send(request.ok()?).await.ok()?.into_parts();
        Some((head.status.as_u16(), serde_json::from_slice(&body.collect().await.ok()?.to_bytes()).ok()?))
    }
}

impl Batch {
    /// Its id is that of its results file too.
    fn describe(&self, id: &str) -> Value {
        if self.is_anthropic {
            let status = if self.has_ended { "ended" } else { "in_progress" };
            let counts = json!({"succeeded": self.succeeded, "processing": self.rows - self.succeeded});
            return json!({"id": id, "processing_status": status, "request_counts": counts});
        }
        json!({
            "id": id,
            "status": if self.has_ended { "completed" } else { "in_progress" },
            "metadata": self.metadata,
            "request_counts": {"total": self.rows, "completed": self.succeeded},
            "output_file_id": self.has_ended.then_some(id),
        })
    }
}

impl Transport for WithBatches {
    fn send(&self, request: Request<Payload>) -> Sending<'_> {
        let segments =
            request.uri().path().split('/').skip_while(|segment| !["files", "batches"].contains(segment));
        let path: Vec<_> = segments.collect();
        if path.is_empty() {
            return self.provider.send(request);
        }
        let reply = self.manage(request.method().as_str(), &path, &request.body().clone().into_bytes());
        let status = if reply.is_some() { StatusCode::OK } else { StatusCode::NOT_FOUND };
        let mut response = Response::new(Body::from(Bytes::from(reply.unwrap_or_default())));
        *response.status_mut() = status;
        Box::pin(async { Ok::<_, Error>(response) })
    }
}
