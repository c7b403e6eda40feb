//! What calls cost, and hard limits on the total.
//!
//! The rules are in [`account`] (what one limit has left) and [`reservation`] (what a call may take of it). They work
//! in memory. A [`Ledger`] makes them last and shares them, through a [`Store`] that knows none of the rules.

mod account;
#[cfg(feature = "prices")]
pub(crate) mod guess;
#[cfg(feature = "router")]
pub(crate) mod internal;
mod largest_answer;
#[cfg_attr(not(all(feature = "router", feature = "spend-file")), allow(dead_code))]
mod ledger;
mod limit;
mod period;
mod price;
mod reservation;
#[cfg(feature = "spend-file")]
mod state_file;
#[cfg_attr(not(all(feature = "router", feature = "spend-file")), allow(dead_code))]
pub mod store;
mod sync;
#[cfg(feature = "prices")]
pub(crate) mod table;

pub use account::Payer;
pub(crate) use largest_answer::largest_answer;
pub use ledger::Ledger;
#[cfg_attr(not(feature = "router"), expect(unused_imports))]
pub(crate) use ledger::Origin;
pub use limit::SpendLimit;
pub use period::Period;
pub(crate) use period::{DAY, unix_seconds};
pub use price::Price;
pub(crate) use reservation::{Limits, Quote, Reservation};
#[cfg(feature = "spend-file")]
pub use state_file::StateFile;
use store::Store;

/// Billionths of a US dollar. Totals are integers so that they add up exactly.
pub(crate) type Nanos = u64;

/// What any one sum is held to, so that a provider's wild count cannot overflow a store: a billion dollars.
const MOST_NANOS: Nanos = 1_000_000_000_000_000_000;

pub(crate) fn dollars(nanos: Nanos) -> f64 {
    nanos as f64 / 1e9
}
