//! The `evenkeel` binary: a gateway, a batch runner, and tools to check and simulate their policies.

mod commands;
mod lint;
mod logging;
mod wiring;

use std::process::ExitCode;

/// glibc's allocator takes a fourteenth of a small call's time, and an eighth of a simulation's.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    commands::run().unwrap_or_else(|error| {
        eprintln!("error: {error:#}");
        evenkeel_batch::exit::BAD_INPUT.into()
    })
}
