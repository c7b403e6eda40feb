//! What one limit has spent, holds and has left, as far as this process knows.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;

use super::store::{Report, Seen, Standing};
use super::{Nanos, Period, dollars};
use crate::error::{Culprit, blame};
use crate::{Error, ErrorKind};

/// A provider's wild count must not overflow a store, so no call counts above both this and the limit: $10,000.
const DEAREST_CALL: Nanos = 10_000_000_000_000;

/// Whose money a limit counts.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Payer {
    /// Every call's.
    Everyone,
    /// A named client's.
    Client(Arc<str>),
    /// A batch job's, which has no period.
    Job,
}

impl Payer {
    /// The client's name, which is never empty.
    pub fn client(&self) -> Option<&str> {
        if let Self::Client(name) = self { Some(name) } else { None }
    }

    /// A refusal for money. One client's must not be taken for everyone's.
    pub(crate) fn refusal(&self, message: String) -> Error {
        let Self::Client(name) = self else { return Error::new(ErrorKind::BudgetExceeded, message) };
        let message = format!("the client `{name}` has reached a limit of its own: {message}");
        blame(Error::new(ErrorKind::BudgetExceeded, message), Culprit::Client).unsent()
    }
}

#[derive(Debug)]
pub(super) struct Account {
    pub(super) totals: Mutex<Totals>,
    /// Calls that wait for money take this in turn, so that only the first is woken when some is `freed`.
    pub(super) turn: tokio::sync::Mutex<()>,
    /// Low calls wait here first, so that only one of them is ever ahead of another call.
    pub(super) low_turn: tokio::sync::Mutex<()>,
    pub(super) freed: Notify,
    /// Whether its ledger's next batch has it already.
    pub(super) is_queued: AtomicBool,
}

#[derive(Debug)]
pub(super) struct Totals {
    pub(super) payer: Payer,
    /// `None` only counts.
    pub(super) limit: Option<Nanos>,
    per: Period,
    /// The latest time that it has been used at, in Unix seconds.
    as_of: u64,
    seen: Seen,
    pub(super) own: Nanos,
    pub(super) held: Nanos,
    held_by_others: Nanos,
    unsettled: Nanos,
    /// Those that no store has yet, and their sum.
    pledges: BTreeMap<u128, Nanos>,
    pledged: Nanos,
    /// What the last call that it refused needed.
    pub(super) refused: Option<Nanos>,
    home: Option<Home>,
    /// An account in a state file, which follows a fleet's total in case Redis loses it.
    pub(super) backup: Option<Arc<Account>>,
}

/// An account's place in a ledger.
#[derive(Clone, Copy, Debug)]
struct Home {
    ledger: u64,
    serial: usize,
    is_read: bool,
}

/// The money that calls can still have.
#[derive(Clone, Copy)]
pub(super) struct Room {
    /// If all running calls turned out to cost nothing.
    pub(super) left: Nanos,
    /// What those calls have reserved of it.
    pub(super) held: Nanos,
}

impl Account {
    pub(super) fn new(payer: Payer, limit: Option<Nanos>, per: Period) -> Arc<Self> {
        let ends = if payer == Payer::Job { u64::MAX } else { 0 };
        let totals = Totals {
            payer,
            limit,
            per,
            as_of: 0,
            seen: Seen { ends, ..Seen::default() },
            own: 0,
            held: 0,
            held_by_others: 0,
            unsettled: 0,
            pledges: BTreeMap::new(),
            pledged: 0,
            refused: None,
            home: None,
            backup: None,
        };
        Arc::new(Self {
            totals: Mutex::new(totals),
            turn: tokio::sync::Mutex::default(),
            low_turn: tokio::sync::Mutex::default(),
            freed: Notify::new(),
            is_queued: false.into(),
        })
    }
}

impl Totals {
    /// Starts a new period if one is due. A store does that by its own clock, unless the process `is_alone`.
    pub(super) fn advance(&mut self, now: u64, is_alone: bool) {
        self.as_of = self.as_of.max(now);
        if now >= self.seen.ends && (is_alone || self.home.is_none()) {
            self.seen = Seen { ends: self.per.around(now).end, counted: self.own, ..Seen::default() };
            self.unsettled = 0;
            self.pledged = 0;
            self.pledges.clear();
        }
    }

    pub(super) fn per(&self) -> Period {
        self.per
    }

    /// What has been spent carries over to the new period.
    pub(super) fn set_period(&mut self, per: Period) {
        if std::mem::replace(&mut self.per, per) != per {
            self.seen = Seen { ends: per.around(self.as_of).end, born: 0, ..self.seen };
        }
    }

    pub(super) fn is_read(&self) -> bool {
        self.home.is_none_or(|home| home.is_read)
    }

    /// Whether its store must be asked before anything is decided.
    pub(super) fn is_outdated(&self) -> bool {
        !self.is_read() || self.as_of >= self.seen.ends
    }

    fn unreported(&self) -> Nanos {
        self.own.saturating_sub(self.seen.counted)
    }

    /// The cost of this period's calls that have ended.
    pub(super) fn settled(&self) -> Nanos {
        self.seen.spent.saturating_add(self.unreported())
    }

    /// That, and the reservations whose end nobody is waiting for.
    pub(super) fn spent(&self) -> Nanos {
        self.settled().saturating_add(self.unsettled).saturating_add(self.pledged)
    }

