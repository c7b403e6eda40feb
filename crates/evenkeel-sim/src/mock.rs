//! A scenario's providers, served over HTTP.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use evenkeel::Error;
use evenkeel::router::{Body, Payload, Transport};
use http::{Request, Response};
use http_body_util::{BodyExt, LengthLimitError, Limited};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::net::TcpListener;

use crate::dialect::{self, Problem};
use crate::provider::refusal;
use crate::{Provider, Scenario};

const MAX_BODY: usize = 64 << 20;
const PROVIDERS: usize = 16;

pub struct Mock {
    providers: Vec<Provider>,
}

impl Mock {
    pub fn new(scenario: &Scenario, seed: u64) -> Arc<Self> {
        let providers = (0..PROVIDERS).map(|position| Provider::new(scenario, position, seed)).collect();
        Arc::new(Self { providers })
    }

    pub async fn serve(self: Arc<Self>, listener: TcpListener) {
        loop {
            let Ok((socket, _)) = listener.accept().await else {
                // Out of file descriptors, most likely: give calls time to finish.
                tokio::time::sleep(Duration::from_millis(100)).await;
                continue;
            };
            let _ = socket.set_nodelay(true);
            let mock = self.clone();
            let service = service_fn(move |request| mock.clone().answer(request));
            let mut server = http1::Builder::new();
            tokio::spawn(server.timer(TokioTimer::new()).serve_connection(TokioIo::new(socket), service));
        }
    }

    /// On an error hyper closes the connection with no reply, which is how the network's faults are shown.
    async fn answer(self: Arc<Self>, request: Request<Incoming>) -> Result<Response<Body>, Error> {
        let (head, body) = request.into_parts();
        let body = match Limited::new(body, MAX_BODY).collect().await {
            Ok(body) => body.to_bytes(),
            Err(error) if error.is::<LengthLimitError>() => {
                return Ok(refusal(dialect::guess(&head), Problem::BadRequest("The body is above 64 MiB.")));
            }
            Err(error) => return Err(Error::other(error)),
        };
        let number =
            head.uri.path().split('/').nth(1).and_then(|first| first.parse().ok()).unwrap_or(1_usize);
        let Some(provider) = self.providers.get(number.wrapping_sub(1)) else {
            return Ok(refusal(dialect::guess(&head), Problem::NotFound));
        };
        #[expect(clippy::disallowed_methods, reason = "the mock runs in real time")]
        let today = SystemTime::now();
        for provider in &self.providers {
            provider.start(today);
        }
        provider.send(Request::from_parts(head, Payload::new(body, true))).await
    }
}
