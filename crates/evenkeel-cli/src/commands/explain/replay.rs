//! Sends a pasted reply through a real router, so that it is classified exactly as in the gateway.

use anyhow::Context;
use evenkeel::router::{Body, Commit, Deployment, Payload, Router, Sending, Transport};
use evenkeel::{Error, Pipeline};
use http::header::{CONTENT_ENCODING, CONTENT_TYPE};
use http::{Request, Response};
use serde_json::Value;

use super::paste::Paste;

/// How much of a body is searched for signs of its API.
const OPENING_BYTES: usize = 1 << 16;

impl Paste {
    /// The failure that the gateway would see in this reply to a POST to `path`, or `None` if it is healthy.
    pub fn replay(self, path: &str) -> anyhow::Result<Option<Error>> {
        let body = format!(r#"{{"model":"pasted","stream":{}}}"#, self.is_stream());
        let request = Request::post(path)
            .body(body.into())
            .context("--path is not a valid URL path; write it like /v1/chat/completions")?;
        // Nothing is passed on until the reply ends, so a failure late in a stream also fails the request.
        let deployment =
            Deployment::new("http://pasted.invalid", Pipeline::builder("pasted").max_attempts(1))
                .commit(Commit::End)
                .keep_alive(None);
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build()?;
        runtime.block_on(async {
            let response = Router::builder().deployment(deployment).build(self)?.call(request).await;
            match response.extensions().get::<Error>() {
                Some(error) if error.attempts() == 0 => anyhow::bail!("--path: {}", error.message()),
                error => Ok(error.cloned()),
            }
        })
    }

    /// The gateway knows the API from the request's path. A paste has only the shape of its body to go by.
    pub fn likely_path(&self) -> &'static str {
        let opening = String::from_utf8_lossy(&self.body[..self.body.len().min(OPENING_BYTES)]);
        // A key in quotes cannot be generated text, whose quotes are escaped.
        let has = |key: &str| opening.contains(&format!("\"{key}\""));
        let first_event = opening.lines().find_map(|line| line.strip_prefix("data:")?.parse::<Value>().ok());
        let first_type = first_event.as_ref().and_then(|event| event["type"].as_str()).unwrap_or_default();
        if first_type.starts_with("response.") {
            "/v1/responses"
        } else if ["message_", "content_block_", "ping"].iter().any(|start| first_type.starts_with(start)) {
            "/v1/messages"
        } else if has("choices") {
            "/v1/chat/completions"
        } else if has("candidates") || has("promptFeedback") {
            match (self.is_stream(), opening.trim_start().starts_with('[')) {
                (true, _) => "/v1beta/models/pasted:streamGenerateContent?alt=sse",
                (false, true) => "/v1beta/models/pasted:streamGenerateContent",
                (false, false) => "/v1beta/models/pasted:generateContent",
            }
        } else if has("embedding") || has("embeddings") {
            "/v1/embeddings"
        } else {
            "/v1/chat/completions"
        }
    }

    fn is_stream(&self) -> bool {
        let start = self.body.trim_ascii_start();
        self.headers.get(CONTENT_TYPE).is_some_and(|kind| kind.as_bytes().starts_with(b"text/event-stream"))
            || ["data:", "event:", ":"].iter().any(|field| start.starts_with(field.as_bytes()))
    }
}

impl Transport for Paste {
    fn send(&self, _: Request<Payload>) -> Sending<'_> {
        let mut response = Response::new(Body::from(self.body.clone()));
        *response.status_mut() = self.status;
        *response.headers_mut() = self.headers.clone();
        // curl keeps this header after it has unpacked the body.
        response.headers_mut().remove(CONTENT_ENCODING);
        Box::pin(async { Ok(response) })
    }
}
