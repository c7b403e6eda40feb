//! A fallback to a cheaper model, and a planned answer for an outage: `cargo run --example fallback`.

use std::time::Duration;

use evenkeel::{Backoff, Error, ErrorKind, Event, Fallback, Pipeline, Preset};

const PLANNED: &str = "Our assistant is resting. Your question is saved, and a person will answer it.";

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Error> {
    let models = Fallback::new(&pipeline("large")?).or(&pipeline("small")?);

    let mut replies = Vec::new();
    for down in [&[][..], &["large"], &["large", "small"]] {
        // It takes a few different requests to show that a model is down.
        let mut reply = String::new();
        for _ in 0..6 {
            reply = match models.call(|attempt| async move { complete(attempt.pipeline(), down).await }).await
            {
                // Every model is failing, and we have an answer that is better than an error.
                Err(error) if error.is_retryable() || error.kind() == ErrorKind::CircuitOpen => {
                    PLANNED.to_owned()
                }
                reply => reply?,
            };
        }
        println!("with {down:?} down: {reply}");
        replies.push(reply);
    }
    assert_eq!(replies, ["Hello from large", "Hello from small", PLANNED]);
    Ok(())
}

fn pipeline(model: &str) -> Result<Pipeline, Error> {
    // With a planned answer there is no reason to wait for an outage to end. The short backoff keeps this run quick.
    let quick = Pipeline::builder(model)
        .adaptive(true)
        .wait_out(Duration::ZERO)
        .backoff(Backoff::constant(Duration::from_millis(20)));
    let pipeline = quick.preset(Preset::Interactive).on_event(|event| {
        if let Event::Breaker { deployment, state, .. } = event {
            println!("the breaker for {deployment} is {}", state.as_str());
        }
    });
    Ok(pipeline.build()?)
}

/// Stands in for a provider.
async fn complete(model: &str, down: &[&str]) -> Result<String, Error> {
    if down.contains(&model) {
        return Err(Error::new(ErrorKind::Overloaded, "no capacity"));
    }
    Ok(format!("Hello from {model}"))
}
