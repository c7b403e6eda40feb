//! Bodies that are still arriving after the commit. Each holds its attempt's ticket to the end.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http_body::{Frame, SizeHint};

use super::guard::Guard;
use crate::Error;
use crate::pipeline::{Ticket, Watchdog};
use crate::provider::trailer::Trailer;
use crate::router::Body;
use crate::router::routing::affinity::Background;

type Polled = Poll<Option<Result<Frame<Bytes>, Error>>>;

/// A stream in a known grammar.
pub(crate) struct Flowing {
    guard: Box<Guard>,
    ticket: Option<Ticket>,
    background: Option<Background>,
}

impl Flowing {
    pub(crate) fn new(guard: Box<Guard>, ticket: Ticket, background: Option<Background>) -> Self {
        let mut flowing = Self { guard, ticket: Some(ticket), background };
        flowing.catch_up();
        flowing
    }

    /// Passes on what the guard has learned. SDKs hang up at the last event, so that is where the attempt ends.
    fn catch_up(&mut self) {
        let Some(ticket) = &mut self.ticket else { return };
        ticket.set_usage(self.guard.usage());
        if self.guard.has_started {
            ticket.flows();
        }
        if self.guard.has_ended {
            self.take_ticket().into_iter().for_each(Ticket::answered);
        }
    }

    fn take_ticket(&mut self) -> Option<Ticket> {
        let (mut ticket, reader) = (self.ticket.take()?, &self.guard.reader);
        if let Some((background, id)) = self.background.take().zip(reader.id.as_ref()) {
            background.settle(id, self.guard.usage(), reader.has_usage(), &mut ticket);
        }
        Some(ticket)
    }
}

impl http_body::Body for Flowing {
    type Data = Bytes;
    type Error = Error;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Polled {
        let next = ready!(self.guard.poll_next(cx));
        self.catch_up();
        if let Some(Err(error)) = &next
            && let Some(ticket) = self.take_ticket()
        {
            ticket.failed(error);
        }
        Poll::Ready(next.map(|next| next.map(Frame::data)))
    }
}

impl Drop for Flowing {
    fn drop(&mut self) {
        if let Some(ticket) = self.take_ticket().filter(|_| self.guard.reader.is_whole()) {
            ticket.answered();
        }
    }
}

/// Any other body, with an idle timeout.
pub(crate) struct Piped {
    running: Option<(Body, Ticket)>,
    watchdog: Watchdog,
    trailer: Trailer,
}

impl Piped {
    pub(crate) fn new(body: Body, mut ticket: Ticket) -> Self {
        ticket.flows();
        let watchdog = Watchdog::new(ticket.scope().target.settings.idle);
        let mut piped = Self { running: Some((body, ticket)), watchdog, trailer: Trailer::default() };
        piped.end_if_read(false);
        piped
    }

    /// A body of known length is not polled again after its last byte.
    fn end_if_read(&mut self, is_over: bool) {
        if let Some((_, mut ticket)) =
            self.running.take_if(|(body, _)| is_over || http_body::Body::is_end_stream(body))
        {
            self.trailer.usage().into_iter().for_each(|usage| ticket.set_usage(usage));
            ticket.answered();
        }
    }
}

impl http_body::Body for Piped {
    type Data = Bytes;
    type Error = Error;

    fn poll_frame(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Polled {
        let this = self.get_mut();
        let Some((body, ticket)) = &mut this.running else { return Poll::Ready(None) };
        let next = match body.poll_data(cx) {
            Poll::Ready(next) => next,
            Poll::Pending => Some(Err(ready!(this.watchdog.poll_expired(cx)))),
        };
        this.watchdog.restart(ticket.scope().target.settings.idle);
        if let Some(Ok(chunk)) = &next {
            this.trailer.push(chunk);
        }
        match &next {
            Some(Err(error)) => this.running.take().into_iter().for_each(|(_, ticket)| ticket.failed(error)),
            next => this.end_if_read(next.is_none()),
        }
        Poll::Ready(next.map(|next| next.map(Frame::data)))
    }

    fn is_end_stream(&self) -> bool {
        self.running.is_none()
    }

    fn size_hint(&self) -> SizeHint {
        self.running.as_ref().map_or(SizeHint::with_exact(0), |(body, _)| body.size_hint())
    }
}
