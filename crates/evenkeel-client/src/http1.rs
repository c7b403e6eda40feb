//! An HTTP/1.1 connection of hyper's, which the caller's own task drives.
//!
//! hyper's usual task for each connection costs two wake-ups for every call and chunk. Here whoever waits for the
//! reply polls the socket, so dropping the future or the body also hangs up at once.

use std::future::poll_fn;
use std::mem;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};

use bytes::Bytes;
use evenkeel::Error;
use evenkeel::router::{Body, Payload};
use http::header::{CONTENT_LENGTH, HOST, PROXY_AUTHORIZATION, TRANSFER_ENCODING};
use http::{Method, Request, Response, Uri};
use http_body::{Body as _, Frame, SizeHint};
use hyper::body::Incoming;
use hyper::client::conn::http1::{Builder, Connection, SendRequest};
use hyper_util::rt::TokioIo;
use tokio::task::unconstrained;

use crate::failure::ConnectionError;
use crate::origin::Origin;
use crate::socket::Socket;
use crate::socket::yield_once;

/// Bounds a reply's headers, and what one connection reads ahead of its caller.
const MAX_BUFFER: usize = 128 << 10;

pub struct Http1Connection {
    sender: SendRequest<Payload>,
    /// `None` once the connection has ended.
    driver: Option<Connection<TokioIo<Socket>, Payload>>,
    ended_inside_a_reply: bool,
}

impl Http1Connection {
    pub async fn handshake(socket: Socket) -> hyper::Result<Box<Self>> {
        let (sender, driver) = Builder::new()
            .allow_obsolete_multiline_headers_in_responses(true)
            .writev(true)
            .max_buf_size(MAX_BUFFER)
            .max_header_size(MAX_BUFFER)
            .handshake(TokioIo::new(socket))
            .await?;
        Ok(Box::new(Self { sender, driver: Some(driver), ended_inside_a_reply: false }))
    }

    /// Whether the last exchange is over, and the server has neither hung up nor said anything since.
    pub fn is_reusable(&mut self) -> bool {
        poll_now(|cx| self.drive(cx)).is_pending() && self.sender.is_ready()
    }

    /// Takes the headers out of `request`, and puts them back if it was not sent.
    pub async fn send(
        mut self: Box<Self>,
        origin: &Arc<Origin>,
        request: &mut Request<Payload>,
    ) -> Result<Response<Body>, ConnectionError> {
        yield_once().await;
        // hyper still has the waker of the last call's task, which the request would wake for nothing.
        let _ = poll_now(|cx| self.drive(cx));
        let mut reply = pin!(self.sender.try_send_request(addressed_to(origin, request)));
        let outcome = poll_fn(|cx| {
            let _ = self.drive(cx);
            poll_now(|cx| reply.as_mut().poll(cx))
        });
        match outcome.await {
            Ok(response) => {
                // A load balancer may have tied the connection to a broken server.
                let may_be_pooled = !response.status().is_server_error();
                Ok(response.map(|incoming| {
                    Body::new(Reply {
                        incoming,
                        connection: Some(self),
                        may_be_pooled,
                        origin: origin.clone(),
                    })
                }))
            }
            Err(mut error) => Err(match error.take_message() {
                Some(unsent) => {
                    *request.headers_mut() = unsent.into_parts().0.headers;
                    ConnectionError::unsent(error.into_error())
                }
                None if self.ended_inside_a_reply => ConnectionError::during_reply(error.into_error()),
                None => ConnectionError::before_reply(error.into_error()),
            }),
        }
    }

    /// Moves bytes between the socket and hyper's channels, through which any error also arrives.
    /// Ready once the connection has ended.
    fn drive(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        if let Some(ended) = self.driver.take_if(|driver| driver.poll_without_shutdown(cx).is_ready()) {
            self.ended_inside_a_reply = !ended.into_parts().read_buf.is_empty();
        }
        if self.driver.is_some() { Poll::Pending } else { Poll::Ready(()) }
    }
}

/// HTTP/1.1 names the host in a header. Only a proxy that forwards plain HTTP is told the whole URL.
fn addressed_to(origin: &Origin, request: &mut Request<Payload>) -> Request<Payload> {
    let mut headers = mem::take(request.headers_mut());
    headers.insert(HOST, origin.host.clone());
    // hyper would trust these over the body's real length.
    headers.remove(TRANSFER_ENCODING);
    headers.remove(CONTENT_LENGTH);
    // It also leaves out a length of zero, and some servers answer 411 to a POST without one.
    if request.body().is_end_stream()
        && matches!(*request.method(), Method::POST | Method::PUT | Method::PATCH)
    {
        headers.insert(CONTENT_LENGTH, 0.into());
    }
    let proxy = origin.forwarding_proxy();
    if let Some(credentials) = proxy.and_then(|proxy| proxy.basic_auth()) {
        headers.insert(PROXY_AUTHORIZATION, credentials.clone());
    }

    let mut addressed = Request::new(request.body().clone());
    *addressed.method_mut() = request.method().clone();
    *addressed.headers_mut() = headers;
    *addressed.uri_mut() = match proxy {
        Some(_) => request.uri().clone(),
        None => request.uri().path_and_query().cloned().map(Uri::from).unwrap_or_default(),
    };
    addressed
}

/// Polls without asking to be woken. That suits hyper's channels, which only `drive` fills, provided that tokio's
/// fairness budget cannot make a full one look empty.
fn poll_now<T>(poll: impl FnMut(&mut Context<'_>) -> Poll<T>) -> Poll<T> {
    pin!(unconstrained(poll_fn(poll))).poll(&mut Context::from_waker(Waker::noop()))
}

struct Reply {
    incoming: Incoming,
    /// `None` once the body has ended.
    connection: Option<Box<Http1Connection>>,
    may_be_pooled: bool,
    origin: Arc<Origin>,
}

impl Reply {
    fn take_frame(&mut self) -> Poll<Option<hyper::Result<Frame<Bytes>>>> {
        Pin::new(&mut self.incoming).poll_frame(&mut Context::from_waker(Waker::noop()))
    }

    /// Pools the connection if the whole reply has arrived, and otherwise hangs up. A stream's reader stops at the
    /// last event, which the body's end has usually come with.
    fn release(&mut self) {
        if let Some(mut connection) = self.connection.take()
            && self.may_be_pooled
            && (connection.sender.is_ready() || connection.is_reusable())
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
        let mut polled = this.take_frame();
        if polled.is_pending()
            && let Some(connection) = &mut this.connection
        {
            let _ = connection.drive(cx);
            polled = this.take_frame();
        }
        let Some(frame) = ready!(polled) else {
            this.release();
            return Poll::Ready(None);
        };
        Poll::Ready(Some(
            frame.map_err(|error| ConnectionError::during_reply(error).into_error(&this.origin)),
        ))
    }

    fn is_end_stream(&self) -> bool {
        self.incoming.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.incoming.size_hint()
    }
}

impl Drop for Reply {
    fn drop(&mut self) {
        self.release();
    }
}
