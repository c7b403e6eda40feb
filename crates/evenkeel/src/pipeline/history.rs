//! What one request has been through at one deployment, over all its visits there.

use parking_lot::Mutex;
use tokio::time::Instant;

use crate::policy::silence::Timing;

/// Shared by the request's visits to the deployment and by the code that chooses among deployments.
#[derive(Debug, Default)]
pub(crate) struct History(pub(super) Mutex<Attempts>);

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Attempts {
    pub(super) made: u32,
    /// The failures that have used up one of `max_attempts`.
    pub(super) counted: u32,
    pub(super) probes: u32,
    pub(super) refusals: u32,
    pub(super) refused_at: Option<Instant>,
    /// It has failed in some way other than a refusal.
    pub(super) has_failed: bool,
    /// It has had one call more than it was allowed, because a pooled connection had died.
    pub(super) was_resent: bool,
    pub(super) first_sent: Option<Instant>,
    pub(super) running: Option<Running>,
    pub(super) visit: Visit,
    pub(super) returns: u32,
    pub(super) race: Race,
}

/// The attempt that is being waited for.
#[derive(Clone, Copy, Debug)]
pub(super) struct Running {
    pub(super) timing: Timing,
    pub(super) is_probe: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Visit {
    #[default]
    NotYet,
    Running,
    /// It moved on with attempts left, and may come back.
    Left(Revisit),
    Finished,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Revisit {
    /// The end of the backoff that it did not wait for.
    pub(super) not_before: Instant,
    /// It left only because another deployment looked better, so waiting here is still an option.
    pub(super) would_wait: bool,
    /// Its next attempt has yet to be paid for from the retry budget.
    pub(super) owes_retry: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Race {
    #[default]
    Open,
    /// Another attempt has answered.
    Over,
    /// Another attempt has answered, and that counts against this deployment.
    Lost,
}

impl History {
    pub(super) fn get(&self) -> Attempts {
        *self.0.lock()
    }
}
