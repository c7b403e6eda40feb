//! Tools that run once. The conformance suite runs on every store.
#![cfg(feature = "json")]
#![allow(clippy::unwrap_used, clippy::panic, reason = "a helper that fails, fails its test")]

mod conformance;
#[cfg(all(feature = "sqlite", feature = "postgres"))]
mod durable;
mod keys;
mod leases;

use evenkeel::tools::{Ledger, LedgerError, ToolCall};

fn invoice(number: &str) -> ToolCall {
    ToolCall::keyed("order-17", "send_invoice", number).unwrap()
}

/// Runs a tool that returns `result`.
async fn send(ledger: &Ledger, call: &ToolCall, result: &str) -> Result<String, LedgerError> {
    ledger.run(call, |_| async { Ok(result.to_owned()) }).await
}

#[track_caller]
fn assert_unknown(outcome: Result<String, LedgerError>) {
    assert!(matches!(outcome, Err(LedgerError::OutcomeUnknown(_))), "{outcome:?}");
}
