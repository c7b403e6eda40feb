//! The spend limit: reserves money for each call, and refuses calls that do not fit.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use parking_lot::{Mutex, MutexGuard};

use super::period::unix_seconds;
use super::{Nanos, Owner, Period, dollars};
use crate::{ConfigError, Error, ErrorKind};

/// A hard limit on what the pipelines that share it may spend in each period.
///
/// Calls in flight are reserved, and wasted attempts count. Clones share one total.
///
/// ```
/// use evenkeel::{Period, Pipeline, Price, SpendLimit};
///
/// let limit = SpendLimit::new(25.0, Period::Day)?;
/// let pipeline = Pipeline::builder("gpt-4o").price(Price::new(2.50, 10.00)).spend_limit(&limit).build()?;
/// assert_eq!(limit.spent(), 0.0);
/// # Ok::<(), evenkeel::ConfigError>(())
/// ```
#[derive(Clone, Debug)]
pub struct SpendLimit(Arc<Mutex<SpendTotals>>);

#[derive(Debug)]
struct SpendTotals {
    #[cfg_attr(not(any(feature = "spend-file", feature = "fleet")), allow(dead_code))]
    owner: Owner,
    limit: Nanos,
    per: Period,
    total: Total,
    reserved: Nanos,
    #[cfg(feature = "spend-file")]
    file: Option<super::file::Line>,
}

/// What has been spent in the period that holds the Unix time `as_of`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Total {
    pub(super) as_of: u64,
    pub(super) spent: Nanos,
}

/// Money reserved for one call in flight. The call's `AttemptGuard` always settles it.
#[derive(Debug, Default)]
pub(crate) struct Hold(Nanos);

impl SpendLimit {
    /// A limit of `dollars` for each period, kept in memory.
    pub fn new(dollars: f64, per: Period) -> Result<Self, ConfigError> {
        Self::of(None, dollars, per)
    }

    pub(crate) fn of(owner: Owner, dollars: f64, per: Period) -> Result<Self, ConfigError> {
        Ok(Self(Arc::new(Mutex::new(SpendTotals {
            owner,
            limit: checked_limit(dollars)?,
            per,
            total: Total::default(),
            reserved: 0,
            #[cfg(feature = "spend-file")]
            file: None,
        }))))
    }

    /// Keeps the total in the file at `path`, so that it survives a restart or a kill, and goes on from what
    /// is there. Only one process can use a file at a time.
    #[cfg(feature = "spend-file")]
    pub fn with_file(self, path: impl AsRef<std::path::Path>) -> Result<Self, ConfigError> {
        let (file, total) = super::file::SpendFile::open(path.as_ref())?.line(None)?;
        let mut totals = self.0.lock();
        (totals.file, totals.total) = (Some(file), total);
        drop(totals);
        Ok(self)
    }

    /// Changes the limit and its period, keeping what has been spent.
    pub fn set(&self, dollars: f64, per: Period) -> Result<(), ConfigError> {
        let limit = checked_limit(dollars)?;
        let mut totals = self.0.lock();
        (totals.limit, totals.per) = (limit, per);
        Ok(())
    }

    /// The limit, in US dollars.
    pub fn limit(&self) -> f64 {
        dollars(self.0.lock().limit)
    }

    /// What finished attempts have cost in this period, in US dollars.
    pub fn spent(&self) -> f64 {
        dollars(self.totals_at(crate::time::wall_clock()).total.spent)
    }

    #[cfg(feature = "router")]
    pub(crate) fn spent_and_reserved(&self) -> (f64, f64) {
        let totals = self.0.lock();
        (dollars(totals.total.spent), dollars(totals.reserved))
    }

    /// Refuses a call that may cost `known` if that does not fit beside what is spent and reserved.
    pub(crate) fn check(&self, known: Nanos, now: SystemTime) -> Result<(), Error> {
        self.totals_at(now).check(known)
    }

    /// As [`check`](Self::check), then sets `likely` aside, which adds a guess for an uncapped answer.
    pub(crate) fn reserve(&self, known: Nanos, likely: Nanos, now: SystemTime) -> Result<Hold, Error> {
        let mut totals = self.totals_at(now);
        totals.check(known)?;
        let hold = likely.min(totals.limit);
        totals.reserved += hold;
        // A limit that could not survive a restart is not the one that was asked for.
        if let Err(cause) = totals.save() {
            totals.reserved -= hold;
            let message = format!(
                "the spend file cannot be written, so paid calls are refused until it can be: {cause}"
            );
            return Err(Error::new(ErrorKind::BudgetExceeded, message));
        }
        Ok(Hold(hold))
    }

    pub(crate) fn settle(&self, hold: Hold, cost: Nanos, now: SystemTime) {
        let mut totals = self.totals_at(now);
        totals.reserved -= hold.0;
        totals.total.spent = totals.total.spent.saturating_add(cost);
        // The file logs its own failure, and the next call is refused if it lasts.
        let _ = totals.save();
    }

