//! What a spend limit adds to a request: the caps that the money allows, and a Chat stream's request for its usage.

use std::num::NonZeroU32;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::lacks_usage;
use crate::inbound::request::invalid;
use crate::upstream::outbound::Outbound;
use crate::{MemoryBudget, ParsedRequest, Payload};
use evenkeel_core::pipeline::{Scope, Sent};
use evenkeel_core::{Error, ErrorKind};
use evenkeel_providers::endpoint::{Api, Endpoint, Purpose};
use evenkeel_providers::json::edit::Object;

const MAX_TOKENS: &str = "max_tokens";
const MAX_COMPLETION_TOKENS: &str = "max_completion_tokens";

/// Where a request to `endpoint` has the cap on its output, if it can have one.
pub(super) fn cap_path(endpoint: &Endpoint, path: &str, model: &str) -> Option<&'static str> {
    if endpoint.purpose != Purpose::Generate || path.ends_with("/compact") {
        return None;
    }
    // OpenAI's reasoning models refuse the older name, and most other servers know no other.
    let name = model.rsplit('/').next().unwrap_or(model).as_bytes();
    let reasons = matches!(name, [b'o', b'1'..=b'9', ..] | [b'g', b'p', b't', b'-', b'5'..=b'9', ..]);
    Some(match endpoint.text_api() {
        Some(Api::Chat) if reasons => MAX_COMPLETION_TOKENS,
        Some(Api::Responses) => "max_output_tokens",
        Some(Api::Gemini) => "generationConfig.maxOutputTokens",
        _ if endpoint.is_interaction() => "generation_config.max_output_tokens",
        _ if path.contains("/converse") => "inferenceConfig.maxTokens",
        _ if path.ends_with("api/chat") || path.ends_with("api/generate") => "options.num_predict",
        _ if path.ends_with("/complete") => "max_tokens_to_sample",
        _ => MAX_TOKENS,
    })
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Amendments {
    cap: Option<(&'static str, u32)>,
    run_cap: Option<NonZeroU32>,
    asks_for_usage: bool,
    has_dropped_usage: bool,
}

impl Amendments {
    pub(super) fn due(scope: &Scope, parsed: &ParsedRequest, outbound: &Outbound, sent: &Sent) -> Self {
        let Some(grant) = sent.grant else { return Self::default() };
        let path = if outbound.translation.is_some() { "" } else { parsed.uri.path() };
        let cap = |cap: NonZeroU32| Some((cap_path(&outbound.endpoint, path, &scope.model)?, cap.get()));
        Self {
            cap: grant.output_cap.and_then(cap),
            run_cap: grant.run_cap.filter(|_| outbound.translation.is_none()),
            asks_for_usage: outbound.translation.is_none()
                && !scope.billing.refuses_stream_options.load(Relaxed)
                && lacks_usage(parsed),
            has_dropped_usage: false,
        }
    }

    pub(super) fn is_empty(self) -> bool {
        self.cap.is_none() && self.run_cap.is_none() && !self.asks_for_usage
    }

    pub(crate) fn apply(self, payload: &mut Payload, memory: &Arc<MemoryBudget>) -> Result<(), Error> {
        let bytes = payload.joined(memory)?;
        let unreadable = || invalid("the body must be an object of at most 1,024 fields");
        let mut body = Object::read(&bytes).ok_or_else(unreadable)?;
        if let Some((path, cap)) = self.cap {
            // A translation may have put in a lower cap of its own.
            let lower = body.get(path).and_then(|old| old.parse().ok()).filter(|old| (1..cap).contains(old));
            body.set(path, lower.unwrap_or(cap));
        }
        if let Some(runs) = self.run_cap {
            body.set("max_tool_calls", runs.get());
        }
        if self.asks_for_usage {
            body.set("stream_options.include_usage", true);
        }
        payload.set_pieces(body.splice(&bytes), memory)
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
            Some((MAX_TOKENS, cap)) if says(&[MAX_COMPLETION_TOKENS]) => {
                self.cap = Some((MAX_COMPLETION_TOKENS, cap))
            }
            _ if self.asks_for_usage && error.kind() == ErrorKind::InvalidRequest => {
                self.asks_for_usage = false;
                self.has_dropped_usage = true;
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
