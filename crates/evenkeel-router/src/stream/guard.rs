//! The stream guard. It passes on only whole, well-formed events, and turns every kind of cut into an error.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use http::{HeaderMap, StatusCode};
use tokio::time::Instant;

use super::held::HeldStream;
use super::verdict::AnswerEnding;
use crate::body::{ChunkBuffer, LARGEST_REPLY, too_large};
use crate::memory::ReplyRoom;
use crate::routing::affinity::Affinity;
use crate::upstream::translation::StreamTranslator;
use crate::{Body, Commit};
use evenkeel_core::classify::failure;
use evenkeel_core::pipeline::{Gaps, Progress, Scope, Target, Watchdog};
use evenkeel_core::{Error, ErrorKind, Usage};
use evenkeel_providers::ending::Ending;
use evenkeel_providers::ending::botched_error;
use evenkeel_providers::endpoint::Api;
use evenkeel_providers::framing::{Framer, Framing, sse};
use evenkeel_providers::stream::{EventKind, Grammar, Reader};

/// Responses events repeat the whole answer, images included.
const LARGEST_EVENT: usize = 32 << 20;
const LARGEST_PREAMBLE: usize = 16 << 20;
/// How long after its last event a body may take to end. Waiting for that saves the connection.
const GRACE: Duration = Duration::from_secs(1);
/// How long the usage may take to follow an answer that is whole without it.
const USAGE_GRACE: Duration = Duration::from_secs(4);

pub(crate) struct Guard {
    /// Dropped as soon as the stream fails, which hangs up.
    source: Option<Body>,
    framing: Framing,
    framer: Framer,
    pub(crate) reader: Reader,
    /// Checked events that the caller has not had yet.
    ready: ChunkBuffer,
    room: ReplyRoom,
    /// The failure that follows them.
    failure: Option<Error>,
    /// Until the first token, the driver's timeout runs in its place.
    watchdog: Option<Watchdog>,
    pub(crate) stall_after: Duration,
    pub(crate) idle: Duration,
    /// How many chunks have had some of the answer.
    tokens: u64,
    /// Turns the checked events into the caller's API.
    pub(crate) translator: Option<Box<StreamTranslator>>,
    pub(crate) has_started: bool,
    pub(crate) has_ended: bool,
    pub(crate) verdict: AnswerEnding,
    target: Arc<Target>,
    estimate: Usage,
    affinity: Option<Affinity>,
}

impl Guard {
    pub(crate) fn new(
        source: Body,
        framing: Framing,
        reader: Reader,
        scope: &Scope,
        estimate: Usage,
        affinity: Option<Affinity>,
        room: ReplyRoom,
    ) -> Self {
        Self {
            source: Some(source),
            framing,
            framer: Framer::new(framing),
            reader,
            ready: ChunkBuffer::default(),
            room,
            failure: None,
            watchdog: None,
            stall_after: Duration::MAX,
            idle: scope.target.settings.idle,
            tokens: 0,
            translator: None,
            has_started: false,
            has_ended: false,
            verdict: AnswerEnding::Due(Arc::default()),
            target: scope.target.clone(),
            estimate,
            affinity,
        }
    }

    /// Whether the stream is server-sent events in a known grammar, to which others can be added.
    pub(crate) fn has_grammar(&self) -> bool {
        self.framing == Framing::Sse && self.reader.grammar.is_some()
    }

    pub(crate) fn usage(&self) -> Usage {
        let usage = self.reader.usage(self.estimate.input);
        if self.reader.has_usage() { usage } else { usage.with_extras(self.estimate.extras) }
    }

    pub(crate) fn gaps(&self) -> Option<Gaps> {
        self.watchdog.as_ref().map(|watchdog| watchdog.gaps)
    }

    /// For a stream that the driver lets go of before its first token.
    pub(crate) fn expect_first_token(&mut self, due: Instant) {
        self.watchdog = Some(Watchdog::new(due - Instant::now(), self.stall_after));
    }

    /// Reads on until `commit`. A failure before that is the attempt's, and can be retried unseen.
    pub(crate) async fn hold(
        &mut self,
        commit: Commit,
        headers: &HeaderMap,
        progress: &Progress,
        held: Option<&HeldStream>,
    ) -> Result<(), Error> {
        self.room.is_long_lived = commit == Commit::End;
        loop {
            let tokens = self.tokens;
            poll_fn(|cx| {
                let polled = self.poll_source(cx, headers);
                progress.0.lock().gaps = self.gaps();
                polled
            })
            .await;
            let mut notes = progress.0.lock();
            notes.usage = Some(self.usage());
            if self.has_started {
                let is_empty = self.reader.ending() == Ending::Empty;
                if !is_empty {
                    notes.first_token.get_or_insert_with(Instant::now);
                }
                // Only the usage, which comes last, tells whether an empty answer is asked for again.
                if commit != Commit::End && !(is_empty && self.source.is_some()) {
                    return Ok(());
                }
            }
            if self.tokens > tokens {
                notes.last_token = Some(Instant::now());
                if let Some(held) = held.filter(|_| commit == Commit::End) {
                    if tokens == 0 {
                        held.begin(&self.ready.peek());
                    }
                    held.note_token();
                }
            }
            let limit = if self.has_started { LARGEST_REPLY } else { LARGEST_PREAMBLE };
            match self.failure.take() {
                Some(error) => return Err(error),
                None if self.ready.len() > limit => {
                    // Another attempt at an answer this long would be paid for, and fail alike.
                    let error = too_large("the part of the stream that is held back", limit);
                    return Err(if self.has_started { error.forbidding_retry() } else { error });
                }
                None if self.has_ended => return Ok(()),
                None => {}
            }
        }
    }

