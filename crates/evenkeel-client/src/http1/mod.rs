//! An HTTP/1.1 connection that the caller's own task drives, so dropping the future or the body hangs up at once.
//!
//! A model's stream is open for minutes and nearly always silent. hyper's client would keep 27 KiB of buffers and
//! channels for each, so this one keeps only the bytes that it has read and not yet passed on.

mod message;

use std::cell::RefCell;
use std::future::poll_fn;
use std::io::{self, IoSlice};
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};

use bytes::buf::Chain;
use bytes::{Buf, Bytes};
use evenkeel::Error;
use evenkeel::internal::pieces;
use evenkeel::router::{Body, Payload};
use http::{Request, Response, StatusCode};
use http_body::{Frame, SizeHint};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::task::unconstrained;

use crate::dial::Socket;
use crate::failure::ConnectionError;
use crate::origin::Origin;
use crate::socket::yield_once;
use message::Framing;

thread_local! {
    /// Every connection reads into this. Its size bounds what one reads ahead of its caller.
    static READ_BUFFER: RefCell<Box<[u8]>> = RefCell::new(vec![0; 64 << 10].into());
}

/// A request's head, and the three pieces of its body.
type Outgoing = Chain<Chain<Chain<Bytes, Bytes>, Bytes>, Bytes>;

pub struct Http1Connection {
    socket: Socket,
    /// What has not been sent yet. A server may begin its reply before it has read the whole request.
    outgoing: Option<Outgoing>,
    /// A server that stops reading may still have said why, so this waits until the reply has failed too.
    write_error: Option<io::Error>,
    unread: Bytes,
}

impl Http1Connection {
    pub fn new(socket: Socket) -> Box<Self> {
        Box::new(Self { socket, outgoing: None, write_error: None, unread: Bytes::new() })
    }

    /// Whether the server has neither hung up nor said anything since the last exchange.
    pub fn is_reusable(&mut self) -> bool {
        poll_now(|cx| self.poll_read(cx)).is_pending()
    }

    pub async fn send(
        mut self: Box<Self>,
        origin: &Arc<Origin>,
        request: &Request<Payload>,
    ) -> Result<Response<Body>, ConnectionError> {
        yield_once().await;
        if let Poll::Ready(read) = poll_now(|cx| self.poll_read(cx)) {
            let error = read.err().unwrap_or_else(|| closed("before the request was sent"));
            return Err(ConnectionError::unsent(error));
        }
        let [first, second, third] = pieces(request.body());
        let head = message::request_head(request, first.len() + second.len() + third.len(), origin);
        self.outgoing = Some(head.chain(first).chain(second).chain(third));

        let mut has_begun = false;
        let response =
            poll_fn(|cx| self.poll_head(cx, &mut has_begun)).await.map_err(|error| match has_begun {
                true => ConnectionError::during_reply(error),
                false => ConnectionError::before_reply(error),
            })?;
        let framing = Framing::of(&response, request.method()).map_err(ConnectionError::during_reply)?;
        // A load balancer may have tied the connection to a broken server.
        let keeps_alive = framing != Framing::UntilClosed
            && !response.status().is_server_error()
            && message::keeps_alive(&response);
        let reply = Reply { connection: Some(self), framing, keeps_alive, origin: origin.clone() };
        Ok(response.map(|()| Body::new(reply)))
    }

    fn poll_head(&mut self, cx: &mut Context<'_>, has_begun: &mut bool) -> Poll<io::Result<Response<()>>> {
        let is_interim =
            |status: StatusCode| status.is_informational() && status != StatusCode::SWITCHING_PROTOCOLS;
        loop {
            while !self.unread.is_empty()
                && let Some(response) = message::take_head(&mut self.unread)?
            {
                if !is_interim(response.status()) {
                    return Poll::Ready(Ok(response));
                }
            }
            if ready!(self.poll_read(cx))? == 0 {
                let error =
                    self.write_error.take().unwrap_or_else(|| closed("before the reply's headers came"));
                return Poll::Ready(Err(error));
            }
            *has_begun = true;
        }
    }

