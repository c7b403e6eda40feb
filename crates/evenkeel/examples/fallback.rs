//! A fallback to a cheaper model, and a planned answer for an open breaker: `cargo run --example fallback`.

use std::time::Duration;

use evenkeel::{Backoff, Error, ErrorKind, Event, Fallback, Pipeline, Preset};

const PLANNED: &str = "Our assistant is resting. Your question is saved, and a person will answer it.";

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Error> {
    let models = Fallback::new(&pipeline("large")?).or(&pipeline("small")?);

    let mut replies = Vec::new();
    for down in [&[][..], &["large"], &["large", "small"]] {
        let reply = match models.call(|attempt| async move { complete(attempt.pipeline(), down).await }).await
        {
            // Every model is known to be down, so there is nothing to wait for.
            Err(error) if error.kind() == ErrorKind::CircuitOpen => PLANNED.to_owned(),
            reply => reply?,
        };
        println!("with {down:?} down: {reply}");
        replies.push(reply);
    }
    assert_eq!(replies, ["Hello from large", "Hello from small", PLANNED]);
    Ok(())
}

fn pipeline(model: &str) -> Result<Pipeline, Error> {
    // Quicker to retry and to open than a real service should be, to keep this run short.
    let quick =
        Pipeline::builder(model).backoff(Backoff::constant(Duration::from_millis(20))).min_throughput(3);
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
