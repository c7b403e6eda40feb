//! What all the attempts of one request share: its id, its client, its totals and the record of each attempt.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use super::client::ClientPermit;
use super::{Client, Outcome, Scope};
use crate::Usage;
use crate::spend::Nanos;

/// The most attempts of one request that are recorded. Any more are only counted.
const MOST_RECORDED: usize = 64;

#[derive(Debug, Default)]
pub struct RequestContext {
    /// Attempts are recorded only for a request that has one.
    pub id: Option<RequestId>,
    pub client: Option<Arc<Client>>,
    /// The request's place under its client's limits, until the caller has its last byte.
    pub permit: Mutex<Option<Box<ClientPermit>>>,
    pub billing: super::billing::RequestBilling,
    pub totals: Mutex<Totals>,
    pub attempts: Mutex<Vec<AttemptRecord>>,
    /// The wait that it is in, which `totals` does not count until it ends.
    pub waiting: Mutex<Option<Waiting>>,
    /// The deployment that a cut stream has gone on at.
    pub resumed_at: Mutex<Option<Arc<str>>>,
}

/// A request's wait in a queue.
#[derive(Debug)]
pub struct Waiting {
    /// `None` for its client's own limits.
    pub deployment: Option<Arc<str>>,
    pub since: Instant,
}

/// Sums over all of a request's attempts, at every deployment.
#[derive(Clone, Copy, Debug, Default)]
pub struct Totals {
    pub attempts: u32,
    /// Of the answer alone.
    pub usage: Usage,
    /// The tokens that were sent before a cut, which `usage` counts as input.
    pub prefix_tokens: u64,
    /// Waste included. `None` until an attempt at a known price has ended.
    pub cost: Option<Nanos>,
    /// Time spent waiting for a permit, a rate, a quota or a recovery.
    pub queued: Duration,
    /// A provider has rejected the key.
    pub was_denied: bool,
    pub was_answered: bool,
}

/// One call to a provider.
#[derive(Clone, Debug)]
pub struct AttemptRecord {
    pub deployment: Arc<str>,
    /// The name that was sent to the deployment.
    pub model: Arc<str>,
    /// How long it waited, up to the moment that it was `sent`.
    pub queued: Duration,
    pub sent: Instant,
    pub first_token: Option<Instant>,
    /// `None` if it outlived its request, as the loser of a race may.
    pub ended: Option<Instant>,
    pub status: Option<u16>,
    pub error: Option<&'static str>,
    pub provider_request_id: Option<Box<str>>,
}

impl RequestContext {
    pub fn request_id(&self) -> Option<&str> {
        self.id.as_ref().map(RequestId::as_str)
    }

    /// Returns the attempt's place among the request's.
    pub(super) fn begin_attempt(&self, scope: &Scope, queued: Duration, sent: Instant) -> u32 {
        let mut totals = self.totals.lock();
        let place = totals.attempts;
        totals.attempts = place + 1;
        totals.queued += queued;
        if self.id.is_some() && (place as usize) < MOST_RECORDED {
            let mut attempts = self.attempts.lock();
            // Most requests make one attempt, and their records are kept for a long time.
            attempts.reserve_exact(1);
            attempts.push(AttemptRecord {
                deployment: scope.target.name.clone(),
                model: scope.model.clone(),
                queued,
                sent,
                first_token: None,
                ended: None,
                status: None,
                error: Outcome::Cancelled.error_name(),
                provider_request_id: None,
            });
        }
        place
    }

    pub fn note_attempt(&self, place: u32, change: impl FnOnce(&mut AttemptRecord)) {
        if let Some(attempt) = self.attempts.lock().get_mut(place as usize) {
            change(attempt);
        }
    }
}

/// A request's id: `ek_` and 20 random hexadecimal digits.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct RequestId([u8; 23]);

impl RequestId {
    /// A new one.
    pub fn random() -> Self {
        let (mut text, bits) = (*b"ek_00000000000000000000", fastrand::u128(..));
        for (place, digit) in text[3..].iter_mut().enumerate() {
            *digit = b"0123456789abcdef"[(bits >> (4 * place)) as usize & 15];
        }
        Self(text)
    }

    /// As it is written in headers and logs.
    pub fn as_str(&self) -> &str {
        str::from_utf8(&self.0).unwrap_or_default()
    }
}

impl fmt::Debug for RequestId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}
