//! [`Adapter`] under async-openai, in place of that crate's own retries.
//!
//! ```
//! use async_openai::Client;
//! use evenkeel_adapters::async_openai_0_43::OpenAiService;
//!
//! let client = Client::new().with_http_service(OpenAiService::default());
//! ```
//!
//! A call that fails for good is an `OpenAIError::ApiError`, and a stream that is cut ends with an error.

use std::pin::Pin;
use std::task::{Context, Poll};

use async_openai::error::OpenAIError;
use async_openai::middleware::HttpRequestFactory;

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
            let answer = reqwest_0_13::call(&adapter, factory.build().await?, execute).await;
            answer.map_err(|error| OpenAIError::Boxed(error.into()))
        })
    }
}
