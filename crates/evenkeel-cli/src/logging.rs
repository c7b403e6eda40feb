//! The log, on standard error.

use std::io::{IsTerminal, stderr};

use tracing::Level;
use tracing_subscriber::filter::{Targets, filter_fn};
use tracing_subscriber::prelude::*;

/// Logs at the level in `RUST_LOG`, or else `info`.
pub fn start() {
    let wanted: Option<Targets> = std::env::var("RUST_LOG").ok().and_then(|text| text.parse().ok());
    let wanted = wanted.unwrap_or_else(|| Targets::new().with_default(Level::INFO));
    // Other crates' lines could hold a key or a prompt. Spans stay off, since making them costs every call.
    let ours = filter_fn(move |line| {
        line.is_event()
            && line.target().starts_with("evenkeel")
            && wanted.would_enable(line.target(), line.level())
    });
    let lines = tracing_subscriber::fmt::layer()
        .with_writer(stderr)
        .with_ansi(stderr().is_terminal())
        .with_target(false);
    tracing_subscriber::registry().with(lines.with_filter(ours)).init();
}
