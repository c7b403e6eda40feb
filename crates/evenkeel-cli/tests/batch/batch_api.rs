//! A provider with OpenAI's and Anthropic's Batch APIs, which bills each row that it answers.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::Arc;

use http::{Request, Response};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio::sync::watch;

use crate::provider::{Call, answer, failure, reply};

#[derive(Clone)]
pub struct BatchApi {
    pub url: String,
    pub account: Arc<Mutex<Account>>,
    /// The method and path of each request.
    pub log: watch::Sender<Vec<String>>,
}

#[derive(Default)]
pub struct Account {
    pub files: BTreeMap<String, (String, String)>,
    pub batches: Vec<Batch>,
    /// Each billed request's prompt, its number of turns, and whether it was in a batch.
    pub bill: Vec<(String, usize, bool)>,
    /// While this is set, a batch ends only if it is cancelled, with its first row answered.
    pub is_stalled: bool,
    /// Changes the lines of each download.
    pub spoil: Option<fn(Vec<String>) -> Vec<String>>,
}

#[derive(Default)]
pub struct Batch {
    pub rows: Vec<Value>,
    pub metadata: Value,
    pub is_cancelled: bool,
    pub results: Option<Vec<String>>,
    pub is_deleted: bool,
}

impl BatchApi {
    pub async fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}/v1", listener.local_addr().unwrap());
        let api = Self { url, account: Arc::default(), log: watch::Sender::default() };
        let serving = api.clone();
        tokio::spawn(async move {
            while let Ok((socket, _)) = listener.accept().await {
                let serving = serving.clone();
                let service = hyper::service::service_fn(move |request| serving.clone().serve(request));
                tokio::spawn(
                    hyper::server::conn::http1::Builder::new()
                        .serve_connection(TokioIo::new(socket), service),
                );
            }
        });
        api
    }

    /// Returns once a batch has been polled, so its id is saved.
    pub async fn is_polled(&self) {
        let mut log = self.log.subscribe();
        let is_poll = |line: &String| line.starts_with("GET") && line.contains("/batches/");
        crate::bench::in_time(log.wait_for(|log| log.iter().any(is_poll))).await.unwrap();
    }

    async fn serve(self, request: Request<Incoming>) -> Result<Response<String>, Infallible> {
        let (head, body) = request.into_parts();
        // A kill can cut a request short.
        let Ok(body) = body.collect().await else { return Ok(failure(400, "cut short")) };
        let body = String::from_utf8(body.to_bytes().into()).unwrap();
        let response = self.account.lock().serve(head.method.as_str(), head.uri.path(), &body);
        self.log.send_modify(|log| log.push(format!("{} {}", head.method, head.uri.path())));
        // So that a kill can fall between a request's effect and its reply.
        tokio::time::sleep(std::time::Duration::from_millis(2)).await;
        Ok(response.unwrap_or_else(|| failure(404, "not_found")))
    }
}

