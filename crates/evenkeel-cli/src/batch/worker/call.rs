//! One delivery: a line goes through the router once, and comes back as an answer or a failure.

use std::pin::pin;
use std::time::Duration;

use bytes::Bytes;
use evenkeel::internal::{Departure, Receipt, TryOnce, estimate, may_repeat};
use evenkeel::router::{Body, Router};
use evenkeel::{Error, ErrorKind};
use http::header::CONTENT_TYPE;
use http::{HeaderMap, Request, Response};
use http_body_util::{BodyExt, Limited};
use tokio::sync::watch;

use crate::batch::answer::Answer;
use crate::batch::store::{Line, Outcome, Spent};

/// The router bounds the replies that it reads. This is for those that it only pipes.
const LARGEST_REPLY: usize = 256 << 20;
const LONGEST_MESSAGE: usize = 2000;

pub struct Called {
    pub reply: Reply,
    pub spent: Spent,
    /// From leaving to the last byte, if a provider was called.
    pub latency: Option<Duration>,
}

pub enum Reply {
    /// It was called off before it left.
    Recalled,
    Answer(Outcome),
    Failure {
        error: Error,
        /// What is kept if the line dies of it.
        letter: Outcome,
        may_repeat: bool,
    },
}

/// The request that a line stands for.
pub fn request(line: &Line) -> Result<Request<Bytes>, Error> {
    let mut request = Request::post(&line.url).header(CONTENT_TYPE, "application/json").extension(TryOnce);
    for (name, value) in line.headers.lines().filter_map(|header| header.split_once(": ")) {
        request = request.header(name, value);
    }
    let has_version = request.headers_ref().is_some_and(|headers| headers.contains_key("anthropic-version"));
    if line.url.starts_with("/v1/messages") && !has_version {
        request = request.header("anthropic-version", "2023-06-01");
    }
    request.body(line.body.clone()).map_err(|error| Error::new(ErrorKind::InvalidRequest, error.to_string()))
}

pub async fn call(router: Router, line: Line, mut recall: watch::Receiver<bool>) -> Called {
    let departure = Departure::default();
    let mut sending = pin!(send(&router, &line, departure.clone()));
    let (reply, spent) = tokio::select! {
        biased;
        _ = async { recall.wait_for(|is_recalled| *is_recalled).await.is_ok() } => match departure.0.get() {
            Some(_) => sending.await,
            None => (Reply::Recalled, Spent::default()),
        },
        sent = &mut sending => sent,
    };
    Called { reply, spent, latency: departure.0.get().map(|left| left.elapsed()) }
}

async fn send(router: &Router, line: &Line, departure: Departure) -> (Reply, Spent) {
    let failure = |error: Error, reply: Outcome| {
        let is_replayable = || Ok::<_, Error>(estimate(router, request(line)?)?.is_replayable);
        let may_repeat = may_repeat(is_replayable().unwrap_or(false), &error);
        let message = error.message().chars().take(LONGEST_MESSAGE).collect();
        Reply::Failure {
            letter: Outcome { kind: error.kind().as_str().into(), message, ..reply },
            error,
            may_repeat,
        }
    };
    let mut response = match request(line) {
        Ok(mut request) => {
            request.extensions_mut().insert(departure);
            router.call(request).await
        }
        Err(error) => return (failure(error, Outcome::default()), Spent::default()),
    };
    let spent = spent(response.extensions().get().copied().unwrap_or_default());
    let reply = match (response.extensions_mut().remove::<Error>(), read(response).await) {
        (None, Ok(answer)) => {
            Reply::Answer(Outcome { flaw: Answer::read(&answer.body).flaw().into(), ..answer })
        }
        (Some(error), Ok(reply)) if error.body().is_some() => failure(error, reply),
        // The router's own words are in the message, and are not passed off as the provider's reply.
        (Some(error), _) | (None, Err(error)) => failure(error, Outcome::default()),
    };
    (reply, spent)
}

async fn read(response: Response<Body>) -> Result<Outcome, Error> {
    let (head, body) = response.into_parts();
    let body = Limited::new(body, LARGEST_REPLY).collect().await.map_err(|cause| {
        let too_large = |_| Error::new(ErrorKind::InvalidResponse, "the reply is over 256 MiB");
        cause.downcast().map_or_else(too_large, |error| *error)
    })?;
    Ok(Outcome {
        status: head.status.as_u16(),
        request_id: text(&head.headers, "x-request-id")
            .or(text(&head.headers, "request-id"))
            .unwrap_or_default()
            .into(),
        content_type: text(&head.headers, "content-type").unwrap_or_default().into(),
        body: body.to_bytes(),
        ..Outcome::default()
    })
}

fn text<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name)?.to_str().ok()
}

/// Capped, so that a provider's wild count cannot overflow the job's totals.
fn spent(receipt: Receipt) -> Spent {
    let tokens = |count: u64| count.min(u32::MAX.into()) as i64;
    Spent {
        input_tokens: tokens(receipt.usage.input),
        output_tokens: tokens(receipt.usage.output),
        nanodollars: (receipt.cost.unwrap_or(0.0).min(1e4) * 1e9).round() as i64,
    }
}
