//! `prefer: respond-async`: a call that fails for a passing reason is queued, and its reply is fetched later.

mod delivery;
mod lanes;
mod token;

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use bytes::Bytes;
use evenkeel::router::Body;
use evenkeel::{Error, ErrorKind};
use evenkeel_core::error::{Culprit, Recovery};
use evenkeel_core::pipeline::RequestId;
use evenkeel_core::policy::request::may_repeat;
use evenkeel_queue::store::{Line, Location, Outcome, Store};
use evenkeel_router::{CallOptions, Estimate, headers_for_provider, without_keys};
use http::header::{LOCATION, RETRY_AFTER};
use http::request::Parts;
use http::{HeaderMap, HeaderValue, Method, Request, Response, StatusCode};
use tokio::sync::{Notify, RwLock};
use tokio::time::timeout;

use crate::admin::reply;
use crate::auth::Identity;
use crate::{Gateway, Refusal, Setup};
use lanes::{LaneId, Lanes};
use token::JobToken;

pub(super) const JOBS: &str = "/_evenkeel/jobs/";
/// In one lane.
const MOST_WAITING: i64 = 10_000;
const LARGEST_BODY: usize = 8 << 20;
/// A caller is not kept waiting longer than this for the store.
const STORE_TIMEOUT: Duration = Duration::from_secs(10);
/// These say how long the caller would wait, and it no longer does.
const ABOUT_WAITING: [&str; 4] =
    ["prefer", "x-server-timeout", "x-stainless-read-timeout", "x-stainless-timeout"];

pub(super) struct AsyncJobs {
    store: Arc<Store>,
    lanes: Lanes,
    queued: Notify,
    /// Held while queued calls are being made.
    delivering: RwLock<()>,
}

impl Gateway {
    /// Opens `[batch] store`, if it is set, and starts on the calls that wait in it.
    pub async fn open_queue(self: &Arc<Self>) -> Result<()> {
        let Some(location) = Location::configured(&self.setup().config) else { return Ok(()) };
        let store = Arc::new(Store::create(&location).await?);
        self.async_jobs.get_or_init(|| AsyncJobs {
            store,
            lanes: Lanes::default(),
            queued: Notify::new(),
            delivering: RwLock::new(()),
        });
        tokio::spawn(delivery::run(self.clone()));
        Ok(())
    }

    /// Makes the call, and queues it if it fails and its caller would rather wait than fail.
    pub(super) async fn call(
        &self,
        setup: &Setup,
        request: Request<Bytes>,
        sender: &Identity,
        options: CallOptions,
    ) -> Response<Body> {
        match self.async_jobs.get().filter(|_| prefers_async(request.headers())) {
            Some(async_jobs) => Box::pin(async_jobs.call(setup, request, sender, options)).await,
            None => setup.router.serve(request, options).await,
        }
    }

    /// Once the gateway is draining, ends when no queued call is in flight.
    pub(super) async fn queue_is_idle(&self) {
        if let Some(async_jobs) = self.async_jobs.get() {
            drop(async_jobs.delivering.write().await);
        }
    }
}

impl AsyncJobs {
    async fn call(
        &self,
        setup: &Setup,
        request: Request<Bytes>,
        sender: &Identity,
        mut options: CallOptions,
    ) -> Response<Body> {
        let Some(call) = can_be_queued(setup, &request) else {
            return setup.router.serve(request, options).await;
        };
        options.fails_fast = true;
        let response = setup.router.serve(request.clone(), options).await;
        let Some(error) = response.extensions().get().filter(|error| can_wait(&call, error)) else {
            return response;
        };
        match self.queue(sender, request, &call, Error::retry_after(error)).await {
            Ok(token) => accepted(&token),
            Err(cause) => {
                tracing::error!("a failed call could not be queued, so its caller got the error: {cause:#}");
                response
            }
        }
    }

    async fn queue(
        &self,
        sender: &Identity,
        request: Request<Bytes>,
        call: &Estimate,
        wait: Option<Duration>,
    ) -> Result<JobToken> {
        let (head, body) = request.into_parts();
        let client = sender.client().map_or("", |client| &client.name);
        let lane = self.ask(self.lanes.for_call(&self.store, client, call)).await?;
        let mut token = JobToken::new(LaneId::of(&lane.name))?;
        let line = Line {
            custom_id: String::new(),
            url: without_keys(&head.uri),
            headers: stored_headers(&head.headers)?,
            client: client.to_owned(),
            sender: sender.id(),
            owner: token.owner(sender.owner()),
            body,
        };
        let wait = wait.unwrap_or_default().min(evenkeel_queue::worker::LONGEST_DEFERRAL);
        let number = self.ask(self.store.append(lane.id, line, wait, MOST_WAITING)).await?;
        token.line =
            number.with_context(|| format!("the queue is full, with {MOST_WAITING} calls waiting"))?;
        self.queued.notify_one();
        Ok(token)
    }

