//! The events that a pipeline or router reports to its listener.

use std::time::Duration;

use crate::{Error, Usage};

/// Something that a pipeline or router did. See [`PipelineBuilder::on_event`](super::PipelineBuilder::on_event).
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Event<'a> {
    /// A call to a provider has ended. For a stream, that is when the stream ends.
    #[non_exhaustive]
    Attempt {
        /// The pipeline's or deployment's name.
        deployment: &'a str,
        /// The model that was called.
        model: &'a str,
        /// The gateway's named client that it was for, if any.
        client: Option<&'a str>,
        /// Which attempt at this deployment it was, from 1.
        number: u32,
        /// Whether it was started beside a slow call.
        is_hedge: bool,
        /// How it ended. The usage and cost of all but an answer are waste.
        outcome: Outcome<'a>,
        /// The time that it waited for admission.
        queued: Duration,
        /// The time from sending to its end.
        elapsed: Duration,
        /// For a stream, the time from sending to the first token.
        first_token: Option<Duration>,
        /// The tokens billed: as reported, else estimated, and none for a refusal.
        usage: Usage,
        /// Their cost in US dollars, if the price is known.
        cost: Option<f64>,
    },
    /// An attempt has failed, and another will follow.
    #[non_exhaustive]
    Retry {
        /// The pipeline's or deployment's name.
        deployment: &'a str,
        /// The model that was called.
        model: &'a str,
        /// The number of the attempt that failed.
        attempt: u32,
        /// Why it failed.
        error: &'a Error,
        /// The wait before the next.
        delay: Duration,
    },
    /// The breaker's state has changed.
    #[non_exhaustive]
    Breaker {
        /// The pipeline's or deployment's name.
        deployment: &'a str,
        /// The model whose calls it concerns.
        model: &'a str,
        /// The new state.
        state: BreakerState,
        /// The time until a probe is let through.
        wait: Option<Duration>,
    },
    /// A router has finished with a request.
    #[non_exhaustive]
    Request {
        /// The gateway's named client that it was for, if any.
        client: Option<&'a str>,
        /// The name of its route, if it had one.
        route: Option<&'a str>,
        /// The deployment that answered, or whose error was passed on.
        deployment: Option<&'a str>,
        /// How it ended.
        outcome: Outcome<'a>,
        /// The calls made for it, at all deployments.
        attempts: u32,
        /// Whether the answer came from a retry, a fallback, a hedge or a stale copy.
        was_rescued: bool,
        /// The part that the cache played.
        cache: CacheUse,
        /// The time from its arrival to its end.
        elapsed: Duration,
    },
}

/// The fields of [`Event::Request`], which only this crate can make.
pub struct RequestEnd<'a> {
    pub client: Option<&'a str>,
    pub route: Option<&'a str>,
    pub deployment: Option<&'a str>,
    pub outcome: Outcome<'a>,
    pub attempts: u32,
    pub was_rescued: bool,
    pub cache: CacheUse,
    pub elapsed: Duration,
}

impl<'a> RequestEnd<'a> {
    pub fn event(&self) -> Event<'a> {
        let Self { client, route, deployment, outcome, attempts, was_rescued, cache, elapsed } = *self;
        Event::Request { client, route, deployment, outcome, attempts, was_rescued, cache, elapsed }
    }
}

/// How an attempt or a request ended.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Outcome<'a> {
    /// With a whole answer.
    Answered,
    /// With an error.
    Failed(&'a Error),
    /// The caller hung up, or another attempt answered first.
    Cancelled,
}

impl Outcome<'_> {
    /// What a log calls it, unless it is an answer.
    #[doc(hidden)]
    pub fn error_name(self) -> Option<&'static str> {
        match self {
            Self::Answered => None,
            Self::Failed(error) => Some(error.kind().as_str()),
            Self::Cancelled => Some("cancelled"),
        }
    }
}

/// Whether a deployment is taking calls.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum BreakerState {
    /// Calls go through.
    Closed,
    /// Too many calls failed, so calls are refused for a while.
    Open,
    /// The break is over, and one call may go through as a probe.
    HalfOpen,
    /// The account has no credit or quota left, so calls are refused for a while.
    Parked,
    /// An operator has taken it out of service.
    Held,
}

impl BreakerState {
    /// The name used in logs, metrics and the status.
    pub const fn as_str(self) -> &'static str {
        match self {
            Self::Closed => "closed",
            Self::Open => "open",
            Self::HalfOpen => "half_open",
            Self::Parked => "parked",
            Self::Held => "held",
        }
    }
}

/// The part that a router's cache played in a reply.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum CacheUse {
    /// The cache was not used.
    Miss,
    /// The answer was stored, or shared with an identical call in flight.
    Hit,
    /// The call failed, and an expired answer was returned instead.
    Stale,
}

impl CacheUse {
    /// The value of the `x-evenkeel-cache` header.
    pub const fn as_str(self) -> &'static str {
        match self {
            Self::Miss => "miss",
            Self::Hit => "hit",
            Self::Stale => "stale",
        }
    }
}
