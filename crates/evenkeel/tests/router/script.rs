//! Providers that follow a script.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use evenkeel::router::{Body, Payload, Sending, Transport};
use evenkeel::{Error, ErrorKind};
use futures_util::{StreamExt, stream};
use http::{Request, Response};
use http_body::Frame;
use http_body_util::StreamBody;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

pub const ANSWER: &str = r#"{"id":"resp_1","choices":[{"finish_reason":"stop"}],"usage":{"prompt_tokens":1000,"completion_tokens":100}}"#;
const NEVER: Duration = Duration::from_secs(1 << 28);

#[derive(Clone, Debug)]
pub enum Piece {
    Text(Bytes),
    /// In milliseconds.
    Wait(u64),
    Reset,
    /// These bytes, with this many milliseconds between, for ever.
    Forever(Bytes, u64),
}

pub fn text(text: impl Into<String>) -> Piece {
    Piece::Text(text.into().into())
}

/// What a provider does with one call.
#[derive(Clone, Debug)]
pub struct Step {
    latency: Duration,
    outcome: Result<u16, Error>,
    headers: Vec<(String, String)>,
    body: Vec<Piece>,
}

pub fn reply(status: u16, body: &str) -> Step {
    let step =
        Step { latency: Duration::ZERO, outcome: Ok(status), headers: Vec::new(), body: vec![text(body)] };
    step.header("content-type", "application/json")
}

pub fn ok() -> Step {
    reply(200, ANSWER)
}

pub fn server_error() -> Step {
    reply(500, r#"{"error":{"message":"The server had an error"}}"#)
}

pub fn no_credit() -> Step {
    reply(402, r#"{"error":{"message":"Insufficient balance"}}"#)
}

pub fn rate_limited(millis: u64) -> Step {
    reply(429, r#"{"error":{"message":"Too many requests"}}"#).header("retry-after-ms", millis)
}

pub fn hang() -> Step {
    Step { latency: NEVER, ..ok() }
}

pub fn reset() -> Step {
    Step { outcome: Err(Error::new(ErrorKind::Network, "reset")), ..ok() }
}

pub fn unreachable() -> Step {
    Step { outcome: Err(Error::new(ErrorKind::Network, "refused").unsent()), ..ok() }
}

pub fn events(pieces: impl IntoIterator<Item = Piece>) -> Step {
    ok().body(pieces).header("content-type", "text/event-stream")
}

impl Step {
    pub fn after(self, millis: u64) -> Self {
        Self { latency: Duration::from_millis(millis), ..self }
    }

    pub fn body(self, pieces: impl IntoIterator<Item = Piece>) -> Self {
        Self { body: pieces.into_iter().collect(), ..self }
    }

    pub fn header(mut self, name: &str, value: impl ToString) -> Self {
        self.headers.retain(|(known, _)| known != name);
        self.headers.push((name.into(), value.to_string()));
        self
    }

    async fn act(self, open: Open) -> Result<Response<Body>, Error> {
        if !self.latency.is_zero() {
            sleep(self.latency).await;
        }
        let response = Response::builder().status(self.outcome?);
        let response =
            self.headers.iter().fold(response, |response, (name, value)| response.header(name, value));
        let frames = stream::iter(self.body).flat_map(play).map(move |chunk| {
            let _keeps_open = &open;
            chunk.map(Frame::data)
        });
        Ok(response.body(Body::new(StreamBody::new(frames))).unwrap())
    }
}

fn play(piece: Piece) -> stream::BoxStream<'static, Result<Bytes, Error>> {
    let pause = |millis| sleep(Duration::from_millis(millis));
    match piece {
        Piece::Text(bytes) => stream::iter([Ok(bytes)]).boxed(),
        Piece::Wait(millis) => stream::once(pause(millis)).filter_map(async |()| None).boxed(),
        Piece::Reset => stream::iter([Err(Error::new(ErrorKind::Network, "reset"))]).boxed(),
        Piece::Forever(bytes, millis) => {
            stream::repeat(bytes).then(move |bytes| async move { (pause(millis).await, Ok(bytes)).1 }).boxed()
        }
    }
}

#[derive(Clone, Debug)]
pub struct Call {
    pub request: Request<Bytes>,
    pub at: Instant,
    pub needs_new_connection: bool,
    /// When its reply was read or hung up on.
    pub closed: Option<Instant>,
}

impl Call {
    pub fn host(&self) -> &str {
        self.request.uri().host().unwrap()
    }

    pub fn text(&self) -> &str {
        str::from_utf8(self.request.body()).unwrap()
    }
}

type Calls = Arc<Mutex<Vec<Call>>>;
type Decide = dyn FnMut(&Call) -> Step + Send;

struct Open(Calls, usize);

impl Drop for Open {
    fn drop(&mut self) {
        self.0.lock()[self.1].closed = Some(Instant::now());
    }
}

/// Every provider of a test, told apart by host.
#[derive(Clone)]
pub struct Providers {
    calls: Calls,
    decide: Arc<Mutex<Decide>>,
    start: Instant,
}

impl Providers {
    pub fn deciding(decide: impl FnMut(&Call) -> Step + Send + 'static) -> Self {
        Self { calls: Calls::default(), decide: Arc::new(Mutex::new(decide)), start: Instant::now() }
    }

    /// The hosts `a`, `b` and so on each take their steps in turn, and the last for ever.
    pub fn scripted(scripts: &[&[Step]]) -> Self {
        let mut scripts: Vec<_> = scripts.iter().map(|steps| steps.to_vec()).collect();
        Self::deciding(move |call| {
            let steps = &mut scripts[usize::from(call.host().as_bytes()[0] - b'a')];
            if steps.len() > 1 { steps.remove(0) } else { steps[0].clone() }
        })
    }

    pub fn calls(&self) -> Vec<Call> {
        self.calls.lock().clone()
    }

    /// The host of each call, as one word.
    pub fn hosts(&self) -> String {
        self.calls().iter().map(Call::host).collect()
    }

    /// When each call came, in milliseconds.
    pub fn times(&self) -> Vec<u128> {
        self.calls().iter().map(|call| (call.at - self.start).as_millis()).collect()
    }

    pub fn open(&self) -> usize {
        self.calls.lock().iter().filter(|call| call.closed.is_none()).count()
    }
}

impl Transport for Providers {
    fn send(&self, request: Request<Payload>) -> Sending<'_> {
        let needs_new_connection = request.body().needs_new_connection();
        let call = Call {
            request: request.map(Payload::into_bytes),
            needs_new_connection,
            at: Instant::now(),
            closed: None,
        };
        let step = (self.decide.lock())(&call);
        let mut calls = self.calls.lock();
        calls.push(call);
        Box::pin(step.act(Open(self.calls.clone(), calls.len() - 1)))
    }
}
