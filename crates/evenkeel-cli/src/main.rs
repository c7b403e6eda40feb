//! The `evenkeel` binary: a gateway, a batch runner, and tools to check and simulate their policies.

/// Replaces the standard macro, which panics if standard error is on a full disk or is a closed pipe.
macro_rules! eprintln {
    ($($text:tt)*) => {{
        use std::io::Write;
        let _ = writeln!(std::io::stderr(), $($text)*);
    }};
}

mod commands;
mod lint;
mod live;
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
