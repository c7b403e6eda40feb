//! One delivery: a row goes through the router once, and comes back as an answer or a failure.

use std::pin::pin;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use bytes::Bytes;
use evenkeel::router::{Body, Router};
use evenkeel::{Error, ErrorKind};
use evenkeel_core::SpendLimit;
use evenkeel_core::error::Culprit;
use evenkeel_core::pipeline::RequestId;
use evenkeel_core::policy::request::may_repeat;
use evenkeel_providers::ending::Ending;
use evenkeel_router::{CallOptions, Receipt};
use http::header::CONTENT_TYPE;
use http::{HeaderMap, Request, Response};
use http_body_util::{BodyExt, Limited};
use tokio::sync::watch;
use tokio::time::{Instant, timeout};

use super::redelivery::{is_account_fault, is_refusal};
use crate::sources::Sources;
use crate::store::{Line, Origin, Outcome, Spent};

/// The router bounds the replies that it reads. This is for those that it only pipes.
const LARGEST_REPLY: usize = 256 << 20;
const LONGEST_MESSAGE: usize = 2000;
/// A refused call is reported after this long at most, so that a job that cannot go on is paused.
const LONGEST_HOLD: Duration = Duration::from_secs(2);

/// Is given the time at which a call left for a provider.
type Departure = Arc<OnceLock<Instant>>;

pub struct Called {
    pub reply: Reply,
    pub spent: Spent,
}

#[allow(clippy::large_enum_variant, reason = "there is one for each open call, and it is moved once")]
pub enum Reply<A = Outcome> {
    /// It was cancelled before it left.
    Recalled,
    /// Its answer ended at a cap that a spend limit put on it, so it is to be asked again when there is money.
    CutByLimit {
        tokens: u32,
    },
    Answer(A),
    Failure {
        error: Error,
        /// What is kept if this failure is the row's last.
        dead_letter: Outcome,
        may_repeat: bool,
    },
}

impl Reply {
    /// An answer that `read` cannot use is a failure that may pass.
    pub fn read_with<A>(self, read: impl FnOnce(Outcome) -> Result<A, Error>) -> Reply<A> {
        match self {
            Self::Recalled => Reply::Recalled,
            Self::CutByLimit { tokens } => Reply::CutByLimit { tokens },
            Self::Failure { error, dead_letter, may_repeat } => {
                Reply::Failure { error, dead_letter, may_repeat }
            }
            Self::Answer(answer) => read(answer).map(Reply::Answer).unwrap_or_else(|error| {
                let (kind, message) = (error.kind().as_str().into(), error.message().into());
                Reply::Failure {
                    error,
                    dead_letter: Outcome { kind, message, ..Outcome::default() },
                    may_repeat: true,
                }
            }),
        }
    }
}

/// The request that a row stands for.
pub fn request(line: &Line) -> Result<Request<Bytes>, Error> {
    let mut request = Request::post(&line.url);
    for (name, value) in line.headers.lines().filter_map(|header| header.split_once(": ")) {
        request = request.header(name, value);
    }
    if !request.headers_ref().is_some_and(|headers| headers.contains_key(CONTENT_TYPE)) {
        request = request.header(CONTENT_TYPE, "application/json");
    }
    let has_version = request.headers_ref().is_some_and(|headers| headers.contains_key("anthropic-version"));
    if line.url.starts_with("/v1/messages") && !has_version {
        request = request.header("anthropic-version", "2023-06-01");
    }
    request.body(line.body.clone()).map_err(|error| Error::new(ErrorKind::InvalidRequest, error.to_string()))
}

/// A call that has not left within `longest_wait` is handed to the router afresh, which gives it a new deadline.
pub async fn call(
    router: Router,
    line: Line,
    sources: Sources,
    job_limit: SpendLimit,
    longest_wait: Duration,
    mut recall: watch::Receiver<bool>,
) -> Called {
    let departure = Departure::default();
    let (reply, spent) = loop {
        let mut sending = pin!(send(&router, &line, &sources, job_limit.clone(), departure.clone()));
        let is_recalled = tokio::select! {
            biased;
            _ = async { recall.wait_for(|is_recalled| *is_recalled).await.is_ok() } => true,
            sent = timeout(longest_wait, &mut sending) => match sent {
                Ok(sent) => break sent,
                Err(_) => false,
            },
        };
        if departure.get().is_some() {
            break sending.await;
        }
        if is_recalled {
            break (Reply::Recalled, Spent::default());
        }
    };
    // The call keeps its place for the wait that the router named, or the whole queue would be refused in a moment.
    if let Reply::Failure { error, .. } = &reply
        && departure.get().is_none()
        && is_refusal(error)
        && !is_account_fault(error)
    {
        let wait = error.retry_after().unwrap_or(LONGEST_HOLD).min(LONGEST_HOLD);
        let _ = timeout(wait, recall.wait_for(|is_recalled| *is_recalled)).await;
    }
    Called { reply, spent }
}

/// Has a call that a gateway queued count against the limits of the client that made it, and leave a record.
fn sender(router: &Router, line: &Line) -> Result<CallOptions, Error> {
    if line.client.is_empty() {
        return Ok(CallOptions { client: line.sender, ..CallOptions::default() });
    }
    let revoked =
        || Error::new(ErrorKind::InvalidRequest, "the client that made this call is no longer in the config");
    let client = router.client(&line.client).ok_or_else(revoked)?;
    Ok(CallOptions {
        id: Some(RequestId::random()),
        client: client.id,
        named_client: Some(client),
        ..CallOptions::default()
    })
}

