//! [`Adapter`] as a reqwest middleware.
//!
//! ```no_run
//! use evenkeel_adapters::Adapter;
//! use reqwest_middleware::ClientBuilder;
//!
//! # async fn run() -> Result<(), reqwest_middleware::Error> {
//! let client = ClientBuilder::new(reqwest::Client::new()).with(Adapter::default()).build();
//!
//! let body = r#"{"model": "small", "messages": [{"role": "user", "content": "Hello"}]}"#;
//! let response = client.post("http://127.0.0.1:8081/v1/chat/completions").body(body).send().await?;
//! # Ok(()) }
//! ```
//!
//! Middleware that is added later runs for each attempt, and an error of its own is not retried. reqwest's
//! timeouts apply to each attempt, and its redirect policy still holds.

use std::pin::pin;

use evenkeel::Error;
use evenkeel_router::CutReport;
use futures_util::future::{Either, select};
use futures_util::{StreamExt, stream};
use http::Extensions;
use parking_lot::Mutex;
use reqwest::{Request, Response};
use reqwest_middleware::{Middleware, Next};
use tokio::sync::{mpsc, oneshot};

use crate::{Adapter, reqwest_0_13};

/// A request, and where its response is awaited.
type Attempt = (Request, oneshot::Sender<Result<Response, Error>>);

#[async_trait::async_trait]
impl Middleware for Adapter {
    /// A router's transport is `'static` and `next` is borrowed, so the router posts its attempts to a channel
    /// and this future carries them out.
    async fn handle(
        &self,
        request: Request,
        extensions: &mut Extensions,
        next: Next<'_>,
    ) -> reqwest_middleware::Result<Response> {
        let (post, mut posted) = mpsc::unbounded_channel::<Attempt>();
        let answering = reqwest_0_13::call(self, request, CutReport::EventAndError, move |request| {
            let (reply, replied) = oneshot::channel();
            // If nobody listens, `reply` is dropped and the wait below fails.
            let _ = post.send((request, reply));
            async { replied.await.map_err(Error::other)? }
        });
        let extensions = Mutex::new(extensions);
        let sending = stream::poll_fn(|cx| posted.poll_recv(cx))
            .for_each_concurrent(None, |attempt| send(attempt, &extensions, next.clone()));

        let answer = match select(pin!(answering), pin!(sending)).await {
            Either::Left((answer, _)) => answer,
            Either::Right(((), answering)) => answering.await,
        };
        answer.map(reqwest_0_13::response).map_err(reqwest_middleware::Error::middleware)
    }
}

/// Hangs up if the router stops waiting, as after a timeout or a lost hedge.
async fn send((request, mut reply): Attempt, shared: &Mutex<&mut Extensions>, next: Next<'_>) {
    // A hedge runs beside another attempt, so each works on a copy.
    let mut extensions = shared.lock().clone();
    let outcome = match select(next.run(request, &mut extensions), pin!(reply.closed())).await {
        Either::Left((outcome, _)) => outcome,
        Either::Right(_) => return,
    };
    **shared.lock() = extensions;
    let _ = reply.send(outcome.map_err(|error| match error {
        reqwest_middleware::Error::Reqwest(error) => reqwest_0_13::failure(error),
        reqwest_middleware::Error::Middleware(error) => error.downcast().unwrap_or_else(Error::other),
    }));
}
