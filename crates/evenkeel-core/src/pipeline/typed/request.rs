//! The options of one typed call, and the handle that each of its attempts is given.

use std::sync::Arc;
use std::time::Duration;

use futures_core::Stream;
use tokio::time::Instant;
use tracing::Instrument;

use super::stream::{self, Guarded, Part};
use crate::pipeline::{Answered, AttemptGuard, Plan, Prepared, Progress, Scope, Sent, Size, drive, span};
use crate::policy::class::Class;
use crate::policy::request::{Hedging, Terms};
use crate::{Error, Outcome, Usage};

/// One call and its options. Start with [`Pipeline::request`](super::Pipeline::request).
///
/// ```
/// # use evenkeel_core as evenkeel;
/// use evenkeel::{Error, Pipeline, Usage};
/// use std::time::Duration;
/// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), Error> {
///
/// let pipeline = Pipeline::builder("gpt-4o").tokens_per_minute(30_000).build()?;
/// let text = pipeline
///     .request()
///     .tokens(1200)
///     .timeout(Duration::from_secs(10))
///     .call(|attempt| async move {
///         attempt.report_usage(Usage::new(1180, 42));
///         Ok(format!("answered on attempt {}", attempt.number()))
///     })
///     .await?;
/// # assert_eq!(text, "answered on attempt 1"); Ok(()) }
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Request<'a> {
    scopes: &'a [Arc<Scope>],
    size: Size,
    timeout: Option<Duration>,
    is_replayable: bool,
    pub(super) spill_after: Duration,
    pub(super) hedging: Hedging,
}

impl<'a> Request<'a> {
    pub(super) fn new(scopes: &'a [Arc<Scope>]) -> Self {
        let size = Size::default();
        Self {
            scopes,
            size,
            timeout: None,
            is_replayable: true,
            spill_after: Duration::MAX,
            hedging: Hedging::default(),
        }
    }

    /// An estimate of the input, for rates, the retry budget and spend. Bytes ÷ 4 is close enough.
    pub fn tokens(mut self, input: u64) -> Self {
        self.size.input = input;
        self
    }

    /// The cap on the output, which is reserved until the real usage is reported.
    pub fn max_output_tokens(mut self, cap: u64) -> Self {
        self.size.output_cap = Some(cap);
        self
    }

    /// Shortens the total timeout for this call.
    pub fn timeout(mut self, limit: Duration) -> Self {
        self.timeout = Some(limit);
        self
    }

    /// With `false`, the call is repeated only if it provably was not processed: after an
    /// [unsent](Error::unsent) error or a rate limit.
    pub fn replayable(mut self, is_replayable: bool) -> Self {
        self.is_replayable = is_replayable;
        self
    }

    /// Calls `operation` once for each attempt.
    pub async fn call<T, F, Fut>(self, operation: F) -> Result<T, Error>
    where
        F: FnMut(Attempt) -> Fut,
        Fut: Future<Output = Result<T, Error>>,
    {
        let (answer, attempt_guard) = self.run(false, operation).await?;
        attempt_guard.answered();
        Ok(answer)
    }

    /// Opens a stream. Failures before its first item are retried.
    ///
    /// After that nothing is retried: an error or a stall is the stream's last item. The permit is held until
    /// the stream ends or is dropped.
    pub async fn stream<T, S, F, Fut>(self, open: F) -> Result<Guarded<S, T>, Error>
    where
        F: FnMut(Attempt) -> Fut,
        Fut: Future<Output = Result<S, Error>>,
        S: Stream<Item = Result<T, Error>>,
    {
        self.guard(None, open).await
    }

    /// As [`stream`](Self::stream), with `part` to say what each item is. A preamble is held back until the
    /// first token, and a stream that ends before its [`Part::Last`] is an error.
    pub async fn stream_with<T, S, F, Fut>(
        self,
        part: fn(&T) -> Part,
        open: F,
    ) -> Result<Guarded<S, T>, Error>
    where
        F: FnMut(Attempt) -> Fut,
        Fut: Future<Output = Result<S, Error>>,
        S: Stream<Item = Result<T, Error>>,
    {
        self.guard(Some(part), open).await
    }

