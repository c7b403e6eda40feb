//! One call to one provider, up to the point where the caller can be given its reply.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use http::header::{CONTENT_ENCODING, CONTENT_TYPE};
use http::{HeaderMap, Method, StatusCode};
use http_body::Body as _;
use tokio::time::timeout;

use super::body::{Pile, too_large};
use super::guard::Guard;
use super::upstream::Upstream;
use super::{Body, Commit, Job, Router};
use crate::pipeline::{Progress, Scope, Sent};
use crate::provider::endpoint::{Api, Purpose};
use crate::provider::{failure, reply};
use crate::{Error, ErrorKind};

pub(super) const LARGEST_REPLY: usize = 64 << 20;
/// A full batch of large vectors, written out as text, is about 130 MB.
const LARGEST_EMBEDDINGS: usize = 256 << 20;
/// How long after its headers the body of an HTTP error is waited for.
const ERROR_BODY_TIMEOUT: Duration = Duration::from_secs(5);

pub(super) enum Reply {
    Whole {
        bytes: Bytes,
        is_events: bool,
        /// The id of what the provider stored.
        id: Option<String>,
    },
    Events(Box<Guard>),
    /// A body that cannot be checked as it arrives.
    Opaque(Body),
}

enum Shape {
    Document,
    Events,
    Other,
}

pub(super) async fn attempt(
    router: &Router,
    upstream: &Upstream,
    scope: &Scope,
    job: &Job,
    sent: Sent,
    progress: Arc<Progress>,
) -> Result<(StatusCode, HeaderMap, Reply), Error> {
    if let Some(departure) = &job.options.departure {
        departure.get_or_init(|| sent.at);
    }
    let mut request = upstream.request(job)?;
    request.body_mut().connect_timeout = sent.connect_timeout;
    let sending = router.transport.send(request);
    let (status, headers, body) = sending.await.map(|response| {
        let (head, body) = response.into_parts();
        (head.status, head.headers, body)
    })?;
    scope.observe(&headers, sent.mark);
    if !status.is_success() {
        return Err(Box::pin(http_error(status, headers, body, router.env().date())).await);
    }

    let reply = match (shape(job, &headers), job.endpoint.grammar()) {
        (Shape::Events, Some(grammar)) => {
            let mut guard = Box::new(Guard::new(body, grammar, scope, job.size.input));
            match if sent.holds_stream { Commit::End } else { upstream.commit } {
                Commit::Headers => guard.expect_first_token(sent.due),
                commit => guard.hold(commit, &headers, &progress).await?,
            }
            match guard.take_if_over() {
                Some((bytes, id)) => Reply::Whole { bytes, is_events: true, id },
                None => Reply::Events(guard),
            }
        }
        (Shape::Document, _) => {
            let limit =
                if job.endpoint.purpose == Purpose::Embed { LARGEST_EMBEDDINGS } else { LARGEST_REPLY };
            let bytes = read(body, limit).await?;
            let Some(answer) = reply::answer(&job.endpoint, &bytes) else {
                return Err(failure(status, headers, bytes, router.env().date()));
            };
            progress.0.lock().usage = answer.usage;
            let stores = job.endpoint.api == Some(Api::Responses) || !job.endpoint.is_model_call();
            let id = answer.id.filter(|_| stores).map(str::to_owned);
            Reply::Whole { bytes, is_events: false, id }
        }
        _ => Reply::Opaque(body),
    };
    Ok((status, headers, reply))
}

/// The status and any wait in the headers stand even if the body breaks or stalls.
async fn http_error(status: StatusCode, headers: HeaderMap, body: Body, now: SystemTime) -> Error {
    let code = status.as_u16();
    if status.is_informational() {
        return Error::new(ErrorKind::InvalidResponse, format!("HTTP {code} came in place of an answer"));
    }
    let cause = match timeout(ERROR_BODY_TIMEOUT, read(body, LARGEST_REPLY)).await {
        Ok(Ok(bytes)) => return failure(status, headers, bytes, now),
        Ok(Err(cause)) => cause,
        Err(_) => Error::new(ErrorKind::Timeout, "it stalled"),
    };
    let verdict = failure(status, headers, Bytes::new(), now);
    let message = format!("HTTP {code}, whose body cannot be read: {}", cause.summary());
    let error = match cause.kind() {
        ErrorKind::InvalidResponse => Error::new(cause.kind(), message),
        _ => Error::new(verdict.kind(), message).with_status(code),
    };
    verdict.retry_after().into_iter().fold(error, Error::with_retry_after)
}

fn shape(job: &Job, headers: &HeaderMap) -> Shape {
    let kind = headers.get(CONTENT_TYPE).and_then(|kind| kind.to_str().ok()).unwrap_or_default();
    let is = |name: &str| kind.get(..name.len()).is_some_and(|start| start.eq_ignore_ascii_case(name));
    // None was asked for. Unpacking it would invite a bomb, so it passes unread.
    let is_compressed = headers
        .get(CONTENT_ENCODING)
        .is_some_and(|coding| !coding.is_empty() && !coding.as_bytes().eq_ignore_ascii_case(b"identity"));
    let has_grammar = job.endpoint.grammar().is_some();
    if is_compressed || job.method == Method::HEAD {
        Shape::Other
    } else if is("text/event-stream") {
        Shape::Events
    } else if job.endpoint.streams && !job.wants_events {
        // Gemini's growing JSON list, and Bedrock's binary frames.
        Shape::Other
    } else if is("application/json") && (job.endpoint.is_model_call() || job.method == Method::POST) {
        if job.streams && !has_grammar { Shape::Other } else { Shape::Document }
    } else if !job.endpoint.is_model_call() || is("application/x-ndjson") {
        Shape::Other
    } else if job.streams && !is("text/html") {
        Shape::Events
    } else {
        Shape::Document
    }
}

async fn read(mut body: Body, limit: usize) -> Result<Bytes, Error> {
    if body.size_hint().lower() > limit as u64 {
        return Err(too_large("the reply", limit));
    }
    let mut pile = Pile::default();
    while let Some(chunk) = std::future::poll_fn(|cx| body.poll_data(cx)).await {
        pile.push(chunk?);
        if pile.len() > limit {
            return Err(too_large("the reply", limit));
        }
    }
    Ok(pile.take())
}