    /// The whole stream, if it has already ended well and its body is over.
    pub(crate) fn take_if_over(&mut self) -> Option<Bytes> {
        let is_over = self.has_ended && self.source.as_ref().is_none_or(http_body::Body::is_end_stream);
        is_over.then(|| self.room.pass_on(self.ready.take()))
    }

    /// All the events of a held stream that has ended with nothing in it, if its usage says so too.
    pub(crate) fn if_empty(&mut self) -> Option<Bytes> {
        (self.verdict.get() == Some(Ending::Empty) && self.reader.states_no_output).then(|| self.ready.peek())
    }

    /// The next checked events, or the failure after the last of them.
    pub(crate) fn poll_next(&mut self, cx: &mut Context<'_>) -> Poll<Option<Result<Bytes, Error>>> {
        self.watchdog.iter_mut().for_each(Watchdog::take_from_reader);
        while self.ready.len() == 0 && self.source.is_some() {
            ready!(self.poll_source(cx, &HeaderMap::new()));
        }
        if self.ready.len() == 0 {
            return Poll::Ready(self.failure.take().map(Err));
        }
        self.watchdog.iter_mut().for_each(Watchdog::hand_to_reader);
        Poll::Ready(Some(Ok(self.room.pass_on(self.ready.take()))))
    }

    /// Takes in one chunk, or the end of the body, or a stall.
    fn poll_source(&mut self, cx: &mut Context<'_>, headers: &HeaderMap) -> Poll<()> {
        ready!(self.poll_translated(cx, headers));
        if self.has_ended {
            self.verdict.set(self.reader.ending());
        }
        Poll::Ready(())
    }

    fn poll_translated(&mut self, cx: &mut Context<'_>, headers: &HeaderMap) -> Poll<()> {
        let translated = self.translator.as_ref().map_or(0, |translator| translator.kept());
        let kept = self.ready.len() + self.framer.unfinished_len() + translated;
        if !self.has_ended
            && let Err(error) = ready!(self.room.poll_fit(kept, cx))
        {
            self.source = None;
            self.failure = Some(error);
            return Poll::Ready(());
        }
        let Some(mut translator) = self.translator.take() else { return self.poll_events(cx, headers) };
        let translated = std::mem::take(&mut self.ready);
        let polled = self.poll_events(cx, headers);
        let (events, mut out) = (std::mem::replace(&mut self.ready, translated).take(), String::new());
        let mut result = translator.push(&events, &mut out);
        if self.has_ended {
            result = result.and_then(|()| translator.finish(&mut out));
        } else if out.is_empty() && !events.is_empty() && self.has_started && self.ready.len() == 0 {
            // The provider is alive, and the caller has no other way to know.
            out += translator.keep_alive();
        }
        self.ready.push(out.into());
        if let Err(error) = result {
            self.source = None;
            self.has_ended = false;
            self.failure = Some(error);
        }
        // The provider's own error event is in another API, so the caller gets ours in its place.
        self.failure = self.failure.take().map(|error| error.with_event(None));
        self.translator = Some(translator);
        polled
    }

    fn poll_events(&mut self, cx: &mut Context<'_>, headers: &HeaderMap) -> Poll<()> {
        let Some(source) = &mut self.source else { return Poll::Ready(()) };
        let result = match source.poll_data(cx) {
            Poll::Ready(Some(Ok(chunk))) => self.take_in(chunk, headers),
            Poll::Ready(Some(Err(error))) => Err(error),
            Poll::Ready(None) => self.take_in_end(headers),
            Poll::Pending => match &mut self.watchdog {
                Some(watchdog) => Err(ready!(watchdog.poll_expired(cx))),
                None => return Poll::Pending,
            },
        };
        if let Err(error) = result {
            self.source = None;
            // Once the answer is whole, only the provider's own word can make it a failure.
            self.has_ended = self.reader.is_whole() && error.reply().is_none();
            // A proxy that speaks HTTP/1.0 takes a broken connection for an end, so the failure is put in words too.
            if !self.has_ended && self.reader.grammar.is_none() && self.reader.knows_format {
                self.ready.push(self.framing.error_event(&error).into());
            }
            self.failure = (!self.has_ended).then_some(error);
        }
        Poll::Ready(())
    }

