//! A reply read into a type, checked, and repaired by asking again:
//! `cargo run --example typed_json --features json`.

use evenkeel::output::Validator;
use evenkeel::{Error, retry};
use serde::Deserialize;

#[derive(Debug, Deserialize)]
struct Receipt {
    shop: String,
    line_cents: Vec<u32>,
    total_cents: u64,
}

fn adds_up(receipt: &Receipt) -> Result<(), String> {
    let sum: u64 = receipt.line_cents.iter().copied().map(u64::from).sum();
    if sum == receipt.total_cents {
        Ok(())
    } else {
        Err(format!("total_cents must be the lines' sum, {sum}"))
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Error> {
    let validator = Validator::<Receipt>::new()
        .require("shop must not be empty", |receipt| !receipt.shop.is_empty())
        .check(adds_up)
        .max_attempts(2);

    let receipt = validator
        .ask(|refused| async move {
            let mut messages = vec!["As JSON: Corner Cafe, tea 2.50, scone 3.25".to_owned()];
            if let Some(refused) = refused {
                println!("{}", refused.feedback());
                messages.extend([refused.raw().to_owned(), refused.feedback()]);
            }
            // Failures of the call are retried here. Only a wrong answer goes back to the model.
            retry(|| complete(&messages)).await
        })
        .await?;

    println!("{receipt:?}");
    assert_eq!(receipt.total_cents, 575);
    Ok(())
}

/// Stands in for a model that is chatty and careless at first.
async fn complete(messages: &[String]) -> Result<String, Error> {
    let careless = r#"{"shop": "", "line_cents": [250, 325], "total_cents": 550}"#;
    Ok(match messages {
        [_] => format!("Sure! Here it is:\n```json\n{careless}\n```"),
        _ => r#"{"shop": "Corner Cafe", "line_cents": [250, 325], "total_cents": 575}"#.to_owned(),
    })
}
