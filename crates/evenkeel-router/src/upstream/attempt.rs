//! One call to one provider, up to the point where the caller can be given its reply.

use std::time::{Duration, SystemTime};

use bytes::Bytes;
use http::{HeaderMap, Method, StatusCode};
use tokio::time::{Instant, timeout};

use super::Upstream;
use super::document::{DocumentReader, PaddedBody, keep_results_here, no_answer, read_answer, usage_or};
use super::empty::EmptyAnswers;
use super::outbound::{Outbound, Outbounds};
use super::shape::{Shape, shape, sniff};
use super::unpack::unpack;
use crate::answer::{Head, ProviderResponse};
use crate::body::LARGEST_REPLY;
use crate::memory::ReplyRoom;
use crate::money::{Amendments, Background};
use crate::response::report::provider_request_id;
use crate::routing::affinity::Affinity;
use crate::stream::body::{OpaqueBody, StreamBody};
use crate::stream::guard::Guard;
use crate::stream::verdict::AnswerEnding;
use crate::{Body, Commit, ParsedRequest, Router};
use evenkeel_core::classify::failure;
use evenkeel_core::error::{Culprit, blame};
use evenkeel_core::pipeline::{AttemptGuard, Progress, Scope, Sent};
use evenkeel_core::time::after;
use evenkeel_core::{CacheUse, Error, ErrorKind, Usage};
use evenkeel_providers::ending::Ending;
use evenkeel_providers::endpoint::Purpose;
use evenkeel_providers::framing::Framing;
use evenkeel_providers::reply::{self, NoAnswer};
use evenkeel_providers::stream::Reader;

/// A full batch of large vectors, written out as text, is about 130 MB.
const LARGEST_EMBEDDINGS: usize = 256 << 20;
/// How long after its headers the body of an HTTP error is waited for.
const ERROR_BODY_TIMEOUT: Duration = Duration::from_secs(5);

pub(crate) enum Reply {
    Whole {
        bytes: Bytes,
        is_events: bool,
        ending: Ending,
        job: Option<Box<JobUpdate>>,
    },
    Events {
        guard: Box<Guard>,
        has_grammar: bool,
        background: Option<Background>,
    },
    Padded(Box<PaddedBody>),
    /// A body that cannot be checked as it arrives.
    Opaque(Body),
}

/// What a whole reply says of a background job.
pub(crate) struct JobUpdate {
    background: Background,
    id: String,
    usage: Usage,
    is_final: bool,
}

impl Reply {
    /// Whether it is events in the grammar of the request's API.
    pub(crate) fn is_events(&self) -> bool {
        matches!(self, Self::Events { has_grammar: true, .. } | Self::Whole { is_events: true, .. })
    }

    pub(crate) fn verdict(&self) -> AnswerEnding {
        match self {
            Self::Whole { ending, .. } => AnswerEnding::Known(*ending),
            Self::Events { guard, .. } => guard.verdict.clone(),
            Self::Padded(_) | Self::Opaque(_) => AnswerEnding::Unchecked,
        }
    }

    /// The caller's body, which holds `attempt_guard` for as long as the provider is still sending.
    pub(crate) fn into_body(self, mut attempt_guard: AttemptGuard) -> Body {
        match self {
            Self::Whole { bytes, job, .. } => {
                if let Some(news) = job {
                    news.background.settle(&news.id, news.usage, news.is_final, &mut attempt_guard);
                }
                if let Some(funds) = attempt_guard.funds() {
                    funds.reply_bytes = Some(bytes.len());
                }
                attempt_guard.answered();
                bytes.into()
            }
            Self::Events { guard, background, .. } => {
                Body::from_chunks(StreamBody::new(guard, attempt_guard, background))
            }
            Self::Padded(padded) => Body::from_chunks(padded.holding(attempt_guard)),
            Self::Opaque(body) => Body::from_chunks(OpaqueBody::new(body, attempt_guard)),
        }
    }
}

/// One request at one of its deployments.
#[derive(Clone, Copy)]
pub(crate) struct Visit<'a> {
    pub(crate) router: &'a Router,
    pub(crate) upstream: &'a Upstream,
    pub(crate) scope: &'a Scope,
    pub(crate) parsed: &'a ParsedRequest,
    pub(crate) outbounds: &'a Outbounds,
    /// The deployment's place in `outbounds`.
    pub(crate) index: usize,
}

