//! Converts requests, responses and errors between reqwest's types and the router's.

use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::Bytes;
use evenkeel::router::{Body, Payload, Sending, Transport};
use evenkeel::{Error, ErrorKind};
use evenkeel_router::CutReport;
use http_body::{Frame, SizeHint};
use http_body_util::BodyExt;
use parking_lot::Mutex;
use reqwest::{Request, Response, ResponseBuilderExt};

use crate::Adapter;
use crate::adapter::client_error;

/// Answers `request` by attempts that go through `execute`.
pub(crate) async fn call<F, Fut>(
    adapter: &Adapter,
    mut request: Request,
    cut_report: CutReport,
    execute: F,
) -> Result<http::Response<Body>, Error>
where
    F: Fn(Request) -> Fut + Send + Sync + 'static,
    Fut: Future<Output = Result<Response, Error>> + Send + 'static,
{
    let body = request.body_mut().take();
    let (url, template) = (request.url().clone(), copy(&request)?);
    *request.body_mut() = body;
    let request = http::Request::try_from(request).map_err(failure)?;

    let (mut head, body) =
        adapter.call(request, Client { template, execute }, cut_report).await?.into_parts();
    // A builder is the only way to give a response its URL.
    let with_url = http::Response::builder().url(url).body(()).map_err(Error::other)?;
    head.extensions.extend(with_url.into_parts().0.extensions);
    Ok(http::Response::from_parts(head, body))
}

pub(crate) fn response(answer: http::Response<Body>) -> Response {
    answer.map(|body| reqwest::Body::wrap(SyncBody(Mutex::new(body)))).into()
}

pub(crate) fn failure(error: reqwest::Error) -> Error {
    let (kind, is_unsent) = match &error {
        error if error.is_builder() => (ErrorKind::InvalidRequest, true),
        error if error.is_connect() => (ErrorKind::Network, true),
        error if error.is_timeout() => (ErrorKind::Timeout, false),
        error if error.is_redirect() => (ErrorKind::Other, false),
        _ => (ErrorKind::Network, false),
    };
    // The URL may hold a key.
    client_error(kind, is_unsent, error.without_url().into())
}

fn copy(bodiless: &Request) -> Result<Request, Error> {
    bodiless.try_clone().ok_or_else(|| Error::other("the request cannot be copied").unsent())
}

struct Client<F> {
    /// Carries the caller's own settings, such as a timeout, to each attempt.
    template: Request,
    execute: F,
}

impl<F, Fut> Transport for Client<F>
where
    F: Fn(Request) -> Fut + Send + Sync + 'static,
    Fut: Future<Output = Result<Response, Error>> + Send + 'static,
{
    fn send(&self, attempt: http::Request<Payload>) -> Sending<'_> {
        Box::pin(async {
            let (head, payload) = attempt.into_parts();
            let mut request = copy(&self.template)?;
            *request.url_mut() = head.uri.to_string().parse().map_err(Error::other)?;
            *request.headers_mut() = head.headers;
            *request.body_mut() = Some(payload.into_bytes().into());
            let response = http::Response::from((self.execute)(request).await?);
            Ok(response.map(|body| Body::new(body.map_err(failure))))
        })
    }
}

/// reqwest needs a body that is `Sync`.
struct SyncBody(Mutex<Body>);

impl http_body::Body for SyncBody {
    type Data = Bytes;
    type Error = Error;

    fn poll_frame(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, Error>>> {
        Pin::new(self.get_mut().0.get_mut()).poll_frame(cx)
    }

    fn size_hint(&self) -> SizeHint {
        self.0.lock().size_hint()
    }
}
