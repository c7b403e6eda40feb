//! A request, read once for everything that the stages need to know.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use bytes::Bytes;
use http::header::{CACHE_CONTROL, CONTENT_ENCODING, CONTENT_TYPE};
use http::{HeaderMap, Method, Request, Uri};
use percent_encoding::percent_decode_str;
use tokio::time::Instant;

use super::controls::Controls;
use super::decompress::unpack;
use super::options::CallOptions;
use crate::resources::LONG_SCAN;
use crate::stream::held::HeldStream;
use crate::upstream::empty::EmptyAnswers;
use crate::upstream::url::check_path;
use crate::{Commit, Overrides};
use crate::{RequestRecord, Table};
use evenkeel_core::pipeline::{RequestContext, Size};
use evenkeel_core::policy::class::Class;
use evenkeel_core::time::after;
use evenkeel_core::{Error, ErrorKind, Priority, Usage};
use evenkeel_providers::dialect::Dialect;
use evenkeel_providers::endpoint::{Api, Endpoint, Purpose};
use evenkeel_providers::request::{Format, RequestFields, peek, peek_form, spoken};
use evenkeel_providers::stored::{State, named_in};

const LONGEST_PATH: usize = 8192;

/// It is large and passes through several futures, so it stays in its box.
pub(crate) struct ParsedRequest {
    pub(crate) method: Method,
    pub(crate) uri: Uri,
    pub(crate) headers: HeaderMap,
    pub(crate) body: Bytes,
    pub(crate) endpoint: Endpoint,
    pub(crate) peek: RequestFields,
    pub(crate) size: Size,
    pub(crate) class: Class,
    pub(crate) streams: bool,
    /// Whether the caller reads the stream as server-sent events.
    pub(crate) wants_events: bool,
    pub(crate) is_replayable: bool,
    pub(crate) options: CallOptions,
    pub(crate) priority: Priority,
    /// Its own and its client's, and once it is routed its route's.
    pub(crate) overrides: Overrides,
    pub(crate) held: Option<Arc<HeldStream>>,
    pub(crate) arrived: Instant,
    pub(crate) timeout: Option<Duration>,
    /// Set if `timeout` is only an SDK's limit on each read. It holds any limit on the whole call.
    pub(crate) read_timeout: Option<ReadTimeout>,
    /// How long an SDK waits in silence before it tries again.
    pub(crate) patience: Option<Duration>,
    /// How often an SDK has sent this request before.
    pub(crate) sdk_retries: Option<u32>,
    /// The model that the path names, if it has escapes.
    decoded_model: Option<String>,
    named: OnceLock<Vec<(State, Bytes)>>,
    pub(crate) context: Arc<RequestContext>,
    /// It counts tokens, and a deployment on its route cannot, so our own estimate may answer it.
    pub(crate) may_be_estimated: bool,
    /// It ends in the unfinished answer of a stream that was cut.
    pub(crate) is_resumption: bool,
    pub(crate) empty_answers: EmptyAnswers,
    pub(crate) route: usize,
    /// The deployments that may take it, in order. Never empty.
    pub(crate) candidates: Vec<usize>,
}

#[derive(Clone, Copy)]
pub(crate) struct ReadTimeout {
    pub(crate) each: Duration,
    pub(crate) whole: Option<Duration>,
}

impl ParsedRequest {
    pub(crate) fn takes_long_to_read(request: &Request<Bytes>) -> bool {
        request.body().len() > LONG_SCAN || request.headers().contains_key(CONTENT_ENCODING)
    }

    /// As [`unrouted`](Self::unrouted), on another thread, and unpacked if it is compressed.
    pub(crate) async fn read_aside(
        mut request: Request<Bytes>,
        call: (Endpoint, CallOptions),
        table: &Table,
        record: &mut RequestRecord,
    ) -> Result<Box<Self>, Error> {
        let (resources, arrived, context) = (table.resources.clone(), record.arrived, record.context.clone());
        let read = move || {
            if call.0.is_model_call() {
                unpack(&mut request, &resources)?;
            }
            let parsed = Self::unrouted(request, call, arrived, context)?;
            if parsed.peek.format == Format::Json {
                // Routing needs it, and it takes another scan.
                parsed.named();
            }
            Ok(parsed)
        };
        table.resources.run(true, read).await?
    }