pub(crate) async fn attempt(
    visit: &Visit<'_>,
    outbound: &Outbound,
    amendments: Option<&Amendments>,
    sent: Sent,
    progress: &Progress,
) -> Result<(StatusCode, HeaderMap, Reply), Error> {
    let Visit { router, upstream, scope, parsed, .. } = *visit;
    if let Some(departure) = &parsed.options.departure {
        departure.get_or_init(|| sent.at);
    }
    let sending = {
        let mut request = outbound.request(upstream, parsed).await;
        request.body_mut().connect_timeout = sent.connect_timeout;
        request.body_mut().needs_new_connection = sent.needs_new_connection;
        if let Some(amendments) = amendments {
            amendments.apply(request.body_mut(), &router.table.resources.memory).map_err(Error::unsent)?;
        }
        router.transport.send(request)
    };
    let (status, mut headers, body) = sending.await.map(|response| {
        let (head, body) = response.into_parts();
        (head.status, head.headers, body)
    })?;
    scope.observe(&headers, sent.mark);
    parsed.context.note_attempt(sent.place, |attempt| {
        attempt.status = Some(status.as_u16());
        attempt.provider_request_id = provider_request_id(&headers);
    });
    let room = ReplyRoom::new(&router.table.resources.memory);
    let body = if parsed.method == Method::HEAD { body } else { unpack(&mut headers, body) };
    if !status.is_success() {
        let error = Box::pin(http_error(
            status,
            headers,
            DocumentReader::new(body, LARGEST_REPLY, room),
            router.env().date(),
        ))
        .await;
        let error = if parsed.class.is_flex { blame_flex_tier(error) } else { error };
        return Err(match &outbound.cloud {
            Some(cloud) => cloud.error(error),
            None => error,
        });
    }
    let body = match &outbound.cloud {
        Some(cloud) => cloud.reply(&mut headers, body),
        None => body,
    };

    let (shape, body) = match shape(parsed, outbound, &headers)? {
        Shape::InDoubt => Box::pin(sniff(body, outbound, &mut headers)).await?,
        shape => (shape, body),
    };
    let is_raw = outbound.endpoint.purpose == Purpose::Media
        && matches!(shape, Shape::Other | Shape::Events(Framing::Values));
    let body = if is_raw { Box::pin(crate::stream::raw::checked(body, &headers)).await? } else { body };
    let (affinity, background) =
        (Affinity::of(&router.table, upstream, parsed), Background::of(&router.table, upstream, parsed));
    // A translated answer carries its state in marks, and nothing of it is stored for the caller to name.
    let (translation, affinity) =
        (outbound.translation.as_deref(), affinity.filter(|_| outbound.translation.is_none()));
    let ask_again = |headers: &HeaderMap, bytes: &Bytes, is_events| {
        EmptyAnswers::ask_again(parsed, sent.is_hedge, || {
            let head = Head {
                status,
                headers: headers.clone(),
                deployment: scope.target.name.clone(),
                is_fallback: false,
                is_events,
                verdict: AnswerEnding::Known(Ending::Empty),
                cache: CacheUse::Miss,
            };
            ProviderResponse { head, body: bytes.clone().into() }
        })
    };
    let reply = match shape {
        Shape::Events(framing) if framing == Framing::Sse || translation.is_none() => {
            let reader = match outbound.endpoint.grammar() {
                Some(grammar) => Reader::new(grammar).expecting(parsed.peek.choices),
                None => Reader::without_grammar(
                    framing == Framing::Frames || outbound.endpoint.purpose == Purpose::Generate,
                ),
            };
            let mut guard =
                Box::new(Guard::new(body, framing, reader, scope, parsed.estimate(), affinity, room));
            guard.stall_after = sent.stall_after;
            guard.idle = sent.idle;
            if let Some(translation) = translation {
                let translator = translation.stream();
                translation.label(&mut headers, translator.content_type());
                guard.translator = Some(translator);
            }
            // A background job is never started again, and its caller needs the id that is in the preamble.
            let usual = if sent.holds_stream { Commit::End } else { upstream.commit };
            let commit = parsed.overrides.commit.unwrap_or(usual);
            match if background.is_some() { Commit::Headers } else { commit } {
                Commit::Headers => {
                    progress.0.lock().is_unanswered = true;
                    guard.expect_first_token(sent.due);
                }
                commit => guard.hold(commit, &headers, progress, parsed.held.as_deref()).await?,
            }
            // Gemini's stream is a JSON list unless the caller asks for events.
            let is_list = translation.is_some() && parsed.streams && !parsed.wants_events;
            let has_grammar = guard.has_grammar() && !is_list;
            if let Some(events) = guard.if_empty() {
                ask_again(&headers, &events, has_grammar)?;
            }
            match guard.take_if_over() {
                Some(bytes) => {
                    Reply::Whole { bytes, is_events: has_grammar, ending: guard.reader.ending(), job: None }
                }
                None => Reply::Events { guard, has_grammar, background },
            }
        }
        Shape::Document => {
            let limit =
                if outbound.endpoint.purpose == Purpose::Embed { LARGEST_EMBEDDINGS } else { LARGEST_REPLY };
            let mut arriving = DocumentReader::new(body, limit, room);
            let whole = match padding_times(parsed, scope, &sent)
                .filter(|_| background.is_none() && translation.is_none())
            {
                None => Ok(arriving.whole().await?),
                Some((opens, due)) => Box::pin(arriving.whole_unless_padded(opens)).await?.ok_or(due),
            };
            let bytes = match whole {
                Ok(bytes) => bytes,
                Err(due) => {
                    progress.0.lock().is_unanswered = true;
                    let padded = PaddedBody::new(arriving, outbound.endpoint.clone(), parsed, affinity, due);
                    return Ok((status, headers, Reply::Padded(Box::new(padded))));
                }
            };
            let answer = match read_answer(&outbound.endpoint, &bytes, &router.table.resources).await? {
                Ok(answer) => answer,
                Err(why) => {
                    if let NoAnswer::Botched(_, usage) = why {
                        progress.0.lock().usage = usage;
                    }
                    return Err(no_answer(why, (status, headers), bytes, router.env().date()));
                }
            };
            let stated = answer.usage.or_else(|| reply::usage_in_headers(&headers));
            let usage = usage_or(stated, parsed.estimate());
            progress.0.lock().usage =
                (stated.is_some() || outbound.endpoint.purpose == Purpose::Media).then_some(usage);
            if let Some(affinity) = &affinity {
                affinity.note(&bytes);
            }
            // A job that has only just been started has no ending yet.
            let ending = if background.is_some() { Ending::Whole } else { answer.ending };
            let is_empty = ending == Ending::Empty && answer.states_no_output;
            let news = background.zip(answer.id).map(|(background, id)| {
                Box::new(JobUpdate { background, id: id.into_owned(), usage, is_final: stated.is_some() })
            });
            let bytes = if outbound.endpoint.polls_job { keep_results_here(bytes) } else { bytes };
            let bytes = match translation {
                Some(translation) => {
                    translation.label(&mut headers, "application/json");
                    Box::pin(translation.reply(bytes, &router.table.resources)).await?
                }
                None => bytes,
            };
            if is_empty {
                ask_again(&headers, &bytes, false)?;
            }
            Reply::Whole { bytes, is_events: false, ending, job: news }
        }
        _ if translation.is_some() => {
            let message = "the reply is neither JSON nor server-sent events, so it cannot be translated";
            return Err(Error::new(ErrorKind::InvalidResponse, message));
        }
        _ => {
            if outbound.endpoint.purpose == Purpose::Media {
                progress.0.lock().usage =
                    Some(usage_or(reply::usage_in_headers(&headers), parsed.estimate()));
            }
            Reply::Opaque(body)
        }
    };
    Ok((status, headers, reply))
}

