//! The body that the caller reads while a reply is still arriving: keep-alives, then the provider's bytes, and
//! for a cut an error event that its SDK will raise on.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use http_body::SizeHint;
use tokio::time::{Instant, Sleep, sleep};

use crate::answer::{ProviderResponse, RouteFailure};
use crate::body::{Chunks, PolledChunk};
use crate::stream::held::HeldStream;
use crate::{Body, RequestRecord};
use evenkeel_core::time::after;
use evenkeel_core::{Error, ErrorKind};

pub(crate) type Answering = BoxFuture<'static, Result<ProviderResponse, RouteFailure>>;

/// How the caller hears that a stream of events was cut. Any other body ends with the error. As a request's extension,
/// it replaces the default.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CutReport {
    /// By an error event, which is all that can be sent on over HTTP.
    Event,
    /// By that event, and then by the error, which a caller in this process cannot miss.
    EventAndError,
    /// By the error alone.
    Error,
}

pub(crate) struct Relay {
    stage: Stage,
    is_events: bool,
    /// Dropped after the stage, so that the attempt is accounted before the request.
    record: RequestRecord,
}

enum Stage {
    Waiting {
        answering: Answering,
        timer: Pin<Box<Sleep>>,
        every: Duration,
        held: Option<Arc<HeldStream>>,
    },
    Flowing(Body),
    /// The error itself is next.
    Failing(Error),
    Over,
}

impl Relay {
    pub(crate) fn flowing(body: Body, is_events: bool, mut record: RequestRecord) -> Self {
        record.result = http_body::Body::is_end_stream(&body).then_some(Ok(()));
        Self { stage: Stage::Flowing(body), is_events, record }
    }

    pub(crate) fn waiting(
        answering: Answering,
        every: Duration,
        held: Option<Arc<HeldStream>>,
        record: RequestRecord,
    ) -> Self {
        let timer = Box::pin(sleep(Duration::ZERO));
        Self { stage: Stage::Waiting { answering, timer, every, held }, is_events: true, record }
    }

    fn poll_next(&mut self, cx: &mut Context<'_>) -> PolledChunk {
        match &mut self.stage {
            Stage::Over | Stage::Failing(_) => Poll::Ready(None),
            Stage::Flowing(body) => body.poll_data(cx),
            Stage::Waiting { answering, timer, every, held } => match answering.as_mut().poll(cx) {
                Poll::Pending => {
                    ready!(timer.as_mut().poll(cx));
                    timer.as_mut().reset(after(Instant::now(), *every));
                    let comment = self
                        .record
                        .grammar
                        .map(|grammar| Bytes::from_static(grammar.keep_alive().as_bytes()));
                    Poll::Ready(held.as_ref().and_then(|held| held.next_sign()).or(comment).map(Ok))
                }
                Poll::Ready(Err(RouteFailure { error, deployment })) => {
                    self.record.deployment = deployment;
                    Poll::Ready(Some(Err(error)))
                }
                Poll::Ready(Ok(ProviderResponse { head, body })) => {
                    self.record.answered_by(&head);
                    self.stage = Stage::Flowing(match held {
                        Some(held) => held.join(body),
                        None => body,
                    });
                    if head.is_events {
                        return self.poll_next(cx);
                    }
                    Poll::Ready(Some(Err(Error::new(
                        ErrorKind::InvalidResponse,
                        "the answer is not a stream",
                    ))))
                }
            },
        }
    }

    /// The error event. Where there is no grammar to say it in, the error itself breaks the connection.
    fn fail(&mut self, error: Error) -> Option<Bytes> {
        if let Some(resumed_at) = self.record.context.resumed_at.lock().take() {
            self.record.deployment = Some(resumed_at);
        }
        let (request, deployment) = (self.record.id(), self.record.deployment.as_deref());
        tracing::warn!(
            request,
            deployment,
            "stream failed: {} ({})",
            error.kind(),
            error.summary().escape_debug()
        );
        self.record.result = Some(Err(error.clone()));
        let has_event = self.is_events && self.record.cut_report != CutReport::Error;
        let grammar = self.record.grammar.filter(|_| has_event);
        let event = grammar.map(|grammar| grammar.error_events(&error, &self.record.explain(&error)).into());
        if event.is_none() || self.record.cut_report == CutReport::EventAndError {
            self.stage = Stage::Failing(error);
        }
        event
    }
}

impl Chunks for Relay {
    fn poll_chunk(&mut self, cx: &mut Context<'_>) -> PolledChunk {
        let next = ready!(self.poll_next(cx));
        if let Some(Ok(bytes)) = next {
            return Poll::Ready(Some(Ok(bytes)));
        }
        if let Stage::Failing(error) = std::mem::replace(&mut self.stage, Stage::Over) {
            return Poll::Ready(Some(Err(error)));
        }
        let Some(Err(error)) = next else {
            self.record.result.get_or_insert(Ok(()));
            return Poll::Ready(None);
        };
        match self.fail(error) {
            Some(event) => Poll::Ready(Some(Ok(event))),
            // A server drops what it has not yet written when a body fails, so it is given a turn to write.
            None => {
                cx.waker().wake_by_ref();
                Poll::Pending
            }
        }
    }

    fn size_hint(&self) -> SizeHint {
        match &self.stage {
            // An error event would add to any length that the provider stated.
            Stage::Flowing(body) if !self.is_events => http_body::Body::size_hint(body),
            _ => SizeHint::default(),
        }
    }
}
