//! Tools that run once, however often the turn that calls them is repeated.
//!
//! A [`Ledger`] records a call's start before the tool runs and its result after. A repeat of the same
//! [`ToolCall`] gets the recorded result.
//!
//! ```
//! use evenkeel::tools::{Ledger, ToolCall};
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), evenkeel::Error> {
//! let ledger = Ledger::memory();
//!
//! let call = ToolCall::new("order-17", "refund", r#"{"cents": 500, "to": "ada"}"#)?;
//! let receipt = ledger.run(&call, |_key| async { Ok("first".to_owned()) }).await?;
//!
//! let again = ToolCall::new("order-17", "refund", r#"{"to":"ada","cents":500}"#)?;
//! assert_eq!(ledger.run(&again, |_key| async { Ok("second".to_owned()) }).await?, receipt);
//! # Ok(())
//! # }
//! ```

mod call;
mod canonical;
mod error;
mod ledger;
mod run;
mod store;

pub use call::{ToolCall, ToolKey};
pub use error::LedgerError;
pub use ledger::{Ledger, UnknownOutcome};