/// The flex tier is the first that a provider sheds, so its lack of room says nothing of the others. A rate limit is
/// the account's, unless it names the tier.
fn blame_flex_tier(error: Error) -> Error {
    let words = error.message().to_ascii_lowercase();
    let names_tier = words.contains("flex") || words.contains("resource unavailable");
    match error.kind() {
        ErrorKind::Overloaded => blame(error, Culprit::FlexTier),
        ErrorKind::RateLimited if names_tier => blame(error, Culprit::FlexTier),
        _ => error,
    }
}

/// If only the SDK's limit on each read would cut the attempt: when to start passing on any blank lines, and when
/// the answer is then due. Until the first of these, a failure after the blank lines is still retried unseen.
fn padding_times(parsed: &ParsedRequest, scope: &Scope, sent: &Sent) -> Option<(Instant, Instant)> {
    let read = parsed
        .read_timeout
        .filter(|_| parsed.endpoint.is_model_call() && !parsed.options.skips_keep_alives)?;
    let settings = scope.target.settings.with_timeouts(parsed.overrides.timeouts);
    let total = read.whole.map_or(settings.total, |whole| whole.min(settings.total));
    let due = after(parsed.arrived, total).min(after(sent.at, settings.attempt));
    (after(parsed.arrived, read.each) < due).then(|| (after(parsed.arrived, read.each / 4 * 3), due))
}

/// The status and any wait in the headers stand even if the body breaks or stalls.
pub(crate) async fn http_error(
    status: StatusCode,
    headers: HeaderMap,
    mut body: DocumentReader,
    now: SystemTime,
) -> Error {
    let code = status.as_u16();
    if status.is_informational() {
        return Error::new(
            ErrorKind::InvalidResponse,
            format!("the provider replied with HTTP {code} instead of an answer"),
        );
    }
    let cause = match timeout(ERROR_BODY_TIMEOUT, body.whole()).await {
        Ok(Ok(bytes)) => return failure(status, headers, bytes, now),
        Ok(Err(cause)) => cause,
        Err(_) => Error::new(ErrorKind::Timeout, "it stalled"),
    };
    let verdict = failure(status, headers, Bytes::new(), now);
    let message = format!("HTTP {code}, whose body cannot be read: {}", cause.summary());
    let error = match cause.kind() {
        ErrorKind::InvalidResponse => Error::new(cause.kind(), message),
        _ => Error::new(verdict.kind(), message).with_status(code),
    };
    verdict.retry_after().into_iter().fold(error, Error::with_retry_after)
}
