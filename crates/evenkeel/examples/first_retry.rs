//! A first retry: `cargo run --example first_retry`.

use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use evenkeel::{Error, ErrorKind, retry};

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Error> {
    let llm = Llm::default();

    let text = retry(|| llm.complete("Say hello"))
        .on_retry(|event| {
            println!("attempt {}: {}; waiting {:.1?}", event.attempt(), event.error(), event.delay())
        })
        .await?;

    println!("{text}");
    assert_eq!(llm.calls.into_inner(), 3);
    Ok(())
}

/// Stands in for a provider that fails twice.
#[derive(Default)]
struct Llm {
    calls: AtomicU32,
}

impl Llm {
    async fn complete(&self, _prompt: &str) -> Result<String, Error> {
        match self.calls.fetch_add(1, Ordering::Relaxed) {
            0 => {
                Err(Error::new(ErrorKind::RateLimited, "slow down").with_retry_after(Duration::from_secs(1)))
            }
            1 => Err(Error::new(ErrorKind::Overloaded, "no capacity")),
            _ => Ok("Hello!".to_owned()),
        }
    }
}