async fn send(
    router: &Router,
    line: &Line,
    sources: &Sources,
    job_limit: SpendLimit,
    departure: Departure,
) -> (Reply, Spent) {
    let is_replayable = !sources.has_side_effects();
    let failure = |error: Error, reply: Outcome| {
        let may_repeat = may_repeat(is_replayable, &error);
        let message = error.message().chars().take(LONGEST_MESSAGE).collect();
        // One client's budget or routes must not pause the calls of all the others.
        let is_final = error.culprit() == Culprit::Client && is_account_fault(&error);
        // A failure with no origin stands when the model changes, so side effects are not repeated by that.
        let origin = if may_repeat { sources.origin(None) } else { Origin::default() };
        Reply::Failure {
            dead_letter: Outcome { kind: error.kind().as_str().into(), message, origin, ..reply },
            error: if is_final { Error::new(ErrorKind::InvalidRequest, error.message()) } else { error },
            may_repeat,
        }
    };
    let mut response = match request(line).and_then(|request| Ok((request, sender(router, line)?))) {
        Ok((mut request, sender)) => {
            let options = CallOptions {
                tries_once: true,
                priority: evenkeel::Priority::Low,
                departure: Some(departure),
                job_limit: Some(job_limit),
                ..sender
            };
            request.extensions_mut().insert(options);
            router.call(request).await
        }
        Err(error) => return (failure(error, Outcome::default()), Spent::default()),
    };
    let receipt: Receipt = response.extensions().get().copied().unwrap_or_default();
    // A queued call's client is told of the cut as any caller is, since its budget must not pause the others' calls.
    let is_cut = |answer: &Outcome| {
        receipt.granted_cap.is_some()
            && Ending::of(&answer.body) == Ending::Capped
            && line.client.is_empty()
            && is_replayable
    };
    let deployment = response.headers().get("x-evenkeel-deployment").cloned();
    let deployment = deployment.as_ref().and_then(|name| str::from_utf8(name.as_bytes()).ok());
    let reply = match (response.extensions_mut().remove::<Error>(), read(response).await) {
        (None, Ok(answer)) if is_cut(&answer) => {
            Reply::CutByLimit { tokens: receipt.granted_cap.unwrap_or(0) }
        }
        (None, Ok(answer)) => Reply::Answer(Outcome { origin: sources.origin(deployment), ..answer }),
        (Some(error), Ok(reply)) if error.body().is_some() => failure(error, reply),
        // The router's own words are in the message, and are not passed off as the provider's reply.
        (Some(error), _) | (None, Err(error)) => failure(error, Outcome::default()),
    };
    (reply, Spent::of(receipt.usage, receipt.cost))
}

async fn read(response: Response<Body>) -> Result<Outcome, Error> {
    let (head, body) = response.into_parts();
    let body = Limited::new(body, LARGEST_REPLY).collect().await.map_err(|cause| {
        let too_large =
            |_| Error::new(ErrorKind::InvalidResponse, "the reply is larger than the limit of 256 MiB");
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

#[cfg(test)]
mod tests {
    use evenkeel::router::{Payload, Sending, Transport};
    use futures_util::future::join_all;

    use super::*;
    use crate::worker::Policy;
    use evenkeel_config::Config;

    struct Slow;

    impl Transport for Slow {
        fn send(&self, _: Request<Payload>) -> Sending<'_> {
            Box::pin(async {
                tokio::time::sleep(Duration::from_secs(15)).await;
                Ok(Response::new(Bytes::from(r#"{"choices":[{"message":{"content":"hi"}}]}"#).into()))
            })
        }
    }

    #[tokio::test(start_paused = true)]
    async fn waiting_for_a_quota_does_not_use_up_the_time_to_answer() {
        for timeouts in ["total = '45s', attempt = '20s'", "total = '21s'"] {
            let text = format!(
                "timeouts = {{ {timeouts} }}
                 deployments.slow = {{ base_url = 'http://slow.invalid', requests_per_minute = 60, burst = '1s' }}"
            );
            let config = Config::parse("test", text).unwrap();
            let router = config.build(config.offline_router().unwrap(), Slow).unwrap();
            let longest_wait = Policy::new(&config, &router.status(), 1).unwrap().longest_wait();
            let line = Line {
                url: "/v1/chat/completions".into(),
                body: r#"{"model":"m"}"#.into(),
                ..Line::default()
            };
            let recall = watch::Sender::new(false);
            let calls = (0..100).map(|_| {
                call(
                    router.clone(),
                    line.clone(),
                    Sources::of(&router, &line).unwrap(),
                    SpendLimit::for_job(None),
                    longest_wait,
                    recall.subscribe(),
                )
            });
            let sent: Vec<_> = join_all(calls)
                .await
                .into_iter()
                .filter(
                    |called| !matches!(&called.reply, Reply::Failure { error, .. } if error.attempts() == 0),
                )
                .collect();
            assert!(sent.len() >= 20 && sent.iter().all(|called| matches!(called.reply, Reply::Answer(_))));
        }
    }
}
