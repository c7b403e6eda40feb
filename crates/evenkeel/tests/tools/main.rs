//! Tools that run once. The conformance suite runs on every store.
#![cfg(feature = "json")]
#![allow(clippy::unwrap_used, clippy::panic, reason = "a helper that fails, fails its test")]

mod conformance;
#[cfg(all(feature = "sqlite", feature = "postgres"))]
mod durable;
mod keys;
mod leases;

use evenkeel::Error;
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

#[tokio::test]
async fn an_unknown_outcome_names_its_call_and_is_still_known_after_a_question_mark() {
    let (ledger, call) = (Ledger::memory(), invoice("1042"));
    let failed = ledger.run(&call, |_| async { Err::<String, _>(Error::other("no answer")) }).await;
    assert!(LedgerError::of(&failed.unwrap_err().into()).is_none());

    let error = Error::from(send(&ledger, &call, "again").await.unwrap_err());
    assert!(error.to_string().contains("the tool `send_invoice` of the operation `order-17`"), "{error}");
    let Some(LedgerError::OutcomeUnknown(key)) = LedgerError::of(&error) else { panic!("{error}") };
    assert_eq!(*key, key.as_str().parse().unwrap());
}