    async fn guard<T, S, F, Fut>(
        self,
        part: Option<fn(&T) -> Part>,
        mut open: F,
    ) -> Result<Guarded<S, T>, Error>
    where
        F: FnMut(Attempt) -> Fut,
        Fut: Future<Output = Result<S, Error>>,
        S: Stream<Item = Result<T, Error>>,
    {
        let start = |attempt: Attempt| stream::start(part, open(attempt));
        let (started, attempt_guard) = self.run(true, start).await?;
        Ok(started.guard(attempt_guard))
    }

    async fn run<T, Fut>(
        self,
        is_stream: bool,
        mut operation: impl FnMut(Attempt) -> Fut,
    ) -> Result<(T, AttemptGuard), Error>
    where
        Fut: Future<Output = Result<T, Error>>,
    {
        let is_raced = self.hedging != Hedging::WhenLate
            || self.scopes.iter().any(|scope| scope.target.settings.races_closures);
        let terms = Terms {
            timeout: self.timeout,
            spill_after: self.spill_after,
            hedging: if is_raced { self.hedging } else { Hedging::Off },
            is_replayable: self.is_replayable,
            ..Terms::new(Instant::now())
        };
        let plan = Plan::new(
            self.scopes,
            terms,
            Class::new(is_stream, self.size.input, self.size.output_cap),
            self.size,
        );
        let prepare = |place: usize| {
            let progress = wants_usage(&self.scopes[place]).then(Arc::default);
            std::future::ready(Ok(Prepared { request: (), size: self.size, progress }))
        };
        let send = |place: usize, (), sent, progress| {
            operation(Attempt { scope: self.scopes[place].clone(), sent, progress })
        };
        let span = span::request();
        span.record("gen_ai.request.model", self.scopes.first().map(|scope| &*scope.model))
            .record("gen_ai.request.stream", is_stream.then_some(true));
        let mut result = None;
        drive(&plan, prepare, send, |_, delivery| result = Some(delivery.and_then(Answered::keep_guard)))
            .instrument(span.clone())
            .await;
        let mut result = result.unwrap_or_else(super::undelivered);
        if span.is_disabled() {
            return result;
        }
        match &mut result {
            Ok((_, attempt_guard)) => attempt_guard.concludes(span),
            Err(error) => span::end(&span, Outcome::Failed(error), Usage::default(), None),
        }
        result
    }
}

/// Where nothing reads the usage, no room is allocated for it.
fn wants_usage(scope: &Scope) -> bool {
    let target = &scope.target;
    target.settings.tokens_per_minute.is_some()
        || target.spend.is_some()
        || target.env.listener.is_some()
        || tracing::span_enabled!(tracing::Level::INFO)
}

/// One attempt: which it is, how long it has, and where to report what the provider said.
#[derive(Clone)]
pub struct Attempt {
    scope: Arc<Scope>,
    sent: Sent,
    progress: Option<Arc<Progress>>,
}

impl Attempt {
    /// Which attempt at this pipeline it is, from 1.
    pub fn number(&self) -> u32 {
        self.sent.number
    }

    /// The name of the pipeline that this attempt goes through. Use it to pick the model in a
    /// [`Fallback`](super::Fallback).
    pub fn pipeline(&self) -> &str {
        &self.scope.target.name
    }

    /// The time until it is cut off, or for a stream until its first token is due.
    pub fn time_left(&self) -> Duration {
        self.sent.due - Instant::now()
    }

    /// The most output tokens that the spend limit can pay for, if the request has no cap and the model could write
    /// more. Pass it to the provider as the cap.
    pub fn max_output_tokens(&self) -> Option<u64> {
        self.sent.grant?.output_cap.map(|cap| cap.get().into())
    }

    /// Reports the tokens used, in place of the estimate. The last report counts.
    pub fn report_usage(&self, usage: Usage) {
        if let Some(progress) = &self.progress {
            progress.0.lock().usage = Some(usage);
        }
    }

    /// Reports a reply's headers, so that later calls are paced by the rate limits that they state.
    #[cfg(feature = "http")]
    pub fn report_headers(&self, headers: &http::HeaderMap) {
        self.scope.observe(headers, self.sent.mark);
    }
}

impl std::fmt::Debug for Attempt {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Attempt").field("pipeline", &self.pipeline()).field("number", &self.number()).finish()
    }
}
