//! What calls cost, and a hard limit on the total.

#[cfg(feature = "spend-file")]
mod file;
mod ledger;
mod limit;
mod period;
mod price;
#[cfg(feature = "prices")]
pub(crate) mod table;

pub use ledger::Ledger;
pub(crate) use ledger::{Origin, Unreadable};
pub(crate) use limit::Hold;
pub use limit::SpendLimit;
pub use period::Period;
#[cfg(feature = "fleet")]
pub(crate) use period::unix_seconds;
pub use price::Price;
#[cfg(all(feature = "spend-file", feature = "router"))]
pub use {file::SpendFile, file::check_spend_file, limit::keep_in};

/// Whose total it is: a named client's, or else the overall one.
pub(crate) type Owner = Option<std::sync::Arc<str>>;

/// Billionths of a US dollar. Totals are integers so that they add up exactly.
pub(crate) type Nanos = u64;

pub(crate) fn dollars(nanos: Nanos) -> f64 {
    nanos as f64 / 1e9
}
