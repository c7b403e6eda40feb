//! Turns each [`CallPlan`] into an HTTP reply, timed on tokio's clock.

use std::sync::{Arc, OnceLock};
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use evenkeel::router::{Body, Payload, Sending, Transport};
use evenkeel::{Error, ErrorKind};
use http::header::CONTENT_TYPE;
use http::{HeaderValue, Method, Request, Response, StatusCode};
use http_body_util::BodyExt;
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::call_plan::{CallPlan, CallPlanner, Outcome};
use crate::capacity::{Progress, Work};
use crate::connections::Reuse;
use crate::dialect::{self, Dialect, MockAnswer, Problem};
use crate::playback::{Ending, pause, play, reset, stall};
use crate::request::{MockRequest, api_of};
use crate::scenario::{Fault, Scenario};

/// How an answer's tokens are written out.
#[derive(Clone, Copy)]
struct Pacing {
    fewest_events: u32,
    /// Unless the tokens themselves are further apart.
    longest_gap: Duration,
    /// Whether one word stands for a whole text, where the usage is stated beside it.
    is_terse: bool,
    ping_every: Duration,
}

/// A stream is written out before it is played, so this bounds its memory.
const MOST_EVENTS: u32 = 4096;
/// As the gateway's own client waits, when the router names no shorter time.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const REALISTIC: Pacing = Pacing {
    fewest_events: 8,
    longest_gap: Duration::from_millis(50),
    is_terse: false,
    ping_every: Duration::from_secs(1),
};
/// Well below any gap that a router could take for a stall.
const LONGEST_TERSE_GAP: Duration = Duration::from_millis(500);
const WEB_PAGE: &str = "<html><body>We will be right back.</body></html>";

/// A provider that behaves as a scenario says. One seed gives one behaviour.
pub struct Provider {
    planner: Arc<Mutex<CallPlanner>>,
    pacing: Pacing,
    /// When the scenario began, by tokio's clock and by the calendar.
    start: OnceLock<(Instant, SystemTime)>,
}

impl Provider {
    /// The provider behind the deployment at `position` in the route, counted from 0.
    pub fn new(scenario: &Scenario, position: usize, seed: u64) -> Self {
        Self {
            planner: Arc::new(Mutex::new(CallPlanner::new(scenario, position, seed))),
            pacing: REALISTIC,
            start: OnceLock::new(),
        }
    }

    /// Sends no more events and words than a router with this timeout needs, which keeps long simulations quick.
    pub(crate) fn terse_within(self, idle: Duration) -> Self {
        let longest_gap = (idle / 2).clamp(Duration::from_millis(1), LONGEST_TERSE_GAP);
        let ping_every = Duration::from_secs(10);
        Self { pacing: Pacing { fewest_events: 2, longest_gap, is_terse: true, ping_every }, ..self }
    }

    /// Is called by a client that keeps its connections by this rule.
    pub(crate) fn reached_with(self, reuse: Reuse) -> Self {
        self.planner.lock().connections.reuse = reuse;
        self
    }

    /// Has the next call come on a new connection.
    pub(crate) fn expect_new_connection(&self) {
        self.planner.lock().connections.wants_new = true;
    }

    /// Starts the scenario's clock, at the date `today`, unless it is running. The first call also does.
    pub fn start(&self, today: SystemTime) -> (Instant, SystemTime) {
        *self.start.get_or_init(|| (Instant::now(), today))
    }

    async fn serve(&self, request: Request<Payload>) -> Result<Response<Body>, Error> {
        let (head, payload) = request.into_parts();
        let path = head.uri.path();
        let Some(api) = api_of(path).filter(|_| head.method == Method::POST) else {
            let dialect = dialect::guess(&head);
            return Ok(match head.method {
                Method::GET if path.ends_with("/models") => json(StatusCode::OK, dialect.models()),
                _ => refusal(dialect, Problem::NotFound),
            });
        };
        let connect_timeout = payload.connect_timeout();
        match MockRequest::read(api, path, &payload.into_bytes()) {
            Ok(mock_request) => {
                let plan = self.plan(&mock_request);
                self.answer(mock_request, plan, connect_timeout).await
            }
            Err(message) => Ok(refusal(dialect::of(api), Problem::BadRequest(&message))),
        }
    }

    /// Takes a call in. [`answer`](Self::answer) must follow at once.
    pub(crate) fn plan(&self, mock_request: &MockRequest) -> CallPlan {
        let (started, _) = self.start(SystemTime::UNIX_EPOCH);
        self.planner.lock().decide(mock_request, started.elapsed())
    }

