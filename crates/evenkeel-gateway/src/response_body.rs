//! A response's body on its way to the caller, which ends with an error if it outlasts the drain.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use evenkeel::router::Body;
use evenkeel::{Error, ErrorKind};
use evenkeel_core::pipeline::RequestId;
use evenkeel_router::{ErrorEvent, UNCOUNTED_REPLY};
use http::header::{CONTENT_ENCODING, CONTENT_TYPE};
use http::request::Parts;
use http::{HeaderValue, Response};
use http_body::{Body as _, Frame, SizeHint};

use crate::callers::{Caller, Phase};
use crate::{Gateway, OUT_OF_TIME};

pub(super) struct ResponseBody {
    body: Body,
    error_event: Option<ErrorEvent>,
    id: RequestId,
    /// Whether the body may still be coming from a provider.
    is_flowing: bool,
    gateway: Arc<Gateway>,
    caller: Arc<Caller>,
}

impl ResponseBody {
    pub(super) fn wrap(
        response: Response<Body>,
        (request, id): (&Parts, RequestId),
        gateway: Arc<Gateway>,
        caller: Arc<Caller>,
    ) -> Response<Self> {
        let (headers, length) = (response.headers(), response.body().size_hint().exact());
        // A small reply is written at one go.
        let is_flowing = length.is_none_or(|length| length > 64 << 10);
        let mut error_event = None;
        if is_flowing {
            let deployment = headers.get("x-evenkeel-deployment").cloned();
            caller.set_source(Some(deployment.unwrap_or(HeaderValue::from_static(""))));
            let is_events = headers
                .get(CONTENT_TYPE)
                .is_some_and(|kind| kind.as_bytes().starts_with(b"text/event-stream"));
            if is_events && length.is_none() && !headers.contains_key(CONTENT_ENCODING) {
                error_event = ErrorEvent::of(request);
            }
        }
        response.map(|body| Self { body, error_event, id, is_flowing, gateway, caller })
    }

    /// If the format has no error event, this breaks the connection, which no client mistakes for a normal end.
    fn cut(&mut self) -> Result<Frame<Bytes>, Error> {
        self.body = Bytes::new().into();
        self.is_flowing = false;
        let error = Error::new(ErrorKind::Overloaded, OUT_OF_TIME);
        self.error_event.map(|event| Frame::data(event.report(&error, self.id))).ok_or(error)
    }
}

impl http_body::Body for ResponseBody {
    type Data = Bytes;
    type Error = Error;

    fn poll_frame(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, Error>>> {
        let this = self.get_mut();
        if this.is_flowing && this.gateway.is_out_of_time.load(Relaxed) {
            return Poll::Ready(Some(this.cut()));
        }
        let next = ready!(Pin::new(&mut this.body).poll_frame(cx));
        if let Some(Ok(frame)) = &next
            && frame.data_ref().is_some_and(|data| data.len() > UNCOUNTED_REPLY)
        {
            this.caller.note_buffering();
        }
        Poll::Ready(next)
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}

impl Drop for ResponseBody {
    fn drop(&mut self) {
        if self.is_flowing {
            self.caller.set_source(None);
        }
        self.caller.enter(Phase::Idle);
    }
}
