//! What the driver needs to know about a request.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use super::history::{History, Revisit, Visit};
use super::{Client, RequestContext, RequestId};
use crate::policy::quota::{Cost, Mark};
use crate::time::after;
use crate::{Error, ErrorKind, Usage};

/// The output assumed for quotas and missing usage, unless the cap is lower.
const TYPICAL_OUTPUT: u64 = 256;

/// One request's visit to one deployment.
pub(crate) struct Call<'a> {
    pub(crate) arrived: Instant,
    pub(crate) deadline: Instant,
    /// Identifies the client that sent the request. Zero is unknown.
    pub(crate) client: u64,
    pub(crate) size: Size,
    pub(crate) is_replayable: bool,
    pub(crate) is_stream: bool,
    /// The caller redelivers on its own.
    pub(crate) tries_once: bool,
    /// The caller has something to fall back on, so it does not wait for an outage to end.
    pub(crate) has_planned_answer: bool,
    pub(crate) role: Role,
    pub(crate) history: &'a History,
    pub(crate) fallback: Option<FallbackOptions<'a>>,
    pub(crate) progress: Option<&'a Progress>,
    pub(crate) context: Option<&'a Arc<RequestContext>>,
}

/// Why a deployment is visited.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    InTurn,
    /// Beside a slow call to another deployment.
    Hedge,
    /// Beside a slow call to the same deployment. It tries once, so that hedging and retry do not multiply.
    Twin,
}

/// What a call needs to know about the other deployments on its route.
#[derive(Clone, Copy)]
pub(crate) struct FallbackOptions<'a> {
    pub(crate) after: Duration,
    /// Whether any deployment stands behind this one on the route.
    pub(crate) has_fallback: bool,
    /// Whether the next is a member of the same pool, so that moving there gives nothing up.
    pub(crate) has_equal: bool,
    /// Whether another would take the call now.
    pub(crate) is_open: &'a (dyn Fn(RequiredHealth) -> bool + Sync),
}

/// How healthy another deployment must be for a call to move there.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum RequiredHealth {
    Healthy,
    /// It may be slow or stalled, which is still better than down.
    TakesCalls,
}

impl Call<'_> {
    /// For log lines.
    pub(super) fn request_id(&self) -> Option<&str> {
        self.context?.id.as_ref().map(RequestId::as_str)
    }

    #[inline]
    pub(super) fn named_client(&self) -> Option<&Arc<Client>> {
        self.context?.client.as_ref()
    }

    pub(super) fn can_fall_back(&self) -> bool {
        self.can_fall_back_to(RequiredHealth::Healthy)
    }

    pub(super) fn can_fall_back_to(&self, required: RequiredHealth) -> bool {
        self.fallback.is_some_and(|fallback| (fallback.is_open)(required))
    }

    pub(super) fn has_fallback(&self) -> bool {
        self.fallback.is_some_and(|fallback| fallback.has_fallback)
    }

    /// When a wait that began at `since` stops being worth it.
    pub(super) fn gives_up_at(&self, since: Instant) -> Instant {
        match self.fallback {
            Some(fallback) if self.can_fall_back() => after(since, fallback.after).min(self.deadline),
            _ => self.deadline,
        }
    }

    /// Lets the request come back to this deployment if the others fail.
    pub(super) fn allow_revisit(&self, revisit: Revisit) {
        if self.role != Role::Twin && revisit.not_before < self.deadline {
            self.history.0.lock().visit = Visit::Left(revisit);
        }
    }
}

/// Whether a request that failed with `error` may be sent again, here or elsewhere.
pub fn may_repeat(is_replayable: bool, error: &Error) -> bool {
    let was_refused = matches!(error.kind(), ErrorKind::RateLimited | ErrorKind::QuotaExhausted)
        && matches!(error.status(), None | Some(429));
    is_replayable || error.is_unsent() || was_refused
}

/// How large a request is, in tokens.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Size {
    pub(crate) input: u64,
    pub(crate) output_cap: Option<u64>,
    /// Anthropic's way: neither the output cap nor input read from the cache counts against a rate.
    pub(crate) counts_only_use: bool,
    /// Not billed by the token, as a model list is not.
    pub(crate) is_free: bool,
    /// Free in itself, but it may start work that is paid for, as a new batch does.
    pub(crate) may_spend: bool,
}

impl Size {
    #[inline]
    pub(super) fn quota_cost(self) -> Cost {
        let held = self.output_cap.filter(|_| !self.counts_only_use).unwrap_or(0);
        Cost::request(self.input, held, self.typical().output)
    }

    pub(super) fn counted_tokens(self, usage: Usage) -> u64 {
        let exempt = if self.counts_only_use { usage.cache_read } else { 0 };
        usage.input.saturating_sub(exempt).saturating_add(usage.output)
    }

    pub(crate) fn typical(self) -> Usage {
        Usage::new(self.input, self.output_cap.unwrap_or(u64::MAX).min(TYPICAL_OUTPUT))
    }

    /// The most that the request itself says it may use.
    pub(crate) fn declared(self) -> Usage {
        Usage::new(self.input, self.output_cap.unwrap_or(0))
    }
}

/// One attempt, as the code that makes it sees it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Sent {
    pub(crate) number: u32,
    /// Its place among all of the request's attempts, from 0.
    pub(crate) place: u32,
    pub(crate) at: Instant,
    /// When the answer, or a stream's first token, is due.
    pub(crate) due: Instant,
    pub(crate) mark: Mark,
    /// Set if a spend limit applies.
    pub(crate) grant: Option<super::billing::SpendGrant>,
    /// A stream is held back until it is whole, because the ones before it were cut.
    pub(crate) holds_stream: bool,
    pub(crate) connect_timeout: Option<Duration>,
}

/// What a running attempt has learned, kept outside it so that a timeout does not lose it.
#[derive(Debug, Default)]
pub(crate) struct Progress(pub(crate) Mutex<Notes>);

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Notes {
    pub(crate) usage: Option<Usage>,
    pub(crate) first_token: Option<Instant>,
}