    pub(crate) async fn answer(
        &self,
        mut mock_request: MockRequest,
        mut plan: CallPlan,
        connect_timeout: Option<Duration>,
    ) -> Result<Response<Body>, Error> {
        let dialect = dialect::of(mock_request.api);
        let (started, date) = self.start(SystemTime::UNIX_EPOCH);
        let sent_at = started.elapsed();
        let mut running =
            Running { planner: self.planner.clone(), started, is_counted: plan.is_counted, frees: None };
        match plan.outcome {
            Outcome::Fault(Fault::ConnectHang) => plan.latency = connect_timeout.unwrap_or(CONNECT_TIMEOUT),
            Outcome::Fault(Fault::Empty) => {
                mock_request.input_tokens = 0;
                mock_request.inputs = 0;
                mock_request.structured = None;
            }
            _ => {}
        }
        if let Some(work) = plan.work
            && !running.finishes(work).await
        {
            plan.outcome = Outcome::Fault(Fault::GatewayTimeout);
        }
        let mut response = act(dialect, &mock_request, &plan, self.pacing).await?;
        // A server that falls over loses the calls that it was working on.
        if plan.is_counted && self.planner.lock().capacity.down_until > sent_at {
            response = refusal(dialect, Problem::Overloaded);
        }
        dialect.describe_quota(&plan, date, response.headers_mut());

        let goes_on =
            response.status().is_success() && (mock_request.stream || plan.outcome.breaks_connection());
        let ends_at = if goes_on { sent_at.saturating_add(plan.length()) } else { sent_at };
        running.frees = (plan.connection.filter(|_| !plan.outcome.breaks_connection()))
            .map(|connection| Freed { connection, status: response.status(), ends_at });
        let is_held = goes_on && (running.is_counted || running.frees.is_some());
        Ok(if is_held { response.map(|body| running.until_end_of(body)) } else { response })
    }
}

/// A call that takes up a connection and the provider's capacity, until it ends or its caller hangs up.
struct Running {
    planner: Arc<Mutex<CallPlanner>>,
    started: Instant,
    is_counted: bool,
    frees: Option<Freed>,
}

/// A connection that can be used again, unless its caller hangs up before the reply ends.
#[derive(Clone, Copy)]
struct Freed {
    connection: u64,
    status: StatusCode,
    ends_at: Duration,
}

impl Running {
    /// Waits until the work is done, or the server has given up on it.
    async fn finishes(&self, work: Work) -> bool {
        loop {
            let progress = self.planner.lock().capacity.progress(work, self.started.elapsed());
            match progress {
                Progress::Unfinished(wait) => pause(wait).await,
                Progress::Done => return true,
                Progress::TimedOut => return false,
            }
        }
    }

    fn until_end_of(self, body: Body) -> Body {
        Body::new(body.map_frame(move |frame| {
            let _held = &self;
            frame
        }))
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let (mut planner, now) = (self.planner.lock(), self.started.elapsed());
        if self.is_counted {
            planner.capacity.leave(now);
        }
        if let Some(freed) = self.frees.filter(|freed| now >= freed.ends_at) {
            planner.connections.put_back(freed.connection, freed.status, now);
        }
    }
}

impl Transport for Provider {
    fn send(&self, request: Request<Payload>) -> Sending<'_> {
        Box::pin(self.serve(request))
    }
}

async fn act(
    dialect: &dyn Dialect,
    mock_request: &MockRequest,
    plan: &CallPlan,
    pacing: Pacing,
) -> Result<Response<Body>, Error> {
    let answer = MockAnswer::new(mock_request, plan, pacing.is_terse);
    let problem = match plan.outcome {
        Outcome::Fault(Fault::Unreachable) => {
            return Err(Error::new(ErrorKind::Network, "the simulated provider refused to connect").unsent());
        }
        Outcome::Fault(Fault::ConnectHang) => {
            pause(plan.latency).await;
            return Err(
                Error::new(ErrorKind::Network, "no connection to the simulated provider opened").unsent()
            );
        }
        Outcome::Fault(Fault::Reset) => {
            pause(plan.latency).await;
            return Err(reset());
        }
        Outcome::Fault(Fault::Hang) => std::future::pending().await,
        Outcome::Fault(Fault::RateLimited) => Problem::RateLimited(plan.retry_after.unwrap_or_default()),
        Outcome::Fault(Fault::NoCredit) => Problem::NoCredit,
        Outcome::Fault(Fault::Throttled) => plan.retry_after.map_or(Problem::Throttled, Problem::RateLimited),
        Outcome::Fault(Fault::BadKey) => Problem::BadKey,
        Outcome::Fault(Fault::GatewayTimeout) => Problem::GatewayTimeout,
        Outcome::Fault(Fault::Overloaded | Fault::Maintenance | Fault::Unavailable) => Problem::Overloaded,
        Outcome::Fault(Fault::BadRequest) => {
            Problem::BadRequest("A parameter is not supported with this model.")
        }
        Outcome::Fault(Fault::NoModel) => Problem::NoModel,
        Outcome::Fault(fault @ (Fault::BadGateway | Fault::WebPage)) => {
            pause(plan.latency).await;
            let mut page = typed("text/html", Bytes::from(WEB_PAGE).into());
            *page.status_mut() =
                if fault == Fault::WebPage { StatusCode::OK } else { StatusCode::BAD_GATEWAY };
            return Ok(page);
        }
        Outcome::Fault(Fault::ServerError) => Problem::ServerError,
        Outcome::TooLarge => Problem::TooLarge {
            limit: plan.meter.tokens.map_or(0, |bucket| bucket.limit as u64),
            requested: answer.usage().2,
        },
        Outcome::Answer
        | Outcome::Fault(Fault::Slow | Fault::Crawl | Fault::Empty | Fault::ErrorInside | Fault::Stall)
        | Outcome::Fault(Fault::Cut | Fault::CutError | Fault::CutReset | Fault::Freeze) => {
            return Ok(if mock_request.stream {
                streamed(dialect, &answer, pacing)
            } else {
                plain(dialect, &answer, pacing).await
            });
        }
    };
    pause(plan.latency).await;
    Ok(refusal(dialect, problem))
}