impl Account {
    fn serve(&mut self, method: &str, path: &str, body: &str) -> Option<Response<String>> {
        self.work();
        let route = path.replace("/messages/batches", "/batches");
        let number = |id: &str| id.strip_prefix('b')?.parse::<usize>().ok();
        let json = match (method, &route.split('/').skip(2).collect::<Vec<_>>()[..]) {
            ("POST", ["files"]) => {
                let (id, name) =
                    (format!("f{}", fastrand::u64(..)), body.split("filename=\"").nth(1)?.split('"').next()?);
                self.files.insert(id.clone(), (name.into(), body.into()));
                json!({"id": id})
            }
            ("GET", ["files"]) => {
                json!({"data": Value::from_iter(self.files.iter().map(|(id, (name, _))| json!({"id": id, "filename": name})))})
            }
            ("POST", ["batches"]) => {
                let request: Value = serde_json::from_str(body).unwrap();
                let rows = match request["input_file_id"].as_str() {
                    Some(id) => self
                        .files
                        .get(id)?
                        .1
                        .lines()
                        .filter_map(|line| serde_json::from_str(line).ok())
                        .collect(),
                    None => request["requests"].as_array()?.clone(),
                };
                self.batches.push(Batch { rows, metadata: request["metadata"].clone(), ..Batch::default() });
                self.describe(self.batches.len() - 1)?
            }
            ("GET", ["batches"]) => {
                json!({"data": Value::from_iter((0..self.batches.len()).rev().filter_map(|n| self.describe(n)))})
            }
            ("GET", ["batches", id]) => self.describe(number(id)?)?,
            ("POST", ["batches", id, "cancel"]) => {
                self.batches[number(id)?].is_cancelled = true;
                self.describe(number(id)?)?
            }
            ("GET", [_, id, "content" | "results"]) => {
                let lines =
                    self.batches.get(number(id)?).filter(|batch| !batch.is_deleted)?.results.clone()?;
                return Some(Response::new(self.spoil.unwrap_or(|lines| lines)(lines).join("\n")));
            }
            ("DELETE", [_, id]) => {
                match number(id) {
                    Some(number) => self.batches[number].is_deleted = true,
                    None => _ = self.files.remove(*id)?,
                }
                json!({})
            }
            ("POST", _) => return Some(self.answer(path, serde_json::from_str(body).ok()?, false)),
            _ => return None,
        };
        Some(reply(200, &json))
    }

    /// It repeats the prompt. The first answer to one that ends in 7 does not fit.
    fn answer(&mut self, path: &str, body: Value, is_batched: bool) -> Response<String> {
        let prompt = body["messages"][0]["content"]
            .as_str()
            .or(body["messages"][0]["content"][0]["text"].as_str())
            .unwrap()
            .to_owned();
        let turns = body["messages"].as_array().unwrap().len();
        let text = if prompt.ends_with('7') && turns == 1 { json!({}) } else { json!({"echo": prompt}) };
        self.bill.push((prompt.clone(), turns, is_batched));
        answer(
            &Call { number: 0, prompt, path: path.into(), headers: Default::default(), body },
            &text.to_string(),
        )
    }

    /// Ends every batch that can end.
    pub fn work(&mut self) {
        for number in 0..self.batches.len() {
            let Batch { rows, is_cancelled, results: None, .. } = &self.batches[number] else { continue };
            if self.is_stalled && !is_cancelled {
                continue;
            }
            let rows = rows[..if *is_cancelled { 1 } else { rows.len() }].to_vec();
            let line = |row: &Value| {
                let path = row["url"].as_str().unwrap_or("/v1/messages");
                let body = self.answer(path, row.get("body").unwrap_or(&row["params"]).clone(), true);
                let body: Value = serde_json::from_str(body.body()).unwrap();
                // Each API's reader finds its own member.
                let (response, result) = (
                    json!({"status_code": 200, "body": body}),
                    json!({"type": "succeeded", "message": body}),
                );
                json!({"custom_id": row["custom_id"], "response": response, "result": result}).to_string()
            };
            self.batches[number].results = Some(rows.iter().rev().map(line).collect());
        }
    }

    fn describe(&self, number: usize) -> Option<Value> {
        let batch = self.batches.get(number).filter(|batch| !batch.is_deleted)?;
        let (id, done, has_ended) =
            (format!("b{number}"), batch.results.as_ref().map_or(0, Vec::len), batch.results.is_some());
        if batch.metadata.is_null() {
            let counts = json!({"succeeded": done, "processing": batch.rows.len() - done});
            let status = if has_ended { "ended" } else { "in_progress" };
            return Some(json!({"id": id, "processing_status": status, "request_counts": counts}));
        }
        Some(json!({
            "id": id,
            "status": if has_ended { "completed" } else { "in_progress" },
            "metadata": batch.metadata,
            "request_counts": {"total": batch.rows.len(), "completed": done},
            "output_file_id": has_ended.then_some(&id),
        }))
    }
}
