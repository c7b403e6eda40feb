//! The two things that a spend limit adds to a request: the cap that the money allows, and a Chat stream's request for
//! its usage.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use bytes::Bytes;
use http::Request;
use serde_json::value::RawValue;

use super::lacks_usage;
use crate::upstream::outbound::Outbound;
use crate::{ParsedRequest, Payload, Router, Sending, Transport};
use evenkeel_core::pipeline::{Scope, Sent};
use evenkeel_core::{Error, ErrorKind};
use evenkeel_providers::endpoint::{Endpoint, Purpose};
use evenkeel_providers::stream::Grammar;

/// The keys that lead to a member of a JSON body.
type Path = &'static [&'static str];

const MAX_TOKENS: Path = &["max_tokens"];
const MAX_COMPLETION_TOKENS: Path = &["max_completion_tokens"];

/// Where a request to `endpoint` has the cap on its output, if it can have one.
pub(super) fn cap_path(endpoint: &Endpoint, path: &str, model: &str) -> Option<Path> {
    if endpoint.purpose != Purpose::Generate || path.ends_with("/compact") {
        return None;
    }
    // OpenAI's reasoning models refuse the older name, and most other servers know no other.
    let name = model.rsplit('/').next().unwrap_or(model).as_bytes();
    let reasons = matches!(name, [b'o', b'1'..=b'9', ..] | [b'g', b'p', b't', b'-', b'5'..=b'9', ..]);
    Some(match endpoint.grammar() {
        Some(Grammar::Chat) if reasons => MAX_COMPLETION_TOKENS,
        Some(Grammar::Responses) => &["max_output_tokens"],
        Some(Grammar::Gemini) => &["generationConfig", "maxOutputTokens"],
        Some(Grammar::Interactions) => &["generation_config", "max_output_tokens"],
        _ if path.contains("/converse") => &["inferenceConfig", "maxTokens"],
        _ if path.ends_with("api/chat") || path.ends_with("api/generate") => &["options", "num_predict"],
        _ if path.ends_with("/complete") => &["max_tokens_to_sample"],
        _ => MAX_TOKENS,
    })
}

#[derive(Clone, Copy, Default)]
pub(super) struct Amendments {
    cap: Option<(Path, u32)>,
    asks_for_usage: bool,
    has_dropped_usage: bool,
}

impl Amendments {
    pub(super) fn due(scope: &Scope, parsed: &ParsedRequest, outbound: &Outbound, sent: &Sent) -> Self {
        let Some(grant) = sent.grant else { return Self::default() };
        let path = if outbound.translation.is_some() { "" } else { parsed.uri.path() };
        let cap =
            |cap: std::num::NonZeroU32| Some((cap_path(&outbound.endpoint, path, &scope.model)?, cap.get()));
        Self {
            cap: grant.output_cap.and_then(cap),
            asks_for_usage: outbound.translation.is_none()
                && !scope.billing.refuses_stream_options.load(Relaxed)
                && lacks_usage(parsed),
            has_dropped_usage: false,
        }
    }

    pub(super) fn is_empty(self) -> bool {
        self.cap.is_none() && !self.asks_for_usage
    }

    pub(super) fn applied_to(self, router: &Router) -> Router {
        router.with_transport(Amending { amendments: self, router: router.clone() })
    }

    /// Changes what `error` may be about, as far as the limit allows. False if there is nothing to try.
    pub(super) fn retreat(&mut self, error: &Error) -> bool {
        if !matches!(error.status(), Some(400 | 422)) {
            return false;
        }
        let said = String::from_utf8_lossy(error.body().unwrap_or_default()).to_ascii_lowercase();
        let says = |words: &[&str]| words.iter().any(|word| said.contains(word));
        let is_too_high = error.kind() == ErrorKind::ContextLength
            || (says(&["token"])
                && says(&["too large", "less than", "valid range", "supported range", "at most", "exceed"]));
        match self.cap {
            // The model cannot write that much, so the money covers all that it can.
            Some(_) if is_too_high => self.cap = None,
            Some((MAX_TOKENS, cap)) if says(MAX_COMPLETION_TOKENS) => {
                self.cap = Some((MAX_COMPLETION_TOKENS, cap))
            }
            _ if self.asks_for_usage && error.kind() == ErrorKind::InvalidRequest => {
                (self.asks_for_usage, self.has_dropped_usage) = (false, true);
            }
            _ => return false,
        }
        true
    }

