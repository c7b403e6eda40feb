//! A router over one canned reply. The targets reach the parsers through it, so they also check what is done
//! with the results.

use std::sync::{Arc, Mutex};

use bytes::Bytes;
use evenkeel_router::CutReport;
use evenkeel::router::{Api, Body, Deployment, Payload, Router, Sending, Transport};
use evenkeel::{Pipeline, Price};
use http::{Request, Response};
use http_body::Frame;
use http_body_util::{BodyExt, StreamBody};

pub const MODEL_CALLS: [&str; 4] = [
    "/v1/chat/completions",
    "/v1/responses",
    "/v1/messages",
    "/v1beta/models/m:streamGenerateContent?alt=sse",
];

/// In the order of [`MODEL_CALLS`].
pub const APIS: [Api; 4] = [Api::Chat, Api::Responses, Api::Messages, Api::Gemini];

pub struct Exchange {
    /// What the provider was sent.
    pub sent: Vec<Request<Payload>>,
    /// What the caller got for the last request. `None` if its connection was broken.
    pub got: Response<Option<Bytes>>,
}

struct Canned {
    reply: Response<Vec<Bytes>>,
    sent: Arc<Mutex<Vec<Request<Payload>>>>,
}

impl Transport for Canned {
    fn send(&self, request: Request<Payload>) -> Sending<'_> {
        self.sent.lock().unwrap().push(request);
        let frames = |chunks: Vec<Bytes>| chunks.into_iter().map(|chunk| Ok(Frame::data(chunk)));
        let body = |chunks| Body::new(StreamBody::new(futures_util::stream::iter(frames(chunks))));
        Box::pin(std::future::ready(Ok(self.reply.clone().map(body))))
    }
}

/// Sends `request` `times` times on a paused clock, to a provider that always gives `reply`.
pub fn exchange(
    mut request: Request<Bytes>,
    times: usize,
    reply: Response<Vec<Bytes>>,
    configure: impl FnOnce(Deployment) -> Deployment,
) -> Exchange {
    request.extensions_mut().insert(CutReport::Event);
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build();
    runtime.unwrap().block_on(async {
        let sent = Arc::default();
        let policy = Pipeline::builder("only").max_attempts(1).price(Price::new(1.0, 1.0));
        let deployment = configure(Deployment::new("http://provider/base", policy));
        let transport = Canned { reply, sent: Arc::clone(&sent) };
        let router = Router::builder().deployment(deployment).build(transport).unwrap();
        let mut got = Response::default();
        for _ in 0..times {
            let (head, body) = router.call(request.clone()).await.into_parts();
            got = Response::from_parts(head, body.collect().await.ok().map(|whole| whole.to_bytes()));
        }
        Exchange { sent: std::mem::take(&mut sent.lock().unwrap()), got }
    })
}