    pub(crate) fn set_route(&mut self, route: usize, table: &Table) {
        self.route = route;
        self.overrides = self.overrides.or(&table.routes.all[route].settings.overrides);
    }

    /// Finds its route, and the deployments there that may take it.
    pub(crate) fn route(&mut self, table: &Table, record: &mut RequestRecord) -> Result<(), Error> {
        if let Some(step) = self.options.only_step {
            self.route = step.route;
            self.candidates = vec![step.upstream];
            return Ok(());
        }
        self.set_route(table.route_for(self)?, table);
        record.route = Some(self.route);
        self.candidates = table.candidates(self)?;
        self.may_be_estimated = self.endpoint.purpose == Purpose::Inspect
            && table.routes.all[self.route]
                .step_of
                .keys()
                .any(|&index| table.upstreams[index].translates(self));
        Ok(())
    }

    /// Reads a request that does not come through [`Router::call`](crate::Router::call), and so has no record.
    pub(crate) fn unrecorded(request: Request<Bytes>, mut options: CallOptions) -> Result<Box<Self>, Error> {
        let context = options.take_context();
        let endpoint = Endpoint::of(request.method(), request.uri().path(), request.headers());
        Self::unrouted(request, (endpoint, options), Instant::now(), context)
    }

    pub(crate) fn unrouted(
        request: Request<Bytes>,
        (endpoint, options): (Endpoint, CallOptions),
        arrived: Instant,
        context: Arc<RequestContext>,
    ) -> Result<Box<Self>, Error> {
        let (head, body) = request.into_parts();
        if head.uri.path().len() > LONGEST_PATH {
            return Err(invalid(format!("the path is over {LONGEST_PATH} bytes")));
        }
        check_path(head.uri.path()).map_err(invalid)?;
        let is_model_call = endpoint.is_model_call();
        let peek = read_body(&endpoint, &head, &body).map_err(invalid)?;

        let streams = endpoint.streams || peek.streams;
        let asks_for_sse =
            || head.uri.query().is_some_and(|query| query.split('&').any(|pair| pair == "alt=sse"));
        let wants_events = streams
            && endpoint.grammar().is_some()
            && (endpoint.text_api() != Some(Api::Gemini) || asks_for_sse());
        let is_billed =
            matches!(endpoint.purpose, Purpose::Generate | Purpose::Embed | Purpose::Rerank | Purpose::Media);
        let has_output = matches!(endpoint.purpose, Purpose::Generate | Purpose::Media);
        let size = Size {
            input: if is_billed { peek.input_tokens + options.omitted_tokens } else { 0 },
            output_cap: if has_output { peek.output_cap } else { Some(0) },
            counts_only_use: endpoint.dialect == Dialect::Anthropic,
            may_be_cached: peek.has_cache_control,
            is_free: !is_billed,
            may_spend: endpoint.may_spend,
        };
        let Controls { whole, each: patience, sdk_retries, priority, commit } =
            Controls::read(&head.headers, streams)?;
        let lowest = context.client.as_ref().map_or(priority, |client| client.priority.max(priority));
        let mut overrides = context.client.as_ref().map(|client| client.overrides).unwrap_or_default();
        overrides.commit = commit.or(overrides.commit);
        // A limit on each read says nothing of how long a stream may take.
        let each = patience.filter(|_| !streams);
        let mut class = Class::new(streams, size.input, size.output_cap);
        class.has_tools = peek.has_tools;
        class.effort = peek.effort;
        class.is_flex = peek.is_flex;
        let named =
            endpoint.model.clone().map(|name| &head.uri.path()[name]).filter(|name| name.contains('%'));
        let starts_job = endpoint.starts_job || peek.is_background;
        Ok(Box::new(Self {
            is_replayable: (is_model_call && !peek.has_side_effects && !starts_job)
                || matches!(head.method, Method::GET | Method::HEAD),
            overrides,
            held: None,
            priority: lowest.max(options.priority),
            options,
            timeout: whole.into_iter().chain(each).min(),
            read_timeout: each
                .filter(|&each| whole.is_none_or(|whole| each < whole))
                .map(|each| ReadTimeout { each, whole }),
            patience,
            sdk_retries,
            class,
            decoded_model: named.map(|name| percent_decode_str(name).decode_utf8_lossy().into()),
            named: OnceLock::new(),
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
            context,
            may_be_estimated: false,
            is_resumption: false,
            empty_answers: EmptyAnswers::default(),
            route: 0,
            candidates: Vec::new(),
        }))
    }