    pub(super) fn note_accepted(self, scope: &Scope) {
        if self.has_dropped_usage {
            scope.billing.refuses_stream_options.store(true, Relaxed);
        }
    }
}

/// Amends each request on its way to the router's own transport.
struct Amending {
    amendments: Amendments,
    router: Router,
}

impl Amending {
    fn amend(&self, payload: &mut Payload) -> Result<(), Error> {
        if let Some((path, cap)) = self.amendments.cap {
            // A translation may have put in a lower cap of its own.
            let lower =
                |old: &str| old.parse().ok().filter(|old| (1..cap).contains(old)).unwrap_or(cap).to_string();
            self.set(payload, path, &lower)?;
        }
        if self.amendments.asks_for_usage {
            self.set(payload, &["stream_options", "include_usage"], &|_| "true".into())?;
        }
        Ok(())
    }

    fn set(&self, payload: &mut Payload, path: Path, value: &dyn Fn(&str) -> String) -> Result<(), Error> {
        let body = match &payload.pieces {
            [whole, middle, rest] if middle.is_empty() && rest.is_empty() => whole.clone(),
            pieces => self.router.table.resources.memory.count(pieces.concat())?,
        };
        let unreadable =
            || Error::new(ErrorKind::InvalidRequest, "the request's body is not a valid JSON object");
        let (at, text) = splice(&body, 0..body.len(), path, value).ok_or_else(unreadable)?;
        payload.pieces = [body.slice(..at.start), Bytes::from(text), body.slice(at.end..)];
        Ok(())
    }
}

impl Transport for Amending {
    fn send(&self, mut request: Request<Payload>) -> Sending<'_> {
        match self.amend(request.body_mut()) {
            Ok(()) => Arc::as_ref(&self.router.transport).send(request),
            Err(error) => Box::pin(async { Err(error.unsent()) }),
        }
    }
}

/// What to replace in `body`, and with what, to set a member of the object at `object`. `value` is given the old text.
fn splice(
    body: &[u8],
    object: Range<usize>,
    path: &[&str],
    value: &dyn Fn(&str) -> String,
) -> Option<(Range<usize>, String)> {
    let (key, inner) = path.split_first()?;
    let members: BTreeMap<Cow<'_, str>, &RawValue> = serde_json::from_slice(&body[object.clone()]).ok()?;
    let nested = |old: &str| inner.iter().rev().fold(value(old), |text, key| format!("{{\"{key}\":{text}}}"));
    // Gemini takes its keys in either case.
    let is_meant = |name: &str| name.replace('_', "").eq_ignore_ascii_case(&key.replace('_', ""));
    let is_geminis = key.contains(char::is_uppercase);
    let found =
        members.get(*key).or_else(|| Some(members.iter().find(|(name, _)| is_geminis && is_meant(name))?.1));
    let Some(old) = found.map(|raw| raw.get()) else {
        let end = object.start + body[object].trim_ascii_end().len() - 1;
        let comma = if members.is_empty() { "" } else { "," };
        return Some((end..end, format!("{comma}\"{key}\":{}", nested(""))));
    };
    let start = old.as_ptr().addr() - body.as_ptr().addr();
    match !inner.is_empty() && old.starts_with('{') {
        true => splice(body, start..start + old.len(), inner, value),
        false => Some((start..start + old.len(), nested(old))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_member_is_set_and_nothing_else_changes() {
        for (body, path, expected) in [
            (r#"{ } "#, &["a"][..], r#"{ "a":7} "#),
            (r#"{"x":{"a":1}}"#, &["a"], r#"{"x":{"a":1},"a":7}"#),
            (r#"{"a": null ,"x":1.0}"#, &["a"], r#"{"a": 7 ,"x":1.0}"#),
            (r#"{"x":1}"#, &["a", "b"], r#"{"x":1,"a":{"b":7}}"#),
            (r#"{"a":null}"#, &["a", "b"], r#"{"a":{"b":7}}"#),
            (r#"{"a_b":{"c":0},"x":1}"#, &["aB", "d"], r#"{"a_b":{"c":0,"d":7},"x":1}"#),
        ] {
            let (at, text) = splice(body.as_bytes(), 0..body.len(), path, &|_| "7".into()).unwrap();
            assert_eq!([&body[..at.start], &text, &body[at.end..]].concat(), expected);
        }
    }
}