    fn take_in(&mut self, chunk: Bytes, headers: &HeaderMap) -> Result<(), Error> {
        if self.has_ended {
            self.ready.push(chunk);
            return self.watchdog.as_mut().map_or(Ok(()), Watchdog::check);
        }
        let block = self.framer.push(chunk);
        self.check(block, headers)?;
        if self.has_ended {
            self.ready.push(self.framer.take_unfinished());
        }
        if self.framer.unfinished_len() > LARGEST_EVENT {
            return Err(too_large("one event of the stream", LARGEST_EVENT));
        }
        Ok(())
    }

    /// A last event without its blank line counts only if it ends the answer or is an error.
    fn take_in_end(&mut self, headers: &HeaderMap) -> Result<(), Error> {
        let rest = self.framer.take_unfinished();
        let mut is_torn = !rest.is_empty();
        if let Some(event) = self.framing.first(&rest)? {
            match self.read(&event) {
                EventKind::Failure => return Err(self.provider_failure(&event, None, headers)),
                EventKind::Botched(reason) => return Err(botched_error(reason)),
                kind => is_torn = matches!(kind, EventKind::Garbled | EventKind::Cut),
            }
        }
        if !is_torn {
            self.reader.note_end_of_body();
        }
        if !self.reader.is_whole() {
            return Err(cut());
        }
        // Half of the usage, say, would only make the caller's SDK raise over a whole answer.
        if !is_torn {
            self.ready.push(rest);
        }
        self.source = None;
        self.has_started = true;
        self.has_ended = true;
        Ok(())
    }

    /// Makes the events in `block` ready, up to any that fails.
    fn check(&mut self, block: Bytes, headers: &HeaderMap) -> Result<(), Error> {
        let (mut has_progress, mut end) = (false, 0);
        loop {
            let start = end;
            let event = match self.framing.first(&block[start..]) {
                Ok(Some(event)) => event,
                Ok(None) => break,
                Err(damage) => {
                    self.ready.push(block.slice(..start));
                    return Err(damage);
                }
            };
            end += event.span.end;
            let error = match self.read(&event) {
                EventKind::Quiet => continue,
                sign @ (EventKind::Progress | EventKind::End) => {
                    has_progress = true;
                    self.has_started = true;
                    self.has_ended = sign == EventKind::End;
                    if self.has_ended { break } else { continue }
                }
                EventKind::Garbled => {
                    Error::new(ErrorKind::InvalidResponse, "the provider sent a stream event that is garbled")
                }
                EventKind::Cut => cut(),
                EventKind::Botched(reason) => botched_error(reason),
                EventKind::Failure if !self.has_grammar() => {
                    // Gemini's SDK expects a blocked prompt as an item of its list.
                    let is_list = self.reader.grammar.and_then(Grammar::text_api) == Some(Api::Gemini);
                    let list = is_list.then(|| [b"[", &*event.data, b"]"].concat().into());
                    let error = self.provider_failure(&event, list, headers);
                    // The provider's own event goes before the break, unless a secret had to be taken out of it.
                    let is_harmless = error.body() == Some(&event.data);
                    self.ready.push(block.slice(..if is_harmless { end } else { start }));
                    return Err(error);
                }
                EventKind::Failure => {
                    let raw = (!event.is_bare).then(|| block.slice(start..end));
                    self.provider_failure(&event, raw, headers)
                }
            };
            self.ready.push(block.slice(..start));
            return Err(error);
        }
        self.ready.push(block);
        if has_progress {
            self.tokens += 1;
            // An answer that is whole does not wait on a connection that stays open.
            let gap = match self.has_ended || (self.reader.is_whole() && !self.reader.goes_past_finish) {
                true if self.has_ended || self.reader.has_usage() => GRACE,
                true => USAGE_GRACE.min(self.idle),
                false => self.idle,
            };
            self.watchdog.get_or_insert_with(|| Watchdog::new(gap, self.stall_after)).restart(gap);
        } else if let Some(watchdog) = &mut self.watchdog {
            watchdog.check()?;
        }
        Ok(())
    }

    fn read(&mut self, event: &sse::Event<'_>) -> EventKind {
        let sign = self.reader.read(event);
        if let Some(affinity) = self.affinity.as_ref().filter(|_| !self.reader.was_repeat) {
            affinity.note(&event.data);
        }
        sign
    }

    fn provider_failure(&self, event: &sse::Event<'_>, raw: Option<Bytes>, headers: &HeaderMap) -> Error {
        let data = Bytes::copy_from_slice(&event.data);
        failure(StatusCode::OK, headers.clone(), data, self.target.env.date()).with_event(raw)
    }
}

fn cut() -> Error {
    Error::new(ErrorKind::InvalidResponse, "the stream ended before the answer was complete")
}
