//! What the binary needs of money beyond the public API.

pub use super::store::{
    Batch, Exchanging, HOLD_LASTS, Reply as StoreReply, Report, Seen, Standing, Store as LedgerStore,
};
pub use super::{Ledger, Payer};
use super::{Period, SpendLimit};
use crate::ConfigError;

/// The dollars spent and reserved as of the last call, by whichever clock that went.
pub fn spent_and_reserved(limit: &SpendLimit) -> (f64, f64) {
    limit.spent_and_reserved()
}

/// A limit on one named client's spend, which a ledger keeps apart from the overall total.
pub fn client_spend_limit(client: &str, dollars: f64, per: Period) -> Result<SpendLimit, ConfigError> {
    SpendLimit::of(Payer::Client(client.into()), dollars, per)
}

/// A batch job's limit, in nanodollars over all time. With none, it only counts what this process spends.
pub fn job_spend_limit(limit: Option<(u64, &Ledger)>) -> SpendLimit {
    let job = SpendLimit::unchecked(Payer::Job, limit.map(|(nanos, _)| nanos), Period::Month);
    limit.inspect(|(_, ledger)| _ = job.keep_in(ledger));
    job
}

/// In nanodollars: all that this process has spent under `limit`, and what the last call that it refused needed.
pub fn own_and_refused(limit: &SpendLimit) -> (u64, Option<u64>) {
    limit.own_and_refused()
}

/// Keeps `limit` in `ledger`, and says whether it was not there before. It blocks while the ledger is first opened, and
/// leaves the limit where it is if that fails.
pub fn keep_in(limit: &SpendLimit, ledger: &Ledger) -> Result<bool, String> {
    if limit.is_in(ledger) { Ok(false) } else { ledger.open().map(|()| limit.keep_in(ledger)) }
}

/// Whether a call is waiting for money that running calls have reserved.
pub fn is_awaited(limit: &SpendLimit) -> bool {
    limit.account().turn.try_lock().is_err()
}