    /// The model that the caller asked for. A name in the path is the one that the provider goes by.
    pub(crate) fn model(&self) -> Option<&str> {
        let in_path = || self.endpoint.model.clone().map(|name| &self.uri.path()[name]);
        self.decoded_model.as_deref().or_else(in_path).or(self.peek.model.as_deref())
    }

    /// The provider's state that its body names, in order.
    pub(crate) fn named(&self) -> &[(State, Bytes)] {
        self.named.get_or_init(|| named_in(&self.body, &self.endpoint))
    }

    /// What an answer is billed for if it states no usage.
    pub(crate) fn estimate(&self) -> Usage {
        let mut estimate = self.size.typical().with_extras(self.peek.extras);
        estimate.extras.is_estimate = true;
        estimate
    }

    pub(crate) fn is_cacheable(&self) -> bool {
        let directives =
            self.headers.get_all(CACHE_CONTROL).into_iter().filter_map(|value| value.to_str().ok());
        let opts_out =
            |word: &str| word.eq_ignore_ascii_case("no-cache") || word.eq_ignore_ascii_case("no-store");
        self.endpoint.is_model_call()
            && self.is_replayable
            && self.options.only_step.is_none()
            && !directives.flat_map(|value| value.split(',')).map(str::trim).any(opts_out)
    }

    /// When its SDK will give up on this try, if the call can be kept for the next.
    #[inline]
    pub(crate) fn hands_over_at(&self) -> Option<Instant> {
        let can_be_kept = self.sdk_retries.is_some() && self.is_replayable && self.endpoint.is_model_call();
        self.read_timeout.filter(|_| can_be_kept).map(|read| after(self.arrived, read.each))
    }

    /// Whether holding its stream back could save it, and would not make its SDK time out.
    pub(crate) fn can_be_held(&self, table: &Table) -> bool {
        let keep_alive = || self.keep_alive(table).filter(|_| !self.options.skips_keep_alives);
        self.is_replayable
            && self.patience.is_none_or(|patience| keep_alive().is_some_and(|every| every < patience))
    }

    /// How long its reply may be held back in silence.
    pub(crate) fn keep_alive(&self, table: &Table) -> Option<Duration> {
        let each = self.candidates.iter().filter_map(|&index| table.upstreams[index].keep_alive);
        let every = self.overrides.keep_alive.unwrap_or_else(|| each.min()).filter(|_| self.wants_events)?;
        // A caller who asks for a held stream must not time out on it.
        let patience = self.patience.filter(|_| self.overrides.commit == Some(Commit::End));
        Some(patience.map_or(every, |patience| every.min(patience / 2).max(Duration::from_millis(1))))
    }
}

pub(crate) fn invalid(message: impl Into<String>) -> Error {
    Error::new(ErrorKind::InvalidRequest, message)
}

/// A body that cannot be read passes as it is, unless a model call must be routed by it.
fn read_body(endpoint: &Endpoint, head: &http::request::Parts, body: &[u8]) -> Result<RequestFields, String> {
    if endpoint.purpose != Purpose::Media {
        return peek(body).or_else(|problem| {
            if endpoint.is_model_call() { Err(problem) } else { Ok(RequestFields::default()) }
        });
    }
    let content_type = head.headers.get(CONTENT_TYPE).and_then(|value| value.to_str().ok());
    match content_type.and_then(|content_type| peek_form(content_type, body)).unwrap_or_else(|| peek(body)) {
        Ok(peek) if head.uri.path().trim_end_matches('/').ends_with("/audio/speech") => {
            Ok(RequestFields { extras: spoken(body), ..peek })
        }
        // The path is enough to route it by, and some models take raw audio or images.
        Err(_) if endpoint.model.is_some() => {
            Ok(RequestFields { input_tokens: 1, ..RequestFields::default() })
        }
        peek => peek,
    }
}
