//! An HTTP/1.1 connection that the caller's own task drives.
//!
//! hyper's usual task for each connection costs two wake-ups for every call and chunk. Here whoever waits for the
//! reply polls the socket, so dropping the future or the body also hangs up at once.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};

use bytes::Bytes;
use evenkeel::Error;
use evenkeel::router::{Body, Payload};
use http::header::CONTENT_LENGTH;
use http::{Method, Request, Response};
use http_body::{Body as _, Frame, SizeHint};
use hyper::body::Incoming;
use hyper::client::conn::http1::{Builder, Connection, SendRequest};
use hyper_util::rt::TokioIo;
use tokio::task::coop::unconstrained;

use crate::dial::Socket;
use crate::failure::ConnectionError;
use crate::origin::Origin;
use crate::socket::yield_once;

/// Bounds a reply's headers, and what one connection reads ahead of its caller.
const MAX_BUFFER: usize = 128 * 1024;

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
            .handshake(TokioIo::new(socket))
            .await?;
        Ok(Box::new(Self { sender, driver: Some(driver), ended_inside_a_reply: false }))
    }

    /// Whether the last exchange is over and the server has not hung up since.
    pub fn is_reusable(&mut self) -> bool {
        poll_now(|cx| self.drive(cx)).is_pending() && self.sender.is_ready()
    }

    pub async fn send(
        mut self: Box<Self>,
        origin: &Arc<Origin>,
        mut request: Request<Payload>,
    ) -> Result<Response<Body>, ConnectionError> {
        origin.address_for_http1(&mut request);
        // hyper leaves out a length of zero, and some servers answer 411 to a POST without one.
        if request.body().is_end_stream()
            && matches!(*request.method(), Method::POST | Method::PUT | Method::PATCH)
        {
            request.headers_mut().insert(CONTENT_LENGTH, 0.into());
        }
        yield_once().await;
        let mut reply = pin!(self.sender.try_send_request(request));
        let outcome = poll_fn(|cx| {
            let _ = self.drive(cx);
            poll_now(|cx| reply.as_mut().poll(cx))
        });
        match outcome.await {
            Ok(response) => Ok(response.map(|incoming| {
                Body::new(Reply { incoming, connection: Some(self), origin: origin.clone() })
            })),
            Err(error) if error.message().is_some() => Err(ConnectionError::unsent(error.into_error())),
            Err(error) if self.ended_inside_a_reply => Err(ConnectionError::during_reply(error.into_error())),
            Err(error) => Err(ConnectionError::before_reply(error.into_error())),
        }
    }

    /// Moves bytes between the socket and hyper's channels, through which any error also arrives.
    /// Ready once the connection has ended.
    fn drive(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        let ended = self.driver.take_if(|driver| driver.poll_without_shutdown(cx).is_ready());
        if let Some(driver) = ended {
            self.ended_inside_a_reply = !driver.into_parts().read_buf.is_empty();
        }
        if self.driver.is_some() { Poll::Pending } else { Poll::Ready(()) }
    }
}

/// Polls without asking to be woken. That suits hyper's channels, which only `drive` fills, provided that tokio's
/// fairness budget cannot make a full one look empty.
fn poll_now<T>(poll: impl FnMut(&mut Context<'_>) -> Poll<T>) -> Poll<T> {
    pin!(unconstrained(poll_fn(poll))).poll(&mut Context::from_waker(Waker::noop()))
}

struct Reply {
    incoming: Incoming,
    connection: Option<Box<Http1Connection>>,
    origin: Arc<Origin>,
}

impl Reply {
    fn take_frame(&mut self) -> Poll<Option<hyper::Result<Frame<Bytes>>>> {
        poll_now(|cx| Pin::new(&mut self.incoming).poll_frame(cx))
    }

    /// Pools the connection if the whole reply has arrived, and otherwise hangs up.
    fn release(&mut self) {
        if let Some(mut connection) = self.connection.take()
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
        if let (Poll::Pending, Some(connection)) = (&polled, &mut this.connection) {
            let _ = connection.drive(cx);
            polled = this.take_frame();
        }
        let frame = ready!(polled);
        if frame.is_none() {
            this.release();
        }
        Poll::Ready(frame.map(|frame| {
            frame.map_err(|error| ConnectionError::during_reply(error).into_error(&this.origin))
        }))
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
