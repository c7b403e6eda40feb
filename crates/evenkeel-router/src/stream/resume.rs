//! Finishes a stream that is cut after its first token, on a deployment that can go on with an unfinished answer.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use http::Request;
use tokio::time::{Instant, Sleep, sleep};

use super::verdict::AnswerEnding;
use crate::answer::ProviderResponse;
use crate::body::{Chunks, PolledChunk};
use crate::inbound::options::CallOptions;
use crate::memory::{Hold, UNCOUNTED_REPLY};
use crate::response::relay::Answering;
use crate::{Body, ParsedRequest, Router};
use evenkeel_core::Error;
use evenkeel_core::pipeline::RequestContext;
use evenkeel_core::time::after;
use evenkeel_providers::ending::Ending;
use evenkeel_providers::endpoint::{Api, Endpoint, Purpose};
use evenkeel_providers::resume::{EchoFilter, Transcript};
use evenkeel_providers::stream::Grammar;

/// How many times the rest of one answer is asked for.
pub const MOST_RESUMPTIONS: u32 = 2;

/// What is needed to ask for the rest of one request's answer.
pub(crate) struct Resumption {
    router: Router,
    request: Request<Bytes>,
    endpoint: Endpoint,
    grammar: &'static dyn Grammar,
    options: CallOptions,
    context: Arc<RequestContext>,
    route: usize,
    keep_alive: Option<Duration>,
    transcript: Transcript,
    /// The room for a long transcript.
    hold: Hold,
}

impl Resumption {
    /// `None` if the request's stream could never be resumed, so that it need not be followed.
    #[inline]
    pub(crate) fn of(router: &Router, parsed: &ParsedRequest) -> Option<Box<Self>> {
        // An answer that the provider stores would stay cut there.
        let is_possible = router.table.routes.all[parsed.route].can_resume
            && parsed.wants_events
            && parsed.endpoint.purpose == Purpose::Generate
            && parsed.is_replayable
            && !parsed.peek.stores
            && parsed.options.only_step.is_none()
            && !parsed.is_resumption;
        let grammar = parsed.endpoint.grammar().filter(|_| is_possible)?;
        let mut request = Request::new(parsed.body.clone());
        *request.method_mut() = parsed.method.clone();
        *request.uri_mut() = parsed.uri.clone();
        *request.headers_mut() = parsed.headers.clone();
        Some(Box::new(Self {
            router: router.clone(),
            request,
            endpoint: parsed.endpoint.clone(),
            grammar,
            options: parsed.options.clone(),
            context: parsed.context.clone(),
            route: parsed.route,
            keep_alive: parsed.keep_alive(&router.table),
            transcript: Transcript::new(grammar.text_api()?)?,
            hold: router.table.resources.memory.hold(),
        }))
    }

    pub(crate) fn watch(self: Box<Self>, response: ProviderResponse) -> ProviderResponse {
        let ProviderResponse { head, body } = response;
        if !head.is_events || body.as_whole().is_some() {
            return ProviderResponse { head, body };
        }
        let (stage, deployment) = (Stage::Flowing(body, None), head.deployment.clone());
        let (verdict, later_verdict) = (head.verdict.clone(), AnswerEnding::Unchecked);
        let body =
            ResumingBody { resumption: self, stage, deployment, resumptions: 0, verdict, later_verdict };
        ProviderResponse { head, body: Body::from_chunks(body) }
    }

    /// A stream that there is no room to remember still flows, but cannot be resumed.
    fn follow(&mut self, events: &[u8]) {
        self.transcript.follow(events);
        if self.transcript.bytes() > UNCOUNTED_REPLY && !self.hold.grow_to(self.transcript.bytes()) {
            self.transcript.abandon();
            self.hold.set(0);
        }
    }

    /// Starts the call for the rest. The deployment at which the stream was `cut` is tried last.
    fn ask(&self, cut: &str) -> Option<Answering> {
        let table = &self.router.table;
        let body = table.resources.memory.count(self.transcript.continuation(self.request.body())?).ok()?;
        let (request, call) =
            (self.request.clone().map(|_| body), (self.endpoint.clone(), self.options.clone()));
        let mut parsed = ParsedRequest::unrouted(request, call, Instant::now(), self.context.clone()).ok()?;
        parsed.is_resumption = true;
        parsed.set_route(self.route, table);
        parsed.candidates = table.candidates(&parsed).ok()?;
        parsed.candidates.retain(|&index| table.upstreams[index].resume_with.is_some());
        parsed.candidates.sort_by_key(|&index| table.upstreams[index].name() == cut);
        parsed.candidates.first()?;
        Some(Box::pin(self.router.clone().ask_providers(parsed)))
    }