    pub(super) async fn fetch(
        &self,
        setup: &Setup,
        (request, id): (&Parts, RequestId),
        token: &str,
    ) -> Result<Response<Body>, Refusal> {
        let key = setup.authenticator.admit_client(request).await?.0.owner();
        if request.method != Method::GET {
            return Err(Refusal::invalid(405, "Use GET to fetch a queued call's reply."));
        }
        let unknown = || {
            Refusal::invalid(
                404,
                "There is no queued call at this address for this key. Use the key that made the call. Replies are kept for 24 hours.",
            )
        };
        let token = JobToken::parse(token).ok_or_else(unknown)?;
        let find = async {
            let Some(lane) = self.lanes.find(&self.store, token.lane).await? else { return Ok(None) };
            self.store.find(lane.id, token.line, &token.owner(key)).await
        };
        match self.ask(find).await {
            Ok(Some(Some(outcome))) => Ok(settled(outcome, request, id)),
            Ok(Some(None)) => Ok(accepted(&token)),
            Ok(None) => Err(unknown()),
            Err(cause) => {
                tracing::error!("{cause:#}");
                Err(Refusal::new(
                    503,
                    ErrorKind::Overloaded,
                    "The gateway cannot read its queue just now. Try again shortly.",
                ))
            }
        }
    }

    async fn ask<T>(&self, question: impl Future<Output = Result<T>>) -> Result<T> {
        let answer = timeout(STORE_TIMEOUT, question).await.ok().context("it did not answer");
        answer.flatten().map_err(|error| self.store.blame(error))
    }
}

/// The headers that the provider would have been sent, which hold no secret.
fn stored_headers(asked: &HeaderMap) -> Result<String> {
    let mut lines = String::new();
    for (name, value) in &headers_for_provider(asked) {
        if !ABOUT_WAITING.contains(&name.as_str()) {
            let value = str::from_utf8(value.as_bytes())
                .with_context(|| format!("its header `{name}` is not UTF-8"))?;
            lines += &format!("{name}: {value}\n");
        }
    }
    Ok(lines)
}

fn prefers_async(headers: &HeaderMap) -> bool {
    let lists = headers.get_all("prefer").into_iter().filter_map(|list| list.to_str().ok());
    lists
        .flat_map(|list| list.split([',', ';']))
        .any(|word| word.trim().eq_ignore_ascii_case("respond-async"))
}

/// Whether the failure will pass, and the call can be made again without its caller.
fn can_wait(call: &Estimate, error: &Error) -> bool {
    let recovery = Recovery::of(error.kind());
    let forbids_retry = error.kind().is_retryable() && !error.is_retryable();
    // A queue of calls over the spend limit would use up the next period's money as soon as it began.
    let will_pass = recovery.comes_with_time() && recovery != Recovery::WhenBudgetResets && !forbids_retry;
    will_pass && error.culprit() != Culprit::Client && may_repeat(call.is_replayable, error)
}

fn can_be_queued(setup: &Setup, request: &Request<Bytes>) -> Option<Estimate> {
    if request.body().len() > LARGEST_BODY || request.method() != Method::POST {
        return None;
    }
    let call = setup.router.estimate(request.clone()).ok()?;
    (call.is_model_call && !call.streams && !call.forwards_key).then_some(call)
}

fn accepted(token: &JobToken) -> Response<Body> {
    let location = format!("{JOBS}{token}");
    let body = serde_json::json!({ "status": "queued", "location": location }).to_string();
    let mut response = reply("application/json", body);
    *response.status_mut() = StatusCode::ACCEPTED;
    let headers = response.headers_mut();
    headers.extend(HeaderValue::try_from(location).map(|location| (LOCATION, location)));
    headers.insert(RETRY_AFTER, 1.into());
    headers.insert("preference-applied", HeaderValue::from_static("respond-async"));
    response
}

fn settled(outcome: Outcome, request: &Parts, id: RequestId) -> Response<Body> {
    let mut response = match StatusCode::from_u16(outcome.status) {
        Ok(status) => {
            let mut response = reply("application/json", outcome.body);
            *response.status_mut() = status;
            response
        }
        Err(_) => {
            let message = format!("the queued call failed: {}: {}", outcome.kind, outcome.message);
            Refusal::new(502, ErrorKind::ServerError, message).answer(request, id)
        }
    };
    let headers = [
        ("content-type", outcome.content_type),
        ("x-request-id", outcome.request_id),
        ("x-evenkeel-error", outcome.kind),
    ];
    for (name, value) in headers {
        if let Some(value) = HeaderValue::try_from(value).ok().filter(|value| !value.is_empty()) {
            response.headers_mut().insert(name, value);
        }
    }
    response
}
