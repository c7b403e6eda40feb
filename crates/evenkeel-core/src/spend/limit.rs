//! The spend limit: an account, and the ledger that it is kept in.

use std::sync::Arc;

use parking_lot::Mutex;

use super::account::Account;
use super::{Ledger, Nanos, Payer, Period, dollars, unix_seconds};
use crate::ConfigError;
use crate::time::wall_clock;

/// A hard limit on spend in each period. Clones share one total. `evenkeel::SpendLimit` adds the state file.
#[derive(Clone, Debug)]
pub struct SpendLimit(Arc<Inner>);

/// The ledgers are dropped first, since each then writes what is left of the account.
#[derive(Debug)]
struct Inner {
    ledger: Mutex<Ledger>,
    /// Where the account's backup is.
    backup: Mutex<Ledger>,
    account: Arc<Account>,
}

impl SpendLimit {
    /// A limit of `dollars` for each period, kept in memory.
    pub fn new(dollars: f64, per: Period) -> Result<Self, ConfigError> {
        Self::of(Payer::Everyone, dollars, per)
    }

    /// A limit on one named client's spend, which a ledger keeps apart from the overall total.
    #[doc(hidden)]
    pub fn for_client(client: &str, dollars: f64, per: Period) -> Result<Self, ConfigError> {
        Self::of(Payer::Client(client.into()), dollars, per)
    }

    /// A batch job's limit, in nanodollars over all time. With none, it only counts what this process spends.
    #[doc(hidden)]
    pub fn for_job(limit: Option<(Nanos, &Ledger)>) -> Self {
        let job = Self::unchecked(Payer::Job, limit.map(|(nanos, _)| nanos), Period::Month);
        if let Some((_, ledger)) = limit {
            job.keep_in(ledger);
        }
        job
    }

    fn of(payer: Payer, dollars: f64, per: Period) -> Result<Self, ConfigError> {
        Ok(Self::unchecked(payer, Some(checked_limit(dollars)?), per))
    }

    pub(crate) fn unchecked(payer: Payer, limit: Option<Nanos>, per: Period) -> Self {
        let account = Account::new(payer, limit, per);
        Self(Arc::new(Inner { ledger: Mutex::default(), backup: Mutex::default(), account }))
    }

    /// Changes the limit and its period, keeping what has been spent.
    pub fn set(&self, dollars: f64, per: Period) -> Result<(), ConfigError> {
        let limit = checked_limit(dollars)?;
        let mut totals = self.account().totals.lock();
        totals.limit = Some(limit);
        totals.set_period(per);
        drop(totals);
        self.changed();
        Ok(())
    }

    /// The limit, in US dollars.
    pub fn limit(&self) -> f64 {
        self.account().totals.lock().limit.map_or(f64::INFINITY, dollars)
    }

    /// The period after which it starts again.
    pub fn period(&self) -> Period {
        self.account().totals.lock().per()
    }

    /// What finished attempts have cost in this period, in US dollars. A background job that has not been seen to
    /// end, and a call of a process that was killed, count at what they reserved.
    pub fn spent(&self) -> f64 {
        let mut totals = self.account().totals.lock();
        totals.advance(unix_seconds(wall_clock()), false);
        dollars(totals.spent())
    }

    /// The dollars spent and reserved as of the last call, by whichever clock that went.
    #[doc(hidden)]
    pub fn spent_and_reserved(&self) -> (f64, f64) {
        let totals = self.account().totals.lock();
        (dollars(totals.settled()), dollars(totals.spent() - totals.settled() + totals.held))
    }

    /// All that this process has spent under it, and what the last call that it refused needed.
    #[doc(hidden)]
    pub fn own_and_refused(&self) -> (Nanos, Option<Nanos>) {
        let totals = self.account().totals.lock();
        (totals.own, totals.refused)
    }

    /// Keeps the total in `ledger` from now on, starting from the higher of that one's and its own. False if it is
    /// there already.
    #[doc(hidden)]
    pub fn keep_in(&self, ledger: &Ledger) -> bool {
        let is_new = !self.is_in(ledger);
        if is_new {
            ledger.add(self.account());
            let old = std::mem::replace(&mut *self.0.ledger.lock(), ledger.clone());
            if ledger.is_shared_by_fleet() {
                self.back_up_in(old);
            }
        }
        is_new
    }

    /// As [`keep_in`](Self::keep_in). It blocks while the ledger is first opened, and leaves the limit where it is
    /// if that fails.
    #[doc(hidden)]
    pub fn open_in(&self, ledger: &Ledger) -> Result<bool, String> {
        if self.is_in(ledger) { Ok(false) } else { ledger.open().map(|()| self.keep_in(ledger)) }
    }

    /// Whether a call is waiting for money that running calls have reserved.
    #[doc(hidden)]
    pub fn is_awaited(&self) -> bool {
        self.account().turn.try_lock().is_err()
    }

    fn is_in(&self, ledger: &Ledger) -> bool {
        self.0.ledger.lock().is(ledger) || self.0.backup.lock().is(ledger)
    }

    fn back_up_in(&self, ledger: Ledger) {
        let mut totals = self.account().totals.lock();
        let backup = Account::new(totals.payer.clone(), None, totals.per());
        totals.backup = Some(backup.clone());
        drop(totals);
        ledger.add(&backup);
        *self.0.backup.lock() = ledger;
    }

    pub(crate) fn is_limited(&self) -> bool {
        self.account().totals.lock().limit.is_some()
    }

    pub(super) fn account(&self) -> &Arc<Account> {
        &self.0.account
    }

    pub(crate) fn ledger(&self) -> Ledger {
        self.0.ledger.lock().clone()
    }

    /// Tells the ledger, and the first call that waits for money.
    pub(super) fn changed(&self) {
        let ledger = self.ledger();
        ledger.enqueue(self.account());
        ledger.wake();
        self.account().freed.notify_one();
    }
}

fn checked_limit(dollars: f64) -> Result<Nanos, ConfigError> {
    if dollars > 0.0 && dollars <= 1e9 {
        Ok((dollars * 1e9).round() as Nanos)
    } else {
        Err(ConfigError::new(
            "limit",
            format!("is {dollars}, but must be above 0 and at most a billion US dollars"),
        ))
    }
}
