//! An agent loop that retries the model call and sends its invoice exactly once:
//! `cargo run --example agent_loop --features json`.

use std::sync::atomic::{AtomicU32, Ordering};

use evenkeel::output::Validator;
use evenkeel::tools::{Ledger, ToolCall, ToolKey};
use evenkeel::{Error, ErrorKind, retry};
use serde::Deserialize;

const MOST_TURNS: usize = 8;

enum Turn {
    SendInvoice { call_id: String, arguments: String },
    Answer(String),
}

#[derive(Deserialize)]
struct Invoice {
    number: String,
    note: String,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Error> {
    // `Ledger::sqlite` or `Ledger::postgres` would also hold through a restart.
    let (ledger, llm, billing) = (Ledger::memory(), Llm::default(), Billing::default());

    // The job fails after the invoice has gone, and its queue delivers it again.
    if let Err(error) = agent("job-17", &llm, &ledger, &billing).await {
        println!("the job failed ({error}), and starts again");
        println!("{}", agent("job-17", &llm, &ledger, &billing).await?);
    }

    assert_eq!(llm.calls.into_inner(), 5);
    assert_eq!(billing.sent.into_inner(), 1);
    Ok(())
}

async fn agent(job: &str, llm: &Llm, ledger: &Ledger, billing: &Billing) -> Result<String, Error> {
    let mut messages = vec!["Bill Ada for March, as invoice 1042.".to_owned()];
    for _ in 0..MOST_TURNS {
        // Only the model call is retried. It has no side effects.
        let turn =
            retry(|| llm.complete(&messages)).on_retry(|event| println!("retrying: {}", event.error()));
        match turn.await? {
            Turn::Answer(text) => return Ok(text),
            Turn::SendInvoice { call_id, arguments } => {
                let invoice: Invoice = Validator::new().parse(&arguments)?;
                // A replay has a new call id and may reword the note, so the number is what names the call.
                let call = ToolCall::keyed(job, "send_invoice", &invoice.number)?;
                let receipt = ledger.run(&call, |key| billing.send(&invoice, key)).await?;
                messages.push(format!("{call_id}: {receipt}"));
            }
        }
    }
    Err(Error::other("the agent did not finish"))
}

/// Stands in for a provider with a bad minute.
#[derive(Default)]
struct Llm {
    calls: AtomicU32,
}

impl Llm {
    async fn complete(&self, messages: &[String]) -> Result<Turn, Error> {
        match (self.calls.fetch_add(1, Ordering::Relaxed), messages) {
            (0, _) => Err(Error::new(ErrorKind::Overloaded, "no capacity")),
            (2, _) => Err(Error::new(ErrorKind::QuotaExhausted, "no credit")),
            (call, [_]) => Ok(Turn::SendInvoice {
                call_id: format!("call_{call}"),
                arguments: format!(r#"{{"number": "1042", "note": "For March (wording {call})"}}"#),
            }),
            (_, messages) => Ok(Turn::Answer(format!("Done. {}", messages[1..].concat()))),
        }
    }
}

/// Stands in for a billing service.
#[derive(Default)]
struct Billing {
    sent: AtomicU32,
}

impl Billing {
    /// A real one would also pass `key` on, as its `Idempotency-Key` header.
    async fn send(&self, invoice: &Invoice, key: ToolKey) -> Result<String, Error> {
        println!("sending invoice {} under {key}: {}", invoice.number, invoice.note);
        self.sent.fetch_add(1, Ordering::Relaxed);
        Ok(format!("invoice {} was sent", invoice.number))
    }
}
