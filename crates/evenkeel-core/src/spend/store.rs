//! What a ledger asks of the place that it is kept in.
//!
//! A store decides nothing. Each process writes what it has spent and what it holds, and in the same atomic step
//! reads what all have. Of two processes that reach for the same money, the later one therefore sees both, and backs
//! off.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use super::{DAY, Nanos, Payer, Period};

/// How long the totals of a day are kept.
pub const USAGE_DAYS: u64 = 400;
/// How long a note is kept, and one about something that a provider keeps until it is deleted.
pub const NOTE_DAYS: u64 = 45;
pub const LASTING_DAYS: u64 = 3650;
/// Stands for the models of a day that has too many.
pub const OTHER_MODELS: &str = "(other)";

/// A hold that is not renewed for this long is a killed process's, and counts as spent.
pub const HOLD_LASTS: Duration = Duration::from_secs(3);

/// The future of an exchange. The error is the cause, for people to read.
pub type Exchanging<'a> = Pin<Box<dyn Future<Output = Result<Reply, String>> + 'a>>;

/// A place that a ledger is kept in. It is used from the ledger's own thread, one exchange at a time.
pub trait Store: Send + 'static {
    /// How messages name it.
    fn name(&self) -> String;

    /// Applies the whole `batch`. After an error its contents come again, and must count only once.
    fn exchange<'a>(&'a mut self, batch: &'a Batch) -> Exchanging<'a>;

    /// How long calls wait for an exchange before the store counts as down.
    fn patience(&self) -> Duration {
        Duration::from_secs(5)
    }

    /// For a store whose processes go on while it is down: tells how many of them split the money that was left.
    fn sharers(&self) -> Option<Box<dyn Fn() -> u32 + Send + Sync>> {
        None
    }

    /// Is called last.
    fn close(&mut self) -> Pin<Box<dyn Future<Output = ()> + '_>> {
        Box::pin(async {})
    }
}

/// Stands in where there is no place for a ledger, so that nothing that needs one goes on without it.
#[derive(Debug)]
pub struct Nowhere;

impl Store for Nowhere {
    fn name(&self) -> String {
        "the state file".into()
    }

    fn exchange<'a>(&'a mut self, _: &'a Batch) -> Exchanging<'a> {
        Box::pin(async { Err("has nowhere to be kept; set HOME, or `file` under [spend]".into()) })
    }
}

/// All that a process has for the store, and wants from it.
#[derive(Debug, Default)]
pub struct Batch {
    /// Rises with each exchange.
    pub number: u64,
    /// One for each limit that has changed, or is due to be read.
    pub reports: Vec<Report>,
    /// The number of the first batch that had this `usage`.
    pub usage_number: u64,
    pub usage: BTreeMap<UsageKey, UsageSums>,
    pub notes: Vec<Note>,
    /// The keys of notes to read, after those are written.
    pub lookups: Vec<u128>,
}

#[derive(Debug)]
pub struct Note {
    pub key: u128,
    /// It is stored unless the key has one already. No text deletes the key.
    pub text: Option<String>,
    pub days: u64,
}

/// One process's part in one limit.
#[derive(Clone, Debug)]
pub struct Report {
    /// Whose money it is.
    pub payer: Payer,
    /// The period whose total is wanted.
    pub per: Period,
    /// Tells it from the process's other limits of the same payer.
    pub serial: usize,
    /// All that the process has ever spent. What is above `seen.counted` is new.
    pub own: Nanos,
    /// What its running calls have reserved.
    pub held: Nanos,
    /// The total as the process last saw it.
    pub seen: Seen,
    /// What is set aside for each job that runs on at a provider. Zero ends a pledge.
    pub pledges: Vec<(u128, Nanos)>,
}

/// A period's total.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Seen {
    /// The end of the period, in Unix seconds.
    pub ends: u64,
    /// Marks the store's total. With zero, `spent` is from elsewhere, and the store's total must be raised to it.
    pub born: u64,
    /// By all processes.
    pub spent: Nanos,
    /// How much of this process's `own` is in that.
    pub counted: Nanos,
}

/// The answer to a [`Report`].
#[derive(Clone, Copy, Debug, Default)]
pub struct Standing {
    /// The total, with the report in it.
    pub seen: Seen,
    /// What the running calls of other processes have reserved.
    pub held_by_others: Nanos,
    /// Reservations that are not worth waiting for: pledges, and the holds of killed processes.
    pub unsettled: Nanos,
}

/// The answer to a [`Batch`], in its order.
#[derive(Debug, Default)]
pub struct Reply {
    /// One for each report.
    pub standings: Vec<Standing>,
    /// One for each lookup.
    pub notes: Vec<Option<String>>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct UsageKey {
    /// In UTC, from 1 January 1970.
    pub day: u64,
    pub client: Option<Arc<str>>,
    pub deployment: Arc<str>,
    pub model: Box<str>,
}

/// The day or the month that stored usage is the total of. Keeping months too makes a report on a year quick.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Days {
    pub first: u64,
    pub last: u64,
}

impl Days {
    pub fn one(day: u64) -> Self {
        Self { first: day, last: day }
    }

    pub fn month_of(day: u64) -> Self {
        let month = Period::Month.around(day * DAY);
        Self { first: month.start / DAY, last: month.end / DAY - 1 }
    }

    /// The totals that a day's usage is added to.
    pub fn holding(day: u64) -> [Self; 2] {
        [Self::one(day), Self::month_of(day)]
    }

    pub fn range(self) -> RangeInclusive<u64> {
        self.first..=self.last
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct UsageSums {
    pub(crate) calls: u64,
    pub(crate) input_tokens: u64,
    pub(crate) cached_tokens: u64,
    pub(crate) output_tokens: u64,
    pub(crate) used: Nanos,
    pub(crate) wasted: Nanos,
    pub(crate) unpriced_tokens: u64,
}

impl UsageSums {
    /// In the order of the fields, which is that of the stored columns.
    pub fn columns(self) -> [u64; 7] {
        let Self { calls, input_tokens, cached_tokens, output_tokens, used, wasted, unpriced_tokens } = self;
        [calls, input_tokens, cached_tokens, output_tokens, used, wasted, unpriced_tokens]
            .map(|sum| sum.min(super::MOST_NANOS))
    }

    pub fn from_columns(columns: [u64; 7]) -> Self {
        let [calls, input_tokens, cached_tokens, output_tokens, used, wasted, unpriced_tokens] = columns;
        Self { calls, input_tokens, cached_tokens, output_tokens, used, wasted, unpriced_tokens }
    }

    pub fn add(&mut self, more: Self) {
        self.calls = self.calls.saturating_add(more.calls);
        self.input_tokens = self.input_tokens.saturating_add(more.input_tokens);
        self.cached_tokens = self.cached_tokens.saturating_add(more.cached_tokens);
        self.output_tokens = self.output_tokens.saturating_add(more.output_tokens);
        self.used = self.used.saturating_add(more.used);
        self.wasted = self.wasted.saturating_add(more.wasted);
        self.unpriced_tokens = self.unpriced_tokens.saturating_add(more.unpriced_tokens);
    }
}
