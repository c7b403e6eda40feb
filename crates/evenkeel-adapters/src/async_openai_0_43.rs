//! [`Adapter`] under async-openai, in place of that crate's own retries.
//!
//! ```
//! use async_openai::Client;
//! use evenkeel_adapters::async_openai_0_43::OpenAiService;
//!
//! let client = Client::new().with_http_service(OpenAiService::default());
//! ```
//!
//! A call that fails for good is an `OpenAIError::ApiError`, and a stream that is cut ends with an error. The text of
//! both starts with the failure's kind, which [`find_error`](crate::find_error) reads.

use std::pin::Pin;
use std::task::{Context, Poll};

use async_openai::error::{ApiError, ApiErrorResponse, OpenAIError, WrappedError};
use async_openai::middleware::HttpRequestFactory;
use bytes::Bytes;
use evenkeel::router::Body;
use evenkeel::{Error, ErrorKind};
use evenkeel_router::CutReport;
use http::header::CONTENT_TYPE;
use http_body::Frame;
use http_body_util::BodyExt;

use crate::{Adapter, reqwest_0_13};

/// The service to give to `Client::with_http_service`.
#[derive(Clone, Debug, Default)]
pub struct OpenAiService {
    adapter: Adapter,
    client: reqwest::Client,
}

impl OpenAiService {
    /// Sends under `adapter`'s policy.
    pub fn new(adapter: Adapter) -> Self {
        Self::with_client(adapter, reqwest::Client::new())
    }

    /// Also sends through your own `client`, for its proxy or certificates.
    pub fn with_client(adapter: Adapter, client: reqwest::Client) -> Self {
        Self { adapter, client }
    }
}

impl tower::Service<HttpRequestFactory> for OpenAiService {
    type Response = reqwest::Response;
    type Error = OpenAIError;
    type Future = Pin<Box<dyn Future<Output = Result<reqwest::Response, OpenAIError>> + Send>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), OpenAIError>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, factory: HttpRequestFactory) -> Self::Future {
        let Self { adapter, client } = self.clone();
        let execute = move |request| {
            let sending = client.execute(request);
            async { sending.await.map_err(reqwest_0_13::failure) }
        };
        Box::pin(async move {
            let answer =
                reqwest_0_13::call(&adapter, factory.build().await?, CutReport::Error, execute).await;
            let mut answer = answer.map_err(|error| OpenAIError::Boxed(error.into()))?;
            if let Some(error) = answer.extensions_mut().remove().filter(|_| !answer.status().is_success()) {
                return Err(api_error(&error, answer).await);
            }
            let label = answer.headers().get(CONTENT_TYPE);
            let is_events = label.is_some_and(|label| label.as_bytes().starts_with(b"text/event-stream"));
            Ok(reqwest_0_13::response(
                answer.map(|body| if is_events { Body::new(Events(body)) } else { body }),
            ))
        })
    }
}

/// The provider's own `type`, `param` and `code`. The error has no other place for the kind than its message.
async fn api_error(error: &Error, answer: http::Response<Body>) -> OpenAIError {
    let status_code = answer.status();
    let body = answer.into_body().collect().await.map(|body| body.to_bytes()).unwrap_or_default();
    let theirs = serde_json::from_slice(&body).map(|wrapped: WrappedError| wrapped.error).unwrap_or_default();
    let api_error = ApiError { message: format!("{}: {}", error.kind(), error.message()), ..theirs };
    OpenAIError::ApiError(ApiErrorResponse { status_code, api_error })
}

/// async-openai reduces the error of a stream's body to "error decoding response body", but it hands over the whole of
/// an event that is not JSON. So a failure becomes such an event. It is logged, and so has no words of the provider's.
struct Events(Body);

impl http_body::Body for Events {
    type Data = Bytes;
    type Error = Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Error>>> {
        let as_event = |error: Error| {
            let cause = error.summary().replace(['\r', '\n'], " ");
            Frame::data(format!("data: {}: {cause}\n\n", error.kind()).into())
        };
        Pin::new(&mut self.0).poll_frame(cx).map(|next| next.map(|frame| Ok(frame.unwrap_or_else(as_event))))
    }
}

pub(crate) fn find_error(error: &OpenAIError) -> Option<Error> {
    let read = |text: &str| {
        let (kind, message) = text.split_once(": ")?;
        Some(Error::new(ErrorKind::from_name(kind)?, message))
    };
    match error {
        OpenAIError::ApiError(reply) => {
            Some(read(&reply.api_error.message)?.with_status(reply.status_code.as_u16()))
        }
        OpenAIError::JSONDeserialize(_, event) => read(event),
        OpenAIError::Reqwest(error) => crate::find_error(error),
        OpenAIError::Boxed(error) => crate::find_error(&**error),
        _ => None,
    }
}