    fn totals_at(&self, now: SystemTime) -> MutexGuard<'_, SpendTotals> {
        let (mut totals, now) = (self.0.lock(), unix_seconds(now));
        // A clock that steps back must not reopen a period.
        if now > totals.total.as_of {
            let same_period = totals.per.around(now).contains(&totals.total.as_of);
            totals.total = Total { as_of: now, spent: if same_period { totals.total.spent } else { 0 } };
        }
        totals
    }
}

/// Keeps `limit`'s total in `file`, or only in memory. It goes on from the higher of its own total and the file's.
#[cfg(all(feature = "spend-file", feature = "router"))]
pub fn keep_in(limit: &SpendLimit, file: Option<&super::file::SpendFile>) -> Result<(), ConfigError> {
    let mut totals = limit.totals_at(crate::time::wall_clock());
    let Some(file) = file else {
        totals.file = None;
        return Ok(());
    };
    if !totals.file.as_ref().is_some_and(|line| line.is_in(file)) {
        let (line, stored) = file.line(totals.owner.as_deref())?;
        let Total { as_of, spent } = totals.total;
        if stored.as_of >= totals.per.around(as_of).start {
            totals.total = Total { as_of: as_of.max(stored.as_of), spent: spent.max(stored.spent) };
        }
        totals.file = Some(line);
        // The file logs its own failure, and calls are refused if it lasts.
        let _ = totals.save();
    }
    Ok(())
}

/// A limit's settings and total, for a fleet to start from.
#[cfg(feature = "fleet")]
pub(crate) struct SpendSnapshot {
    pub(crate) owner: Owner,
    pub(crate) limit: Nanos,
    pub(crate) per: Period,
    /// The end of the period, in Unix seconds.
    pub(crate) ends: u64,
    pub(crate) spent: Nanos,
}

#[cfg(feature = "fleet")]
impl SpendLimit {
    pub(crate) fn snapshot(&self, now: SystemTime) -> SpendSnapshot {
        let SpendTotals { ref owner, limit, per, total, .. } = *self.totals_at(now);
        SpendSnapshot {
            owner: owner.clone(),
            limit,
            per,
            ends: per.around(total.as_of).end,
            spent: total.spent,
        }
    }

    /// Takes up the fleet's total, if that is for the same period and higher.
    pub(crate) fn raise(&self, per: Period, ends: u64, spent: Nanos, now: SystemTime) {
        let mut totals = self.totals_at(now);
        if totals.per == per && per.around(totals.total.as_of).end == ends {
            totals.total.spent = totals.total.spent.max(spent);
        }
    }

    /// The error for a call that may cost `known`, when the fleet's total has no room for it.
    pub(crate) fn refusal(&self, spent: Nanos, reserved: Nanos, known: Nanos, now: SystemTime) -> Error {
        self.totals_at(now).refusal(spent, reserved, known)
    }
}

impl SpendTotals {
    fn check(&self, known: Nanos) -> Result<(), Error> {
        if self.fits(self.total.spent.saturating_add(self.reserved), known) {
            return Ok(());
        }
        Err(self.refusal(self.total.spent, self.reserved, known))
    }

    fn fits(&self, taken: Nanos, known: Nanos) -> bool {
        taken < self.limit && taken.saturating_add(known) <= self.limit
    }

    fn refusal(&self, spent: Nanos, reserved: Nanos, known: Nanos) -> Error {
        let as_of = self.total.as_of;
        let message = format!(
            "the spend limit of ${} leaves no room for this call: ${} is spent, ${} is reserved for calls in \
             flight{}",
            dollars(self.limit),
            rounded(spent),
            rounded(reserved),
            if known > 0 { format!(", and it may cost ${}", rounded(known)) } else { String::new() },
        );
        // Reservations usually settle for less, so a call that only they keep out may soon fit.
        let wait = if self.fits(spent, known) { 1 } else { self.per.around(as_of).end - as_of };
        Error::new(ErrorKind::BudgetExceeded, message).with_retry_after(Duration::from_secs(wait))
    }

    /// Reservations are written as spent: after a kill, the calls that were in flight are still billed.
    fn save(&mut self) -> std::io::Result<()> {
        #[cfg(feature = "spend-file")]
        if let Some(file) = &mut self.file {
            return file.write(Total { spent: self.total.spent.saturating_add(self.reserved), ..self.total });
        }
        Ok(())
    }
}

/// In dollars, to four places, or to two digits if that takes more.
fn rounded(nanos: Nanos) -> f64 {
    let step = 10_u64.pow(nanos.checked_ilog10().unwrap_or(0).saturating_sub(1).min(5));
    dollars(nanos.saturating_add(step / 2) / step * step)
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
