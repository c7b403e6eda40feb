//! One request's way through the gateway: its id, its key, its body, and then the router.

use std::convert::Infallible;
use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::Poll;

use evenkeel::router::Body;
use evenkeel::{Error, ErrorKind};
use evenkeel_client::socket::yield_once;
use evenkeel_core::pipeline::RequestId;
use evenkeel_router::{CallOptions, RequestReport, refusal_log};
use http::header::UPGRADE;
use http::request::Parts;
use http::{HeaderName, HeaderValue, Method, Request, Response};
use hyper::body::Incoming;
use tokio::time::Instant;

use crate::admin::AdminRoute;
use crate::auth::Identity;
use crate::callers::{Caller, Phase};
use crate::connection::Surplus;
use crate::observe::traces::CallersTrace;
use crate::response_body::ResponseBody;
use crate::{Gateway, OUT_OF_TIME, Setup, request_body};

const REQUEST_ID: HeaderName = HeaderName::from_static("x-evenkeel-request-id");

/// An error that the gateway returns itself, without calling a provider.
pub(crate) struct Refusal {
    pub(crate) status: u16,
    kind: ErrorKind,
    message: String,
}

impl Refusal {
    pub(crate) fn new(status: u16, kind: ErrorKind, message: impl Into<String>) -> Self {
        Self { status, kind, message: message.into() }
    }

    /// For a mistake in the request.
    pub(crate) fn invalid(status: u16, message: impl Into<String>) -> Self {
        Self::new(status, ErrorKind::InvalidRequest, message)
    }

    pub(crate) fn answer(self, request: &Parts, id: RequestId) -> Response<Body> {
        evenkeel_router::refusal(request, id, self.status, self.kind, &self.message)
    }
}

impl Gateway {
    /// The answer, or a 503 if the drain's time runs out first. The drain wakes every connection to see that.
    pub(crate) async fn respond(
        self: &Arc<Self>,
        request: Request<Incoming>,
        caller: &Arc<Caller>,
        surplus: Option<Surplus>,
    ) -> Result<Response<ResponseBody>, Infallible> {
        caller.enter(Phase::Answering);
        // The router consumes the request. This copy is enough to format an error in the request's API.
        let ((mut line, ()), id) = (Request::new(()).into_parts(), RequestId::random());
        line.method = request.method().clone();
        line.uri = request.uri().clone();
        let mut answer = pin!(self.answer(request, id, caller, surplus));
        let mut response = poll_fn(|cx| match answer.as_mut().poll(cx) {
            Poll::Pending if self.is_out_of_time.load(Relaxed) => {
                Poll::Ready(self.refuse(&line, id, Refusal::new(503, ErrorKind::Overloaded, OUT_OF_TIME)))
            }
            polled => polled,
        })
        .await;
        if let Ok(value) = HeaderValue::from_str(id.as_str()) {
            response.headers_mut().insert(REQUEST_ID, value);
        }
        Ok(ResponseBody::wrap(response, (&line, id), self.clone(), caller.clone()))
    }

    async fn answer(
        &self,
        request: Request<Incoming>,
        id: RequestId,
        caller: &Caller,
        surplus: Option<Surplus>,
    ) -> Response<Body> {
        let (setup, (mut head, body)) = (self.setup(), request.into_parts());
        if let Some(route) = AdminRoute::of(&head) {
            let answer = Box::pin(route.answer(self, &setup, (&head, id))).await;
            return answer.unwrap_or_else(|refusal| self.refuse(&head, id, refusal));
        }
        if asks_for_websocket(&head) {
            // Not a failure: an agent asks at the start of each session, and takes this status as its cue to use HTTP.
            let message = "this gateway does not carry WebSockets; make the call over HTTP";
            return Refusal::invalid(426, message).answer(&head, id);
        }
        let arrived = Instant::now();
        let (identity, options) = match setup.authenticator.admit_client(&head).await {
            Ok((identity, options)) => (identity, CallOptions { id: Some(id), ..options }),
            Err(refusal) => {
                return self.refuse_call(&setup, (&head, id, arrived), &Identity::Anyone, refusal);
            }
        };
        if options.is_stranger {
            // A queued call is sent later as the gateway's own, with any stored key.
            head.headers.remove("prefer");
        }
        caller.enter(Phase::Uploading);
        let body = match check_room(surplus) {
            Ok(()) => {
                request_body::read(body, &setup.config.file.server, setup.router.memory(), caller).await
            }
            Err(refusal) => Err(refusal),
        };
        caller.enter(Phase::Answering);
        match body {
            Ok(body) => {
                let (trace, request) = (CallersTrace::of(&head.headers), Request::from_parts(head, body));
                let response = trace.around(pin!(self.call(&setup, request, &identity, options))).await;
                if !response.status().is_success()
                    && let Some(error) = response.extensions().get()
                {
                    self.note_shortage(error);
                }
                yield_once().await;
                response
            }
            Err(refusal) => self.refuse_call(&setup, (&head, id, arrived), &identity, refusal),
        }
    }

    /// A call that is refused at once never appears in a queue, so this records that a stalled reader should be
    /// evicted.
    fn note_shortage(&self, error: &Error) {
        if error.kind() == ErrorKind::QueueFull {
            self.lacked_permit.store(true, Relaxed);
        }
    }

    /// Refuses a call, which is counted and recorded as a failed request.
    fn refuse_call(
        &self,
        setup: &Setup,
        (call, id, arrived): (&Parts, RequestId, Instant),
        sender: &Identity,
        refusal: Refusal,
    ) -> Response<Body> {
        let (client, elapsed) = (sender.client().map(|client| client.name.clone()), arrived.elapsed());
        setup.observer.refused(client.as_deref(), refusal.kind, &refusal.message);
        let report = RequestReport::new(id, &call.headers, arrived);
        setup.observer.requests.add(Box::new(RequestReport {
            sender: sender.id(),
            client,
            date: report.date - elapsed,
            elapsed,
            status: Some(refusal.status),
            error: Some(refusal.kind.as_str()),
            cost: Some(0.0),
            ..report
        }));
        self.refuse(call, id, refusal)
    }

    fn refuse(&self, request: &Parts, id: RequestId, refusal: Refusal) -> Response<Body> {
        let topic = format!("refused with {}: {}", refusal.status, refusal.kind);
        refusal_log::warn(&topic, &refusal.message, Some(id.as_str()), None);
        refusal.answer(request, id)
    }
}

fn asks_for_websocket(request: &Parts) -> bool {
    let offers = || request.headers.get_all(UPGRADE).into_iter().filter_map(|list| list.to_str().ok());
    request.method == Method::GET && offers().any(|list| list.to_ascii_lowercase().contains("websocket"))
}

fn check_room(surplus: Option<Surplus>) -> Result<(), Refusal> {
    let message = match surplus {
        None => return Ok(()),
        Some(Surplus::Draining) => "this gateway is shutting down",
        Some(Surplus::MaxConnections) => {
            "this gateway has as many connections as `max_connections` allows; try again shortly, \
             or raise that limit"
        }
        Some(Surplus::Descriptors) => {
            "this gateway has no file descriptor left for another call; raise its limit (`ulimit -n`)"
        }
    };
    Err(Refusal::new(503, ErrorKind::Overloaded, message))
}
