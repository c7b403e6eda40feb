//! A request, read once for everything that the stages need to know.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::header::CACHE_CONTROL;
use http::{HeaderMap, HeaderValue, Method, Request, Uri};
use tokio::time::Instant;

use super::address::check_path;
use super::options::CallOptions;
use super::{Record, Table};
use crate::pipeline::{Size, Tally};
use crate::provider::dialect::Dialect;
use crate::provider::endpoint::{Endpoint, Purpose};
use crate::provider::parse_duration;
use crate::provider::request::{Peek, peek};
use crate::time::seconds;
use crate::{Error, ErrorKind};

const LONGEST_PATH: usize = 8192;

pub(super) struct Job {
    pub(super) method: Method,
    pub(super) uri: Uri,
    pub(super) headers: HeaderMap,
    pub(super) body: Bytes,
    pub(super) endpoint: Endpoint,
    pub(super) peek: Peek,
    pub(super) size: Size,
    pub(super) streams: bool,
    /// Whether the caller reads the stream as server-sent events.
    pub(super) wants_events: bool,
    pub(super) is_replayable: bool,
    pub(super) options: CallOptions,
    pub(super) arrived: Instant,
    pub(super) timeout: Option<Duration>,
    pub(super) tally: Arc<Tally>,
    pub(super) route: usize,
    /// The deployments that may take it, in order. Never empty.
    pub(super) candidates: Vec<usize>,
}

impl Job {
    pub(super) fn read(
        request: Request<Bytes>,
        endpoint: Endpoint,
        table: &Table,
        record: &mut Record,
    ) -> Result<Self, Error> {
        let mut job = Self::unrouted(request, endpoint, record.arrived, record.tally.clone())?;
        record.describe(&job);
        job.route = table.route_for(&job)?;
        record.route = Some(job.route);
        job.candidates = table.candidates(&job)?;
        Ok(job)
    }

    pub(super) fn unrouted(
        request: Request<Bytes>,
        endpoint: Endpoint,
        arrived: Instant,
        tally: Arc<Tally>,
    ) -> Result<Self, Error> {
        let (mut head, body) = request.into_parts();
        let options: CallOptions = head.extensions.remove().unwrap_or_default();
        if head.uri.path().len() > LONGEST_PATH {
            return Err(invalid(format!("the path is over {LONGEST_PATH} bytes")));
        }
        check_path(head.uri.path()).map_err(invalid)?;
        let is_model_call = endpoint.is_model_call();
        let peek = match peek(&body) {
            Err(problem) if is_model_call => return Err(invalid(problem)),
            peek => peek.unwrap_or_default(),
        };

        let streams = endpoint.streams || peek.streams;
        let asks_for_sse =
            || head.uri.query().is_some_and(|query| query.split('&').any(|pair| pair == "alt=sse"));
        let wants_events = streams
            && endpoint.grammar().is_some()
            && (endpoint.dialect != Dialect::Gemini || asks_for_sse());
        let is_billed = matches!(endpoint.purpose, Purpose::Generate | Purpose::Embed | Purpose::Rerank);
        let size = Size {
            input: if is_billed { peek.input_tokens + options.omitted_tokens } else { 0 },
            output_cap: if endpoint.purpose == Purpose::Generate { peek.output_cap } else { Some(0) },
            counts_only_use: endpoint.dialect == Dialect::Anthropic,
            is_free: !is_billed,
        };
        Ok(Self {
            is_replayable: (is_model_call && !peek.has_side_effects)
                || matches!(head.method, Method::GET | Method::HEAD),
            options,
            timeout: timeout(&head.headers, streams)?,
            method: head.method,
            uri: head.uri,
            headers: head.headers,
            body,
            endpoint,
            peek,
            size,
            streams,
            wants_events,
            arrived,
            tally,
            route: 0,
            candidates: Vec::new(),
        })
    }

    /// The model that the caller asked for. A name in the path is the one that the provider goes by.
    pub(super) fn model(&self) -> Option<&str> {
        self.endpoint.model.clone().map(|name| &self.uri.path()[name]).or(self.peek.model.as_deref())
    }

    pub(super) fn is_cacheable(&self) -> bool {
        let directives =
            self.headers.get_all(CACHE_CONTROL).into_iter().filter_map(|value| value.to_str().ok());
        let opts_out =
            |word: &str| word.eq_ignore_ascii_case("no-cache") || word.eq_ignore_ascii_case("no-store");
        self.endpoint.is_model_call()
            && self.is_replayable
            && !self.peek.is_background
            && !directives.flat_map(|value| value.split(',')).map(str::trim).any(opts_out)
    }

    /// How long its reply may be held back in silence.
    pub(super) fn keep_alive(&self, table: &Table) -> Option<Duration> {
        let each = self.candidates.iter().filter_map(|&index| table.upstreams[index].keep_alive);
        each.min().filter(|_| self.wants_events)
    }
}

fn invalid(message: impl Into<String>) -> Error {
    Error::new(ErrorKind::InvalidRequest, message)
}

/// The shortest limit that the caller states. An SDK's own is for each read, so it says nothing of a stream.
fn timeout(headers: &HeaderMap, streams: bool) -> Result<Option<Duration>, Error> {
    let limits = headers.iter().filter_map(|(name, value)| match name.as_str() {
        "x-evenkeel-timeout" => Some(own_timeout(value)),
        "x-stainless-timeout" | "x-stainless-read-timeout" | "x-server-timeout" if !streams => {
            sdk_timeout(value).map(Ok)
        }
        _ => None,
    });
    limits.reduce(|one, other| Ok(one?.min(other?))).transpose()
}

fn own_timeout(value: &HeaderValue) -> Result<Duration, Error> {
    let text = value.to_str().ok().filter(|text| text.ends_with(char::is_alphabetic));
    let limit = text.and_then(parse_duration).filter(|limit| !limit.is_zero());
    limit.ok_or_else(|| invalid("`x-evenkeel-timeout` must be a duration with a unit, such as 800ms or 30s"))
}

/// A little sooner than it says, so that the SDK hears the cause instead of timing out and trying again.
fn sdk_timeout(value: &HeaderValue) -> Option<Duration> {
    let limit = seconds(value.to_str().ok()?.parse().ok().filter(|&limit: &f64| limit > 0.0)?);
    Some(limit - (limit / 20).min(Duration::from_millis(100)))
}