    /// Sends what it can of the request, and adds to `unread`. Zero means that the server has hung up.
    fn poll_read(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<usize>> {
        if let Poll::Ready(sent) = self.poll_write(cx) {
            self.outgoing = None;
            self.write_error = self.write_error.take().or(sent.err());
        }
        // An empty slice would keep the last read's memory for as long as the server is silent.
        if self.unread.is_empty() {
            self.unread = Bytes::new();
        }
        READ_BUFFER.with_borrow_mut(|buffer| {
            let mut buffer = ReadBuf::new(buffer);
            let read = ready!(Pin::new(&mut self.socket).poll_read(cx, &mut buffer));
            // A write that has met a reset leaves only an end of file to read, which would pass for a clean close.
            let is_reset = |error: &mut io::Error| error.kind() == io::ErrorKind::ConnectionReset;
            if buffer.filled().is_empty() {
                self.write_error.take_if(is_reset).map_or(read, Err)?;
            }
            self.unread = [&self.unread, buffer.filled()].concat().into();
            Poll::Ready(Ok(buffer.filled().len()))
        })
    }

    fn poll_write(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let Some(outgoing) = &mut self.outgoing else { return Poll::Ready(Ok(())) };
        while outgoing.has_remaining() {
            let mut slices = [IoSlice::new(&[]); 4];
            let count = outgoing.chunks_vectored(&mut slices);
            match ready!(Pin::new(&mut self.socket).poll_write_vectored(cx, &slices[..count]))? {
                0 => return Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
                written => outgoing.advance(written),
            }
        }
        Pin::new(&mut self.socket).poll_flush(cx)
    }
}

fn closed(when: &str) -> io::Error {
    io::Error::new(io::ErrorKind::UnexpectedEof, format!("the connection closed {when}"))
}

/// Polls without asking to be woken, and without tokio's fairness budget, which could hide what has arrived.
fn poll_now<T>(poll: impl FnMut(&mut Context<'_>) -> Poll<T>) -> Poll<T> {
    pin!(unconstrained(poll_fn(poll))).poll(&mut Context::from_waker(Waker::noop()))
}

struct Reply {
    /// `None` once the body has ended or failed.
    connection: Option<Box<Http1Connection>>,
    framing: Framing,
    keeps_alive: bool,
    origin: Arc<Origin>,
}

impl Reply {
    fn poll_data(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<Option<Bytes>>> {
        let Some(connection) = &mut self.connection else { return Poll::Ready(Ok(None)) };
        loop {
            let data = self.framing.take_data(&mut connection.unread)?;
            if data.is_some() || self.framing == Framing::ENDED {
                return Poll::Ready(Ok(data));
            }
            if ready!(connection.poll_read(cx))? == 0 {
                let is_whole = self.framing == Framing::UntilClosed;
                return Poll::Ready(is_whole.then_some(None).ok_or_else(|| closed("before the reply's end")));
            }
        }
    }

    /// Pools the connection if the exchange is wholly over, and otherwise hangs up.
    fn release(&mut self) {
        let is_clean = |connection: &Http1Connection| {
            connection.unread.is_empty() && connection.outgoing.is_none() && connection.write_error.is_none()
        };
        if let Some(connection) = self.connection.take()
            && self.keeps_alive
            && self.framing == Framing::ENDED
            && is_clean(&connection)
        {
            self.origin.pool.put_back(connection);
        }
    }
}

impl http_body::Body for Reply {
    type Data = Bytes;
    type Error = Error;

    fn poll_frame(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, Error>>> {
        let this = self.get_mut();
        let data = ready!(this.poll_data(cx));
        if !matches!(data, Ok(Some(_))) {
            this.release();
        }
        let data = data.map_err(|error| ConnectionError::during_reply(error).into_error(&this.origin));
        Poll::Ready(data.transpose().map(|data| data.map(Frame::data)))
    }

    fn is_end_stream(&self) -> bool {
        self.framing == Framing::ENDED
    }

    fn size_hint(&self) -> SizeHint {
        if let Framing::Length(left) = self.framing {
            SizeHint::with_exact(left)
        } else {
            SizeHint::default()
        }
    }
}

impl Drop for Reply {
    fn drop(&mut self) {
        // A stream's reader stops at the last event, which the body's end has usually come with.
        let _ = poll_now(|cx| self.poll_data(cx));
        self.release();
    }
}
