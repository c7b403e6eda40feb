//! What admission needs to know about an attempt, and what the attempt is told and notes.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use super::{Client, RequestContext};
use crate::Usage;
use crate::policy::class::Class;
use crate::policy::fair_queue::Turn;
use crate::policy::quota::{Cost, Mark};

/// The output assumed for quotas and missing usage, unless the cap is lower.
const TYPICAL_OUTPUT: u64 = 256;

/// One attempt that is waiting for admission.
pub struct Call<'a> {
    /// When its request arrived, which orders it in queues.
    pub(crate) arrived: Instant,
    pub(crate) deadline: Instant,
    /// It is refused a wait that is known to end after this.
    pub(crate) gives_up_at: Instant,
    /// If it is refused, its request has nowhere else to go.
    pub(crate) is_last_chance: bool,
    pub(crate) turn: Turn,
    pub(crate) size: Size,
    pub(crate) class: Class,
    pub(crate) context: Option<&'a Arc<RequestContext>>,
    pub(crate) waits_for_money: &'a AtomicBool,
}

impl Call<'_> {
    #[inline]
    pub(super) fn named_client(&self) -> Option<&Arc<Client>> {
        self.context?.client.as_ref()
    }
}

/// How large a request is, in tokens.
#[derive(Clone, Copy, Debug, Default)]
pub struct Size {
    pub input: u64,
    pub output_cap: Option<u64>,
    /// Anthropic's way: neither the output cap nor input read from the cache counts against a rate.
    pub counts_only_use: bool,
    /// It marks part of its prompt for the cache, so much of it may not count against a rate.
    pub may_be_cached: bool,
    /// Not billed by the token, as a model list is not.
    pub is_free: bool,
    /// Free in itself, but it may start work that is paid for, as a new batch does.
    pub may_spend: bool,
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

    #[inline]
    pub fn typical(self) -> Usage {
        Usage::new(self.input, self.output_cap.unwrap_or(u64::MAX).min(TYPICAL_OUTPUT))
    }

    /// The most that the request itself says it may use.
    pub fn declared(self) -> Usage {
        Usage::new(self.input, self.output_cap.unwrap_or(0))
    }
}

/// One attempt, as the code that makes it sees it.
#[derive(Clone, Copy, Debug)]
pub struct Sent {
    pub(crate) number: u32,
    /// Its place among all of the request's attempts, from 0.
    pub place: u32,
    /// It was started beside another.
    pub is_hedge: bool,
    pub at: Instant,
    /// When the answer, or a stream's first token, is due.
    pub due: Instant,
    pub mark: Mark,
    /// Set if a spend limit applies.
    pub grant: Option<super::billing::SpendGrant>,
    /// A stream is held back until it is whole, because the ones before it were cut.
    pub holds_stream: bool,
    /// The silence after which its stream counts as stalled, though it is not cut.
    pub stall_after: Duration,
    /// The silence after which it is cut.
    pub idle: Duration,
    pub connect_timeout: Option<Duration>,
    /// An earlier failure may have been its connection's fault.
    pub needs_new_connection: bool,
}

/// What a running attempt has learned, kept outside it so that a timeout does not lose it.
#[derive(Debug, Default)]
pub struct Progress(pub Mutex<Notes>);

#[derive(Clone, Copy, Debug, Default)]
pub struct Notes {
    pub usage: Option<Usage>,
    pub first_token: Option<Instant>,
    /// Of a stream that is held back.
    pub last_token: Option<Instant>,
    pub gaps: Option<Gaps>,
    /// Its reply is passed on before any of the answer has come.
    pub is_unanswered: bool,
}

/// The waits between a stream's tokens.
#[derive(Clone, Copy, Debug, Default)]
pub struct Gaps {
    pub(crate) longest: Duration,
    /// The present one is far longer than usual.
    pub(crate) is_stalled: bool,
}
