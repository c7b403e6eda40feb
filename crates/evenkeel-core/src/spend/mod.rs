//! What calls cost, and hard limits on the total.
//!
//! The rules are in [`account`] (what one limit has left) and [`reservation`] (what a call may take of it). They work
//! in memory. A [`Ledger`] makes them last and shares them, through a [`Store`] that knows none of the rules.

mod account;
#[cfg(feature = "prices")]
pub(crate) mod guess;
mod ledger;
mod limit;
pub(crate) mod models;
mod period;
mod pledge;
mod price;
mod reservation;
pub mod store;
mod sync;
#[cfg(feature = "prices")]
pub(crate) mod table;

pub use account::Payer;
pub use ledger::{Ledger, Origin};
pub use limit::SpendLimit;
pub use period::{DAY, Period, unix_seconds};
pub use price::Price;
pub(crate) use reservation::{Limits, Quote, Reservation};
use store::Store;

/// Billionths of a US dollar. Totals are integers so that they add up exactly.
pub type Nanos = u64;

/// What any one sum is held to, so that a provider's wild count cannot overflow a store: a billion dollars.
pub const MOST_NANOS: Nanos = 1_000_000_000_000_000_000;

pub fn dollars(nanos: Nanos) -> f64 {
    nanos as f64 / 1e9
}
