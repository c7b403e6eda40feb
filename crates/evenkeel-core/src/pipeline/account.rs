//! The state of one provider account: pauses, parking and the learned quota.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use super::KeyOwner;
use super::admission::RateLimiter;
use super::flagged_mutex::{FlaggedMutex, Trouble};
use crate::lru::Lru;
use crate::policy::class::Class;
use crate::policy::parking::Parking;

/// The most forwarded keys whose state one shared quota remembers.
const MOST_KEYS: usize = 8192;
/// Spare capacity comes and goes, so a longer wait is put to the test after this.
const LONGEST_FLEX_PAUSE: Duration = Duration::from_secs(30);

/// What a provider has said about the quota that some calls draw on.
#[derive(Debug)]
pub(crate) struct Account {
    pub(super) learned: RateLimiter,
    pub(super) state: FlaggedMutex<AccountState>,
}

#[derive(Debug)]
pub(super) struct AccountState {
    pub(super) parking: Parking,
    pub(super) paused_until: Option<Instant>,
    pub(super) flex_paused_until: Option<Instant>,
}

impl Trouble for AccountState {
    fn has_trouble(&self) -> bool {
        !self.parking.gate.is_untouched() || self.paused_until.or(self.flex_paused_until).is_some()
    }
}

impl Account {
    pub(super) fn new() -> Arc<Self> {
        let state = FlaggedMutex::new(AccountState {
            parking: Parking::new(),
            paused_until: None,
            flex_paused_until: None,
        });
        Arc::new(Self { learned: RateLimiter::default(), state })
    }

    /// Blocks every call until `until`. The longest pause wins.
    pub(super) fn pause(&self, until: Instant) {
        let mut state = self.state.lock();
        state.paused_until = state.paused_until.max(Some(until));
    }

    #[inline]
    pub(super) fn pause_left(&self, now: Instant) -> Option<Duration> {
        let mut state = self.state.if_troubled()?;
        state.paused_until.take_if(|until| *until <= now);
        state.paused_until.map(|until| until - now)
    }

    /// Blocks only the calls that ask for the flex tier.
    pub(super) fn pause_flex(&self, wait: Duration, now: Instant) {
        let mut state = self.state.lock();
        state.flex_paused_until = state.flex_paused_until.max(Some(now + wait.min(LONGEST_FLEX_PAUSE)));
    }

    /// What is left of the longest pause that binds a call of `class`.
    #[inline]
    pub(super) fn pause_left_for(&self, class: Class, now: Instant) -> Option<Duration> {
        let mut state = self.state.if_troubled()?;
        state.flex_paused_until.take_if(|until| *until <= now);
        let flex = state.flex_paused_until.filter(|_| class.is_flex).map(|until| until - now);
        drop(state);
        flex.max(self.pause_left(now))
    }
}

/// One provider account that several pipelines or deployments share. Clones are the same account.
///
/// ```
/// # use evenkeel_core as evenkeel;
/// use evenkeel::{Pipeline, SharedQuota};
///
/// let account = SharedQuota::new("openai");
/// let chat = Pipeline::builder("chat").quota(&account).build()?;
/// let summaries = Pipeline::builder("summaries").quota(&account).build()?;
/// # Ok::<(), evenkeel::ConfigError>(())
/// ```
#[derive(Clone)]
pub struct SharedQuota {
    pub(crate) name: Arc<str>,
    by_key: Arc<Mutex<Lru<u128, Arc<Account>, MOST_KEYS>>>,
}

impl SharedQuota {
    /// A new account. Its name identifies it to the other members of a fleet.
    pub fn new(name: impl Into<String>) -> Self {
        Self { name: name.into().into(), by_key: Arc::default() }
    }

    pub(super) fn account(&self, owner: KeyOwner) -> Arc<Account> {
        self.by_key.lock().get_or_insert(owner.id(), Account::new)
    }
}

impl fmt::Debug for SharedQuota {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("SharedQuota").field(&self.name).finish()
    }
}