    /// `sharers` is how many processes split the money, while their store is down.
    pub(super) fn room(&self, sharers: Option<u32>) -> Room {
        let Some(limit) = self.limit else { return Room { left: Nanos::MAX, held: 0 } };
        let Some(sharers) = sharers else {
            let held = self.held.saturating_add(self.held_by_others);
            return Room { left: limit.saturating_sub(self.spent()), held };
        };
        let taken = self.seen.spent.saturating_add(self.unsettled).saturating_add(self.held_by_others);
        let share = limit.saturating_sub(taken) / u64::from(sharers.max(1));
        Room { left: share.saturating_sub(self.unreported().saturating_add(self.pledged)), held: self.held }
    }

    /// Replaces a hold with what the call cost.
    pub(super) fn settle(&mut self, hold: Nanos, cost: Nanos) {
        self.held -= hold;
        self.own = self.own.saturating_add(cost.min(self.limit.unwrap_or(0).max(DEAREST_CALL)));
        self.back_up();
    }

    /// Sets money aside for a job that runs on at its provider, or with zero frees it.
    pub(super) fn pledge(&mut self, job: u128, amount: Nanos) {
        let old = match (amount, self.home) {
            (0, None) => self.pledges.remove(&job),
            _ => self.pledges.insert(job, amount),
        };
        self.pledged = self.pledged.saturating_add(amount).saturating_sub(old.unwrap_or(0));
    }

    /// The error for a call that `needs` more than is left.
    pub(super) fn refuse(&mut self, needs: Nanos, sharers: Option<u32>) -> Error {
        self.refused = Some(needs);
        let limit = self.limit.unwrap_or(Nanos::MAX);
        if sharers.is_some() && self.spent().saturating_add(needs.max(1)) <= limit {
            let message = "the fleet's Redis is unavailable, and this member's share of what was left under \
                           the spend limit has no room for this call";
            return self.payer.refusal(message.into()).with_retry_after(Duration::from_secs(1));
        }
        let mut message = format!(
            "the spend limit of ${} leaves no room for this call: ${} is spent",
            dollars(limit),
            rounded(self.spent())
        );
        if let open @ 1.. = self.spent() - self.settled() {
            message += &format!(" (${} of it on calls whose real cost is not known)", rounded(open));
        }
        if needs > 0 {
            message += &format!(", and it may cost ${}", rounded(needs));
        }
        if self.payer == Payer::Job {
            return self.payer.refusal(message);
        }
        let reset = jiff::Timestamp::from_second(self.seen.ends as i64).unwrap_or_default();
        message += &format!("; the limit resets on {} UTC", reset.strftime("%Y-%m-%d at %H:%M"));
        self.payer
            .refusal(message)
            .with_retry_after(Duration::from_secs(self.seen.ends.saturating_sub(self.as_of)))
    }

    /// Goes on in another ledger, from the higher of that one's total and its own.
    pub(super) fn move_to(&mut self, ledger: u64, serial: usize) {
        self.seen = Seen { born: 0, spent: self.settled(), counted: self.own, ..self.seen };
        self.home = Some(Home { ledger, serial, is_read: false });
    }

    /// Whether its ledger should hear of it at every heartbeat: to renew its hold, or to see those of others end.
    pub(super) fn is_active(&self) -> bool {
        self.held > 0 || self.held_by_others > 0 || (self.seen.born == 0 && self.seen.spent > 0)
    }

    /// `None` if it has left that ledger.
    pub(super) fn report(&self, ledger: u64) -> Option<Report> {
        self.home.filter(|home| home.ledger == ledger).map(|home| Report {
            payer: self.payer.clone(),
            per: self.per,
            serial: home.serial,
            own: self.own,
            held: self.held,
            seen: self.seen,
            pledges: self.pledges.iter().map(|(&job, &amount)| (job, amount)).collect(),
        })
    }

    pub(super) fn hear(&mut self, ledger: u64, report: &Report, standing: Standing) {
        let Some(home) = self.home.as_mut().filter(|home| home.ledger == ledger) else { return };
        home.is_read = true;
        self.held_by_others = standing.held_by_others;
        self.unsettled = standing.unsettled;
        if self.seen == report.seen {
            self.seen = standing.seen;
        } else {
            // It has a new period or a higher total, which the next report will bring.
            let counted = standing.seen.counted.saturating_sub(self.seen.counted);
            self.seen.counted += counted;
            self.seen.spent = self.seen.spent.saturating_add(counted);
        }
        for (job, amount) in &report.pledges {
            if self.pledges.get(job) == Some(amount) {
                self.pledges.remove(job);
                self.pledged = self.pledged.saturating_sub(*amount);
            }
        }
        self.back_up();
    }

    fn back_up(&self) {
        let Some(backup) = &self.backup else { return };
        let (mut backup, spent) = (backup.totals.lock(), self.settled());
        if backup.seen.ends != self.seen.ends || backup.seen.spent < spent {
            backup.per = self.per;
            backup.seen = Seen { ends: self.seen.ends, spent, ..Seen::default() };
        }
    }
}

/// In dollars, to four places, or to two digits if that takes more.
fn rounded(nanos: Nanos) -> f64 {
    let step = 10_u64.pow(nanos.checked_ilog10().unwrap_or(0).saturating_sub(1).min(5));
    dollars(nanos.saturating_add(step / 2) / step * step)
}