async fn plain(dialect: &dyn Dialect, answer: &MockAnswer<'_>, pacing: Pacing) -> Response<Body> {
    let plan = answer.plan;
    if plan.outcome == Outcome::Fault(Fault::Stall) {
        return json(StatusCode::OK, stall(String::new(), "\n", pacing.ping_every));
    }
    pause(plan.length()).await;
    if matches!(plan.outcome, Outcome::Fault(Fault::ErrorInside | Fault::CutError)) {
        return json(StatusCode::OK, dialect.error(Problem::ServerError).1);
    }
    let whole = Bytes::from(dialect.whole(answer));
    if !plan.outcome.is_cut() {
        return json(StatusCode::OK, whole);
    }
    let half = (Duration::ZERO, whole.slice(..whole.len() / 2));
    json(StatusCode::OK, play([half].into_iter(), ending(plan.outcome)))
}

fn streamed(dialect: &dyn Dialect, answer: &MockAnswer<'_>, pacing: Pacing) -> Response<Body> {
    let plan = answer.plan;
    let mut pieces = vec![(Duration::ZERO, dialect.preamble(answer))];
    match plan.outcome {
        Outcome::Fault(Fault::Stall) => {
            return events(stall(dialect.preamble(answer), dialect.ping(), pacing.ping_every));
        }
        Outcome::Fault(Fault::ErrorInside) => pieces.push((plan.latency, dialect.error_event(answer))),
        Outcome::Fault(Fault::Empty) => pieces.push((plan.latency, dialect.end(answer, 0))),
        outcome => {
            // A crawl has the events of a healthy answer, further apart.
            let gaps = (plan.generation.div_duration_f64(pacing.longest_gap) / plan.crawl).ceil() as u32;
            let count = gaps
                .saturating_add(1)
                .clamp(pacing.fewest_events, MOST_EVENTS)
                .min(plan.output_tokens.max(1));
            let (gap, half) = (plan.generation / (count - 1).max(1), count.div_ceil(2));
            let sent = if outcome.is_cut() { half } else { count };
            let boundary =
                |event| (u64::from(plan.output_tokens) * u64::from(event) / u64::from(count)) as u32;
            pieces.extend((0..sent).map(|event| {
                let wait = match event {
                    0 => plan.latency,
                    _ if event == half => gap + plan.pause,
                    _ => gap,
                };
                (wait, dialect.delta(answer, event, &dialect::words(boundary(event)..boundary(event + 1))))
            }));
            let until_cut = (plan.generation / 2).saturating_sub(gap * (sent - 1));
            pieces.push(match outcome {
                Outcome::Fault(Fault::CutError) => (until_cut, dialect.error_event(answer)),
                _ if outcome.is_cut() => (until_cut, dialect.ping().into()),
                _ => (Duration::ZERO, dialect.end(answer, count)),
            });
        }
    }
    events(play(pieces.into_iter().map(|(wait, text)| (wait, text.into())), ending(plan.outcome)))
}

fn ending(outcome: Outcome) -> Ending {
    match outcome {
        Outcome::Fault(Fault::CutReset) => Ending::Reset,
        Outcome::Fault(Fault::Freeze) => Ending::Silence,
        _ => Ending::Clean,
    }
}

pub fn refusal(dialect: &dyn Dialect, problem: Problem<'_>) -> Response<Body> {
    let (status, body) = dialect.error(problem);
    json(StatusCode::from_u16(status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR), body)
}

fn json(status: StatusCode, body: impl Into<Body>) -> Response<Body> {
    let mut response = typed("application/json", body.into());
    *response.status_mut() = status;
    response
}

fn events(body: Body) -> Response<Body> {
    typed("text/event-stream", body)
}

fn typed(content_type: &'static str, body: Body) -> Response<Body> {
    let mut response = Response::new(body);
    // Room for the quota's headers and the router's.
    response.headers_mut().reserve(12);
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    response
}
