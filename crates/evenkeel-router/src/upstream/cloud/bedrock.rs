//! Anthropic's Messages through Bedrock's `invoke`, as Anthropic's own Bedrock client sends it.

use std::task::{Context, Poll, ready};

use http::header::{ACCEPT, CONTENT_TYPE};
use http::{HeaderMap, HeaderValue};

use super::{CloudCall, PlainCall, betas, claude, invalid};
use crate::Body;
use crate::body::{Chunks, PolledChunk};
use evenkeel_core::{Error, ErrorKind};
use evenkeel_providers::dialect::Dialect;
use evenkeel_providers::framing::eventstream::EventStreamDecoder;

const JSON: HeaderValue = HeaderValue::from_static("application/json");
const VERSION: &str = "bedrock-2023-05-31";
/// Parts of the names of models that Bedrock serves under [`VERSION`] alone: Claude 4.6 and older.
const OLDER_MODELS: [&str; 5] = ["claude-3", "-4-2025", "-4-1-", "-4-5", "-4-6"];
/// Fields that Bedrock lacks, and without which the answer would mean something else.
const BLOCKING: [&str; 3] = ["container", "mcp_servers", "thread"];
/// After these words, AWS's refusal of a signature quotes the request, session token and all.
const QUOTES_REQUEST: &str = "The Canonical String";

pub(super) fn invoke(call: &PlainCall<'_>) -> Result<CloudCall, Error> {
    let mut body = call.members()?;
    for field in BLOCKING {
        if body.get(field).is_some_and(|json| json != "[]") {
            return Err(invalid(format!("Bedrock cannot take a request with `{field}`")));
        }
        body.remove(field);
    }
    if body.find("tools.*.type", &|kind| kind.starts_with("\"web_search_")).is_some() {
        return Err(invalid("Bedrock has no `web_search` tool"));
    }
    let mut dropped = claude::fit("Bedrock", &mut body)?;
    dropped.extend(body.remove("speed").then(|| "speed".to_owned()));
    let is_older = OLDER_MODELS.iter().any(|part| call.model.contains(part));
    let version = call.later_version(&body).filter(|_| !is_older);
    body.set("anthropic_version", version.as_deref().unwrap_or(VERSION));
    body.remove("model");
    body.remove("stream");
    // A caller that has put betas in the body was written for Bedrock.
    let in_body =
        body.get("anthropic_beta").and_then(|json| serde_json::from_str(json).ok()).unwrap_or_default();
    let betas = betas::sift(call, betas::is_on_bedrock, in_body, &mut body, &mut dropped);
    if !betas.is_empty() {
        body.set("anthropic_beta", betas);
    }

    let verb = if call.streams { "invoke-with-response-stream" } else { "invoke" };
    let uri = call.below(&format!("/model/{}/{verb}", call.model_segment()?), call.base_url.query())?;
    Ok(CloudCall {
        uri: Some(uri),
        body: Some(body.splice(call.body)),
        sign_in: None,
        is_invoke: true,
        dropped,
        betas: Some(Vec::new()),
    })
}

pub(super) fn fit_headers(headers: &mut HeaderMap) {
    headers.remove("anthropic-version");
    headers.insert(ACCEPT, JSON);
    headers.insert(CONTENT_TYPE, JSON);
}

/// Cuts any quoted request from an HTTP error. One that `is_invoke` gets Anthropic's envelope, for Bedrock's is bare.
pub(super) fn error(error: Error, is_invoke: bool) -> Error {
    let (Some(reply), Some(status)) = (error.reply(), error.status()) else { return error };
    if !is_invoke && memchr::memmem::find(&reply.body, QUOTES_REQUEST.as_bytes()).is_none() {
        return error;
    }
    let (kind, mut headers) = (error.kind(), reply.headers.clone());
    let message = error.message().split(QUOTES_REQUEST).next().unwrap_or_default().trim_end();
    // Agents shorten their history when they see Anthropic's words for this.
    let needs_preface = kind == ErrorKind::ContextLength && !message.contains("prompt is too long");
    let message = format!("{}{message}", if needs_preface { "prompt is too long: " } else { "" });
    let body = Dialect::Anthropic.envelope(status, kind.as_str(), &message);
    headers.insert(CONTENT_TYPE, JSON);
    let rewritten = Error::new(kind, message).with_status(status).with_reply(headers, body.into());
    error.retry_after().into_iter().fold(rewritten, Error::with_retry_after)
}

/// Turns a body of binary frames into server-sent events. Any other is left as it is.
pub(super) fn unframe(headers: &mut HeaderMap, body: Body) -> Body {
    let is_framed = |kind: &HeaderValue| kind.as_bytes().starts_with(b"application/vnd.amazon.eventstream");
    if !headers.get(CONTENT_TYPE).is_some_and(is_framed) {
        return body;
    }
    headers.insert(CONTENT_TYPE, HeaderValue::from_static("text/event-stream"));
    Body::from_chunks(Unframed { frames: Some(body), decoder: EventStreamDecoder::default(), damage: None })
}

struct Unframed {
    /// Until the stream has ended or proved damaged.
    frames: Option<Body>,
    decoder: EventStreamDecoder,
    /// Held back until the events before it have been passed on.
    damage: Option<Error>,
}

impl Chunks for Unframed {
    fn poll_chunk(&mut self, cx: &mut Context<'_>) -> PolledChunk {
        while let Some(frames) = &mut self.frames {
            let mut events = Vec::new();
            let chunk = ready!(frames.poll_data(cx));
            let is_over = chunk.is_none();
            self.damage = match chunk {
                Some(chunk) => chunk.and_then(|chunk| self.decoder.push(&chunk, &mut events)).err(),
                None => self.decoder.finish().err(),
            };
            if is_over || self.damage.is_some() {
                self.frames = None;
            }
            if !events.is_empty() {
                return Poll::Ready(Some(Ok(events.into())));
            }
        }
        Poll::Ready(self.damage.take().map(Err))
    }
}