    /// Whether `deployment` is sent this request in Anthropic's API.
    fn speaks_messages(&self, deployment: &str) -> bool {
        self.router.table.upstream(deployment).is_some_and(|upstream| match upstream.serves(&self.endpoint) {
            true => self.endpoint.api == Some(Api::Messages),
            false => upstream.translation.api == Some(Api::Messages),
        })
    }
}

struct ResumingBody {
    resumption: Box<Resumption>,
    stage: Stage,
    /// Where the stream comes from now.
    deployment: Arc<str>,
    resumptions: u32,
    /// The caller's answer ends as a later stream does, once that has been joined to it.
    verdict: AnswerEnding,
    later_verdict: AnswerEnding,
}

enum Stage {
    /// A later stream has a filter, and the cut that the caller hears of if it is of no use.
    Flowing(Body, Option<(EchoFilter, Error)>),
    Asking {
        answering: Answering,
        cut: Error,
        keep_alive: Pin<Box<Sleep>>,
    },
    Over,
}

impl ResumingBody {
    fn poll_next(&mut self, cx: &mut Context<'_>) -> PolledChunk {
        let resumption = &mut *self.resumption;
        let keep_alive_event = Bytes::from_static(resumption.grammar.keep_alive().as_bytes());
        let every = resumption.keep_alive.unwrap_or(Duration::MAX);
        loop {
            self.stage = match &mut self.stage {
                Stage::Over => return Poll::Ready(None),
                Stage::Flowing(body, later) => match (ready!(body.poll_data(cx)), later) {
                    (None, _) => {
                        if let Some(ending) = self.later_verdict.get() {
                            self.verdict.set(ending);
                        }
                        return Poll::Ready(None);
                    }
                    (Some(Ok(events)), None) => {
                        resumption.follow(&events);
                        return Poll::Ready(Some(Ok(events)));
                    }
                    (Some(Ok(events)), Some((echo, cut))) => {
                        let spliced = resumption.transcript.splice(&events, echo).ok_or_else(|| cut.clone());
                        // The last event of some APIs repeats the whole text, so now it must be kept.
                        if resumption.transcript.bytes() > UNCOUNTED_REPLY {
                            resumption.hold.set(resumption.transcript.bytes());
                        }
                        if let Some(ending) = self.later_verdict.get().filter(|_| spliced.is_ok()) {
                            // The text so far is an answer, even if there was no more to come.
                            self.verdict.set(if ending == Ending::Empty { Ending::Whole } else { ending });
                        }
                        let or_keep_alive = |events: Vec<u8>| {
                            if events.is_empty() { keep_alive_event } else { events.into() }
                        };
                        return Poll::Ready(Some(spliced.map(or_keep_alive)));
                    }
                    (Some(Err(cut)), _) => {
                        let may_ask = cut.is_retryable() && self.resumptions < MOST_RESUMPTIONS;
                        let Some(answering) = may_ask.then(|| resumption.ask(&self.deployment)).flatten()
                        else {
                            return Poll::Ready(Some(Err(cut)));
                        };
                        tracing::warn!(
                            request = resumption.context.request_id(),
                            deployment = &*self.deployment,
                            "the stream was cut: {} ({}); asking for the rest of the answer",
                            cut.kind(),
                            cut.summary().escape_debug()
                        );
                        self.resumptions += 1;
                        Stage::Asking { answering, cut, keep_alive: Box::pin(sleep(every)) }
                    }
                },
                Stage::Asking { answering, cut, keep_alive } => match answering.as_mut().poll(cx) {
                    Poll::Ready(Ok(ProviderResponse { head, body })) if head.is_events => {
                        let echo = resumption.transcript.resume(resumption.speaks_messages(&head.deployment));
                        resumption.context.totals.lock().prefix_tokens = resumption.transcript.prefix_tokens;
                        *resumption.context.resumed_at.lock() = Some(head.deployment.clone());
                        self.deployment = head.deployment;
                        self.later_verdict = head.verdict;
                        Stage::Flowing(body, Some((echo, cut.clone())))
                    }
                    Poll::Ready(_) => return Poll::Ready(Some(Err(cut.clone()))),
                    Poll::Pending => {
                        ready!(keep_alive.as_mut().poll(cx));
                        keep_alive.as_mut().reset(after(Instant::now(), every));
                        return Poll::Ready(Some(Ok(keep_alive_event)));
                    }
                },
            };
        }
    }
}

impl Chunks for ResumingBody {
    fn poll_chunk(&mut self, cx: &mut Context<'_>) -> PolledChunk {
        let next = ready!(self.poll_next(cx));
        if !matches!(next, Some(Ok(_))) {
            self.stage = Stage::Over;
        }
        Poll::Ready(next)
    }
}
